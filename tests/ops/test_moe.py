"""`moe`, against a loop in f64."""

import numpy as np
import pytest
from grouped_problems import assert_near, drawn_mixture, mixture
from seeds import targets
from support import Place, assert_same, normal

import portable_gemm as pg
from portable_gemm.ops.call import views_of
from portable_gemm.ops.mixing import Mixture, as_request
from portable_gemm.runtime.selection import current_choice, locate

pytestmark = pytest.mark.filterwarnings("ignore:.*has no bf16 instruction")
slow = pytest.mark.slow


def arrays(tokens=9, chosen=2, count=4, hidden=64, inner=64):
    sides = (inner, hidden), (inner, hidden), (hidden, inner)
    matrices = [(normal(count, *x, seed=i) / 8).swapaxes(1, 2) for i, x in enumerate(sides)]
    experts = np.random.default_rng(0).integers(0, count + 1, (tokens, chosen))
    return [normal(tokens, hidden), *matrices, experts, abs(normal(tokens, chosen))]


@targets(gfx928=1, sm90=1, of=4)
def test_drawn_routings(backend, target, seed):
    with pg.use(backend, target):
        given, keywords = drawn_mixture(seed)
        got = Place(backend).call(pg.moe, *given, **keywords)
    assert_near(got, mixture(*given, **keywords), given[0].dtype, roundings=3)


@slow
def test_many_choices_give_the_same_bits_twice(place):
    given = arrays(tokens=1100, chosen=3)
    assert_near(first := place.call(pg.moe, *given), mixture(*given), np.float16, roundings=3)
    assert_same(place.call(pg.moe, *given), first)


@slow
def test_an_epilogue_of_ones_own_on_interleaved_weights(place):
    def clamped(gate, up):
        gate = np.minimum(gate, 1)
        return (np.clip(up, -1, 1) + 1) * gate / (1 + np.exp(-1.702 * gate))

    x, _, _, *rest = arrays()
    both, biases = normal(4, 64, 128) / 8, normal(4, 128)
    given = x, both[..., ::2], both[..., 1::2], *rest
    keywords = {"epilogue": clamped, "biases": (biases[:, ::2], biases[:, 1::2], None)}
    wanted = mixture(*given, clamped, (*keywords["biases"][:2], np.zeros(4)))
    assert_near(place.call(pg.moe, *given, **keywords), wanted, np.float16, roundings=3)


def test_an_experts_result_may_be_beyond_f16(place):
    """60,000 and 30,000 add up to more than f16 holds, as gpt-oss's do. Weighted, they fit."""
    x, gate, up, down, experts, weights = arrays()
    x[:], gate[:], up[:], down[:], experts[:], weights[:] = 1, 1, 1 / 32, 0, 0, 0.25
    down[:, 0], down[:, 1] = 468.75, 234.375
    assert (place.call(pg.moe, x, gate, up, down, experts, weights) == np.float16(45000)).all()


@slow
def test_a_gate_and_an_up_with_different_overall_scales(place):
    x, gate, up, down, *routing = arrays()
    codes, scales = np.arange(4 * 64 * 64).reshape(4, 64, 64) * 7 % 15, np.full((4, 64, 4), 2.0**-5)
    gate, up = (pg.Quantized("nvfp4", codes, scales, tensor_scale=y).T for y in (None, 2.0))
    given = x, gate, up, down, *routing
    assert_near(place.call(pg.moe, *given), mixture(*given), np.float16, roundings=3)


@pytest.mark.parametrize("empty", ["tokens", "chosen", "count", "hidden", "inner"])
def test_empty_axes(place, empty):
    given = arrays(**{empty: 0})
    assert_same(place.call(pg.moe, *given), np.zeros(given[0].shape))


def planned(tokens, count):
    values, settings = as_request([*arrays(tokens, 4, count, 256, 256), None, None, None])
    views = views_of(operation := Mixture(settings), values)
    views[-1] = operation.result_view(views, -1)
    return operation.plan(views, locate(current_choice())).steps


@pytest.mark.parametrize("target", ["sm75", "sm90", "gfx928"])
def test_a_few_launches_and_scratch_that_is_linear_in_the_choices(target):
    with pg.use(target=target):
        for tokens, count in ((1, 64), (1000, 8), (1000, 64), (8000, 64)):
            steps = planned(tokens, count)
            assert len(steps.steps) <= 7
            assert steps.scratch_bytes < 1.01 * tokens * 4 * 256 * (2 + 2 + 4) + 4096


NAMES = "x", "w_gate", "w_up", "w_down", "experts", "weights"
GIVEN = dict(zip(NAMES, arrays(inner=32), strict=True))


@pytest.mark.parametrize(
    "changes, kind, message",
    [
        ({"x": GIVEN["x"][None]}, ValueError, r"x must be \(tokens, hidden\)"),
        ({"x": GIVEN["x"].astype("f8")}, TypeError, "x is float64"),
        ({"w_down": GIVEN["w_gate"]}, ValueError, r"w_down has shape .* must have \(4, 32, 64\)"),
        ({"w_up": GIVEN["w_down"]}, ValueError, "w_up has shape"),
        (
            {"w_down": GIVEN["w_down"].astype("f4")},
            TypeError,
            "w_down is f32; it must be quantised",
        ),
        ({"w_up": pg.quantize(normal(4, 32, 64), "int8").T}, ValueError, "both be quantised"),
        ({"w_down": None}, TypeError, "w_down"),
        ({"experts": GIVEN["weights"]}, TypeError, "experts is float16"),
        ({"weights": GIVEN["weights"][:, :1]}, ValueError, r"weights has .* \(9, 2\)"),
        ({"biases": [normal(4, 32)] * 2}, TypeError, "a triple"),
        ({"biases": [normal(4, 32)] * 3}, ValueError, r"biases\[2\] has shape"),
        ({"epilogue": lambda gate, up: (gate, up)}, ValueError, "one result"),
        ({"epilogue": lambda gate: gate}, (TypeError, ValueError), "epilogue"),
    ],
)
def test_refusals_name_the_cause(changes, kind, message):
    with pytest.raises(kind, match=message) as refusal:
        pg.moe(**GIVEN | changes)
    assert isinstance(refusal.value, pg.Error)
