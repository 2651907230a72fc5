"""Whole networks, as ONNX Runtime's quantisers write them."""

import pytest
from onnx_models import parsed
from onnx_nodes import agreed, f32

import portable_gemm as pg
from portable_gemm import porting

pytestmark = pytest.mark.toolchain
slow = pytest.mark.slow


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
