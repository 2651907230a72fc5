"""compressed-tensors: integers packed in words, 8-bit types as they are, and 4-bit floats."""

from functools import partial
from typing import Any

import torch

from portable_gemm.arrays.quantised import Quantized
from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.hf.readers.common import (
    WORDS,
    Block,
    Config,
    Reader,
    Weights,
    block_size,
    fields,
    from_unsigned,
    group_size,
    grouped,
    nibbles,
    read_bytes,
    read_nvfp4,
    scales_of,
    setting,
    sized,
    words_for,
)
from portable_gemm.frameworks.hf.stored import FLOATS, StoredLayer

_ZEROS = (*WORDS, torch.int8, torch.float8_e4m3fn)


def readers(config: Config) -> list[Reader]:
    if config.get("transform_config"):
        raise ArgumentError("the config has a transform_config, and rotations are not supported")
    setting(config.get("sparsity_config") or {}, "format", ("dense",), "dense")
    groups = [x for x in (config.get("config_groups") or {}).values() if isinstance(x, dict)]
    if not (schemes := [each for each in groups if each.get("weights")]):
        raise ArgumentError("none of the config's config_groups says how weights are quantised")
    return [
        _reader(each["weights"], each.get("format") or config.get("format")) for each in schemes
    ]


def _reader(weights: Config, format: str | None) -> Reader:
    read = _FORMATS[setting({"format": format}, "format", _FORMATS)]
    widths = (4, 8) if read is _read_words else (8,) if read is _read_bytes else (4,)
    bits = setting(weights, "num_bits", widths)
    return partial(_read, read, bits, _block(weights), weights.get("symmetric", True))


def _read(read: Any, bits: int, block: Block, is_symmetric: bool, layer: StoredLayer) -> Weights:
    """Older versions stored a symmetric layer's zeros too."""
    has_idle_zeros = is_symmetric and "weight_zero_point" in layer
    if has_idle_zeros and layer.take("weight_zero_point", _ZEROS).view(torch.uint8).any():
        raise ArgumentError("it has a weight_zero_point, but by the config it is symmetric")
    weights: Weights = read(bits, block, is_symmetric, layer)
    return weights


def _block(weights: Config) -> Block:
    usual = "group" if weights.get("group_size") else "tensor"
    strategies = ("tensor", "channel", "group", "tensor_group", "block")
    strategy = setting(weights, "strategy", strategies, usual)
    if strategy == "block":
        return block_size("block_structure", weights.get("block_structure"))
    columns = group_size(weights.get("group_size")) if strategy.endswith("group") else None
    return None if strategy == "tensor" else 1, columns


def _read_words(bits: int, block: Block, is_symmetric: bool, layer: StoredLayer) -> Weights:
    n, k, zeros = layer.n, layer.k, None
    sizes, (rows, groups) = sized(block, layer)
    codes = fields(layer.take("weight_packed", WORDS, (n, words_for(k, bits))), bits, k)
    scales = layer.take("weight_scale", FLOATS, (rows, groups))
    _check_shape(layer)
    if not is_symmetric:
        words = layer.take("weight_zero_point", WORDS, (words_for(rows, bits), groups))
        zeros = fields(words.T, bits, rows).T
    codes, order = grouped(layer, "weight_g_idx", codes, sizes[1])
    return Weights(from_unsigned(bits, codes, scales, zeros, sizes), order)


def _check_shape(layer: StoredLayer) -> None:
    """The packed words alone leave the number of inputs in doubt."""
    if "weight_shape" in layer:
        shape = layer.take("weight_shape", (torch.int64, torch.int32), (2,)).tolist()
        if shape != (wanted := [layer.n, layer.k]):
            raise ArgumentError(f"weight_shape is {shape}, but by the config it should be {wanted}")


def _read_bytes(_bits: int, block: Block, is_symmetric: bool, layer: StoredLayer) -> Weights:
    blocks = sized(block, layer)[1]
    zeros = None if is_symmetric else layer.take("weight_zero_point", (torch.int8,), blocks)
    return read_bytes(layer, "weight_scale", block, zeros)


def _read_nvfp4(_bits: int, block: Block, _is_symmetric: bool, layer: StoredLayer) -> Weights:
    divisor = layer.take("weight_global_scale", FLOATS, ())
    return read_nvfp4(layer, "weight_packed", block[1], 1 / divisor.float())


def _read_mxfp4(_bits: int, block: Block, _is_symmetric: bool, layer: StoredLayer) -> Weights:
    sizes, blocks = sized(block, layer)
    codes, scales = nibbles(layer, "weight_packed"), scales_of(layer, "weight_scale", blocks)
    return Weights(Quantized("mxfp4", codes, scales, block=sizes))


_FORMATS = {
    "pack-quantized": _read_words,
    **dict.fromkeys(("int-quantized", "float-quantized", "naive-quantized"), _read_bytes),
    "nvfp4-pack-quantized": _read_nvfp4,
    "mxfp4-pack-quantized": _read_mxfp4,
}
