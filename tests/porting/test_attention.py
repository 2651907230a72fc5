"""Records of models that have attention."""

import numpy as np
import pytest
from onnx_models import parsed
from planting import planted

import portable_gemm as pg
from portable_gemm import porting
from portable_gemm.porting.warming import warm
from portable_gemm.runtime.emulator import EmulatorRuntime

pytestmark = pytest.mark.toolchain


def attending(torch, scale=None, spelt_out=False):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.out = torch.nn.Linear(32, 8)

        def forward(self, q, k, mask):
            if spelt_out:  # As earlier releases recorded it in strict mode.
                return self.out((q @ k.mT / 32**0.5 + mask).softmax(-1) @ k)
            sdpa = torch.nn.functional.scaled_dot_product_attention
            return self.out(sdpa(q, k, k, mask, scale=scale))

    torch.manual_seed(0)
    mask = torch.zeros(9, 40)
    mask[:, 30:] = -1e9
    return Model(), (torch.randn(1, 2, 9, 32), torch.randn(1, 2, 40, 32), mask)


def test_it_is_a_layer_on_both_sides_and_is_named_when_it_is_wrong(torch, tmp_path):
    native = porting.port(*attending(torch), backend="native")
    porting.port(*attending(torch), target="gfx928").save(tmp_path / "ours")
    comparison = porting.compare(native, tmp_path / "ours")
    assert comparison.passed and comparison.unmatched == ([], []), comparison.problems
    layer = comparison.layers[0]
    assert (
        layer.name == "model:attention(1x2x9x32, 1x2x40x32)" and "attention" in layer.kernels[1][0]
    )
    assert 0 < max(layer.own_errors) < 1e-6
    with planted("gfx928", "1 / total", "1.001f / total"):
        wrong = porting.compare(native, porting.port(*attending(torch))).first_wrong
    assert wrong.name == layer.name and "own error" in wrong.fault


def test_a_record_with_separate_products_still_compares(torch):
    old = porting.port(*attending(torch, spelt_out=True), backend="native", strict=True)
    comparison = porting.compare(old, porting.port(*attending(torch), strict=True))
    assert comparison.passed and [x.name for x in comparison.layers] == ["out"]


@pytest.mark.parametrize("scale, hidden", [(None, -1e9), (None, -65504), (30, 0)])
def test_what_f32_loses_of_large_scores_is_no_fault(torch, scale, hidden):
    model, (q, k, mask) = attending(torch, scale)
    mask[:4], k[..., 0] = hidden, 50  # Rows that are all padding, and a bias on the keys.
    assert porting.port(model, (q, k, mask)).layers[0].own_error < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("target", ["gfx928", "sm90"])
def test_warm_serves_other_lengths(torch, monkeypatch, command, tmp_path, target):
    porting.port(*attending(torch), backend="native").save(tmp_path / "record")
    compiled, function = set(), EmulatorRuntime.function
    with pg.use(target=target):
        with monkeypatch.context() as patch:
            patch.setattr(EmulatorRuntime, "function", lambda _, program: compiled.add(program))
            warm(porting.Record.load(tmp_path / "record"))
        pg.ops.calls.forget_calls()
        used = set()
        monkeypatch.setattr(EmulatorRuntime, "function", lambda x, y: used.add(y) or function(x, y))
        for batch, queries, keys in ((1, 1, 777), (3, 150, 150), (2, 1, 41)):
            q, k = torch.randn(batch, 2, queries, 32), torch.randn(batch, 2, keys, 32)
            pg.attention(q, k, k, mask=torch.ones(batch, 1, queries, keys) > 0)
    assert used and used <= compiled
    status, _, errors = command("profile", tmp_path / "record")
    assert status == 0 and "attentions are neither timed nor tuned" in errors


def test_an_onnx_node(tmp_path):
    import onnx

    model = parsed(
        """g (float[2,3,32] q, float[2,3,16] k, float[2,2,4,8] past) => (float[2,3,32] y) {
        y, keys, values = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1, softcap=2.0>(
            q, k, k, "", past, past)
        }""",
        opset=23,
    )
    onnx.save(model, path := tmp_path / "model.onnx")
    native, ours = porting.port(path, backend="native"), porting.port(path, strict=True)
    comparison = porting.compare(native, ours)
    assert comparison.passed and ours.run.coverage == 1, comparison.problems
    assert 0 < np.max(comparison.layers[0].own_errors) < 1e-6
