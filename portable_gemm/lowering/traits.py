"""Prints the structs of types, constants and index functions that the tile templates take."""

from collections.abc import Sequence

from portable_gemm.description.elements import ElementType
from portable_gemm.description.instruction import WARPGROUP_THREADS, Instruction
from portable_gemm.description.kernel import SPLIT_K_MODES
from portable_gemm.description.schedule import STORE_BUFFERS, STORE_ROWS, Schedule
from portable_gemm.description.values import power_of_two_factor
from portable_gemm.lowering.coded_registers import blocks_by_registers
from portable_gemm.lowering.codings import scaling_members, streaming_members
from portable_gemm.lowering.fragments import Loads, Side, plan_loads, sides
from portable_gemm.lowering.indexing import coordinate, index_function, move_bits, permutation
from portable_gemm.lowering.members import constants, struct, types
from portable_gemm.lowering.wmma import wmma_load, wmma_wrappers
from portable_gemm.lowering.wrappers import (
    device_name,
    sum_registers,
    warp_wrapper,
    warpgroup_wrapper,
)

MAX_UNROLLED_BYTES = 8192  # Of sums that one lane updates in a tile of k.
MAX_HELD_BYTES = 640  # Of sums and copies, that one lane can keep through the whole main loop.
CROWDING_BYTES = 512  # Of sums in one lane.


def stored_name(element: ElementType, has_two_planes: bool) -> str:
    return f"TwoPlanes<{element}>" if has_two_planes else device_name(element)


def total_name(schedule: Schedule) -> str:
    """What the epilogue is handed for each element."""
    sums = device_name(schedule.sums)
    return sums if schedule.planes == 1 else f"{'Complex' if schedule.planar else 'Pair'}<{sums}>"


def product_traits(
    schedule: Schedule, name: str = "Product", offset: int = 0, cut: str = ""
) -> str:
    """Its shared memory starts at `offset`, a multiple of 1,024 bytes."""
    kernel = schedule.kernel
    split_k = (kernel.split_k_mode or SPLIT_K_MODES[0]).upper()
    return struct(
        name,
        types(Total=total_name(schedule)),
        constants(THREADS=schedule.threads, PLANES=schedule.planes),
        _shape("TILE_", schedule.tile),
        _shape("WARP_", schedule.warp),
        _shape("WARPS_", schedule.warps),
        _shape("CLUSTER_", kernel.cluster),
        constants(OFFSET=offset, STAGES=kernel.stages, STAGE_BYTES=schedule.stage_bytes),
        constants(THREE_PASSES=schedule.three_passes),
        f"static constexpr SplitK SPLIT_K = {split_k};",
        f"static constexpr Cut CUT = {f'ALONG_{cut.upper()}' if cut else 'WHOLE'};",
        *(
            _specialised_members(schedule)
            if schedule.specialised
            else _warp_members(schedule, name)
        ),
        *_coded_members(schedule, name),
    )


def inner_product_traits(
    schedule: Schedule, starts: Sequence[int], planned: tuple[int, Loads, Loads], multiply: str
) -> list[str]:
    """For one of a kernel's several products, which has no loop or ending of its own."""
    steps, *loads = planned
    stays_rolled = schedule.instruction.op_class == "simt" or schedule.is_bulky
    return [
        types(Total=total_name(schedule)),
        constants(THREADS=schedule.threads, PLANES=1),
        _shape("TILE_", schedule.tile),
        _shape("WARP_", schedule.warp),
        _shape("WARPS_", schedule.warps),
        constants(THREE_PASSES=False, STAYS_ROLLED=stays_rolled),
        instruction_traits(schedule.instruction, multiply),
        *(
            _operand_traits(schedule, side, *_warp_operand(schedule, side, x, steps), start=str(at))
            for side, x, at in zip(sides(schedule), loads, starts, strict=True)
        ),
    ]


def inner_group_traits(
    schedule: Schedule, consumers: int, starts: Sequence[int], has_a_in_registers: bool
) -> list[str]:
    """Likewise in the specialised pipeline, from one consumer's schedule. Only B has stages."""
    return [
        types(Total=total_name(schedule)),
        constants(THREADS=(consumers + 1) * WARPGROUP_THREADS, PLANES=1),
        _shape("TILE_", (consumers * schedule.tile[0], *schedule.tile[1:])),
        _shape("WARP_", schedule.warp),
        _shape("WARPS_", (consumers, 1, 1)),
        _shape("CLUSTER_", (1, 1)),
        constants(OFFSET=0, STAGES=schedule.kernel.stages, STAGE_BYTES=schedule.tile_bytes(True)),
        instruction_traits(schedule.instruction, warpgroup_wrapper(schedule, has_a_in_registers)),
        *(
            _operand_traits(schedule, side, start=str(at))
            for side, at in zip(sides(schedule), starts, strict=True)
        ),
    ]


def instruction_traits(instruction: Instruction, multiply: str = "") -> str:
    layout, registers = instruction.c, sum_registers(instruction)
    places = (
        index_function(
            f"sum_{axis}",
            ["lane", "i"],
            coordinate("lane", layout.lane, axis) + coordinate("i", layout.element, axis),
        )
        for axis in "mn"
    )
    comment = f"// Where a lane's sums lie in the instruction's tile: {layout}"
    register = "Sum" if layout.elements == registers else "HalfPair"
    return struct(
        "Mma",
        types(Sum=instruction.accumulator, Register=register),
        _shape("", instruction.in_units().shape),
        constants(SUMS=layout.elements, REGISTERS=registers),
        *([] if instruction.is_opaque else [comment, *places]),
        multiply or warp_wrapper(instruction),
    )


def _shape(prefix: str, extents: Sequence[int]) -> str:
    return constants(**{prefix + axis: x for axis, x in zip("MNK", extents, strict=False)})


def _coded_members(schedule: Schedule, name: str) -> list[str]:
    if not any(schedule.codings):
        return []
    if schedule.specialised:
        named = types(Feed=f"{'Scale' if schedule.streamed is None else 'Weight'}Feed<{name}>")
    else:
        named = types(W="AB"[not schedule.swapped], X="AB"[schedule.swapped])
        named += "\n" + constants(RESIDENT_BLOCKS=blocks_by_registers(schedule))
    return [named, constants(GROUP=schedule.group)]


def _specialised_members(schedule: Schedule) -> list[str]:
    return [
        constants(CONSUMERS=schedule.consumers, BARRIER_OFFSET=schedule.barrier_offset),
        constants(STORE_ROWS=STORE_ROWS, STORE_BUFFERS=STORE_BUFFERS),
        constants(PING_PONG=schedule.kernel.ping_pong, STAGES_RESULT=schedule.stages_result),
        constants(STORES_BY_TENSOR_MAP=schedule.stores_by_tensor_map),
        constants(COLUMN_RUN=schedule.run.length * schedule.stages_columns),
        instruction_traits(
            schedule.instruction, warpgroup_wrapper(schedule, schedule.streamed == 0)
        ),
        *(
            _operand_traits(schedule, side, *[_tiles(side)] * any(schedule.codings))
            for side in sides(schedule)
        ),
    ]


def _warp_members(schedule: Schedule, name: str) -> list[str]:
    steps, *loads = plan_loads(schedule)
    fragments = schedule.kernel.warp[2] // (steps * schedule.instruction.shape[2])
    return [
        types(Store=f"{'Direct' if schedule.direct_run else 'Warp'}Store<{name}>"),
        constants(IS_ARRAY=schedule.kernel.kind == "array", IS_PLANAR=schedule.planar),
        constants(GROUPS=schedule.kernel.groups),
        constants(PREFETCHES=fragments > 1 and schedule.is_lean and not schedule.is_bulky),
        constants(STARTS_EARLY=_starts_early(schedule)),
        constants(IS_CROWDED=_is_crowded(schedule)),
        constants(UNROLLED_FRAGMENTS=_unrolled_fragments(schedule, fragments)),
        constants(RESULT_ROW_MAJOR=schedule.result.row_major),
        constants(RESULT_RUN=schedule.run.length, STAGING_PITCH=schedule.staging_shape[1]),
        constants(LINES_TOGETHER=_lines_together(schedule)),
        constants(IS_OPAQUE=schedule.instruction.is_opaque),
        instruction_traits(schedule.instruction, wmma_wrappers(schedule)),
        *(
            _operand_traits(schedule, side, *_warp_operand(schedule, side, x, steps))
            for side, x in zip(sides(schedule), loads, strict=True)
        ),
    ]


def _warp_operand(schedule: Schedule, side: Side, loads: Loads, steps: int) -> list[str]:
    if schedule.streamed == (side.axis == "n"):
        return [_tiles(side), constants(STEPS=steps), index_function("position", ["mn"], ["mn"])]
    return [*_copying(schedule, side), *_loading(schedule, side, loads, steps)]


def _tiles(side: Side) -> str:
    return constants(TILES=side.warp[0] // side.instruction[0])


def _unrolled_fragments(schedule: Schedule, fragments: int) -> int:
    """Given a whole step of Volta's instructions, ptxas loads all its fragments at once.

    That takes every register, whatever the tile. Two at a time can take turns without being moved.
    """
    target = schedule.target
    if schedule.is_lean and target.language == "cuda" and "load_matrix" not in target.features:
        return min(fragments, 2)
    return 1 if _stays_rolled(schedule) or schedule.is_bulky else fragments


def _stays_rolled(schedule: Schedule) -> bool:
    """Unrolled, a long SIMT loop over k would take the compiler tens of seconds.

    And where copies pass through registers, it would leave too few for them.
    """
    updated = schedule.sums_per_lane * schedule.warp[2] * schedule.total_bytes
    return schedule.instruction.op_class == "simt" and (
        updated > MAX_UNROLLED_BYTES or "async_copy" not in schedule.target.features
    )


def _starts_early(schedule: Schedule) -> bool:
    """Copies then hold their registers all the time, which the largest tiles cannot afford."""
    held = schedule.sums_per_lane * 4 + schedule.stage_bytes // schedule.threads
    suits = (
        schedule.is_lean
        and schedule.a.type is schedule.b.type
        and not schedule.copies_asynchronously
    )
    return suits and held <= MAX_HELD_BYTES


def _is_crowded(schedule: Schedule) -> bool:
    """Whether the loop leaves no registers for what only the epilogue needs."""
    sums = schedule.sums_per_lane * schedule.total_bytes >> schedule.kernel.pair
    # Without matrix loads, each vector of a fragment also holds a register for its address.
    has_many_addresses = schedule.is_lean and "load_matrix" not in schedule.target.features
    return sums >= CROWDING_BYTES or has_many_addresses


def _lines_together(schedule: Schedule) -> int:
    """As many as leave no lane idle."""
    kernel, (length, along_row) = schedule.kernel, schedule.run
    if not schedule.has_lean_ending:
        return 1
    lines, lanes = schedule.staging_shape[0], schedule.warps[2] * schedule.target.wave_size
    runs = lines * kernel.warp[along_row] // length
    return next((x for x in (4, 2) if runs >= x * lanes), 1)


def _operand_traits(schedule: Schedule, side: Side, *further: str, start: str = "") -> str:
    is_b = side.axis == "n"
    size, members = schedule.tile_bytes(is_b), schedule.members[is_b]
    start = start or f"OFFSET + {schedule.stage_bytes - members * size if is_b else 0}"
    if any(schedule.codings):
        further += (*scaling_members(schedule, is_b),)
    if schedule.streamed == is_b:
        further += types(Input=side.input), *streaming_members(schedule, schedule.streamed_layout)
    return struct(
        "AB"[is_b],
        types(Stored=side.stored, Element=side.element),
        constants(K_MAJOR=side.k_major),
        constants(OUTER=side.outer, INNER=side.inner, MEMBERS=members),
        index_function("start", ["member"], [start, f"member * {size}"]) + "  // Stage 0.",
        *further,
    )


def _copying(schedule: Schedule, side: Side) -> list[str]:
    is_b, per_unit = side.axis == "n", side.stored.per_unit // side.element.per_unit
    alignment = min(schedule.alignment[is_b], power_of_two_factor(side.inner // per_unit))
    decoded = schedule.format((schedule.a, schedule.b)[is_b])
    is_async = (
        "async_copy" in schedule.target.features
        and schedule.kernel.stages > 1  # It writes a stage at once, so another must be in use.
        and side.stored is side.element
        and alignment * side.element.size >= 4  # The narrowest asynchronous copy.
    )
    is_read_again = schedule.kernel.kind == "convolution" and not is_b  # Patches overlap.
    streams = _starts_early(schedule) and alignment * side.stored.size == 16 and not is_read_again
    table = f"static constexpr int TABLE = OFFSET + {schedule.table_offsets[is_b]};"
    return [
        constants(ALIGNMENT=alignment, PANEL_BYTES=side.panel_bytes, INTERLEAVE=side.interleave),
        constants(ASYNC=is_async, STREAMS=streams, CONJUGATE=side.conjugate),
        constants(IS_READ_AGAIN=is_read_again),
        constants(PER_UNIT=per_unit),
        *([types(Decoder=f"{decoded.template}<{'AB'[is_b]}>")] if decoded else []),
        *(
            [table, constants(CONVERTED=schedule.kernel.converts_first)]
            if decoded and decoded.row_bytes
            else []
        ),
    ]


def _loading(schedule: Schedule, side: Side, loads: Loads, steps: int) -> list[str]:
    in_word = side.bits_in_word
    words_stay_whole = loads.loaded_at[:in_word] == tuple(range(in_word)) and not side.converts
    words_stay_whole &= loads.layout.elements >= 1 << in_word
    tiles = side.warp[0] // side.instruction[0]
    groups = [f"load / {1 << len(loads.load)} * {loads.group}"] * (loads.group < side.warp[0])
    functions = [
        ("swizzle", "outer", move_bits("outer", loads.swizzle)),
        ("lane_mn", "lane", coordinate("lane", loads.lane, side.axis)),
        ("lane_k", "lane", coordinate("lane", loads.lane, "k")),
        ("load_mn", "load", groups + coordinate("load", loads.load, side.axis)),
        ("load_k", "load", coordinate("load", loads.load, "k")),
        ("loaded_at", "i", permutation("i", loads.loaded_at)),
        ("position", "mn", permutation("mn", loads.position)),
    ]
    return [
        wmma_load(side, schedule)
        if side.padding
        else f"// The instruction takes it as: {loads.layout}",
        constants(IS_OPAQUE=side.padding > 0),
        types(RoundedTo=side.rounded, Input=side.input),
        constants(TILES=tiles, STEPS=steps, ELEMENTS=loads.layout.elements, VECTOR=loads.vector),
        constants(SPAN=side.span, SPANS=side.warp[0] // side.span),
        constants(BY_MATRIX=loads.by_matrix, WHOLE_WORDS=words_stay_whole),
        *(index_function(name, [given], terms) for name, given, terms in functions),
    ]
