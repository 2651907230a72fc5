"""How two samples of one tensor differ."""

import math
from typing import NamedTuple

import numpy as np

from portable_gemm.porting.entries import Input, Layer
from portable_gemm.porting.sampling import HUGE, Array, relative_error

# An attention mask hides a place with a very low number: its type's least, -1e9 or -inf.
_MASKED, _MASKED_IN_F16 = -1e8, -3e4


class Sampled(NamedTuple):
    layer: Layer
    values: Array

    @staticmethod
    def of(given: Input, kind: str, call: int = 0) -> "Sampled":
        facts = given.shape, given.dtype, given.nans, given.infinities, len(given.values)
        layer = Layer(given.origin, call, kind, *facts, kernels=[], own_error=None)
        return Sampled(layer, given.values.astype(float))

    @property
    def masked(self) -> Array:
        return self.values <= (_MASKED_IN_F16 if self.layer.dtype == "float16" else _MASKED)

    @property
    def has_overflowed(self) -> bool:
        """Whether it has infinities that the sample does not show to be a mask's."""
        is_mask = np.isneginf(self.values).any() and not np.isposinf(self.values).any()
        return bool(self.layer.infinities) and not is_mask


class Difference(NamedTuple):
    """The second less the first. The figures are NaN if no element is finite in both."""

    samples: int
    maximum: float
    relative_l2: float
    mean_signed: float
    # The relative difference that three quarters of the elements reach. A few rows cannot raise it.
    widespread: float
    is_alike_masked: bool  # Whether they differ in infinities that are only a mask's.


def difference(first: Sampled, second: Sampled, counted: Array | None = None) -> Difference:
    """`counted` says which of the samples to take. Places that both mask are left out."""
    count = min(len(first.values), len(second.values)) * (first.layer.shape == second.layer.shape)
    x, y = first.values[:count], second.values[:count]
    masked = first.masked[:count] & second.masked[:count]
    is_alike_masked = bool((np.isinf(x) != np.isinf(y))[masked].any())
    kept = ~masked if counted is None else ~masked & counted[:count]
    x, y = x[kept], y[kept]
    finite = np.isfinite(x) & np.isfinite(y)
    if x.size and not finite.any():
        return Difference(count, math.nan, math.nan, math.nan, math.nan, is_alike_masked)
    with np.errstate(over="ignore"):
        gaps = np.clip(y[finite] - x[finite], -HUGE, HUGE)
    sizes = np.maximum(np.abs(x[finite]), np.abs(y[finite]))
    shares = np.abs(gaps[sizes > 0]) / sizes[sizes > 0]
    return Difference(
        samples=count,
        maximum=float(np.abs(gaps).max(initial=0)),
        relative_l2=relative_error(y, x),
        mean_signed=float(gaps.sum() / max(1, gaps.size)),
        widespread=float(np.quantile(shares, 0.25)) if shares.size else 0,
        is_alike_masked=is_alike_masked,
    )
