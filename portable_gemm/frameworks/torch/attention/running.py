"""Runs a model's attention on our kernel, where a scope decides the backend and counts the work."""

import contextlib
import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from portable_gemm.frameworks.products import ATTENTION, Product
from portable_gemm.frameworks.scope import Scope
from portable_gemm.frameworks.torch.scopes import in_force
from portable_gemm.ops.attending import GRADIENTS, multiply_adds
from portable_gemm.ops.pytorch import attention
from portable_gemm.ops.pytorch.entry import AUTOCAST_TYPES, is_seen_by_pytorch
from portable_gemm.ops.pytorch.running import pinned
from portable_gemm.planning.attention import Settings
from portable_gemm.planning.attention_shapes import INPUTS
from portable_gemm.planning.attention_tiles import WIDTHS
from portable_gemm.planning.select import SlowPathWarning
from portable_gemm.runtime.selection import current_choice

Tensor = Any
LABEL = "portable_gemm.attention"


def as_product(
    operands: Sequence[Tensor], mask: Tensor, causal: bool, sinks: Tensor = None, **settings: Any
) -> Product:
    """`causal` is PyTorch's, which lines the first query up with the first key."""
    (q, k, v), lengths = operands, None
    queries, keys = q.shape[2], k.shape[2]
    if causal and queries < keys:
        lengths = torch.full(q.shape[:1], queries, dtype=torch.int32, device=q.device)
    elif causal and queries > keys:
        causal, seen = False, q.new_ones((queries, keys), dtype=torch.bool).tril()
        is_added = mask is not None and mask.is_floating_point()
        mask = seen if mask is None else mask.where(seen, -math.inf) if is_added else mask & seen
    settings = {name: x for name, x in settings.items() if x is not None}
    arrays = q, k, v, mask, sinks, lengths, None
    return Product(ATTENTION, arrays, {"causal": bool(causal), **settings})


def refusal(dtype: Any, *widths: int, mask: Tensor = None, dropout: float = 0) -> str | None:
    """Why our kernel cannot serve, if it cannot."""
    if dropout:
        return "it has dropout, which our fused attention does not draw"
    if dtype not in AUTOCAST_TYPES:
        return f"it is in {dtype}, and our fused attention takes float16, bfloat16 and float32"
    if any(width > WIDTHS[-1] for width in widths):
        return f"its heads are wider than {WIDTHS[-1]}, the most that our fused attention takes"
    if mask is not None and mask.requires_grad and torch.is_grad_enabled():
        return "its mask needs a gradient, which our fused attention does not give"
    return None


def transformation() -> str | None:
    """Likewise, where our operator would need rules that it lacks."""
    if torch.autograd.forward_ad._current_level >= 0:
        return "it is in forward mode"
    return "it is under torch.func" if torch._C._are_functorch_transforms_active() else None


def cannot_run(error: Exception) -> str:
    return f"our fused attention cannot run here ({error})"


@functools.cache
def warn_of_decomposing(reason: str) -> None:
    warnings.warn(
        f"An attention runs as separate products, since {reason}. That is slower, and its memory "
        "grows as the square of the length.",
        SlowPathWarning,
        stacklevel=2,
    )


def attend(product: Product) -> Tensor:
    """With gradients, and under any tracing."""
    if torch.compiler.is_compiling():
        return OPERATOR(*product.arrays, *Settings(**product.settings))[0]
    scopes = _ours()
    choice = (scopes and scopes[-1].choice) or current_choice()
    if is_seen_by_pytorch(product.arrays):
        with pinned(choice):
            return OPERATOR(*product.arrays, *Settings(**product.settings))[0]
    result = product.run(choice)
    for scope in scopes:
        scope.note(LABEL, product, result, is_ours=True)
    return result


def run(written: tuple[str, ...], *given: Any) -> Any:
    """The kernel of the operator, and of the one for its gradients."""
    choice = (scopes := _ours()) and scopes[-1].choice
    with pinned(choice) if choice else contextlib.nullcontext():
        results = attention.run(written, *given)
    for scope in scopes:
        if written == GRADIENTS:
            scope.coverage.count(multiply_adds(given[0], given[1], given[2], is_backward=True))
        else:
            named = zip(Settings._fields, given[len(INPUTS) :], strict=True)
            settings = {name: x for name, x in named if x is not None}
            scope.note(LABEL, Product(ATTENTION, given[: len(INPUTS)], settings), results[0], True)
    return results


def _ours() -> list[Scope]:
    return [each for each in in_force() if each.choice]


OPERATOR = attention.define("model_attention", run)
