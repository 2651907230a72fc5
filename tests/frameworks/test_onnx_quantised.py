"""Quantised ONNX models, with ONNX Runtime as the oracle."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx_models import on_onnx_runtime, parsed
from quantised_nodes import codes, nbits, scales
from support import normal

import portable_gemm as pg
from portable_gemm import porting
from portable_gemm.frameworks.products import Product

pytestmark = pytest.mark.toolchain
slow = pytest.mark.slow
INT4, UINT4 = ml_dtypes.int4, ml_dtypes.uint4
FP8 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


@pytest.fixture
def on_numpy(monkeypatch):
    """Saves compiling a kernel for each coding. It gives the Quantized operands that were met."""
    met = []

    def run(product, _choice):
        met.extend(x for x in product.arrays if isinstance(x, pg.Quantized))
        a, b, c, bias = (
            pg.dequantize(x) if isinstance(x, pg.Quantized) else x for x in product.arrays
        )
        alpha, beta = (product.settings.get(name, 1) for name in ("alpha", "beta"))
        total = alpha * (a.astype(float) @ b.astype(float)) + (0 if c is None else beta * c)
        total = total + (0 if bias is None else bias)
        return np.asarray(total).astype("i4" if a.itemsize == 1 else "f4")

    monkeypatch.setattr(Product, "run", run)
    return met


@pytest.fixture(params=["numpy", pytest.param("kernels", marks=slow)])
def either_way(request):
    if request.param == "numpy":
        request.getfixturevalue("on_numpy")


@pytest.fixture
def delegated(monkeypatch):
    """The operators that ONNX Runtime was given to run."""
    from portable_gemm.frameworks.onnx.runtime import Delegate

    seen, run = [], Delegate.run

    def noted(delegate, inputs):
        seen.extend(node.op_type for node in delegate._nodes)
        return run(delegate, inputs)

    monkeypatch.setattr(Delegate, "run", noted)
    return seen


def f32(*shape, seed=0):
    return normal(*shape, dtype=np.float32, seed=seed)


def model_of(nodes, inputs, outputs="y", **stored):
    """`nodes` is text, or one node. The inputs are declared as those arrays are."""
    import onnx

    model = parsed(f"g () => () {{ {nodes if isinstance(nodes, str) else ''} }}", 21, **stored)
    model.ir_version = 10
    model.graph.node.extend([] if isinstance(nodes, str) else [nodes])
    for name, x in inputs.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, x.shape))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    return model


def one_node(operator, x, *others, are_stored=True, **attributes):
    """A model with a node named `layer`, and its inputs."""
    import onnx

    names = ["" if each is None else f"t{i}" for i, each in enumerate(others)]
    named = {name: each for name, each in zip(names, others, strict=True) if name}
    domain = "com.microsoft" * (operator in ("MatMulNBits", "QGemm"))
    node = onnx.helper.make_node(operator, ["x", *names], "y", "layer", None, domain, **attributes)
    inputs = {"x": x} | ({} if are_stored else named)
    return model_of(node, inputs, **(named if are_stored else {})), inputs


def agreed(model, inputs, slack=2e-5, **settings):
    """Integers must be the same. It gives our coverage."""
    from portable_gemm.onnx import prepare

    prepared = prepare(model, strict=True, **settings)
    for got, wanted in zip(prepared.run(inputs), on_onnx_runtime(model, inputs), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        most = slack * abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, wanted, 0, most)
    return prepared.coverage


NBITS = [
    *({"bits": bits, "zeros": zeros} for bits in (2, 4, 8) for zeros in (None, "packed")),
    *({"zeros": zeros} for zeros in ("whole", "fractions")),
    *({"groups": x, "zeros": y} for x in ("even", "uneven") for y in (None, "fractions")),
    {"block": 16, "k": 48, "n": 1, "zeros": "packed"},
    {"block": 256},
]


@pytest.mark.parametrize("form", NBITS, ids=str)
def test_matmul_nbits(either_way, form):
    inputs, attributes, _ = nbits(**form)
    x, bias = f32(2, 3, attributes["K"]), f32(attributes["N"])
    assert agreed(*one_node("MatMulNBits", x, *inputs, bias, **attributes)).fraction == 1


def test_g_idx_with_packed_zeros(either_way):
    """ONNX Runtime 1.32 ignores them there, so it is given the same zeros as floats."""
    from portable_gemm.onnx import run_model

    ours, theirs = (
        one_node("MatMulNBits", f32(3, 150), *inputs, **attributes)
        for inputs, attributes, _ in (nbits(zeros=x, groups="even") for x in ("packed", "whole"))
    )
    np.testing.assert_allclose(run_model(*ours)[0], on_onnx_runtime(*theirs)[0], 0, 1e-4)


@pytest.mark.parametrize("shape", [(150,), (0, 150), (2, 1, 2, 150)])
def test_matmul_nbits_with_flat_tensors_that_are_inputs(on_numpy, shape):
    (b, scale, zeros, _), attributes, _ = nbits(zeros="packed")
    given = f32(*shape), b, scale.ravel(), zeros.ravel()
    agreed(*one_node("MatMulNBits", *given, are_stored=False, **attributes))


def test_matmul_nbits_on_a_kernel(launches, delegated):
    inputs, attributes, _ = nbits(zeros="packed", dtype=np.float16)
    case = one_node("MatMulNBits", normal(3, 150), *inputs, normal(10), **attributes)
    assert agreed(*case, slack=2e-3).multiply_adds == 3 * 150 * 10
    assert launches and not delegated


@slow
@pytest.mark.parametrize("precision", ["tf32", "tf32x3", "f16"])
def test_a_precision(precision):
    inputs, attributes, _ = nbits(zeros="fractions")
    with pg.use(target="gfx942"):
        agreed(
            *one_node("MatMulNBits", f32(3, 150), *inputs, **attributes), 4e-3, precision=precision
        )


def dequantised(product, shape, x_shape, dtype, scale_shape, attributes="", has_zero=True):
    """A model in which `product` uses x, and w from a DequantizeLinear."""
    if dtype in FP8:
        q, zero = normal(*shape, dtype=dtype), np.zeros(scale_shape, dtype)
    else:
        bits = 4 if dtype in (INT4, UINT4) else 8
        q, zero = (codes(*x, dtype=dtype, bits=bits) for x in (shape, scale_shape))
    stored = {"q": q, "s": scales(*scale_shape)} | ({"z": zero} if has_zero else {})
    text = f"w = DequantizeLinear{attributes}({', '.join(stored)}) {product}"
    inputs = {"x": f32(*x_shape)}
    return model_of(text, inputs, **stored, **({"c": f32(1)} if ", c" in product else {})), inputs


GRAINS = {
    "": (),
    "<axis=1>": (6,),
    "<axis=-2>": (40,),
    "<axis=0, block_size=16>": (3, 6),
    "<axis=0, block_size=7>": (6, 6),
    "<axis=1, block_size=4>": (40, 2),
}
TYPES = [INT4, UINT4, np.int8, np.uint8, *FP8]


@pytest.mark.parametrize("grain", GRAINS)
@pytest.mark.parametrize("dtype", TYPES)
def test_dequantize_into_a_product(on_numpy, delegated, dtype, grain):
    for has_zero in (False, True):
        given = (40, 6), (2, 3, 40), dtype, GRAINS[grain], grain, has_zero
        assert agreed(*dequantised("y = MatMul(x, w)", *given)).multiply_adds == 6 * 40 * 6
    assert len(on_numpy) == 2 and not delegated


@slow
@pytest.mark.parametrize("dtype, grain", [*zip(TYPES, GRAINS, strict=True), (INT4, "<axis=1>")])
def test_dequantize_into_a_kernel(launches, dtype, grain):
    agreed(*dequantised("y = MatMul(x, w)", (40, 6), (3, 40), dtype, GRAINS[grain], grain))
    assert launches


@pytest.mark.parametrize(
    "product, shape, x_shape",
    [
        ("y = MatMul(x, w)", (40, 6), (40,)),
        ("y = MatMul(w, x)", (6, 40), (2, 40, 3)),
        ("y = MatMul(w, x)", (6, 40), (40,)),
        ("y = MatMul(x, w)", (5, 40, 6), (2, 1, 3, 40)),
        ("y = Gemm<alpha=0.5, beta=2.0>(x, w, c)", (40, 6), (3, 40)),
        ("y = Gemm<transA=1, transB=1>(x, w)", (6, 40), (40, 3)),
        ("y = Gemm<transA=1>(w, x, c)", (40, 6), (40, 3)),
        ("t = Transpose(w) y = MatMul(x, t)", (6, 40), (3, 40)),
        ("t = Transpose<perm=[1,0]>(w) y = Gemm<transB=1>(x, t)", (40, 6), (3, 40)),
    ],
)
def test_where_the_weight_stands(either_way, delegated, product, shape, x_shape):
    blocks = (-(-shape[0] // 2), *shape[1:])
    agreed(*dequantised(product, shape, x_shape, np.uint8, blocks, "<axis=0, block_size=2>"))
    assert not delegated


@pytest.mark.parametrize(
    "product, shape, is_transposed",
    [
        ("y = MatMul(x, w)", (40, 6), True),
        ("y = Gemm<transB=1>(x, w)", (6, 40), True),
        ("t = Transpose(w) y = MatMul(x, t)", (6, 40), True),
        ("y = Gemm<transA=1>(w, x)", (40, 6), False),
    ],
)
def test_a_weight_is_made_once_and_lies_along_k(on_numpy, product, shape, is_transposed):
    from portable_gemm.onnx import prepare

    model, inputs = dequantised(product, shape, (40, 40), INT4, ())
    prepared = prepare(model)
    prepared.run(inputs), prepared.run(inputs)
    first, second = on_numpy
    assert first.arrays[0] is second.arrays[0]
    assert (first.encoding.length, first.encoding.is_transposed) == (40, is_transposed)


def test_other_users_of_a_dequantised_weight(on_numpy):
    import onnx

    for text, output in (("n = Neg(w)", "n"), ("", "w")):
        model, inputs = dequantised(f"y = MatMul(x, w) {text}", (40, 6), (3, 40), INT4, ())
        model.graph.output.append(onnx.ValueInfoProto(name=output))
        agreed(model, inputs)
    assert len(on_numpy) == 2


def test_weights_in_constant_nodes_and_outside_a_branch(on_numpy, delegated):
    text = """s = Constant<value=float{0.5}>()
        y = If<then_branch = yes () => (float[3,6] p) {
                   w = DequantizeLinear(q, s) p = MatMul(x, w) },
               else_branch = no () => (float[3,40] n) { n = Neg(x) }>(flag)"""
    inputs = {"x": f32(3, 40), "flag": np.array(True)}
    agreed(model_of(text, inputs, q=codes(40, 6, dtype="i1")), inputs)
    assert on_numpy and not delegated


def test_a_stored_weight_that_an_input_replaces(on_numpy):
    inputs = {"x": f32(3, 40), "s": np.array(3, "f4")}
    stored = {"q": codes(40, 6, dtype="i1"), "s": np.array(1, "f4")}
    agreed(model_of("w = DequantizeLinear(q, s) y = MatMul(x, w)", inputs, **stored), inputs)


def test_codes_with_no_format_are_dequantised_first(on_numpy, delegated):
    case = dequantised("y = MatMul(x, w)", (40, 6), (3, 40), np.int16, ())
    assert agreed(*case).fraction == 1 and delegated == ["DequantizeLinear"]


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


def changed_nbits(index=None, value=None, x=(3, 150), **changes):
    inputs, attributes, _ = nbits()
    inputs = [value if i == index else each for i, each in enumerate([*inputs, None])]
    return one_node("MatMulNBits", f32(*x), *inputs, **attributes | changes)


def changed_qlinear(operator, index, value, **attributes):
    a, b = ((5, 40), (40, 7)) if operator == "QLinearMatMul" else ((1, 2, 5, 5), (7, 2, 3, 3))
    given = [*operand(*a, dtype="u1"), *operand(*b, dtype="i1"), *result("u1")]
    given[index : index + 1] = [value]
    return one_node(operator, *given, **attributes)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: changed_nbits(K=200), r"B has shape \(10, 5, 16\); with N=10, K=200.*\(10, 7, 16"),
        (lambda: changed_nbits(bits=8), "B has shape"),
        (lambda: changed_nbits(block_size=0), "block_size must be a size; got 0"),
        (lambda: changed_nbits(N=None), "N must be a size"),
        (lambda: changed_nbits(x=(3, 160)), r"A has shape \(3, 160\)"),
        (lambda: changed_nbits(1, scales(5, 10)), r"scales has shape \(5, 10\)"),
        (lambda: changed_nbits(1, scales(10, 5, dtype="f2")), "A is float32; it must be float16"),
        (lambda: changed_nbits(1, None), "scales is missing"),
        (lambda: changed_nbits(2, codes(10, 5, dtype="u1")), r"zero_points .* \(10, 3\)"),
        (lambda: changed_nbits(3, np.full(150, 5, "i4")), "g_idx .* from 0 to 4"),
        (lambda: changed_nbits(3, np.full(150, -1, "i4")), "g_idx goes from -1"),
        (lambda: changed_nbits(4, f32(9)), "bias has shape"),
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


@pytest.mark.parametrize(
    "grain, shape, message",
    [
        ("<axis=0, block_size=16>", (2, 6), r"x_scale has shape \(2, 6\).*must have \(3, 6\)"),
        ("<axis=0>", (6,), r"x_scale has shape \(6,\).*must have \(40,\)"),
        ("<axis=2>", (6,), "axis=2"),
    ],
)
def test_scales_that_do_not_fit_are_refused_before_a_run(grain, shape, message):
    from portable_gemm.onnx import prepare

    model, _ = dequantised("y = MatMul(x, w)", (40, 6), (3, 40), INT4, shape, grain)
    with pytest.raises(pg.Error, match=rf"MatMul \(y\).*DequantizeLinear \(w\), {message}"):
        prepare(model)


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

    one, zero = np.array(1, "f4"), np.zeros((), FP8[0])
    a, b = normal(2, 4, dtype=FP8[0]), normal(4, 3, dtype=FP8[0])
    case = one_node("QLinearMatMul", a, one, zero, b, one, zero, one, zero)
    with pytest.raises(pg.Error, match=r"\(layer\) failed.*its fp8 forms are not supported"):
        run_model(*case)
    inputs, attributes, _ = nbits(bits=3)
    with pytest.raises(pg.Error, match=r"(?s)\(layer\) failed.*2, 4 or 8 bits; these have 3"):
        run_model(*one_node("MatMulNBits", f32(3, 150), *inputs, **attributes))


NETWORK = """g (float[2,3,6,6] x) => (float[2,12] y) {
    c = Conv<pads=[1,1,1,1]>(x, w, b)
    r = Relu(c)
    f = Flatten(r)
    m = MatMul(f, first)
    t = Tanh(m)
    g = Gemm<transB=1>(t, second, bias)
    y = MatMul(g, third)
}"""
MULTIPLY_ADDS = 2 * (4 * 36 * 27 + 144 * 40 + 40 * 24 + 24 * 12)
# Each has the operator that its quantiser must have written, and that quantiser's settings.
QUANTISERS = {
    "nbits": ("MatMulNBits", {"accuracy_level": 0}),
    "nbits, symmetric": ("MatMulNBits", {"is_symmetric": True}),
    "nbits, 8": ("MatMulNBits", {"bits": 8}),
    "nbits, HQQ": ("MatMulNBits", {}),
    "nbits, QDQ": ("DequantizeLinear", {"quant_format": "QDQ"}),
    "nbits, QDQ, symmetric": ("DequantizeLinear", {"quant_format": "QDQ", "is_symmetric": True}),
    "static": ("QLinearConv", {"quant_format": "QOperator", "per_channel": True}),
    "static, unsigned": ("QGemm", {"quant_format": "QOperator", "activation_type": "QUInt8"}),
    "static, QDQ": ("DequantizeLinear", {"quant_format": "QDQ", "per_channel": True}),
    "dynamic": ("ConvInteger", {"weight_type": "QUInt8"}),
    "dynamic, signed": ("ConvInteger", {}),
}


def quantised_network(folder, name, **changes):
    """Its path, as one of ONNX Runtime's quantisers writes it."""
    import onnx
    from onnxruntime import quantization

    shapes = {"w": (4, 3, 3, 3), "b": (4,), "first": (144, 40), "second": (24, 40)}
    shapes |= {"bias": (24,), "third": (24, 12)}
    model = parsed(NETWORK, 21, **{x: f32(*shape) / 8 for x, shape in shapes.items()})
    model.ir_version, path = 10, folder / "quantised.onnx"
    known = {**quantization.QuantFormat.__members__, **quantization.QuantType.__members__}
    settings = {key: known.get(x, x) for key, x in (QUANTISERS[name][1] | changes).items()}
    if name.startswith("nbits"):
        from onnxruntime.quantization import matmul_nbits_quantizer as tool

        config = tool.HQQWeightOnlyQuantConfig(block_size=32) if "HQQ" in name else None
        quantiser = tool.MatMulNBitsQuantizer(model, block_size=32, algo_config=config, **settings)
        quantiser.process()
        onnx.save(quantiser.model.model, path)
    elif name.startswith("static"):
        batches = iter([{"x": f32(2, 3, 6, 6)}])
        reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
        quantization.quantize_static(model, path, reader, reduce_range=True, **settings)
    else:
        quantization.quantize_dynamic(model, path, reduce_range=True, **settings)
    assert QUANTISERS[name][0] in {node.op_type for node in onnx.load(path).graph.node}
    return path


@slow
@pytest.mark.parametrize("name", QUANTISERS)
def test_what_onnx_runtimes_quantisers_write(tmp_path, name):
    import onnx

    model = onnx.load(quantised_network(tmp_path, name))
    coverage = agreed(model, {"x": f32(2, 3, 6, 6)})
    assert coverage.fraction == 1 and (coverage.multiply_adds == MULTIPLY_ADDS or "HQQ" in name)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["static", "static, QDQ", "dynamic"])
def test_on_the_card(tmp_path, name):
    onnx, _ = map(pytest.importorskip, ("onnx", "onnxruntime"))
    with pg.use("cuda"):
        model = onnx.load(quantised_network(tmp_path, name))
        assert agreed(model, {"x": f32(2, 3, 6, 6)}, slack=0.02).fraction == 1


@slow
@pytest.mark.parametrize(
    "name", ["nbits", "nbits, HQQ", "nbits, QDQ", "static", "static, QDQ", "dynamic"]
)
def test_port_and_compare(tmp_path, command, name):
    path = quantised_network(tmp_path, name, **{"accuracy_level": 4} if name == "nbits" else {})
    native, ours = porting.port(path, backend="native"), porting.port(path, strict=True)
    assert [x.name for x in native.layers] == [x.name for x in ours.layers]
    for record in (native, ours):
        errors = [x.own_error for x in record.layers if x.kernels]
        assert len(errors) == 4 and max(errors) < 1e-5
    assert (native.run.coverage, ours.run.coverage) == (0, 1)
    native.save(tmp_path / "native.pgrec"), ours.save(tmp_path / "ours.pgrec")
    status, *said = command("compare", tmp_path / "native.pgrec", tmp_path / "ours.pgrec")
    assert status == 0, said
