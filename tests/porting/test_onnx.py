import numpy as np
import pytest
from support import whole

import portable_gemm as pg

pytestmark = pytest.mark.toolchain


@pytest.fixture(scope="module")
def node_cases():
    """ONNX's own, from the installed package. Importing a module of them collects its cases."""
    import importlib

    from onnx.backend.test.case import node

    for name in ("gemm", "matmul", "matmulinteger", "conv"):
        importlib.import_module(f"{node.__name__}.{name}")
    return node._NodeTestCases


@pytest.mark.parametrize("target", ["gfx928", "sm75"])
@pytest.mark.parametrize("operator", ["Gemm", "MatMul", "MatMulInteger", "Conv"])
def test_the_node_tests(node_cases, launches, operator, target):
    from portable_gemm.onnx import prepare

    cases = [case for case in node_cases if case.model.graph.node[0].op_type == operator]
    assert cases
    for case in cases:
        for inputs, (wanted,) in case.data_sets:
            launches.clear()
            with pg.use(target=target):
                (got,) = prepare(case.model, strict=True).run(inputs)
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), case.name
            assert launches or not got.size, case.name
            np.testing.assert_allclose(got, wanted, case.rtol, 1e-6, err_msg=case.name)


def f32(*shape):
    return whole(*shape, dtype=np.float32)


@pytest.mark.parametrize(
    "operator, inputs, attributes",
    [
        ("Conv", [f32(2, 4, 9), f32(6, 2, 4), f32(6)], {"group": 2, "pads": [2, 1]}),
        ("Conv", [f32(1, 2, 6, 7), f32(3, 2, 2, 3)], {"auto_pad": "SAME_UPPER"}),
        ("Conv", [f32(1, 2, 6, 7), f32(3, 2, 2, 3)], {"auto_pad": "SAME_LOWER"}),
        ("Conv", [f32(1, 2, 4, 4, 4), f32(3, 2, 2, 2, 2)], {}),
        ("Einsum", [f32(2, 3, 4), f32(4, 5)], {"equation": "...ij,jk->...ik"}),
        ("ConvTranspose", [f32(1, 2, 3, 3), f32(2, 2, 2, 2)], {}),
    ],
)
def test_against_the_reference_evaluator(operator, inputs, attributes):
    import onnx.reference

    from portable_gemm.onnx import run_node

    names = list("xwb")[: len(inputs)]
    node = onnx.helper.make_node(operator, names, ["y"], **attributes)
    wanted = onnx.reference.ReferenceEvaluator(node).run(
        None, dict(zip(names, inputs, strict=True))
    )
    np.testing.assert_array_equal(run_node(node, inputs)["y"], wanted[0])
    if operator != "Conv" or inputs[0].ndim == 5:
        with pytest.raises(pg.Error, match=f"{operator} would not run"):
            run_node(node, inputs, strict=True)


def test_zero_points_for_each_row_and_column():
    import onnx

    from portable_gemm.onnx import run_node

    a, b = 60 * whole(3, 20, dtype=np.uint8), 40 * whole(20, 4, dtype=np.int8)
    a_zero, b_zero = np.array([200, 3, 77], np.uint8), np.array([-128, 5, 0, 127], np.int8)
    node = onnx.helper.make_node("MatMulInteger", list("abcd"), ["y"])
    wanted = (a.astype(int) - a_zero[:, None]) @ (b.astype(int) - b_zero)
    np.testing.assert_array_equal(run_node(node, [a, b, a_zero, b_zero])[0], wanted)
