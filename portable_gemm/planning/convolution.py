"""Makes a product of a convolution, with a row for each pixel and a column for each output."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from portable_gemm.arrays.views import View, dense_view
from portable_gemm.description.expression import Expression
from portable_gemm.description.kernel import compute_type
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.values import ceil_div
from portable_gemm.errors import ArgumentError
from portable_gemm.lowering.arguments import Patches
from portable_gemm.planning.candidates import base_kernel
from portable_gemm.planning.depthwise import add_depthwise
from portable_gemm.planning.extras import PAIRED_B, PAIRED_BIAS, is_pair, paired, with_extras
from portable_gemm.planning.options import Options, with_epilogue_types
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.problem import BIAS, OUT, SCRATCH, A, B, C, Matrix, Problem
from portable_gemm.planning.product import Planned
from portable_gemm.planning.select import kernel_for, tuned_choice
from portable_gemm.planning.shapes import broadcast, broadcasts
from portable_gemm.planning.window import MAX_EXTENT, Window

X, W, RESIDUAL = A, B, C  # The slots.


class _Images(NamedTuple):
    """An array of (images, groups, channels, height, width), and where it is."""

    view: View
    slot: int
    offset: int = 0

    def matrix(self, batch_strides: tuple[int, ...], rows: int, row_stride: int) -> Matrix:
        """With a column for each channel of a group."""
        element, shape, strides, misalignment, _ = self.view
        sizes = rows, shape[2], row_stride * (rows > 1), strides[2]
        return Matrix(element, self.slot, *sizes, batch_strides, self.offset, misalignment)

    def pixels(self) -> Matrix:
        """A batch of (groups, images), with a row for each pixel."""
        image, group, _, down, along = self.view.strides
        height, width = self.view.shape[3:]
        return self.matrix((group, image), height * width, along if width > 1 else down)


def has_even_pixels(view: View) -> bool:
    """Whether one stride leads from each pixel of an image to the next, across rows too."""
    (height, width), (down, along) = view.shape[-2:], view.strides[-2:]
    return min(height, width) <= 1 or down == along * width


def is_depthwise(w: View, window: Window) -> bool:
    return w.shape[1] == 1 and window.groups > 1 and w.shape[0] > 0


def plan_convolution(
    views: Sequence[Any], window: Window, options: Options, planner: Planner
) -> Planned:
    """`views` has one for each slot. All but x, w and the bias must have even pixels."""
    x, w, location = views[X], views[W], planner.location
    if is_depthwise(w, window):
        problem = _depthwise_problem(planner, views, window, options.epilogue)
        operands = [problem.a.operand(True), problem.b.operand(True), problem.d.operand(True)]
        kernel = with_epilogue_types(base_kernel(operands, options), problem)
        add_depthwise(planner, problem, kernel)
        return Planned(planner.finished(), compute_type(kernel), problem)
    if (window.is_pointwise and has_even_pixels(_sampled(x, window))) or 0 in w.shape:
        a, groups = _split(_sampled(x, window), X, window.groups).pixels(), window.groups
        problem = _problem(
            a, lambda slot: _filters(_split(views[slot], slot, 1), groups), views, options.epilogue
        )
    else:
        problem = _implicit_problem(planner, views, window, options.epilogue)
        options = replace(options, kind="convolution")
    simple = problem.simplified()
    tuned = tuned_choice(simple, options, location, [simple.m])
    kernel = tuned or kernel_for([problem], options, location.target)
    typed = with_epilogue_types(kernel, problem)
    steps = planner.add_product(problem, typed, options.split_k).finished()
    return Planned(steps, compute_type(typed), simple, kernel)


def _sampled(x: View, window: Window) -> View:
    """The pixels that a filter of one tap reads."""
    *others, down, along = x.strides
    strides = (*others, down * window.y.stride, along * window.x.stride)
    return x._replace(shape=(*x.shape[:-2], window.y.outputs, window.x.outputs), strides=strides)


def _split(view: View, slot: int, groups: int) -> _Images:
    """A view may lack the images' axis."""
    images, channels, *sizes = (1, *view.shape)[-4:]
    image, channel, *steps = (0, *view.strides)[-4:]
    shape = (images, groups, channels // groups, *sizes)
    strides = (image, channel * shape[2], channel, *steps)
    kept = tuple(stride * (extent > 1) for stride, extent in zip(strides, shape, strict=True))
    return _Images(view._replace(shape=shape, strides=kept), slot)


def _filters(w: _Images, groups: int) -> Matrix:
    """B, from weights in which one stride leads through all of an output's."""
    element, (outputs, _, channels, height, width), strides, misalignment, _ = w.view
    rows, columns = channels * height * width, outputs // groups
    steps = (strides[2] if channels > 1 else element.size) * (rows > 1), strides[0] * (columns > 1)
    batch_strides = strides[0] * columns * (groups > 1), 0
    return Matrix(element, w.slot, rows, columns, *steps, batch_strides, w.offset, misalignment)


def _problem(
    a: Matrix, b_in: Callable[[int], Matrix], views: Sequence[Any], expression: Expression | None
) -> Problem:
    """With a batch of (groups, images). `b_in` gives the B that is in a slot."""
    b, out = b_in(W), views[OUT]
    groups = max(1, out.shape[-3] // max(1, b.columns))

    def like_c(name: str, view: View) -> Matrix:
        pixels = (1, 1, *view.shape)[-2:]
        if not (broadcasts(view.shape, out.shape) and pixels in (out.shape[-2:], (1, 1))):
            raise ArgumentError(
                f"{name} has shape {view.shape}; it must broadcast to the result's {out.shape}, "
                "and have all of an image's pixels or just one"
            )
        return _split(broadcast(view, out.shape), RESIDUAL, groups).pixels()

    result = _split(out, OUT, groups)
    c, d = views[RESIDUAL] and like_c("residual", views[RESIDUAL]), result.pixels()
    problem = Problem((groups, result.view.shape[0]), a, b, c, None, d)
    first = _with_bias(problem, views[BIAS])
    if is_pair(expression):
        first = paired(first, _with_bias(problem._replace(b=b_in(PAIRED_B)), views[PAIRED_BIAS]))
    return with_extras(first, expression, views, like_c) if expression else first


def _with_bias(problem: Problem, view: View | None) -> Problem:
    if not view:
        return problem
    step, d = view.strides[-1], problem.d
    strides = 0, step * (d.columns > 1), (step * d.columns * (problem.batch[0] > 1), 0)
    bias = Matrix(view.type, BIAS, d.rows, d.columns, *strides, 0, view.misalignment)
    return problem._replace(bias=bias)


def _implicit_problem(
    planner: Planner, views: Sequence[Any], window: Window, expression: Expression | None
) -> Problem:
    images = _in_vectors(planner, _split(views[X], X, window.groups))
    channels = images.view.shape[2]

    def b_in(slot: int) -> Matrix:
        weights = _in_vectors(planner, _split(views[slot], slot, 1), dense=True)
        return _filters(weights, window.groups)

    a = _patches(images, window, channels)._replace(columns=channels * window.taps)
    return _with_images_outermost(_problem(a, b_in, views, expression))


def _depthwise_problem(
    planner: Planner, views: Sequence[Any], window: Window, expression: Expression | None
) -> Problem:
    """The image is read where it lies. The weights are transposed, to a row for each tap."""
    outputs = views[W].shape[0]

    def b_in(slot: int) -> Matrix:
        w = views[slot]
        image = w._replace(shape=(outputs, *w.shape[2:]), strides=(w.strides[0], *w.strides[2:]))
        taps = _in_vectors(planner, _split(image, slot, 1), dense=True)
        return taps.pixels()._replace(columns=outputs)

    a = _patches(_split(views[X], X, 1), window, outputs // window.groups)
    return _with_images_outermost(
        _problem(a._replace(columns=window.taps), b_in, views, expression)
    )


def _patches(images: _Images, window: Window, channels: int) -> Matrix:
    image, group, _, down, along = images.view.strides
    patches = Patches((image, down, along), window.y, window.x, channels, images.view.span())
    return images.matrix((group, image), window.pixels, 0)._replace(patches=patches)


def _with_images_outermost(problem: Problem) -> Problem:
    """A batch of (images, groups), or of groups alone where the images' pixels follow evenly."""
    groups, images = problem.batch
    rows = problem.m * images
    ends = problem.ends.values()
    stacks = rows <= MAX_EXTENT and (
        problem.m == 1 or all(x.batch_strides[1] == x.row_stride * x.rows for x in ends)
    )

    def arranged(matrix: Matrix) -> Matrix:
        group, image = matrix.batch_strides
        if not stacks or matrix is problem.b:
            return matrix._replace(batch_strides=(image, group))
        step = image if problem.m == 1 and not matrix.patches else matrix.row_stride
        return matrix._replace(rows=rows, row_stride=step, batch_strides=(0, group))

    return problem.changed((1 if stacks else images, groups), arranged)


def _in_vectors(planner: Planner, source: _Images, dense: bool = False) -> _Images:
    """With each pixel's channels of a group as whole, aligned vectors: a padded copy if need be.

    If `dense`, no gap may lie between pixels either.
    """
    element, (images, groups, channels, height, width), strides, misalignment, _ = source.view
    vector = VECTOR_BYTES // element.size
    padded = ceil_div(channels, vector) * vector
    packed = dense_view(element, (images, groups * padded, height, width), channels_last=True)
    copy = _split(packed, SCRATCH, groups)
    steps = (misalignment, *strides[:2], *strides[3:])
    is_aligned = padded == channels and not any(step % VECTOR_BYTES for step in steps)
    matched = slice(2, None if dense else 3)
    if is_aligned and strides[matched] == copy.view.strides[matched]:
        return source
    copy = copy._replace(offset=planner.area(packed.span()[1]).offset)

    def by_rows(each: _Images) -> Matrix:
        image, group, _, down, along = each.view.strides
        return each.matrix((group, image, down), width, along)

    planner.add_copy(by_rows(source), by_rows(copy), (groups, images, height))
    return copy
