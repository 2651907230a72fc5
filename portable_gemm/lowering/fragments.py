"""Works out how a warp loads its operands from shared memory, for any lane layout.

A warp's fragment covers several instructions: a few steps along k, and all its tiles along m or n.
Each bit of a register's number then selects one coordinate bit, just as each bit of the lane does.
Two freedoms make the loads wide. The order of k is free, if A and B agree. So is the order of rows
or columns, if the epilogue follows it. Both are used to give a lane neighbouring elements.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from portable_gemm.description.codings import QUARTERS, STEP
from portable_gemm.description.elements import ElementType, Operand
from portable_gemm.description.fitting import multiplied_as
from portable_gemm.description.lanes import Bit, LaneLayout, bits, log2
from portable_gemm.description.schedule import LINE_BYTES, VECTOR_BYTES, Schedule
from portable_gemm.description.values import power_of_two_factor

MAX_STEPS = 4  # More would only cost registers.
BANK_BYTES = 4
CODED_FRAGMENT_K = 32  # Then even eight rows fill the widest matrix load.


@dataclass(frozen=True)
class Side:
    """Operand A or B, with `axis` standing for its m or n."""

    axis: str
    stored: ElementType  # In global memory.
    element: ElementType  # In shared memory.
    rounded: ElementType
    input: ElementType  # As the instruction takes it.
    k_major: bool
    tile: tuple[int, int]  # The block's extents along `axis` and k.
    warp: tuple[int, int]
    instruction: tuple[int, int]
    interleave: int
    conjugate: bool
    padding: int  # In bytes, after each row. If there is any, a tile is one panel.

    @property
    def inner_axis(self) -> str:
        return "k" if self.k_major else self.axis

    @property
    def inner(self) -> int:
        return self.tile[self.k_major]

    @property
    def outer(self) -> int:
        return self.tile[not self.k_major]

    @property
    def panel_bytes(self) -> int:
        """The widest panel in which a warp's k and a load's never carry into each other."""
        if self.padding:
            return self.inner * self.element.size + self.padding
        depth = self.warp[1]
        extent = depth if self.k_major and depth != power_of_two_factor(depth) else self.inner
        return min(LINE_BYTES, power_of_two_factor(extent) * self.element.size)

    @property
    def span(self) -> int:
        """How many of a warp's rows or columns one offset serves, with no carry within a panel.

        Narrower panels would need only one, but the copies to them would conflict on banks.
        """
        group = power_of_two_factor(self.warp[0])
        carries = not self.k_major and group * self.element.size < self.panel_bytes
        return group if carries and not self.padding else self.warp[0]

    @property
    def converts(self) -> bool:
        return self.conjugate or not self.element is self.rounded is self.input

    @property
    def bits_in_word(self) -> int:
        return log2(max(1, BANK_BYTES // self.element.size))


@dataclass(frozen=True)
class Loads:
    """How one side's fragment is loaded. All bits here are those of coordinates in memory."""

    layout: LaneLayout
    by_matrix: bool
    vector: int  # Elements that one load gives a lane.
    lane: tuple[Bit | None, ...]  # What each lane bit adds to the place that the lane names.
    load: tuple[Bit, ...]  # Likewise for the bits of the load's number.
    group: int  # Higher bits of that number count groups of this many rows or columns.
    loaded_at: tuple[int, ...]  # Where each bit of a register's number goes among those loaded.
    position: tuple[int, ...]  # Where each bit of the instructions' row or column goes.
    swizzle: dict[int, int]  # Bit of the outer coordinate: the bit of the offset that it flips.


def sides(schedule: Schedule) -> tuple[Side, Side]:
    kernel, instruction = schedule.kernel, schedule.instruction.in_units()

    def side(index: int, operand: Operand, taken: ElementType) -> Side:
        tile, warp, shape = (
            (extents[index], extents[2])
            for extents in (schedule.tile, schedule.warp, instruction.shape)
        )
        tile = tile[0], tile[1] * schedule.groups_along_k(index)
        rounded = multiplied_as(kernel, operand)
        taken = rounded if schedule.three_passes else taken  # It is split later.
        types = operand.type.stored, schedule.shared_type(operand), rounded, taken
        k_major = operand.row_major != bool(index)
        storage = operand.interleave, kernel.conjugate[index], schedule.row_padding
        return Side("mn"[index], *types, k_major, tile, warp, shape, *storage)

    return side(0, schedule.a, instruction.a_type), side(1, schedule.b, instruction.b_type)


def plan_loads(
    schedule: Schedule, fixed: tuple[int, dict[Bit, Bit]] | None = None
) -> tuple[int, Loads, Loads]:
    """(Instructions along k in one fragment, A's loads, B's loads).

    An operand that is in registers already has `fixed` that number, and the order of k.
    """
    a, b = sides(schedule)
    instruction = schedule.instruction.in_units()
    a_layout, b_layout = instruction.a, instruction.b
    assert a_layout and b_layout, "only the warp pipeline loads fragments"
    if instruction.is_opaque:
        return 1, _whole_tiles(a, a_layout), _whole_tiles(b, b_layout)
    has_matrix_loads = "load_matrix" in schedule.target.features
    a_by_matrix = has_matrix_loads and _suits_matrix_loads(a, a_layout)
    b_by_matrix = has_matrix_loads and _suits_matrix_loads(b, b_layout)

    k_order: dict[Bit, Bit] = {}
    steps = 1
    if schedule.streamed is not None:
        fixed = coded_order(schedule, schedule.streamed_layout)
    if fixed:
        steps, k_order = fixed
        if any(bit != moved for bit, moved in k_order.items()):
            a_by_matrix = b_by_matrix = False
    elif (a.k_major or b.k_major) and not (a_by_matrix or b_by_matrix):
        lead, layout = (a, a_layout) if a.k_major else (b, b_layout)
        held = 1 << sum(bit.axis == "k" for bit in layout.element)
        fill_a_vector = max(1, VECTOR_BYTES // (held * a.element.size))
        steps = min(fill_a_vector, MAX_STEPS, power_of_two_factor(a.warp[1] // a.instruction[1]))
        k_order = _registers_first(
            lead, _registers(lead, layout, steps), "k", steps * a.instruction[1]
        )
    n_order = _runs_first(b, schedule.direct_run) if schedule.direct_run else {}
    return (
        steps,
        _plan_side(a, a_layout, a_by_matrix, steps, k_order),
        _plan_side(b, b_layout, b_by_matrix, steps, k_order | n_order),
    )


def coded_order(schedule: Schedule, layout: LaneLayout) -> tuple[int, dict[Bit, Bit]]:
    """(Instructions in one fragment, the order of k in which lanes meet their quarters' codes)."""
    coding, k = schedule.codings[not schedule.swapped], schedule.instruction.shape[2]
    assert coding
    dealt = QUARTERS * coding.run
    extent = max(dealt, k, min(CODED_FRAGMENT_K, schedule.group or STEP))
    lanes = sorted(bit for bit in layout.lane if bit and bit.axis == "k")
    of_lanes, every = bits("k", dealt >> len(lanes), dealt), bits("k", 1, extent)
    named = [*lanes, *(bit for bit in every if bit not in lanes)]
    stored = [*of_lanes, *(bit for bit in every if bit not in of_lanes)]
    return extent // k, dict(zip(named, stored, strict=True))


def _whole_tiles(side: Side, layout: LaneLayout) -> Loads:
    """All lanes name the same place, and one load takes an instruction's whole operand."""
    in_order = tuple(range(len(layout.element)))
    return Loads(layout, False, layout.elements, (), (), side.instruction[0], in_order, (), {})


def _suits_matrix_loads(side: Side, layout: LaneLayout) -> bool:
    """A matrix load gives four neighbouring lanes a word each of one 16-byte row."""
    along_k = layout.element[: side.bits_in_word] + layout.lane[:2]
    return (
        along_k == bits("k", 1, VECTOR_BYTES // side.element.size)
        and layout.lane[2:] == bits(side.axis, 1, 8)
        and (side.k_major or side.element.size == 2)  # It can transpose 16-bit elements only.
    )


def _registers(side: Side, layout: LaneLayout, steps: int) -> tuple[Bit, ...]:
    mn, k = side.instruction
    group = power_of_two_factor(side.warp[0])
    return layout.element + bits("k", k, k * steps) + bits(side.axis, mn, group)


def _registers_first(
    side: Side, registers: Sequence[Bit], axis: str, extent: int
) -> dict[Bit, Bit]:
    """Reorders an axis so that a vector's worth of one lane's elements are neighbours."""
    first = [bit for bit in registers if bit.axis == axis][
        : log2(VECTOR_BYTES // side.element.size)
    ]
    return _order(first, bits(axis, 1, extent))


def _runs_first(b: Side, run: int) -> dict[Bit, Bit]:
    """Reorders n so that a lane's two sums from each of several tiles are neighbours."""
    first = [Bit("n", 0), *bits("n", b.instruction[0], b.instruction[0] * run // 2)]
    return _order(first, bits("n", 1, power_of_two_factor(b.warp[0])))


def _order(first: Sequence[Bit], every: Sequence[Bit]) -> dict[Bit, Bit]:
    order = [*first, *(bit for bit in every if bit not in first)]
    return dict(zip(order, every, strict=True))


def _plan_side(
    side: Side, layout: LaneLayout, by_matrix: bool, steps: int, order: dict[Bit, Bit]
) -> Loads:
    group = power_of_two_factor(side.warp[0])
    unordered = _registers(side, layout, steps)
    if not side.k_major and not by_matrix:
        order = order | _registers_first(side, unordered, side.axis, group)
    registers = [order.get(bit, bit) for bit in unordered]
    lane = [bit and order.get(bit, bit) for bit in layout.lane]

    widest = VECTOR_BYTES // side.element.size
    if by_matrix:
        vector = registers[: log2(widest)]
        rows = lane[2:] if side.k_major else [registers[0], *lane[:2]]
        lane = [*rows, *vector[side.bits_in_word :]]
    else:
        vector = _leading(bits(side.inner_axis, 1, widest), registers)
    load = [bit for bit in registers if bit not in vector]
    access_bytes = VECTOR_BYTES if by_matrix else side.element.size << len(vector)
    return Loads(
        layout=layout,
        by_matrix=by_matrix,
        vector=1 << len(vector),
        lane=tuple(lane),
        load=tuple(load),
        group=group,
        loaded_at=tuple((vector + load).index(bit) for bit in registers),
        position=tuple(order.get(bit, bit).place for bit in bits(side.axis, 1, group)),
        swizzle=_swizzle(side, lane[: log2(LINE_BYTES // max(access_bytes, BANK_BYTES))]),
    )


def _leading(wanted: Sequence[Bit], available: Sequence[Bit]) -> list[Bit]:
    missing = (index for index, bit in enumerate(wanted) if bit not in available)
    return list(wanted[: next(missing, len(wanted))])


def _swizzle(side: Side, served_together: Sequence[Bit | None]) -> dict[int, int]:
    """Sends lanes that are served together, and that lie in different lines, to other banks."""
    in_line = set()  # Bits of the offset that these lanes already differ in.
    across_lines = []
    for bit in filter(None, served_together):
        if bit.axis == side.inner_axis:
            in_line.add(bit.place + log2(side.element.size))
        elif side.panel_bytes << bit.place < LINE_BYTES:
            in_line.add(bit.place + log2(side.panel_bytes))
        else:
            across_lines.append(bit.place)
    free = [bit for bit in range(log2(VECTOR_BYTES), log2(LINE_BYTES)) if bit not in in_line]
    return dict(zip(across_lines, free, strict=False))
