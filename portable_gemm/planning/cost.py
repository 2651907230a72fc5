"""A model of how long a kernel takes: a pure function of sizes and the target's numbers.

Times are in cycles of a processor. The work is counted at the target's published rates, and
constants that ci/fit_model.py fits to an H100 say how near to those each loop comes. Only the
ranking of kernels matters. Everything broadcasts, so one call ranks many kernels on many sizes.
"""

import functools
import json
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.description.codings import STEP
from portable_gemm.description.fitting import fit
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import LINE_BYTES, VECTOR_BYTES, Schedule
from portable_gemm.description.target import Target
from portable_gemm.planning.occupancy import resident_blocks

CONSTANTS_FILE = Path(__file__).parent / "cost_constants.json"
BAND_ROWS = 16  # As in device/tiles/tile_order.h.
LEAST_SLICE_BYTES = 256  # Of a row.
FILLINGS = np.array([0, 0.5, 1, 2, 3, 4])  # Blocks for each processor that split-K may aim at.
LEAST_FILLING, UNFILLED_DOUBT = 0.6, 0.05  # Blocks for each processor, and what fewer may lose.
HALVED_PASSES = 5  # Over shared memory, that a copy in half vectors is worth. Measured on a stem.
SCALE_COST = 4  # Instructions to find and fetch one.
MOST_SPLIT_WAVES = 3  # Beyond these, a split would gain little and take much scratch memory.

Numbers = Any  # A number, or an array of them.


class Size(NamedTuple):
    m: Numbers
    n: Numbers
    k: Numbers
    batches: Numbers
    # For A and B: whether rows start 16 bytes into a 32-byte sector, which slows TMA.
    straddling: tuple[Numbers, Numbers] = (False, False)


class Constants(NamedTuple):
    """Of one loop. Those with no unit are multiples of a time at the published rate."""

    # One step along k
    multiplying: float
    shared: float
    loaded_row: float  # Cycles for 128 bytes that the block loads itself.
    shared_row: float  # Likewise, for those that another block of its cluster loads.
    missing_row: float  # Likewise, for a row past the edge.
    straddling_row: float
    short_row: float  # Cycles for a row that is under a cache line long.
    decoded_element: float  # Cycles.
    serial: float  # The share of these parts that does not overlap the others.
    one_stage: float  # Cycles for each line of a stage, if it cannot be filled while it is read.
    alone: float  # How much longer a block takes with no other to fill its pauses.
    few_warps: float  # And further so with only four warps.
    barrier: float  # Cycles.
    latency: float  # Cycles for a load.
    exposed: float  # The share of a step's work that cannot overlap that.
    # One tile
    start: float  # Cycles.
    staged_sum: float  # Cycles for each.
    direct_sum: float  # Likewise, if it does not pass through shared memory.
    stored_byte: float  # Cycles for each.
    activated_sum: float  # Further cycles for each.
    narrow_store: float  # Further cycles for each element, if lanes must store it.
    scattered_store: float  # Likewise, if neighbouring lanes' elements lie apart.
    crowding: float  # How much of another resident block's epilogue this one waits for.
    few_storers: float  # The share of an epilogue that more warps would shorten.
    # The whole kernel
    easing: float  # The share of a last wave's idle processors that the others profit from.
    cache_row: float  # Cycles for 128 bytes from the L2 cache, when all processors load.
    padded_row: float  # Likewise, for a row of a panel that zeros must fill up.
    padded_straddling_row: float  # Further cycles.
    memory: float
    idle: float  # How much of the memory's bandwidth is lost with each processor that has no block.
    second_read: float  # How much longer an operand takes from there if many blocks ask for it.
    pair_in_m: float  # How much of a wave two blocks of a cluster lose, waiting for each other.
    pair_in_n: float
    cluster_start: float  # Cycles.
    sharing: float  # Cycles that the next kernel loses if it cannot start beside this one.
    energy: float  # Cycles lost to the power limit for each 128 bytes through shared memory.
    loading_energy: float  # Likewise, from the L2 cache.
    launch: float  # Cycles.
    reduction: float  # Cycles for split-K's second kernel, besides its work.
    slice: float  # Cycles for each.
    partial_byte: float  # Cycles for each.


class Features(NamedTuple):
    """What the model knows of a kernel. m and n are the problem's, even if it swaps them."""

    tile_m: Numbers
    tile_n: Numbers
    tile_k: Numbers
    cluster_m: Numbers
    cluster_n: Numbers
    a_bytes: Numbers  # Of an element, with both members of a pair.
    b_bytes: Numbers
    a_panel: Numbers  # Rows that TMA loads as one, where they are the contiguous axis.
    b_panel: Numbers
    result_bytes: Numbers
    total_bytes: Numbers
    multiplying: Numbers  # Cycles of a step, at the published rate.
    shared_lines: Numbers  # That a step writes and reads.
    decoded: Numbers  # Elements in a step.
    converts_first: Numbers
    warps: Numbers
    warps_k: Numbers
    exposed_lines: Numbers  # Of its stage, if it has only one.
    ahead: Numbers  # How many steps the loads run ahead.
    resident: Numbers
    processors: Numbers  # That its clusters can use.
    ping_pong: Numbers
    activated: Numbers
    direct_stores: Numbers
    narrow_stores: Numbers
    scattered_stores: Numbers


def loop_of(schedule: Schedule) -> str:
    """Which constants it has."""
    loop = "asynchronous" if schedule.copies_asynchronously else "through_registers"
    loop = "specialised" if schedule.specialised else loop
    if any(schedule.codings):
        return f"{'scaling' if schedule.streamed is None else 'decoding'}_{loop}"
    return loop


@functools.cache
def fitted_constants() -> dict[str, Constants]:
    loops = json.loads(CONSTANTS_FILE.read_bytes())["loops"]
    return {loop: Constants(**values) for loop, values in loops.items()}


@functools.lru_cache(maxsize=4096)
def features_of(kernel: Kernel, target: Target) -> Features:
    schedule = fit(kernel, target)
    m, n = (1, 0) if kernel.swap_operands else (0, 1)
    cluster, size = prod(kernel.cluster), schedule.element.size
    # A cluster lies within one group of 16 to 18 processors, whose rest then stays idle.
    usable = target.processors * 10 // 11 if cluster > 2 else target.processors
    is_scattered = schedule.specialised and not (
        schedule.result.row_major or schedule.stages_columns
    )
    is_wide = schedule.alignment[2] * schedule.result.type.size == VECTOR_BYTES
    is_wide &= schedule.stores_by_tensor_map or schedule.stages_columns or not schedule.specialised
    halves = schedule.specialised and schedule.three_passes  # A stage holds two parts of each.
    k_major = schedule.a.row_major, not schedule.b.row_major
    panels = [LINE_BYTES // size if schedule.specialised and not x else 1 for x in k_major]
    sizes = [
        x.codes.bits / 8 if x and i == schedule.streamed else size
        for i, x in enumerate(schedule.codings)
    ]
    return Features(
        tile_m=schedule.tile[m],
        tile_n=schedule.tile[n],
        tile_k=schedule.tile[2] >> halves,
        cluster_m=kernel.cluster[m],
        cluster_n=kernel.cluster[n],
        a_bytes=sizes[m] * (schedule.members[m] << halves),
        b_bytes=sizes[n] * (schedule.members[n] << halves),
        a_panel=panels[m],
        b_panel=panels[n],
        result_bytes=schedule.result.type.size,
        total_bytes=schedule.total_bytes,
        multiplying=_multiplying(schedule) / (1 + halves),
        shared_lines=_shared_lines(schedule) * (1.5 if halves else 1),
        decoded=_decoded(schedule),
        converts_first=schedule.kernel.converts_first,
        warps=prod(schedule.warps) * (4 if schedule.specialised else 1),
        warps_k=schedule.warps[2],
        exposed_lines=schedule.stage_bytes / LINE_BYTES * (kernel.stages == 1),
        ahead=1 if loop_of(schedule) == "through_registers" else kernel.stages - 1,
        resident=resident_blocks(schedule),
        processors=max(1, usable // cluster) * cluster,
        ping_pong=kernel.ping_pong,
        activated=kernel.activation not in (None, "relu", "relu6") or bool(kernel.epilogue),
        direct_stores=bool(schedule.direct_run or schedule.stages_columns),
        narrow_stores=not (is_wide or is_scattered),
        scattered_stores=is_scattered,
    )


def _decoded(schedule: Schedule) -> float:
    """Elements in a step. With codings, it is the instructions that lanes spend on those."""
    elements = [
        count * rows * schedule.tile[2]
        for count, rows in zip(schedule.members, schedule.tile, strict=False)
    ]
    if not any(schedule.codings):
        operands = () if schedule.kernel.converts_first else (schedule.a, schedule.b)
        return sum(
            count for count, x in zip(elements, operands, strict=False) if schedule.format(x)
        )
    scaled = sum(bool(x and x.block) for x in schedule.codings) or schedule.group / STEP
    total = scaled * prod((*schedule.tile, *schedule.members)) / (schedule.group or STEP)
    total += SCALE_COST * schedule.threads * _scales_in_lane(schedule)
    if (side := schedule.streamed) is not None and (coding := schedule.codings[side]):
        repeats = schedule.warps[1 - side] << schedule.streamed_layout.lane.count(None)
        total += elements[side] * repeats * coding.codes.cost * (schedule.element.bits > 8)
    return total


def _scales_in_lane(schedule: Schedule) -> int:
    """That it fetches for each step."""
    total, instruction = 0, schedule.instruction
    for side, coding in enumerate(schedule.codings):
        if coding and coding.block and coding.block_rows % schedule.warp[side]:
            tiles = schedule.members[side] * schedule.warp[side] // instruction.shape[side]
            total += tiles << sum(bit.axis == "mn"[side] for bit in instruction.c.element)
    return total


def _multiplying(schedule: Schedule) -> float:
    target, instruction = schedule.target, schedule.instruction
    products: float = prod((*schedule.kernel.threadblock, *schedule.members))
    if not (schedule.specialised or schedule.is_lean):
        # These were not measured. They also spend their issue slots on loads, in this proportion.
        products *= 1 + 32 * sum(1 / (schedule.tile[i] * schedule.members[i]) for i in (0, 1))
    if instruction.op_class == "simt":
        sums = instruction.accumulator
        return products * (4 if sums.part else 1) * max(1, sums.real.size / 4) / target.simt_rate
    products *= 3 if schedule.three_passes else 1
    delay = 0 if schedule.specialised else target.instruction_delay / prod(instruction.shape)
    return products * (instruction.a_type.bits / 16 / target.matrix_rate + delay)


def _shared_lines(schedule: Schedule) -> float:
    """wgmma reads B anew for each 64 rows."""
    (tile_m, tile_n, _), (warp_m, warp_n, _) = schedule.tile, schedule.warp
    readers = tile_n / warp_n, tile_m / (64 if schedule.specialised else warp_m)
    is_halved = (schedule.is_lean and x * 2 < VECTOR_BYTES for x in schedule.alignment)
    passes = [x + (HALVED_PASSES if y else 1) for x, y in zip(readers, is_halved, strict=False)]
    tiles = (schedule.members[i] * schedule.tile_bytes(i) * passes[i] for i in (0, 1))
    return sum(tiles) / LINE_BYTES


def stacked(features: Sequence[Features]) -> Features:
    return Features(*np.array(features, np.float32).T.copy())


def _limit(*times: Numbers) -> Numbers:
    """The greatest, and somewhat more where others come near it and so get in its way."""
    total = functools.reduce(np.maximum, times)
    shares = sum(np.square(np.square(time / total)) for time in times)
    return total * np.sqrt(np.sqrt(shares))


def _tiles(x: Features, size: Size) -> tuple[Numbers, Numbers]:
    return (
        np.ceil(size.m / (x.tile_m * x.cluster_m)) * x.cluster_m,
        np.ceil(size.n / (x.tile_n * x.cluster_n)) * x.cluster_n,
    )


def cycles(x: Features, size: Size, slices: Numbers, target: Target, c: Constants) -> Numbers:
    """No size may be zero."""
    tiles_m, tiles_n = _tiles(x, size)
    rows, columns = size.m / tiles_m, size.n / tiles_n  # Within the edges, on average.
    blocks = tiles_m * tiles_n * size.batches * slices
    steps = np.ceil(np.ceil(size.k / x.tile_k) / slices)
    written = np.where(slices > 1, x.total_bytes, x.result_bytes)
    work, loaded = _step_work(x, size, rows, columns, c)
    epilogue = _epilogue(x, rows * columns, written, slices == 1, c)
    busy = _busiest_processor(x, blocks, steps, work, epilogue, c)

    all_steps = blocks * steps / target.processors
    from_memory = _from_memory(x, size, blocks, target, c)
    padding = all_steps * _padding(x, size, tiles_m, tiles_n, c)
    total = _limit(busy, padding, all_steps * loaded * c.cache_row, from_memory)
    waiting = c.pair_in_m * (x.cluster_m == 2) + c.pair_in_n * (x.cluster_n == 2)
    total = total * (1 + waiting / np.ceil(blocks / x.processors))
    total = total + all_steps * (c.energy * x.shared_lines + c.loading_energy * loaded)
    total = total + (c.launch + c.cluster_start * (x.cluster_m * x.cluster_n > 1))
    total = total + c.sharing * (blocks > x.processors * (x.resident - 1))
    total = total + x.converts_first * _converting(x, size, target, c)
    partials = size.m * size.n * size.batches * x.total_bytes / target.processors
    return total + (slices > 1) * (c.reduction + slices * (c.slice + partials * c.partial_byte))


def _step_work(
    x: Features, size: Size, rows: Numbers, columns: Numbers, c: Constants
) -> tuple[Numbers, Numbers]:
    """How long a step keeps the processor's busiest part busy, and how many lines it loads."""
    a_lines, b_lines = x.tile_k * x.a_bytes / LINE_BYTES, x.tile_k * x.b_bytes / LINE_BYTES
    own_a, own_b = rows * a_lines / x.cluster_n, columns * b_lines / x.cluster_m
    loaded, received = own_a + own_b, rows * a_lines + columns * b_lines
    missing = (x.tile_m - rows) * a_lines + (x.tile_n - columns) * b_lines
    loading = (
        loaded * (c.loaded_row + c.short_row * (np.minimum(a_lines, b_lines) < 1))
        + (received - loaded) * c.shared_row
        + missing * c.missing_row
        + (own_a * size.straddling[0] + own_b * size.straddling[1]) * c.straddling_row
    )
    parts = x.multiplying * c.multiplying, x.shared_lines * c.shared, loading
    return _limit(*parts) + c.serial * sum(parts) + x.decoded * c.decoded_element, loaded


def _padding(x: Features, size: Size, tiles_m: Numbers, tiles_n: Numbers, c: Constants) -> Numbers:
    """Cycles in a step of the average block, for panels that TMA must fill up with zeros."""
    a_row, b_row = (c.padded_row + each * c.padded_straddling_row for each in size.straddling)
    of_a = (size.m % x.a_panel > 0) * a_row / (tiles_m * x.cluster_n)
    of_b = (size.n % x.b_panel > 0) * b_row / (tiles_n * x.cluster_m)
    return x.tile_k * (of_a + of_b)


def _epilogue(
    x: Features, elements: Numbers, written: Numbers, is_final: Numbers, c: Constants
) -> Numbers:
    stores = c.narrow_store * x.narrow_stores + c.scattered_store * x.scattered_stores
    each = written * c.stored_byte + stores + is_final * x.activated * c.activated_sum
    sums = x.tile_m * x.tile_n * x.warps_k * np.where(x.direct_stores, c.direct_sum, c.staged_sum)
    return (elements * each + sums) * (1 + c.few_storers * 8 / x.warps)


def _busiest_processor(
    x: Features, blocks: Numbers, steps: Numbers, work: Numbers, epilogue: Numbers, c: Constants
) -> Numbers:
    """It runs its blocks in rounds of as many as are resident, and then the rest."""
    alone = work * (1 + c.alone + c.few_warps * 4 / x.warps) + c.barrier
    alone = alone + c.one_stage * x.exposed_lines
    waiting = c.latency / x.ahead + c.exposed * work

    def round_of(count: Numbers) -> Numbers:
        loop = steps * _limit(count * work, alone, waiting)
        ending = c.start + epilogue * (1 + c.crowding * (count - 1))
        return np.where(x.ping_pong, _limit(loop, (loop + ending) / 2), loop + ending)

    share = blocks / x.processors
    most = np.ceil(share)
    rounds = np.ceil(most / x.resident) - 1
    busy = rounds * round_of(x.resident) + round_of(most - rounds * x.resident)
    return busy * (1 - c.easing * (1 - share / most)) + x.ping_pong * epilogue


def _converting(x: Features, size: Size, target: Target, c: Constants) -> Numbers:
    """Two further kernels, which between them read and write both operands."""
    moved = 2 * size.batches * size.k * (size.m * x.a_bytes + size.n * x.b_bytes)
    return 2 * c.reduction + moved * (c.memory * target.clock / (1000 * target.bandwidth))


def _from_memory(x: Features, size: Size, blocks: Numbers, target: Target, c: Constants) -> Numbers:
    """The time for device memory. What does not stay in the L2 cache is read again for each use."""

    def misses(footprint: Numbers) -> Numbers:
        return np.clip(footprint * (2 / target.l2_bytes) - 1, 0, 1)

    a, b = size.m * size.k * x.a_bytes, size.n * size.k * x.b_bytes
    tiles_m, tiles_n = _tiles(x, size)
    band = np.minimum(tiles_m, BAND_ROWS)
    waves_in_band = np.maximum(1, band * tiles_n / (x.processors * x.resident))
    a_reads = 1 + (waves_in_band - 1) * misses(a * band / tiles_m)
    b_reads = 1 + (np.ceil(tiles_m / band) - 1) * misses(b)
    a_reads = a_reads + c.second_read * (1 - x.cluster_n / tiles_n)
    b_reads = b_reads + c.second_read * (1 - x.cluster_m / tiles_m)
    moved = size.batches * (a * a_reads + b * b_reads + size.m * size.n * x.result_bytes)
    slowing = c.memory * (1 + c.idle * np.maximum(0, 1 - blocks / target.processors))
    return moved * slowing * (target.clock / (1000 * target.bandwidth))


def slice_options(x: Features, size: Size) -> Numbers:
    """Along a new first axis: numbers of slices that fill the card. 1 stands for none."""
    tiles_m, tiles_n = _tiles(x, size)
    fillings = FILLINGS.astype(np.float32).reshape(-1, *[1] * np.ndim(tiles_m))
    wanted = np.floor(fillings * x.processors / (tiles_m * tiles_n * size.batches))
    steps = np.ceil(size.k / x.tile_k)
    most = np.maximum(1, np.minimum(steps // 2, size.k * x.a_bytes // LEAST_SLICE_BYTES))
    # Slices are whole steps, which may leave the last ones nothing.
    return np.ceil(steps / np.ceil(steps / np.minimum(np.maximum(wanted, 2), most)))


class Model:
    """Sizes broadcast against its kernels along the last axis."""

    def __init__(self, kernels: Sequence[Kernel], target: Target) -> None:
        self.kernels, self.target = kernels, target
        self.features = stacked([features_of(kernel, target) for kernel in kernels])
        loops = [loop_of(fit(kernel, target)) for kernel in kernels]
        self.is_through_registers = loops[0] == "through_registers"
        self.constants = fitted_constants()[loops[0]]
        if len(set(loops)) > 1:
            each = np.array([fitted_constants()[loop] for loop in loops], np.float32)
            self.constants = Constants(*each.T)

    def cycles(self, size: Size, slices: Numbers = 1) -> Numbers:
        return cycles(self.features, _as_floats(size), np.float32(slices), *self._card)

    def best_split(self, size: Size) -> tuple[Numbers, Numbers]:
        """The least time with parallel split-K, and the slices that give it."""
        options = slice_options(self.features, size := _as_floats(size))
        tiles = np.multiply(*_tiles(self.features, size)) * size.batches
        times = cycles(self.features, size, options, *self._card)
        times = np.where(tiles > MOST_SPLIT_WAVES * self.target.processors, np.inf, times)
        best = times.argmin(axis=0)[None]
        return np.take_along_axis(times, best, 0)[0], np.take_along_axis(options, best, 0)[0]

    def doubt(self, size: Size, slices: Numbers) -> Numbers:
        """A factor for near ties. Copies through registers need many blocks to hide their latency,
        and how many is known only for the card that the model was fitted to."""
        blocks = np.multiply(*_tiles(self.features, size := _as_floats(size))) * size.batches
        is_unfilled = blocks * slices < LEAST_FILLING * self.target.processors
        return 1 + UNFILLED_DOUBT * (is_unfilled & self.is_through_registers)

    @property
    def _card(self) -> tuple[Target, Constants]:
        return self.target, self.constants


def _as_floats(size: Size) -> Size:
    m, n, k, batches = (np.maximum(np.float32(extent), np.float32(1)) for extent in size[:4])
    return Size(m, n, k, batches, size.straddling)


@functools.lru_cache(maxsize=4096)
def best_slices(size: Size, kernel: Kernel, target: Target) -> int:
    """For a kernel with parallel split-K."""
    model = Model([kernel], target)
    (time,), (slices,) = model.best_split(size)
    return int(slices) if time < model.cycles(size)[0] else 1
