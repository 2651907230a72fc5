"""A convolution's images and filters as sizes and strides, and their copies in whole vectors."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from portable_gemm.arrays.views import View
from portable_gemm.description.elements import ElementType
from portable_gemm.description.schedule import HALF_VECTOR_BYTES, VECTOR_BYTES
from portable_gemm.description.values import round_up
from portable_gemm.lowering.arguments import Patches, Slide
from portable_gemm.planning.copies import add_copy
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.problem import SCRATCH, Matrix


class Axis(NamedTuple):
    extent: int
    stride: int  # In bytes, and 0 if it has one element.


def axis(extent: int, stride: int) -> Axis:
    return Axis(extent, stride * (extent > 1))


def merged(axes: Iterable[Axis]) -> Axis | None:
    """The one axis that leads through all their elements in order, if there is one."""
    whole = Axis(1, 0)
    for extent, stride in axes:
        if whole.extent > 1 and extent > 1 and whole.stride != stride * extent:
            return None
        whole = axis(whole.extent * extent, stride if extent > 1 else whole.stride)
    return whole


def axes_of(view: View, count: int) -> list[Axis]:
    """Its last so many. Those that it lacks have one element."""
    return [*[Axis(1, 0)] * count, *map(axis, view.shape, view.strides)][-count:]


class Images(NamedTuple):
    """Filters are such too: there is one for each output of each group, and its pixels are taps."""

    type: ElementType
    slot: int
    outer: tuple[Axis, ...]  # The groups, and last the images or the outputs.
    pixels: tuple[Axis, ...]
    channels: Axis  # Of one group.
    misalignment: int = 0
    offset: int = 0

    @property
    def access_bytes(self) -> int:
        """Of the widest aligned access that leads through each pixel's channels."""
        (count, step), size = self.channels, self.type.size
        starts = self.misalignment + self.offset, *(x.stride for x in (*self.outer, *self.pixels))
        is_dense = count == 1 or step == size
        return math.gcd(VECTOR_BYTES, count * size, *starts) if is_dense else 0

    @property
    def is_in_vectors(self) -> bool:
        return self.access_bytes == VECTOR_BYTES

    @property
    def is_halved(self) -> bool:
        """Whether each pixel's channels are one aligned half of a vector."""
        return self.access_bytes == self.channels.extent * self.type.size == HALF_VECTOR_BYTES

    def matrix(self, batch: Sequence[Axis], rows: Axis | None, columns: Axis | None) -> Matrix:
        assert rows and columns, "the axes must merge"
        sizes, steps = zip(rows, columns, strict=True)
        strides = tuple(each.stride for each in batch)
        return Matrix(self.type, self.slot, *sizes, *steps, strides, self.offset, self.misalignment)

    def by_pixels(self) -> Matrix:
        """With a row for each pixel of an image, and a batch of the outer axes."""
        return self.matrix(self.outer, merged(self.pixels), self.channels)

    def patches(self, slides: Sequence[Slide], channels: int) -> Matrix:
        """With a row for each output pixel of an image. `channels` is as a Patches has it."""
        shape, strides = zip(*self.outer, *self.pixels, self.channels, strict=True)
        steps = tuple(each.stride for each in (self.outer[-1], *self.pixels))
        patches = Patches(steps, tuple(slides), channels, View(self.type, shape, strides).span())
        rows = Axis(math.prod(each.outputs for each in slides), 0)
        columns = self.channels.extent * math.prod(each.taps for each in slides)
        # It must not be 0 for a single channel, since it tells which axis runs along the patches.
        step = self.channels.stride if self.channels.extent > 1 else self.type.size
        matrix = self.matrix(self.outer, rows, Axis(columns, step))
        return matrix._replace(patches=patches)


def images_of(view: View, slot: int, axes: int, groups: int) -> Images:
    """`view` has ([images,] channels, ...), with so many axes of pixels."""
    images, channels, *pixels = axes_of(view, axes + 2)
    group, channels = _split(channels, groups)
    return Images(view.type, slot, (group, images), tuple(pixels), channels, view.misalignment)


def filters_of(view: View, slot: int, groups: int) -> Images:
    """`view` has (outputs, channels of a group, ...)."""
    outputs, channels, *taps = axes_of(view, len(view.shape))
    outer = _split(outputs, groups)
    return Images(view.type, slot, outer, tuple(taps), channels, view.misalignment)


def _split(whole: Axis, parts: int) -> tuple[Axis, Axis]:
    length = whole.extent // parts
    return axis(parts, whole.stride * length), axis(length, whole.stride)


def in_vectors(planner: Planner, source: Images) -> Images:
    return source if source.is_in_vectors else dense_copy(planner, source)


def as_patches(planner: Planner, source: Images) -> Images:
    """As a product reads them. Padded to a whole vector, a stem's channels would double its k."""
    may_halve = source.type.size == 2
    is_ready = source.is_in_vectors or (may_halve and source.is_halved)
    return source if is_ready else dense_copy(planner, source, may_halve)


def dense_copy(planner: Planner, source: Images, may_halve: bool = False) -> Images:
    """In scratch memory, with channels last and padded with zeros to whole vectors.

    If it `may_halve`, channels that fit in half a vector are padded only to that.
    """
    size, count = source.type.size, len(source.outer)
    is_few = may_halve and source.channels.extent * size <= HALF_VECTOR_BYTES
    unit = (HALF_VECTOR_BYTES if is_few else VECTOR_BYTES) // size
    channels = round_up(source.channels.extent, unit)
    given, laid_out, stride = [*source.outer, *source.pixels], list[Axis](), channels * size
    for extent, _ in reversed(given):
        laid_out.insert(0, axis(extent, stride))
        stride *= extent
    outer, pixels, offset = laid_out[:count], laid_out[count:], planner.area(stride).offset
    copy = Images(source.type, SCRATCH, (*outer,), (*pixels,), Axis(channels, size), 0, offset)
    _add_copy(planner, source, copy)
    return copy


def _add_copy(planner: Planner, source: Images, copy: Images) -> None:
    given, laid_out = [*source.outer, *source.pixels], [*copy.outer, *copy.pixels]
    for i in reversed(range(1, len(given))):  # Past three axes, a copy takes several launches.
        if both := merged(given[i - 1 : i + 1]):
            given[i - 1 : i + 1] = [both]
            laid_out[i - 1 : i + 1] = [merged(laid_out[i - 1 : i + 1]) or both]
    # The copying kernel's neighbouring threads read neighbouring rows.
    rows = min(range(len(given)), key=lambda i: abs(given[i].stride) or math.inf)
    read, written = (
        each.matrix(axes[:rows] + axes[rows + 1 :], axes[rows], each.channels)
        for each, axes in ((source, given), (copy, laid_out))
    )
    add_copy(planner, read, written, tuple(x.extent for i, x in enumerate(given) if i != rows))
