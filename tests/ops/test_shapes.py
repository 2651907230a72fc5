"""Any size, any view, any alignment."""

import mmap
from dataclasses import replace

import numpy as np
import pytest
from support import assert_same, kernel, product, whole

import portable_gemm as pg
from portable_gemm.description.target import find_target
from portable_gemm.ops.product import find_call
from portable_gemm.planning.options import Keywords
from portable_gemm.runtime.selection import current_choice, locate


@pytest.mark.parametrize("m, n, k", [(2, 4, 3), (1, 1, 1), (3, 50257, 8), (129, 65, 67)])
def test_any_size(place, m, n, k):
    a, b = whole(m, k), whole(k, n)
    assert_same(place.gemm(a, b), product(a, b))


def test_every_k_past_two_laps_of_the_pipeline(place):
    chosen = pg.plan(np.ones((8, 64), np.float16), np.ones((8, 64), np.float16).T).kernel
    lap = chosen.stages * chosen.threadblock[2]
    for k in [*range(1, 140), *range(140, 2 * lap + 70, 1 if place.backend == "cuda" else 29)]:
        a, b = np.ones((8, k), np.float16), np.ones((8, k), np.float16).T
        assert_same(place.gemm(a, b, kernel=chosen, split_k=1), np.full((8, 8), k))


@pytest.mark.parametrize(
    "a_shape, b_shape",
    [
        ((8,), (8,)),
        ((8,), (8, 16)),
        ((16, 8), (8,)),
        ((8,), (3, 8, 16)),
        ((3, 16, 8), (8,)),
        ((3, 16, 8), (8, 16)),
        ((3, 1, 8), (8, 16)),
        ((16, 8), (3, 8, 16)),
        ((2, 1, 16, 8), (1, 3, 8, 16)),
        ((2, 1, 3, 1, 16, 8), (2, 1, 2, 8, 16)),
    ],
)
def test_shapes_follow_matmul(place, a_shape, b_shape):
    a, b = whole(*a_shape), whole(*b_shape, seed=1)
    c = whole(*product(a, b).shape, seed=2)
    assert_same(place.gemm(a, b, np.asarray(c)), product(a, b) + c)


VIEWS = {
    "transposed": lambda x: x[:24, :24].T,
    "sliced": lambda x: x[8:32, 16:40],
    "shifted": lambda x: x[1:25, 1:25],
    "stepped": lambda x: x[:48:2, :72:3],
    "reversed": lambda x: x[:24, :24][::-1, ::-1],
    "rows_reversed": lambda x: x[:24, :24][::-1],
    "one_row": lambda x: np.broadcast_to(x[0, :24], (24, 24)),
    "one_value": lambda x: np.broadcast_to(x[0, :1], (24, 24)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_view_of_each_input(place, view):
    plain = {name: whole(24, 24, seed=seed) for seed, name in enumerate(("a", "b", "c", "bias"))}
    for name in plain:
        arrays = plain | {name: VIEWS[view](whole(72, 72))}
        a, b, c, bias = arrays["a"], arrays["b"], arrays["c"], arrays["bias"][0]
        assert_same(place.gemm(a, b, c, bias=bias), product(a, b) + c + bias)


@pytest.mark.parametrize("split_k", [1, 2])
@pytest.mark.parametrize("view", [name for name in VIEWS if not name.startswith("one")])
def test_only_out_is_written(place, view, split_k):
    a, b = whole(24, 136), whole(136, 24)
    buffer, wanted = np.full((72, 72), 77, np.float16), np.full((72, 72), 77.0)
    VIEWS[view](wanted)[...] = product(a, b)
    out = VIEWS[view](buffer)
    assert place.gemm(a, b, out=out, split_k=split_k) is out
    assert_same(buffer, wanted)


@pytest.mark.parametrize("m, n, k", [(24, 40, 56), (21, 35, 43)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_surrounding_nans_are_neither_used_nor_changed(place, dtype, m, n, k):
    def cut(values):
        buffer = np.full((80, 80), np.nan, dtype)
        inside = buffer[8 : 8 + values.shape[0], 8 : 8 + values.shape[1]]
        inside[...] = values
        return inside

    a, b, c, out = cut(whole(m, k)), cut(whole(k, n)), cut(whole(m, n)), cut(np.zeros((m, n)))
    bias = cut(whole(1, n))[0]
    place.gemm(a, b, c, bias=bias, out=out)
    assert_same(out.base, cut(product(a, b) + c + bias).base)


def test_a_plan_reads_alignment_on_every_call():
    def arrays(shifted):
        shapes = {"a": (16, 32), "b": (32, 24), "c": (16, 24), "bias": (24,), "out": (16, 24)}
        return {
            name: whole(np.prod(shape) + 1)[int(name == shifted) :][: np.prod(shape)].reshape(shape)
            for name, shape in shapes.items()
        }

    for target in ("gfx928", "sm90"):
        with pg.use(target=target):
            run = pg.plan(**arrays(None))
        for shifted in (None, "a", "b", "c", "bias", "out"):
            x = arrays(shifted)
            assert_same(run(**x), product(x["a"], x["b"]) + x["c"] + x["bias"])


def test_a_broadcast_batch_is_not_expanded(place):
    a, b = np.broadcast_to(whole(32, 32), (32, 32, 32)), whole(32, 32, 32)
    assert_same(place.gemm(a, b), product(a, b))
    assert_same(place.gemm(b, a), product(b, a))
    if place.backend == "emulator":
        assert (
            find_call(current_choice(), (a, b, None, None, None, 1, 1), Keywords())[
                0
            ].recipe.scratch_bytes
            == 0
        )


@pytest.mark.parametrize("target", ["gfx928", "sm90"])
@pytest.mark.parametrize("far_axis", [0, 1])
def test_offsets_past_32_bits(target, far_axis):
    far = 2**31 + 128
    memory = mmap.mmap(-1, 2 * far + 2**16)  # Only the pages that are touched take up room.
    strides = (far, 512, 2) if far_axis == 0 else (512, far, 2)
    a, c, out = (np.ndarray((3, 3, 64), np.float16, memory, 128 * i, strides) for i in range(3))
    b = np.ndarray((3, 3, 64), np.float16, memory, 384, strides)
    a[...], b[...], c[...] = whole(3, 3, 64), whole(3, 3, 64, seed=1), whole(3, 3, 64, seed=2)
    square = whole(3, 64, 64)
    with pg.use(target=target):
        assert_same(pg.gemm(a, square, c, out=out), product(a, square) + c)
        assert_same(pg.gemm(a, b.swapaxes(1, 2)), product(a, b.swapaxes(1, 2)))


@pytest.mark.parametrize("target", ["gfx928", "sm75"])
def test_work_past_the_grids_limit_takes_more_launches(target):
    a, b = whole(7, 70, 16), whole(7, 16, 8)
    with pg.use(target=replace(find_target(target), max_blocks=3)):
        assert locate(current_choice()).target.max_blocks == 3
        assert_same(pg.gemm(a, b), product(a, b))
        long_a, long_b = whole(40, 128), whole(128, 40)
        assert_same(pg.gemm(long_a, long_b, split_k=4), product(long_a, long_b))


@pytest.mark.parametrize(
    "a_shape, b_shape", [((0, 8), (8, 3)), ((3, 8), (8, 0)), ((0, 3, 8), (8, 3)), ((0, 0), (0, 0))]
)
def test_empty_results(place, a_shape, b_shape):
    a, b = whole(*a_shape), whole(*b_shape)
    assert_same(place.gemm(a, b), product(a, b))


def test_no_k_still_applies_the_epilogue(place):
    a, b, c, bias = whole(3, 0), whole(0, 3), np.full((3, 3), 2, "f2"), np.full(3, 5, "f2")
    assert_same(place.gemm(a, b, c, bias=bias, activation="relu6"), np.full((3, 3), 6))
    assert_same(place.gemm(a, b, alpha=np.inf), np.zeros((3, 3)))


@pytest.mark.parametrize("split_k", [1, 3])
def test_out_may_be_c(place, split_k):
    a, b, c = whole(40, 200), whole(200, 24), whole(40, 24)
    wanted = product(a, b) + 2.0 * c
    assert_same(place.gemm(a, b, c, beta=2, out=c, split_k=split_k), wanted)


def test_other_overlap_is_refused():
    x = whole(17, 16)
    before, square, other = x.copy(), x[:16], whole(16, 16)
    for name, arguments in {
        "a": {"a": square, "b": other},
        "b": {"a": other, "b": square},
        "c": {"a": other, "b": other, "c": x[1:]},
        "bias": {"a": other, "b": other, "bias": x[3]},
    }.items():
        with pytest.raises(ValueError, match=f"out shares memory with {name}"):
            pg.gemm(**arguments, out=square)
    with pytest.raises(ValueError, match="out shares memory with c"):
        pg.gemm(other, other, square.T, out=square)
    assert_same(x, before)


def test_interleaved_arrays_do_not_overlap(place):
    both, b = whole(16, 32), whole(16, 16)
    wanted = product(both[:, :16], b)
    assert_same(place.gemm(both[:, :16], b, out=both[:, 16:]), wanted)


def test_an_out_that_cannot_be_written_is_refused():
    a, row = whole(8, 8), np.zeros(8, np.float16)
    with pytest.raises(ValueError, match="read-only"):
        pg.gemm(a, a, out=np.broadcast_to(row, (8, 8)))
    with pytest.raises(ValueError, match="broadcast or overlaps itself"):
        pg.gemm(a, a, out=np.lib.stride_tricks.as_strided(row, (8, 8), (0, 2)))


def test_a_column_major_kernel_makes_a_column_major_result():
    a, b = whole(24, 32), whole(16, 32).T
    result = pg.gemm(a, b, kernel=kernel(c="f32:column"))
    assert result.flags.f_contiguous and result.dtype == np.float32
    assert_same(result, product(a, b))


@pytest.mark.parametrize("view", VIEWS)
def test_the_specialised_pipeline_repacks_any_view(place, view):
    tile = {"threadblock": (64, 64, 32), "warp": (64, 64, 32), "pipeline": "specialised"}
    chosen = kernel(
        a="tf32:column" if view == "transposed" else "tf32:row", b="tf32:row", c="f32:row", **tile
    )
    a, b = VIEWS[view](whole(72, 72, dtype="f4")), whole(3, 24, 21, dtype="f4")
    with pg.use(target="sm90"):
        assert_same(place.gemm(a, b, kernel=chosen), product(a, b))
