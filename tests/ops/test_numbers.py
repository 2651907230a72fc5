"""Rounding, special values, and the same bits every time."""

import math

import numpy as np
import pytest
from support import BF16, assert_same, normal, product, whole

import portable_gemm as pg

ACTIVATIONS = {
    "relu": lambda x: max(x, 0),
    "relu6": lambda x: min(max(x, 0), 6),
    "gelu": lambda x: x * math.erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + math.exp(-x)),
}


@pytest.mark.parametrize("split_k", [1, 2])
def test_a_zero_factor_hides_nans(place, split_k):
    a, b, c = whole(16, 136), whole(136, 16), whole(16, 16)
    assert_same(place.gemm(a, b, c * np.nan, beta=0, split_k=split_k), product(a, b))
    assert_same(place.gemm(a * np.nan, b * np.nan, c, alpha=0, split_k=split_k), c)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(place, activation):
    x = np.array([np.nan, np.inf, -np.inf, *np.linspace(-12, 12, 509)], np.float32)
    zeros = np.zeros((512, 8), np.float16)
    got = place.gemm(zeros[:8], zeros.T, bias=x, activation=activation, out_dtype="f32")[0]
    assert_same(got[:3], [np.nan, 6 if activation == "relu6" else np.inf, 0])
    wanted = [ACTIVATIONS[activation](value) for value in x[3:].tolist()]
    np.testing.assert_allclose(got[3:], wanted, rtol=4e-7, atol=3e-7)


@pytest.mark.parametrize(
    "precision, wanted", [(None, [2049, 2051]), ("tf32", [2048, 2052]), ("f16", [2048, 2052])]
)
def test_f32_is_rounded_only_when_asked_and_then_to_even(place, precision, wanted):
    identity, values = np.eye(8, dtype="f4"), np.resize(np.float32([2049, 2051]), (8, 8))
    assert_same(place.gemm(identity, values, precision=precision), np.resize(wanted, (8, 8)))
    assert_same(place.gemm(values, identity, precision=precision), np.resize(wanted, (8, 8)))


def test_rounding_to_tf32_keeps_nan_and_infinity(place):
    special = np.uint32([0x7F800001, 0xFFFFFFFF, 0x7F800000, 0xFF800000]).view(np.float32)
    a = np.zeros((4, 8), "f4")
    a[:, 0] = special
    got = place.gemm(a, np.ones((8, 8), "f4"), precision="tf32")
    assert_same(got[:, 0], [np.nan, np.nan, np.inf, -np.inf])


@pytest.mark.parametrize("split_k", [1, 4])
def test_sums_stay_in_f32_until_one_rounding(place, split_k):
    a = np.full((8, 1024), 16, np.float16)
    assert_same(place.gemm(a, a.T, alpha=1 / 16, split_k=split_k), np.full((8, 8), 16384))
    assert_same(place.gemm(np.array([1, 3 / 512], BF16), np.ones(2, BF16)), 1.0078125)
    ties = np.array([[1, 1 / 256], [1, 3 / 256]], BF16)
    assert_same(place.gemm(ties, np.ones(2, BF16)), [1, 1.015625])


def test_integers_are_exact_and_narrow_results_saturate(place):
    a, b = np.uint8([[255, 255]]), np.int8([[127, -128], [127, -128]])
    result = place.gemm(a, b)
    assert result.dtype == np.int32
    assert_same(result, [[64770, -65280]])
    assert_same(place.gemm(a, b, out_dtype=np.int8), [[127, -128]])
    assert_same(place.gemm(a, b, out_dtype=np.uint8), [[255, 0]])
    assert_same(place.gemm(a, b, alpha=0.5, out_dtype=np.float32), [[32385, -32640]])
    past_f32 = np.int32([[2**24 + 1, 0]])
    assert_same(place.gemm(a, b, past_f32, alpha=2), [[2**24 + 129541, -130560]])


def test_the_same_call_gives_the_same_bits(place):
    a, b = normal(8, 7168, dtype=BF16), normal(384, 7168, dtype=BF16).T
    runs = 100 if place.backend == "cuda" else 2
    assert len({place.gemm(a, b, split_k=8).tobytes() for _ in range(runs)}) == 1


@pytest.mark.parametrize("size", [(200, 136, 72), (8, 72, 2048), (33, 35, 37)])
def test_a_plans_kernel_gives_the_same_bits(place, size):
    m, n, k = size
    a, b = normal(m, k), normal(n, k).T
    chosen = pg.plan(a, b, out_dtype="f32").kernel
    assert_same(place.gemm(a, b, kernel=chosen), place.gemm(a, b, out_dtype="f32"))


@pytest.mark.parametrize(
    "dtype, tiny",
    [(np.float16, 2.0**-24), (np.float32, 2.0**-149), (BF16, 2.0**-133), (np.float64, 2.0**-1074)],
)
def test_subnormals_are_kept(place, dtype, tiny):
    a = np.full((8, 8), tiny, dtype)
    assert_same(place.gemm(a, np.eye(8, dtype=dtype), a), np.full((8, 8), 2 * tiny))


def test_c_and_bias_may_be_wider_than_the_result(place):
    a, b = whole(16, 8), whole(8, 16)
    c, bias = np.full((16, 16), 70000, np.float32), np.full(16, -70000, np.float32)
    assert_same(place.gemm(a, b, c, bias=bias), product(a, b))


@pytest.mark.parametrize("k", [8, 24, 1000])
def test_three_passes_have_f32s_accuracy(place, k):
    a, b = normal(40, k, dtype="f4"), normal(24, k, dtype="f4").T
    exact = product(a, b)
    one, three = (abs(place.gemm(a, b, precision=p) - exact).max() for p in ("tf32", "tf32x3"))
    assert three < 1e-6 * abs(exact).max() < one


def test_three_passes_keep_infinities_and_the_largest_value(place):
    most = np.finfo("f4").max
    left = np.float32([np.inf, -np.inf, np.inf, np.nan, np.inf, most, 3, 0])
    right = np.float32([1, 1.0003, np.inf, 1, 0, 1, -np.inf, 0])
    a, b = np.zeros((8, 8), "f4"), np.zeros((8, 8), "f4")
    a[:, 0], b[:, 0] = left, right
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            place.gemm(a, b.T, precision="tf32x3").diagonal(), left * right, rtol=1e-6
        )
