"""The products in one of attention's kernels, and where their tiles lie in shared memory."""

import functools
import itertools
from dataclasses import replace
from typing import NamedTuple

from portable_gemm.description.elements import F32, S32, ElementType
from portable_gemm.description.fitting import unchecked_schedule
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import VECTOR_BYTES, Schedule
from portable_gemm.description.target import Target
from portable_gemm.lowering.fragments import Loads, plan_loads
from portable_gemm.lowering.hand_over import (
    HandOver,
    in_registers,
    is_better_transposed,
    transposed,
)


class Variant(NamedTuple):
    """All but the tiles that decides the source. The widths are those of the tiles."""

    element: ElementType
    width: int
    value_width: int
    is_ragged: bool = False  # Whether the rows that it writes end within a vector.
    scales_early: bool = False
    is_capped: bool = False
    mask: ElementType | None = None
    sink: ElementType = F32
    length: ElementType = S32
    page: ElementType | None = None
    is_split: bool = False
    gradients: str = ""  # Those that it finds, if any: "q", "k", "v" or "kv".

    @property
    def result(self) -> ElementType:
        return F32 if self.is_split else self.element

    @property
    def is_by_keys(self) -> bool:
        """Whether a block owns keys, and walks along the queries."""
        return self.gradients not in ("", "q")

    @property
    def staging_pitch(self) -> int:
        """A vector's padding spreads the banks."""
        width = max(self.value_width, self.width if self.gradients else 0)
        return width * self.result.size + VECTOR_BYTES


class Tiles(NamedTuple):
    """The columns are keys, or for the gradients of keys and values, queries."""

    warps: int
    warp_rows: int
    columns: int
    stages: int = 0  # In the specialised pipeline, whose warps are consumers. Otherwise none.

    @property
    def rows(self) -> int:
        return self.warps * self.warp_rows


class Product(NamedTuple):
    given: Schedule  # With the target's own instruction.
    seen: Schedule  # With that as the tile templates see it.
    loads: tuple[int, Loads, Loads]
    hand_over: HandOver | None = None  # If its A comes in registers.
    starts: tuple[int, int] = (0, 0)  # Of A's and B's tiles.

    def tile_bytes(self, is_b: bool) -> int:
        return 0 if self.hand_over and not is_b else self.seen.tile_bytes(is_b)


class Layout(NamedTuple):
    products: dict[str, Product]  # By their names in device source.
    shared_bytes: int
    second_stage: int = 0  # How far it lies from the first, if there is one.


@functools.lru_cache(maxsize=1024)
def layout_of(variant: Variant, tiles: Tiles, target: Target) -> Layout:
    """An `UnsupportedError` if the target's instruction does not divide the tiles."""
    layout = (_for_gradients if variant.gradients else _forward)(variant, tiles, target)
    staged = tiles.rows * variant.staging_pitch
    return layout._replace(shared_bytes=max(layout.shared_bytes, staged))


def _forward(variant: Variant, tiles: Tiles, target: Target) -> Layout:
    scores, mixing = _chain(variant.element, variant[1:3], tiles, target, stages=2)
    sizes = (x.tile_bytes(is_b) for x in (scores, mixing) for is_b in (False, True))
    q, k, weights, v, end = itertools.accumulate(sizes, initial=0)
    placed = scores._replace(starts=(q, k)), mixing._replace(starts=(weights, v))
    return Layout(dict(zip(("Scores", "Mixing"), placed, strict=True)), end)


def _for_gradients(variant: Variant, tiles: Tiles, target: Target) -> Layout:
    """Each tile that it walks along is read by two products, the second time transposed."""
    stages = 1 + ("async_copy" in target.features)
    (scores, by_slopes), (slopes, by_weights) = (
        _chain(variant.element, (width, width), tiles, target, stages) for width in variant[1:3]
    )
    sizes = [x.tile_bytes(False) for x in (scores, slopes, by_slopes, by_weights)]
    sizes += [x.tile_bytes(True) for x in (scores, slopes)]
    *own, first, second, end = itertools.accumulate(sizes, initial=0)
    named = {
        "Scores": scores._replace(starts=(own[0], first)),
        "Slopes": slopes._replace(starts=(own[1], second)),
        "BySlopes": _swizzled_as(by_slopes, scores)._replace(starts=(own[2], first)),
        "ByWeights": _swizzled_as(by_weights, slopes)._replace(starts=(own[3], second)),
    }
    second_stage = (end - first) * (stages - 1)
    return Layout(named, end + second_stage, second_stage)


def _swizzled_as(product: Product, other: Product) -> Product:
    steps, a, b = product.loads
    return product._replace(loads=(steps, a, replace(b, swizzle=other.loads[2].swizzle)))


def _chain(
    element: ElementType, widths: tuple[int, int], tiles: Tiles, target: Target, stages: int
) -> tuple[Product, Product]:
    """A product of rows with rows, and one of its sums with rows."""

    def scheduled(b: str, n: int, k: int) -> Schedule:
        # A column-major result leaves the columns in order.
        shapes = (tiles.rows, n, k), (tiles.warp_rows, n, k)
        kernel = Kernel(f"{element}:row", f"{element}:{b}", "f32:column", *shapes, stages)
        return unchecked_schedule(kernel, target)

    given = (
        scheduled("column", tiles.columns, widths[0]),
        scheduled("row", widths[1], tiles.columns),
    )
    if given[0].instruction.c != given[1].instruction.c:  # A lane must have the same rows in both.
        given = given[0], replace(given[1], instruction=given[0].instruction)
    first, second = (
        replace(x, instruction=transposed(x.instruction))
        if is_better_transposed(x.instruction)
        else x
        for x in given
    )
    hand_over = in_registers(first.instruction, second.instruction)
    loads = plan_loads(second, hand_over and hand_over[:2])
    return Product(given[0], first, plan_loads(first)), Product(given[1], second, loads, hand_over)
