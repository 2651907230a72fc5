"""Derives families of tiles from a target's numbers, for the products that models spend time in.

With `every`, a family also has the tiles that seldom win, for `tune` to try.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from portable_gemm.description.fitting import deepest, fit, unchecked_schedule
from portable_gemm.description.kernel import Kernel, operands
from portable_gemm.description.schedule import BARRIER_BYTES, LINE_BYTES
from portable_gemm.description.target import Target
from portable_gemm.errors import UnsupportedError
from portable_gemm.planning.occupancy import RESERVED_BYTES, has_enough_registers

SIDES = (8, 16, 32, 48, 64, 96, 128, 192, 256)
DEPTHS = (256, 128, 64, 32)  # Of a tile along k.
WIDEST_WARP = 64
WARP_AREA = 768  # A smaller warp tile loads too many fragments for what it multiplies.
COPIED_ELEMENTS = 96 * 32  # By a warp in one step, at most.
MOST_STAGES = 12
TALL_WIDTHS = (8, 16, 32, 48, 64)
GROUP_WIDTHS = (8, 16, 32)
GROUP_WARP_AREA = 1024  # With so short a k, many small blocks hide the latency best.


def lean_kernels(base: Kernel, target: Target, every: bool = False) -> list[Kernel]:
    """For aligned 16-bit operands on the warp loop's matrix instructions."""
    kernels: list[Kernel] = []
    for m, n, warps in _blocks(every):
        fitting = _lean_kernels_of(base, (m, n), warps, target)
        for kernel in fitting if every else _usual(fitting, m * n > 128 * 128):
            is_narrowest = n == SIDES[0] and not base.pair  # No instruction has so few rows.
            kernels.append(kernel)
            if is_narrowest and base.kind == "plain":
                kernels.append(replace(kernel, swap_operands=True))
    return kernels


def tall_kernels(base: Kernel, target: Target, n: int) -> list[Kernel]:
    """For a convolution with many pixels and at most `n` outputs, one of TALL_WIDTHS.

    A patch costs more to find than a row of a matrix, so only tiles that span all outputs are
    offered. Each warp has whole rows.
    """
    kernels: list[Kernel] = []
    for m, k, stages in ((128, 32, 4), (128, 64, 3), (256, 32, 3)):
        tiled = replace(base, threadblock=(m, n, k), warp=(m // 4, n, k))
        found = deepest(tiled, stages if "async_copy" in target.features else 2, target)
        kernels += (x for x in found if x.stages > 1 and has_enough_registers(fit(x, target)))
    return kernels


def grouped_kernel(base: Kernel, target: Target, groups: int, n: int, k: int) -> Kernel | None:
    """For a convolution whose groups each have `n` outputs and `k` channels, if one suits.

    Alone, such a group would use a part of each cache line that it reads. So a tile takes as many
    as fill a line, each on warps of its own.
    """
    schedule = unchecked_schedule(base, target)
    is_plain = schedule.is_lean and not (schedule.format(schedule.a) or schedule.format(schedule.b))
    if not (is_plain and n in GROUP_WIDTHS and k in GROUP_WIDTHS):
        return None
    joined = math.gcd(groups, LINE_BYTES // (k * schedule.element.size))
    warp_m = min(WIDEST_WARP, GROUP_WARP_AREA // (n << base.pair))
    block = warp_m * max(1, 4 // joined), joined * n, k
    kernel = replace(base, threadblock=block, warp=(warp_m, n, k), groups=joined)
    found = deepest(kernel, 4 if "async_copy" in target.features else 2, target)
    return next((x for x in found if joined > 1 and has_enough_registers(fit(x, target))), None)


def _usual(kernels: Iterator[Kernel], is_large: bool) -> Iterator[Kernel]:
    """The longest k with room for two stages. A large tile may do better with one longer stage."""
    for kernel in kernels:
        if kernel.stages > 1 or is_large:
            yield kernel
        if kernel.stages > 1:
            return


def _blocks(every: bool) -> Iterator[tuple[int, int, int]]:
    for m, n, warps in itertools.product(SIDES, SIDES, (4, 8)):
        if max(m, n) > 8 * min(m, n) or m * n < 256 * (warps // 4) ** 2:
            continue
        is_plain = (m % 3 or n % 3 or m == n == 96) and max(m, n) <= 3 * min(m, n)
        is_upright = m <= n or n <= 16 or (m, n) in ((64, 32), (96, 64), (128, 96), (192, 128))
        if every or ((is_plain and is_upright) or (m, n) in ((16, 64), (32, 8), (64, 16))):
            yield m, n, warps


def _lean_kernels_of(
    base: Kernel, block: tuple[int, int], warps: int, target: Target
) -> Iterator[Kernel]:
    """From the longest k on. Warps share out k where the block is too small for them all."""
    (m, n), is_async = block, "async_copy" in target.features
    warps_k = next((x for x in (1, 2) if m * n * x >= WARP_AREA * warps), 4)
    if not (warp := _squarest_warp(base, block, warps // warps_k, target)):
        return
    for k in DEPTHS:
        if (m + n) * k <= COPIED_ELEMENTS * warps and 32 * warps_k <= k <= 128 * warps_k:
            tiles = {"threadblock": (m, n >> base.pair, k), "warp": (*warp, k // warps_k)}
            stages = 2 if not is_async else 4 if (m + n) * k <= 12 << 10 else 3
            found = deepest(replace(base, **tiles), stages, target)  # type: ignore[arg-type]
            yield from (x for x in found if has_enough_registers(fit(x, target)))


def _squarest_warp(
    base: Kernel, block: tuple[int, int], warps: int, target: Target
) -> tuple[int, int] | None:
    """A pair has twice the sums and weights for each column, so it gets half the columns."""
    least_m, least_n, _ = unchecked_schedule(base, target).instruction.shape
    shapes = [(block[0] // x, block[1] * x // warps) for x in (1, 2, 4, 8) if x <= warps]
    fitting = [
        (m, n)
        for m, n in shapes
        if max(m, n) <= WIDEST_WARP and m % least_m == n % (least_n << base.pair) == 0
    ]
    if not fitting:
        return None
    m, n = min(fitting, key=sum)
    return m, n >> base.pair


class SpecialisedTile(NamedTuple):
    m: int
    n: int
    consumer_m: int = 64
    cluster: tuple[int, int] = (1, 1)
    ping_pong: bool = False
    transposed: bool = False  # Its m runs along the result's contiguous axis.
    shares_processor: bool = False  # It leaves room for another block, or for the next kernel.


def specialised_kernels(base: Kernel, target: Target, every: bool = False) -> list[Kernel]:
    a, _, result = operands(base)
    is_convolution = base.kind == "convolution" and a.type.size == 2  # It cannot be swapped.
    if not (base.kind == "plain" or is_convolution) or all(
        i.pipeline != "specialised" for i in target.instructions
    ):
        return []
    k = LINE_BYTES // a.type.size
    kernels: list[Kernel] = []
    for tile in _specialised_tiles(every):
        # Three consumers lack the registers to store a wide tile by columns.
        if is_convolution and (tile.transposed or (tile.m > 128 and not result.row_major)):
            continue
        swaps = result.row_major == tile.transposed and not is_convolution
        kernel = on_tile(base, tile, k, swaps)
        kernels += with_stages(kernel, tile.shares_processor, target)
    return list(dict.fromkeys(kernels))


def on_tile(base: Kernel, tile: SpecialisedTile, k: int, swaps: bool) -> Kernel:
    n = tile.n >> (base.pair and not swaps)
    return replace(
        base,
        threadblock=(tile.m, n, k),
        warp=(tile.consumer_m, n, k),
        pipeline="specialised",
        cluster=tile.cluster,
        ping_pong=tile.ping_pong,
        swap_operands=swaps,
    )


def with_stages(kernel: Kernel, shares_processor: bool, target: Target) -> list[Kernel]:
    """As many as leave room for the result's way out. Two would leave the loads no lead."""
    try:
        schedule = fit(kernel, target)
    except UnsupportedError:
        return []
    room = target.shared_memory
    room = (room - RESERVED_BYTES) // 2 if shares_processor else room
    more = (room - schedule.shared_bytes) // (schedule.stage_bytes + 2 * BARRIER_BYTES)
    return [replace(kernel, stages=min(kernel.stages + more, MOST_STAGES))] if more > 0 else []


def _specialised_tiles(every: bool) -> Iterator[SpecialisedTile]:
    """Widths go in small steps, so that one of them fills whole waves."""
    tile = SpecialisedTile
    alone, pairs, quartets = [(1, 1)], [(2, 1), (1, 2)], [(2, 2), (4, 1), (1, 4)]
    for n in (8, *range(16, 257, 16)):
        is_even = every or n % 32 == 0
        clusters = alone + pairs * (n >= 64) + quartets * (is_even and 64 <= n <= 160)
        yield from (tile(128, n, cluster=x) for x in clusters if n >= 32)
        yield from (tile(64, n, cluster=x) for x in clusters if n > 64 and (is_even or x in alone))
        yield from (tile(192, n, cluster=x) for x in alone + pairs * is_even if 96 <= n <= 192)
        if n <= 64:
            yield from (tile(64, n, transposed=x, shares_processor=True) for x in (False, True))
        elif n <= 160:
            yield from (tile(m, n, transposed=True) for m in (64, 128))
    yield tile(64, 64)
    yield tile(256, 128, 128, (1, 2))
    # Where k is short or the epilogue long, one consumer should store as the other multiplies.
    yield from (tile(128, n, 128, ping_pong=True) for n in (32, 64, 96))
    for cluster in alone + pairs:
        yield from (tile(m, 128 * 128 // m, m, cluster, ping_pong=True) for m in (64, 128))
