"""What a kernel for quantised operands needs, beyond what any kernel does."""

from portable_gemm.description.codings import QUARTERS, STEP
from portable_gemm.description.elements import F32
from portable_gemm.description.instruction import Instruction
from portable_gemm.description.lanes import bits
from portable_gemm.description.schedule import Schedule
from portable_gemm.errors import UnsupportedError


def check_coded(schedule: Schedule) -> None:
    kernel = schedule.kernel
    if not schedule.codings[not schedule.swapped]:
        raise UnsupportedError(f"a kernel with a coding for a needs one for b; got {kernel}")
    needs = _of_operands(schedule) | _of_blocks(schedule) | _of_loop(schedule)
    if unmet := [need for need, holds in needs.items() if not holds]:
        raise UnsupportedError(f"a kernel with codings needs {' and '.join(unmet)}; got {kernel}")


def _of_operands(schedule: Schedule) -> dict[str, bool]:
    a, b, instruction = schedule.a, schedule.b, schedule.instruction
    is_along_k = (a.layout, b.layout) == ("row", "column")
    needs = {"a row-major a and a column-major b": is_along_k}
    if schedule.element.bits == 8:
        is_native = instruction.a_type.bits == 8 and all(
            coding and not coding.has_zeros and operand.type in coding.codes.instruction_types
            for coding, operand in zip(schedule.codings, (a, b), strict=True)
        )
        return needs | {"an instruction for both codings' own types, and no zeros": is_native}
    other = schedule.codings[schedule.swapped]
    is_row_scaled = any(x and x.row_bytes for x in map(schedule.format, (a, b)))
    return needs | {
        "operands of f16, bf16 or f32": instruction.accumulator is F32 and a.type is b.type,
        "an a that is decoded already": not other
        or (other.format == "f16" and not other.has_zeros),
        "no bf16 as f16": not is_row_scaled,
    }


def _of_blocks(schedule: Schedule) -> dict[str, bool]:
    blocks = [each.block for each in schedule.codings if each]
    weights, group = schedule.codings[not schedule.swapped], schedule.group or STEP
    runs = QUARTERS * weights.run if weights and schedule.streamed is not None else 1
    return {
        f"blocks that divide {STEP} or are multiples of it": all(
            x % STEP == 0 or STEP % x == 0 for x in blocks
        ),
        "blocks that span an instruction and a run in each quarter": group
        >= max(schedule.instruction.shape[2], runs),
    }


def _of_loop(schedule: Schedule) -> dict[str, bool]:
    kernel, weights = schedule.kernel, schedule.codings[not schedule.swapped]
    needs = {
        f"a warp k of {STEP}": kernel.warp[2] == STEP,
        "parallel split-K": kernel.split_k_mode in (None, "parallel"),
    }
    if not schedule.specialised:
        is_shared_out = _suits_streaming(schedule.instruction)
        return needs | {"2 stages": kernel.stages == 2, "lanes that can share rows": is_shared_out}
    is_in_order = bool(weights and weights.run == 2 and not weights.codes.is_table)
    suits = schedule.streamed is None or (
        schedule.swapped and is_in_order and schedule.element.size == 2
    )
    return needs | {
        "no ping_pong": not kernel.ping_pong,
        "swap_operands, 16 bits and runs of 2, to decode": suits,
    }


def _suits_streaming(instruction: Instruction) -> bool:
    """Both operands must deal k out alike, among few lanes, and in whole words."""
    if not (instruction.a and instruction.b and instruction.has_known_lanes):
        return False
    layouts, in_word = (instruction.a, instruction.b), bits("k", 1, 4 // instruction.a_type.size)
    a, b = ({bit for bit in x.lane if bit and bit.axis == "k"} for x in layouts)
    in_words = all(x.element[: len(in_word)] == in_word for x in layouts)
    return a == b and 1 << len(a) <= QUARTERS and in_words
