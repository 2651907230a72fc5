"""Plans attention and its gradients, from views of their arrays."""

import functools
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from portable_gemm.arrays.views import View
from portable_gemm.description.elements import BF16, F32, S32
from portable_gemm.description.instruction import Instruction
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.target import Target
from portable_gemm.description.values import ceil_div, round_up
from portable_gemm.lowering.arguments import divisor_fields
from portable_gemm.lowering.attention import (
    BAND,
    SHIFTED_ROWS,
    lower_attention,
    lower_merging,
    lower_outlines,
    lower_shifts,
)
from portable_gemm.lowering.attention_layout import Tiles, Variant
from portable_gemm.lowering.attention_pipeline import lower_pipeline
from portable_gemm.lowering.source import Program
from portable_gemm.planning.arguments import maps_of
from portable_gemm.planning.attention_shapes import MAX_LENGTH, Shapes
from portable_gemm.planning.attention_tiles import (
    CONSUMER_ROWS,
    ENOUGH_COLUMNS,
    pipeline_tiles,
    resident_blocks,
    schedules_of,
    spare_registers,
    tile_width,
    tiles_for,
)
from portable_gemm.planning.copies import aligned, stored_batch
from portable_gemm.planning.launch import Launch, Use
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.problem import Matrix
from portable_gemm.planning.select import SlowPathWarning

LEAST_LATE_SCALE = 2.0**-100  # Times zero, or a negative number, the top score is no longer so.
LEAST_THREADS = 64  # Fewer cannot keep enough copies on their way, even with only rows to spare.
LEAST_KEYS_IN_PART = 128
MAX_PARTS = 128
MAX_PARTS_ON_PROCESSOR = 4  # More only add to the merging.
MAX_TILE = 128  # Along either axis.
FACTS = 4  # For each query.
OUTLINE = 4  # Numbers, for each band of a mask.
LEAST_OUTLINED = 512  # A shorter walk gains less than the launch costs.
CONSUMER_TIMES = (1.4, 2, 2.65)  # Of a block with one to three, which hide each other's waits.

# Which of a kernel's four axes an array has, unless it is the last ones.
_AXES = {"sinks": (1,), "lengths": (0,), "block_table": (0, 3)}
_AXES |= dict.fromkeys(("log_sums", "of_log_sums"), (0, 1, 2))
OPERANDS = "q", "k", "v", "result", "of_result"  # Of one type, and read in vectors.


class Settings(NamedTuple):
    causal: bool = False
    scale: float | None = None
    window: int | None = None
    softcap: float | None = None

    def scale_for(self, width: int) -> float:
        return 1 / math.sqrt(width) if self.scale is None else self.scale

    def scales_early(self, has_mask_or_sinks: bool) -> bool:
        """If not, the kernels leave that to the exponent, and a row's top is of unscaled scores."""
        has_odd_scale = self.scale is not None and self.scale < LEAST_LATE_SCALE
        return bool(has_odd_scale or self.softcap or has_mask_or_sinks)


class AttentionPlanner:
    """`views` has each array's slot and View by name, and `written` names the results."""

    def __init__(
        self,
        planner: Planner,
        views: Mapping[str, tuple[int, View]],
        written: Sequence[str],
        shapes: Shapes,
        settings: Settings,
    ) -> None:
        self.planner, self.target, self.shapes = planner, planner.target, shapes
        self.settings = settings
        self.variant = _variant({name: x.type for name, (_, x) in views.items()}, shapes, settings)
        self.values = _sizes(shapes, settings)
        self.instructions: set[Instruction] = set()
        self.summary = ""  # Of its last tiled kernel.
        for name, (slot, view) in views.items():
            matrix, batch = _as_matrices(view, slot, _AXES.get(name, range(4)[-len(view.shape) :]))
            if name in OPERANDS and name not in written:
                matrix = aligned(planner, matrix, batch)
            self.values[name] = Use(matrix, batch, writable=name in written)

    def add_forward(self) -> None:
        shapes, variant = self.shapes, self._writing(self.shapes.value_width)
        self._add_outlines()
        tiles = self._forward_tiles(variant)
        if (parts := self._parts(variant, tiles)) > 1:
            self._add_split(variant._replace(is_split=True), parts)
        else:
            self._add_tiled(variant, tiles, shapes.rows)

    def _add_split(self, variant: Variant, parts: int) -> None:
        shapes = self.shapes
        batch, vector = (shapes.batch * parts, shapes.heads), VECTOR_BYTES // F32.size
        widths = {"partials": round_up(shapes.value_width, vector), "partial_ends": 2}
        for name, width in widths.items():
            self.values[name] = Use(
                self.planner.scratch(F32, shapes.queries, width, batch), batch, True
            )
        self.values["parts"] = divisor_fields(parts)
        tiles = self._forward_tiles(variant)
        self._add_tiled(variant, tiles, shapes.rows, parts, result=self.values["partials"])
        merging = Launch(lower_merging(variant, self.target), self.values)
        self.planner.add_launch(merging, 0, shapes.batch * shapes.heads * shapes.queries)

    def add_gradients(self) -> None:
        shapes, batch = self.shapes, (self.shapes.batch, self.shapes.key_heads)
        rows = round_up(shapes.rows + MAX_TILE, SHIFTED_ROWS)
        self.values["facts"] = Use(self.planner.scratch(F32, 1, rows * FACTS, batch), batch, True)
        self._add(lower_shifts(self.variant, self.target), rows // SHIFTED_ROWS)
        writing = self._writing(shapes.width, shapes.value_width)
        both = writing._replace(gradients="kv")
        tiles = self._tiles(both, shapes.keys)
        # Apart, each finds the weights anew, but has only half the sums to hold.
        fit_together = spare_registers(both, tiles, self.target) >= 0
        fit_together &= tiles.columns >= ENOUGH_COLUMNS // 2
        for gradients in ("q", "kv") if fit_together else "qkv":
            variant = writing._replace(gradients=gradients)
            rows = shapes.keys if variant.is_by_keys else shapes.rows
            if gradients != "v":  # That one follows "k".
                self._add_outlines(variant.is_by_keys)
            self._add_tiled(variant, self._tiles(variant, rows), rows)

    def _forward_tiles(self, variant: Variant) -> Tiles:
        """With few rows, memory sets the pace. The pipeline then gains only within one wave.

        It also reads a little before a window, where a cache may hold anything.
        """
        shapes = self.shapes
        suits = shapes.batch * shapes.key_heads <= self.planner.device.processors
        suits &= not self.settings.window
        suits |= shapes.rows >= CONSUMER_ROWS
        if suits and shapes.keys and (offered := pipeline_tiles(variant, self.target)):
            return min(offered, key=self._pipeline_time)
        return self._tiles(variant, shapes.rows)

    def _pipeline_time(self, tiles: Tiles) -> float:
        """In no particular unit. Under a causal mask blocks are uneven, and form no waves."""
        waves = self._blocks(tiles, self.shapes.rows) / self.planner.device.processors
        waves = max(1, waves + 0.25) if self.settings.causal else math.ceil(waves)
        return waves * CONSUMER_TIMES[tiles.warps - 1]

    def _add_outlines(self, by_keys: bool = False) -> None:
        """Of the mask, if there is one and the blocks' walk is long enough to gain from that."""
        self.values.pop("outlines", None)
        walk = self.shapes.rows if by_keys else self.shapes.keys
        if not self.variant.mask or walk < LEAST_OUTLINED:
            return
        given, batch, _ = self.values["mask"]
        mask = given._replace(rows=self.shapes.queries, columns=self.shapes.keys)
        mask = mask.transposed() if by_keys else mask
        rows = mask.rows if mask.row_stride else min(1, mask.rows)
        stored, bands = stored_batch(mask, batch), ceil_div(rows, BAND)
        found = self.planner.scratch(S32, bands, OUTLINE, stored)
        found = found._replace(row_stride=found.row_stride * (rows > 1))
        self.values["outlines"] = Use(found, stored, True)
        sizes = {"mask": Use(mask, batch), "queries": rows, "keys": mask.columns}
        sizes |= {"tiles": divisor_fields(bands), "key_heads": divisor_fields(stored[1])}
        launch = Launch(lower_outlines(self.variant.mask, self.target), self.values | sizes)
        self.planner.add_launch(launch, 0, math.prod(stored) * bands)

    def _writing(self, *widths: int) -> Variant:
        size = self.variant.element.size
        return self.variant._replace(is_ragged=any(x * size % VECTOR_BYTES for x in widths))

    def _blocks(self, tiles: Tiles, rows: int) -> int:
        return self.shapes.batch * self.shapes.key_heads * ceil_div(rows, tiles.rows)

    def _tiles(self, variant: Variant, rows: int) -> Tiles:
        """No taller than the rows need, and lower where the tallest would leave processors idle."""
        least = 16 * max(1, LEAST_THREADS // self.target.wave_size)
        most = min(MAX_TILE, max(least, 1 << (rows - 1).bit_length()))
        tiles = tiles_for(variant, most, self.target)
        if tiles.warp_rows > 16 and self._blocks(tiles, rows) < 2 * self.planner.device.processors:
            return tiles_for(variant, tiles.rows // 2, self.target)
        return tiles

    def _parts(self, variant: Variant, tiles: Tiles) -> int:
        """Into how many the keys are split, to fill the card."""
        shapes = self.shapes
        resident = 1 if tiles.stages else resident_blocks(variant, tiles, self.target)
        room = self.planner.device.processors * min(resident, MAX_PARTS_ON_PROCESSOR)
        keys = min(shapes.keys, (self.settings.window or MAX_LENGTH) + shapes.queries)
        most = min(MAX_PARTS, keys // LEAST_KEYS_IN_PART)
        blocks = self._blocks(tiles, shapes.rows)
        return max(1, min(room // blocks, most)) if blocks else 1

    def _add_tiled(
        self, variant: Variant, tiles: Tiles, rows: int, parts: int = 1, **values: Any
    ) -> None:
        if tiles.stages:
            values |= {f"{x}_maps": maps_of(self.values[x], tiles.columns) for x in "kv"}
        lower = lower_pipeline if tiles.stages else lower_attention
        self._add(lower(variant, tiles, self.target), ceil_div(rows, tiles.rows), parts, **values)
        products = schedules_of(variant, tiles, self.target)
        if variant.element is BF16 and any(x.instruction.op_class == "simt" for x in products):
            _warn_of_slow_bf16(self.target)
        self.instructions |= {each.instruction for each in products}
        self.summary = f"{products[0].instruction_name}, attention {tiles.rows}x{tiles.columns}"

    def _add(self, program: Program, tiles: int, parts: int = 1, **values: Any) -> None:
        """So many tiles for each head of keys."""
        launch = Launch(program, self.values | values | {"tiles": divisor_fields(tiles)})
        self.planner.add_launch(
            launch, 0, self.shapes.batch * self.shapes.key_heads * tiles * parts
        )


@functools.cache
def _warn_of_slow_bf16(target: Target) -> None:
    if any(each.op_class == "tensorop" for each in target.instructions):
        warnings.warn(
            f"{target.name} has no bf16 instruction, so attention on bf16 runs without its matrix "
            "units, several times slower than on f16. Convert q, k and v if f16 can hold them.",
            SlowPathWarning,
            stacklevel=2,
        )


def _variant(types: dict[str, Any], shapes: Shapes, settings: Settings) -> Variant:
    return Variant(
        types["q"],
        tile_width(shapes.width),
        tile_width(shapes.value_width),
        scales_early=settings.scales_early("mask" in types or "sinks" in types),
        is_capped=bool(settings.softcap),
        mask=types.get("mask"),
        sink=types.get("sinks", F32),
        length=types.get("lengths", S32),
        page=types.get("block_table"),
    )


def _sizes(shapes: Shapes, settings: Settings) -> dict[str, Any]:
    divisors = {
        "group": shapes.heads // max(1, shapes.key_heads),
        "key_heads": shapes.key_heads,
        "parts": 1,
        "page_length": shapes.page_length,
    }
    return {
        **{x: getattr(shapes, x) for x in ("keys", "width", "value_width", "pages")},
        "queries": shapes.queries if shapes.heads else 0,
        **{name: divisor_fields(value) for name, value in divisors.items()},
        "is_causal": settings.causal,
        "window": settings.window or MAX_LENGTH,
        "scale": settings.scale_for(shapes.width),
        "softcap": settings.softcap or 0,
    }


def _as_matrices(view: View, slot: int, axes: Sequence[int]) -> tuple[Matrix, tuple[int, ...]]:
    shape, strides = [1] * 4, [0] * 4
    for axis, extent, stride in zip(axes, view.shape, view.strides, strict=False):
        shape[axis], strides[axis] = extent, stride * (extent > 1)
    sizes = shape[2], shape[3], strides[2], strides[3]
    return Matrix(view.type, slot, *sizes, (*strides[:2],), 0, view.misalignment), (*shape[:2],)
