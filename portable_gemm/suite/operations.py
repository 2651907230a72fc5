"""What the cases that no case file can describe have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from portable_gemm.description.elements import ElementType
from portable_gemm.description.instruction import Instruction
from portable_gemm.description.target import Target
from portable_gemm.runtime.selection import current_choice, locate
from portable_gemm.suite.reference import without_subnormals

Array = np.ndarray[Any, Any]
ROUNDINGS = 4  # Errors of one rounding each, as a share of the largest element.
SUM_ERROR = 1e-5


class OperationCase(ABC):
    """It runs once, on random values, against a formula in float64."""

    name: str
    element: ElementType
    line = 0

    @property
    def file(self) -> str:
        return type(self).__module__

    @abstractmethod
    def instruction(self, target: Target) -> Instruction: ...

    @abstractmethod
    def outcomes(self, random: np.random.Generator) -> Iterator[tuple[str, Array, Array]]:
        """For each result: its name, what the kernels gave, and what they should have."""

    def normal(self, random: np.random.Generator, *shape: int, scale: float = 1) -> Array:
        values = without_subnormals(random.standard_normal(shape) * scale)
        return np.asarray(values, self.element.dtype)

    def failures(self, seed: int) -> list[str]:
        share = ROUNDINGS * 2.0**-self.element.mantissa_bits + SUM_ERROR
        share += self.instruction(locate(current_choice()).target).tolerance
        found = []
        for name, got, wanted in self.outcomes(np.random.default_rng([seed, *self.name.encode()])):
            wrong = ~(abs(got.astype(float) - wanted) <= (bound := share * abs(wanted).max()))
            if wrong.any():
                first = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
                found.append(
                    f"In {name}, {wrong.sum():,} of {wrong.size:,} elements are wrong. The first "
                    f"is at {first}: expected {wanted[first]} within {bound:.3g}, got {got[first]}."
                )
        return found
