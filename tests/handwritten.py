"""Quantised checkpoints that tests write themselves, field by field, from the formats' layouts.

A scheme takes a layer's outputs and inputs, and gives its tensors and the weight that they mean.
"""

import json

import ml_dtypes
import numpy as np

E4M3 = ml_dtypes.float8_e4m3fn
HIDDEN, INNER = 64, 96
GATE, UP, DOWN = (f"model.layers.0.mlp.{x}_proj" for x in ("gate", "up", "down"))
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
MODELOPT = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
NF4 = {"quant_method": "bitsandbytes", "bnb_4bit_quant_type": "nf4"}
_E2M1 = np.array([sign * x for sign in (1, -1) for x in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])
_NF4_BELOW = -1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036
_NF4_ABOVE = 0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1
_NF4 = np.float32([*_NF4_BELOW, 0, *_NF4_ABOVE])


def compressed(format, *schemes):
    groups = {f"group_{i}": {"weights": each} for i, each in enumerate(schemes)}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


def drawn(limit, *shape):
    return np.random.default_rng([limit, *shape]).integers(0, limit, shape)


def words(values, bits):
    """Along the last axis, with the first field lowest."""
    fields = values.reshape(*values.shape[:-1], -1, 32 // bits).astype(np.int64)
    return (fields << np.arange(0, 32, bits)).sum(-1).astype(np.int32)


def _integers(n, k, bits, groups, zeros=None, sign=1):
    count = groups.max() + 1
    codes, scales = drawn(2**bits, n, k), sign * (1 + drawn(8, n, count)) / 2 ** (bits + 4)
    zeros = drawn(2**bits, n, count) if zeros is None else np.full((n, count), zeros)
    return codes, scales.astype(np.float16), zeros, (codes - zeros[:, groups]) * scales[:, groups]


def gptq(n, k, bits=4, less=1, scattered=False, **changes):
    """`less` is taken from each zero, in whole words as the packages do."""
    groups = np.arange(k) // 32
    groups = np.random.default_rng(k).permutation(groups) if scattered else groups
    codes, scales, zeros, weight = _integers(n, k, bits, groups, **changes)
    tensors = {"qweight": words(codes, bits).T, "qzeros": words(zeros.T - less, bits)}
    return tensors | {"scales": scales.T, "g_idx": groups.astype(np.int32)}, weight


def awq(n, k):
    codes, scales, zeros, weight = _integers(n, k, 4, np.arange(k) // 32)
    order = (np.arange(0, n, 8)[:, None] + [0, 2, 4, 6, 1, 3, 5, 7]).ravel()
    tensors = {"qweight": words(codes[order].T, 4), "qzeros": words(zeros[order].T, 4)}
    return tensors | {"scales": scales.T}, weight


def pack_quantized(n, k, bits=4):
    groups = np.random.default_rng(k).permutation(np.arange(k) // 32)
    codes, scales, zeros, weight = _integers(n, k, bits, groups)
    tensors = {"packed": words(codes, bits), "zero_point": words(zeros.T, bits).T}
    tensors |= {"scale": scales, "shape": np.array([n, k]), "g_idx": groups.astype(np.int32)}
    return {f"weight_{part}": x for part, x in tensors.items()}, weight


def fp8(n, k, as_exponents=False):
    codes, powers = (drawn(15, n, k) - 7).astype(E4M3), -drawn(9, -(-n // 128), -(-k // 128))
    weight = codes.astype(float) * np.kron(2.0**powers, np.ones((128, 128)))[:n, :k]
    scales = np.uint8(powers + 127) if as_exponents else np.float32(2.0**powers)
    return {"weight": codes, "weight_scale_inv": scales}, weight


def nvfp4(n, k, overall=2.0**-6, code=None, scale=None, divides=False):
    codes = drawn(16, n, k) if code is None else np.full((n, k), code)
    scales = 1 + drawn(4, n, k // 16) if scale is None else np.full((n, k // 16), scale)
    weight = _E2M1[codes] * scales.repeat(16, 1) * overall
    octets, factor = np.uint8(codes[:, ::2] + 16 * codes[:, 1::2]), np.array(overall, np.float32)
    if divides:
        tensors = {"weight_packed": octets, "weight_global_scale": 1 / factor[None]}
    else:
        tensors = {"weight": octets, "weight_scale_2": factor, "input_scale": np.ones((), "f4")}
    return tensors | {"weight_scale": scales.astype(E4M3)}, weight


def nf4(n, k):
    codes, scales = drawn(16, n * k), np.float32(2.0 ** -drawn(6, n * k // 64))
    state = json.dumps({"shape": [n, k], "blocksize": 64}).encode()
    tensors = {"absmax": scales, "quant_map": _NF4}
    tensors["quant_state.bitsandbytes__nf4"] = np.frombuffer(state, np.uint8)
    tensors = {f"weight.{part}": x for part, x in tensors.items()}
    tensors["weight"] = np.uint8(16 * codes[::2] + codes[1::2])[:, None]
    return tensors, (_NF4[codes] * scales.repeat(64)).reshape(n, k)


def tiny(architecture="LlamaForCausalLM", **changes):
    import torch
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    sizes = {"hidden_size": HIDDEN, "intermediate_size": INNER, "vocab_size": 32}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    return kind(kind.config_class(**sizes | changes)).eval()


def write(folder, config, schemes, model=None, renamed=None):
    """Gives the plain f32 model that the checkpoint stands for. `schemes` are by stored name."""
    import torch
    from safetensors.torch import load

    model = model or tiny()
    model.save_pretrained(folder)
    tensors = load((folder / "model.safetensors").read_bytes())
    for name, scheme in schemes.items():
        plain = tensors.pop(f"{name}.weight", None)
        layer = dict(model.named_modules()).get((renamed or {}).get(name, name))
        is_transposed = type(layer).__name__ == "Conv1D"
        shape = (plain if layer is None else layer.weight).shape
        parts, weight = scheme(*(shape[::-1] if is_transposed else shape))
        tensors |= {f"{name}.{part}": as_tensor(x) for part, x in parts.items()}
        if layer is not None:
            weight = torch.tensor(weight.T if is_transposed else weight).float()
            layer.weight = torch.nn.Parameter(weight)
    save(folder, tensors)
    change_config(folder, quantization_config=config)
    return model


def as_tensor(array):
    import torch

    if array.dtype == E4M3:
        return torch.tensor(array.view(np.uint8)).view(torch.float8_e4m3fn)
    return torch.tensor(array).contiguous()


def save(folder, tensors):
    from safetensors.torch import save

    (folder / "model.safetensors").write_bytes(save(tensors, {"format": "pt"}))


def change_tensors(folder, changes):
    """None removes one."""
    from safetensors.torch import load

    tensors = load((folder / "model.safetensors").read_bytes()) | changes
    kept = {key: x for key, x in tensors.items() if x is not None}
    save(folder, {key: as_tensor(x) if isinstance(x, np.ndarray) else x for key, x in kept.items()})


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
