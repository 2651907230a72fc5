"""A convolution's arguments and shapes, checked as `torch.nn.functional.conv2d` defines them."""

from typing import Any, NamedTuple

from portable_gemm.description.values import parse_count, parse_name
from portable_gemm.errors import ArgumentError
from portable_gemm.lowering.arguments import Slide

MAX_EXTENT = 2**31 - 2**16  # Device code counts pixels and taps in 31 bits, past the edge too.


class Window(NamedTuple):
    y: Slide
    x: Slide
    groups: int

    @property
    def taps(self) -> int:
        return self.y.taps * self.x.taps

    @property
    def pixels(self) -> int:
        """In one image of the result."""
        return self.y.outputs * self.x.outputs

    @property
    def is_pointwise(self) -> bool:
        return self.taps == 1 and not any(x.before or x.after for x in (self.y, self.x))


def parse_window(
    image: tuple[int, ...],
    weight: tuple[int, ...],
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
) -> Window:
    """`image` and `weight` are the shapes of x and w."""
    shapes = f"x has shape {image} and w has shape {weight}"
    if len(image) not in (3, 4) or len(weight) != 4 or 0 in weight[2:]:
        raise ArgumentError(
            f"{shapes}; they must be ([images,] channels, height, width) and "
            "(outputs, channels / groups, filter height, filter width), whatever their strides"
        )
    groups = parse_count("groups", groups)
    if image[-3] != weight[1] * groups or weight[0] % groups:
        raise ArgumentError(
            f"{shapes}: with groups={groups}, x needs {weight[1] * groups} channels, "
            f"and w a multiple of {groups} outputs"
        )
    strides = [parse_count("stride", each) for each in _pair("stride", stride)]
    dilations = [parse_count("dilation", each) for each in _pair("dilation", dilation)]
    reaches = [(taps - 1) * step for taps, step in zip(weight[2:], dilations, strict=True)]
    paddings = _parse_padding(padding, reaches, strides)
    y, x = (
        Slide(image[axis - 2], weight[axis - 2], strides[axis], dilations[axis], *paddings[axis])
        for axis in range(2)
    )
    window = Window(y, x, groups)
    if y.outputs < 1 or x.outputs < 1:
        raise ArgumentError(
            f"{shapes}: the filter spans {reaches[0] + 1}x{reaches[1] + 1} pixels, "
            f"and the padded image only {y.padded}x{x.padded}"
        )
    depth = window.taps * (weight[1] + 16)  # Each tap's channels may be padded to a vector.
    extents = y.padded, x.padded, *strides, *dilations, window.pixels, depth, weight[0]
    if any(
        extent > MAX_EXTENT for extent in extents
    ):  # Comparing symbolic ones would fix their order.
        raise ArgumentError(
            f"{shapes}: the pixels of one image, the weights of one output, and each stride and "
            f"dilation must be at most {MAX_EXTENT:,}"
        )
    return window


def _pair(what: str, value: Any) -> list[Any]:
    """For the height and the width. One value stands for both."""
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    if len(values) not in (1, 2):
        raise ArgumentError(f"{what} must be one value or two; got {value!r}")
    return values * (2 // len(values))


def _parse_padding(padding: Any, reaches: list[int], strides: list[int]) -> list[list[int]]:
    """[[top, bottom], [left, right]]."""
    if not isinstance(padding, str):
        return [
            [parse_count("padding", side, lowest=0) for side in _pair("an axis's padding", axis)]
            for axis in _pair("padding", padding)
        ]
    if parse_name("padding", padding, {"valid": (), "same": ()}) == "valid":
        return [[0, 0], [0, 0]]
    if strides != [1, 1]:
        raise ArgumentError(
            "padding='same' needs a stride of 1; give ((top, bottom), (left, right)) instead"
        )
    return [[reach // 2, reach - reach // 2] for reach in reaches]
