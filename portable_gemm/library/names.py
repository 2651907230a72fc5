"""Types, layouts and op classes, to and from CUTLASS's strings."""

from dataclasses import dataclass
from typing import Any

from portable_gemm.description.elements import LAYOUTS, ElementType, parse_type
from portable_gemm.description.kernel import parse_op_class
from portable_gemm.description.values import parse_complex, parse_name
from portable_gemm.errors import ArgumentError


@dataclass(frozen=True, init=False, repr=False)
class NumericType:
    """`NumericType("cf16")`. Its `str` is CUTLASS's name for it."""

    _element: ElementType

    def __init__(self, name: Any) -> None:
        object.__setattr__(self, "_element", parse_type("a numeric type", name))

    def __str__(self) -> str:
        return self._element.name

    def __repr__(self) -> str:
        return f"NumericType({str(self)!r})"

    @property
    def bits(self) -> int:
        return self._element.bits

    @property
    def real(self) -> "NumericType":
        """The type of a complex type's parts, or else itself."""
        return NumericType(self._element.real)

    @property
    def is_complex(self) -> bool:
        return self._element.part is not None

    @property
    def is_float(self) -> bool:
        return self._element.is_float

    @property
    def is_integer(self) -> bool:
        return not self._element.is_float

    @property
    def is_signed(self) -> bool:
        return self._element.is_signed

    def parse(self, text: str) -> Any:
        """The nearest value of this type. A complex one is written `1.5-2i`, or `1.5+i-2`."""
        number = parse_complex(f"a {self} scalar", text)
        if self.is_complex:
            return complex(self.real._nearest(number.real), self.real._nearest(number.imag))
        if number.imag:
            raise ArgumentError(f"a {self} scalar must be real; got {text!r}")
        return self._nearest(number.real)

    def format(self, value: Any) -> str:
        """The shortest text that `parse` reads back as this value."""
        if self.is_complex:
            real, imaginary = (self.real.format(part) for part in (value.real, value.imag))
            return f"{real}{'' if imaginary.startswith('-') else '+'}{imaginary}i"
        nearest = self._nearest(value)
        if self.is_integer:
            return str(nearest)
        shortened = (float(f"{nearest:.{digits}g}") for digits in range(1, 18))
        fitting = (x for x in shortened if self._rounded(x) == nearest)
        return repr(next(fitting, nearest)).removesuffix(".0")

    def _rounded(self, number: float) -> float:
        return float(self._element.rounded(number))

    def _nearest(self, number: Any) -> Any:
        if self.is_float:
            if abs(self._rounded(number)) == float("inf") != abs(number):
                raise ArgumentError(f"{number} is too large for {self}")
            return self._rounded(number)
        least, most = self._element.limits
        if not least <= number <= most or number != int(number):
            raise ArgumentError(
                f"{self} holds the whole numbers from {least} to {most}; got {number}"
            )
        return int(number)


class Layout(str):
    """`Layout("ColumnMajor")`. It is the string that CUTLASS prints: `column`, `nk4`, `nhwc`."""

    __slots__ = ()

    def __new__(cls, name: str) -> "Layout":
        spellings = {
            (others[0] if interleave > 1 else own): (own.replace("_", ""), *others)
            for own, (_, interleave, others) in LAYOUTS.items()
        }
        tensors = {each: (f"tensor{each}",) for each in ("nchw", "nhwc")}
        return super().__new__(cls, parse_name("layout", name, spellings | tensors))


class OpClass(str):
    """`simt`, `tensorop` or `wmma`."""

    __slots__ = ()

    def __new__(cls, name: str) -> "OpClass":
        return super().__new__(cls, parse_op_class("op class", name))
