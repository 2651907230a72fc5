"""Quantises a model with a format's own package: `write_checkpoints.py SOURCE FOLDER NAME...`.

It runs in the environment that ci/full makes for those packages, and never imports portable_gemm.
FOLDER/NAME gets the checkpoint. FOLDER/NAME.pt gets each weight as the package itself dequantises
it, and the logits and the first tokens of the f32 model that has those weights.
"""

import os
import sys
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPT = "The capital of France is"
NEW_TOKENS = 3


def loaded(source, **options):
    return AutoModelForCausalLM.from_pretrained(source, **options)


def stored(folder):
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def stored_layers(folder, marker):
    """By layer, and then by the last part of each tensor's name."""
    tensors = stored(folder)
    names = [key.removesuffix(f".{marker}") for key in tensors if key.endswith(f".{marker}")]
    return {
        name: {
            k.removeprefix(f"{name}."): v for k, v in tensors.items() if k.startswith(f"{name}.")
        }
        for name in names
    }


def auto_round(source, folder, format, **settings):
    from auto_round import AutoRound

    tokenizer = AutoTokenizer.from_pretrained(source)
    plain = {"iters": 0, "disable_opt_rtn": True, "device_map": "cpu"}
    quantiser = AutoRound(loaded(source), tokenizer, **plain, **settings)
    _, written = quantiser.quantize_and_save(str(folder.with_suffix(".work")), format=format)
    Path(written if isinstance(written, str) else written[0]).rename(folder)


def auto_round_gptq(source, folder, bits, sym):
    from auto_round_extension.torch.qlinear_torch_zp import QuantLinear

    auto_round(source, folder, "auto_gptq", bits=bits, sym=sym, group_size=64)
    weights = {}
    for name, tensors in stored_layers(folder, "qweight").items():
        k, n = len(tensors["qweight"]) * 32 // bits, tensors["qweight"].shape[1]
        layer = QuantLinear(bits, 64, k, n, bias=False)
        layer.load_state_dict(tensors, strict=False)
        weights[name] = layer.float()(torch.eye(k)).T
    return weights


def auto_round_awq(source, folder):
    from auto_round.export.export_to_awq.utils import dequantize_gemm

    auto_round(source, folder, "auto_awq", bits=4, sym=False, group_size=64)
    return {
        name: dequantize_gemm(x["qweight"], x["qzeros"], x["scales"].float(), 4, 64).T
        for name, x in stored_layers(folder, "qweight").items()
    }


def auto_round_fp8(source, folder):
    from auto_round.utils.weight_handler import _dequant_fp8_linear_weight

    auto_round(source, folder, "fp8", scheme="FP8_BLOCK")
    return {
        name: _dequant_fp8_linear_weight(x["weight"], x["weight_scale_inv"], [128, 128])
        for name, x in stored_layers(folder, "weight_scale_inv").items()
    }


def gptqmodel(source, folder, **settings):
    from gptqmodel import BACKEND, GPTQModel, QuantizeConfig

    plain = {"device": "cpu", "offload_to_disk": False, "act_group_aware": False}
    config = QuantizeConfig(bits=4, **plain, **settings)
    model = GPTQModel.load(str(source), config, dtype=torch.float16)
    rows = torch.randint(model.config.vocab_size, (8, 64)).tolist()
    samples = [{"input_ids": row, "attention_mask": [1] * len(row)} for row in rows]
    model.quantize(samples, backend=BACKEND.TORCH)
    model.save(str(folder))
    again = GPTQModel.load(str(folder), device="cpu", backend=BACKEND.TORCH, dtype=torch.float16)
    layers = ((name, x) for name, x in again.model.named_modules() if hasattr(x, "qweight"))
    return {name: layer.dequantize_weight().T for name, layer in layers}


def compressed_tensors(source, folder, preset, **changes):
    from compressed_tensors import ModelCompressor
    from compressed_tensors import quantization as ct

    model, scheme = loaded(source), ct.preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = scheme.weights.model_copy(update=changes)
    config = ct.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    ct.apply_quantization_config(model, config)
    layers = {name: x for name, x in model.named_modules() if hasattr(x, "weight_scale")}
    for layer in layers.values():
        _fill_scales(layer, scheme.weights)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return {name: layer.weight for name, layer in layers.items()}


def _fill_scales(layer, arguments):
    """The package leaves this to its callers."""
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    weight, shape, overall = layer.weight.data, layer.weight_scale.shape, None
    rows, columns = shape if len(shape) == 2 else (1, 1)
    blocks = weight.unflatten(1, (columns, -1)).unflatten(0, (rows, -1))
    if hasattr(layer, "weight_global_scale"):
        overall = layer.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
    scales, zeros = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), arguments, overall)
    layer.weight_scale.data.copy_(scales.reshape(shape))
    if hasattr(layer, "weight_zero_point"):
        layer.weight_zero_point.data.copy_(zeros.reshape(shape))
    if hasattr(layer, "input_scale"):
        layer.input_scale.data.fill_(1)


def modelopt(source, folder, preset):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.export.quant_utils import from_quantized_weight

    model = loaded(source)
    mtq.quantize(model, getattr(mtq, preset), lambda x: x(torch.arange(16)[None]))
    export_hf_checkpoint(model, export_dir=folder)

    def dequantised(x):
        if "weight_scale_2" not in x:
            return from_quantized_weight(x["weight"], x["weight_scale"], "fp8", torch.float32)
        shape = torch.Size([len(x["weight"]), 2 * x["weight"].shape[1]])
        scales = {"scale": x["weight_scale"], "double_scale": x["weight_scale_2"]}
        packed = mtq.qtensor.NVFP4QTensor(shape, torch.float32, x["weight"])
        return packed.dequantize(torch.float32, **scales, block_sizes={-1: 16})

    return {name: dequantised(x) for name, x in stored_layers(folder, "weight_scale").items()}


def bitsandbytes(source, folder, is_nested):
    from bitsandbytes.functional import dequantize_4bit
    from transformers import BitsAndBytesConfig

    kind = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": is_nested}
    config = BitsAndBytesConfig(load_in_4bit=True, **kind)
    model = loaded(source, quantization_config=config, device_map="cpu")
    model.save_pretrained(folder)
    layers = ((name, x) for name, x in model.named_modules() if hasattr(x, "quant_state"))
    return {name: dequantize_4bit(x.weight.data, x.weight.quant_state) for name, x in layers}


WRITERS = {
    "gptq": partial(auto_round_gptq, bits=4, sym=True),
    "gptq-8": partial(auto_round_gptq, bits=8, sym=True),
    "gptq-v1-zeros": partial(gptqmodel, group_size=32, sym=False, desc_act=False),
    "gptq-v2": partial(gptqmodel, group_size=-1, sym=False, desc_act=False, format="gptq_v2"),
    "gptq-desc-act": partial(gptqmodel, group_size=64, desc_act=True),
    "awq": auto_round_awq,
    "fp8-blocks": auto_round_fp8,
    "ct-int4": partial(compressed_tensors, preset="W4A16", group_size=64),
    "ct-int4-zeros": partial(compressed_tensors, preset="W4A16_ASYM", group_size=64),
    "ct-int8-packed": partial(compressed_tensors, preset="W8A16", group_size=64, strategy="group"),
    "ct-int8": partial(compressed_tensors, preset="W8A8"),
    "ct-fp8": partial(compressed_tensors, preset="FP8"),
    "ct-fp8-blocks": partial(compressed_tensors, preset="FP8_BLOCK", block_structure=[32, 64]),
    "ct-nvfp4": partial(compressed_tensors, preset="NVFP4A16"),
    "ct-mxfp4": partial(compressed_tensors, preset="MXFP4A16"),
    "modelopt-nvfp4": partial(modelopt, preset="NVFP4_DEFAULT_CFG"),
    "modelopt-fp8": partial(modelopt, preset="FP8_DEFAULT_CFG"),
    "nf4": partial(bitsandbytes, is_nested=False),
    "nf4-nested": partial(bitsandbytes, is_nested=True),
}


@torch.no_grad()
def reference(source, folder, weights):
    """A package may have rounded the other tensors too, so they come from the checkpoint."""
    model = loaded(source, dtype=torch.float32)
    tensors = stored(folder) | {f"{name}.weight": x for name, x in weights.items()}
    model.load_state_dict(tensors, strict=False)
    prompt = AutoTokenizer.from_pretrained(source)(PROMPT, return_tensors="pt").input_ids
    tokens = model.generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=False)
    weights = {name: x.detach().clone() for name, x in weights.items()}
    return {"weights": weights, "prompt": prompt, "logits": model(prompt).logits, "tokens": tokens}


if __name__ == "__main__":
    os.environ["GPTQMODEL_CPU_WORKERS"] = "2"  # With two cores, its own choice is too few for it.
    source, folder = map(Path, sys.argv[1:3])
    for name in sys.argv[3:]:
        torch.manual_seed(0)
        weights = WRITERS[name](source, folder / name)
        torch.save(reference(source, folder / name, weights), folder / f"{name}.pt")
