"""A multiply-add instruction as a row of data: shape, types, spelling and lane layouts."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from portable_gemm.description.documents import Section, parse_sections
from portable_gemm.description.elements import F16, ElementType, Operand, parse_type
from portable_gemm.description.kernel import parse_op_class, parse_pipeline
from portable_gemm.description.lanes import LaneLayout, bits, log2, parse_lane_layout
from portable_gemm.description.values import (
    parse_count,
    parse_list,
    parse_name,
    parse_number,
    parse_shape,
    parse_text,
    power_of_two_factor,
)
from portable_gemm.errors import ArgumentError

WARPGROUP_THREADS = 128

_KEYS = (
    *("name", "shape", "nominal_shape", "operands", "accumulator", "pipeline"),
    *("a", "b", "c", "builtins", "arguments", "trailing_zeros", "op_class", "tolerance"),
)
USUAL_ARGUMENTS = ("a", "b", "c")
_ARGUMENTS = (*USUAL_ARGUMENTS, "a_is_signed", "b_is_signed", "0", "1")
_C_NAMES = {"float": "f32", "double": "f64", "int": "s32", "unsigned": "u32", "long": "s64"}
_VECTOR = re.compile(r"(f16|bf16|f32|f64|[su](?:8|16|32|64))(?:x([1-9][0-9]?))?")


class Builtin(NamedTuple):
    """One spelling of an instruction as a compiler builtin, and the type of its A and B."""

    name: str
    operand: str

    @property
    def vector(self) -> tuple[ElementType, int]:
        """`f16x4` is four of f16."""
        if not (match := _VECTOR.fullmatch(_C_NAMES.get(self.operand, self.operand))):
            raise ArgumentError(
                f"operand must be a type or a vector, such as s32 or f16x4; got {self.operand!r}"
            )
        return parse_type("operand", match[1]), int(match[2] or 1)


@dataclass(frozen=True)
class Instruction:
    """A matrix instruction with no `builtins` is inline PTX, and `name` is its opcode."""

    name: str
    shape: tuple[int, int, int]
    a_type: ElementType
    b_type: ElementType
    accumulator: ElementType
    a: LaneLayout | None  # None where the instruction reads its operands from shared memory.
    b: LaneLayout | None
    c: LaneLayout
    op_class: str = "tensorop"
    pipeline: str = "warp"
    nominal_shape: tuple[int, int, int] | None = None  # The vendor's, if it differs from `shape`.
    builtins: tuple[Builtin, ...] = ()
    trailing_zeros: int = 0
    arguments: tuple[str, ...] = USUAL_ARGUMENTS
    tolerance: float = 0  # Its error, as a share of the sum of its terms' magnitudes.
    origin: str = field(default="", compare=False, repr=False)  # Its file and line.

    @property
    def is_opaque(self) -> bool:
        """PTX's wmma does not say which lane holds what. Its layouts here only count elements."""
        return self.op_class == "wmma"

    @property
    def is_fp8(self) -> bool:
        """Such an instruction may keep only 14 bits of a sum."""
        return self.a_type.is_float and self.a_type.bits == 8

    @property
    def has_known_lanes(self) -> bool:
        return self.a is not None and not self.is_opaque

    def in_units(self) -> "Instruction":
        """As device code sees it, where one element of a packed type is a byte of values."""
        (m, n, k), per_unit = self.shape, self.a_type.per_unit
        a, b = (layout and layout.in_units(per_unit) for layout in (self.a, self.b))
        return replace(self, shape=(m, n, k // per_unit), a=a, b=b)


def simt_instruction(
    wave_size: int,
    accumulator: ElementType,
    operand_types: tuple[ElementType, ElementType] | None = None,
    per_lane: tuple[int, int, int] = (1, 1, 1),
    name: str = "",
) -> Instruction:
    """A small product in every lane, seen as one larger product across the wave."""
    lane_m, lane_n, k = per_lane
    m, n = 8 * lane_m, wave_size // 8 * lane_n
    m_bits, n_bits, k_bits = bits("m", lane_m, m), bits("n", lane_n, n), bits("k", 1, k)
    own_m, own_n = bits("m", 1, lane_m), bits("n", 1, lane_n)
    a_type, b_type = operand_types or (accumulator, accumulator)
    return Instruction(
        name=f"simt_{name or accumulator}",
        shape=(m, n, k),
        a_type=a_type,
        b_type=b_type,
        accumulator=accumulator,
        a=LaneLayout((None,) * len(n_bits) + m_bits, k_bits + own_m),
        b=LaneLayout(n_bits + (None,) * len(m_bits), k_bits + own_n),
        c=LaneLayout(n_bits + m_bits, own_m + own_n),
        op_class="simt",
        nominal_shape=(lane_m, lane_n, min(k, 2)),
    )


def simt_instructions(
    wave_size: int, accumulator: ElementType, a: Operand, b: Operand, result: Operand
) -> list[Instruction]:
    """The forms for these matrices, best first."""
    if min(a.type.per_unit, b.type.per_unit) > 1:
        per_lane = 1, 1, a.type.per_unit
        return [simt_instruction(wave_size, accumulator, (a.type, b.type), per_lane, a.type.name)]
    scalar = simt_instruction(wave_size, accumulator)
    if accumulator is not F16:
        return [scalar]
    # f16 sums are made two at a time, paired along an axis whose neighbours arrive together.
    along_m, along_n, along_k = (
        simt_instruction(wave_size, F16, per_lane=per_lane, name=f"f16x2_along_{axis}")
        for axis, per_lane in (("m", (2, 1, 1)), ("n", (1, 2, 1)), ("k", (1, 1, 8)))
    )
    if b.row_major and (a.row_major or result.row_major):
        best = along_n
    else:
        best = along_k if a.row_major else along_m
    return [best, scalar, *(form for form in (along_m, along_n, along_k) if form is not best)]


def read_instructions(row: Section, wave_size: int) -> list[Instruction]:
    """The instructions of one row of a target file: one for each of its operand types."""
    row.allow_only(_KEYS)
    shape = m, n, k = row.read("shape", _parse_instruction_shape)
    pipeline = row.read("pipeline", parse_pipeline, "warp")
    op_class = row.read("op_class", parse_op_class, "tensorop")
    type_pairs = row.read("operands", _parse_type_pairs)
    if op_class == "wmma":
        return [_opaque_instruction(row, shape, *pair, wave_size) for pair in type_pairs]

    def layout(key: str, lanes: int, **extents: int) -> LaneLayout:
        result = row.read(key, parse_lane_layout)
        with row.blame(key):
            result.check(key, lanes, extents)
        return result

    in_registers = pipeline == "warp"
    a = layout("a", wave_size, m=m, k=k) if in_registers else None
    b = layout("b", wave_size, n=n, k=k) if in_registers else None
    c = layout("c", wave_size if in_registers else WARPGROUP_THREADS, m=m, n=n)
    for a_type, _ in type_pairs:
        packed = bits("k", 1, a_type.per_unit)
        with row.blame("a"):
            if any(each and each.element[: len(packed)] != packed for each in (a, b)):
                raise ArgumentError(
                    f"{a_type} needs elements that start with {len(packed)} bits of k"
                )
    with row.blame("c"):
        if None in c.lane:
            raise ArgumentError("c cannot ignore a lane bit")
    return [
        Instruction(
            name=_read_symbol(row, "name", a_type, b_type),
            shape=shape,
            a_type=a_type,
            b_type=b_type,
            accumulator=row.read("accumulator", parse_type),
            a=a,
            b=b,
            c=c,
            pipeline=pipeline,
            nominal_shape=row.read("nominal_shape", parse_shape, None),
            builtins=_read_builtins(row, a_type, b_type, a),
            arguments=row.read("arguments", _parse_arguments, USUAL_ARGUMENTS),
            op_class=op_class,
            tolerance=row.read("tolerance", _parse_tolerance, 0.0),
            origin=f"{row.path}:{row.line}",
            trailing_zeros=row.read("trailing_zeros", lambda w, v: parse_count(w, v, 0, 8), 0),
        )
        for a_type, b_type in type_pairs
    ]


def _opaque_instruction(
    row: Section,
    shape: tuple[int, int, int],
    a_type: ElementType,
    b_type: ElementType,
    lanes: int,
) -> Instruction:
    row.allow_only(["name", "shape", "operands", "accumulator", "op_class"])
    (m, n, k), name = shape, _read_symbol(row, "name", a_type, b_type)
    middle = f".sync.aligned.row.col.m{m}n{n}k{k}."
    with row.blame("name"):
        if not (name.startswith("wmma.mma.") and middle in name):
            raise ArgumentError(f"a wmma row is named as in PTX: wmma.mma{middle}TYPES")
    with row.blame("shape"):
        if m != n or m < 8 or lanes != 32:
            raise ArgumentError("a wmma row needs waves of 32, and an m and n of 8 or 16 alike")
    copies = 2 if a_type is F16 else 1  # As PTX has it, whatever the card needs.
    a, b, c = (
        LaneLayout((None,) * log2(lanes), bits(axis, 1, count // lanes))
        for axis, count in (("k", copies * m * k), ("k", copies * n * k), ("n", m * n))
    )
    types, origin = (a_type, b_type, row.read("accumulator", parse_type)), f"{row.path}:{row.line}"
    return Instruction(name, shape, *types, a, b, c, op_class="wmma", origin=origin)


def as_row(instruction: Instruction) -> dict[str, Any]:
    """The row of a target file that reads as this instruction."""
    types = dict.fromkeys((instruction.a_type.name, instruction.b_type.name))
    layouts = "" if instruction.is_opaque else "abc"
    row = {
        "name": instruction.name,
        "shape": list(instruction.shape),
        "nominal_shape": instruction.nominal_shape and list(instruction.nominal_shape),
        "operands": ["*".join(types)],
        "accumulator": instruction.accumulator.name,
        "pipeline": instruction.pipeline != "warp" and instruction.pipeline,
        **{key: (layout := getattr(instruction, key)) and str(layout) for key in layouts},
        "builtins": [builtin._asdict() for builtin in instruction.builtins],
        "trailing_zeros": instruction.trailing_zeros,
        "arguments": instruction.arguments != USUAL_ARGUMENTS and list(instruction.arguments),
        "op_class": instruction.op_class != "tensorop" and instruction.op_class,
        "tolerance": instruction.tolerance,
    }
    return {key: value for key, value in row.items() if value}


def _parse_instruction_shape(what: str, value: object) -> tuple[int, int, int]:
    shape = parse_shape(what, value, highest=256)
    if any(power_of_two_factor(extent) != extent for extent in shape):
        raise ArgumentError(f"an instruction's shape must be powers of two; got {shape}")
    return shape


def _parse_type_pairs(what: str, value: Any) -> list[tuple[ElementType, ElementType]]:
    """`[f16, s8*u8]`: A and B both f16, or A s8 and B u8."""
    pairs = [parse_text(what, item).partition("*") for item in parse_list(what, value)]
    return [(parse_type(what, a), parse_type(what, b or a)) for a, _, b in pairs]


def _parse_arguments(what: str, value: object) -> tuple[str, ...]:
    known = dict.fromkeys(_ARGUMENTS, ())
    names = tuple(parse_name("argument", item, known) for item in parse_list(what, value))
    if any(names.count(name) != 1 for name in USUAL_ARGUMENTS):
        raise ArgumentError(f"{what} must have each of a, b and c once; got {', '.join(names)}")
    return names


def _parse_tolerance(what: str, value: object) -> float:
    """A wider one would let a wrong lane layout pass."""
    if not 0 <= (tolerance := parse_number(what, value)) <= 0.01:
        raise ArgumentError(f"{what} must be from 0 to 0.01; got {value!r}")
    return tolerance


def _read_builtins(
    row: Section, a_type: ElementType, b_type: ElementType, a: LaneLayout | None
) -> tuple[Builtin, ...]:
    builtins = []
    for entry in row.read("builtins", parse_sections) if "builtins" in row else []:
        entry.allow_only(Builtin._fields)
        builtin = Builtin(*(_read_symbol(entry, key, a_type, b_type) for key in Builtin._fields))
        with entry.blame("operand"):
            element, count = builtin.vector
            if a and element.bits * count != a_type.bits * a.elements:
                raise ArgumentError(
                    f"the operand {builtin.operand} has {element.bits * count} bits, but by the "
                    f"layout a lane holds {a.elements} of {a_type}"
                )
        builtins.append(builtin)
    return tuple(builtins)


def _read_symbol(section: Section, key: str, a_type: ElementType, b_type: ElementType) -> str:
    """A name that goes into generated source, and so may hold nothing that could end it."""
    text = section.read(key, parse_text).lower()
    symbol = text.replace("{a}", a_type.name).replace("{b}", b_type.name)
    if not re.fullmatch(r"[a-z_](?:[a-z0-9_.]|\{n\})*", symbol):
        with section.blame(key):
            raise ArgumentError(f"{key} may hold only letters, digits, '_' and '.'; got {text!r}")
    return symbol
