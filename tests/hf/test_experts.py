"""Mixtures of experts, plain and quantised, against transformers' own loop over them."""

import re
from functools import partial

import numpy as np
import pytest
from handwritten import (
    AWQ,
    FP8,
    GPTQ,
    HIDDEN,
    INNER,
    MODELOPT,
    awq,
    change_config,
    change_tensors,
    drawn,
    fp8,
    gptq,
    nvfp4,
    tiny,
)

import portable_gemm as pg
from portable_gemm import porting

pytestmark = pytest.mark.toolchain
slow = pytest.mark.slow
EXPERTS = 4
MODELS = {
    "Mixtral": {"num_local_experts": EXPERTS},
    "Qwen3Moe": {"num_experts": EXPERTS, "moe_intermediate_size": INNER},
    "GptOss": {"num_local_experts": EXPERTS, "head_dim": 32, "sliding_window": 4},
}
STORED = {
    "Mixtral": ("block_sparse_moe", "w1", "w3", "w2"),
    "Qwen3Moe": ("mlp", "gate_proj", "up_proj", "down_proj"),
}


def saved(folder, kind, **changes):
    """Gives the model, on transformers' eager kernels."""
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    sizes = MODELS[kind] | {"num_experts_per_tok": 2, "initializer_range": 0.15} | changes
    model = tiny(f"{kind}ForCausalLM", **sizes, **eager)
    for name, bias in model.named_parameters():
        if name.endswith("bias"):
            bias.data.normal_(std=0.3)
    model.save_pretrained(folder)
    return model


def quantised(torch, folder, kind, config, scheme):
    """`scheme` takes an expert's number too. Gives the model, dequantised."""
    model, (block, *layers), changes = saved(folder, kind), STORED[kind], {}
    own = model.model.layers[0].mlp.experts
    for e in range(EXPERTS):
        places = (
            own.gate_up_proj.data[e, :INNER],
            own.gate_up_proj.data[e, INNER:],
            own.down_proj.data[e],
        )
        for i, (layer, place) in enumerate(zip(layers, places, strict=True)):
            name = f"model.layers.0.{block}.experts.{e}.{layer}"
            parts, weight = scheme(3 * e + i, *place.shape)
            changes |= {f"{name}.weight": None} | {f"{name}.{x}": y for x, y in parts.items()}
            place.copy_(torch.tensor(weight))
    change_tensors(folder, changes)
    change_config(folder, quantization_config=config)
    return model


def rescaled(scheme, part):
    """So that no two matrices are alike."""

    def own(number, n, k):
        (parts, weight), factor = scheme(n, k), 2.0 ** -(number % 4) * (-1) ** (number // 4)
        factor *= 1 / 16 if scheme is fp8 else 1
        return parts | {part: (parts[part] * factor).astype(parts[part].dtype)}, weight * factor

    return own


SCHEMES = {
    "gptq": (GPTQ, rescaled(gptq, "scales")),
    "awq": (AWQ, rescaled(awq, "scales")),
    "fp8": (FP8, rescaled(fp8, "weight_scale_inv")),
    "nvfp4": (MODELOPT, lambda number, n, k: nvfp4(n, k, overall=(1 + number) / 1024)),
    "zeros in some": (GPTQ, lambda number, n, k: gptq(n, k, zeros=8 if number % 2 else None)),
}


def in_mxfp4(torch, folder):
    """Gives the model as transformers dequantises it."""
    import transformers

    saved(folder, "GptOss")
    changes = {}
    for layer, n, k in (("gate_up_proj", 2 * INNER, HIDDEN), ("down_proj", HIDDEN, INNER)):
        name, shape = f"model.layers.0.mlp.experts.{layer}", (EXPERTS, n, k // 32)
        changes |= {name: None, f"{name}_blocks": np.uint8(drawn(256, *shape, 16))}
        changes[f"{name}_scales"] = np.uint8(120 + drawn(4, *shape))
    change_tensors(folder, changes)
    change_config(folder, quantization_config={"quant_method": "mxfp4"})
    options = {"attn_implementation": "eager", "experts_implementation": "eager"}
    options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options).float()


def assert_matches(torch, model, reference, launches=None):
    from portable_gemm.torch import ported

    tokens = torch.arange(18, device=model.device).view(2, 9) * 7 % 32
    with torch.no_grad():
        with ported(strict=True) as coverage:
            got = model(tokens).logits
        wanted = reference.to(model.device)(tokens).logits
    torch.testing.assert_close(got, wanted, atol=5e-4, rtol=1e-4)
    assert coverage.fraction == 1
    assert not launches or any("the experts' sort" in each.source for each in launches)


def on_targets(*quick):
    return pytest.mark.parametrize(
        "kind, target",
        [
            pytest.param(kind, target, marks=[slow] * ((kind, target) not in quick))
            for kind in MODELS
            for target in ("sm70", "sm75", "gfx928")
        ],
    )


@on_targets(("GptOss", "gfx928"))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_plain_model(torch, load, tmp_path, launches, kind, target):
    reference = saved(tmp_path, kind)
    with pg.use(target=target):
        assert_matches(torch, load(tmp_path), reference, launches)


@on_targets()
def test_compare_passes_it_in_f16(torch, load, tmp_path, kind, target):
    """By name it runs as transformers has it, and once loaded on our implementations."""
    saved(tmp_path, kind, num_hidden_layers=2)
    inputs = {"input_ids": torch.arange(24).view(2, 12) * 7 % 32}
    for model in (tmp_path, load(tmp_path)):
        native = porting.port(model, inputs, backend="native")
        ours = porting.port(model, inputs, target=target, dtype="f16", strict=True)
        comparison = porting.compare(native, ours)
        assert comparison.passed and ours.run.coverage == 1, comparison.problems
        assert comparison.unmatched == ([], [])


@pytest.mark.parametrize(
    "kind, scheme",
    [
        ("Mixtral", "gptq"),
        *(pytest.param("Qwen3Moe", x, marks=slow) for x in SCHEMES),
        pytest.param("Mixtral", "fp8", marks=slow),
    ],
)
def test_a_quantised_checkpoint(torch, device, load, tmp_path, launches, kind, scheme):
    reference = quantised(torch, tmp_path, kind, *SCHEMES[scheme])
    model, report = load(tmp_path, output_loading_info=True)
    assert not report["unexpected_keys"]
    assert_matches(torch, model.to(device), reference, launches)


@pytest.mark.parametrize(
    "target", ["gfx928", *(pytest.param(x, marks=slow) for x in ("sm70", "sm75"))]
)
def test_gpt_oss_stays_packed(torch, load, tmp_path, launches, target):
    reference = in_mxfp4(torch, tmp_path)
    with pg.use(target=target):
        assert_matches(torch, model := load(tmp_path), reference, launches)
    layer = model.model.layers[0].mlp.experts
    assert [x.transposed().format for x in layer.children()] == ["mxfp4"] * 3
    assert {x.dtype for x in layer.buffers()} == {torch.uint8}


@slow
def test_a_quantised_models_records(torch, tmp_path, command):
    in_mxfp4(torch, folder := tmp_path / "model")
    native = porting.port(folder, backend="native")
    porting.port(folder, target="gfx928", dtype="f16", strict=True).save(
        record := tmp_path / "ours"
    )
    comparison = porting.compare(native, record)
    assert comparison.passed and comparison.unmatched == ([], []), comparison.problems
    (row,) = (x for x in comparison.layers if x.kind == "moe")
    assert 0 < row.own_errors[0] < 1e-5 < row.own_errors[1] < 2e-3
    assert command("warm", record, "--target", "gfx928")[0] == 0
    assert (
        "grouped products are neither timed" in command("profile", record, "--target", "gfx928")[2]
    )


@slow
@pytest.mark.filterwarnings("error:portable_gemm cannot use Inductor")
def test_compiled_and_trained(torch, device, load, tmp_path):
    from portable_gemm.torch import ported

    reference = quantised(torch, tmp_path, "Qwen3Moe", *SCHEMES["gptq"]).to(device)
    model, tokens = load(tmp_path).to(device), torch.randint(32, (2, 9), device=device)
    torch.compiler.reset()
    with torch.no_grad(), ported(strict=True) as coverage:
        got = torch.compile(model, backend="portable_gemm", fullgraph=True)(tokens, use_cache=False)
    with torch.no_grad(), ported(strict=True) as eager:
        model(tokens, use_cache=False)
    torch.testing.assert_close(got.logits, reference(tokens).logits, atol=5e-4, rtol=1e-4)
    assert coverage.multiply_adds == pytest.approx(eager.multiply_adds, rel=0.01)
    for each in (model, reference):
        each(tokens, labels=tokens).loss.backward()
    found = (x.model.layers[0].mlp.gate.weight.grad for x in (model, reference))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


@slow
def test_a_residual_that_outgrows_f16_is_named(torch, tmp_path):
    model = saved(tmp_path, "GptOss")
    model.model.layers[0].self_attn.o_proj.bias.data[0] = 60000
    model.model.layers[0].mlp.experts.down_proj_bias.data[:, 0] = 30000
    model.save_pretrained(tmp_path)
    native = porting.port(tmp_path, backend="native")
    comparison = porting.compare(native, porting.port(tmp_path, dtype="f16"))
    assert "layers.0:add" in str(comparison.first_wrong), comparison.problems
    assert porting.compare(native, porting.port(tmp_path, dtype="bf16")).passed


def test_naming_our_implementation_changes_nothing(torch, load, tmp_path):
    saved(tmp_path, "GptOss")
    models = load(tmp_path), load(tmp_path, experts_implementation="portable_gemm")
    assert [x.model.layers[0].mlp.experts.gate_up_proj.stride(1) for x in models] == [1, 1]


@slow
def test_a_gate_that_is_a_plain_function(torch, load, tmp_path, launches):
    sizes = {"num_experts": EXPERTS, "moe_intermediate_size": INNER, "num_experts_per_tok": 2}
    sizes |= {"num_dense_layers": 0, "layer_types": ["full_attention"], "initializer_range": 0.15}
    (reference := tiny("Lfm2MoeForCausalLM", **sizes)).save_pretrained(tmp_path)
    assert_matches(torch, load(tmp_path), reference, launches)


FIRST = "model.layers.0.block_sparse_moe.experts.0.w1"


def test_what_does_not_fit_is_refused(torch, load, tmp_path):
    scattered = partial(gptq, scattered=True)
    quantised(torch, tmp_path, "Mixtral", GPTQ, lambda _, n, k: scattered(n, k))
    with pytest.raises(pg.Error, match=f"{FIRST}: its inputs are reordered"):
        load(tmp_path)
    quantised(torch, tmp_path, "Mixtral", *SCHEMES["gptq"])
    healthy = (file := tmp_path / "model.safetensors").read_bytes()
    absent = dict.fromkeys(f"{FIRST}.{x}" for x in ("qweight", "qzeros", "scales", "g_idx"))
    for message, changes in {
        "expert 0 has no quantised gate weights": absent,
        f"{FIRST}: it has no qzeros": {f"{FIRST}.qzeros": None},
        "but by the config 4 experts": {FIRST.replace("s.0.w", "s.4.w") + ".qweight": np.ones(1)},
    }.items():
        change_tensors(tmp_path, changes)
        with pytest.raises(pg.Error, match=re.escape(message)):
            load(tmp_path)
        file.write_bytes(healthy)
