"""Turns what a caller passes into arrays and scalars that a kernel can read as they are."""

from typing import Any

import numpy as np

from portable_gemm.arrays import dlpack
from portable_gemm.arrays.kinds import kind_of, known_kind
from portable_gemm.arrays.packed import as_kernels_take
from portable_gemm.arrays.views import dense_view
from portable_gemm.description.elements import ElementType
from portable_gemm.errors import ArgumentError, ArgumentTypeError


def view_of(name: str, array: Any) -> Any:
    """Its View, or None if it is no array."""
    kind = kind_of(array)
    return kind and kind.view(name, array)


def needs_gradient(values: Any) -> bool:
    return any((kind := kind_of(x)) and kind.needs_gradient(x) for x in values)


def plain_array(name: str, array: Any) -> Any:
    """An array of a known kind whose memory holds its values. It is a copy only if it must be."""
    given = array
    array = as_kernels_take(name, array) if kind_of(array) else dlpack.adopt(name, array)
    kind = known_kind(array)
    if name.startswith("out"):
        if not kind_of(given) and (dlpack.is_read_only(given) or not kind.is_writable(array)):
            raise ArgumentError(
                f"{name} is read-only. On the host, so is every array that comes through DLPack "
                "before its version 1.0, or into NumPy before 2.2.5."
            )
        if not kind.is_writable(array):
            raise ArgumentError(f"{name} is read-only")
    return array if kind.is_plain(array) else kind.made_plain(array)


def dense_copy(array: Any) -> Any:
    """Row-major, on the same device."""
    kind, view = known_kind(array), view_of("an array", array)
    copy, _ = kind.maker(dense_view(view.type, view.shape), kind.device(array))()
    copy[...] = array
    return copy


def returned(result: Any, first_operand: Any, out: Any) -> Any:
    """The result as the caller expects it: in `out`, or of the first operand's kind."""
    if out is None:
        return result if kind_of(first_operand) else dlpack.like(first_operand, result)
    own = out if kind_of(out) else dlpack.adopt("out", out)
    if not known_kind(own).is_plain(own):
        own[...] = result  # The kernel wrote to a plain copy.
    return out


def plain_scalar(name: str, value: Any, compute: ElementType) -> Any:
    """A Python number, or an array of the epilogue's type on the GPU."""
    if not kind_of(value) and (isinstance(value, np.generic) or not hasattr(value, "__dlpack__")):
        return as_number(name, value)
    array = plain_array(name, value)
    kind = known_kind(array)
    if any(extent != 1 for extent in array.shape):
        raise ArgumentError(
            f"{name} must be one number; got an array of shape {tuple(array.shape)}"
        )
    if kind.needs_gradient(array):
        raise ArgumentError(f"{name} needs a gradient, which gemm does not give; scale a instead")
    if kind.device(array) is None:
        return as_number(name, array.item())
    given = str(array.dtype).removeprefix("torch.")
    if given == compute.array_name:
        return array
    loses = ("complex" in given and not compute.part) or ("float" in given and not compute.is_float)
    if loses or not compute.array_name:
        raise ArgumentTypeError(f"{name} is a device scalar of {given}; it must be {compute}")
    return kind.converted(array, compute)


def as_number(name: str, value: Any, accepted: str = "a number or a device scalar") -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in (int, float, complex):
        return value
    if hasattr(value, "__index__"):
        return value.__index__() + 0  # Adding turns a bool into an int.
    if hasattr(value, "__float__"):
        return float(value)
    raise ArgumentTypeError(f"{name} must be {accepted}; got {value!r}")
