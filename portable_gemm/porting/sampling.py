"""Picks the same elements of a tensor on every machine, and checks a product on such a sample."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from portable_gemm.arrays.quantised import Quantized, dequantize
from portable_gemm.frameworks.products import ATTENTION, GROUPED, GROUPED_ALONG_K, MOE, Product
from portable_gemm.lowering.arguments import Slide
from portable_gemm.ops.convolution import Settings
from portable_gemm.planning.window import FORMS, FORWARD, TRANSPOSED
from portable_gemm.porting.attention_sample import attended
from portable_gemm.porting.grouped_sample import grouped_sum, mixed_row
from portable_gemm.suite.reference import widened

Array = np.ndarray[Any, Any]
CHECKED_ELEMENTS = 512  # Of each product's result.
CHECKED_TOKENS = 4  # Of a mixture of experts.
_F16_LEAST = 2.0**-24  # Tiny results are rounded to multiples of this, which is no fault.
HUGE = 1e30  # Stands for an infinite error, which JSON could not hold.


def sample_places(size: int, count: int) -> Array:
    """Distinct flat indexes, spread evenly. A smaller count gives a prefix of the same list."""
    step = max(1, round(size * (math.sqrt(5) - 1) / 2))
    while math.gcd(step, size) > 1:
        step += 1
    return np.arange(min(size, count), dtype=np.int64) * step % max(size, 1)


def on_host(array: Any) -> Array:
    """As a NumPy array with the same values."""
    array = dequantize(array) if isinstance(array, Quantized) else array
    if hasattr(array, "detach"):
        array = array.detach().resolve_conj().resolve_neg().cpu()
        is_foreign = array.is_floating_point() and array.element_size() <= 2
        return np.asarray((array.float() if is_foreign else array).numpy())
    return np.asarray(array)


def relative_error(got: Array, wanted: Array) -> float:
    """In the L2 norm, over the finite elements. The others must be the same in both."""
    finite = np.isfinite(got) & np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return HUGE
    got, wanted = got[finite], wanted[finite]
    scale = max(np.abs(x).max(initial=0) for x in (got, wanted))  # Keeps the squares finite.
    if not scale:
        return 0.0
    norms = np.linalg.norm(got / scale - wanted / scale), np.linalg.norm(wanted / scale)
    return min(HUGE, float(norms[0] / max(float(norms[1]), 1 / HUGE)))


def own_error(product: Product, result: Any) -> float | None:
    """Against float64 on the host, from the very operands that the product was given.

    It is None if those leave no finite element to check.
    """
    got = on_host(result)
    places = sample_places(got.size, CHECKED_ELEMENTS)
    if not got.size:
        return 0.0
    arrays: list[Any] = [x if x is None else on_host(x) for x in product.arrays]
    at: Any = np.unravel_index(places, got.shape or (1,))
    if product.operation == MOE:  # Any element of a token's takes all its experts' weights.
        at = sample_places(len(got), CHECKED_TOKENS), slice(None)
    slack: Any = _F16_LEAST / 2 * (str(result.dtype).removeprefix("torch.") == "float16")
    with np.errstate(all="ignore"):
        if product.operation == ATTENTION:
            given = arrays, product.for_attention().settings
            wanted, own_slack = np.array([attended(*given, *x) for x in zip(*at, strict=True)]).T
            slack += own_slack
        elif product.operation == MOE:
            wanted = np.array([mixed_row(arrays, product.settings["epilogue"], x) for x in at[0]])
        elif product.operation in (GROUPED, GROUPED_ALONG_K):
            wanted = np.array([grouped_sum(arrays, *place) for place in zip(*at, strict=True)])
        else:
            wanted = _totals(product._replace(arrays=(*arrays,)), got.shape or (1,), places)
        found = widened(np.atleast_1d(got)[at])
        found = np.where(abs(found - wanted) <= slack, wanted, found)
        return relative_error(found, wanted) if np.isfinite(wanted).any() else None


def _totals(product: Product, shape: tuple[int, ...], places: Array) -> Array:
    """Of a product or a convolution whose result has this shape."""
    (first, second, addend, bias), at = product.arrays, np.unravel_index(places, shape)
    if product.operation == "gemm":
        wanted = _sums_of_product(first, second, places)
    else:
        given = first, second, product.for_convolution()
        wanted = np.array([_convolution_sum(*given, place) for place in zip(*at, strict=True)])
        bias = bias if bias is None else bias.reshape(-1, *[1] * (len(shape) - 2))
    alpha, beta = (product.settings.get(name, 1) for name in ("alpha", "beta"))
    wanted = wanted * alpha if alpha else np.zeros_like(wanted)
    for array, factor in ((addend, beta), (bias, 1)):
        if array is not None and factor:
            wanted = wanted + factor * widened(np.broadcast_to(array, shape)[at])
    return wanted


def _sums_of_product(a: Array, b: Array, places: Array) -> Array:
    rows, columns = np.atleast_2d(a), np.atleast_2d(b.swapaxes(-1, -min(2, b.ndim)))
    both = np.broadcast_arrays(rows[..., :, None, :], columns[..., None, :, :])
    at = np.unravel_index(places, both[0].shape[:-1])
    return np.asarray((widened(both[0][at]) * widened(both[1][at])).sum(-1))


def _convolution_sum(first: Array, second: Array, settings: Settings, at: Sequence[int]) -> Any:
    """One element of a convolution in any role, in float64 and with no kernel.

    `at` is a place in the result. The operands must have the axis of their images.
    """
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
    return (widened(x) * widened(y)).sum()
