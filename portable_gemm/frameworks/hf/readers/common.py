"""What the readers share: settings, packed fields, blocks of scales and scattered groups."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import torch

from portable_gemm.arrays.quantised import Quantized
from portable_gemm.description.values import ceil_div, parse_count
from portable_gemm.errors import ArgumentError, printable
from portable_gemm.frameworks.hf.stored import FLOATS, StoredLayer, Tensor

Config = Mapping[str, Any]
Block = tuple[int | None, int | None]  # Rows and columns. None spans the axis.
WORDS = (torch.int32,)
_BYTE_FORMATS = {torch.float8_e4m3fn: "fp8", torch.float8_e5m2: "fp8_e5m2", torch.int8: "int8"}
_EXPONENTS = (torch.uint8, getattr(torch, "float8_e8m0fnu", torch.uint8))  # PyTorch 2.7 added it.


class Weights(NamedTuple):
    matrix: Quantized
    order: Tensor = None  # Which input each of its columns takes, unless they are in order.


Reader = Callable[[StoredLayer], Weights]


def setting(config: Config, name: str, accepted: Collection[Any], default: Any = None) -> Any:
    value = default if config.get(name) is None else config[name]
    for each in accepted:
        if str(each).lower() == str(value).lower():
            return each
    listed = ", ".join(map(str, accepted))
    raise ArgumentError(f"the config's {name} is {printable(repr(value))}; supported: {listed}")


def group_size(value: Any) -> int | None:
    """None for a whole row."""
    return None if value in (None, -1) else parse_count("the config's group_size", value)


def block_size(name: str, value: Any) -> Block:
    if not isinstance(value, (list, tuple)) or len(value) != 2:
        raise ArgumentError(f"the config's {name} must be a pair; got {printable(repr(value))}")
    rows, columns = (parse_count(f"the config's {name}", each) for each in value)
    return rows, columns


def sized(block: Block, layer: StoredLayer) -> tuple[tuple[int, int], tuple[int, int]]:
    """The block in this layer, and how many there are along each axis. The last may be partial."""
    rows, columns = block[0] or layer.n, block[1] or layer.k
    return (rows, columns), (ceil_div(layer.n, rows), ceil_div(layer.k, columns))


def words_for(count: int, bits: int) -> int:
    return ceil_div(count * bits, 32)


def fields(packed: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` of each row, from the low bits up. Bytes take a quarter of words' room."""
    octets = packed.reshape(-1).contiguous().view(torch.uint8).reshape(len(packed), -1)
    if bits == 4:
        octets = torch.stack([octets & 15, octets >> 4], -1).flatten(1)
    return octets[:, :count]


def from_unsigned(bits: int, codes: Tensor, scales: Tensor, zeros: Tensor, block: Any) -> Quantized:
    """With no zeros, the middle code is zero. Our int8 is signed, so both move down for it."""
    if bits == 4:
        return Quantized("int4", codes, scales, zeros, block=block)
    zeros = None if zeros is None else zeros.to(torch.int16) - 128
    return Quantized("int8", (codes ^ 128).view(torch.int8), scales, zeros, block=block)


def scales_of(layer: StoredLayer, part: str, shape: tuple[int, int]) -> Tensor:
    """Floats, or else bytes that are the exponents of powers of two."""
    scales = layer.take(part, dict.fromkeys((*FLOATS, *_EXPONENTS)), shape)
    return scales if scales.dtype in FLOATS else powers_of_two(scales)


def powers_of_two(scales: Tensor) -> Tensor:
    powers = [*(2.0**power for power in range(-127, 128)), torch.nan]
    table = torch.tensor(powers, dtype=torch.float32, device=scales.device)
    return table[scales.view(torch.uint8).long()]


def read_bytes(layer: StoredLayer, scale_part: str, block: Block, zeros: Tensor = None) -> Weights:
    """A `weight` that is itself of an 8-bit type."""
    codes = layer.take("weight", _BYTE_FORMATS, (layer.n, layer.k))
    sizes, blocks = sized(block, layer)
    scales = scales_of(layer, scale_part, blocks)
    return Weights(Quantized(_BYTE_FORMATS[codes.dtype], codes, scales, zeros, block=sizes))


def read_nvfp4(layer: StoredLayer, codes_part: str, group: int | None, overall: Tensor) -> Weights:
    sizes, blocks = sized((1, group), layer)
    scales = layer.take("weight_scale", (torch.float8_e4m3fn,), blocks)
    codes = nibbles(layer, codes_part)
    return Weights(Quantized("nvfp4", codes, scales, block=sizes, tensor_scale=overall))


def nibbles(layer: StoredLayer, part: str) -> Tensor:
    return fields(layer.take(part, (torch.uint8,), (layer.n, ceil_div(layer.k, 2))), 4, layer.k)


def grouped(layer: StoredLayer, part: str, codes: Tensor, group: int) -> tuple[Tensor, Tensor]:
    """The codes with each group's columns together, and their order if that has changed.

    `part`, where there is one, holds each input's group.
    """
    if part not in layer:
        return codes, None
    groups = layer.take(part, (torch.int32, torch.int64), (layer.k,)).long()
    in_order = torch.arange(layer.k, device=groups.device) // group
    if torch.equal(groups, in_order):
        return codes, None
    order = groups.argsort(stable=True)
    if not torch.equal(groups[order], in_order):
        raise ArgumentError(f"{part} does not give each group {group} inputs, as the config has it")
    return codes[:, order], order
