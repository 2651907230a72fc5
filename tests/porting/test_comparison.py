"""`compare` passes healthy models, and names the first fault in broken ones."""

import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_models import parsed
from support import normal, python

from portable_gemm import porting

pytestmark = pytest.mark.toolchain


def compared(model, inputs=None, **settings):
    native = porting.port(model, inputs, backend="native", seed=settings.get("seed", 0))
    return porting.compare(native, porting.port(model, inputs, **settings))


def module(torch, forward, **children):
    made = type("Model", (torch.nn.Module,), {"forward": forward})()
    for name, child in children.items():
        made.add_module(name, child)
    return made


def saved(model, folder):
    import onnx

    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def test_onnxs_noise_follows_the_seed(tmp_path):
    text = """g (float[4,8] x) => (float[4,8] y) {
        a = RandomNormalLike(x) b = RandomUniform<shape=[4,8]>() c = Bernoulli(b)
        s = Sum(x, a, b, c) y = MatMul(s, w) }"""
    path, x = (
        saved(parsed(text, w=normal(8, 8, dtype="f4")), tmp_path),
        {"x": np.ones((4, 8), "f4")},
    )
    assert compared(path, x).passed
    assert not porting.compare(porting.port(path, x), porting.port(path, x, seed=1)).passed


def test_native_is_onnx_runtime(tmp_path):
    from onnx_models import on_onnx_runtime

    model = parsed("g (float[2,5,3] x) => (float[2,5,3] y) { y = Softmax<axis=1>(x) }", 12)
    x = {"x": normal(2, 5, 3, dtype="f4")}
    record = porting.port(saved(model, tmp_path), x, backend="native")
    assert (np.sort(record.samples[-30:]) == np.sort(on_onnx_runtime(model, x)[0], None)).all()


def test_a_quantised_onnx_model_may_round_the_other_way(tmp_path):
    step = """q{0} = QuantizeLinear(p{0}, s, z)  d{0} = DequantizeLinear(q{0}, s, z)
        p{1} = MatMul(d{0}, w)"""
    text = " ".join(step.format(i, i + 1) for i in range(6))
    stored = {"s": np.array(0.05, "f4"), "z": np.array(0, "i1")}
    w = np.rint(normal(64, 64, dtype="f4") * 1.2).astype("f4") * np.float32(0.1)
    model = parsed(f"g (float[64,64] p0) => (float[64,64] p6) {{ {text} }}", w=w, **stored)
    comparison = compared(saved(model, tmp_path), target="gfx906")
    assert comparison.passed, comparison.problems


def test_pytorchs_noise_is_the_same_in_every_type(torch, device):
    def forward(self, x):
        noise = torch.randn_like(x) + torch.rand(x.shape, dtype=x.dtype, device=x.device)
        noise = noise + torch.nn.functional.dropout(x, 0.5) + torch.empty_like(x).uniform_()
        return self.linear(noise[torch.randperm(len(x), device=x.device)])

    model = module(torch, forward, linear=torch.nn.Linear(40, 8))
    x, state = torch.ones(9, 40), torch.get_rng_state()
    first = porting.port(model, x, backend="emulator", dtype="f64")
    assert porting.compare(first, porting.port(model, x, dtype="f16")).passed
    assert not porting.compare(first, porting.port(model, x, seed=1)).passed
    assert torch.equal(state, torch.get_rng_state())


def mixtral(torch, seed, implementation):
    import transformers

    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": 64, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(**sizes, **heads, experts_implementation=implementation)
    return transformers.MixtralForCausalLM(config), {"input_ids": torch.randint(64, (2, 48))}


@pytest.mark.parametrize("implementation", ["eager", "grouped_mm"])
@pytest.mark.parametrize(
    "dtype, seeds", [("bf16", 2), pytest.param("f16", 12, marks=pytest.mark.slow)]
)
def test_a_router_may_break_ties_either_way(torch, implementation, dtype, seeds):
    comparisons = [
        compared(*mixtral(torch, seed, implementation), dtype=dtype) for seed in range(seeds)
    ]
    assert [each.problems for each in comparisons] == [[]] * seeds
    assert any(each.ties for each in comparisons)


@pytest.mark.parametrize("fault", ["a later norm", "the router"])
def test_a_tie_hides_no_fault(torch, monkeypatch, command, tmp_path, fault):
    model, inputs = mixtral(torch, 0, "eager")
    porting.port(model, inputs, backend="native").save(tmp_path / "a")
    if fault == "the router":
        topk = torch.topk
        monkeypatch.setattr(torch, "topk", lambda x, k, dim: topk(-x, k, dim))
    else:
        model.model.norm.register_forward_hook(lambda _, __, y: y * 1.5)
    porting.port(model, inputs, dtype="bf16").save(tmp_path / "b")
    status, output, _ = command("compare", tmp_path / "a", tmp_path / "b")
    wanted = "model.layers.0.mlp.gate:topk" if fault == "the router" else "model.norm"
    assert status == 1 and f"goes wrong is {wanted}:" in output
    assert ("near-ties" in output) or fault == "the router"


@pytest.mark.parametrize("hidden", ["least", "minus 1e9", "given"])
def test_a_mask_is_a_mask_in_every_type(torch, hidden):
    def forward(self, x, given):
        low = {"least": torch.finfo(x.dtype).min, "minus 1e9": -1e9}.get(hidden)
        mask = given if low is None else torch.full((8, 8), low).triu(1).to(x.dtype)
        return self.softmax(self.scores(self.mask(mask) + 20 * x))

    nn = torch.nn
    model = module(torch, forward, mask=nn.Identity(), scores=nn.Identity(), softmax=nn.Softmax(-1))
    inputs = torch.randn(8, 8), torch.full((8, 8), torch.finfo(torch.float32).min).triu(1)
    assert compared(model, inputs, dtype="f16").passed
    native = porting.port(model, inputs, backend="native")
    model.scores.register_forward_hook(lambda _, __, y: y + 5)
    assert (
        porting.compare(native, porting.port(model, inputs, dtype="f16")).first_wrong.name
        == "scores"
    )


def test_t5_keeps_its_wide_layers(torch):
    import transformers

    sizes = {"vocab_size": 64, "d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1}
    config = transformers.T5Config(**sizes, num_heads=2, decoder_start_token_id=0)
    model, tokens = transformers.T5ForConditionalGeneration(config), torch.randint(64, (1, 8))
    model.encoder.block[0].layer[1].DenseReluDense.wo.weight.data *= 1e5  # As trained ones have.
    comparison = compared(model, {"input_ids": tokens, "decoder_input_ids": tokens}, dtype="f16")
    assert comparison.passed, comparison.problems


def overflowing(torch):
    nn = torch.nn
    block = module(torch, lambda self, x: x + self.linear(x), linear=nn.Identity())
    return module(
        torch, lambda self, x: self.norm(self.block(x)), block=block, norm=nn.LayerNorm(8)
    )


@pytest.mark.parametrize("first_type", ["f32", "f16"])
def test_a_residual_sum_that_overflows_is_named(torch, first_type):
    model, x = overflowing(torch), torch.linspace(1, 4e4, 32).view(4, 8)
    first, second = (porting.port(model, x, dtype=each) for each in (first_type, "f16"))
    wrong = porting.compare(first, second).first_wrong
    assert wrong.name == "block:add" and "infinities" in wrong.fault


def test_nans_in_both_records_fail_and_show_no_error_of_zero(torch, command, tmp_path):
    model = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Linear(4, 4))
    model[1].bias.data[:] = math.nan
    porting.port(model, torch.ones(2, 4)).save(path := tmp_path / "record")
    status, output, _ = command("compare", path, path, "--html", tmp_path / "page.html")
    (line,) = (each for each in output.splitlines() if each.startswith("! 1"))
    assert status == 1 and "8 NaNs in both" in output and "0.0e" not in line
    report = json.loads(command("compare", path, path, "--json")[1], parse_constant=pytest.fail)
    assert (report["first_wrong"], report["layers"][1]["relative_l2"]) == ("1", None)


def test_nans_that_a_model_drops_are_no_fault(torch):
    model = module(torch, lambda self, x: self.inner(x.log()).nan_to_num(), inner=torch.nn.Tanh())
    assert compared(model, torch.linspace(-1, 1, 8)).passed


def test_two_ports_and_a_bystander_stay_apart(torch):
    meeting, a = threading.Barrier(3, timeout=60), torch.ones(3, 3)

    def forward(self, x):
        meeting.wait()
        y = self.linear(x + torch.randn_like(x))
        meeting.wait()
        return y @ y.T

    def ported(width):
        return porting.port(
            models[width], torch.ones(2, width), target="sm75" if width == 4 else None
        )

    models = {x: module(torch, forward, linear=torch.nn.Linear(x, x)) for x in (4, 8)}
    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(ported, width) for width in models]
        meeting.wait(), a @ a, meeting.wait()
    meeting = threading.Barrier(1)
    for width, together in zip(models, (each.result() for each in running), strict=True):
        alone = ported(width)
        assert together.products == alone.products and (together.samples == alone.samples).all()


def test_a_models_own_threads_are_recorded(torch):
    def forward(self, x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self.linear, x).result()

    record = porting.port(module(torch, forward, linear=torch.nn.Linear(4, 4)), torch.ones(2, 4))
    assert record.run.coverage == 1 and record.layers[0].kernels


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("way", ["weight_norm", "spectral_norm", "prune"])
def test_computed_weights(torch, way):
    from torch.nn.utils import prune

    layer = torch.nn.Conv1d(4, 4, 3)
    prune.l1_unstructured(layer, "weight", 3) if way == "prune" else getattr(torch.nn.utils, way)(
        layer
    )
    layer(x := torch.randn(1, 4, 9))
    assert compared(torch.nn.Sequential(layer), x, dtype="f16").passed


@pytest.mark.parametrize(
    "setting",
    [
        "fp32_precision = 'tf32'",
        pytest.param("cuda.matmul.fp32_precision = 'tf32'", marks=pytest.mark.slow),
        pytest.param("cudnn.conv.fp32_precision = 'ieee'", marks=pytest.mark.slow),
        pytest.param("mkldnn.matmul.fp32_precision = 'bf16'", marks=pytest.mark.slow),
    ],
)
def test_pytorchs_precision_settings(setting):
    script = f"""
import torch
from portable_gemm import porting
b = torch.backends
b.{setting}
owners = b, b.cuda.matmul, b.cudnn, b.cudnn.conv, b.mkldnn.matmul
read = lambda: [x.fp32_precision for x in owners]
before, model, x = read(), torch.nn.Linear(64, 64), torch.randn(64, 64)
assert porting.compare(porting.port(model, x, backend="native"), porting.port(model, x)).passed
assert read() == before
from portable_gemm.frameworks.torch.precision import tf32_allowed
with tf32_allowed(False):  # As on a GPU.
    assert {{b.cuda.matmul.fp32_precision, b.cudnn.conv.fp32_precision}} <= {{"ieee", "none"}}
assert read() == before
"""
    assert (done := python("-c", script)).returncode == 0, done.stderr


def test_one_long_name_does_not_flood_the_report(torch, command, tmp_path):
    model = torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(200)))
    model.add_module("x" * 10**6, torch.nn.Tanh())
    porting.port(model, torch.ones(2)).save(path := tmp_path / "record")
    status, output, _ = command("compare", path, path, "--html", tmp_path / "page.html")
    assert status == 0 and len(output) + (tmp_path / "page.html").stat().st_size < 300_000


@pytest.mark.slow
def test_a_warmed_cache_serves_other_prompt_lengths(torch, tmp_path):
    import transformers

    config = transformers.GPT2Config(vocab_size=64, n_embd=48, n_layer=1, n_head=2)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path / "model")
    porting.port(tmp_path / "model", backend="native", dtype="f16", strict=True).save(
        tmp_path / "record"
    )
    cache = {"PORTABLE_GEMM_CACHE_DIR": tmp_path / "cache"}
    assert python("-m", "portable_gemm", "warm", tmp_path / "record", **cache).returncode == 0
    script = f"""
import warnings, pytest, torch, transformers
import portable_gemm as pg
from portable_gemm.torch import ported
warnings.filterwarnings("error", "portable_gemm")
model = transformers.GPT2LMHeadModel.from_pretrained("{tmp_path}/model").half()
for length in (1, 2, 7, 30, 301):
    tokens = torch.randint(64, (1, length))
    with torch.no_grad(), ported(strict=True):
        first = model(tokens, use_cache=True)
        model(tokens[:, :1], past_key_values=first.past_key_values)
    torch.testing.assert_close(first.logits, model(tokens).logits, atol=5e-3, rtol=0)
stepped = torch.ones(9, 18).half()[:, ::2].T
with pytest.warns(RuntimeWarning, match="slow general one"):
    assert (pg.gemm(stepped, stepped) == 9).all()
"""
    assert (done := python("-c", script, CXX="missing", **cache)).returncode == 0, done.stderr


@pytest.mark.parametrize("rows", [slice(0, None, 2), slice(0, 8)])
def test_a_tie_hides_no_fault_in_some_rows(torch, rows):
    model, inputs = mixtral(torch, 0, "eager")
    native = porting.port(model, inputs, backend="native")
    model.model.norm.register_forward_hook(lambda _, __, y: y[:, rows].mul_(-9).sum() * 0 + y)
    comparison = porting.compare(native, porting.port(model, inputs, dtype="bf16"))
    assert comparison.ties and comparison.first_wrong.name == "model.norm"


def test_noise_keeps_its_range_and_a_models_own_seed(torch):
    def forward(self, x):
        draws = [(torch.manual_seed(3), torch.rand_like(x))[1] for _ in range(2)]
        assert torch.equal(*draws) and draws[0].max() < 1
        return draws[0]

    assert compared(module(torch, forward), torch.ones(9999), dtype="bf16").passed


def test_a_model_may_compile_branch_and_read_pytorchs_flags(torch, device):
    graphs = []
    doubled = torch.compile(
        lambda x: 2 * x, backend=lambda g, _: graphs.append(g) or g, fullgraph=True
    )

    def forward(self, x):
        with torch.backends.cudnn.flags(enabled=False):
            return torch.cond(x.sum() > 0, lambda y: y @ y, torch.neg, (doubled(x),))

    assert compared(module(torch, forward), torch.ones(4, 4)).passed and graphs


def test_results_too_small_for_f16_are_no_own_error(torch):
    model = torch.nn.Linear(4, 4, bias=False)
    record = porting.port(model, torch.full((4, 4), 3e-7), dtype="f16")
    assert porting.compare(record, record).passed
