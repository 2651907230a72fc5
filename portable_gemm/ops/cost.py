"""A model of how long a kernel takes: a pure function of sizes and the target's numbers.

Times are in cycles of one processor. The rates were fitted to the specialised pipeline on an H100.
Their proportions are much the same on other cards, and only the ranking of kernels matters.
"""

import math
from typing import NamedTuple

from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import Schedule
from portable_gemm.description.target import Target
from portable_gemm.description.values import ceil_div

MIN_STEPS_IN_SLICE = 4


class Size(NamedTuple):
    """As the kernel sees it, so with m and n exchanged if it swaps its operands."""

    m: int
    n: int
    k: int
    batches: int


class Rates(NamedTuple):
    multiplied_bytes: float = 4096  # Multiply-adds in a cycle, times the size of an operand.
    least_step: float = 200  # Cycles for a tile of k, however small.
    missing_row: float = 4.5  # Cycles to fill a row that lies past the edge with zeros.
    cache_bytes: float = 58  # In a cycle, for each processor, when all are loading.
    memory_bytes: float = 11  # Likewise, from device memory.
    stored_bytes: float = 35  # In a cycle of the epilogue.
    reduction: float = 4500  # Cycles that split-K's second kernel adds, besides its bytes.
    cluster: float = 3600  # Cycles that starting and ending in clusters adds.
    energy: float = 0.0013  # Cycles lost to the power limit for each byte that a processor loads.
    overlap: float = 4.5  # The higher, the better the limits hide behind the greatest of them.


RATES = Rates()


def filling_slices(size: Size, kernel: Kernel, target: Target) -> int:
    """As many slices of k as give each processor one block."""
    idle = target.processors // _tiles(size, kernel)
    return max(1, min(idle, size.k // (kernel.threadblock[2] * MIN_STEPS_IN_SLICE)))


def _tiles(size: Size, kernel: Kernel) -> int:
    (tile_m, tile_n, _), (cluster_m, cluster_n) = kernel.threadblock, kernel.cluster
    clusters = ceil_div(size.m, tile_m * cluster_m) * ceil_div(size.n, tile_n * cluster_n)
    return max(1, clusters * cluster_m * cluster_n * size.batches)


def cycles(size: Size, schedule: Schedule, slices: int, rates: Rates = RATES) -> float:
    kernel, processors = schedule.kernel, schedule.target.processors
    (tile_m, tile_n, tile_k), (cluster_m, cluster_n) = schedule.tile, kernel.cluster
    m, n, k, batches = size
    element, result = schedule.a.type.size, schedule.result.type.size
    blocks = _tiles(size, kernel) * slices
    waves = ceil_div(blocks, processors)
    steps = ceil_div(ceil_div(k, tile_k), slices)

    multiplying = tile_m * tile_n * tile_k * element / rates.multiplied_bytes
    if not schedule.specialised:  # Its rates vary too much from card to card to say more than this.
        return waves * (tile_m * tile_n + 32 * (tile_m + tile_n)) * (steps + 2 + 8 * (slices > 1))
    missing_rows = max(0, tile_m - m) + max(0, tile_n - n)
    step = max(multiplying, rates.least_step + rates.missing_row * missing_rows)
    written = schedule.total.size if slices > 1 else result
    epilogue = min(tile_m, m) * min(tile_n, n) * written / rates.stored_bytes
    if not schedule.stores_by_tensor_map:
        epilogue *= 2
    if (
        kernel.ping_pong
    ):  # One consumer takes twice as long over a tile, while the other multiplies.
        busy = max(waves * steps * step, waves * epilogue) + 2 * epilogue
    else:
        busy = waves * (steps * step + epilogue)

    loaded = (
        blocks * steps * (tile_m / cluster_n + tile_n / cluster_m) * tile_k * element / processors
    )
    stored = batches * m * n * result / processors
    needed = batches * (m + n) * k * element / processors + stored
    limits = busy, loaded / rates.cache_bytes, needed / rates.memory_bytes
    total = math.pow(sum(limit**rates.overlap for limit in limits), 1 / rates.overlap)
    if slices > 1:
        total += rates.reduction + stored / result * written * slices / rates.cache_bytes
    return total + rates.energy * loaded + rates.cluster * (cluster_m * cluster_n > 1)
