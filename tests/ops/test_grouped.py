"""`gemm_grouped`, against a loop in f64."""

import numpy as np
import pytest
from grouped_problems import assert_near, drawn_product, grouped, stretches, swiglu
from planting import planted
from seeds import targets
from support import BF16, Place, assert_same, normal, whole

import portable_gemm as pg

pytestmark = pytest.mark.filterwarnings("ignore:.*has no bf16 instruction")
slow = pytest.mark.slow
ENDS = np.int32([3, 3, 150, 171])


def operands(rows=180, groups=4, k=64, n=64):
    """The weights lie as a layer's do."""
    return whole(rows, k), whole(groups, n, k).swapaxes(1, 2)


@targets(gfx928=1, sm75=1, sm90=2, of=4)
def test_drawn_routings(backend, target, seed):
    with pg.use(backend, target):
        given, bias = drawn_product(seed)
        got = Place(backend).call(pg.gemm_grouped, *given, bias=bias)
    assert_near(got, grouped(*given, bias), given[0].dtype)


@pytest.mark.parametrize(
    "offsets",
    [[2, 4, 4, 4], [100, 20, 170, 60], [-5, 90, 2**31 - 1, 7], [0, 0, 0, 0], [0, 180, 180, 180]],
    ids=str,
)
def test_no_offsets_lead_outside_the_arrays(place, offsets):
    """Rows past the last end are zeros, with a bias too, whatever the memory held."""
    (a, b), bias, offsets = operands(), whole(4, 64), np.int32(offsets)
    memory = np.full((184, 80), np.nan, np.float16)
    a[stretches(offsets, len(a))[-1].stop :] = np.nan
    place.call(pg.gemm_grouped, a, b, offsets, bias=bias, out=memory[2:-2, 8:-8])
    assert_same(memory[2:-2, 8:-8], grouped(a, b, offsets, bias))
    assert np.isnan(memory).sum() == memory.size - 180 * 64


def test_a_nan_stays_in_its_group(place):
    a, b = operands()
    a[3], b[1], b[3] = np.nan, np.nan, np.inf
    got = place.call(pg.gemm_grouped, a, b, ENDS)
    assert_same(np.delete(got[:150], 3, 0), np.delete(grouped(a, b, ENDS[:3])[:150], 3, 0))


@slow
def test_more_groups_than_a_block_has_threads(place):
    offsets = np.arange(600) * 2 // 3
    assert_same(
        place.call(pg.gemm_grouped, *operands(400, 600, 16, 8), offsets),
        grouped(*operands(400, 600, 16, 8), offsets),
    )


@pytest.mark.parametrize("form", [None, pytest.param("int4", marks=slow)])
def test_a_pair_with_inputs_and_two_results(place, form):
    def gated(gate, up, scale, shift):
        y = pg.activate(gate, "silu") * up * scale
        return y, y + shift

    a, scales, biases = normal(180, 128), normal(180, 1), [normal(4, 64, seed=x) for x in (1, 2)]
    pair = [normal(4, 64, 128, seed=x) / 8 for x in (1, 2)]
    pair = [pg.quantize(x, form).T if form else x.swapaxes(1, 2) for x in pair]
    keywords = {
        "bias": biases,
        "epilogue": gated,
        "inputs": (scales, 3),
        "out_dtype": ("f16", "f32"),
    }
    first, second = place.call(pg.gemm_grouped, a, pair, ENDS, **keywords)
    wanted = swiglu(*(grouped(a, x, ENDS, y) for x, y in zip(pair, biases, strict=True))) * scales
    assert_near(first, wanted, np.float16)
    assert_near(second.astype(np.float16), wanted + 3 * (np.arange(180) < 171)[:, None], np.float16)
    assert not second[171:].any()


@slow
@pytest.mark.parametrize("rows", [12, 180])
def test_any_layouts(place, rows):
    (a, b), ends = operands(rows), ENDS * rows // 171
    scales, out = whole(rows, 1), np.empty((64, rows), np.float16).T
    given = np.asfortranarray(a), b[::-1].copy()[::-1], ends.repeat(2)[::2]
    place.call(pg.gemm_grouped, *given, epilogue=lambda y, s: y * s, inputs=[scales], out=out)
    assert_same(out, grouped(a, b, ends) * scales)


@pytest.mark.parametrize("empty", ["rows", "groups", "k", "n"])
def test_empty_axes(place, empty):
    a, b = operands(**{empty: 0})
    ends, bias = ENDS[: len(b)], whole(len(b), b.shape[2])
    assert_same(place.call(pg.gemm_grouped, a, b, ends, bias=bias), grouped(a, b, ends, bias))


@pytest.mark.parametrize("target", ["gfx928", "sm90"])
def test_an_experts_offset_takes_64_bits(target):
    memory = np.zeros(2**31 + 64 * 64, np.float16)  # Only the pages that are touched cost anything.
    b = np.lib.stride_tricks.as_strided(memory, (3, 64, 64), (2**31, 2, 128))
    b[:], a = operands(groups=3)[1], whole(180, 64)
    with pg.use(target=target):
        assert_same(pg.gemm_grouped(a, b, ENDS[1:]), grouped(a, b, ENDS[1:]))


@slow
def test_bf16_as_f16(launches):
    a, b = (x.astype(BF16) for x in operands())
    with pg.use(target="sm75"):
        got = pg.gemm_grouped(a * BF16(2**20), b, ENDS, precision="f16")
    assert_same(got, grouped(a, b, ENDS) * 2**20)
    assert "mma.sync" in launches[-1].source and len(launches) == 2


@slow
@pytest.mark.parametrize(
    "target, right, wrong",
    [
        ("gfx928", "? work.end : args.m", "? args.m : args.m"),
        ("gfx928", "larger(last_end, ends.before)", "last_end"),
        ("gfx928", "  block_barrier();  // The scan before", "//"),
        ("gfx928", "  block_barrier();\n  Scanned found", "Scanned found"),
        ("sm90", "(!P::CUT || corner.row + ROWS <= m(work))", "true"),
        ("sm90", "if constexpr (P::CUT != WHOLE) wait_for_earlier_kernels();", ""),
    ],
)
def test_a_planted_fault_is_noticed(target, right, wrong):
    with planted(target, right, wrong), pytest.raises((AssertionError, pg.Error)):
        (a, b), ends = operands(900, 80), np.arange(80) ** 2 // 7
        assert_same(pg.gemm_grouped(a, b, ends), grouped(a, b, ends))
        assert_same(pg.gemm_grouped(a, b[:3], ends[-30::10]), grouped(a, b, ends[-30::10]))


A, B = operands()


@pytest.mark.parametrize(
    "changes, kind, message",
    [
        ({"b": B[0]}, ValueError, r"b \(groups, k, n\); a is \(180, 64\) and b is \(64, 64\)"),
        ({"a": A[:, :8]}, ValueError, r"a is \(180, 8\)"),
        ({"a": A.astype("i1"), "b": B.astype("i1")}, TypeError, "a is s8; accepted"),
        ({"a": pg.quantize(A, "int8")}, TypeError, "a is quantised"),
        ({"b": B.astype("f4")}, TypeError, "f16.*f32"),
        ({"offsets": ENDS[:3]}, ValueError, r"one end for each group: \(4,\)"),
        ({"offsets": ENDS / 1}, TypeError, "offsets is float64"),
        ({"offsets": None}, TypeError, "offsets"),
        ({"offsets": [1, 2, 3, 4]}, TypeError, "offsets"),
        ({"bias": A[0]}, ValueError, r"a row for each group: \(4, 64\)"),
        ({"out": A[:4].copy()}, ValueError, "out has shape"),
        ({"out": A}, ValueError, "overlap"),
        ({"epilogue": lambda y, s: y * s, "inputs": [B[:, :1]]}, ValueError, "does not broadcast"),
    ],
)
def test_refusals_name_the_cause(changes, kind, message):
    with pytest.raises(kind, match=message) as refusal:
        pg.gemm_grouped(**{"a": A, "b": B, "offsets": ENDS} | changes)
    assert isinstance(refusal.value, pg.Error)
