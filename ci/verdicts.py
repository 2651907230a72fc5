"""Holds a benchmark's ratios against their target. A miss is reported, and is no failure."""

import statistics
from collections.abc import Sequence


def verdict(name: str, ratios: Sequence[float], mean: float, floor: float) -> str:
    own, least = statistics.geometric_mean(ratios), min(ratios)
    outcome = "met" if own >= mean and least >= floor else "MISSED"
    return f"{name}: mean {own:.2f} ({mean}), least {least:.2f} ({floor}): {outcome}"
