"""Prints the traits of quantised operands: their codings, and how lanes reach their rows."""

from collections.abc import Sequence

from portable_gemm.description.codings import PARTS, QUARTERS, Coding
from portable_gemm.description.lanes import Bit, LaneLayout
from portable_gemm.description.schedule import Schedule
from portable_gemm.lowering.fragments import coded_order
from portable_gemm.lowering.indexing import coordinate, index_function, move_bits
from portable_gemm.lowering.members import constants, struct, types

_PLAIN = Coding("f16")


def coding_files(*codings: Coding | None) -> list[str]:
    """The device code that these are decoded by."""
    decoders = (each.codes.decoder for each in codings if each)
    return ["quantised_prelude", "codes", *dict.fromkeys(decoders)]


def coding_traits(operand: str, coding: Coding | None, table: str, is_decoded: bool = True) -> str:
    """`operand` is a or b. A decoder that looks codes up has its table at that offset."""
    own = coding or _PLAIN
    form = own.codes
    values = ", ".join(f"{float(value)}f" for value in form.values)
    looking_up = [
        f"static constexpr int TABLE = {table};",
        f"static PG_DEVICE Values<f32, 16> values() {{ return {{{values}}}; }}",
    ]
    getters = (
        f"static PG_DEVICE const Matrix& {part}(const Arguments& args) "
        f"{{ return args.{operand}{f'_{part}' * bool(coding)}; }}"
        for part in PARTS
    )
    return struct(
        "Coding",
        *[types(Decoder=f"{form.decoder.title().replace('_', '')}<Coding>")] * is_decoded,
        types(Scale=own.scale or "f32", Zero=form.zero_type),
        constants(BLOCK=own.block, BLOCK_ROWS=own.block_rows, RUN=own.run, ZERO=form.zero or 0),
        constants(HAS_SCALES=bool(own.scale), DIVIDES=own.divides, HAS_ZEROS=own.has_zeros),
        constants(HAS_TENSOR_SCALE=own.has_tensor_scale),
        *looking_up * (form.is_table and is_decoded),
        *getters,
    )


def scaling_members(schedule: Schedule, is_b: int) -> list[str]:
    """What device/tiles/scaling.h needs of an operand."""
    axis, is_streamed = "mn"[is_b], schedule.streamed == is_b
    table = f"OFFSET + {schedule.table_offsets[0]}"
    rows, own_row, row_of_sum = _own_rows(schedule.instruction.c.element, axis)
    return [
        coding_traits("ab"[is_b], schedule.codings[is_b], table, is_streamed),
        constants(IS_STREAMED=is_streamed),
        constants(TILE_ROWS=schedule.instruction.shape[is_b], ROWS_IN_SUMS=rows),
        index_function("own_row_in_sums", ["i"], own_row),
        index_function("row_of_sum", ["i"], row_of_sum),
    ]


def streaming_members(schedule: Schedule, layout: LaneLayout) -> list[str]:
    """What device/tiles/weights.h needs of its operand."""
    is_b = bool(schedule.streamed)
    axis, name, (_, order) = "mn"[is_b], "ab"[is_b], coded_order(schedule, layout)
    rows, own_row, element_row = _own_rows(layout.element, axis)
    along_k = sorted((bit.place, i) for i, bit in enumerate(layout.element) if bit.axis == "k")
    lanes = [bit and order.get(bit, bit) for bit in layout.lane]
    sharers = 1 << sum(bool(bit and bit.axis == "k") for bit in lanes)
    stride = f"args.{name}.strides.{'column' if is_b else 'row'}"
    return [
        f"// The instruction takes it as: {layout}",
        constants(ELEMENTS=layout.elements, OWN_ROWS=rows, QUARTERS=QUARTERS // sharers),
        index_function("lane_row", ["lane"], coordinate("lane", lanes, axis)),
        index_function("lane_k", ["lane"], coordinate("lane", lanes, "k")),
        index_function("own_row", ["i"], own_row),
        index_function("element_row", ["i"], element_row),
        index_function(
            "element_k", ["i"], move_bits("i", {i: j for j, (_, i) in enumerate(along_k)})
        ),
        f"static PG_DEVICE const Matrix& codes(const Arguments& args) {{ return args.{name}; }}",
        f"static PG_DEVICE s64 row_stride(const Arguments& args) {{ return {stride}; }}",
    ]


def _own_rows(element: Sequence[Bit], axis: str) -> tuple[int, list[str], list[str]]:
    """How many rows a lane's elements lie in, where each lies, and which one an element has."""
    places = [i for i, bit in enumerate(element) if bit.axis == axis]
    own_row = coordinate("i", [element[i] for i in places], axis)
    return 1 << len(places), own_row, move_bits("i", {i: j for j, i in enumerate(places)})
