"""Chooses the tiles of attention's kernels from a target's numbers."""

import functools

from portable_gemm.description.schedule import VECTOR_BYTES, Schedule
from portable_gemm.description.target import Target
from portable_gemm.errors import UnsupportedError
from portable_gemm.lowering.attention_layout import Layout, Product, Tiles, Variant, layout_of
from portable_gemm.lowering.attention_pipeline import pipeline_of
from portable_gemm.planning.occupancy import (
    REGISTER_BYTES,
    RESERVED_BYTES,
    most_registers,
    narrow_wave_registers,
)

WIDTHS = (32, 64, 96, 128, 192, 256)  # Each has kernels of its own, and zeros fill up the rest.
SHAPES = ((4, 32), (4, 16), (2, 16), (1, 16), (1, 8))  # Warps, and the rows of each.
COLUMNS = (64, 32, 16, 8)
ENOUGH_COLUMNS = 32  # With fewer, the barriers outweigh a taller tile.
BOOKKEEPING_REGISTERS = 40
QUERY_REGISTERS = 4, 2  # For each that a lane has scores of: as a row, and in passing as a column.
ADDRESS_REGISTERS = 16  # Without matrix loads, fragments need many addresses.
CONSUMER_ROWS = 64
# With one to three consumers. Several get their shares of registers, and one spills beyond these.
PIPELINE_COLUMNS = (128, 96, 64, 32), (128, 96, 64, 32), (128,)
PIPELINE_REGISTERS = 224, 240, 160
PIPELINE_BOOKKEEPING = 32


def tile_width(width: int) -> int:
    return next(x for x in WIDTHS if x >= width)


@functools.lru_cache(maxsize=1024)
def tiles_for(variant: Variant, most_rows: int, target: Target) -> Tiles:
    """The largest that fit, with at most so many rows if there are any such."""
    offered = (Tiles(*shape, columns) for shape in SHAPES for columns in COLUMNS)
    spares = {}
    for tiles in sorted(offered, key=lambda x: _unsuitability(x, most_rows)):
        if _is_within_shared_memory(variant, tiles, target):
            spares[tiles] = spare_registers(variant, tiles, target)
            if spares[tiles] >= 0:
                return tiles
    if not spares:
        raise UnsupportedError(
            f"{target.name}'s {target.shared_memory:,} bytes of shared memory are too few for "
            f"attention on {variant.element} that is {max(variant[1:3])} wide"
        )
    return max(spares, key=spares.__getitem__)  # It may spill, which costs only time.


@functools.lru_cache(maxsize=1024)
def pipeline_tiles(variant: Variant, target: Target) -> tuple[Tiles, ...]:
    """For each number of consumers, the widest that fit, if the specialised pipeline serves."""
    served = {x.a_type for x in target.instructions if x.pipeline == "specialised"}
    if variant.element not in served or variant.page:
        return ()
    found = []
    for consumers, columns in enumerate(PIPELINE_COLUMNS, 1):
        offered = (Tiles(consumers, CONSUMER_ROWS, x, stages=2) for x in columns)
        found += [x for x in offered if _fits_pipeline(variant, x, target)][:1]
    return tuple(found)


def _fits_pipeline(variant: Variant, tiles: Tiles, target: Target) -> bool:
    """A lane holds both products' sums, the weights, and perhaps a mask on its way."""
    pipeline = pipeline_of(variant, tiles, target)
    scores, mixing = (each.sums_per_lane for each in pipeline.products)
    held = mixing + scores * (2.5 if variant.mask else 1.5) + PIPELINE_BOOKKEEPING
    has_registers = held <= PIPELINE_REGISTERS[tiles.warps - 1]
    return has_registers and pipeline.shared_bytes <= target.shared_memory


def schedules_of(variant: Variant, tiles: Tiles, target: Target) -> tuple[Schedule, ...]:
    """Of a kernel's products, on either loop."""
    if tiles.stages:
        return pipeline_of(variant, tiles, target).products
    return tuple(each.given for each in layout_of(variant, tiles, target).products.values())


def _unsuitability(tiles: Tiles, most_rows: int) -> tuple[int, ...]:
    return tiles.warp_rows < 16, tiles.rows > most_rows, max(0, ENOUGH_COLUMNS - tiles.columns)


def _is_within_shared_memory(variant: Variant, tiles: Tiles, target: Target) -> bool:
    try:
        return layout_of(variant, tiles, target).shared_bytes <= target.shared_memory
    except UnsupportedError:
        return False


def spare_registers(variant: Variant, tiles: Tiles, target: Target) -> float:
    layout = layout_of(variant, tiles, target)
    return most_registers(layout.products["Scores"].seen) - _needed_registers(variant, layout)


def _needed_registers(variant: Variant, layout: Layout) -> float:
    """The products' sums, tiles on their way to shared memory, and one set of fragments."""
    unused = {"q": {"ByWeights"}, "k": {"ByWeights"}, "v": {"Slopes", "BySlopes"}}
    products = [x for y, x in layout.products.items() if y not in unused.get(variant.gradients, ())]
    scores = products[0].seen
    sums = sum(x.seen.sums_per_lane for x in products) + scores.sums_per_lane * bool(variant.mask)
    axis = int(variant.is_by_keys)  # That of the queries.
    queries = scores.warp[axis] // scores.instruction.shape[axis]
    queries <<= sum(bit.axis == "mn"[axis] for bit in scores.instruction.c.element)
    held = _copy_registers(variant, layout) + max(map(_fragment_registers, products))
    return sums + held + QUERY_REGISTERS[axis] * queries + _fixed_registers(scores.target)


def _fixed_registers(target: Target) -> int:
    addresses = ADDRESS_REGISTERS * ("load_matrix" not in target.features)
    extra = 2 * target.extra_registers  # For each product.
    return BOOKKEEPING_REGISTERS + max(addresses, narrow_wave_registers(target)) + extra


def _copy_registers(variant: Variant, layout: Layout) -> float:
    """The gradients copy two tiles at a time. Each vector of a page has an address."""
    scores, second, *_ = (x.seen for x in layout.products.values())
    sizes = scores.tile_bytes(True), second.tile_bytes(True)
    vectors = (sum(sizes) if variant.gradients else max(sizes)) / scores.threads / VECTOR_BYTES
    held = 0 if scores.copies_asynchronously else VECTOR_BYTES // REGISTER_BYTES
    return vectors * (held + 2 * bool(variant.page))


def _fragment_registers(product: Product) -> float:
    schedule, (steps, *loads) = product.seen, product.loads
    shapes = zip(schedule.warp, schedule.instruction.shape, loads, strict=False)
    elements = sum(extent // step * x.layout.elements for extent, step, x in shapes)
    return steps * elements * schedule.element.size / REGISTER_BYTES


@functools.lru_cache(maxsize=1024)
def resident_blocks(variant: Variant, tiles: Tiles, target: Target) -> int:
    layout = layout_of(variant, tiles, target)
    reserved = RESERVED_BYTES * ("async_copy" in target.features)
    by_memory = target.processor_shared_memory // (layout.shared_bytes + reserved)
    registers = tiles.warps * target.wave_size * _needed_registers(variant, layout)
    return max(1, min(by_memory, int(target.processor_registers // registers)))
