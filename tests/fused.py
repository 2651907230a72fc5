"""Reads the settings of a product that the compile backend has fused."""

import json

import pytest


def operations_in(settings):
    steps = settings["epilogue"][1] if "epilogue" in settings else []
    return " ".join(step[1] for step in steps) or settings.get("activation", "")


def kernels_of(torch, work):
    """What it gave, and for each of our calls the operations of its epilogue."""
    from portable_gemm.frameworks.torch.graphs import operators
    from portable_gemm.torch import ported

    calls, defined = [], operators.defined
    with pytest.MonkeyPatch.context() as patch, ported() as coverage:
        patch.setattr(operators, "defined", lambda *x: calls.append(x[1]) or defined(*x))
        got = work()
    assert coverage.fraction == 1
    return got, [operations_in(json.loads(settings)) for settings in calls]
