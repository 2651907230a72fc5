"""The values that a quantised matrix's arrays stand for, worked out by their own library."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from portable_gemm.arrays import code_order
from portable_gemm.arrays.portable import (
    Array,
    converted,
    library_of,
    looked_up,
    padded,
    zeros,
)
from portable_gemm.description.codings import (
    CODE_FORMATS,
    SCALE_TYPES,
    Coding,
    Encoding,
)
from portable_gemm.description.elements import E4M3, E8M0, F16, F32, S64, U8, ElementType
from portable_gemm.description.values import ceil_div

# Scales of one byte are kept as such, since not every library has a type for them.
BYTE_SCALES = {
    E4M3: CODE_FORMATS["fp8"].values,
    E8M0: (*(2.0**power for power in range(-127, 128)), math.nan),
}
F16_RANGE = 2.0**-14, 65504.0  # Of its normal numbers.


@functools.cache
def rising_scales(element: ElementType) -> tuple[float, ...]:
    """The values of a byte type's first codes, up to its largest."""
    return tuple(itertools.takewhile(math.isfinite, BYTE_SCALES[element]))


def values_of(encoding: Encoding, arrays: Sequence[Array]) -> Array:
    """In f32, and not transposed."""
    (coding, length, *_), (data, scales, own_zeros, tensor_scale) = encoding, arrays
    values = looked_up(coding.codes.values, code_order.in_order(data, coding, length))
    spread = _spreader(values, coding)
    values -= (coding.codes.zero or 0) if own_zeros is None else spread(own_zeros)
    values *= spread(scale_values(coding, scales))
    if tensor_scale is not None:
        values *= tensor_scale
    return values


def _spreader(values: Array, coding: Coding) -> Callable[[Array], Array]:
    """A function that gives each element its block's value."""
    rows, length = values.shape[-2:]

    def spread(of_blocks: Array) -> Array:
        result = converted(of_blocks, F32)
        if result.shape[-2] > 1 and coding.block_rows > 1:
            result = result[..., _blocks_of(values, rows, coding.block_rows), :]
        return result[..., _blocks_of(values, length, coding.block)] if coding.block else result

    return spread


def _blocks_of(like: Array, count: int, block: int) -> Array:
    return ((zeros(like, S64, (count,)) + 1).cumsum(0) - 1) // block


def scale_values(coding: Coding, scales: Array) -> Array:
    values = BYTE_SCALES.get(SCALE_TYPES[coding.scale])
    return looked_up(values, scales) if values else converted(scales, F32)


def fits_f16(encoding: Encoding, arrays: Sequence[Array]) -> bool:
    """Whether no value overflows f16, and the largest in each row of a block is normal there."""
    (coding, length, *_), (data, stored, _, tensor_scale) = encoding, arrays
    form, blocks = coding.codes, ceil_div(length, coding.block) if coding.block else 1
    scales = abs(scale_values(coding, stored))[..., :blocks]
    scales = scales if tensor_scale is None else scales * abs(tensor_scale)
    if scales.shape[-2] > 1 and coding.block_rows > 1:
        scales = scales[..., _blocks_of(data, data.shape[-2], coding.block_rows), :]
    peaks = _least_peaks(data, coding, length, blocks)
    is_fine = (scales * peaks >= F16_RANGE[0]) | (scales == 0) | (peaks == 0)
    if form.zero is not None:  # A whole multiple of a subnormal is exact, or else normal.
        is_fine |= converted(converted(scales, F16), F32) == scales
    farthest = form.largest if form.zero is None else len(form.values)
    return bool((is_fine & (scales * farthest <= F16_RANGE[1])).all())


def _least_peaks(data: Array, coding: Coding, length: int, blocks: int) -> Array:
    """For each row of a block: no more than its largest magnitude, unless that is 0.

    Only bytes span so wide a range that they are worth looking at.
    """
    form, block = coding.codes, coding.block or max(1, length)
    if form.bits < 8 or coding.has_zeros:
        return min(abs(value - (form.zero or 0)) or math.inf for value in form.values)
    xp, codes = library_of(data), data[..., :length]
    sizes = codes & 127 if form.zero is None else xp.minimum(codes, 0 - codes)
    in_blocks = padded(sizes, U8, blocks * block).reshape(*data.shape[:-1], blocks, block)
    return abs(looked_up(form.values, xp.amax(in_blocks, axis=-1)))
