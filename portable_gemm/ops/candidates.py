"""The kernels that `gemm` chooses among, each with a base kernel's types, layouts and epilogue."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from portable_gemm.description.elements import CF32, Operand
from portable_gemm.description.kernel import Kernel, operands
from portable_gemm.description.schedule import LINE_BYTES, VECTOR_BYTES, deepest, fit
from portable_gemm.description.target import Target
from portable_gemm.description.values import ceil_div
from portable_gemm.lowering.source import MAX_UNROLLED_BYTES
from portable_gemm.ops.options import Options


class SpecialisedTile(NamedTuple):
    m: int
    n: int
    consumer_m: int
    most_stages: int = 8
    cluster: tuple[int, int] = (1, 1)
    ping_pong: bool = False
    turned: bool = False  # Its m runs along the result's contiguous axis, and its narrow n across.


# Few, since each is compiled when a program first needs it.
SPECIALISED_TILES = (
    SpecialisedTile(128, 256, 64, cluster=(2, 1)),
    SpecialisedTile(128, 256, 64),
    SpecialisedTile(192, 192, 64),
    SpecialisedTile(128, 192, 64, cluster=(2, 1)),
    SpecialisedTile(128, 192, 64),
    SpecialisedTile(128, 128, 128, cluster=(2, 1), ping_pong=True),
    SpecialisedTile(128, 128, 128, ping_pong=True),
    SpecialisedTile(128, 128, 64),
    SpecialisedTile(128, 64, 64),
    SpecialisedTile(64, 128, 64),
    SpecialisedTile(64, 64, 64, most_stages=12),
    SpecialisedTile(128, 32, 128, ping_pong=True),
    # These take under half the shared memory, so that the next kernel can start beside them.
    SpecialisedTile(64, 32, 64, turned=True),
    SpecialisedTile(64, 16, 64, most_stages=10, turned=True),
)
# (threadblock m, n; warp m, n), largest first.
WARP_TILES = (
    (128, 128, 64, 64),
    (128, 128, 64, 32),
    (128, 64, 32, 32),
    (64, 64, 32, 32),
    (64, 32, 32, 16),
    (32, 32, 16, 16),
)
THIN_WIDTHS = (32, 64, 96)


def base_kernel(matrices: Sequence[Operand], options: Options) -> Kernel:
    """A kernel whose tiles are still to be chosen."""
    a, b, c = map(str, matrices)
    tile = 64, 64, 32
    kernel = Kernel(a, b, c, tile, tile, kind=options.kind, conjugate=options.conjugate)
    return replace(kernel, precision=options.precision, activation=options.activation)


def specialised_kernels(
    base: Kernel, target: Target, tiles: Sequence[SpecialisedTile] = SPECIALISED_TILES
) -> Iterator[Kernel]:
    a, _, result = operands(base)
    if base.kind != "plain" or all(i.pipeline != "specialised" for i in target.instructions):
        return
    k = LINE_BYTES // a.type.size
    for tile in tiles:
        kernel = replace(
            base,
            threadblock=(tile.m, tile.n, k),
            warp=(tile.consumer_m, tile.n, k),
            pipeline="specialised",
            cluster=tile.cluster,
            ping_pong=tile.ping_pong,
            swap_operands=result.row_major == tile.turned,
        )
        yield from deepest(kernel, tile.most_stages, target)


def thin_kernels(base: Kernel, target: Target, n: int = 0) -> list[Kernel]:
    """For a k of a few elements and a narrow result, where the work is all in the epilogue.

    Each warp has whole rows. With `n`, only the narrowest that spans it.
    """
    if base.kind != "plain" or base.alignment or not base.a.startswith(("f16:row", "bf16:row")):
        return []
    widths = [width for width in THIN_WIDTHS if not n or width == ceil_div(n, 32) * 32]
    # Without matrix loads, rows of 16 would be read in half vectors, which conflict on banks.
    k = 16 if "load_matrix" in target.features else 32
    kernels = (replace(base, threadblock=(64, width, k), warp=(16, width, k)) for width in widths)
    return [each for kernel in kernels for each in deepest(kernel, 2, target)]


def warp_kernels(base: Kernel, target: Target) -> Iterator[Kernel]:
    """Large tiles and a small one, each with sums that leave registers for the rest."""
    a, b, result = operands(base)
    is_narrow = base.alignment and min(base.alignment[:2]) * a.type.size < VECTOR_BYTES
    interleave = max(a.interleave, b.interleave, result.interleave)
    # Rows of 64 bytes keep two stages of a large tile within every target's shared memory.
    k = max(min(64 // a.type.size, 32 if is_narrow else 64), 8, interleave) * a.type.per_unit
    stages = 4 if "async_copy" in target.features else 2
    shaped = (replace(base, threadblock=(m, n, k), warp=(*warp, k)) for m, n, *warp in WARP_TILES)
    kernels = [each for kernel in shaped for each in deepest(kernel, stages, target)]

    def largest_within(registers: int, rows: int) -> list[Kernel]:
        fitting = (
            x
            for x in kernels
            if _sum_registers(x, target) <= registers and x.threadblock[0] <= rows
        )
        return [next(fitting, kernels[-1])]

    if not kernels:
        return
    large = []
    if (
        base.kind != "plain" or interleave > 1 or base.precision == "tf32x3"
    ):  # These need more registers.
        large = largest_within(64, 128)
    elif not is_narrow:
        # SIMT's fragments are large, except in complex types, where each value is used four times.
        is_simt = fit(kernels[0], target).instruction.op_class == "simt"
        roomy = not is_simt or (a.type.size == 8 and a.type.part and stages > 2)
        large = [_with_longer_k(each, target) for each in largest_within(128 if roomy else 64, 128)]
        # Without matrix loads, or on waves of 64, its eight warps would run out of registers.
        if not is_simt and a.type.size == 2 and "load_matrix" in target.features:
            # Asynchronous copies of a row-major B need many addresses, so its k is shorter.
            k, most = (32, stages) if b.row_major and stages > 2 else (64, min(stages, 3))
            huge = replace(base, threadblock=(128, 256, k), warp=(64, 64, k))
            large = deepest(huge, most, target) + large
    yield from dict.fromkeys(([] if is_narrow else large) + largest_within(32, 64))


def _with_longer_k(kernel: Kernel, target: Target) -> Kernel:
    """Where copies need no registers, 32 of k at a time halve the barriers of a wide type."""
    (m, n, k), (warp_m, warp_n, _) = kernel.threadblock, kernel.warp
    schedule = fit(kernel, target)
    unrolled = schedule.sums_per_lane * 32 * schedule.total.size
    if k >= 32 or kernel.precision == "f16" or not schedule.a.type.is_float or kernel.stages < 3:
        return kernel
    if schedule.a.type.size == 8 and not schedule.a.row_major:  # Its addresses would spill.
        return kernel
    if schedule.a.type is CF32:  # 32 is too long to unroll, and 8 spills.
        doubled = replace(kernel, threadblock=(m, n, 16), warp=(warp_m, warp_n, 16))
        return next(iter(deepest(doubled, kernel.stages, target)), kernel)
    if schedule.instruction.op_class == "simt" and unrolled > MAX_UNROLLED_BYTES:
        return kernel
    longer = deepest(replace(kernel, threadblock=(m, n, 32), warp=(warp_m, warp_n, 32)), 3, target)
    return next((each for each in longer if each.stages == 3), kernel)


def _sum_registers(kernel: Kernel, target: Target) -> int:
    """As on a card with 32 lanes, so that every target gets the same tiles."""
    return kernel.warp[0] * kernel.warp[1] * max(4, fit(kernel, target).total.size) // (4 * 32)
