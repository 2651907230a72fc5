"""Some elements of a grouped product, or of a mixture of experts, in float64 and with no kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from portable_gemm.description.expression import Expression

Array = np.ndarray[Any, Any]


def grouped_sum(arrays: Sequence[Any], *place: int) -> float:
    """The place has a group too, if the groups share out k."""
    (a, b, offsets, bias), (*group, row, column) = arrays, place
    ends = np.maximum.accumulate(np.clip(offsets, 0, a.shape[len(group)]))
    if group:
        own = slice(np.r_[0, ends][group[0]], ends[group[0]])
        return float(a[row, own].astype(float) @ b[own, column].astype(float))
    if (index := np.searchsorted(ends, row, "right")) == len(ends):
        return 0
    added = 0 if bias is None else float(bias[index, column])
    return float(a[row].astype(float) @ b[index, :, column].astype(float)) + added


def mixed_row(arrays: Sequence[Any], gate: Expression, token: int) -> Array:
    x, *matrices, experts, weights = arrays[:6]

    def total(row: Array, which: int, expert: int) -> Any:
        bias = 0 if arrays[6 + which] is None else arrays[6 + which][expert].astype(float)
        return row @ matrices[which][expert].astype(float) + bias

    row, result = x[token].astype(float), np.zeros(x.shape[1])
    for expert, weight in zip(experts[token], weights[token], strict=True):
        if 0 <= expert < len(matrices[0]):
            gated = gate(total(row, 0, expert), total(row, 1, expert))
            result += float(weight) * total(gated, 2, expert)
    return result
