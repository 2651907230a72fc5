"""Some elements of a convolution in any role, in float64 and with no kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from portable_gemm.lowering.arguments import Slide
from portable_gemm.ops.convolution import Settings
from portable_gemm.planning.window import FORMS, FORWARD, TRANSPOSED

Array = np.ndarray[Any, Any]


def convolution_sum(first: Array, second: Array, settings: Settings, at: Sequence[int]) -> Any:
    """`at` is a place in the result. The operands must have the axis of their images."""
    (slides, groups), shape = settings.shapes(first.shape, second.shape)
    role, (outer, channel, *place) = FORMS[settings.form][0], at
    if role == FORWARD:
        inputs = _group_of(channel, shape[1], first.shape[1], groups)
        along = [
            _meetings(x, output, np.arange(x.taps)) for x, output in zip(slides, place, strict=True)
        ]
        return _dot(first[outer, inputs], 0, second[channel], 2, along)
    if role == TRANSPOSED:
        inputs = _group_of(channel, shape[1], first.shape[1], groups)
        along = [_meetings_at(x, pixel) for x, pixel in zip(slides, place, strict=True)]
        return _dot(first[outer, inputs], 1, second[inputs, channel % second.shape[1]], 2, along)
    own = _group_of(outer, shape[0], first.shape[1], groups).start + channel
    along = [_meetings(x, np.arange(x.outputs), tap) for x, tap in zip(slides, place, strict=True)]
    return _dot(first[:, own], 0, second[:, outer], 1, along)


def _group_of(index: int, count: int, channels: int, groups: int) -> slice:
    """The channels of the group that this one of `count` is in."""
    group, length = index // (count // groups), channels // groups
    return slice(group * length, (group + 1) * length)


def _meetings(slide: Slide, outputs: Any, taps: Any) -> Array:
    """Three rows: pixels of the image, and the output and the tap that meet at each."""
    pixels = outputs * slide.stride + taps * slide.dilation - slide.before
    found = np.array(np.broadcast_arrays(pixels, outputs, taps))
    return np.asarray(found[:, (pixels >= 0) & (pixels < slide.size)])


def _meetings_at(slide: Slide, pixel: int) -> Array:
    taps = np.arange(slide.taps)
    found = _meetings(slide, (pixel + slide.before - taps * slide.dilation) // slide.stride, taps)
    return np.asarray(found[:, (found[0] == pixel) & (found[1] >= 0) & (found[1] < slide.outputs)])


def _dot(first: Array, first_row: int, second: Array, second_row: int, along: list[Array]) -> Any:
    """Each is summed over its first axis, and indexed on the others by its row of the meetings."""
    x, y = (
        array[(slice(None), *np.ix_(*(each[row] for each in along)))]
        for array, row in ((first, first_row), (second, second_row))
    )
    wide = np.complex128 if x.dtype.kind == "c" else np.float64
    return (x.astype(wide) * y.astype(wide)).sum()
