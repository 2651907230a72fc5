"""Users' epilogues. The oracle is the same Python function, on NumPy's arrays in f64."""

import importlib
import pickle
import random

import numpy as np
import pytest
from support import BF16, assert_same, kernel, normal, product, whole

import portable_gemm as pg

HOPPER = {"threadblock": (64, 64, 64), "warp": (64, 64, 64), "pipeline": "specialised"}


@pg.epilogue
def scaled(total, row_scale, residual, shift):
    y = total * row_scale + residual - shift
    return y, np.clip(y, 0, 6)


def inputs_for(*shape):
    return whole(shape[-2], 1, dtype=np.float32), whole(*shape, dtype=np.int8, seed=2), 0.5


def assert_all_same(got, wanted):
    assert type(got) is tuple
    for x, y in zip(got, wanted, strict=True):
        assert_same(x, y)


@pytest.mark.parametrize("batch, m, n, split_k", [((), 70, 72, None), ((3,), 17, 37, 2)])
def test_inputs_and_several_results(target, batch, m, n, split_k):
    a, b, c, bias = whole(*batch, m, 136), whole(n, 136).T, whole(m, n), whole(n)
    inputs = inputs_for(*batch, m, n)
    settings = {"alpha": 2, "bias": bias, "split_k": split_k, "out_dtype": ("f32", "bf16")}
    got = pg.gemm(a, b, c, epilogue=scaled, inputs=inputs, **settings)
    assert [x.dtype for x in got] == [np.float32, BF16]
    assert_all_same(got, scaled(2 * product(a, b) + c + bias, *inputs))


@pytest.mark.parametrize("mode", ["serial", "parallel_serial"])
def test_a_kernel_that_holds_one(target, mode):
    tiles = HOPPER if target == "sm90" else {}
    chosen = kernel(
        epilogue=scaled, c="f32:row", split_k_mode=mode, swap_operands=mode == "serial", **tiles
    )
    a, b, inputs = whole(70, 136), whole(40, 136).T, inputs_for(70, 40)
    out = np.zeros((70, 40), np.float32), np.zeros((40, 70), np.float32).T
    got = pg.gemm(a, b, kernel=chosen, inputs=inputs, split_k=2, out=out)
    assert got[0] is out[0] and got[1] is out[1]
    assert_all_same(got, scaled(product(a, b), *inputs))


@pytest.mark.parametrize("groups, size", [(1, 3), (2, 1), (8, 3)])
def test_convolutions(torch, target, groups, size):
    x, w = whole(2, 8, 7, 6), whole(8, 8 // groups, size, size)
    inputs = whole(8, 1, 1), whole(2, 8, 7, 9, seed=2)[..., :6], 2
    sums = torch.conv2d(
        *(torch.tensor(each).double() for each in (x, w)), padding="same", groups=groups
    )
    got = pg.conv2d(x, w, padding="same", groups=groups, epilogue=scaled, inputs=inputs)
    assert_all_same(got, scaled(sums.numpy(), *inputs))


# Each is continuous and has a gentle slope, so rounding cannot grow much.
MOVES = [
    lambda x, y: x + y,
    lambda x, y: 0.25 - x * np.tanh(y),
    lambda x, y: x / (1 + y**2),
    lambda x, y: np.where((x > y) & ~(y >= x), x, y),
    lambda x, y: np.maximum(-x, y) + (x < 0) * x,
    lambda x, y: np.minimum(x, np.float32(1.5) * y),
    lambda x, y: np.clip(x, -1, abs(y)),
    lambda x, y: np.exp(-np.abs(x)) * y,
    lambda x, y: np.log(1 + x * x) - np.sqrt(2 + y * y),
    *(
        lambda x, y, name=name: pg.activate(x, name) - y
        for name in ("gelu", "gelu_tanh", "silu", "relu6")
    ),
]


@pytest.mark.parametrize("seed", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in (1, 2, 3))])
def test_drawn_expressions(target, seed):
    seed = f"{target} {seed}"

    def drawn(*values):
        draw, values = random.Random(seed), list(values)
        for move in draw.choices(MOVES, k=8):
            values.append(move(values[-1], draw.choice(values)))
        return values[-1]

    draw = random.Random(seed)
    m, n = draw.randint(1, 150), draw.randint(1, 150)
    a, b = whole(m, 24), whole(24, n)
    shapes, types = [(m, n), (n,), (m, 1), ()], [np.float16, BF16, np.float32, np.float64]
    inputs = [np.asarray(normal(*draw.choice(shapes), dtype=draw.choice(types))) for _ in range(2)]
    got = pg.gemm(a, b, alpha=0.125, epilogue=drawn, inputs=inputs, out_dtype="f32")
    values = product(a, b) / 8, *(x.astype(np.float64) for x in inputs)
    np.testing.assert_allclose(got, np.broadcast_to(drawn(*values), (m, n)), rtol=1e-4, atol=1e-4)
    expression = pg.epilogue(drawn).expression(2)
    np.testing.assert_allclose(expression(*values), drawn(*values), rtol=1e-12, atol=1e-12)


@pg.epilogue
def every_function(_, x):
    functions = np.exp, np.log, np.tanh, np.sqrt, np.rint, np.abs
    return (
        *(f(x) for f in functions),
        np.maximum(x, 1),
        np.minimum(1, x),
        np.where(x > 0, np.inf, -x),
    )


@pytest.mark.parametrize("dtype, error", [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_each_function_over_its_whole_range(target, dtype, error):
    limits = np.finfo(dtype)
    sizes = np.exp(np.linspace(np.log(limits.smallest_subnormal), np.log(limits.max) - 1, 500))
    sizes = [
        *sizes,
        *np.linspace(0, 90, 901),
        *np.linspace(0, 1, 97),
        2**23 - 0.5,
        705,
        np.inf,
        np.nan,
    ]
    x = np.array([sizes, np.negative(sizes)], dtype)
    a, b = np.ones((2, 1), dtype), np.ones((1, len(sizes)), dtype)
    with np.errstate(all="ignore"):
        wanted = [y.astype(dtype) for y in every_function(0, x.astype(np.float64))]
    for got, y in zip(pg.gemm(a, b, epilogue=every_function, inputs=[x]), wanted, strict=True):
        np.testing.assert_allclose(got, y, rtol=error, atol=limits.tiny)


def test_integer_results_round_to_even_and_saturate(target):
    x = np.array([[0.5, 1.5, -2.5, 126.7, 300, -np.inf, np.nan, 2**24 + 1, 1e30]])
    a, b = np.ones((1, 8), np.int8), np.zeros((8, 9), np.int8)
    small, large = pg.gemm(
        a, b, epilogue=lambda t, x: (t + x, x), inputs=[x], out_dtype=("s8", "s32")
    )
    assert small.tolist() == [[0, 2, -2, 127, 127, -128, 0, 127, 127]]
    assert large.tolist() == [[0, 2, -2, 127, 300, -(2**31), 0, 2**24 + 1, 2**31 - 1]]


@pytest.mark.parametrize(
    "shapes", [((8,), (8, 5)), ((4, 8), (8,)), ((4, 0), (0, 5)), ((0, 8), (8, 5))]
)
def test_vectors_and_empty_sums(shapes):
    a, b = (whole(*shape) for shape in shapes)
    extra = whole(*product(a, b).shape, seed=3)
    assert_same(pg.gemm(a, b, epilogue=lambda t, x: t - x, inputs=[extra]), product(a, b) - extra)


@pytest.mark.parametrize("library", ["numpy", pytest.param("torch", marks=pytest.mark.toolchain)])
def test_a_boolean_mask(library):
    kind = importlib.import_module(library).asarray
    a, b, mask = whole(4, 8), whole(4, 8).T, whole(4, 4) > 0
    got = pg.gemm(a, b, epilogue=lambda x, keep: np.where(keep, x, -1), inputs=[kind(mask)])
    assert_same(got, np.where(mask, product(a, b), -1))


def test_a_plan_takes_new_inputs_and_numbers():
    a, b, (scale, residual, _) = whole(70, 136), whole(72, 136).T, inputs_for(70, 72)
    run = pg.plan(a, b, epilogue=scaled, inputs=(scale, residual, 0), out_dtype=("f32", "bf16"))
    for shift in (1, 2.5, np.float32(3)):
        inputs = scale + shift, -residual, shift
        assert_all_same(run(a, b, inputs=inputs, epilogue=scaled), scaled(product(a, b), *inputs))
    assert_all_same(pg.gemm(a, b, kernel=run.kernel, inputs=inputs), run(a, b, inputs=inputs))
    assert pickle.loads(pickle.dumps(run.kernel)) == run.kernel == eval(repr(run.kernel), vars(pg))
    with pytest.raises(pg.Error, match=r"inputs\[0\] is a number, but in the plan"):
        run(a, b, inputs=(1, residual, 0))
    with pytest.raises(pg.Error, match=r"inputs\[2\] must be a real number"):
        pg.plan(a, b, epilogue=scaled, inputs=(scale, residual, 1j), out_dtype=("f32", "bf16"))
    with pytest.raises(pg.Error, match="takes 3 inputs; got 0"):
        run(a, b)


def changes_in_place(total):
    same, copy = total, +total
    same *= 2
    same += copy
    return total + same + (copy > 0) ** 2 + (copy > 1) ** 2 + ((copy > 0) + (copy > 1))


class Layer:
    shift = 3

    @pg.epilogue
    def shifted(self, total):
        return total + self.shift


@pytest.mark.parametrize("function", [changes_in_place, Layer().shifted])
def test_tracing_follows_python_and_numpy(function):
    a, b = whole(4, 8), whole(4, 8, seed=1).T
    assert_same(pg.gemm(a, b, epilogue=function, split_k=np.array(1)), function(product(a, b)))


def test_activate_is_pytorchs(torch):
    x, functional = np.linspace(-9, 9, 37), torch.nn.functional
    for name in ("relu", "relu6", "gelu", "silu", "gelu_tanh"):
        settings = {"approximate": "tanh"} if name == "gelu_tanh" else {}
        wanted = getattr(functional, name.removesuffix("_tanh"))(torch.tensor(x), **settings)
        np.testing.assert_allclose(pg.activate(x, name), wanted.numpy(), atol=1e-14)


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: x if x > 0 else 0, "`if`"),
        (lambda x: max(x, 0), "`max`"),
        (np.sin, "numpy.sin"),
        (lambda x: np.sum(x), "numpy.sum"),
        (lambda x: np.add.reduce(x), "numpy.add.reduce"),
        (lambda x: x.astype("f4"), r"\.astype"),
        (lambda x: x % 2, "%"),
        (lambda x: x * 10**400, "too large a number"),
        (lambda x: x**0.3, r"\*\*"),
        (lambda x: x & 1, "& on anything but comparisons"),
        (lambda x: x[0], "indexing"),
        (lambda x: float(x), "Python number"),
        pytest.param(
            lambda x: importlib.import_module("torch").sigmoid(x),
            "sigmoid",
            marks=pytest.mark.toolchain,
        ),
        (lambda x: x * np.ones(4), "Pass arrays in `inputs`"),
        (lambda x: None, "return .* NoneType"),
        (lambda x: pg.activate(x, "swish6"), "swish6"),
        (lambda x, y: x, "missing a required argument: 'y'"),
        ("relu", "must be a function"),
    ],
)
def test_a_mistake_names_the_operation(function, message):
    with pytest.raises(pg.Error, match=message):
        pg.gemm(whole(4, 8), whole(8, 4), epilogue=function)


SAME = np.zeros((4, 4), np.float16)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"activation": "relu"}, "exclude each other"),
        ({"epilogue": None}, "inputs are for an epilogue"),
        ({"inputs": whole(4)}, "must be a tuple or a list"),
        ({"inputs": (1, whole(3), 0)}, r"inputs\[1\] has shape \(3,\)"),
        ({"inputs": (1, "2", 0)}, r"inputs\[1\] must be an array or a number"),
        ({"inputs": (1, np.ones(4, np.complex64), 0)}, "must be real"),
        ({"out": SAME}, "2 results, and out has 1"),
        ({"out": (None, whole(1, 4))}, r"out\[1\] has shape"),
        ({"out": (SAME, SAME)}, "shares memory"),
        ({"out": (None, SAME), "inputs": (1, SAME, 0)}, "shares memory"),
        ({"out_dtype": ("f32", "s64")}, "results may be"),
        ({"kernel": kernel()}, "contradicts the kernel"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(pg.Error, match=message):
        pg.gemm(whole(4, 8), whole(4, 8).T, **{"epilogue": scaled, "inputs": (1, 2, 3)} | changes)
