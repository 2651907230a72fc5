"""`quantize`: each value goes to the nearest code, with the least scale that clips none."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from portable_gemm.arrays.code_inputs import as_matrices, blocks_shape, parse_block
from portable_gemm.arrays.code_values import (
    BYTE_SCALES,
    rising_scales,
)
from portable_gemm.arrays.kinds import known_kind
from portable_gemm.arrays.portable import (
    Array,
    constant,
    converted,
    library_of,
    looked_up,
    on_device_of,
    padded,
    type_name,
)
from portable_gemm.arrays.quantised import Quantized, assembled, measured
from portable_gemm.description.codings import CodeFormat, parse_format
from portable_gemm.description.elements import E4M3, E8M0, F32, S16, U8
from portable_gemm.description.values import parse_flag
from portable_gemm.errors import ArgumentError, ArgumentTypeError

_WITHIN_BLOCKS = (-3, -1)


def quantize(
    w: Array, format: str, *, block: int | Sequence[int] | None = None, symmetric: bool = True
) -> Quantized:
    """`w` is (..., n, k), as nn.Linear holds it. A block with a NaN or an infinity becomes NaN.

    `block` is a length along k, or a pair (rows, columns). docs/quantised.md has the formats.
    """
    form, w = parse_format("format", format), as_matrices("w", w)
    if "float" not in type_name(w):
        raise ArgumentTypeError(f"w must hold real floats; got {type_name(w)}")
    if not (symmetric := parse_flag("symmetric", symmetric)) and form.zero is None:
        raise ArgumentError(f"{form.name} has no zeros, so it is always symmetric")
    sizes = parse_block(block, form, w.shape)
    with on_device_of(w):
        q = _quantized(form, w, sizes, symmetric)
    # Activations are quantised to 8 bits on every step, which must not wait for the device.
    may_wait = not form.native or known_kind(w).device(w) is None
    return measured(q, None if may_wait else symmetric and type_name(w) == "float16")


def _quantized(form: CodeFormat, w: Array, block: tuple[int, int], symmetric: bool) -> Quantized:
    xp, (*batch, down, along) = library_of(w), blocks_shape(w.shape, block)
    whole = down * block[0], along * block[1]
    blocks = padded(w, F32, *whole).reshape(*batch, down, block[0], along, block[1])
    low = xp.amin(blocks, axis=_WITHIN_BLOCKS, keepdims=True).clip(None, 0)
    high = xp.amax(blocks, axis=_WITHIN_BLOCKS, keepdims=True).clip(0, None)
    steps, usual = len(form.values) - 1, form.zero or 0
    scales = (
        xp.maximum(high, -low) / (form.largest - usual) if symmetric else high / steps - low / steps
    )
    scales = scales + scales * 0  # An infinity becomes NaN.
    stored, scales, tensor_scale = _in_own_type(form, scales)
    divisors = xp.where(scales > 0, scales, scales * 0 + 1)
    zeros = None if symmetric else xp.nan_to_num(min(form.values) - (low / divisors).round())
    codes = _codes(form, xp.nan_to_num(blocks / divisors), usual if zeros is None else zeros)
    codes = codes.reshape(*batch, *whole)[..., : w.shape[-2], : w.shape[-1]]
    stored, zeros = (x if x is None else x.reshape(*batch, down, along) for x in (stored, zeros))
    return assembled(form, codes, block, (stored, form.scale or F32), zeros, tensor_scale)


def _in_own_type(form: CodeFormat, scales: Array) -> tuple[Array, Array, Array]:
    """What is stored, the scales that it gives, and any factor that each matrix needs for that."""
    if not form.scale:
        return scales, scales, None
    xp, values, tensor_scale = library_of(scales), BYTE_SCALES[form.scale], None
    sizes = rising_scales(form.scale)
    if form.scale is E4M3:  # Its range is narrow, so the largest scale is brought to its top.
        *batch, down, _, along, _ = scales.shape
        listed = padded(xp.nan_to_num(scales).reshape(*batch, down * along), F32, down * along + 1)
        tensor_scale = (xp.amax(listed, axis=-1) / sizes[-1]).clip(2.0**-126, None)[..., None, None]
        scales = scales / tensor_scale[..., None, None]
    flat = scales.reshape(-1)
    above = xp.searchsorted(constant(flat, sizes[:-1]), flat)
    nearest = above if form.scale is E8M0 else _nearest(sizes, flat)
    stored = xp.where(flat == flat, nearest, len(sizes)).reshape(scales.shape)
    scales = looked_up(values, stored)
    return (
        stored,
        scales if tensor_scale is None else scales * tensor_scale[..., None, None],
        tensor_scale,
    )


def _codes(form: CodeFormat, values: Array, zeros: Array) -> Array:
    if form.zero is None:
        return _nearest(form.values, values.reshape(-1)).reshape(values.shape)
    whole = (values.round() + zeros).clip(min(form.values), form.largest)
    return converted(converted(whole, S16) & 255, U8)


def _nearest(values: tuple[float, ...], wanted: Array) -> Array:
    """The codes of the nearest finite values."""
    codes, bounds = _ranked(values)
    return looked_up(codes, library_of(wanted).searchsorted(constant(wanted, bounds), wanted), U8)


@functools.cache
def _ranked(values: tuple[float, ...]) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The codes by their values, and the largest number for each but the last.

    A tie goes to the even code.
    """
    first = {x: code for code, x in reversed(list(enumerate(values))) if math.isfinite(x)}
    ranked = sorted(first.items())
    middles = np.array([(x + y) / 2 for (x, _), (y, _) in itertools.pairwise(ranked)], np.float32)
    codes = np.array([code for _, code in ranked])
    bounds = np.where(codes[:-1] % 2, np.nextafter(middles, np.float32("-inf")), middles)
    return tuple(codes.tolist()), tuple(bounds.tolist())
