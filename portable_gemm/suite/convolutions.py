"""A case that is a convolution: how it is read and run, and the product that it must equal."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.description.documents import parse_section
from portable_gemm.description.kernel import Kernel, operands
from portable_gemm.description.values import parse_count, parse_list, parse_name
from portable_gemm.errors import ArgumentError
from portable_gemm.lowering.arguments import Slide
from portable_gemm.ops.convolution import Settings, convolve
from portable_gemm.planning.window import FORMS, FORWARD, TRANSPOSED, WEIGHT, Geometry, Shape
from portable_gemm.runtime.selection import current_choice

Array = np.ndarray[Any, Any]


class Convolution(NamedTuple):
    x: Shape
    w: Shape
    settings: Settings

    @property
    def role(self) -> str:
        return FORMS[self.settings.form][0]

    @property
    def problem(self) -> tuple[int, int, int]:
        """Of each group."""
        (_, groups), shape = self.settings.shapes(self.x, self.w)
        if self.role == WEIGHT:
            return math.prod(shape[1:]), shape[0] // groups, self.w[0] * math.prod(self.w[2:])
        depth = self.x[1] // groups * math.prod(self.w[2:])
        return shape[0] * math.prod(shape[2:]), shape[1] // groups, depth


def parse_convolution(what: str, value: object) -> Convolution:
    section = parse_section(what, value)
    section.allow_only(["x", "w", *Geometry._fields])
    form = section.read("form", functools.partial(parse_name, spellings=dict.fromkeys(FORMS, ())))
    given: Any = {x: section.read(x, _parse_numbers) for x in Geometry._fields[1:] if x in section}
    x, w = (section.read(name, _parse_sizes) for name in "xw")
    if not len(x) == len(w) == FORMS[form][1] + 2:
        raise ArgumentError(f"x and w need {FORMS[form][1] + 2} sizes each for {form}")
    settings = Settings(form=form, channels_last=True, **given)
    settings.shapes(x, w)
    return Convolution(x, w, settings)


def _parse_sizes(what: str, value: object) -> Shape:
    return tuple(parse_count(what, each) for each in parse_list(what, value))


def _parse_numbers(what: str, value: object) -> Any:
    if isinstance(value, list):
        return tuple(parse_count(what, each, lowest=0) for each in value)
    return parse_count(what, value, lowest=0)


def draw_arrays(convolution: Convolution, kernel: Kernel, draw: Any) -> dict[str, Array]:
    """With their channels last."""
    shapes = zip("ab", operands(kernel), convolution[:2], strict=False)
    return {
        name: np.moveaxis(draw(operand.type, (first, *pixels, channels)), -1, 1)
        for name, operand, (first, channels, *pixels) in shapes
    }


def run(convolution: Convolution, kernel: Kernel, arrays: dict[str, Array]) -> Array:
    settings = convolution.settings._replace(kernel=kernel)
    given = arrays["a"], arrays["b"], None, None
    return np.asarray(convolve(current_choice(), given, settings))


def as_product(
    convolution: Convolution, arrays: dict[str, Array], result: Array
) -> tuple[dict[str, Array], Array]:
    """Both operands and the result as matrices, in a batch of the groups."""
    (slides, groups), _ = convolution.settings.shapes(*convolution[:2])
    role, second = convolution.role, arrays["b"]
    patches = _patches(arrays["a"], slides, role == TRANSPOSED, groups)
    if role == WEIGHT:
        return {"a": patches.swapaxes(1, 2), "b": _by_pixels(second, groups)}, _filters(
            result, groups
        )
    if role != FORWARD:
        by_groups = second.reshape(groups, -1, *second.shape[1:]).swapaxes(1, 2)
        second = by_groups.reshape(-1, *by_groups.shape[2:])
    return {"a": patches, "b": _filters(second, groups)}, _by_pixels(result, groups)


def _filters(w: Array, groups: int) -> Array:
    return w.reshape(groups, len(w) // groups, -1).swapaxes(1, 2)


def _by_pixels(images: Array, groups: int) -> Array:
    rows = np.moveaxis(images, 1, -1).reshape(-1, groups, images.shape[1] // groups)
    return rows.swapaxes(0, 1)


def _patches(images: Array, slides: tuple[Slide, ...], is_transposed: bool, groups: int) -> Array:
    """Each axis in turn becomes the result's, and its taps go after the channels."""
    for axis, slide in enumerate(slides, -len(slides)):
        zero = np.zeros_like(np.take(images, [0], axis))
        met = np.take(np.concatenate([images, zero], axis), _sources(slide, is_transposed), axis)
        images = np.moveaxis(met, axis, 2)
        images = images.reshape(len(images), -1, *images.shape[3:])
    return _by_pixels(images, groups)


def _sources(slide: Slide, is_transposed: bool) -> Array:
    """For each pixel of the result and each tap: the pixel that it reads, or -1 for a zero."""
    table = np.full((slide.size if is_transposed else slide.outputs, slide.taps), -1)
    for output, tap in np.ndindex(slide.outputs, slide.taps):
        if 0 <= (pixel := output * slide.stride + tap * slide.dilation - slide.before) < slide.size:
            row, source = (pixel, output) if is_transposed else (output, pixel)
            table[row, tap] = source
    return table
