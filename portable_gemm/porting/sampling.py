"""Picks the same elements of a tensor on every machine, and checks a product on such a sample."""

import math
from typing import Any

import numpy as np

from portable_gemm.frameworks.products import Product
from portable_gemm.porting.convolution_sums import convolution_sum

Array = np.ndarray[Any, Any]
CHECKED_ELEMENTS = 512  # Of each product's result.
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
    if hasattr(array, "detach"):
        array = array.detach().resolve_conj().resolve_neg().cpu()
        is_foreign = array.is_floating_point() and array.element_size() <= 2
        return np.asarray((array.float() if is_foreign else array).numpy())
    return np.asarray(array)


def widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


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
    first, second, addend, bias = product.mapped(on_host).arrays
    at = np.unravel_index(places, got.shape or (1,))

    def picked(array: Array) -> Array:
        return widened(np.broadcast_to(array, got.shape or (1,))[at])

    with np.errstate(all="ignore"):
        if product.operation == "gemm":
            wanted = _sums_of_product(first, second, places)
        else:
            given = first, second, product.for_convolution()
            wanted = np.array([convolution_sum(*given, place) for place in zip(*at, strict=True)])
            bias = bias if bias is None else bias.reshape(-1, *[1] * (got.ndim - 2))
        alpha, beta = (product.settings.get(name, 1) for name in ("alpha", "beta"))
        wanted = wanted * alpha if alpha else np.zeros_like(wanted)
        for array, factor in ((addend, beta), (bias, 1)):
            wanted = wanted + factor * picked(array) if array is not None and factor else wanted
        found = picked(got)
        if str(result.dtype).removeprefix("torch.") == "float16":
            found = np.where(abs(found - wanted) <= _F16_LEAST / 2, wanted, found)
        return relative_error(found, wanted) if np.isfinite(wanted).any() else None


def _sums_of_product(a: Array, b: Array, places: Array) -> Array:
    rows, columns = np.atleast_2d(a), np.atleast_2d(b.swapaxes(-1, -min(2, b.ndim)))
    both = np.broadcast_arrays(rows[..., :, None, :], columns[..., None, :, :])
    at = np.unravel_index(places, both[0].shape[:-1])
    return np.asarray((widened(both[0][at]) * widened(both[1][at])).sum(-1))
