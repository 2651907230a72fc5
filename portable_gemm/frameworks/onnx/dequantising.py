"""What a DequantizeLinear node would give, as a Quantized."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from portable_gemm.arrays.quantised import Quantized
from portable_gemm.description.values import ceil_div
from portable_gemm.frameworks.onnx.tensors import (
    FLOATS,
    Array,
    MisfitError,
    shaped,
    signed,
    typed,
)

# By the codes' type. Others have no format, and are left to ONNX Runtime to dequantise.
_FORMATS = {
    **dict.fromkeys(("int4", "uint4", "int2", "uint2"), "int4"),
    **dict.fromkeys(("int8", "uint8"), "int8"),
    "float8_e4m3fn": "fp8",
    "float8_e5m2": "fp8_e5m2",
}


def as_quantized(
    given: Mapping[str, Any], k_axis: int, x: Array, scale: Any, zero: Any = None
) -> Quantized | None:
    """From a node's attributes and inputs, stored along `k_axis`, which is -1 or -2."""
    name = _FORMATS.get(x.dtype.name)
    if not name or x.ndim < 2 or not x.size:
        return None
    typed("x_scale", scale, *FLOATS, "float8_e8m0fnu")
    zero = np.zeros(scale.shape, x.dtype) if zero is None else zero
    if (typed("x_zero_point", zero, x.dtype.name).size, scale.size) != (1, 1):
        shaped("x_zero_point", zero, f"x_scale of shape {scale.shape}", scale.shape)
    block = _block(given, x.shape, scale)
    parts = [_recoded(x), *(_for_blocks(y, x.shape, block) for y in (scale, _recoded(zero)))]
    if name.startswith("fp8") and parts.pop().astype(np.float32).any():
        return None
    if k_axis == -1:
        return Quantized(name, *parts, block=block[-2:])
    return Quantized(name, *(each.swapaxes(-1, -2) for each in parts), block=block[:-3:-1]).T


def _block(given: Mapping[str, Any], shape: tuple[int, ...], scale: Array) -> list[int]:
    """How many codes share a scale, along each axis."""
    axis, size = given.get("axis", 1), given.get("block_size", 0)
    if scale.size == 1 and (not size or scale.ndim < 2):
        return list(shape)
    if not -len(shape) <= axis < len(shape) or size < 0:
        raise MisfitError(f"axis={axis} and block_size={size} do not suit x of shape {shape}")
    block = [1] * len(shape) if size else list(shape)
    block[axis] = size or 1
    why = f"x of shape {shape}, axis={axis} and block_size={size}"
    shaped("x_scale", scale, why, list(map(ceil_div, shape, block)) if size else [shape[axis]])
    return block


def _for_blocks(values: Array, shape: tuple[int, ...], block: list[int]) -> Array:
    """A Quantized has no blocks across matrices, so each of a batch gets its own."""
    values = values.reshape(list(map(ceil_div, shape, block)))
    for axis, (length, size) in enumerate(zip(shape[:-2], block, strict=False)):
        values = values.take(np.arange(length) // size, axis)
    return values


def _recoded(codes: Array) -> Array:
    """Within the format's range. Zeros move as codes do, so differences stay."""
    if codes.dtype.name in ("int4", "int2"):
        return codes.astype(np.int8) + np.int8(8)
    return codes.astype(np.int8) if codes.dtype.name in ("uint4", "uint2") else signed(codes)
