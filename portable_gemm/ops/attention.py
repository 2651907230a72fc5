"""`attention`. docs/attention.md describes each argument."""

from typing import Any

import numpy as np

from portable_gemm.arrays.inputs import as_number
from portable_gemm.arrays.kinds import kind_of
from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.ops.attending import RESULTS, Request, attend
from portable_gemm.ops.routing import routed, traceable
from portable_gemm.planning.attention import Settings
from portable_gemm.planning.attention_shapes import MAX_LENGTH
from portable_gemm.runtime.selection import Choice, current_choice

_LEAST_CAP, _MOST_FACTOR = 2.0**-100, 2.0**100  # Then f32 holds them, and their reciprocals.


@traceable
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    mask: Any = None,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    lengths: Any = None,
    block_table: Any = None,
    return_lse: bool = False,
) -> Any:
    """`softmax(scale * q @ k.T + mask) @ v`, for arrays of (batch, heads, length, width).

    The scores never reach memory. With `causal`, the last query lines up with the last valid key.
    """
    choice, arrays = current_choice(), (q, k, v, mask, sinks, lengths, block_table)
    settings = checked_settings(causal, scale, window, softcap)
    request = Request(settings, RESULTS[: 1 + _flag("return_lse", return_lse)])
    return routed(attend, _as_operator, choice, arrays, request)


def _as_operator(choice: Choice, arrays: Any, request: Request) -> Any:
    from portable_gemm.ops.pytorch.attention import call

    return call(choice, arrays, request)


def _flag(name: str, value: Any) -> bool:
    """Where PyTorch traces, it may be symbolic. Reading it, or a window, then guards the graph."""
    if not isinstance(value, (bool, np.bool_)) and type(value).__name__ != "SymBool":
        raise ArgumentTypeError(f"{name} must be True or False; got {value!r}")
    return bool(value)


def checked_settings(
    causal: Any = False, scale: Any = None, window: Any = None, softcap: Any = None
) -> Settings:
    causal = _flag("causal", causal)
    if window is not None and not causal:
        raise ArgumentError("a window needs causal=True")
    scale, softcap = _factor("scale", scale, -_MOST_FACTOR), _factor("softcap", softcap, _LEAST_CAP)
    return Settings(causal, scale, None if window is None else _window(window), softcap)


def _window(value: Any) -> int:
    if isinstance(value, bool) or kind_of(value) or not hasattr(value, "__index__"):
        raise ArgumentTypeError(f"window must be a whole number; got {value!r}")
    if (keys := int(value)) < 1:
        raise ArgumentError(f"window counts a query's own key, so it is at least 1; got {keys}")
    return min(keys, MAX_LENGTH)


def _factor(name: str, value: Any, least: float) -> float | None:
    if value is None:
        return None
    if kind := kind_of(value):
        if value.ndim or kind.device(value) is not None or kind.needs_gradient(value):
            raise ArgumentTypeError(
                f"{name} must be one real number, on the host and with no gradient; got {value!r}"
            )
        value = value.item()
    if isinstance(number := as_number(name, value, "one real number"), complex):
        raise ArgumentTypeError(f"{name} must be one real number; got {value!r}")
    if not least <= number <= _MOST_FACTOR:
        raise ArgumentError(f"{name} must be from {least:.1e} to {_MOST_FACTOR:.1e}; got {number}")
    return float(number)
