"""Makes a product of a convolution, with a row for each pixel and a column for each output."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from portable_gemm.arrays.views import View
from portable_gemm.description.elements import Operand
from portable_gemm.description.kernel import Kernel, compute_type
from portable_gemm.errors import ArgumentError
from portable_gemm.lowering.arguments import Slide
from portable_gemm.planning.candidates import base_kernel
from portable_gemm.planning.depthwise import add_depthwise, is_small_group
from portable_gemm.planning.extras import PAIRED_B, PAIRED_BIAS, is_pair, paired, with_extras
from portable_gemm.planning.images import (
    Axis,
    Images,
    as_patches,
    axes_of,
    axis,
    dense_copy,
    filters_of,
    images_of,
    merged,
)
from portable_gemm.planning.options import Options, refuse_contradictions, with_epilogue_types
from portable_gemm.planning.phases import (
    Phase,
    filters_for,
    phases_of,
    restricted,
    transposed_filters,
)
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.problem import BIAS, OUT, A, B, C, Matrix, Problem
from portable_gemm.planning.product import Planned
from portable_gemm.planning.select import general_kernel, kernel_for, tuned_choice
from portable_gemm.planning.shapes import broadcast, broadcasts
from portable_gemm.planning.tiles import grouped_kernel
from portable_gemm.planning.window import MAX_EXTENT, Window, is_pointwise

X, W, RESIDUAL = A, B, C  # The slots.
# The depthwise kernel takes one phase in a launch. Past so many, small groups are products.
FEW_PHASES = 8


class _Pass(NamedTuple):
    """An ordinary convolution: the whole of one, or some phases of a transposed one."""

    slides: tuple[Slide, ...]
    filters: list[Images]  # Two for a pair.
    phases: tuple[Phase, ...] = ()  # None if it has every pixel of the result.


def has_even_pixels(view: View, axes: int) -> bool:
    """Whether one stride leads from each pixel of an image to the next, across rows too."""
    return merged(axes_of(view, axes)) is not None


def sampled(x: Images, slides: Sequence[Slide]) -> Images:
    """The pixels that a filter of one tap reads."""
    pairs = zip(x.pixels, slides, strict=True)
    return x._replace(pixels=tuple(axis(s.outputs, p.stride * s.stride) for p, s in pairs))


def add_product(planner: Planner, problem: Problem, options: Options) -> Planned:
    """On the kernel that was tuned for it, or else on the best by the model."""
    simple, location = problem.simplified(), planner.location
    options = replace(options, kind="convolution") if problem.a.patches else options
    if planner.is_general:
        kernel = general_kernel(simple, options, location.target)
    else:
        tuned = tuned_choice(simple, options, location, [simple.m])
        kernel = tuned or kernel_for([problem], options, location.target)
    typed = with_epilogue_types(kernel, problem)
    steps = planner.add_product(problem, typed, options.split_k).finished()
    return Planned(steps, compute_type(typed), simple, kernel)


class Forward:
    """Plans a convolution, or a transposed one.

    `views` has one for each slot. All but x, w and the bias must have even pixels.
    """

    def __init__(
        self, views: Sequence[Any], window: Window, options: Options, planner: Planner
    ) -> None:
        self.views, self.window, self.options, self.planner = views, window, options, planner
        self.axes = len(window.slides)

    def plan(self, is_transposed: bool) -> Planned:
        slots, groups = (W, PAIRED_B)[: 1 + is_pair(self.options.epilogue)], self.window.groups
        filters = [filters_of(self.views[slot], slot, groups) for slot in slots]
        filters = [*map(transposed_filters, filters)] if is_transposed else filters
        if 0 in self.views[W].shape:
            return self._without_products(filters)
        grouped = self._grouped_kernel(filters[0])
        in_strips = not grouped and self._suits_strips(filters[0], is_transposed)
        passes = [_Pass(self.window.slides, filters)]
        passes = [*self._phases(filters, may_batch=not in_strips)] if is_transposed else passes
        if in_strips:
            return self._plan_each(passes, self._images(X, 1), self._depthwise)
        if grouped:
            x = as_patches(self.planner, self._images(X, groups // grouped.groups))
            return self._plan_each(passes, x, functools.partial(self._in_groups, grouped))
        x, (slides, filters, is_spaced) = self._images(X, groups), passes[0]
        if is_pointwise(slides) and not is_spaced and merged(sampled(x, slides).pixels):
            problem = self._problem(sampled(x, slides).by_pixels(), map(_as_b, filters), groups)
            return add_product(self.planner, problem, self.options)
        return self._plan_each(passes, as_patches(self.planner, x), self._implicit)

    def _grouped_kernel(self, filters: Images) -> Kernel | None:
        (groups, outputs), channels = filters.outer, filters.channels
        if given := self.options.kernel:
            fits = groups.extent % given.groups == 0 and given.warp[1] == outputs.extent
            if given.groups > 1 and not (fits and given.threadblock[2] == channels.extent):
                raise ArgumentError(
                    f"the kernel is for {given.groups} groups at a time, each of "
                    f"{given.threadblock[2]} channels and {given.warp[1]} outputs; there are "
                    f"{groups.extent}, of {channels.extent} and {outputs.extent}"
                )
            return given if given.groups > 1 else None
        if groups.extent == 1 or self.planner.is_general:
            return None
        by_rows = self._images(OUT, 1).by_pixels().operand(True).row_major
        types = (self.views[slot].type for slot in (X, W, OUT))
        base = base_kernel([*map(Operand, types, (True, False, by_rows))], self.options)
        sizes = groups.extent, outputs.extent, channels.extent
        return grouped_kernel(replace(base, kind="convolution"), self.planner.target, *sizes)

    def _suits_strips(self, filters: Images, is_transposed: bool) -> bool:
        (groups, outputs), channels = filters.outer, filters.channels
        if groups.extent == 1 or channels.extent == 1:
            return groups.extent > 1
        if is_transposed and math.prod(x.stride for x in self.window.slides) > FEW_PHASES:
            return False
        operands = [Operand(self.views[slot].type, True) for slot in (X, W, OUT)]
        kernel = base_kernel(operands, self.options)
        return is_small_group(channels.extent, outputs.extent, kernel, self.planner.target)

    def _images(self, slot: int, groups: int) -> Images:
        return images_of(self.views[slot], slot, self.axes, groups)

    def _without_products(self, filters: list[Images]) -> Planned:
        nothing, groups = Axis(0, 0), self.window.groups
        a = self._images(X, groups)._replace(pixels=(Axis(self._pixels, 0),), channels=nothing)
        b = (_as_b(each._replace(pixels=(), channels=nothing)) for each in filters)
        return add_product(self.planner, self._problem(a.by_pixels(), b, groups), self.options)

    @property
    def _pixels(self) -> int:
        return int(math.prod(self.views[OUT].shape[-self.axes :]))

    def _phases(self, filters: list[Images], may_batch: bool) -> Iterator[_Pass]:
        slides = self.window.slides
        is_spaced = any(each.stride > 1 for each in slides)
        for each in phases_of(slides, may_batch):
            own_filters = [filters_for(each, x) for x in filters]
            yield _Pass(tuple(x.slide for x in each), own_filters, each * is_spaced)

    def _plan_each(self, passes: list[_Pass], x: Images, plan: Any) -> Planned:
        """It reports the pass with the most taps."""
        in_use = self.planner.scratch_used
        for each in sorted(passes, key=lambda each: math.prod(x.taps for x in each.slides)):
            self.planner.scratch_used = in_use  # The passes run one after the other.
            planned: Planned = plan(x, each)
        return planned

    def _implicit(self, x: Images, part: _Pass) -> Planned:
        filters = part.filters
        if not all(_lies_as_a_patch(w, x) for w in filters):
            filters = [dense_copy(self.planner, w, may_halve=x.is_halved) for w in filters]
        a = x.patches(part.slides, x.channels.extent)
        problem = self._problem(a, map(_as_b, filters), self.window.groups)
        return add_product(self.planner, self._arranged(problem, part), self.options)

    def _in_groups(self, kernel: Kernel, x: Images, part: _Pass) -> Planned:
        """Each of x's groups is several of the convolution's."""
        b = [_as_b(_side_by_side(self.planner, w, kernel.groups)) for w in part.filters]
        a = x.patches(part.slides, x.channels.extent)._replace(columns=b[0].rows)
        problem = self._arranged(self._problem(a, b, x.outer[0].extent), part)
        refuse_contradictions(kernel, problem)
        typed = with_epilogue_types(kernel, problem)
        steps = self.planner.add_product(problem, typed, slices=1).finished()
        return Planned(steps, compute_type(typed), problem, kernel)

    def _depthwise(self, x: Images, part: _Pass) -> Planned:
        """The image is read where it lies."""
        _, outputs = part.filters[0].outer
        b = _by_taps(self.planner, part.filters)
        a = x.patches(part.slides, outputs.extent)._replace(columns=b[0].rows)
        problem = self._arranged(self._problem(a, b, 1), part)
        operands = [problem.a.operand(True), problem.b.operand(True), problem.d.operand(True)]
        kernel = with_epilogue_types(base_kernel(operands, self.options), problem)
        add_depthwise(self.planner, problem, kernel)
        return Planned(self.planner.finished(), compute_type(kernel), problem)

    def _problem(self, a: Matrix, filters: Any, groups: int) -> Problem:
        """With a batch of (groups, images), and all of the result's pixels."""
        views, expression, shape = self.views, self.options.epilogue, self.views[OUT].shape
        b, *second = filters

        def like_c(name: str, view: View) -> Matrix:
            pixels = math.prod(view.shape[-self.axes :])
            if not (broadcasts(view.shape, shape) and pixels in (self._pixels, 1)):
                raise ArgumentError(
                    f"{name} has shape {view.shape}; it must broadcast to the result's {shape}, "
                    "and have all of an image's pixels or just one"
                )
            return images_of(broadcast(view, shape), RESIDUAL, self.axes, groups).by_pixels()

        result = self._images(OUT, groups)
        c = views[RESIDUAL] and like_c("residual", views[RESIDUAL])
        problem = Problem((groups, result.outer[1].extent), a, b, c, None, result.by_pixels())
        first = _with_bias(problem, views[BIAS])
        if second:
            first = paired(first, _with_bias(problem._replace(b=second[0]), views[PAIRED_BIAS]))
        return with_extras(first, expression, views, like_c) if expression else first

    def _arranged(self, problem: Problem, part: _Pass) -> Problem:
        problem = _with_images_outermost(problem)
        if not part.phases:
            return problem
        return restricted(problem, part.phases, self.window.slides)


def _by_taps(planner: Planner, filters: list[Images]) -> list[Matrix]:
    """Transposed, as the depthwise kernel takes them: a row has all the groups' outputs."""
    first = filters[0]
    (groups, outputs), rows, size = first.outer, (*first.pixels, first.channels), first.type.size
    if whole := merged(first.outer):
        transposed = [w._replace(outer=(), pixels=rows, channels=whole) for w in filters]
        if not (merged(rows) and all(w.is_in_vectors for w in transposed)):
            transposed = [dense_copy(planner, w) for w in transposed]
        rows, groups = transposed[0].pixels, Axis(groups.extent, outputs.extent * size)
    else:  # The copy must take one group at a time, and so may pad each.
        transposed = [
            w._replace(outer=(), pixels=(*rows, groups), channels=outputs) for w in filters
        ]
        transposed = [dense_copy(planner, w, may_halve=True) for w in transposed]
        rows, groups = transposed[0].pixels[:-1], transposed[0].pixels[-1]
    columns = Axis(groups.extent * groups.stride // size, size)
    return [w.matrix((groups, Axis(1, 0)), merged(rows), columns) for w in transposed]


def _side_by_side(planner: Planner, filters: Images, count: int) -> Images:
    """With the outputs of `count` groups as one group's."""
    (groups, step), *batched, outputs = filters.outer
    outer = axis(groups // count, step * count), *batched, Axis(count, step), outputs
    w = filters._replace(outer=outer)
    if not (w.is_in_vectors and merged(outer[-2:]) and merged((*w.pixels, w.channels))):
        w = dense_copy(planner, w)
    joined = merged(w.outer[-2:])
    assert joined
    return w._replace(outer=(*w.outer[:-2], joined))


def _lies_as_a_patch(filters: Images, x: Images) -> bool:
    is_aligned = filters.access_bytes >= x.access_bytes
    is_even = merged((*filters.pixels, filters.channels)) is not None
    return is_aligned and is_even and filters.channels.extent == x.channels.extent


def _as_b(filters: Images) -> Matrix:
    """With a batch of the groups, the images, and any phases."""
    groups, *batched, outputs = filters.outer
    depth = merged((*filters.pixels, filters.channels))
    return filters.matrix((groups, Axis(1, 0), *batched), depth, outputs)


def _with_bias(problem: Problem, view: View | None) -> Problem:
    if not view:
        return problem
    step, d = view.strides[-1], problem.d
    strides = 0, step * (d.columns > 1), (step * d.columns * (problem.batch[0] > 1), 0)
    bias = Matrix(view.type, BIAS, d.rows, d.columns, *strides, 0, view.misalignment)
    return problem._replace(bias=bias)


def _with_images_outermost(problem: Problem) -> Problem:
    """A batch of (images, groups), or of groups alone where the images' pixels follow evenly."""
    groups, images = problem.batch
    rows = problem.m * images
    ends = problem.ends.values()
    stacks = rows <= MAX_EXTENT and (
        problem.m == 1 or all(x.batch_strides[1] == x.row_stride * x.rows for x in ends)
    )

    def arranged(matrix: Matrix) -> Matrix:
        group, image, *further = matrix.batch_strides
        if not stacks or matrix is problem.b:
            return matrix._replace(batch_strides=(image, group, *further))
        step = image if problem.m == 1 and not matrix.patches else matrix.row_stride
        return matrix._replace(rows=rows, row_stride=step, batch_strides=(0, group))

    return problem.changed((1 if stacks else images, groups), arranged)
