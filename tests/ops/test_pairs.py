"""A pair for `b`. The oracle is two separate products in f64."""

import numpy as np
import pytest
from support import BF16, assert_same, kernel, normal, product, whole

import portable_gemm as pg
from portable_gemm.description.kernel import read_kernel_file
from portable_gemm.ops.convolution import Settings, find_convolution
from portable_gemm.runtime.selection import current_choice

HOPPER = {"threadblock": (64, 64, 64), "warp": (64, 64, 64), "pipeline": "specialised"}
SLOW = pytest.mark.slow


@pg.epilogue
def swiglu(gate, up):
    return pg.activate(gate, "silu") * up


@pg.epilogue
def uneven(first, second):
    """Exact on whole numbers, and changed by swapping the two."""
    return first * second - 2 * first


def weights(*shape, dtype=np.float16):
    return tuple(whole(*shape, dtype=dtype, seed=seed).swapaxes(-1, -2) for seed in (1, 2))


def wanted(a, pair, function=uneven):
    return function(*(product(a, b) for b in pair))


@pytest.mark.parametrize(
    "m, n, k, split_k",
    [(5, 136, 264, 2), (300, 200, 72, None), pytest.param(67, 131, 1001, None, marks=SLOW)],
)
def test_biases_inputs_and_several_results(target, m, n, k, split_k):
    a, pair, biases, extra = whole(m, k), weights(n, k), (whole(n), whole(n, seed=1)), whole(m, n)
    got = pg.gemm(
        a,
        pair,
        alpha=2,
        bias=biases,
        epilogue=lambda x, y, z: (uneven(x, y) + z, y),
        inputs=[extra],
        split_k=split_k,
        out_dtype="f32",
    )
    x, y = (2 * product(a, b) + bias for b, bias in zip(pair, biases, strict=True))
    assert_same(got[0], uneven(x, y) + extra)
    assert_same(got[1], y)


@pytest.mark.parametrize("dtype, error", [(np.float16, 1e-3), pytest.param(BF16, 8e-3, marks=SLOW)])
def test_swiglu_is_pytorchs(torch, target, dtype, error):
    x, gate, up = (normal(*shape, dtype=dtype, seed=i) for i, shape in enumerate([(260, 64)] * 3))
    x64, gate64, up64 = (torch.tensor(each.astype(np.float64)) for each in (x, gate, up))
    exact = torch.nn.functional.silu(x64 @ gate64.T) * (x64 @ up64.T)
    got = pg.gemm(x, (gate.T, up.T), epilogue=swiglu)
    assert got.dtype == dtype
    np.testing.assert_allclose(got.astype(np.float64), exact, rtol=error, atol=1e-3)


@SLOW
@pytest.mark.parametrize("split_k", [1, 2])
@pytest.mark.parametrize(
    "dtype, precision",
    [(np.float32, None), (np.float32, "tf32x3"), (np.int8, None), (np.float64, None)],
)
def test_other_types(target, dtype, precision, split_k):
    a, pair = whole(70, 136, dtype=dtype), weights(72, 136, dtype=dtype)
    got = pg.gemm(a, pair, epilogue=uneven, precision=precision, split_k=split_k)
    assert_same(got, wanted(a, pair))


@SLOW
@pytest.mark.parametrize("mode", ["parallel", "serial", "parallel_serial"])
@pytest.mark.parametrize("swap, layout", [(False, "row"), (True, "column"), (True, "row")])
def test_a_kernel_for_one(target, mode, swap, layout):
    tiles = HOPPER | {"cluster": (2, 2)} if target == "sm90" else {}
    settings = {"b": f"f16:{layout}", "c": "f32:row", "split_k_mode": mode, "swap_operands": swap}
    chosen = kernel(epilogue=uneven, pair=True, **settings, **tiles)
    a = whole(2, 70, 136)
    pair = [np.ascontiguousarray(b) if layout == "row" else b for b in weights(2, 136, 136)]
    assert_same(pg.gemm(a, pair, kernel=chosen, split_k=2), wanted(a, pair))


@pytest.mark.parametrize(
    "a_shape, b_shape",
    [((3, 9, 16), (3, 8, 16)), ((2, 1, 9, 16), (3, 8, 16)), ((16,), (8, 16)), ((9, 0), (8, 0))],
)
def test_batches_vectors_and_empty_sums(a_shape, b_shape):
    a, pair, bias = whole(*a_shape), weights(*b_shape), whole(8)
    got = pg.gemm(a, pair, bias=(None, bias), epilogue=uneven, out_dtype="f32")
    assert_same(got, uneven(product(a, pair[0]), product(a, pair[1]) + bias))


def test_halves_of_one_array_and_halves_that_lie_differently():
    a, both = whole(9, 16), whole(16, 16)
    shifted = whole(129)[1:].reshape(8, 16)
    for pair in (
        (both[:8].T, both[8:].T),
        (both[::2].T, both[1::2].T),
        (both[:8].T, both[:, :8]),
        (both[:8].T, shifted.T),
    ):
        assert_same(pg.gemm(a, pair, epilogue=uneven, out_dtype="f32"), wanted(a, pair))


def test_with_no_epilogue_both_products_come_back():
    a, pair = whole(9, 16), weights(8, 16)
    run = pg.plan(a, pair, activation="relu")
    given = kernel(pair=True, activation="relu")
    for got in (run(a, pair, activation="relu"), pg.gemm(a, pair, kernel=given)):
        for each, b in zip(got, pair, strict=True):
            assert_same(each, np.maximum(product(a, b), 0))


def test_a_plan_and_its_kernel(tmp_path):
    a, pair = whole(9, 16), weights(8, 16)
    run = pg.plan(a, pair, epilogue=uneven, out_dtype="f32")
    assert_same(run(a, pair[::-1]), wanted(a, pair[::-1]))
    assert_same(pg.gemm(a, pair, kernel=run.kernel), wanted(a, pair))
    assert eval(repr(run.kernel), vars(pg)) == run.kernel
    with pytest.raises(pg.Error, match="is for a pair"):
        run(a, pair[0])
    (path := tmp_path / "k.yaml").write_text(
        "a: f16:row\nb: f16:column\nc: f16:row\nthreadblock: 64x64x32\nwarp: 32x32x32\n"
        "pair: true\nepilogue: {arguments: [x, y], steps: [[z, subtract, x, y]], results: [z]}"
    )
    assert_same(pg.gemm(a, pair, kernel=read_kernel_file(path)), wanted(a, pair, np.subtract))


def test_it_is_one_launch_with_no_scratch():
    x, w = whole(1, 4, 4, 8).transpose(0, 3, 1, 2), whole(8, 3, 3, 8).transpose(0, 3, 1, 2)
    settings = Settings(epilogue=uneven.expression(0, 2))
    call, *_ = find_convolution(current_choice(), (x, w, None, None, None, w, None), settings)
    assert (len(call.planned.steps.steps), call.recipe.scratch_bytes) == (1, 0)


@pytest.mark.parametrize("groups, size", [(1, 3), pytest.param(2, 1, marks=SLOW), (8, 3)])
def test_convolutions(torch, target, groups, size):
    x, biases = whole(2, 8, 7, 6), (whole(8), whole(8, seed=1))
    pair = [whole(8, 8 // groups, size, size, seed=seed) for seed in (1, 2)]
    settings = {"padding": "same", "groups": groups}
    first, second = (
        torch.conv2d(*(torch.tensor(each).double() for each in (x, w, bias)), **settings).numpy()
        for w, bias in zip(pair, biases, strict=True)
    )
    got = pg.conv2d(x, pair, biases, epilogue=lambda x, y: x - 2 * y, **settings)
    assert_same(got, first - 2 * second)


def test_several_results_cannot_be_interleaved():
    with pytest.raises(pg.Error, match="cannot interleave"):
        kernel(pair=True, c="f16:column_interleaved4")


B = whole(8, 4)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"b": (B, B, B)}, "a pair of arrays; got a tuple of 3"),
        ({"b": (B, None)}, "a pair of arrays"),
        ({"b": [[1, 2], [3, 4]]}, "must be an array"),
        ({"b": (B, B[:, :3])}, r"must be alike.*\(8, 4\).*\(8, 3\)"),
        ({"b": (B, B.astype(np.float32))}, "must be alike.*f16.*f32"),
        ({"b": B}, "missing a required argument: 'up'"),
        ({"c": whole(4, 4)}, "a pair takes no c"),
        ({"bias": whole(4)}, "bias must be a pair"),
        ({"bias": (whole(4), whole(3))}, r"has shape \(3,\)"),
        ({"bias": (whole(4), whole(4, dtype=np.float32))}, "biases must have one type"),
        ({"epilogue": lambda x: x}, "gets a pair's two totals"),
        ({"b": (whole(8, 4), B), "out": B[:4]}, r"shares memory with b\[1\]"),
        ({"kernel": kernel(), "epilogue": None}, "lacks pair=True"),
        ({"b": (pg.pack(B, "f16:row_interleaved4"),) * 2}, "not in a pair"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(pg.Error, match=message):
        pg.gemm(**{"a": whole(4, 8), "b": (B, B), "epilogue": swiglu} | changes)
