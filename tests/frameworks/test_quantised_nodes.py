"""ONNX's quantised operators against their definitions. These run where onnx is missing too."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from quantised_nodes import codes, integer_convolution, nbits, scales
from support import normal

import portable_gemm as pg
from portable_gemm.frameworks.onnx import integers
from portable_gemm.frameworks.onnx.dequantising import as_quantized
from portable_gemm.frameworks.onnx.nbits import matmul_nbits
from portable_gemm.runtime.selection import current_choice

SIGNS = list(itertools.product(["u1", "i1"], repeat=2))
ROUNDING = {np.float32: 2**-18, np.float16: 2**-9, ml_dtypes.bfloat16: 2**-6}


@pytest.fixture(
    params=[
        pytest.param(("emulator", "gfx928"), id="gfx928", marks=pytest.mark.slow),
        pytest.param(("emulator", "sm90"), id="sm90", marks=pytest.mark.slow),
        pytest.param(("cuda", None), id="card", marks=pytest.mark.gpu),
    ]
)
def multiply(request):
    with pg.use(*request.param):
        yield lambda product: product.run(current_choice())


def assert_near(got, wanted, dtype):
    assert (got.dtype, got.shape) == (dtype, wanted.shape)
    slack = ROUNDING[dtype] * abs(wanted).max()
    np.testing.assert_allclose(got.astype(float), wanted, 0, slack)


@pytest.mark.parametrize(
    "dtype, form",
    [
        (np.float16, {"zeros": "packed", "groups": "uneven"}),
        (np.float16, {"zeros": "fractions", "block": 128}),
        (np.float32, {"bits": 8, "zeros": "packed", "block": 16}),
        (ml_dtypes.bfloat16, {"bits": 2, "block": 64}),
    ],
    ids=str,
)
def test_matmul_nbits(multiply, dtype, form):
    inputs, attributes, values = nbits(dtype=dtype, **form)
    a, bias = normal(2, 3, 150, dtype=dtype), normal(10, dtype=dtype)
    got = matmul_nbits(multiply, a, *inputs, bias, **attributes)
    assert_near(got, a.astype(float) @ values + bias.astype(float), dtype)


def test_dequantised_weights(multiply):
    q, scale, zero = codes(70, 9, dtype="u1"), scales(9, dtype="f2"), codes(9, dtype="u1")
    a, wanted = normal(5, 70), (q.astype(float) - zero) * scale
    assert_near(pg.gemm(a, as_quantized({}, -2, q, scale, zero)), a @ wanted, np.float16)


@pytest.mark.parametrize("a_type, b_type", SIGNS)
def test_qlinear_matmul_for_each_row_and_column(multiply, a_type, b_type):
    """The scales are powers of two and the sums small, so that f32 rounds nothing."""
    a, b = codes(2, 5, 40, dtype=a_type), codes(40, 7, dtype=b_type)
    a_zero, b_zero = codes(2, 5, 1, dtype=a_type), codes(7, dtype=b_type)
    a_scale, b_scale = (2 ** codes(*x, dtype="u1", bits=2).astype("f4") for x in ((5,), (7,)))
    y_scale, y_zero = np.array(2**14, "f4"), np.array(101, a_type)
    got = integers.qlinear_matmul(multiply, a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero)
    real = (a.astype(int) - a_zero) * a_scale[:, None] @ ((b.astype(int) - b_zero) * b_scale)
    limits = np.iinfo(a_type)
    wanted = (np.rint(real / y_scale) + 101).clip(limits.min, limits.max)
    assert got.dtype == a_type and limits.max in wanted and len(np.unique(wanted)) > 20
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    "x_shape, w_shape, signs, window",
    [
        *(((2, 3, 6, 7), (5, 3, 3, 2), signs, {"pads": [2, 0, 1, 1]}) for signs in SIGNS),
        ((1, 4, 9, 8), (6, 2, 2, 3), SIGNS[1], {"group": 2, "strides": [2, 3], "pads": [1] * 4}),
        ((1, 6, 7, 7), (6, 1, 3, 3), SIGNS[1], {"group": 6, "dilations": [2, 1], "pads": [2] * 4}),
        ((2, 3, 11), (4, 3, 3), SIGNS[0], {"pads": [0, 3], "dilations": [3]}),
        ((1, 2, 4, 3, 5), (3, 2, 2, 2, 2), SIGNS[2], {"pads": [1, 0, 1, 0, 1, 0]}),
        # Its sums are odd numbers that f32 could not hold.
        ((1, 4099, 1, 2), (2, 4099, 1, 1), SIGNS[0], {}),
    ],
    ids=str,
)
def test_conv_integer_for_each_channel(multiply, x_shape, w_shape, signs, window):
    x, w = codes(*x_shape, dtype=signs[0]), codes(*w_shape, dtype=signs[1])
    x_zero, w_zero = np.array(3, x.dtype), codes(len(w), dtype=w.dtype) // 8
    got = integers.conv_integer(multiply, x, w, x_zero, w_zero, **window)
    assert got.dtype == np.int32
    np.testing.assert_array_equal(got, integer_convolution(x, w, x_zero, w_zero, **window))
