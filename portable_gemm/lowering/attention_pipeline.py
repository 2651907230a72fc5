"""Attention in the specialised pipeline: its shared memory, and its source."""

import functools
import itertools
from typing import NamedTuple

from portable_gemm.description.fitting import unchecked_schedule
from portable_gemm.description.instruction import WARPGROUP_THREADS
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import BARRIER_BYTES, LINE_BYTES, Schedule
from portable_gemm.description.signature import Signature, alike
from portable_gemm.description.target import Target
from portable_gemm.description.values import round_up
from portable_gemm.lowering.arguments import tensor_maps
from portable_gemm.lowering.attention import COMMON_STEPS, COMMON_TILES, SIGNATURE, attention_traits
from portable_gemm.lowering.attention_layout import Tiles, Variant
from portable_gemm.lowering.members import constants, struct, types
from portable_gemm.lowering.source import Program, assemble
from portable_gemm.lowering.traits import inner_group_traits

SWIZZLE_BYTES = 8 * LINE_BYTES  # A tile starts on a multiple.
_SIGNATURE = Signature(
    SIGNATURE.name, *alike(("k_maps", "v_maps"), tensor_maps(1)), *SIGNATURE.arguments, alignment=64
)
_TILES = *COMMON_TILES, "tile_order", "specialised_ptx", "specialised_tiles"


class Pipeline(NamedTuple):
    """Shared memory has each consumer's queries, the two rings, and then their barriers."""

    products: tuple[Schedule, Schedule]  # As one consumer has them.
    consumer_bytes: int
    rings: tuple[int, int]
    barriers: tuple[int, int]
    shared_bytes: int


def _in_panels(variant: Variant) -> Variant:
    """TMA loads whole lines, and fills them up with zeros."""
    panel = LINE_BYTES // variant.element.size
    width, value_width = (round_up(x, panel) for x in variant[1:3])
    return variant._replace(width=width, value_width=value_width)


@functools.lru_cache(maxsize=256)
def pipeline_of(variant: Variant, tiles: Tiles, target: Target) -> Pipeline:
    def scheduled(b: str, n: int, k: int) -> Schedule:
        operands = f"{variant.element}:row", f"{variant.element}:{b}", "f32:row"
        shape = tiles.warp_rows, n, k
        kernel = Kernel(*operands, shape, shape, tiles.stages, pipeline="specialised")
        return unchecked_schedule(kernel, target)

    wide = _in_panels(variant)
    scores = scheduled("column", tiles.columns, wide.width)
    mixing = scheduled("row", wide.value_width, tiles.columns)
    own = max(scores.tile_bytes(False), tiles.warp_rows * wide.staging_pitch)
    own = round_up(own, SWIZZLE_BYTES)
    sizes = [tiles.stages * each.tile_bytes(True) for each in (scores, mixing)]
    sizes += [(2 * tiles.stages + tiles.warps) * BARRIER_BYTES] * 2
    keys, values, of_keys, of_values, end = itertools.accumulate(sizes, initial=tiles.warps * own)
    return Pipeline((scores, mixing), own, (keys, values), (of_keys, of_values), end)


@functools.lru_cache(maxsize=256)
def lower_pipeline(variant: Variant, tiles: Tiles, target: Target) -> Program:
    products, own, rings, barriers, shared_bytes = pipeline_of(variant, tiles, target)
    generated = [
        _SIGNATURE.declaration(),
        attention_traits(_in_panels(variant), CONSUMER_BYTES=own),
    ]
    for i, name in enumerate(("Scores", "Mixing")):
        members = inner_group_traits(products[i], tiles.warps, (0, rings[i]), name == "Mixing")
        sums = types(Sums=f"GroupAccumulator<{name}>")
        generated.append(struct(name, sums, constants(BARRIER_OFFSET=barriers[i]), *members))
    entry = *COMMON_STEPS, "specialised_attention"
    source = assemble(target, f"attention, {tiles}", _TILES, generated, *entry)
    return Program(source, target, (tiles.warps + 1) * WARPGROUP_THREADS, _SIGNATURE, shared_bytes)
