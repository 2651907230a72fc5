"""Derives the tiles of kernels that have quantised operands from a target's numbers."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

from portable_gemm.description.codings import STEP
from portable_gemm.description.fitting import fit
from portable_gemm.description.kernel import Kernel, operand_type
from portable_gemm.description.schedule import Schedule
from portable_gemm.description.target import Target
from portable_gemm.errors import UnsupportedError
from portable_gemm.planning.occupancy import has_enough_registers
from portable_gemm.planning.tiles import SpecialisedTile, on_tile, with_stages

WEIGHT_ROWS = (32, 16, 8)  # Of a warp.
ROWS_OF_A = (8, 16, 32, 48, 64)
# Warps along the weights' rows, and along k. With few rows, sharing out k fills the card with no
# second kernel. With more, warps must share their rows of a, which then outweigh the weights.
WARPS = ((1, 8), (1, 4), (2, 4), (2, 2), (4, 2), (4, 1), (8, 1))
MOST_ROWS_BY_STEPS = 128  # Of a, in a stage.
CONSUMERS = ((128, 64), (192, 64), (256, 128))  # A tile's rows on Hopper, and each consumer's.


@functools.lru_cache(maxsize=1024)
def coded_kernels(base: Kernel, target: Target) -> list[Kernel]:
    """Those that the target can run, which may be none."""
    specialised = _specialised_kernels(base, target)
    # Where wgmma serves, the warp loop wins only while it waits for memory.
    most = 32 if specialised else ROWS_OF_A[-1]
    return [*_warp_kernels(base, target, most), *specialised]


def _fitted(kernel: Kernel, target: Target) -> list[Schedule]:
    with contextlib.suppress(UnsupportedError):
        return [fit(kernel, target)]
    return []


def _with_tiles(base: Kernel, weights: int, rows: int, warps: tuple[int, int]) -> Kernel:
    block, warp = [weights * warps[0], rows], [weights, rows]
    order = 1 if base.swap_operands else -1
    return replace(
        base, threadblock=(*block[::order], STEP * warps[1]), warp=(*warp[::order], STEP)
    )


def _oriented(base: Kernel, target: Target) -> Kernel | None:
    """With its instruction, and with the weights on the side of it that suits them."""
    shapes = dict.fromkeys(each.shape for each in target.instructions if each.pipeline == "warp")
    kernels = (
        _with_tiles(replace(base, instruction=shape, swap_operands=swaps), 32, 32, (1, 1))
        for shape, swaps in itertools.product((None, *shapes), (True, False))
    )
    usable = {kernel: x for kernel in kernels for x in _fitted(kernel, target)}
    return min(usable, key=lambda kernel: _unsuitability(usable[kernel]), default=None)


def _unsuitability(schedule: Schedule) -> tuple[int, ...]:
    """`a` has few rows, so it gets the narrow side. A lane's sums should share their scales."""
    instruction, weights = schedule.instruction, "nm"[schedule.swapped]
    is_plain = instruction.op_class == "simt" and not instruction.builtins
    scales = sum(bit.axis == weights for bit in instruction.c.element)
    return is_plain, instruction.shape[schedule.swapped], -instruction.shape[2], scales


def _warp_kernels(base: Kernel, target: Target, most_rows: int) -> Iterator[Kernel]:
    if not (oriented := _oriented(base, target)):
        return
    instruction = fit(oriented, target).instruction

    def suits(schedule: Schedule) -> bool:
        """A narrow warp could get an older card's instruction, which is slower or imitated."""
        return schedule.instruction == instruction and has_enough_registers(schedule)

    for rows, warps in itertools.product(ROWS_OF_A, WARPS):
        if rows <= most_rows and rows * warps[1] <= MOST_ROWS_BY_STEPS:
            kernels = (_with_tiles(oriented, weights, rows, warps) for weights in WEIGHT_ROWS)
            fitting = (x for x in kernels if any(map(suits, _fitted(x, target))))
            # The widest that fits. Eight warps may also each take half as many weights.
            yield from itertools.islice(fitting, warps[0] * warps[1] // 4)


def _specialised_kernels(base: Kernel, target: Target) -> list[Kernel]:
    if all(each.pipeline != "specialised" for each in target.instructions):
        return []
    kernels: list[Kernel] = []
    for tile in _native_tiles() if operand_type(base).bits == 8 else _decoding_tiles():
        kernel = on_tile(base, tile, STEP, swaps=tile.transposed)
        if any(map(has_enough_registers, _fitted(kernel, target))):
            kernels += with_stages(kernel, tile.shares_processor, target)
    return kernels


def _decoding_tiles() -> Iterator[SpecialisedTile]:
    """The weights are A. One consumer alone would leave the tensor cores idle as it decodes."""
    for (m, rows), n in itertools.product(CONSUMERS, (32, 48, *range(64, 105, 8), 112, 128)):
        yield SpecialisedTile(m, n, rows, transposed=True)


def _native_tiles() -> Iterator[SpecialisedTile]:
    for m, n in itertools.product((64, 128, 192), (16, 32, 64)):
        yield SpecialisedTile(m, n, transposed=True, shares_processor=m == 64)
    for (m, rows), n in itertools.product(CONSUMERS, range(64, 193, 16)):
        clusters = [(1, 1), *[(2, 1), (1, 2)] * (n % 32 == 0)]
        yield from (SpecialisedTile(m, n, rows, each) for each in clusters)
