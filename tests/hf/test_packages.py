"""Checkpoints that each format's own package writes, against that package's dequantised model."""

import importlib.util
import os
import subprocess
from pathlib import Path

import pytest
from handwritten import tiny
from support import ROOT

import portable_gemm as pg

pytestmark = [pytest.mark.toolchain, pytest.mark.slow]
QUANTISERS = ROOT / ".toolchains" / "quantisers" / "bin" / "python"
TARGETS = ("sm70", "sm75", "gfx928", "gfx942")
# Each package gets one process of its own: they patch transformers, and are slow to start.
CHECKPOINTS = {
    "auto_round": ("gptq", "gptq-8", "awq", "fp8-blocks"),
    "gptqmodel": ("gptq-v1-zeros", "gptq-v2", "gptq-desc-act"),
    "compressed_tensors": (
        *("ct-int4", "ct-int4-zeros", "ct-int8-packed", "ct-int8"),
        *("ct-fp8", "ct-fp8-blocks", "ct-nvfp4", "ct-mxfp4"),
    ),
    "modelopt": ("modelopt-nvfp4", "modelopt-fp8"),
    "bitsandbytes": ("nf4", "nf4-nested"),
}


def written(source, folder, names):
    """Gives each checkpoint's reference."""
    import torch

    assert QUANTISERS.exists(), "ci/full makes this environment"
    script = Path(__file__).with_name("write_checkpoints.py")
    # Offline, or some would fetch kernels. One keeps logs where it runs, and one builds with ninja.
    path = os.pathsep.join([str(QUANTISERS.parent), os.environ["PATH"]])
    variables = os.environ | {"HF_HUB_OFFLINE": "1", "PATH": path}
    command = [QUANTISERS, script, source, folder, *names]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return {name: torch.load(folder / f"{name}.pt") for name in names}


def save_tiny(folder):
    """Its inner size leaves half a block of 128, and its attention has biases."""
    import tokenizers
    import transformers

    model = tiny(hidden_size=128, intermediate_size=192, attention_bias=True, initializer_range=0.1)
    for name, bias in model.named_parameters():
        if name.endswith("bias"):
            bias.data.normal_()
    model.half().save_pretrained(folder)
    words = {x: i for i, x in enumerate(["?", "<", ">", "The", "capital", "of", "France", "is"])}
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "?"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = {"unk_token": "?", "pad_token": "?", "eos_token": ">"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, **special).save_pretrained(
        folder
    )


def error(got, wanted):
    return float((got.float() - wanted.float()).norm() / wanted.float().norm())


@pytest.mark.parametrize("package", CHECKPOINTS)
def test_tiny_checkpoints(load, torch, tmp_path, package):
    assert importlib.util.find_spec(package) is None
    save_tiny(source := tmp_path / "source")
    for name, reference in written(source, tmp_path, CHECKPOINTS[package]).items():
        weights, model = reference["weights"], load(tmp_path / name)
        assert len(weights) == 7
        # Some packages dequantise only to 16 bits.
        rounding = torch.finfo(next(iter(weights.values())).dtype).eps
        for path, weight in weights.items():
            assert error(model.get_submodule(path).dequantized(), weight) < rounding, (name, path)
        for target in TARGETS:
            with pg.use(target=target), torch.no_grad():
                logits = load(tmp_path / name, dtype=torch.float16)(reference["prompt"]).logits
            assert error(logits, reference["logits"]) < max(4e-3, 2 * rounding), (name, target)


@pytest.mark.parametrize("name", ["gptq", "nf4-nested"])
def test_a_real_model_writes_the_same_tokens(load, torch, tmp_path, name):
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.safetensors", "merges.txt"]
    source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted)
    reference = written(source, tmp_path, [name])[name]
    prompt, tokens = reference["prompt"], reference["tokens"]
    with pg.use(target="gfx928"):
        model = load(tmp_path / name, dtype=torch.float16)
        got = model.generate(prompt, max_new_tokens=3, do_sample=False)
    assert sum(hasattr(x, "dequantized") for x in model.modules()) == 7 * 30
    assert tokens.shape[1] == prompt.shape[1] + 3 and got.equal(tokens)
