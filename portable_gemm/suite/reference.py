"""What a product should be, in float64, and how far from it a right answer may lie.

Arrays here are NumPy's or PyTorch's, so a large problem can be checked on its GPU.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.description.elements import F32, TF32, ElementType

_ACTIVATION_SLOPE = 1.13  # The steepest that any activation gets; that is gelu's.
_APPROXIMATION_ERROR = 2.0**-21  # Of a smooth activation, relative to 1 + |x|.


class Expected(NamedTuple):
    value: Any
    bound: Any  # For each element, before it is rounded to the result's type.


def _erf(x: Any) -> Any:
    return x.erf() if hasattr(x, "erf") else np.vectorize(math.erf, otypes=[float])(x)


def _tanh(x: Any) -> Any:
    return x.tanh() if hasattr(x, "tanh") else np.tanh(x)


_EXACT: dict[str | None, Callable[[Any], Any]] = {
    None: lambda x: x,
    "relu": lambda x: x.clip(0, None),
    "relu6": lambda x: x.clip(0, 6),
}
_SMOOTH: dict[str | None, Callable[[Any], Any]] = {
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + _tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x * (1 + _tanh(x / 2)) / 2,
}


def sum_error(k: int, accumulator: ElementType) -> float:
    """The error allowed in a sum of k products, as a share of the sum of their magnitudes."""
    return (8 + math.sqrt(k)) * 2.0**-accumulator.mantissa_bits if accumulator.is_float else 0


def expected(
    a: Any, b: Any, addends: list[Any], alpha: float, activation: str | None, relative_error: float
) -> Expected:
    """`addends` are beta * c and the bias, where there are such."""
    value = alpha * (a @ b) + sum(addends)
    bound = 0 * abs(value)
    if relative_error:
        bound = relative_error * (abs(alpha) * (abs(a) @ abs(b)) + sum(map(abs, addends)))
    if activation in _EXACT:
        return Expected(_EXACT[activation](value), bound)
    bound = _ACTIVATION_SLOPE * bound + _APPROXIMATION_ERROR * (1 + abs(value))
    return Expected(_SMOOTH[activation](value), bound)


def wrong_elements(got: Any, wanted: Expected, result: ElementType) -> Any:
    """A mask of the elements that no value within the bound could have been rounded to."""
    if not result.is_float:
        limits = np.iinfo(result.dtype)
        return got != wanted.value.clip(limits.min, limits.max)
    import ml_dtypes  # Its finfo knows bf16.

    info = ml_dtypes.finfo(result.dtype)
    largest = abs(wanted.value) + wanted.bound
    half_step = (largest * float(info.eps) + float(info.smallest_subnormal)) / 2
    overflowed = (largest > float(info.max)) & (got * wanted.value == math.inf)
    return ~((abs(got - wanted.value) <= wanted.bound + half_step) | overflowed)


def rounded(values: np.ndarray[Any, Any], element: ElementType) -> np.ndarray[Any, Any]:
    """The nearest values of that type, ties to even, in float64."""
    if element is TF32:
        fraction, exponent = np.frexp(values.astype(F32.dtype).astype(np.float64))
        scale = 2.0 ** (element.mantissa_bits + 1)
        return np.asarray(np.ldexp(np.rint(fraction * scale) / scale, exponent))
    with np.errstate(over="ignore"):
        return values.astype(element.dtype).astype(np.float64)
