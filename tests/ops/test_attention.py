"""`attention`, against its formula in f64."""

from dataclasses import replace

import numpy as np
import pytest
from attention_problems import MASKS, assert_right, drawn, formula, long_mask, paged
from planting import planted
from seeds import targets
from support import ALL_TARGETS, BF16, Place, assert_same, normal

import portable_gemm as pg
from portable_gemm.description import elements
from portable_gemm.description.target import find_target
from portable_gemm.lowering.attention_layout import Variant, layout_of
from portable_gemm.ops.attending import RESULTS, Attention, Request
from portable_gemm.ops.call import views_of
from portable_gemm.planning.attention import Settings, _warn_of_slow_bf16
from portable_gemm.planning.attention_tiles import WIDTHS, tiles_for
from portable_gemm.planning.select import SlowPathWarning
from portable_gemm.runtime.emulator import EmulatorRuntime, watching
from portable_gemm.runtime.selection import Location

pytestmark = pytest.mark.filterwarnings("ignore:.*has no bf16 instruction")
slow = pytest.mark.slow


def arrays(queries=20, keys=150, heads=(2, 1), batch=1, width=32, dtype=np.float16):
    sizes = (heads[0], queries), (heads[1], keys), (heads[1], keys)
    return [normal(batch, *x, width, dtype=dtype, seed=i) for i, x in enumerate(sizes)]


@targets(gfx928=2, sm75=2, sm70=1, sm90=2, gfx942=1, of=10)
def test_drawn_problems(backend, target, seed):
    given, keywords = drawn(seed)
    with pg.use(backend, target):
        assert_right(Place(backend), *given, **keywords)


@pytest.mark.parametrize("window", [None, 1, 70])
def test_a_causal_mask_across_many_tiles(place, window):
    keywords = {"window": window} if window else {}
    assert_right(place, *arrays(300, 330, (4, 4)), causal=True, **keywords)


@pytest.mark.parametrize(
    "backend, seed",
    [
        *(pytest.param("emulator", x, marks=[slow] * (x > 0)) for x in range(12)),
        *(pytest.param("cuda", x, marks=pytest.mark.gpu) for x in range(100, 124)),
    ],
)
def test_drawn_problems_with_many_queries_on_hopper(backend, seed):
    given, keywords = drawn(seed, may_page=False, least_queries=100)
    with pg.use(backend, "sm90"):
        assert_right(Place(backend), *given, **keywords)


@pytest.mark.parametrize("kind", [pytest.param(x, marks=[slow] * (x != "padded")) for x in MASKS])
def test_long_masks(place, kind):
    q, k, v = arrays(70, 1100, (4, 2), batch=2)
    assert_right(place, q, k, v, mask=long_mask(kind, 4, 70, 1100))


def test_what_a_mask_hides_at_either_end_is_never_read(place):
    """Hopper's first tile may start up to 127 keys early."""
    q, k, v = arrays(20, 1100)
    mask = abs(np.arange(1100) - 600) < 200
    wanted = formula(q, k, v, mask=mask)[0]
    k[:, :, :270] = v[:, :, :270] = k[:, :, 800:] = v[:, :, 800:] = np.nan
    np.testing.assert_allclose(place.call(pg.attention, q, k, v, mask=mask), wanted, atol=2e-3)


@slow
@pytest.mark.parametrize(
    "right, wrong",
    [
        ("has_no_gaps ? found.clear : Span{}", "found.clear"),
        ("  block_barrier();\n  PG_UNROLL for (int wave", "for (int wave"),
    ],
)
def test_a_wrong_outline_is_noticed(right, wrong):
    with planted("gfx928", right, wrong), pytest.raises((AssertionError, pg.Error)):
        test_long_masks(Place("emulator"), "gap")


def test_queries_that_see_no_key_give_zeros(place):
    q, k, v = arrays(40, 30, batch=2)
    got = assert_right(place, q, k, v, causal=True, lengths=np.int32([30, 0]))
    assert not got[0, :, :10].any() and got[0, :, 10:].all() and not got[1].any()


@pytest.mark.parametrize("size", [300, 60_000])
def test_scores_beyond_f16s_range(place, size):
    """Whole numbers keep them exact, and they rise and fall from tile to tile."""
    q, k, v = arrays(keys=400)
    q, k = np.zeros_like(q), np.zeros_like(k)
    q[..., :2], k[..., 0], k[..., 1] = (size, 1), np.arange(400) * 7 % 400 // 3, np.arange(400) % 4
    assert_right(place, q, k, v, scale=1.0)


def test_many_small_weights_add_up():
    """Each is subnormal in f16 beside the top's, and gfx90a flushes those."""
    q, k, v = (np.zeros((1, 16, x, 32), np.float16) for x in (1, 1000, 1000))
    q[..., 0], k[:, :, 0, 0], v[:, :, 1:] = 1, 10, 1
    with pg.use(target="gfx90a"):
        assert assert_right(Place("emulator"), q, k, v, scale=1.0).min() > 0.04


@slow
def test_a_row_masked_by_the_least_number_is_a_mean(place):
    """transformers pads so. The parts of the keys differ in length, and must count by that."""
    q, k, v = arrays(1, 600)
    mask = np.full(600, np.finfo(np.float32).min)
    np.testing.assert_allclose(
        assert_right(place, q, k, v, mask=mask)[0, 0, 0], v[0, 0].mean(0), atol=1e-3
    )


def test_a_nan_reaches_the_rows_that_it_should(place):
    q, k, v = arrays()
    q[0, 0, 3, 5] = k[0, 0, 140, 0] = np.nan
    rows = np.isnan(place.call(pg.attention, q, k, v, causal=True)).all(-1)[0]
    assert_same(rows, (np.arange(20) >= 10) | (np.arange(40).reshape(2, 20) == 3))


@pytest.mark.parametrize("index", [np.int32, pytest.param(np.int64, marks=slow)])
def test_no_page_or_length_leads_outside_the_arrays(place, index):
    q, k, v = arrays(1, 96, (4, 2), batch=4)
    k, v, table = paged(k, v, 16, np.random.default_rng(0))
    table, limits = table.astype(index), np.iinfo(index)
    table[0, :4] = -1, len(k), limits.min, limits.max
    lengths = np.array([96, -1, limits.max, limits.min], index)
    assert_right(place, q, k, v, block_table=table, lengths=lengths)


def test_pages_before_the_window_are_not_read(place):
    q, k, v = arrays(1, 100)
    wanted = formula(q, k, v, causal=True, window=30)[0]
    k[:, :, :70] = v[:, :, :70] = np.nan
    got = place.call(pg.attention, q, k, v, causal=True, window=30)
    np.testing.assert_allclose(got, wanted, atol=2e-3)


def test_the_parts_merge_in_one_order(place):
    given = arrays(1, 1000)
    first = assert_right(place, *given)
    assert_same(place.call(pg.attention, *given), first)


def test_a_lone_query_shares_out_its_keys_and_its_group_shares_the_loads(launches):
    with pg.use(target="gfx928"):
        pg.attention(*arrays(1, 1000, (8, 1)))
    assert ["IS_SPLIT = true" in x.source for x in launches] == [True, False]


@pytest.mark.parametrize("empty", ["batch", "heads", "queries", "keys"])
def test_empty_axes(place, launches, empty):
    """On a card, an empty array's address is null, so not even a copy may read it."""
    q, k, v = arrays(**{empty: (0, 1) if empty == "heads" else 0})
    assert_same(place.call(pg.attention, q, k, v), np.zeros(q.shape))
    assert len(launches) <= (empty == "keys")


def test_the_result_has_its_heads_where_q_has():
    q, k, v = arrays()
    inside = np.ascontiguousarray(q.swapaxes(1, 2)).swapaxes(1, 2)
    with pg.use(target="gfx928"):
        assert pg.attention(q, k, v).flags.c_contiguous
        assert pg.attention(inside, k, v).swapaxes(1, 2).flags.c_contiguous
        assert_same(pg.attention(inside, k, v), pg.attention(q, k, v))


@pytest.mark.parametrize("name", ["sm75", "sm90", "gfx928"])
def test_a_long_sequence_needs_no_scratch_memory(name):
    runtime, target = EmulatorRuntime(), find_target(name)
    runtime.device = replace(runtime.device, processors=target.processors)
    operation = Attention(Request(Settings(causal=True), RESULTS[:2]))
    views = views_of(operation, [*[np.empty((1, 1, 65536, 128), np.float16)] * 3, *[None] * 6])
    views[7:] = (operation.result_view(views, slot) for slot in (7, 8))
    assert operation.plan(views, Location(runtime, target)).steps.scratch_bytes == 0


@pytest.mark.parametrize(
    "name, stays",
    [
        *((x, True) for x in ("sm75", "sm80", "gfx928", "gfx90a", "gfx950", "gfx1201")),
        *((x, False) for x in ("sm70", "gfx1100", "gfx906")),
    ],
)
def test_the_weights_stay_in_registers_where_the_layouts_allow(name, stays):
    variant, target = Variant(elements.F16, 64, 64), find_target(name)
    layout = layout_of(variant, tiles_for(variant, 128, target), target)
    assert bool(layout.products["Mixing"].hand_over) == stays


@slow
@pytest.mark.parametrize("name", ALL_TARGETS)
def test_every_width_has_tiles(name):
    for element in (elements.F16, elements.BF16, elements.F32):
        for width in WIDTHS:
            for gradients in ("", "q", "k", "v"):
                variant = Variant(element, width, width, gradients=gradients)
                tiles = tiles_for(variant, 128, target := find_target(name))
                assert layout_of(variant, tiles, target).shared_bytes <= target.shared_memory


@slow
def test_slow_bf16_is_not_silent():
    _warn_of_slow_bf16.cache_clear()
    with pg.use(target="sm75"), pytest.warns(SlowPathWarning, match="sm75 has no bf16"):
        pg.attention(*arrays(3, 11, dtype=BF16))


@pytest.mark.parametrize(
    "target, right, wrong",
    [
        ("gfx928", "  wait_for_copies<0>();\n  block_barrier();\n}", "}"),
        *(
            pytest.param(*fault, marks=slow)
            for fault in (
                ("sm80", "  wait_for_copies<0>();\n  block_barrier();\n}", "block_barrier();}"),
                *(
                    (target, f"team.meet();{rest}", rest)
                    for target in ("sm80", "gfx928")
                    for rest in ("  // The rows are staged", "\n  PG_ROLLED for (int i = team")
                ),
                ("sm90", "if (fall.is_due)", "if (false)"),
                ("sm90", "IS_FIRST && key < head.met.first", "false"),
                ("gfx928", "  block_barrier();\n  if (down) return;", "if (down) return;"),
                ("gfx928", "total[own] *= fall[own];", ""),
                ("gfx928", "sum_for(u32 i) { return ", "sum_for(u32 i) { return 1 ^ "),
            )
        ),
    ],
)
def test_a_planted_fault_is_noticed(target, right, wrong):
    q, k, v = arrays(32, 600)
    k[:, :, 100::128] *= 8  # The top score rises within each part.

    def check():
        for reverse in (False, True):
            with watching(reverse_waves=reverse):
                assert_right(Place("emulator"), q, k / 8, v, scale=1.0)

    with pg.use(target=target):
        check()
    with planted(target, right, wrong), pytest.raises((AssertionError, pg.Error)):
        check()


Q, K, V = arrays(batch=2)
PAGES = {"block_table": np.zeros((2, 1), np.int32), "lengths": np.int32([1, 1])}


@pytest.mark.parametrize(
    "changes, kind, message",
    [
        ({"q": Q[0]}, ValueError, r"each be \(batch, heads, length, width\); q is \(2, 20, 32\)"),
        ({"k": None}, TypeError, "k "),
        ({"k": K[..., :16]}, ValueError, "one width"),
        ({"v": V[:, :, :9]}, ValueError, "only in their width"),
        ({"q": Q[:1]}, ValueError, "one batch"),
        ({"k": Q[:, [0, 0, 0]], "v": Q[:, [0, 0, 0]]}, ValueError, "a multiple of k's"),
        ({"v": V.astype("f4")}, TypeError, "f16, f16 and f32"),
        ({"q": Q.astype("f8")}, TypeError, "q is float64; accepted: float16, bfloat16, float32"),
        ({"v": V.repeat(9, 3)}, pg.Error, "width of values from 1 to 256; got 288"),
        ({"mask": np.ones((20, 20), bool)}, ValueError, r"\(2, 2, 20, 150\)"),
        ({"mask": np.ones(150, int)}, TypeError, "mask is int64; accepted: bool"),
        ({"sinks": np.ones(1)}, ValueError, r"each head of q: \(2,\)"),
        ({"lengths": np.ones(2)}, TypeError, "lengths is float64"),
        ({"lengths": np.int32([1])}, ValueError, "each entry of the batch"),
        ({"lengths": [1, 1]}, TypeError, "lengths"),
        (PAGES | {"lengths": None}, ValueError, "needs lengths"),
        (PAGES | {"block_table": np.int32([0, 0])}, ValueError, "a row of pages"),
        ({"window": 4}, ValueError, "needs causal"),
        ({"window": 0, "causal": True}, ValueError, "at least 1"),
        ({"window": 4.0, "causal": True}, TypeError, "whole number"),
        ({"causal": "no"}, TypeError, "True or False"),
        ({"scale": float("nan")}, ValueError, "scale must be from"),
        ({"scale": np.ones(2)}, TypeError, "one real number"),
        ({"softcap": 0}, ValueError, "softcap must be from"),
    ],
)
def test_refusals_name_the_cause(changes, kind, message):
    with pytest.raises(kind, match=message) as refusal:
        pg.attention(**{"q": Q, "k": K, "v": V} | changes)
    assert isinstance(refusal.value, pg.Error)
