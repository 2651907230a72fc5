"""Checks what a quantised matrix is made from."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from portable_gemm.arrays.code_values import BYTE_SCALES, rising_scales
from portable_gemm.arrays.kinds import known_kind
from portable_gemm.arrays.portable import (
    Array,
    adopted,
    constant,
    converted,
    library_of,
    looked_up,
    type_name,
    zeros,
)
from portable_gemm.description.codings import (
    SCALE_TYPES,
    CodeFormat,
)
from portable_gemm.description.elements import F32, S16, U8, ElementType
from portable_gemm.description.values import ceil_div, parse_count, split_counts
from portable_gemm.errors import ArgumentError, ArgumentTypeError


def as_matrices(name: str, array: Array) -> Array:
    if (array := adopted(name, array)).ndim < 2:
        raise ArgumentError(f"{name} must be (..., n, k); got the shape {tuple(array.shape)}")
    return array


def parse_block(block: Any, form: CodeFormat, shape: Sequence[int]) -> tuple[int, int]:
    """(rows, columns), each no larger than the matrix."""
    sizes = split_counts(form.block or max(1, shape[-1]) if block is None else block)
    if len(sizes) not in (1, 2):
        raise ArgumentError(f"block must be a length, or a pair (rows, columns); got {block!r}")
    rows, columns = [1, *(parse_count("block", size) for size in sizes)][-2:]
    return min(rows, max(1, shape[-2])), min(columns, max(1, shape[-1]))


def blocks_shape(shape: Sequence[int], block: tuple[int, int]) -> tuple[int, ...]:
    """An empty row still has a scale."""
    return *shape[:-2], ceil_div(shape[-2], block[0]), max(1, ceil_div(shape[-1], block[1]))


def _beside(name: str, array: Array, codes: Array) -> Array:
    array = adopted(name, array)
    kind, own = known_kind(array), known_kind(codes)
    if kind is not own or kind.device(array) != own.device(codes):
        raise ArgumentError(f"{name} must be of the codes' library, and on their device")
    return array


def for_blocks(name: str, array: Array, codes: Array, shape: tuple[int, ...]) -> Array:
    """Axes of one element may be left out, as checkpoints do."""
    array = _beside(name, array, codes)
    if [x for x in array.shape if x != 1] != [x for x in shape if x != 1]:
        raise ArgumentError(
            f"{name} has shape {tuple(array.shape)}; codes of shape {tuple(codes.shape)} need "
            f"one for each block: {shape}"
        )
    return array.reshape(shape)


def checked_codes(form: CodeFormat, codes: Array) -> Array:
    if form.native and form.native.is_float:
        if type_name(codes) != form.native.array_name:
            wanted = form.native.array_name
            raise ArgumentTypeError(f"codes are {type_name(codes)}; {form.name} needs {wanted}")
        return codes.view(library_of(codes).uint8)
    least = min(form.values) if form.zero is not None else 0
    _check_whole("codes", codes, int(least), int(least) + len(form.values) - 1)
    return converted(converted(codes, S16) & 255, U8) if least else converted(codes, U8)


def _check_whole(name: str, array: Array, least: int, most: int) -> None:
    kind = type_name(array)
    # A smaller float may be meant as a code's bits or as its value.
    if "int" not in kind and kind not in ("float16", "bfloat16", "float32", "float64"):
        raise ArgumentTypeError(f"{name} must be whole numbers, of an ordinary type; got {kind}")
    # PyTorch finds no extremes of its wider unsigned types.
    values = array if kind in ("int8", "uint8", "int32") else converted(array, F32)
    if "float" in kind and not bool((values == values.round()).all()):
        raise ArgumentError(f"{name} must be whole numbers; some of these {kind} are not")
    if 0 not in array.shape and not least <= (low := values.min().item()) <= most:
        raise ArgumentError(f"{name} go down to {low:g}; they must be from {least} to {most}")
    if 0 not in array.shape and (high := values.max().item()) > most:
        raise ArgumentError(f"{name} go up to {high:g}; they must be from {least} to {most}")


def checked_scales(form: CodeFormat, scales: Array) -> tuple[Array, ElementType]:
    """In the format's own type if that holds them exactly, and else in theirs."""
    name = type_name(scales)
    element = next((x for x in SCALE_TYPES.values() if x.array_name == name), F32)
    if "float" not in name:
        raise ArgumentTypeError(f"scales must be floats; got {name}")
    if element in BYTE_SCALES:
        return scales.view(library_of(scales).uint8), element
    if form.scale:
        values, sizes = converted(scales, F32), rising_scales(form.scale)
        below = library_of(values).searchsorted(constant(values, sizes[:-1]), values.reshape(-1))
        if bool((looked_up(sizes, below) == values.reshape(-1)).all()):
            return below.reshape(scales.shape), form.scale
    return scales, element


def checked_zeros(form: CodeFormat, given: Array, codes: Array, shape: tuple[int, ...]) -> Array:
    """None if they are all the usual one, which is quicker."""
    if given is None:
        return None
    if form.zero is None:
        raise ArgumentError(f"{form.name} has no zeros")
    given = for_blocks("zeros", given, codes, shape)
    _check_whole("zeros", given, int(min(form.values)), int(form.largest) + 1)
    given = converted(given, S16)
    return None if bool((given == form.zero).all()) else given


def checked_tensor_scale(given: Array, codes: Array) -> Array:
    if given is None:
        return None
    result = zeros(codes, F32, (*codes.shape[:-2], 1, 1))
    if isinstance(given, numbers.Real):
        if float(np.finfo(np.float32).max) < abs(given) < math.inf:  # type: ignore[operator]
            raise ArgumentError("tensor_scale is too large for f32")
        return result + float(given)
    if "float" not in type_name(given := _beside("tensor_scale", given, codes)):
        raise ArgumentTypeError(f"tensor_scale must be a number or floats; got {type_name(given)}")
    if math.prod(given.shape) == 1:
        return result + converted(given, F32).reshape(1, 1)
    return result + converted(for_blocks("tensor_scale", given, codes, tuple(result.shape)), F32)
