"""Quantised matrices: what each format's codes stand for, and how a matrix of them is stored."""

import functools
import math
import re
from typing import NamedTuple

from portable_gemm.description.elements import (
    BF16,
    E4M3,
    E4M3_FNUZ,
    E5M2,
    E8M0,
    F16,
    F32,
    S8,
    S16,
    ElementType,
)
from portable_gemm.description.values import parse_name, round_up
from portable_gemm.errors import ArgumentError

STEP = 128  # Codes of a row that a warp takes at a time.
QUARTERS = 4  # So many lanes may share a row, each with a vector of every 64 bytes.
IN_ORDER = 16  # The run of codes that are bytes.
PARTS = ("scales", "zeros", "tensor_scale")  # The arrays that may go with the codes.
SCALE_TYPES = {each.name: each for each in (F32, F16, BF16, E4M3, E8M0)}


class CodeFormat(NamedTuple):
    name: str
    decoder: str  # A file in device/decoders/, and in CamelCase the template that it defines.
    values: tuple[float, ...]  # Of each code, read as an unsigned number.
    cost: float  # Instructions that a lane spends on a code.
    block: int = 0  # The usual one. 0 is a row.
    zero: int | None = None  # The usual one, if it has zeros.
    native: ElementType | None = None  # The type of an instruction that takes the codes as such.
    scale: ElementType | None = None  # The type that its scales are meant to have.

    @property
    def bits(self) -> int:
        return len(self.values).bit_length() - 1 if self.values else F16.bits

    @property
    def largest(self) -> float:
        return max(filter(math.isfinite, self.values))

    @property
    def zero_type(self) -> ElementType:
        """A zero may lie just past the largest code."""
        return S8 if self.bits < 8 else S16

    @property
    def instruction_types(self) -> tuple[ElementType, ...]:
        """Those whose instructions can take the codes with no decoding."""
        return (E4M3, E4M3_FNUZ) if self.native is E4M3 else (self.native,) if self.native else ()

    @property
    def is_table(self) -> bool:
        return self.decoder == "lookup"


def _floats(exponent_bits: int, mantissa_bits: int, *last: float) -> tuple[float, ...]:
    """A small float type's values. `last` take the place of its largest ones."""
    bias, one = 2 ** (exponent_bits - 1) - 1, 2**mantissa_bits
    fields = (divmod(code, one) for code in range(2**exponent_bits * one - len(last)))
    sizes = [*((bool(e) + m / one) * 2.0 ** (max(e, 1) - bias) for e, m in fields), *last]
    return (*sizes, *(-size for size in sizes))


# The quantiles that Dettmers and others give in "QLoRA" (2023), each rounded to f32.
_NF4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)
CODE_FORMATS = {
    each.name: each
    for each in (
        CodeFormat("int4", "int4", tuple(range(16)), 1.2, zero=8),
        CodeFormat("int8", "int8", (*range(128), *range(-128, 0)), 1.3, zero=0, native=S8),
        CodeFormat("fp8", "fp8_e4m3", _floats(4, 3, math.nan), 3, native=E4M3),
        CodeFormat(
            "fp8_e5m2", "fp8_e5m2", _floats(5, 2, math.inf, *[math.nan] * 3), 0.5, native=E5M2
        ),
        CodeFormat("mxfp4", "fp4_e2m1", _floats(2, 1), 2.4, block=32, scale=E8M0),
        CodeFormat("nvfp4", "fp4_e2m1", _floats(2, 1), 2.4, block=16, scale=E4M3),
        CodeFormat("nf4", "lookup", _NF4, 3.5, block=64),
    )
}
# Not a user's: an operand that is f16 already, and is still to be scaled or widened.
HALVES = CodeFormat("f16", "halves", (), 0)


def parse_format(what: str, value: object) -> CodeFormat:
    spellings = dict.fromkeys(CODE_FORMATS, ()) | {"fp8": ("fp8e4m3", *E4M3.spellings, "e4m3")}
    return CODE_FORMATS[parse_name(what, value, spellings | {"fp8_e5m2": ("e5m2",)})]


class Coding(NamedTuple):
    """All that a kernel's source depends on. A row is what the blocks' `block` runs along."""

    format: str
    scale: str = ""  # The scales' type, if there are any.
    block_rows: int = 1
    block: int = 0  # 0 is a whole row.
    has_zeros: bool = False
    has_tensor_scale: bool = False
    # A row is dealt out to the quarters in runs of so many codes.
    run: int = IN_ORDER
    divides: bool = False  # By its scales.

    def __str__(self) -> str:
        scales = f"{'divisors' if self.divides else 'scales'}={self.scale}"
        words = [self.format, *[scales, f"block={self.block_rows}x{self.block}"] * bool(self.scale)]
        words += ["zeros"] * self.has_zeros + ["tensor_scale"] * self.has_tensor_scale
        return " ".join([*words, *[f"run={self.run}"] * (self.codes.bits < 8)])

    @property
    def codes(self) -> CodeFormat:
        return CODE_FORMATS.get(self.format, HALVES)

    @property
    def group(self) -> int:
        """How many codes of a step share a scale, or 0 if all of a row do."""
        return self.block and math.gcd(self.block, STEP)

    def row_bytes(self, length: int) -> int:
        """Narrow codes come in whole steps, and the others in whole vectors."""
        bits = self.codes.bits
        return round_up(length, STEP) * bits // 8 if bits < 8 else round_up(length, 16)


_CODING = re.compile(
    r"(\w+)(?: (scales|divisors)=(\w+) block=([1-9][0-9]{0,8})x([0-9]{1,9}))?( zeros)?"
    r"( tensor_scale)?(?: run=([248]))?"
)


@functools.lru_cache(maxsize=256)
def read_coding(text: str) -> Coding:
    if match := _CODING.fullmatch(" ".join(text.lower().split())):
        name, use, scale, rows, block, zeros, tensor_scale, run = match.groups()
        blocks = scale or "", int(rows or 1), int(block or 0)
        coding = Coding(name, *blocks, bool(zeros), bool(tensor_scale), int(run or IN_ORDER))
        has_known_names = name == coding.codes.name and scale in (None, *SCALE_TYPES)
        has_its_zeros = not zeros or (scale and coding.codes.zero is not None)
        if has_known_names and has_its_zeros and bool(run) == (coding.codes.bits < 8):
            return coding._replace(divides=use == "divisors")
    raise ArgumentError(
        f"a coding is written as a plan's kernel has it, as in 'int4 scales=f32 block=1x128 zeros "
        f"run=2'; got {text!r}"
    )


def parse_coding(what: str, value: object) -> str:
    return str(read_coding(str(value)))


class Encoding(NamedTuple):
    """All about a quantised matrix but its arrays, which hold it as it was before any transpose."""

    coding: Coding
    length: int  # Of a row.
    is_transposed: bool = False
    fits_f16: bool = False  # Whether it is known that no value would overflow or vanish in f16.

    def shape_for(self, stored: tuple[int, ...]) -> tuple[int, ...]:
        """That of the matrix, from that of its codes."""
        *batch, rows, _ = stored
        return (*batch, self.length, rows) if self.is_transposed else (*batch, rows, self.length)

    def transposed(self) -> "Encoding":
        """Dynamo cannot read `_replace`."""
        return Encoding(self.coding, self.length, not self.is_transposed, self.fits_f16)
