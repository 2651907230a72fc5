"""bitsandbytes' NF4, whose codes and blocks run on from one row into the next."""

import json
import math
from typing import Any

import torch

from portable_gemm.arrays.quantised import Quantized
from portable_gemm.description.codings import CODE_FORMATS
from portable_gemm.description.values import ceil_div, parse_count, parse_number
from portable_gemm.errors import ArgumentError, printable
from portable_gemm.frameworks.hf.readers.common import Config, Reader, Weights, setting
from portable_gemm.frameworks.hf.stored import FLOATS, StoredLayer, Tensor

_STATE = "weight.quant_state.bitsandbytes__nf4"
_BYTES, _F32 = (torch.uint8,), (torch.float32,)


def readers(config: Config) -> list[Reader]:
    setting(config, "load_in_8bit", (False,), False)
    setting(config, "bnb_4bit_quant_type", ("nf4",), "fp4")
    return [_read]


def _read(layer: StoredLayer) -> Weights:
    n, k, state = layer.n, layer.k, _state(layer)
    table = layer.take("weight.quant_map", _F32, (16,))
    if not torch.allclose(table, table.new_tensor(CODE_FORMATS["nf4"].values), 0, 1e-6):
        raise ArgumentError("weight.quant_map is not NF4's")
    length = parse_count("its blocksize", state.get("blocksize"))
    scales = _scales(layer, state, ceil_div(n * k, length))
    block = math.gcd(length, k)  # No part of this length lies in two rows, or in two blocks.
    scales = scales[torch.arange(0, n * k, block, device=scales.device) // length]
    return Weights(Quantized("nf4", _codes(layer), scales.reshape(n, -1), block=block))


def _state(layer: StoredLayer) -> dict[str, Any]:
    text = bytes(layer.take(_STATE, _BYTES).tolist())
    try:
        state = dict(json.loads(text))
    except (TypeError, ValueError):
        raise ArgumentError(f"{_STATE} is not the JSON that it should be") from None
    if state.get("shape") != (wanted := [layer.n, layer.k]):
        shape = printable(str(state.get("shape")))
        raise ArgumentError(f"its shape is {shape}, but by the config it should be {wanted}")
    return state


def _codes(layer: StoredLayer) -> Tensor:
    """The bytes may be stored as floats, which lets a trainer shard them with other weights."""
    octets, count = layer.take("weight", (*_BYTES, *FLOATS)).view(torch.uint8), layer.n * layer.k
    if len(octets) != ceil_div(count, 2):
        raise ArgumentError(f"weight has {len(octets):,} bytes, for {count:,} codes of 4 bits")
    return torch.stack([octets >> 4, octets & 15], -1).flatten()[:count].reshape(layer.n, layer.k)


def _scales(layer: StoredLayer, state: dict[str, Any], count: int) -> Tensor:
    """They may be quantised in turn."""
    if "weight.nested_absmax" not in layer:
        return layer.take("weight.absmax", _F32, (count,))
    length = parse_count("its nested_blocksize", state.get("nested_blocksize", 256))
    codes = layer.take("weight.absmax", _BYTES, (count,)).long()
    values = layer.take("weight.nested_quant_map", _F32, (256,))[codes]
    factors = layer.take("weight.nested_absmax", _F32, (ceil_div(count, length),))
    offset = parse_number("its nested_offset", state.get("nested_offset"))
    return values * factors[torch.arange(count, device=codes.device) // length] + offset
