"""Draws the quantised operands of a case, each beside the values that it stands for."""

from typing import Any

import numpy as np

from portable_gemm.arrays.code_inputs import blocks_shape
from portable_gemm.arrays.code_values import (
    BYTE_SCALES,
    rising_scales,
)
from portable_gemm.arrays.quantised import Quantized, in_coding
from portable_gemm.description.codings import CODE_FORMATS, HALVES, SCALE_TYPES, Coding
from portable_gemm.description.elements import ElementType
from portable_gemm.description.kernel import Kernel, codings
from portable_gemm.description.schedule import Schedule
from portable_gemm.errors import ArgumentError

Array = np.ndarray[Any, Any]
WHOLE_LIMIT = 8
FP8_SUM_ERROR = 2.0**-9  # An instruction may cut each of its terms to 14 bits of the largest.


def draw_operands(
    kernel: Kernel, inputs: dict[str, Any], random: np.random.Generator, whole: bool
) -> dict[str, Any]:
    """`a` and `b` become values in float64, and `coded a` and `coded b` what stands for them."""
    drawn = dict(inputs)
    for name, coding in zip("ab", codings(kernel), strict=True):
        if coding:
            rows = inputs[name] if name == "a" else inputs[name].swapaxes(-1, -2)
            q, values = _drawn(coding, rows.shape, random, whole)
            drawn[f"coded {name}"] = q if name == "a" else q.T
            drawn[name] = values if name == "a" else values.swapaxes(-1, -2)
    return drawn


def further_error(schedule: Schedule, whole: bool) -> float:
    """Beyond that of sums in f32, as a share of their terms' magnitudes."""
    if any(each and each.codes.is_table for each in schedule.codings):
        return 2.0**-schedule.instruction.a_type.mantissa_bits
    return FP8_SUM_ERROR * (schedule.instruction.is_fp8 and not whole)


def _drawn(
    coding: Coding, shape: tuple[int, ...], random: Any, whole: bool
) -> tuple[Quantized, Array]:
    if not coding.scale or coding.divides:
        raise ArgumentError(f"a case's codings must have scales; got '{coding}'")
    form = CODE_FORMATS["fp8"] if coding.codes is HALVES else coding.codes
    table, block = np.array(form.values, float), (coding.block_rows, coding.block or shape[-1] or 1)
    # None is subnormal in f16, and on whole numbers every sum must be exact.
    usable = np.isfinite(table) & ((table == 0) | (abs(table) >= 2**-14))
    if whole and form.bits == 8:
        usable &= (abs(table) <= WHOLE_LIMIT) & (table == table.round())
    choices, per_block = np.flatnonzero(usable).astype(np.uint8), blocks_shape(shape, block)
    codes = random.choice(choices, shape)
    zeros = table[random.choice(choices, per_block)] if coding.has_zeros else None
    stored, scales = _scales(SCALE_TYPES[coding.scale], per_block, random, whole)
    factor = np.full((*shape[:-2], 1, 1), 0.25 if whole else 0.3, np.float32)

    def spread(of_blocks: Array) -> Array:
        return of_blocks.repeat(block[0], -2).repeat(block[1], -1)[..., : shape[-2], : shape[-1]]

    offsets = (form.zero or 0) if zeros is None else spread(zeros)
    values = (table[codes] - offsets) * spread(scales)
    tensor_scale = factor if coding.has_tensor_scale else None
    q = in_coding(coding._replace(format=form.name), codes, stored, zeros, tensor_scale)
    return q, values * factor if coding.has_tensor_scale else values


def _scales(element: ElementType, shape: Any, random: Any, whole: bool) -> tuple[Array, Array]:
    """As they are stored, and their values."""
    sizes = 2.0 ** (random.integers(-1, 2, shape) if whole else random.uniform(-5, 1, shape))
    if element in BYTE_SCALES:
        stored = np.searchsorted(rising_scales(element), sizes)
        return stored, np.array(BYTE_SCALES[element])[stored]
    stored = (sizes * random.choice([-1, 1], shape)).astype(element.dtype)
    return stored, stored.astype(float)
