"""ONNX's operators on integers, with ONNX Runtime as the oracle."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx_nodes import agreed, one_node
from quantised_nodes import codes, scales
from support import normal

import portable_gemm as pg

pytestmark = pytest.mark.toolchain
slow = pytest.mark.slow


def operand(*shape, dtype, each=()):
    """Its codes, scale and zero. Without VNNI, ONNX Runtime's sums of larger codes saturate."""
    zero = codes(*each, dtype=dtype, bits=6, seed=1)
    return codes(*shape, dtype=dtype, bits=7), scales(*each), zero


def result(dtype, scale=0.05):
    return np.array(scale, "f4"), np.array(7, dtype)


SIGNS = [("u1", "u1"), ("u1", "i1"), ("i1", "i1")]  # Those that ONNX Runtime has.


@pytest.mark.parametrize("a_type, b_type", SIGNS)
@pytest.mark.parametrize(
    "a, b, each",
    [((2, 5, 40), (40, 7), (7,)), ((40,), (2, 40, 7), (2, 1, 7)), ((5, 40), (40,), ())],
)
def test_qlinear_matmul(either_way, a_type, b_type, a, b, each):
    given = *operand(*a, dtype=a_type), *operand(*b, dtype=b_type, each=each), *result(a_type)
    assert agreed(*one_node("QLinearMatMul", *given)).fraction == 1


@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_ties_go_to_even_before_the_zero_point_and_results_saturate(on_numpy, dtype):
    from portable_gemm.onnx import run_model

    one, zero = np.array(1, "f4"), np.array(0, "i1")
    a, b = np.array([[1], [3], [5], [-1], [-3], [127], [-128]], "i1"), np.array([[1, 9]], "i1")
    model, inputs = one_node("QLinearMatMul", a, one, zero, b, one, zero, *result(dtype, 2))
    (got,), limits = run_model(model, inputs), np.iinfo(dtype)
    assert list(got[:5, 0]) == [7, 9, 9, 7, 5] and list(got[5:, 1]) == [limits.max, limits.min]


@pytest.mark.parametrize("a_type, b_type", SIGNS)
@pytest.mark.parametrize("is_quantised", [False, True])
def test_qgemm(on_numpy, a_type, b_type, is_quantised):
    given = *operand(40, 5, dtype=a_type), *operand(7, 40, dtype=b_type, each=(7,))
    given += codes(7, dtype="i4", bits=14), *result(a_type)[: 2 * is_quantised]
    agreed(*one_node("QGemm", *given, transA=1, transB=1, alpha=0.3))


WINDOWS = [
    {"pads": [2, 0, 1, 1]},
    {"auto_pad": "SAME_LOWER", "strides": [2, 1], "group": 2},
    {"dilations": [2, 1], "pads": [1] * 4, "group": 4},
]


@pytest.mark.parametrize(
    "signs, window",
    [
        pytest.param(*each, marks=[slow] * bool(index))
        for index, each in enumerate(itertools.product(SIGNS[1:] + SIGNS[:1], WINDOWS))
    ],
    ids=str,
)
def test_integer_convolutions(launches, signs, window):
    x, x_scale, x_zero = operand(2, 4, 6, 7, dtype=signs[0])
    w, _, w_zero = operand(8, 4 // window.get("group", 1), 3, 2, dtype=signs[1])
    given = x, x_scale, x_zero, w, scales(8), w_zero, *result(signs[0], 0.02)
    agreed(*one_node("QLinearConv", *given, codes(8, dtype="i4", bits=12), **window))
    assert agreed(*one_node("ConvInteger", x, w, x_zero, w_zero, **window)).fraction == 1
    assert launches


def changed_qlinear(operator, index, value, **attributes):
    a, b = ((5, 40), (40, 7)) if operator == "QLinearMatMul" else ((1, 2, 5, 5), (7, 2, 3, 3))
    given = [*operand(*a, dtype="u1"), *operand(*b, dtype="i1"), *result("u1")]
    given[index : index + 1] = [value]
    return one_node(operator, *given, **attributes)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: changed_qlinear("QLinearMatMul", 4, scales(6)), r"b's scale has shape \(6,\)"),
        (lambda: changed_qlinear("QLinearMatMul", 2, np.array(0, "i1")), "zero point is int8"),
        (lambda: changed_qlinear("QLinearMatMul", 6, scales(7)), "y's scale has shape"),
        (lambda: changed_qlinear("QLinearConv", 5, codes(2, dtype="i1")), "w's zero point has"),
        (lambda: changed_qlinear("QLinearConv", 8, codes(6, dtype="i4")), "the bias has shape"),
        (lambda: changed_qlinear("QLinearConv", 8, None, kernel_shape=[2, 2]), "kernel_shape"),
        (lambda: one_node("QLinearMatMul", *operand(2, 2, dtype="u1")), "missing a required"),
    ],
)
def test_tensors_that_do_not_fit(on_numpy, make, message):
    from portable_gemm.onnx import run_model

    with pytest.raises(pg.Error, match=rf"the node \w+ \(layer\) is invalid: .*{message}"):
        run_model(*make())


def test_a_fallback_has_its_reason_and_its_size():
    from portable_gemm.onnx import prepare

    one, zero = np.array(1, "f4"), np.array(0, "u1")
    x, w = codes(1, 2, 3, 3, 3, 3, dtype="u1"), codes(5, 2, 2, 2, 2, 2, dtype="u1")
    model, inputs = one_node("QLinearConv", x, one, zero, w, one, zero, one, zero)
    with pytest.warns(RuntimeWarning, match="QLinearConv did not run"):
        (prepared := prepare(model)).run(inputs)
    reason = "4-D convolution is not supported"
    assert prepared.coverage.fallbacks == [("QLinearConv", reason, 1, 5 * 16 * 32)]
    with pytest.raises(pg.Error, match=f"QLinearConv would not run.*{reason}"):
        prepare(model, strict=True).run(inputs)


@pytest.mark.filterwarnings("ignore:ONNX Runtime has no kernel")
def test_what_nothing_can_run_gives_our_reason_too():
    from portable_gemm.onnx import run_model

    one, zero = np.array(1, "f4"), np.zeros((), ml_dtypes.float8_e4m3fn)
    a, b = normal(2, 4, dtype=ml_dtypes.float8_e4m3fn), normal(4, 3, dtype=ml_dtypes.float8_e4m3fn)
    case = one_node("QLinearMatMul", a, one, zero, b, one, zero, one, zero)
    with pytest.raises(pg.Error, match=r"\(layer\) failed.*its fp8 forms are not supported"):
        run_model(*case)
