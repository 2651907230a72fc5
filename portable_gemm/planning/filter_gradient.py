"""Plans the gradient of a convolution's filter: its patches, transposed, times the output's.

k runs through every pixel of every image, so it is nearly always split, in a fixed order.
"""

import math
from collections.abc import Sequence
from typing import Any

from portable_gemm.description.typing_rules import default_accumulator
from portable_gemm.planning.candidates import base_kernel
from portable_gemm.planning.convolution import add_product, is_depthwise, sampled
from portable_gemm.planning.depthwise import add_depthwise_gradient, with_any_tile
from portable_gemm.planning.images import (
    Axis,
    Images,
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


def plan_filter_gradient(
    views: Sequence[Any], window: Window, options: Options, planner: Planner
) -> Planned:
    """A is the images, and B the gradient of the output. The result must be dense."""
    slides, result = window.slides, filters_of(views[OUT], OUT, window.groups)
    groups = 1 if is_depthwise(result) else window.groups
    x, y = (images_of(views[slot], slot, len(slides), groups) for slot in (A, B))
    is_plain = is_pointwise(slides) and all(map(_all_pixels, (sampled(x, slides), y)))
    if is_plain and not is_depthwise(result):
        return _multiply(planner, _by_pixels(sampled(x, slides)), _by_pixels(y), result, options)
    x = in_vectors(planner, x)
    b = _by_pixels(y if y.is_in_vectors and _all_pixels(y) else dense_copy(planner, y))
    channels = result.outer[1].extent if is_depthwise(result) else x.channels.extent
    a = x.patches(slides, channels)._replace(rows=b.rows, batch_strides=(0, x.outer[0].stride))
    if is_depthwise(result):
        return _depthwise(planner, a, b, result)
    return _multiply(planner, a, b, result, options)


def _all_pixels(images: Images) -> Axis | None:
    return merged((images.outer[1], *images.pixels))


def _by_pixels(images: Images) -> Matrix:
    return images.matrix((Axis(1, 0), images.outer[0]), _all_pixels(images), images.channels)


def _multiply(planner: Planner, a: Matrix, b: Matrix, result: Images, options: Options) -> Planned:
    """Straight into the result, unless its layout or a copy's padding stands in the way."""
    (groups, outputs), depth = result.outer, merged((*result.pixels, result.channels))
    batch, a = (1, groups.extent), a.transposed()
    if depth and (depth.extent, outputs.extent) == (a.rows, b.columns):
        d = result.matrix((Axis(1, 0), groups), depth, outputs)
        return add_product(planner, Problem(batch, a, b, None, None, d), options)
    sums = planner.scratch(default_accumulator(a.type), b.columns, a.rows, batch).transposed()
    planned = add_product(planner, Problem(batch, a, b, None, None, sums), options)
    taps = merged(result.pixels)
    assert taps
    to_next_tap = a.rows // taps.extent * sums.row_stride
    sums = sums._replace(batch_strides=(sums.batch_strides[1], to_next_tap)).transposed()
    d = result.matrix((groups, taps), outputs, result.channels)
    _add_rounding(planner, (groups.extent, taps.extent), sums, 1, d, a)
    return planned._replace(steps=planner.finished())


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
