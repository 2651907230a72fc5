"""What the loader makes of checkpoints that are written here, and which it refuses."""

import json
import re
from functools import partial

import numpy as np
import pytest
from handwritten import (
    AWQ,
    DOWN,
    FP8,
    GATE,
    GPTQ,
    MODELOPT,
    NF4,
    UP,
    awq,
    change_config,
    change_tensors,
    compressed,
    fp8,
    gptq,
    nf4,
    nvfp4,
    pack_quantized,
    tiny,
    write,
)

import portable_gemm as pg

SYMMETRIC = GPTQ | {"sym": True}
INT4 = {"num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": False}
CT_NVFP4 = compressed("nvfp4-pack-quantized", {"num_bits": 4, "group_size": 16})
SCHEMES = {
    "v1, whose zeros of 0 borrow from the next": (GPTQ, gptq),
    "v1, with every zero 0": (GPTQ, partial(gptq, zeros=0)),
    "v1, whose zeros of 9 look like v2's": (GPTQ, partial(gptq, zeros=9)),
    "v1 in 8 bits": (GPTQ | {"bits": 8}, partial(gptq, bits=8)),
    "v2": (GPTQ | {"checkpoint_format": "gptq_v2"}, partial(gptq, less=0)),
    "v2 zeros labelled v1": (SYMMETRIC, partial(gptq, zeros=8, less=0)),
    "negative symmetric scales": (SYMMETRIC, partial(gptq, zeros=8, sign=-1)),
    "desc_act": (GPTQ | {"desc_act": True}, partial(gptq, scattered=True)),
    "a layer's own bits": (GPTQ | {"dynamic": {"+:.*down": {"bits": 8}}}, partial(gptq, bits=8)),
    "awq": (AWQ, awq),
    "pack-quantized": (compressed("pack-quantized", INT4), pack_quantized),
    "a second config group": (
        compressed("pack-quantized", INT4, INT4 | {"num_bits": 8}),
        partial(pack_quantized, bits=8),
    ),
    "nvfp4 with a divisor": (CT_NVFP4, partial(nvfp4, divides=True)),
    "nvfp4 with a factor": (MODELOPT, nvfp4),
    "fp8 with exponents": (FP8, partial(fp8, as_exponents=True)),
    "nf4, with blocks that span rows": (NF4, nf4),
}


def assert_same_weights(model, plain, *paths):
    for path in paths:
        wanted = plain.get_submodule(path).weight.detach()
        np.testing.assert_array_equal(model.get_submodule(path).dequantized(), wanted)


@pytest.mark.parametrize("name", SCHEMES)
def test_a_scheme(load, tmp_path, name):
    config, scheme = SCHEMES[name]
    plain = write(tmp_path, config, {DOWN: scheme})
    assert_same_weights(load(tmp_path), plain, DOWN)


def test_partial_fp8_blocks(load, tmp_path):
    plain = write(tmp_path, FP8, {UP: fp8, DOWN: fp8}, tiny(hidden_size=160, intermediate_size=576))
    assert_same_weights(load(tmp_path), plain, UP, DOWN)


def test_gate_and_up_never_share_a_global_scale(load, tmp_path):
    schemes = {GATE: partial(nvfp4, overall=1), UP: partial(nvfp4, overall=2)}
    plain = write(tmp_path, MODELOPT, schemes)
    assert_same_weights(load(tmp_path), plain, GATE, UP)

    fused = "model.layers.0.mlp.gate_up_proj"
    write(tmp_path, MODELOPT, {fused: nvfp4}, tiny("Phi3ForCausalLM", pad_token_id=0))
    change_tensors(tmp_path, {f"{fused}.weight_scale_2": np.float32([1, 2])})
    with pytest.raises(pg.Error, match=rf"{fused}: weight_scale_2 has shape \(2,\)"):
        load(tmp_path)


def test_layers_that_transformers_renames_or_transposes(load, tmp_path):
    head = {"embed_out": "lm_head"}
    plain = write(tmp_path, GPTQ, {"embed_out": gptq}, tiny("GPTNeoXForCausalLM"), head)
    assert_same_weights(load(tmp_path), plain, "lm_head")

    name = "transformer.h.0.attn.c_attn"
    plain = write(tmp_path, GPTQ, {name: gptq}, tiny("GPT2LMHeadModel")).get_submodule(name)
    layer = load(tmp_path).get_submodule(name)
    np.testing.assert_array_equal(layer.dequantized().T, plain.weight.detach())


def test_a_quantised_head_is_no_longer_tied(load, tmp_path):
    plain = write(tmp_path, GPTQ, {"lm_head": gptq}, tiny(tie_word_embeddings=True))
    (model := load(tmp_path)).tie_weights()
    assert_same_weights(model, plain, "lm_head")
    assert model.model.embed_tokens.weight.equal(plain.model.embed_tokens.weight)


def test_older_files(load, torch, tmp_path):
    from safetensors.torch import load_file

    plain = write(tmp_path, None, {DOWN: gptq})
    (tmp_path / "quantize_config.json").write_text(json.dumps({"bits": 4, "group_size": 32}))
    tensors = load_file(tmp_path / "model.safetensors") | {f"{DOWN}.bias": torch.zeros(64)}
    torch.save(tensors, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    assert_same_weights(load(tmp_path), plain, DOWN)

    plain = write(other := tmp_path / "other", None, {DOWN: nvfp4})
    (other / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    assert_same_weights(load(other), plain, DOWN)


def test_it_is_what_from_pretrained_gives(load, torch, tmp_path, capfd):
    from transformers import LlamaForCausalLM
    from transformers.quantizers import auto

    registries = auto.AUTO_QUANTIZER_MAPPING, auto.AUTO_QUANTIZATION_CONFIG_MAPPING
    before, plain = [dict(x) for x in registries], tiny()
    plain.generation_config.max_length = 77
    write(tmp_path / "inner", GPTQ, {DOWN: gptq}, plain)
    options = {"dtype": "bfloat16", "attn_implementation": "eager", "rms_norm_eps": 0.5}
    model, report = load(tmp_path, subfolder="inner", output_loading_info=True, **options)
    assert type(model) is LlamaForCausalLM and not model.training and not any(report.values())
    assert model.dtype == model.get_submodule(DOWN).weight.dtype == torch.bfloat16
    assert model.config._attn_implementation == "eager" and model.model.norm.variance_epsilon == 0.5
    assert model.generation_config.max_length == 77
    assert "Loading quantised layers: 100%" in capfd.readouterr().err
    assert [dict(x) for x in registries] == before
    with pytest.raises(ValueError, match="not serializable"):
        model.save_pretrained(tmp_path / "again")


def test_a_name_whose_files_are_in_shards(load, tmp_path):
    from safetensors.torch import load_file, save_file

    commit, entry = "0" * 40, tmp_path / "models--own--tiny"
    plain = write(folder := entry / "snapshots" / commit, GPTQ, {DOWN: gptq})
    (entry / "refs").mkdir()
    (entry / "refs" / "four-bits").write_text(commit)
    tensors = load_file(whole := folder / "model.safetensors")
    files = {key: f"{int('zeros' in key)}.safetensors" for key in tensors}  # Amid a layer.
    for file in set(files.values()):
        save_file({key: x for key, x in tensors.items() if files[key] == file}, folder / file)
    whole.unlink()
    index = json.dumps({"metadata": {}, "weight_map": files})
    (folder / "model.safetensors.index.json").write_text(index)
    model = load("own/tiny", cache_dir=tmp_path, revision="four-bits", local_files_only=True)
    assert_same_weights(model, plain, DOWN)


def test_a_plain_checkpoint_loads_as_it_is(load, tmp_path):
    (plain := tiny()).save_pretrained(tmp_path)
    assert load(tmp_path).lm_head.weight.equal(plain.lm_head.weight)


def test_no_weight_is_ever_made_in_floats(load, torch, tmp_path):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watch(TorchDispatchMode):
        most = 0

        def __torch_dispatch__(self, operator, _types, given=(), named=None):
            result = operator(*given, **named or {})
            if torch.is_tensor(result) and result.is_floating_point() and not result.is_meta:
                self.most = max(self.most, result.numel())
            return result

    write(tmp_path, GPTQ, dict.fromkeys((GATE, UP, DOWN), gptq), tiny(intermediate_size=1024))
    with Watch() as watch:
        load(tmp_path)
    assert 0 < watch.most < 64 * 1024


CONFIG_FAULTS = {
    "unknown quant_method 'hqq'": {"quant_method": "hqq"},
    "unknown quant_method None": {"bits": 4},
    "its method is only for experts": {"quant_method": "mxfp4"},
    "bits is 3; supported: 4, 8": GPTQ | {"bits": 3},
    "checkpoint_format is 'marlin'": GPTQ | {"checkpoint_format": "marlin"},
    "group_size must be at least 1": GPTQ | {"group_size": 0},
    "version is 'gemv'": AWQ | {"version": "gemv"},
    "bnb_4bit_quant_type is 'fp4'": {"load_in_4bit": True},
    "quant_algo is 'W4A8_AWQ'": MODELOPT | {"quant_algo": "W4A8_AWQ"},
    "weight_block_size must be a pair": FP8 | {"weight_block_size": 128},
    "transform_config": CT_NVFP4 | {"transform_config": {"config_groups": {}}},
    f"{DOWN}: scales has shape (3, 64)": GPTQ | {"group_size": 16},
    f"{DOWN}: qweight has shape (12, 64)": GPTQ | {"bits": 8},
    f"{DOWN}: qweight has shape (12, 64), but by the config, with 96 inputs": AWQ,
    f"{DOWN}: it has no weight,": FP8,
}
TENSOR_FAULTS = {
    f"{DOWN}: it has no qzeros": {f"{DOWN}.qzeros": None},
    f"{DOWN}: scales is int32": {f"{DOWN}.scales": np.ones((3, 64), np.int32)},
    f"{DOWN}: g_idx does not give each group 32": {f"{DOWN}.g_idx": np.arange(96)},
    f"{DOWN}: it has pre_quant_scale": {f"{DOWN}.pre_quant_scale": np.ones(96)},
    f"{DOWN} has a bias": {f"{DOWN}.bias": np.ones(64)},
    f"{UP}: it has no qweight": {f"{UP}.weight": np.ones((96, 64), np.int8)},
    f"calls for {UP}.weight": {f"{UP}.weight": None},
    f"{UP}.weight has shape (8, 64)": {f"{UP}.weight": np.ones((8, 64))},
    "model.layers.1.up is quantised, but the model": {"model.layers.1.up.qweight": np.ones(1)},
    "it is a Embedding": {"model.embed_tokens.weight_scale": np.ones(1)},
}


def test_what_does_not_fit_is_refused(load, tmp_path):
    from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

    before, file = dict(AUTO_QUANTIZER_MAPPING), tmp_path / "model.safetensors"
    write(tmp_path, GPTQ, {DOWN: gptq})
    healthy = file.read_bytes()
    for message, changes in TENSOR_FAULTS.items():
        change_tensors(tmp_path, changes)
        with pytest.raises(pg.Error, match=f"{tmp_path.name}.*{re.escape(message)}"):
            load(tmp_path)
        file.write_bytes(healthy)
    for message, config in CONFIG_FAULTS.items():
        change_config(tmp_path, quantization_config=config)
        with pytest.raises(pg.Error, match=f"{tmp_path.name}.*{re.escape(message)}"):
            load(tmp_path)
    assert before == AUTO_QUANTIZER_MAPPING


def test_codes_that_the_config_does_not_mention_are_refused(load, tmp_path):
    write(tmp_path, None, {DOWN: gptq})
    with pytest.raises(pg.Error, match=f"{DOWN}.qweight.* no quantization_config"):
        load(tmp_path)


@pytest.mark.parametrize("dtype", ["float32", None])  # Without one, transformers opens it first.
def test_a_cut_file_is_named(load, tmp_path, dtype):
    write(tmp_path, GPTQ, {DOWN: gptq})
    change_config(tmp_path, dtype=dtype)
    file = tmp_path / "model.safetensors"
    for length in (-1, 100, 0):
        file.write_bytes(file.read_bytes()[:length])
        with pytest.raises(pg.Error, match=f"{re.escape(str(file))} is cut off"):
            load(tmp_path)


OWN_CODE = """
import pathlib
import transformers
pathlib.Path({mark!r}).touch()
class Config(transformers.LlamaConfig):
    model_type = "own"
class Model(transformers.LlamaForCausalLM):
    config_class = Config
"""


def test_code_runs_only_when_asked(load, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.setattr("builtins.input", lambda _prompt: "y")
    plain, mark = write(tmp_path, GPTQ, {DOWN: gptq}), tmp_path / "ran"
    (tmp_path / "own.py").write_text(OWN_CODE.format(mark=str(mark)))
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    change_config(tmp_path, model_type="own", architectures=["Model"], auto_map=classes)
    for options in ({}, {"trust_remote_code": None}):
        with pytest.raises(pg.Error, match="only with trust_remote_code=True"):
            load(tmp_path, **options)
    assert not mark.exists()
    assert_same_weights(load(tmp_path, trust_remote_code=True), plain, DOWN)
    assert mark.exists()


def test_a_pickle_is_read_for_its_tensors_alone(load, torch, tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    write(tmp_path, GPTQ, {DOWN: gptq})
    (tmp_path / "model.safetensors").unlink()
    torch.save({"x": Marker()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(pg.Error, match=r"pytorch_model\.bin .* not a file of tensors alone"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()
