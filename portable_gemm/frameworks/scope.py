"""How a model's products are to run, and who hears of them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from portable_gemm.description.kernel import parse_precision
from portable_gemm.errors import UnsupportedError
from portable_gemm.frameworks.coverage import Coverage
from portable_gemm.frameworks.products import ATTENTION, Product
from portable_gemm.runtime.selection import Choice

NATIVE_REASON = "the native backend was chosen"


class FallbackError(UnsupportedError):
    """In strict mode, an operator would have run on the framework's own kernels."""


class FallbackWarning(RuntimeWarning):
    """An operator with products in it ran on the framework's own kernels."""


@dataclass(eq=False)
class Scope:
    choice: Choice | None  # None leaves the products to the framework, and only watches them.
    strict: bool = False
    precision: str = "ieee"
    observer: Callable[[Product, Any], None] | None = None  # Gets each product and its result.
    coverage: Coverage = field(default_factory=Coverage)

    def __post_init__(self) -> None:
        self.precision = parse_precision("precision", self.precision)

    def precision_for(self, dtype: Any) -> str | None:
        """None where it changes nothing."""
        served = ("float32", "bfloat16") if self.precision == "f16" else ("float32",)
        return self.precision if self.precision != "ieee" and str(dtype).endswith(served) else None

    def with_precision(self, product: Product) -> Product:
        dtype = getattr(product.arrays[0], "dtype", None)  # Codes have none.
        if product.operation == ATTENTION or not self.precision_for(dtype):
            return product
        return product._replace(settings=product.settings | {"precision": self.precision})

    def note(self, operator: str, product: Product, result: Any, is_ours: bool) -> None:
        if is_ours:
            self.coverage.count(product.multiply_adds(result))
        else:
            self.coverage.count_fallback(operator, NATIVE_REASON, product.multiply_adds(result))
        if self.observer:
            self.observer(product, result)

    def fall_back(self, operator: str, reason: str, multiply_adds: int, may_raise: bool) -> None:
        """Counts an operator that the framework ran, and tells the user."""
        if self.strict and self.choice and may_raise:
            raise FallbackError(
                f"{operator} would not run on portable_gemm's kernels: {reason}. "
                "Without strict mode, the framework runs it."
            )
        is_first = self.coverage.count_fallback(operator, reason, multiply_adds)
        if is_first and self.choice:
            warnings.warn(
                f"{operator} did not run on portable_gemm's kernels: {reason}. The framework's "
                "own ran instead; the coverage lists all such operators, and strict mode refuses "
                "them.",
                FallbackWarning,
                stacklevel=2,
            )
