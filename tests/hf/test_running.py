"""Loaded models on the kernels: as modules, within `ported`, and in `port` and `compare`."""

import copy
import dataclasses
from functools import partial

import numpy as np
import pytest
from handwritten import DOWN, GATE, GPTQ, MODELOPT, UP, change_tensors, gptq, nvfp4, write
from support import normal, python

import portable_gemm as pg
from portable_gemm import porting
from portable_gemm.frameworks.products import Product
from portable_gemm.porting.production import workloads_of

SLOW = pytest.mark.slow
SCATTERED = dict.fromkeys((GATE, UP, DOWN), partial(gptq, scattered=True))
OTHER_ROWS = """
import torch
from portable_gemm import hf
layer = hf.load({folder!r}, dtype="float16").get_submodule({path!r})
for rows in (1, 7, 50, 700):
    layer(torch.ones(2, rows, layer.in_features).half())
"""


@pytest.fixture
def plain(torch, tmp_path):
    """The dequantised model, whose checkpoint is in `tmp_path`."""
    return write(tmp_path, GPTQ, SCATTERED)


def test_logits(load, torch, tmp_path, plain, device):
    model, tokens = load(tmp_path).to(device), torch.arange(5)[None]
    with torch.no_grad():
        got, wanted = model(tokens.to(device)).logits.cpu(), plain(tokens).logits
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["./absent", "/absent", "~/models/absent", "a/b/absent", ""])
def test_a_mistyped_folder(load, name):
    for use in (load, porting.port):
        with pytest.raises(pg.Error, match=f"there is no folder '{name}'"):
            use(name)


@pytest.mark.parametrize(
    "codes",
    [
        pytest.param({"code": 7, "scale": 448, "overall": 2.0**-8}, id="a sum past f16's range"),
        pytest.param({"scale": 2.0**-9, "overall": 2.0**9}, id="the least scale"),
        pytest.param({"scale": 448, "overall": 2.0**-26}, id="a global scale below f16's range"),
    ],
)
def test_nvfp4_scales_in_a_model_made_f16(load, torch, tmp_path, device, codes):
    plain = write(tmp_path, MODELOPT, {DOWN: partial(nvfp4, **codes)}).get_submodule(DOWN)
    layer, x = load(tmp_path).half().to(device).get_submodule(DOWN), torch.ones(1, 96)
    assert layer(x.half().to(device)).cpu().equal(plain(x).half())


def test_conversions_leave_the_scales_alone(load, torch, tmp_path):
    write(tmp_path, GPTQ, {DOWN: gptq})
    scales = np.full((3, 64), 1 + 2.0**-20, np.float32)
    change_tensors(tmp_path, {f"{DOWN}.scales": scales})
    model = load(tmp_path)
    wanted = (layer := model.get_submodule(DOWN)).dequantized()
    for change, dtype in ((model.half, "half"), (partial(model.to, torch.bfloat16), "bfloat16")):
        change()
        assert layer.dequantized().equal(wanted) and layer.weight.dtype == getattr(torch, dtype)
    assert copy.deepcopy(layer).dequantized().equal(wanted)
    strides = [x.stride() for x in layer.buffers()]
    model.to("meta")
    assert all(x.is_meta for x in layer.buffers())
    assert strides == [x.stride() for x in layer.buffers()]


def test_the_weight_can_be_read_but_not_written(load, torch, tmp_path, plain):
    layer, wanted = load(tmp_path).get_submodule(DOWN), plain.get_submodule(DOWN).weight
    assert isinstance(layer, torch.nn.Linear) and layer.weight.shape == wanted.shape
    with pytest.warns(RuntimeWarning, match="dequantised, which is slow"):
        assert (layer.weight + 0).equal(wanted)
    for write_to in (
        lambda weight: weight.data.add_(1),
        lambda weight: weight.detach().zero_(),
        lambda weight: setattr(weight, "data", wanted),
        lambda weight: weight.__setitem__(0, 1),
    ):
        with pytest.raises(pg.Error, match="cannot be changed"):
            write_to(layer.weight)


def test_ported_counts_the_layers_and_chooses_their_target(load, torch, tmp_path, plain, launches):
    from portable_gemm.torch import ported

    with pg.use(target="gfx928"):
        layer, x = load(tmp_path).get_submodule(DOWN), torch.tensor(normal(5, 96, dtype="f4"))
        with ported(strict=True) as coverage, pg.use(target="sm75"):
            layer(x)
        within = launches[:]
        layer(x)
    assert (coverage.multiply_adds, coverage.fraction) == (5 * 96 * 64, 1)
    assert within and launches == within * 2


@SLOW
def test_gradients_pass_through(load, torch, tmp_path, plain, device):
    from portable_gemm.torch import ported

    def gradient(model, device):
        x = torch.tensor(normal(5, 96, dtype="f4"), device=device, requires_grad=True)
        model.get_submodule(DOWN)(x).square().sum().backward()
        return x.grad.cpu()

    model, wanted = load(tmp_path).to(device), gradient(plain, "cpu")
    torch.testing.assert_close(gradient(model, device), wanted, rtol=1e-4, atol=1e-4)
    with ported(strict=True):
        torch.testing.assert_close(gradient(model, device), wanted, rtol=1e-4, atol=1e-4)


@SLOW
def test_a_layer_compiles_whole(load, torch, tmp_path, plain, device):
    layer, x = load(tmp_path).to(device).get_submodule(DOWN), torch.ones(5, 96, device=device)
    assert torch.compile(layer, backend="aot_eager", fullgraph=True)(x).equal(layer(x))


def test_native_is_the_dequantised_model(torch, tmp_path, plain):
    inputs = {"input_ids": np.arange(5)[None]}
    got, wanted = (porting.port(x, inputs, backend="native") for x in (tmp_path, plain))
    assert [(x.name, x.kind) for x in got.layers] == [(x.name, x.kind) for x in wanted.layers]
    assert np.array_equal(got.samples, wanted.samples)


@SLOW
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_port_and_compare(command, tmp_path, plain, dtype):
    old, new, other = (tmp_path / f"{x}.record" for x in ("old", "new", "other"))
    ours = "--target", "gfx928", "--dtype", dtype
    assert command("port", tmp_path, "-o", old, "--strict", "--backend", "native")[0] == 0
    assert command("port", tmp_path, "-o", new, "--strict", *ours)[0] == 0
    comparison, record = porting.compare(old, new), porting.Record.load(new)
    assert comparison.passed and comparison.unmatched == ([], []) and record.run.coverage == 1
    layer = next(x for x in record.layers if x.name == DOWN)
    assert layer.kind == "QuantizedLinear" and layer.own_error is not None
    assert layer.kernels[0].startswith("int4 on mmac_")

    change_tensors(tmp_path, {f"{DOWN}.scales": np.ones((3, 64), np.float16)})
    assert command("port", tmp_path, "-o", other, "--strict", "--backend", "native")[0] == 0
    status, output, _ = command("compare", old, other)
    assert status == 1 and "weights" in output


@SLOW
def test_a_wrong_product_is_blamed_on_its_layer(torch, tmp_path, plain, monkeypatch):
    right = Product.run

    def wrong(product, choice):
        return right(product, choice) * (1.001 if type(product.arrays[1]) is pg.Quantized else 1)

    monkeypatch.setattr(Product, "run", wrong)
    record = porting.port(tmp_path, target="gfx928")
    assert porting.compare(record, record).first_wrong.name == GATE


@SLOW
def test_a_record_warms_the_quantised_kernels(command, torch, tmp_path):
    write(tmp_path, MODELOPT, {DOWN: nvfp4})
    record, settings = tmp_path / "record", ("--dtype", "f16", "--target", "gfx928")
    assert command("port", tmp_path, "-o", record, *settings)[0] == 0
    loaded = porting.Record.load(record)
    loaded = dataclasses.replace(loaded, products=[x for x in loaded.products if "b" in x.layouts])
    quantised = [x for x in loaded.products if x.layouts["b"].dtype.startswith("quantised nvfp4")]
    assert len(quantised) == 1
    with pytest.warns(RuntimeWarning, match="1 quantised products are neither timed nor tuned"):
        assert len(workloads_of(loaded)) == len(loaded.products) - 1

    dataclasses.replace(loaded, products=quantised).save(record)
    cache = {"PORTABLE_GEMM_CACHE_DIR": tmp_path / "cache", "PORTABLE_GEMM_TARGET": "gfx928"}
    assert python("-m", "portable_gemm", "warm", record, **cache).returncode == 0
    done = python("-c", OTHER_ROWS.format(folder=str(tmp_path), path=DOWN), CXX="missing", **cache)
    assert done.returncode == 0, done.stderr

    for damage in ({"dtype": "quantised int5"}, {"shape": [4]}, {"shape": [2**20, 2**20]}):
        layouts = quantised[0].layouts | {"b": quantised[0].layouts["b"]._replace(**damage)}
        dataclasses.replace(loaded, products=[quantised[0]._replace(layouts=layouts)]).save(record)
        assert command("warm", record)[0] == 2
