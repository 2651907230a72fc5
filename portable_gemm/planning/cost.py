"""A model of how long a kernel takes: a pure function of sizes and the target's numbers.

Times are in cycles of one processor. The rates were fitted to the specialised pipeline on an H100.
Their proportions are much the same on other cards, and only the ranking of kernels matters.
"""

import functools
import math
from typing import NamedTuple

from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import fit
from portable_gemm.description.target import Target
from portable_gemm.description.values import ceil_div

MIN_STEPS_IN_SLICE = 4

MULTIPLIED_BYTES = 4096  # Multiply-adds in a cycle, times the size of an operand.
LEAST_STEP = 190  # Cycles for a tile of k, however small.
MISSING_ROW = 3.6  # Cycles to fill a row that lies past the edge with zeros.
STRADDLING_ROW = 4.5  # Cycles to load a row that starts within a sector.
CACHE_BYTES = 64  # In a cycle, for each processor, when all are loading.
MEMORY_BYTES = 14  # Likewise, from device memory.
STORED_BYTES = 43  # In a cycle of the epilogue.
ACTIVATION = 1.6  # How much longer an epilogue takes with one.
REDUCTION = 3300  # Cycles that split-K's second kernel adds, besides its bytes.
PARTIAL_BYTES = 5.4  # In a cycle, of split-K's partial sums.
LOCKSTEP = 1.09  # How much longer blocks take in a cluster, waiting for each other.
ENERGY = 0.0069  # Cycles lost to the power limit for each byte received.
OVERLAP = 6  # The higher, the better the limits hide behind the greatest of them.


class Size(NamedTuple):
    m: int
    n: int
    k: int
    batches: int
    # For A and B: whether rows start 16 bytes into a 32-byte sector, which slows TMA.
    straddling: tuple[bool, bool] = (False, False)

    def seen_by(self, kernel: Kernel) -> "Size":
        return self.swapped() if kernel.swap_operands else self

    def swapped(self) -> "Size":
        return Size(self.n, self.m, self.k, self.batches, self.straddling[::-1])


def filling_slices(size: Size, kernel: Kernel, target: Target) -> int:
    """As many slices of k as give each processor one block."""
    model = model_of(kernel, target)
    return model.filling_slices(size, model.tiles(size))


def cycles(size: Size, kernel: Kernel, target: Target, slices: int) -> float:
    """`size` is as the kernel sees it."""
    model = model_of(kernel, target)
    return model.cycles(size, model.tiles(size), slices)


class Model:
    """One kernel's. Each new size asks every candidate, so what a size cannot change is kept."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        schedule = fit(kernel, target)
        self.kernel, self.processors = kernel, target.processors
        self.tile = tile_m, tile_n, tile_k = schedule.tile
        self.members = a_members, b_members = schedule.members
        tile_m, tile_n = (
            tile_m * a_members,
            tile_n * b_members,
        )  # As they are loaded and multiplied.
        self.cluster = cluster_m, cluster_n = kernel.cluster
        self.element, self.result = schedule.a.type.size, schedule.result.type.size
        self.total, self.stage_bytes = schedule.total_bytes, schedule.stage_bytes
        self.least_slice = kernel.threadblock[2] * MIN_STEPS_IN_SLICE
        self.multiplying = tile_m * tile_n * tile_k * self.element / MULTIPLIED_BYTES
        self.own_rows = tile_m / cluster_n, tile_n / cluster_m  # Of A and B, that one block loads.
        self.loaded_bytes = sum(self.own_rows) * tile_k * self.element
        work = ACTIVATION if kernel.activation or kernel.epilogue else 1
        self.byte_stored = work / STORED_BYTES * (1 if schedule.stores_by_tensor_map else 2)
        self.lockstep = LOCKSTEP if cluster_m * cluster_n > 1 else 1
        self.cycles = self._specialised_cycles if schedule.specialised else self._warp_cycles

    def tiles(self, size: Size) -> int:
        (tile_m, tile_n, _), (cluster_m, cluster_n) = self.tile, self.cluster
        clusters = ceil_div(size.m, tile_m * cluster_m) * ceil_div(size.n, tile_n * cluster_n)
        return clusters * cluster_m * cluster_n * size.batches or 1

    def filling_slices(self, size: Size, tiles: int) -> int:
        return min(self.processors // tiles, size.k // self.least_slice) or 1

    def _warp_cycles(self, size: Size, tiles: int, slices: int) -> float:
        """Its rates vary too much from card to card to say more than this."""
        (tile_m, tile_n, tile_k), (a_members, b_members) = self.tile, self.members
        tile_m, tile_n = tile_m * a_members, tile_n * b_members
        waves, steps = ceil_div(tiles * slices, self.processors), ceil_div(size.k, tile_k * slices)
        depth = steps * tile_k * self.element + 128 + 512 * (slices > 1)  # With the epilogue's.
        return waves * (tile_m * tile_n + 32 * (tile_m + tile_n)) * depth

    def _specialised_cycles(self, size: Size, tiles: int, slices: int) -> float:
        (tile_m, tile_n, tile_k), processors = self.tile, self.processors
        m, n, k, batches, (a_straddles, b_straddles) = size
        a_members, b_members = self.members
        waves, steps = -(-tiles * slices // processors), -(-k // (tile_k * slices))
        rows, columns = m if m < tile_m else tile_m, n if n < tile_n else tile_n
        step = max(
            self.multiplying,
            STRADDLING_ROW * (a_straddles * self.own_rows[0] + b_straddles * self.own_rows[1]),
            LEAST_STEP
            + MISSING_ROW * ((tile_m - rows) * a_members + (tile_n - columns) * b_members),
        )
        written = self.total if slices > 1 else self.result
        epilogue = rows * columns * written * self.byte_stored
        if self.kernel.ping_pong:  # One consumer takes twice as long, as the other multiplies.
            busy = max(waves * steps * step, waves * epilogue) + 2 * epilogue
        else:
            busy = waves * (steps * step + epilogue)

        # From here on, amounts are for each processor.
        all_steps, results = tiles * slices * steps / processors, batches * m * n / processors
        from_cache = all_steps * self.loaded_bytes / CACHE_BYTES
        read = batches * (m * a_members + n * b_members) * k * self.element / processors
        needed = read + results * self.result
        limits = busy**OVERLAP + from_cache**OVERLAP + (needed / MEMORY_BYTES) ** OVERLAP
        total = math.pow(limits, 1 / OVERLAP)
        if slices > 1:
            total += REDUCTION + results * written * slices / PARTIAL_BYTES
        return total * self.lockstep + ENERGY * all_steps * self.stage_bytes


model_of = functools.lru_cache(maxsize=1024)(Model)
