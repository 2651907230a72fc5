"""Whether a target can run a schedule, and if not, why."""

from portable_gemm.description.coded_checks import check_coded
from portable_gemm.description.codings import STEP
from portable_gemm.description.kernel import (
    operands,
)
from portable_gemm.description.schedule import LINE_BYTES, VECTOR_BYTES, Schedule
from portable_gemm.description.values import format_shape
from portable_gemm.errors import UnsupportedError

MAX_SUMS_PER_LANE = 512  # Far past any register file; this only bounds the compile time.


def check_schedule(schedule: Schedule) -> None:
    if schedule.specialised:
        _check_specialised_tiles(schedule)
    else:
        _check_warp_tiles(schedule)
    if schedule.instruction.is_opaque:
        _check_opaque(schedule)
    if any(schedule.codings):
        check_coded(schedule)
    _check_limits(schedule)


def _check_warp_tiles(schedule: Schedule) -> None:
    """The swizzle works on 16-byte pieces of eight rows, which two warps must not share."""
    (m, n, k), warp = schedule.warp, schedule.kernel.warp
    interleave = max(operand.interleave for operand in operands(schedule.kernel))
    step = max(8, interleave)
    steps = step, step, step * schedule.element.per_unit
    if any(extent % multiple for extent, multiple in zip(warp, steps, strict=True)):
        raise UnsupportedError(
            f"the warp tile {format_shape(warp)} must be a multiple of {format_shape(steps)}"
        )
    for name, operand, rows, columns in (("a", schedule.a, m, k), ("b", schedule.b, k, n)):
        row_bytes = (columns if operand.row_major else rows) * schedule.shared_type(operand).size
        if row_bytes % VECTOR_BYTES:
            raise UnsupportedError(
                f"the warp tile {format_shape(warp)} spans {row_bytes} contiguous bytes of {name}; "
                f"that must be a multiple of {VECTOR_BYTES}"
            )


def _check_opaque(schedule: Schedule) -> None:
    start, _, end = schedule.table_offsets
    if schedule.planes > 1 or end > start:
        raise UnsupportedError(
            "wmma does not say where a lane's sums lie, so it takes no pair, no planar matrices "
            "and no bf16 as f16; op_class 'tensorop' uses the same units"
        )


def _check_specialised_tiles(schedule: Schedule) -> None:
    kernel = schedule.kernel
    line = LINE_BYTES // schedule.a.type.size
    m, n, k = kernel.threadblock
    line = STEP if any(schedule.codings) else line
    # Blocks of a cluster each load whole groups of 8 rows, and integers skip some widths.
    step = max(8 * kernel.cluster[0], 8 if schedule.a.type.is_float else 16)
    step = line if schedule.b.row_major else step
    # Three consumers have fewer registers each, and three passes keep two sets of sums.
    most_sums = (128 if schedule.consumers < 3 else 96) >> schedule.three_passes
    most_n = 256 // schedule.members[1]
    needs = {
        f"a threadblock k of {line}": k == line,
        f"a threadblock n that is a multiple of {step}, up to {most_n}": n % step == 0
        and n <= most_n,
        "a threadblock m of at most 256": m <= 256,
        "one to three consumers, stacked along m": schedule.warps <= (3, 1, 1)
        and schedule.warps[1:] == (1, 1),
        "the whole tile in one consumer, for ping_pong": not kernel.ping_pong
        or m == kernel.warp[0],
        f"at most {most_sums} sums in each thread": schedule.sums_per_lane <= most_sums,
        "a precision other than f16": kernel.precision != "f16",
        "operands of one width": schedule.a.type.bits == schedule.b.type.bits,
        "kind 'plain', or a 16-bit convolution whose cluster lies along m": kernel.kind == "plain"
        or (kernel.kind == "convolution" and schedule.a.type.size == 2 and kernel.cluster[1] == 1),
        "no interleaved layout": all(operand.interleave == 1 for operand in operands(kernel)),
        "at least 2 stages": kernel.stages >= 2,
        "a and b aligned to 16 bytes": min(schedule.alignment[:2]) * schedule.a.type.size == 16,
    }
    if unmet := [need for need, holds in needs.items() if not holds]:
        raise UnsupportedError(
            f"the specialised pipeline needs {' and '.join(unmet)}; got {kernel}"
        )


def _check_limits(schedule: Schedule) -> None:
    target = schedule.target
    for what, needed, limit in (
        ("bytes of shared memory", schedule.shared_bytes, target.shared_memory),
        ("threads in a block", schedule.threads, target.max_threads),
    ):
        if needed > limit:
            raise UnsupportedError(
                f"the kernel needs {needed:,} {what}; {target.name} has {limit:,}"
            )
    if schedule.sums_per_lane > MAX_SUMS_PER_LANE:
        raise UnsupportedError(
            f"the kernel needs {schedule.sums_per_lane:,} registers in each lane for its sums; "
            f"{target.name} has {target.registers}"
        )
