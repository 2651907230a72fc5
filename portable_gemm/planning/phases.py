"""Splits a transposed convolution into ordinary ones, none of which multiplies a zero in vain.

Along an axis with a stride of s, the result's pixels p, p + s, p + 2s ... are a phase. All meet
the same taps, so they are a convolution of the input with those in reverse, at a stride of 1.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from portable_gemm.description.values import ceil_div
from portable_gemm.lowering.arguments import Slide, Spacing
from portable_gemm.planning.images import Images, axis
from portable_gemm.planning.problem import Matrix, Problem


class Phase(NamedTuple):
    """Along one axis. It stands for `alike` neighbours, each of which takes the next taps."""

    slide: Slide
    first_pixel: int
    first_tap: int
    tap_step: int
    alike: int = 1


def phases_of(slides: Sequence[Slide], may_batch: bool) -> Iterator[tuple[Phase, ...]]:
    """`slides` are those of the convolution that is transposed."""
    return itertools.product(*(_phases_along(each, may_batch) for each in slides))


def _phases_along(slide: Slide, may_batch: bool) -> list[Phase]:
    phases: list[Phase] = []
    for pixel in range(min(slide.stride, slide.size)):
        new = _phase_at(pixel, slide)
        if may_batch and phases and _follows(phases[-1], new):
            phases[-1] = phases[-1]._replace(alike=phases[-1].alike + 1)
        else:
            phases.append(new)
    return phases


def _follows(last: Phase, new: Phase) -> bool:
    has_next_taps = not new.slide.taps or new.first_tap == last.first_tap + last.alike
    return new.slide == last.slide and has_next_taps


def _phase_at(pixel: int, whole: Slide) -> Phase:
    size, all_taps, stride, dilation, padding, _ = whole
    common = math.gcd(stride, dilation)
    taps = [t for t in range(all_taps) if (pixel + padding - t * dilation) % stride == 0]
    before = (taps[-1] * dilation - pixel - padding) // stride if taps else 0
    slide = Slide(whole.outputs, len(taps), 1, dilation // common, before, 0)
    slide = slide._replace(after=ceil_div(size - pixel, stride) - slide.outputs)
    return Phase(slide, pixel, taps[-1] if taps else 0, -stride // common)


def transposed_filters(filters: Images) -> Images:
    """With their outputs and channels swapped."""
    groups, outputs = filters.outer
    return filters._replace(outer=(groups, filters.channels), channels=outputs)


def filters_for(phases: Sequence[Phase], filters: Images) -> Images:
    """A batch of phases has its axes after the groups'."""
    pairs = [(phase, taps.stride) for phase, taps in zip(phases, filters.pixels, strict=True)]
    groups, outputs = filters.outer
    return filters._replace(
        outer=(groups, *(axis(x.alike, stride) for x, stride in pairs if x.alike > 1), outputs),
        pixels=tuple(axis(x.slide.taps, stride * x.tap_step) for x, stride in pairs),
        offset=filters.offset + sum(x.first_tap * stride for x, stride in pairs),
    )


def restricted(problem: Problem, phases: Sequence[Phase], slides: Sequence[Slide]) -> Problem:
    """From one whose result has every pixel, and whose B has the phases' batch axes already."""
    pixels, *steps = (math.prod(x.size for x in slides[i:]) for i in range(len(slides) + 1))
    sizes = tuple(x.slide.outputs for x in phases)
    apart = pixels, *(step * x.stride for step, x in zip(steps, slides, strict=True))
    spacing, rows = Spacing(sizes, apart), problem.m // pixels * math.prod(sizes)
    first = sum(x.first_pixel * step for x, step in zip(phases, steps, strict=True))
    batch = [(x.alike, step) for x, step in zip(phases, steps, strict=True) if x.alike > 1]

    def own_rows(matrix: Matrix) -> Matrix:
        if matrix is problem.b:
            return matrix
        stride = matrix.row_stride
        return matrix._replace(
            rows=rows,
            offset=matrix.offset + first * stride,
            batch_strides=(*matrix.batch_strides, *(step * stride for _, step in batch)),
            spacing=spacing if stride else None,
        )

    return problem.changed((*problem.batch, *(count for count, _ in batch)), own_rows)
