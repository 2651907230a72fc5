"""How many registers a lane needs in a kernel that has quantised operands.

The warp loop's speed hangs on how many blocks share a processor, and a compiler takes all the
registers that it may. So such a kernel is told its share, which the planner then knows too.
"""

from portable_gemm.description.codings import SCALE_TYPES, STEP, Coding
from portable_gemm.description.schedule import Schedule
from portable_gemm.description.values import ceil_div
from portable_gemm.lowering.fragments import plan_loads

WORD_BYTES = 4
BOOKKEEPING = 44  # Addresses, counters, and the weights that are being multiplied.
OVERLAPPED_GROUP = (
    12  # With shorter instructions, compilers start a group before the last has ended.
)
MARGIN = 1.04


def needed_registers(schedule: Schedule) -> float:
    """For the sums, a group's sums, two steps' codes and scales, and the other operand."""
    sums = schedule.sums_per_lane
    held = 2 * sum(_held(schedule, is_b, x) for is_b, x in enumerate(schedule.codings) if x)
    if schedule.specialised:
        units = schedule.warp[0] // schedule.instruction.shape[0] * schedule.members[0]
        # Decoded weights, or else scales as they come from other lanes.
        in_use = held if schedule.streamed is None else schedule.group // 4
        return sums + sums / units + held + in_use
    copies = schedule.stage_bytes / schedule.threads / WORD_BYTES
    if schedule.copies_asynchronously:
        copies /= 2  # Only their addresses.
    elif 0 < schedule.group < STEP:
        copies += OVERLAPPED_GROUP
    fixed = BOOKKEEPING + schedule.target.extra_registers
    return sums * (1 + bool(schedule.group)) + held + copies + _fragment(schedule) + fixed


def blocks_by_registers(schedule: Schedule) -> int:
    """On the warp loop. A lane gets its registers in eights."""
    registers = ceil_div(int(needed_registers(schedule) * MARGIN), 8) * 8
    return max(1, schedule.target.processor_registers // (schedule.threads * registers))


def _fragment(schedule: Schedule) -> float:
    is_b, instruction, (steps, *loads) = (
        schedule.swapped,
        schedule.instruction,
        plan_loads(schedule),
    )
    tiles = schedule.warp[is_b] // instruction.shape[is_b]
    return tiles * steps * loads[is_b].layout.elements * instruction.a_type.size / WORD_BYTES


def _held(schedule: Schedule, is_b: int, coding: Coding) -> float:
    """One operand's codes, scales and zeros for a step, and half of each one's address."""
    instruction, in_step, total = schedule.instruction, STEP // (coding.group or STEP), 0.0
    tiles = schedule.warp[is_b] // instruction.shape[is_b] * schedule.members[is_b]
    if schedule.streamed == is_b:
        layout = schedule.streamed_layout
        rows = tiles << sum(bit.axis != "k" for bit in layout.element)
        total += tiles * layout.elements * STEP // instruction.shape[2] * coding.codes.bits / 32
        total += rows * (0.5 + coding.has_zeros * (1 + in_step / 4))
    rows = tiles << sum(bit.axis == "mn"[is_b] for bit in instruction.c.element)
    rows = rows if coding.block_rows % schedule.warp[is_b] else 1
    if coding.block:
        # Several scales are held as they are stored, and the compiler converts most of them early.
        words = SCALE_TYPES[coding.scale].size / WORD_BYTES
        total += rows * (0.5 + (in_step * (0.75 + words) if in_step > 1 else 1))
    if not schedule.specialised:  # There, those of whole rows are loaded after the loop.
        total += rows / 2 * ((bool(coding.scale) and not coding.block) + coding.has_tensor_scale)
    return total
