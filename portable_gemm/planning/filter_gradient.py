"""Plans the gradient of a convolution's filter: its patches, transposed, times the output's.

k runs through every pixel of every image, so it is nearly always split, in a fixed order.

Small groups share a tile: several are multiplied as one, and the sums that pair one's inputs with
another's outputs are dropped. A forward pass gives each group its own warps instead. As one, they
would need zeros among the weights, which would carry one group's infinity into the others as NaN.
"""

import math
from collections.abc import Sequence
from typing import Any

from portable_gemm.description.typing_rules import default_accumulator
from portable_gemm.planning.candidates import base_kernel
from portable_gemm.planning.convolution import add_product, sampled
from portable_gemm.planning.depthwise import add_depthwise_gradient, with_any_tile
from portable_gemm.planning.images import (
    Axis,
    Images,
    as_patches,
    axis,
    dense_copy,
    filters_of,
    images_of,
    in_vectors,
    merged,
)
from portable_gemm.planning.options import Options
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.problem import OUT, A, B, Matrix, Problem
from portable_gemm.planning.product import Planned
from portable_gemm.planning.window import Window, is_pointwise

JOINED_CHANNELS = 32  # With more, the dropped sums would take longer than the loads.


def plan_filter_gradient(
    views: Sequence[Any], window: Window, options: Options, planner: Planner
) -> Planned:
    """A is the images, and B the gradient of the output. The result must be dense."""
    slides, result = window.slides, filters_of(views[OUT], OUT, window.groups)
    groups = 1 if _is_depthwise(result) else window.groups // _joined_groups(result)
    x, y = (images_of(views[slot], slot, len(slides), groups) for slot in (A, B))
    is_plain = is_pointwise(slides) and all(map(_all_pixels, (sampled(x, slides), y)))
    if is_plain and not _is_depthwise(result):
        return _multiply(planner, _by_pixels(sampled(x, slides)), _by_pixels(y), result, options)
    x = (in_vectors if _is_depthwise(result) else as_patches)(planner, x)
    b = _by_pixels(y if y.is_in_vectors and _all_pixels(y) else dense_copy(planner, y))
    channels = result.outer[1].extent if _is_depthwise(result) else x.channels.extent
    a = x.patches(slides, channels)._replace(rows=b.rows, batch_strides=(0, x.outer[0].stride))
    if _is_depthwise(result):
        return _depthwise(planner, a, b, result)
    return _multiply(planner, a, b, result, options)


def _is_depthwise(result: Images) -> bool:
    groups, outputs = result.outer
    return groups.extent > 1 and outputs.extent > 0 and result.channels.extent == 1


def _joined_groups(result: Images) -> int:
    """How many are multiplied as one."""
    groups, outputs = result.outer
    most = JOINED_CHANNELS // max(1, outputs.extent, result.channels.extent)
    return next((count for count in range(most, 1, -1) if groups.extent % count == 0), 1)


def _all_pixels(images: Images) -> Axis | None:
    return merged((images.outer[1], *images.pixels))


def _by_pixels(images: Images) -> Matrix:
    return images.matrix((Axis(1, 0), images.outer[0]), _all_pixels(images), images.channels)


def _multiply(planner: Planner, a: Matrix, b: Matrix, result: Images, options: Options) -> Planned:
    """Straight into the result, unless its layout or a copy's padding stands in the way."""
    (groups, outputs), depth = result.outer, merged((*result.pixels, result.channels))
    joined, a = _joined_groups(result), a.transposed()
    batch = 1, groups.extent // joined
    if depth and joined == 1 and (depth.extent, outputs.extent) == (a.rows, b.columns):
        d = result.matrix((Axis(1, 0), groups), depth, outputs)
        return add_product(planner, Problem(batch, a, b, None, None, d), options)
    if joined > 1:  # The sums of any padding would land among the next batch's.
        b = b._replace(columns=joined * outputs.extent)
    sums, to_next_group = _room_for_sums(planner, a, b, result)
    planned = add_product(planner, Problem(batch, a, b, None, None, sums), options)
    taps = merged(result.pixels)
    assert taps
    to_next_tap = a.rows // taps.extent * sums.row_stride
    sums = sums._replace(batch_strides=(to_next_group, to_next_tap)).transposed()
    d = result.matrix((groups, taps), outputs, result.channels)
    _add_rounding(planner, (groups.extent, taps.extent), sums, 1, d, a)
    return planned._replace(steps=planner.finished())


def _room_for_sums(planner: Planner, a: Matrix, b: Matrix, result: Images) -> tuple[Matrix, int]:
    """Also gives the one stride that leads from each group's own sums to the next's."""
    (groups, outputs), joined = result.outer, _joined_groups(result)
    batch, is_joined = (1, groups.extent // joined), joined > 1
    # Joined groups lie along a diagonal, and a spare line lets the next batch carry it on.
    lines = b.columns + is_joined
    sums = planner.scratch(default_accumulator(a.type), lines, a.rows, batch)
    step = sums.batch_strides[1]
    if is_joined:
        step = outputs.extent * sums.row_stride + result.channels.extent * sums.column_stride
    strides = 0, axis(batch[1], joined * step).stride
    return sums._replace(rows=b.columns, batch_strides=strides).transposed(), step


def _depthwise(planner: Planner, a: Matrix, b: Matrix, result: Images) -> Planned:
    d = result.matrix([Axis(1, 0)] * 2, merged(result.pixels), merged(result.outer))
    is_multiplied = result.outer[1].extent > 1  # Then no channel stands for the padding.
    b = b._replace(columns=d.columns) if is_multiplied else b
    sums, slices = add_depthwise_gradient(planner, a._replace(columns=d.rows), b)
    _add_rounding(planner, (1, 1), sums, slices, d, a)
    problem = Problem((), a.transposed(), b, None, None, d)
    return Planned(planner.finished(), default_accumulator(a.type), problem)


def _add_rounding(
    planner: Planner,
    batch: tuple[int, int],
    sums: Matrix,
    slices: int,
    d: Matrix,
    operand: Matrix,
) -> None:
    """Adds the slices of row-major sums, whose rows may be longer than the result's."""
    layouts = [x.operand(True)._replace(row_major=True) for x in (operand, operand, d)]
    kernel = with_any_tile(base_kernel(layouts, Options()))
    sums = sums._replace(rows=d.rows, columns=d.columns)
    if math.prod((*batch, d.rows, d.columns)):
        planner.add_reduction(Problem(batch, sums, sums, None, None, d), kernel, slices)
