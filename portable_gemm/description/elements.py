"""Element types, and an operand's type with its layout."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.description.values import parse_name
from portable_gemm.errors import ArgumentTypeError


@dataclass(frozen=True, eq=False)
class ElementType:
    """There is one instance for each type. `name` is also its name in device source."""

    name: str
    bits: int
    array_name: str  # What NumPy, CuPy and PyTorch call the type that holds it.
    spellings: tuple[str, ...] = ()
    mantissa_bits: int = 0  # Stored ones; 0 for an integer.

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_type, ("type", self.name)

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        return self.mantissa_bits > 0

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        if not hasattr(np, self.array_name):
            import ml_dtypes  # Slow to import, and only bf16 needs it.

            scalar: type[np.generic] = getattr(ml_dtypes, self.array_name)
            return np.dtype(scalar)
        return np.dtype(self.array_name)

    @property
    def stored(self) -> "ElementType":
        """The type of the arrays that hold this one: f32 for tf32, else itself."""
        return BY_ARRAY_NAME[self.array_name]


F16 = ElementType("f16", 16, "float16", ("half", "halft", "fp16"), mantissa_bits=10)
BF16 = ElementType("bf16", 16, "bfloat16", ("bfloat16t",), mantissa_bits=7)
TF32 = ElementType("tf32", 32, "float32", ("tfloat32", "tfloat32t"), mantissa_bits=10)
F32 = ElementType("f32", 32, "float32", ("float", "fp32", "single"), mantissa_bits=23)
S8 = ElementType("s8", 8, "int8", ("i8", "int8t"))
U8 = ElementType("u8", 8, "uint8", ("uint8t",))
S32 = ElementType("s32", 32, "int32", ("i32", "int", "int32t"))

TYPES = {element.name: element for element in (F16, BF16, TF32, F32, S8, U8, S32)}
BY_ARRAY_NAME = {element.array_name: element for element in TYPES.values() if element is not TF32}
OPERAND_TYPES = (F16, BF16, TF32, F32, S8, U8)

_TYPE_SPELLINGS = {
    name: element.spellings + ((element.array_name,) if element.stored is element else ())
    for name, element in TYPES.items()
}
_LAYOUT_SPELLINGS = {
    "row": ("rowmajor", "t"),
    "column": ("col", "columnmajor", "colmajor", "n"),
}


def parse_type(what: str, value: Any) -> ElementType:
    """A type from its name, or from a NumPy, CuPy or PyTorch dtype."""
    if isinstance(value, ElementType):
        return value
    if isinstance(value, (np.dtype, type)):
        value = np.dtype(value).name
    name = str(value).removeprefix("torch.")
    return TYPES[parse_name(f"type for {what}", name, _TYPE_SPELLINGS)]


class Operand(NamedTuple):
    """A matrix's element type and layout, written `f16:row`."""

    type: ElementType
    row_major: bool

    def __str__(self) -> str:
        return f"{self.type}:{'row' if self.row_major else 'column'}"

    def transposed(self) -> "Operand":
        return Operand(self.type, not self.row_major)


def parse_operand(what: str, value: object) -> Operand:
    if isinstance(value, Operand):
        return value
    if not isinstance(value, str) or value.count(":") != 1:
        raise ArgumentTypeError(
            f"{what} must be a type and a layout, as in 'f16:row'; got {value!r}"
        )
    element, layout = (part.strip() for part in value.split(":"))
    row_major = parse_name(f"layout for {what}", layout, _LAYOUT_SPELLINGS) == "row"
    return Operand(parse_type(what, element), row_major)
