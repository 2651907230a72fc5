"""`moe`. docs/experts.md describes each argument."""

from collections.abc import Sequence
from typing import Any

from portable_gemm.errors import ArgumentTypeError
from portable_gemm.ops.extras import SEQUENCES
from portable_gemm.ops.mixing import as_request, mix
from portable_gemm.ops.routing import routed, traceable
from portable_gemm.planning.experts import BIASES, Settings
from portable_gemm.runtime.selection import Choice, current_choice


@traceable
def moe(
    x: Any,
    w_gate: Any,
    w_up: Any,
    w_down: Any,
    experts: Any,
    weights: Any,
    *,
    epilogue: Any = None,
    biases: Sequence[Any] | None = None,
    precision: str | None = None,
) -> Any:
    """For each token, the weighted sum of `epilogue(x @ w_gate[e], x @ w_up[e]) @ w_down[e]`.

    `experts` and `weights` are (tokens, chosen), and are read on the device.
    """
    if biases is not None and (not isinstance(biases, SEQUENCES) or len(biases) != len(BIASES)):
        raise ArgumentTypeError("biases must be a triple, for gate, up and down; any may be None")
    arrays = x, w_gate, w_up, w_down, experts, weights, *(biases or [None] * len(BIASES))

    def watched(choice: Choice, _: Any, settings: Settings) -> Any:
        from portable_gemm.ops.pytorch.experts import call

        return call(choice, arrays, settings)

    return routed(mix, watched, current_choice(), *as_request(arrays, epilogue, precision))
