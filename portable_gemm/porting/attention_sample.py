"""One element of attention's result, in float64 and with no kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from portable_gemm.planning.attention import Settings

LARGE_SCORE = 32  # From here on, what f32 loses of a score shows in its weight.
SCORE_ERROR = 2.0**-21  # As a share of its terms' size.


def attended(
    arrays: Sequence[Any], settings: Settings, entry: int, head: int, query: int, column: int
) -> tuple[float, float]:
    """The element, and how far any kernel that holds its scores in f32 may be from it."""
    q, k, v, mask, sinks, lengths, _ = arrays
    end = k.shape[2] if lengths is None else np.clip(lengths[entry], 0, k.shape[2])
    end -= (q.shape[2] - 1 - query) * settings.causal
    seen = slice(max(0, end - (settings.window or end)), max(0, end))
    keys, values = (x[entry, head * k.shape[1] // q.shape[1], seen].astype(float) for x in (k, v))
    row = q[entry, head, query].astype(float) * settings.scale_for(q.shape[3])
    scores, sizes = keys @ row, abs(keys) @ abs(row)
    if settings.softcap:
        scores = settings.softcap * np.tanh(scores / settings.softcap)
    if mask is not None:
        added = np.broadcast_to(mask, (*q.shape[:3], k.shape[2]))[entry, head, query, seen]
        added = np.where(added, 0, -np.inf) if added.dtype.kind in "bu" else added.astype(float)
        scores, sizes = scores + added, sizes + abs(added)
    scores = np.append(scores, -np.inf if sinks is None else float(sinks[head]))
    if (top := scores.max()) == -np.inf:
        return 0, 0
    weights = (powers := np.exp(scores - top))[:-1] / powers.sum()
    size = weights[weights > 0] @ sizes[weights > 0]
    slack = min(1, SCORE_ERROR * size) * abs(values[:, column]).max(initial=0)
    return weights @ values[:, column], slack * (size > LARGE_SCORE)
