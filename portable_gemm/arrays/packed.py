"""Matrices of sub-byte types, and interleaved layouts: what no array library has a form for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from portable_gemm.arrays import dlpack
from portable_gemm.arrays.kinds import Form, Kind, Wrapper, kind_of, known_kind
from portable_gemm.arrays.portable import zeros
from portable_gemm.arrays.views import View
from portable_gemm.description.elements import F64, S8, U8, ElementType, Operand, parse_operand
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.values import round_up
from portable_gemm.errors import ArgumentError, ArgumentTypeError


class _PackedKind(Kind):
    def library(self, array: Any) -> Kind:
        return known_kind(array.data)

    def inspect(self, array: Any) -> tuple[int, Form]:
        pointer, signature = self.library(array).inspect(array.data)
        return pointer, (*signature, array.operand, array.shape)

    def view(self, name: str, array: Any) -> View:
        data = self.library(array).view(name, array.data)
        element, row_major, group = array.operand
        if group == 1:  # Kernels take a byte of a packed type as one element.
            shape, strides, groups = data.shape, data.strides, (1, 1)
        else:
            *batch_strides, between_groups, between_rows, _ = data.strides
            shape = array.shape if row_major else _swapped(array.shape)
            strides, groups = (*batch_strides, between_rows, between_groups // group), (1, group)
        if not row_major:
            shape, strides, groups = _swapped(shape), _swapped(strides), groups[::-1]
        return View(element.stored, shape, strides, data.misalignment, groups)

    def maker(self, view: View, device: int | None) -> Callable[[], tuple[Any, int]]:
        raise NotImplementedError("results are made by the library that holds the data")

    def converted(self, array: Any, element: ElementType) -> Any:
        raise ArgumentTypeError("a packed matrix cannot be a scalar")

    def needs_gradient(self, array: Any) -> bool:
        return self.library(array).needs_gradient(array.data)


@dataclass(frozen=True, eq=False)
class Packed(Wrapper):
    """`data` has the contiguous axis last, padded with zeros; `shape` is the matrix's own."""

    data: Any
    operand: Operand
    shape: tuple[int, ...]

    kind = _PackedKind()

    def __repr__(self) -> str:
        return f"Packed({str(self.operand)!r}, shape={self.shape})"


def pack(x: Any, form: str) -> Packed:
    """`x` as `form`, such as `s4:row`, `b1:column` or `s8:column_interleaved16`, on its device."""
    operand = parse_operand("the form", form)
    element, _, group = operand
    if (element.per_unit > 1) == (group > 1) or not element.array_name:
        raise ArgumentError(
            f"cannot pack as {operand}; accepted: s4, u4 or b1 by row or column, and any array's "
            "type in an interleaved layout"
        )
    x = x if kind_of(x) else dlpack.adopt("x", x)
    if isinstance(x, Wrapper) or len(x.shape) < 2:
        raise ArgumentError(f"x must be a matrix or a batch of them, not yet packed; got {x!r:.80}")
    type_name = str(getattr(x.dtype, "name", x.dtype)).removeprefix("torch.")
    if type_name != "bool":
        known_kind(x).view("x", x)  # It refuses an array with no memory.
    if element.is_float:
        if type_name != element.array_name:
            raise ArgumentTypeError(
                f"x has elements of type {type_name}; {operand} needs {element}"
            )
    elif "int" not in type_name and type_name != "bool":
        raise ArgumentTypeError(f"x has elements of type {type_name}; {operand} needs integers")
    elif 0 not in x.shape and (type_name != element.array_name or element.per_unit > 1):
        # PyTorch finds no extremes of its wider unsigned types.
        values = known_kind(x).converted(x, F64) if type_name in ("uint16", "uint32") else x
        (low, high), (least, most) = (int(values.min()), int(values.max())), element.limits
        if low < least or high > most:
            raise ArgumentError(f"x runs from {low} to {high}; {element} holds {least} to {most}")
    return packed_unchecked(x, operand)


def packed_unchecked(x: Any, operand: Operand) -> Packed:
    kind, (element, row_major, group) = known_kind(x), operand
    lines = kind.converted(x if row_major else x.swapaxes(-1, -2), element.stored)
    *outer, length = lines.shape
    multiple = group if group > 1 else VECTOR_BYTES * element.per_unit
    padded = zeros(x, element.stored, (*outer, round_up(length, multiple)))
    padded[..., :length] = lines
    if group > 1:
        grouped = padded.reshape(*outer, padded.shape[-1] // group, group).swapaxes(-2, -3)
        data = zeros(x, element.stored, tuple(grouped.shape))
        data[...] = grouped
    else:
        data = zeros(x, U8, (*outer, padded.shape[-1] // element.per_unit))
        for i in range(element.per_unit):
            data |= (padded[..., i :: element.per_unit] & 2**element.bits - 1) << i * element.bits
    return Packed(data, operand, tuple(x.shape))


def unpack(packed: Packed) -> Any:
    """The matrix as an ordinary array. s4 gives int8; u4 and b1 give uint8."""
    if not isinstance(packed, Packed):
        raise ArgumentTypeError(f"unpack takes what pack gives; got a {type(packed).__name__}")
    data, (element, row_major, group) = packed.data, packed.operand
    *outer, length = packed.shape if row_major else _swapped(packed.shape)
    if group > 1:
        grouped = data.swapaxes(-2, -3)
        # Reshaping alone may give a view.
        copy = zeros(data, element.stored, tuple(grouped.shape))
        copy[...] = grouped
        lines = copy.reshape(*outer, data.shape[-3] * group)
    else:
        wide = S8 if element.is_signed else U8
        lines = zeros(data, wide, (*outer, data.shape[-1] * element.per_unit))
        sign = -element.limits[0]
        for i in range(element.per_unit):
            bits = known_kind(data).converted(data >> i * element.bits & 2**element.bits - 1, wide)
            lines[..., i :: element.per_unit] = (bits ^ sign) - sign
    return lines[..., :length] if row_major else lines[..., :length].swapaxes(-1, -2)


def empty_packed(like: Any, operand: Operand, shape: tuple[int, ...]) -> Packed:
    if len(shape) < 2:
        raise ArgumentError("an interleaved result needs matrices for a and b, not vectors")
    return packed_unchecked(zeros(like, operand.type, shape), operand)


def refuse_packed(values: Iterable[Any]) -> None:
    if any(isinstance(value, Packed) for value in values):
        raise ArgumentTypeError(
            "packed matrices are for gemm alone, and not in a pair or an epilogue's inputs"
        )


def as_kernels_take(name: str, array: Any) -> Any:
    """Sub-byte operands must be packed along k, and only a, b and out may be packed at all."""
    if not isinstance(array, Packed) or name == "out":
        return array
    if name not in ("a", "b"):
        return unpack(array)
    if array.operand.interleave == 1 and array.operand.row_major != (name == "a"):
        return packed_unchecked(unpack(array), array.operand.transposed())
    return array


def _swapped(values: tuple[int, ...]) -> tuple[int, ...]:
    return (*values[:-2], values[-1], values[-2])
