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
    part: "ElementType | None" = None  # For a complex type, that of its two parts.

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_type, ("type", self.name)

    @functools.cached_property
    def size(self) -> int:
        """Bytes in one unit of storage, which for a packed type holds several values."""
        return max(1, self.bits // 8)

    @functools.cached_property
    def per_unit(self) -> int:
        return max(1, 8 // self.bits)

    @property
    def real(self) -> "ElementType":
        return self.part or self

    @property
    def is_signed(self) -> bool:
        return self.real.name[0] not in "ub" or self.is_float

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        bits = self.real.bits
        return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if self.is_signed else (0, 2**bits - 1)

    @property
    def is_float(self) -> bool:
        return self.mantissa_bits > 0

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        if not hasattr(np, self.array_name):
            import ml_dtypes  # Slow to import, and few types need it.

            scalar: type[np.generic] = getattr(ml_dtypes, self.array_name)
            return np.dtype(scalar)
        return np.dtype(self.array_name)

    def rounded(self, values: Any) -> Any:
        """The nearest values of this float type, ties to even, in float64 or complex128."""
        if self is TF32:
            fraction, exponent = np.frexp(F32.rounded(values))
            scale = 2.0 ** (self.mantissa_bits + 1)
            return np.ldexp(np.rint(fraction * scale) / scale, exponent)
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(self.dtype).astype(complex if self.part else float)

    @property
    def stored(self) -> "ElementType":
        """The type of the arrays that hold this one: f32 for tf32, else itself."""
        return F32 if self is TF32 else self


F16 = ElementType("f16", 16, "float16", ("half", "halft", "fp16"), mantissa_bits=10)
BF16 = ElementType("bf16", 16, "bfloat16", ("bfloat16t",), mantissa_bits=7)
TF32 = ElementType("tf32", 32, "float32", ("tfloat32", "tfloat32t"), mantissa_bits=10)
F32 = ElementType("f32", 32, "float32", ("float", "fp32", "single"), mantissa_bits=23)
F64 = ElementType("f64", 64, "float64", ("double", "fp64"), mantissa_bits=52)
S8, S16, S32, S64 = (
    ElementType(f"s{n}", n, f"int{n}", (f"i{n}", f"int{n}t", *["int"] * (n == 32)))
    for n in (8, 16, 32, 64)
)
U8, U16, U32, U64 = (ElementType(f"u{n}", n, f"uint{n}", (f"uint{n}t",)) for n in (8, 16, 32, 64))
# Packed types lie in arrays of bytes, lowest bits first.
S4 = ElementType("s4", 4, "uint8", ("i4", "int4", "int4bt"))
U4 = ElementType("u4", 4, "uint8", ("uint4", "uint4bt"))
B1 = ElementType("b1", 1, "uint8", ("bin1", "uint1bt"))
# The OCP's fp8 types, which are multiplied as codes, and its powers of two, which are only scales.
E4M3 = ElementType("e4m3", 8, "float8_e4m3fn", ("float8e4m3fn",), mantissa_bits=3)
E5M2 = ElementType("e5m2", 8, "float8_e5m2", ("float8e5m2",), mantissa_bits=2)
E8M0 = ElementType("e8m0", 8, "float8_e8m0fnu")
# What gfx942 has in e4m3's place. The same bits are worth half as much, and -0 is its only NaN.
E4M3_FNUZ = ElementType("e4m3fnuz", 8, "float8_e4m3fnuz", mantissa_bits=3)
FP8_TYPES = E4M3, E5M2

_REAL_TYPES = (F16, BF16, TF32, F32, F64, S8, U8, S16, U16, S32, U32, S64, U64, S4, U4, B1)
# Only two complex types have arrays of their own. The others exist in planar form alone.
COMPLEX_OF = {
    part: ElementType(
        f"c{part}",
        2 * part.bits,
        f"complex{2 * part.bits}" if part in (F32, F64) else "",
        mantissa_bits=part.mantissa_bits,
        part=part,
    )
    for part in _REAL_TYPES
    if part is not B1
}
CF32, CF64 = COMPLEX_OF[F32], COMPLEX_OF[F64]

TYPES = {x.name: x for x in (*_REAL_TYPES, *FP8_TYPES, E4M3_FNUZ, *COMPLEX_OF.values())}
OPERAND_TYPES = (*_REAL_TYPES, CF32, CF64)
BY_ARRAY_NAME = {
    x.array_name: x for x in (*OPERAND_TYPES, *FP8_TYPES) if x is not TF32 and x.per_unit == 1
}

_TYPE_SPELLINGS = {
    name: element.spellings + (element.array_name,) * (element in BY_ARRAY_NAME.values())
    for name, element in TYPES.items()
}
# Name: (whether neighbours in memory are neighbours in a row, the interleave, other spellings).
# A column-interleaved matrix is column-major in groups of columns, and row-major within a group.
LAYOUTS = {
    "row": (True, 1, ("rowmajor", "t")),
    "column": (False, 1, ("col", "columnmajor", "colmajor", "n")),
    **{
        f"{name}_interleaved{n}": (
            name == "column",
            n,
            (f"{letter}k{n}", *(f"{name}majorinterleaved{k}" for k in (n, f"k{n}", f"<{n}>"))),
        )
        for name, letter in (("row", "t"), ("column", "n"))
        for n in (4, 16)
    },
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
    row_major: bool  # Whether neighbours in memory are neighbours in a row.
    interleave: int = 1  # If more than 1, only this many are.

    def __str__(self) -> str:
        return f"{self.type}:{self.layout}"

    @property
    def layout(self) -> str:
        return next(name for name, (*form, _) in LAYOUTS.items() if tuple(form) == self[1:])

    def transposed(self) -> "Operand":
        return self._replace(row_major=not self.row_major)


def parse_operand(what: str, value: object) -> Operand:
    if isinstance(value, Operand):
        return value
    if not isinstance(value, str) or value.count(":") != 1:
        raise ArgumentTypeError(
            f"{what} must be a type and a layout, as in 'f16:row'; got {value!r}"
        )
    return _parse_operand(what, value)


@functools.lru_cache(maxsize=1024)
def _parse_operand(what: str, text: str) -> Operand:
    """Remembered, since choosing a kernel makes hundreds with the same operands."""
    element, layout = (part.strip() for part in text.split(":"))
    spellings = {name: others for name, (*_, others) in LAYOUTS.items()}
    row_major, interleave, _ = LAYOUTS[parse_name(f"layout for {what}", layout, spellings)]
    return Operand(parse_type(what, element), row_major, interleave)
