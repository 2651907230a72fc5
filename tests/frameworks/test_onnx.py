"""Whole ONNX models, with ONNX Runtime as the oracle."""

import ml_dtypes
import numpy as np
import pytest
from onnx_models import on_onnx_runtime, parsed
from support import normal, whole

import portable_gemm as pg

pytestmark = pytest.mark.toolchain
OPSETS = range(7, 22)


def f32(*shape, seed=0):
    return normal(*shape, dtype=np.float32, seed=seed)


def agreed(model, strict=True, **inputs):
    """Runs it both ways, and gives our coverage."""
    from portable_gemm.onnx import prepare

    prepared = prepare(model, strict=strict)
    for got, wanted in zip(prepared.run(inputs), on_onnx_runtime(model, inputs), strict=True):
        assert (np.shape(got), np.asarray(got).dtype) == (
            np.shape(wanted),
            np.asarray(wanted).dtype,
        )
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-4)
    return prepared.coverage


def one_node(operator, arrays, opset=17, domain="", **attributes):
    from onnx import helper

    inputs = {f"x{index}": array for index, array in enumerate(arrays)}
    kind = helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
    model = parsed("g () => () {}", opset)
    model.graph.node.append(helper.make_node(operator, inputs, ["y"], domain=domain, **attributes))
    model.graph.input.extend(helper.make_tensor_value_info(x, kind, None) for x in inputs)
    model.graph.output.append(helper.make_tensor_value_info("y", kind, None))
    return model, inputs


def network(opset):
    text = """g (float[2,3,6,6] x) => (float[2,5,3] soft, float[2,4] y) {
        c = Conv<pads=[1,1,1,1]>(x, w)
        n = BatchNormalization(c, scale, shift, mean, variance)
        r = Relu(n)
        p = AveragePool<kernel_shape=[2,6], strides=[2,6]>(r)
        q = Reshape(p, shape)
        soft = Softmax<axis=1>(q)
        f = Flatten(soft)
        y = Gemm<transB=1>(f, head, bias)
    }"""
    norm = {name: f32(5, seed=i) for i, name in enumerate(("scale", "shift", "mean"))}
    stored = {"w": f32(5, 3, 3, 3), "head": f32(4, 15), "bias": f32(4), "variance": f32(5) ** 2 + 1}
    return parsed(text, opset, shape=np.array([2, 5, 3]), **norm, **stored)


@pytest.mark.parametrize("opset", OPSETS)
def test_a_network_at_each_opset(opset):
    assert agreed(network(opset), x=f32(2, 3, 6, 6)).fraction == 1


LOOP = """g (float[3,4] x, int64 n, bool flag) => (float[3,4] y, float[?,?,?] all) {
    go = Constant<value=bool{1}>()
    y, all = Loop<body = step (int64 i, bool more, float[3,4] h)
            => (bool again, float[3,4] next, float[3,4] each) {
        next = If<then_branch = yes () => (float[3,4] p) { p = MatMul(h, w) },
                  else_branch = no () => (float[3,4] q) { s = Softmax(h) q = MatMul(s, w) }>(flag)
        each = Add(next, x)
        i_float = Cast<to=1>(i)
        again = Less(i_float, limit)
    }>(n, go, x)
}"""


@pytest.mark.parametrize("opset", OPSETS)
def test_a_loop_with_a_branch_at_each_opset(opset):
    model = parsed(LOOP, opset, w=f32(4, 4), limit=np.array(2, np.float32))
    for count, flag, products in ((2, True, 2), (9, False, 3), (0, True, 0)):
        coverage = agreed(model, x=f32(3, 4), n=np.array(count), flag=np.array(flag))
        assert coverage.multiply_adds == products * 3 * 4 * 4


STEP = """body = step (float[2,2] h, float[2,2] x) => (float[2,2] next, float[2,2] each) {
    p = MatMul(h, x) next = Tanh(p) each = Neg(next) }"""


@pytest.mark.parametrize("opset", [9, 11, 16, 21])
def test_a_scan(opset):
    text = f"""g (float[2,2] h, float[2,5,2] xs) => (float[2,2] y, float[2,2,5] ys) {{
        y, ys = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
                     scan_output_axes=[2], scan_output_directions=[1], {STEP}>(h, xs) }}"""
    text = text.replace("(float[2,2] h, float[2,5,2]", "(float[2,2] first, float[2,5,2]")
    model = parsed(text.replace("(h, xs)", "(first, xs)"), opset)
    assert agreed(model, first=f32(2, 2), xs=f32(2, 5, 2)).multiply_adds == 5 * 8


def test_the_batched_scan_of_opset_8():
    text = f"""g (int64[2] n, float[2,2,2] first, float[2,3,2,2] xs)
        => (float[2,2,2] y, float[2,3,2,2] ys) {{
        y, ys = Scan<num_scan_inputs=1, directions=[1], {STEP}>(n, first, xs) }}"""
    inputs = {"n": np.array([3, 2]), "first": f32(2, 2, 2), "xs": f32(2, 3, 2, 2)}
    assert agreed(parsed(text, 8), **inputs).multiply_adds == 5 * 8


def test_sequences():
    text = """g (float[3,4] x) => (float[?,4] y) {
        empty = SequenceEmpty()
        one = SequenceInsert(empty, x)
        two = SequenceInsert(one, x)
        mapped = SequenceMap<body = f (float[3,4] e) => (float[3,4] p) { p = MatMul(e, w) }>(two)
        y = ConcatFromSequence<axis=0>(mapped)
    }"""
    assert agreed(parsed(text, w=f32(4, 4)), x=f32(3, 4)).multiply_adds == 2 * 48


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_statically_quantised_model(tmp_path, form):
    import onnx
    from onnxruntime import quantization

    x = f32(2, 3, 6, 6)
    reader = type("Reader", (), {"get_next": lambda _, left=[{"x": x}]: left and left.pop()})()
    onnx.save(network(17), tmp_path / "float.onnx")
    path, form = tmp_path / "quantised.onnx", quantization.QuantFormat[form]
    quantization.quantize_static(tmp_path / "float.onnx", path, reader, quant_format=form)
    assert agreed(onnx.load(path), x=x).fraction == 1


def test_what_the_optimiser_writes_is_ours(tmp_path):
    import onnx
    import onnxruntime

    text = """g (float[2,3,6,6] x) => (float[2,5,4,4] y, float[2,4] z) {
        c = Conv(x, w)
        r = LeakyRelu<alpha=0.3>(c)
        t = Transpose<perm=[0,1,3,2]>(r)
        p = MatMul(r, t)
        y = Mul(p, half)
        f = Flatten(r)
        g = Gemm(f, head, bias)
        z = Elu<alpha=0.7>(g)
    }"""
    stored = {"w": f32(5, 3, 3, 3), "head": f32(80, 4), "bias": f32(4)}
    model = parsed(text, half=np.array(0.5, np.float32), **stored)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    fused = onnx.load(tmp_path / "fused.onnx")
    assert {"FusedConv", "FusedMatMul", "FusedGemm"} <= {each.op_type for each in fused.graph.node}
    assert agreed(fused, x=f32(2, 3, 6, 6)).fraction == 1


CLIP = {"activation": "Clip", "activation_params": [-1.0, 0.5]}


@pytest.mark.parametrize(
    "operator, shapes, attributes",
    [
        ("Conv", [(2, 4, 9), (6, 2, 4), (6,)], {"group": 2, "pads": [2, 1]}),
        ("Conv", [(1, 2, 6, 7), (3, 2, 2, 3)], {"auto_pad": "SAME_UPPER"}),
        ("Conv", [(1, 2, 6, 7), (3, 2, 2, 3)], {"auto_pad": "SAME_LOWER"}),
        ("FusedConv", [(1, 2, 5, 5), (3, 2, 2, 2), (3,), (1, 3, 4, 4)], CLIP),
        ("FusedConv", [(1, 2, 5), (3, 2, 2)], {"activation": "Sigmoid"}),
        ("FusedMatMul", [(4, 2, 3), (2, 5, 4)], {"transBatchA": 1, "transA": 1, "transB": 1}),
        ("FusedMatMul", [(2, 3, 4), (4, 2, 5)], {"transBatchB": 1, "alpha": 0.25}),
        ("FusedMatMul", [(4,), (5, 4)], {"transA": 1, "transB": 1}),
        ("Einsum", [(2, 3, 4), (4, 5)], {"equation": "...ij,jk->...ik"}),
        ("Einsum", [(2, 3, 4), (2, 5, 4), (2, 5, 6)], {"equation": "bqd,bkd,bkv->vbq"}),
        ("Einsum", [(3, 4), (5, 3)], {"equation": "kb, ak"}),
        ("Einsum", [(3, 3, 2), (3, 4, 5)], {"equation": "iiz,ijk->j"}),
        ("Einsum", [(1, 2, 3, 4), (5, 1, 4, 2)], {"equation": "...ij,...jk"}),
        ("Einsum", [(3,), (4,)], {"equation": "i,j->ij"}),
    ],
)
def test_products_that_are_ours(launches, operator, shapes, attributes):
    domain = "com.microsoft" * operator.startswith("Fused")
    arrays = [f32(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    model, inputs = one_node(operator, arrays, domain=domain, **attributes)
    assert agreed(model, **inputs).fraction == 1 and launches


@pytest.mark.parametrize(
    "operator, axes, attributes",
    [
        ("Conv", 3, {"pads": [1, 0, 2, 0, 1, 1], "strides": [1, 2, 1]}),
        ("Conv", 3, {"auto_pad": "SAME_LOWER", "strides": [2, 2, 3]}),
        ("ConvTranspose", 1, {"strides": [3], "pads": [2, 0], "output_padding": [1]}),
        ("ConvTranspose", 2, {"strides": [2, 1], "dilations": [1, 2], "pads": [0, 1, 2, 0]}),
        ("ConvTranspose", 3, {"strides": [2, 1, 2], "auto_pad": "VALID"}),
        *(
            ("ConvTranspose", 2, {"strides": [2, 4], "auto_pad": mode, **shape})
            for mode in ("SAME_UPPER", "SAME_LOWER", "NOTSET")
            for shape in ({}, {"output_shape": [8, 14]}, {"output_shape": [6, 20]})
        ),
    ],
    ids=str,
)
def test_transposed_and_3d_convolution(operator, axes, attributes):
    arrays = f32(2, 4, *(4, 5, 3)[:axes]), f32(4, 2, *[3] * axes), f32(4)
    model, inputs = one_node(operator, arrays, group=2, **attributes)
    assert agreed(model, **inputs).fraction == 1


@pytest.mark.parametrize(
    "operator, domain, shapes, reason",
    [
        ("Conv", "", [(1, 2, 3, 3, 3, 3), (3, 2, 2, 2, 2, 2)], "4-D"),
        ("CDist", "com.microsoft", [(3, 4), (5, 4)], "unknown"),
    ],
)
def test_fallbacks(operator, domain, shapes, reason):
    model, inputs = one_node(operator, [f32(*shape) for shape in shapes], domain=domain)
    with pytest.warns(RuntimeWarning, match=f"{operator} did not run.*{reason}"):
        assert agreed(model, strict=False, **inputs).fraction == 0
    with pytest.raises(pg.Error, match=f"{operator} would not run"):
        agreed(model, **inputs)


def test_zero_points_for_each_row_and_column():
    import onnx

    from portable_gemm.onnx import run_node

    a, b = 60 * whole(3, 20, dtype=np.uint8), 40 * whole(20, 4, dtype=np.int8)
    a_zero, b_zero = np.array([200, 3, 77], np.uint8), np.array([-128, 5, 0, 127], np.int8)
    node = onnx.helper.make_node("MatMulInteger", list("abcd"), ["y"])
    wanted = (a.astype(int) - a_zero[:, None]) @ (b.astype(int) - b_zero)
    np.testing.assert_array_equal(run_node(node, [a, b, a_zero, b_zero])[0], wanted)


def test_types_that_numpy_or_onnx_runtime_lacks():
    from portable_gemm.onnx import run_model

    text = """g (float[3,4] x) => (bfloat16[3,4] y) {
        b = Cast<to=16>(x) p = MatMul(b, w) y = Abs(p) }"""
    x, w = whole(3, 4, dtype=np.float32), whole(4, 4, dtype=ml_dtypes.bfloat16)
    with pytest.warns(RuntimeWarning, match="no kernel for Abs"):
        (got,) = run_model(parsed(text, w=w), [x])
    assert got.dtype == w.dtype and (got == abs(x @ w.astype(np.float32))).all()


@pytest.mark.parametrize(
    "text, message",
    [
        ("y = Nonsense(x)", "Nonsense"),
        ("y = Add(x, missing)", "needs the value 'missing'"),
        ("y = MatMul(x, x)", r"MatMul \(y\) failed"),
        ("y = Neg(z) z = Neg(y)", "cycle"),
    ],
)
def test_a_broken_model(text, message):
    from portable_gemm.onnx import run_model

    with pytest.raises(pg.Error, match=message):
        run_model(parsed(f"g (float[3,4] x) => (float[3,4] y) {{ {text} }}"), [f32(3, 4)])


def test_the_branch_not_taken_need_not_suit_the_shapes():
    text = """g (float[a,b] x, bool flag) => (float[?,?] y) {
        y = If<then_branch = yes () => (float[?,?] p) { s = Squeeze(x, one) p = Unsqueeze(s, one) },
               else_branch = no () => (float[?,?] q) { q = Neg(x) }>(flag) }"""
    agreed(parsed(text, one=np.array([1])), x=f32(2, 3), flag=np.array(False))


def test_a_loops_counter_may_be_a_vector():
    text = """g (float[2,2] x, int64 n, bool go) => (float[2,2] y, int64[?,?] all) {
        y, all = Loop<body = step (int64[1] i, bool more, float[2,2] h)
            => (bool again, float[2,2] next, int64[1] each) {
            again = Identity(more) next = MatMul(h, h) each = Identity(i) }>(n, go, x) }"""
    agreed(parsed(text), x=f32(2, 2), n=np.array(2), go=np.array(True))


@pytest.mark.parametrize("opset", [16, 17])
def test_a_function_with_a_default_attribute(opset):
    from onnx import helper

    text = f"""g (float[2,2] x) => (float[2,2] y) {{ y = own.F(x) }}
        <domain: "own", opset_import: ["": {opset}]>
        F<factor: float = 0.5>(a) => (b) {{ b = Gemm<alpha: float = @factor>(a, a) }}"""
    (model := parsed(text)).opset_import.append(helper.make_opsetid("own", 1))
    assert agreed(model, x=f32(2, 2)).fraction == 1


def test_f16_between_products_is_as_onnx_runtime_has_it():
    text = "g (float16[4] x) => (float16[4] y) { s = Mul(x, x) y = Sqrt(s) }"
    agreed(parsed(text), x=np.full(4, 300, np.float16))


def test_an_old_opset_in_a_type_that_onnx_runtime_lacks():
    from portable_gemm.onnx import run_model

    x = whole(2, 5, 3, dtype=np.float64)
    text = "g (double[2,5,3] x) => (double[2,5,3] y) { y = AveragePool<kernel_shape=[3]>(x) }"
    with pytest.warns(RuntimeWarning, match="no kernel for AveragePool"):
        np.testing.assert_allclose(run_model(parsed(text, 9), [x])[0][..., 0], x.mean(2))
