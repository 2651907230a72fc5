"""ONNX's own node cases, from the installed package, with ONNX Runtime as the oracle."""

import contextlib
import warnings

import numpy as np
import pytest
from onnx_models import on_onnx_runtime

import portable_gemm as pg

pytestmark = pytest.mark.toolchain
QUANTISED = "QLinearMatMul", "QLinearConv", "ConvInteger"


@pytest.fixture(scope="module")
def node_cases():
    from onnx.backend.test.case import node

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return node.collect_testcases()


def arrays_of(values):
    import onnx

    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


@pytest.mark.parametrize("target", ["gfx928", "sm75"])
@pytest.mark.parametrize(
    "operator",
    [
        *("Gemm", "MatMul", "MatMulInteger", "Conv", "Einsum"),
        *(pytest.param(x, marks=pytest.mark.slow) for x in QUANTISED),
    ],
)
def test_the_products(node_cases, launches, operator, target):
    from portable_gemm.onnx import prepare

    cases = [x for x in node_cases if [y.op_type for y in x.model.graph.node] == [operator]]
    assert cases
    for case in cases:
        for inputs, (wanted,) in case.data_sets:
            launches.clear()
            with pg.use(target=target):
                (got,) = prepare(case.model, strict=True).run(arrays_of(inputs))
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), case.name
            assert launches or not got.size or len(inputs) == 1 or not got.ndim, case.name
            np.testing.assert_allclose(got, wanted, case.rtol, 1e-6, err_msg=case.name)


@pytest.mark.parametrize("step", [9, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore")
def test_attention(node_cases, launches, step):
    """Here the oracle is ONNX's reference, which has more of the operator than ONNX Runtime."""
    from portable_gemm.onnx import prepare

    cases = [x for x in node_cases if [y.op_type for y in x.model.graph.node] == ["Attention"]]
    fused = [x for x in cases if not any(x.model.graph.node[0].output[3:])]
    assert len(fused) > 50
    for case in fused[::step]:
        inputs, wanted = map(arrays_of, case.data_sets[0])
        launches.clear()
        with pg.use(target="gfx928"):
            got = prepare(case.model, strict=True).run(inputs)
        assert any("struct Attention" in each.source for each in launches), case.name
        for x, y in zip(got, wanted, strict=True):
            assert (x.dtype, x.shape) == (y.dtype, y.shape), case.name
            slack = {"float16": 2e-3, "bfloat16": 2e-2}.get(y.dtype.name, 1e-5)
            np.testing.assert_allclose(
                x.astype(float), y.astype(float), 0, slack, err_msg=case.name
            )
    case = next(x for x in cases if x not in fused)
    with pytest.raises(pg.Error, match="its scores are an output"):
        prepare(case.model, strict=True).run(arrays_of(case.data_sets[0][0]))


def test_what_dequantize_linear_gives_as_a_quantized(node_cases):
    import onnx

    from portable_gemm.frameworks.onnx.dequantising import as_quantized

    compared = set()
    for case in node_cases:
        if [x.op_type for x in case.model.graph.node] == ["DequantizeLinear"]:
            attributes = case.model.graph.node[0].attribute
            given = {x.name: onnx.helper.get_attribute_value(x) for x in attributes}
            (x, *others), (wanted,) = map(arrays_of, case.data_sets[0])
            others = map(np.asarray, others)
            given["axis"] = given.get("axis", 1) if x.ndim > 1 else -1
            if (q := as_quantized(given, -2, np.atleast_2d(x), *others)) is not None:
                got = pg.dequantize(q).astype(wanted.dtype).reshape(x.shape)
                np.testing.assert_array_equal(got, wanted, case.name)
                compared.add(x.dtype.name)
    assert compared >= {"uint8", "int4", "uint4", "float8_e4m3fn", "float8_e5m2"}


def assert_alike(got, wanted, name):
    if isinstance(wanted, list):
        for each in zip(got, wanted, strict=True):
            assert_alike(*each, name)
    elif isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f":
        slack = 4e-3 if wanted.dtype == np.float16 else 1e-5
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got, wanted, slack, slack, err_msg=name)
    else:  # ONNX Runtime gives the bytes of an 8-bit float.
        got = got.view(np.uint8) if "float8" in str(getattr(got, "dtype", "")) else got
        np.testing.assert_array_equal(got, wanted, err_msg=name)


@pytest.mark.parametrize("step", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_every_case_that_onnx_runtime_runs(node_cases, step):
    from portable_gemm.onnx import prepare

    compared = 0
    for case in node_cases[::step]:
        inputs, wanted = arrays_of(case.data_sets[0][0]), None
        names = (each.name for each in case.model.graph.input)
        with contextlib.suppress(Exception):
            wanted = on_onnx_runtime(case.model, dict(zip(names, inputs, strict=True)))
        if wanted and "bernoulli" not in case.name and "training_dropout" not in case.name:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "ONNX Runtime has no kernel")
                warnings.filterwarnings("ignore", ".* did not run on")
                assert_alike(list(prepare(case.model).run(inputs)), wanted, case.name)
            compared += 1
    assert compared > 1000 // step
