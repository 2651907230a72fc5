"""A convolution's arguments and shapes, checked as `torch.nn.functional` defines them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from portable_gemm.description.values import parse_count, parse_name
from portable_gemm.errors import ArgumentError
from portable_gemm.lowering.arguments import Slide

MAX_EXTENT = 2**31 - 2**16  # Device code counts pixels and taps in 31 bits, past the edge too.
Shape = tuple[int, ...]

# A convolution ties an image, a filter and an output together. Each role finds one from the others:
# the output, the image's gradient, or the filter's. So each role's gradients are the other two.
FORWARD, TRANSPOSED, WEIGHT = "conv{}d", "conv_transpose{}d", "conv{}d_weight"
FORMS = {role.format(n): (role, n) for role in (FORWARD, TRANSPOSED, WEIGHT) for n in (2, 3)}
OPERANDS = {
    FORWARD: (TRANSPOSED, WEIGHT),
    TRANSPOSED: (FORWARD, WEIGHT),
    WEIGHT: (TRANSPOSED, FORWARD),
}
_AXIS_NAMES = "depth", "height", "width"


class Window(NamedTuple):
    """Of the forward convolution, whichever role the call has."""

    slides: tuple[Slide, ...]
    groups: int


def is_pointwise(slides: Sequence[Slide]) -> bool:
    return all(x.taps == 1 and not (x.before or x.after) for x in slides)


class Geometry(NamedTuple):
    """As the caller spelt it. In every role, `output_padding` is taken off the padding's end."""

    form: str
    stride: Any
    padding: Any
    dilation: Any
    groups: Any
    output_padding: Any
    taps: Any  # The filter's size, if that is the result.

    def shapes(self, first: Shape, second: Shape) -> tuple[Window, Shape]:
        """From the operands' shapes: the window, and the result's shape. They may be symbolic."""
        role, axes = FORMS[self.form]
        given, groups = f"x has shape {first} and w has shape {second}", self._groups
        is_filter = len(second) == axes + 2 and 0 not in second[2:]
        if len(first) - axes not in (1, 2) or not (is_filter or role == WEIGHT):
            raise ArgumentError(f"{given}; they must be {_wanted(role, axes)}")
        *images, channels = first[:-axes]
        taps = self._each("taps") if role == WEIGHT else second[2:]
        slides = self._slides(first[-axes:], taps, role)
        if role == TRANSPOSED:
            slides = _transposed(slides, given)
            _check_channels(given, groups, channels, second[0], second[0])
            result = (*images, second[1] * groups, *(x.size for x in slides))
        elif role == FORWARD:
            _check_channels(given, groups, channels, second[1] * groups, second[0])
            result = (*images, second[0], *(x.outputs for x in slides))
        else:
            result = (second[-axes - 1], channels // groups, *taps)
            _check_channels(given, groups, channels, result[1] * groups, result[0])
        _check_sizes(given, slides, result if role == WEIGHT else second)
        if role == WEIGHT:
            _check_gradient(second, (*images, result[0], *(x.outputs for x in slides)), axes)
        return Window(tuple(slides), groups), result

    @property
    def _groups(self) -> int:
        return parse_count("groups", self.groups)

    def _each(self, name: str, lowest: int = 1) -> list[int]:
        values = _for_each(name, getattr(self, name), FORMS[self.form][1])
        return [parse_count(name, each, lowest=lowest) for each in values]

    def _slides(self, sizes: Shape, taps: Sequence[int], role: str) -> list[Slide]:
        strides, dilations = self._each("stride"), self._each("dilation")
        extras = self._each("output_padding", lowest=0)
        if any(x >= max(others) for x, *others in zip(extras, strides, dilations, strict=True)):
            raise ArgumentError(
                f"output_padding must be less than the stride or the dilation; got {extras}, "
                f"with a stride of {strides} and a dilation of {dilations}"
            )
        if role == TRANSPOSED and isinstance(self.padding, str):
            raise ArgumentError(
                f"a transposed convolution's padding must be in numbers; got {self.padding!r}"
            )
        reaches = [(count - 1) * step for count, step in zip(taps, dilations, strict=True)]
        paddings = _parse_padding(self.padding, reaches, strides)
        ends = [(x, y - extra) for (x, y), extra in zip(paddings, extras, strict=True)]
        alike = zip(sizes, taps, strides, dilations, strict=True)
        return [Slide(*each, *end) for each, end in zip(alike, ends, strict=True)]


def _wanted(role: str, axes: int) -> str:
    names = _AXIS_NAMES[-axes:]
    sides = "channels, outputs / groups" if role == TRANSPOSED else "outputs, channels / groups"
    return (
        f"([images,] channels, {', '.join(names)}) and "
        f"({sides}, {', '.join(f'filter {x}' for x in names)}), whatever their strides"
    )


def _transposed(slides: list[Slide], given: str) -> list[Slide]:
    """Those that have these sizes as their outputs."""
    sizes = [(x.size - 1) * x.stride + x.reach - x.before - x.after for x in slides]
    if any(size < 1 or x.size < 1 for size, x in zip(sizes, slides, strict=True)):
        raise ArgumentError(
            f"{given}: x and the result need a pixel, and the result would be {_spelt(sizes)}"
        )
    return [x._replace(size=size) for size, x in zip(sizes, slides, strict=True)]


def _check_channels(given: str, groups: int, channels: int, needed: int, filters: int) -> None:
    if channels != needed or filters % groups:
        raise ArgumentError(
            f"{given}: with groups={groups}, x needs {needed} channels, "
            f"and w's first axis a multiple of {groups}"
        )


def _check_sizes(given: str, slides: Sequence[Slide], weight: Shape) -> None:
    if any(x.outputs < 1 for x in slides):
        raise ArgumentError(
            f"{given}: the filter spans {_spelt([x.reach for x in slides])} pixels, "
            f"and the padded image only {_spelt([x.padded for x in slides])}"
        )
    # Each tap's channels may be padded to a vector.
    depths = [math.prod(weight[2:]) * (channels + 16) for channels in weight[:2]]
    along = [each for x in slides for each in (x.padded, x.stride, x.dilation)]
    pixels = [math.prod(x.outputs for x in slides), math.prod(x.size for x in slides)]
    # One at a time: comparing symbolic ones with each other would fix their order.
    if any(extent > MAX_EXTENT for extent in (*along, *pixels, *depths)):
        raise ArgumentError(
            f"{given}: the pixels of one image, the weights of one channel, and each stride and "
            f"dilation must be at most {MAX_EXTENT:,}"
        )


def _check_gradient(shape: Shape, wanted: Shape, axes: int) -> None:
    if shape != wanted:
        raise ArgumentError(f"the output's gradient has shape {shape}; it must be {wanted}")
    if math.prod((*shape[: -axes - 1], *shape[-axes:])) > MAX_EXTENT:
        raise ArgumentError(
            f"the output has shape {shape}; for a filter's gradient, all its images together may "
            f"have at most {MAX_EXTENT:,} pixels"
        )


def _spelt(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def _for_each(what: str, value: Any, count: int) -> list[Any]:
    """One value stands for all."""
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    if len(values) not in (1, count):
        number = "two" if count == 2 else "three"
        raise ArgumentError(f"{what} must be one value or {number}; got {value!r}")
    return values * (count // len(values))


def _parse_padding(padding: Any, reaches: list[int], strides: list[int]) -> list[list[int]]:
    """Before and after, for each axis."""
    if not isinstance(padding, str):
        return [
            [parse_count("padding", x, lowest=0) for x in _for_each("an axis's padding", axis, 2)]
            for axis in _for_each("padding", padding, len(strides))
        ]
    if parse_name("padding", padding, {"valid": (), "same": ()}) == "valid":
        return [[0, 0] for _ in strides]
    if set(strides) != {1}:
        raise ArgumentError(
            "padding='same' needs a stride of 1; give (before, after) for each axis instead"
        )
    return [[reach // 2, reach - reach // 2] for reach in reaches]
