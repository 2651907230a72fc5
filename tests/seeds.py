"""Deals seeds out to the targets, for tests on drawn problems."""

import pytest
from support import ALL_TARGETS


def targets(of, **quick):
    """So many seeds for each target, none of them another's. `quick` says how many are not slow."""
    cases = [
        pytest.param(
            "emulator", name, of * i + j, marks=[pytest.mark.slow] * (j >= quick.get(name, 0))
        )
        for i, name in enumerate(ALL_TARGETS)
        for j in range(of)
    ]
    cases += (
        pytest.param("cuda", name, 1000 * i + j, marks=pytest.mark.gpu)
        for i, name in enumerate(("sm60", "sm70", "sm75", "sm80", "sm90"), 1)
        for j in range(2 * of)
    )
    return pytest.mark.parametrize("backend, target, seed", cases)
