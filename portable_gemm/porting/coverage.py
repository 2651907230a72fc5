"""Counts which multiply-adds ran on our kernels, and says why the others did not."""

import threading
from typing import NamedTuple


class Fallback(NamedTuple):
    """An operator that the framework's own kernels ran."""

    operator: str
    reason: str
    calls: int
    multiply_adds: int


class Coverage:
    def __init__(self) -> None:
        self.multiply_adds = 0  # Those on our kernels.
        self._fallbacks: dict[tuple[str, str], Fallback] = {}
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
            return sorted(self._fallbacks.values(), key=lambda each: -each.multiply_adds)

    def __repr__(self) -> str:
        return f"Coverage(fraction={self.fraction}, fallbacks={self.fallbacks})"

    def count(self, multiply_adds: int) -> None:
        with self._lock:
            self.multiply_adds += multiply_adds

    def count_fallback(self, operator: str, reason: str, multiply_adds: int) -> None:
        with self._lock:
            *_, calls, earlier = self._fallbacks.get((operator, reason), (0, 0))
            total = Fallback(operator, reason, calls + 1, earlier + multiply_adds)
            self._fallbacks[operator, reason] = total
