"""Keeps attention's products in sight, without touching PyTorch's settings."""

import math
import sys
from typing import Any

import torch

from portable_gemm.frameworks.torch import scopes
from portable_gemm.frameworks.torch.stand_ins import StandIn

_users_fast_path = torch.backends.mha.get_fastpath_enabled


def _is_ordinary(query: Any, key: Any, value: Any, mask: Any) -> bool:
    """The rest are left to PyTorch's own checks."""
    return (mask is None or mask.dtype in (torch.bool, torch.float32, query.dtype)) and all(
        (x.dtype, x.device) == (query.dtype, query.device) and x.dim() > 1 and not x.is_nested
        for x in (query, key, value)
    )


def _decomposed(
    query: Any, key: Any, value: Any, mask: Any = None, *rest: Any, **named: Any
) -> Any:
    if not _is_ordinary(query, key, value, mask):
        return None
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -math.inf)
    math_form = torch.ops.aten._scaled_dot_product_attention_math
    return math_form(query, key, value, mask, *rest, **named)[0]


STAND_IN = StandIn(
    torch.ops.aten.scaled_dot_product_attention.default, lambda scope: scope.strict, _decomposed
)


def hide_the_fast_path() -> None:
    """In eval mode, it would put all of a transformer layer's products in one operator."""
    torch.backends.mha.get_fastpath_enabled = _fast_path_enabled


def _fast_path_enabled() -> bool:
    """PyTorch's modules hear no inside a scope. Anyone else hears the user's setting."""
    if not torch.jit.is_scripting():  # TorchScript skips this branch, which it could not compile.
        if torch.compiler.is_compiling():  # Dynamo traces only the getter that it finds in place.
            return not scopes.are_any_open() and bool(torch.backends.mha._is_fastpath_enabled)
        is_for_a_module = sys._getframe(1).f_globals.get("__name__", "").startswith("torch.nn.")
        return not (is_for_a_module and scopes.in_force()) and bool(_users_fast_path())
    return True
