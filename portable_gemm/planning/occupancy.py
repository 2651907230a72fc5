"""How much of a processor a block takes, worked out before anything is compiled."""

from portable_gemm.description.codings import STEP
from portable_gemm.description.schedule import VECTOR_BYTES, Schedule
from portable_gemm.description.target import Target
from portable_gemm.description.values import round_up
from portable_gemm.lowering.coded_registers import blocks_by_registers, needed_registers
from portable_gemm.lowering.fragments import plan_loads

REGISTER_BYTES = 4
REGISTER_STEP = 8  # A lane gets its registers in groups.
BOOKKEEPING_REGISTERS = 32  # Addresses and counters.
DECODER_REGISTERS = 32  # For one that looks up each row in a table.
PATCH_REGISTERS = 8  # For finding a tap.
NARROW_WAVE_REGISTERS = 32  # LLVM takes so many more for a Radeon's loop that works ahead.
TRANSPOSING_REGISTERS = 24  # With neither operand along k: on RDNA 4, and Blackwell's two stages.
RESERVED_BYTES = 1024  # Of shared memory, by the driver for each block, from Ampere on.
CONSUMER_REGISTERS = (232, 232, 152)  # With one to three, as specialised_loop.h shares them out.
CODED_RESERVE = 20, 64  # By so many, ptxas and LLVM may pass a quantised kernel's estimate.
SHORT_GROUP_RESERVE = 4  # And ptxas by so many more, where it overlaps short groups.
ROWS_IN_RESERVE = 32  # Before Ampere, each further row of a then costs it about one more.
SQUEEZE = 0.96  # The compiler makes do with a few less where that lets in another block.


def has_enough_registers(schedule: Schedule) -> bool:
    """For the warp loop's sums, its fragments, and copies on their way."""
    if any(schedule.codings) and schedule.specialised:
        return needed_registers(schedule) <= CONSUMER_REGISTERS[schedule.consumers - 1]
    if any(schedule.codings):
        return needed_registers(schedule) + _coded_reserve(schedule) <= most_registers(schedule)
    sums, copies, fragments = _contents(schedule)
    copies /= 4 if schedule.copies_asynchronously else 1  # Then only their addresses.
    needed = sums + copies + (1 + schedule.is_lean) * fragments + BOOKKEEPING_REGISTERS
    needed += _patch_registers(schedule) - _held_apart(schedule)
    if "load_matrix" not in schedule.target.features:
        needed += fragments / 4  # Each vector has an address of its own.
        needed += 2 * _half_empty_registers(schedule) if schedule.is_lean else 0
    for_narrow_wave = narrow_wave_registers(schedule.target) * (not schedule.is_bulky)
    needed += for_narrow_wave
    has_two_stages = schedule.copies_asynchronously and schedule.kernel.stages == 2
    is_transposing = schedule.b.row_major and not schedule.a.row_major
    if is_transposing and (has_two_stages or (for_narrow_wave and schedule.is_lean)):
        needed += TRANSPOSING_REGISTERS + schedule.target.extra_registers
    needed += 2 * DECODER_REGISTERS * _looks_up_rows(schedule)  # Also for what follows the loop.
    return needed <= most_registers(schedule)


def narrow_wave_registers(target: Target) -> int:
    return NARROW_WAVE_REGISTERS * (target.language == "hip" and target.wave_size < 64)


def _coded_reserve(schedule: Schedule) -> int:
    is_llvm = schedule.target.language == "hip"
    if is_llvm or not 0 < schedule.group < STEP:
        return CODED_RESERVE[is_llvm]
    more_rows = max(0, schedule.warp[schedule.swapped] - ROWS_IN_RESERVE)
    return CODED_RESERVE[0] + SHORT_GROUP_RESERVE + more_rows * (not schedule.copies_asynchronously)


def has_spare_registers(schedule: Schedule) -> bool:
    if schedule.specialised:
        return schedule.consumers < 3
    return usual_registers(schedule) < most_registers(schedule)


def usual_registers(schedule: Schedule) -> int:
    """What a compiler takes if it may. NVRTC's count for a lean kernel is mostly within 6 of it."""
    sums, copies, fragments = _contents(schedule)
    if schedule.copies_asynchronously:
        wanted = 20 + sums + 0.4 * copies + 2.5 * fragments + schedule.warp[2] / 5
    else:
        wanted = 60 + 1.2 * (sums + copies) + DECODER_REGISTERS * _looks_up_rows(schedule)
    apart = _held_apart(schedule)  # A lane gets equally many of both kinds.
    wanted = max(wanted + _patch_registers(schedule) - apart, apart)
    return min(round_up(int(wanted * SQUEEZE), REGISTER_STEP), most_registers(schedule))


def _held_apart(schedule: Schedule) -> float:
    """The sums that lie in accumulator registers, where a target has a separate file of those."""
    is_matrix = schedule.instruction.op_class != "simt"
    return min(_contents(schedule)[0], schedule.target.accumulator_registers) * is_matrix


def _patch_registers(schedule: Schedule) -> float:
    """For each vector of patches that a lane copies: an address, and a place in the image."""
    if schedule.kernel.kind != "convolution":
        return 0
    vectors = schedule.tile_bytes(False) / schedule.threads / VECTOR_BYTES
    is_stem = schedule.is_lean and schedule.alignment[0] * schedule.a.type.size < VECTOR_BYTES
    return PATCH_REGISTERS + (7.5 if is_stem else 5) * vectors  # A stem's vector spans two pixels.


def _half_empty_registers(schedule: Schedule) -> int:
    """Further ones for a set of 16-bit fragments, where they are loaded element by element."""
    steps, *both = plan_loads(schedule)
    tiles = [schedule.warp[axis] // schedule.instruction.shape[axis] for axis in (0, 1)]
    return sum(
        count * members * steps * loads.layout.elements // 2
        for count, members, loads in zip(tiles, schedule.members, both, strict=True)
        if loads.vector == 1
    )


def _looks_up_rows(schedule: Schedule) -> bool:
    """Whether a decoder reads its table within the loop."""
    start, _, end = schedule.table_offsets
    return end > start and not schedule.kernel.converts_first


def most_registers(schedule: Schedule) -> int:
    target = schedule.target
    own = round_up(target.registers, REGISTER_STEP)
    return max(1, min(own, target.processor_registers // schedule.threads))


def _contents(schedule: Schedule) -> tuple[float, float, float]:
    """In registers: a lane's sums, its share of a stage, and one set of its fragments."""
    sums = schedule.sums_per_lane * schedule.total_bytes / (1 + schedule.kernel.pair)
    copies, fragments = schedule.stage_bytes / schedule.threads, _fragment_bytes(schedule)
    return sums / REGISTER_BYTES, copies / REGISTER_BYTES, fragments / REGISTER_BYTES


def _fragment_bytes(schedule: Schedule) -> int:
    instruction = schedule.instruction
    by_matrix = "load_matrix" in schedule.target.features and instruction.op_class != "simt"
    total = 0
    for axis, layout in enumerate((instruction.a, instruction.b)):
        assert layout
        tiles = schedule.warp[axis] // instruction.shape[axis] * schedule.members[axis]
        held = layout.elements * instruction.a_type.bits // 8
        total += tiles * (held if by_matrix else max(held, VECTOR_BYTES))
    return total


def resident_blocks(schedule: Schedule) -> int:
    """How many blocks share a processor."""
    target = schedule.target
    reserved = RESERVED_BYTES * ("async_copy" in target.features)
    by_memory = target.processor_shared_memory // (schedule.shared_bytes + reserved)
    if schedule.specialised:  # Several consumers take all the registers.
        sets = 1 + (schedule.three_passes or any(schedule.codings))
        is_small = schedule.consumers == 1 and schedule.sums_per_lane * sets <= 48
        return max(1, min(by_memory, 1 + is_small))
    by_registers = target.processor_registers // (schedule.threads * usual_registers(schedule))
    by_registers = blocks_by_registers(schedule) if any(schedule.codings) else by_registers
    return max(1, min(by_memory, by_registers, target.processor_threads // schedule.threads))
