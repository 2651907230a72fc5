"""What a product should be, in float64, and how far from it a right answer may lie.

Arrays here are NumPy's or PyTorch's, so a large problem can be checked on its GPU.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.description.elements import ElementType
from portable_gemm.description.kernel import Kernel, accumulator_type, compute_type, operands

_ACTIVATION_SLOPE = 1.13  # The steepest that any activation gets; that is gelu's.


class Expected(NamedTuple):
    value: Any
    bound: Any  # For each element, before it is rounded to the result's type.


def widened(values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return values.astype(complex if values.dtype.kind == "c" else float)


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
    if not accumulator.is_float:
        return 0
    # A complex product is four real ones, and a reference in float64 has float64's own error.
    doublings = bool(accumulator.part) + (accumulator.real.bits == 64)
    return (8 + math.sqrt(k)) * 2.0 ** (doublings - accumulator.mantissa_bits)


def expected(
    a: Any, b: Any, addends: list[Any], alpha: Any, kernel: Kernel, relative_error: float
) -> Expected:
    """`addends` are beta * c and the bias, where there are such."""
    value = alpha * (a @ b) + sum(addends)
    bound = 0 * abs(value)
    if relative_error:
        bound = relative_error * (abs(alpha) * (abs(a) @ abs(b)) + sum(map(abs, addends)))
    activation = kernel.activation
    if activation in _EXACT:
        return Expected(_EXACT[activation](value), bound)
    approximation = 2.0 ** (2 - compute_type(kernel).mantissa_bits)
    bound = _ACTIVATION_SLOPE * bound + approximation * (1 + abs(value))
    return Expected(_SMOOTH[activation](value), bound)


def wrong_elements(got: Any, wanted: Expected, result: ElementType) -> Any:
    """A mask of the elements that no value within the bound could have been rounded to."""
    if not result.is_float:
        value, (least, most) = wanted.value, result.limits
        saturated = ((value < least) & (got == least)) | ((value > most) & (got == most))
        return (got != value) & ~saturated
    import ml_dtypes  # Its finfo knows bf16.

    info = ml_dtypes.finfo(result.real.dtype)
    largest = abs(wanted.value) + wanted.bound
    step = largest * float(info.eps) + float(info.smallest_subnormal)
    half_step = step / (1 if result.part else 2)
    overflowed = (largest > float(info.max)) & (got * wanted.value == math.inf)
    return ~((abs(got - wanted.value) <= wanted.bound + half_step) | overflowed)


def expected_integers(
    a: Any, b: Any, addends: list[tuple[int, Any]], alpha: int, kernel: Kernel
) -> Expected:
    """Each step wraps around in its own type. An addend is (factor, values)."""
    left, right = a.astype(np.uint64), b.astype(np.uint64)
    is_binary = operands(kernel)[0].type.bits == 1
    sums = left @ (1 - right) + (1 - left) @ right if is_binary else left @ right
    terms = [(alpha, sums.astype(accumulator_type(kernel).dtype)), *addends]
    total = sum(np.uint64(int(factor) % 2**64) * x.astype(np.uint64) for factor, x in terms)
    value = _EXACT[kernel.activation](np.asarray(total).astype(compute_type(kernel).dtype))
    return Expected(value, np.zeros(value.shape))


def without_subnormals(values: Any) -> Any:
    """Zeroes, in place, what would be subnormal in f16, since a sound gfx90a flushes those."""
    values[abs(values) < 2**-14] = 0
    return values
