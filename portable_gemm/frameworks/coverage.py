"""Counts which multiply-adds ran on our kernels, and says why the others did not."""

import math
import re
import threading
from collections.abc import Iterable
from typing import NamedTuple

UNKNOWN_REASON = (
    "it is unknown what products it holds, so it counts as the largest that its arrays could make"
)
_PRODUCT_WORDS = re.compile(
    r"(^|_)(add|badd|sspadd)?b?m[mv](_|$)|matmul|gemm|linear(?!\dd)|conv(?!ert|olve_)|attention"
    r"|transformer|rnn|lstm|gru|moe|[cp]dist|euclidean|deltanet|einsum"
)


def suggests_a_product(operator: str) -> bool:
    """By its name, so that an operator which a framework adds later is not missed."""
    return bool(_PRODUCT_WORDS.search(operator.lower()))


def largest_product(sizes: Iterable[int]) -> int:
    """Multiply-adds, from the elements of an operator's arrays: mk * kn * mn is (mnk)^2."""
    largest = sorted(sizes, reverse=True)[:3] or [1]
    return max(1, math.isqrt(math.prod(largest) * largest[0] ** (3 - len(largest))))


class Fallback(NamedTuple):
    """An operator that the framework's own kernels ran."""

    operator: str
    reason: str
    calls: int
    multiply_adds: int


class Coverage:
    def __init__(self) -> None:
        self.multiply_adds = 0  # Those on our kernels.
        self._fallbacks: dict[tuple[str, str], tuple[int, int]] = {}  # Calls and multiply-adds.
        self._lock = threading.Lock()

    @property
    def fraction(self) -> float | None:
        """The share of all multiply-adds that ran on our kernels, or None if there were none."""
        total = self.multiply_adds + sum(each.multiply_adds for each in self.fallbacks)
        return self.multiply_adds / total if total else None

    @property
    def fallbacks(self) -> list[Fallback]:
        """The rest, largest first."""
        with self._lock:
            found = [Fallback(*key, *counts) for key, counts in self._fallbacks.items()]
        return sorted(found, key=lambda each: -each.multiply_adds)

    def __repr__(self) -> str:
        return f"Coverage(fraction={self.fraction}, fallbacks={self.fallbacks})"

    def count(self, multiply_adds: int) -> None:
        with self._lock:
            self.multiply_adds += multiply_adds

    def count_fallback(self, operator: str, reason: str, multiply_adds: int) -> bool:
        """Gives whether it is the first of its kind."""
        with self._lock:
            calls, earlier = self._fallbacks.get(key := (operator, reason), (0, 0))
            self._fallbacks[key] = calls + 1, earlier + multiply_adds
        return not calls
