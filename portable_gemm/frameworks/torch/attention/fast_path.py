"""Keeps PyTorch's modules off their fast path, without touching its settings."""

import sys

import torch

from portable_gemm.frameworks.torch import scopes

_users_fast_path = torch.backends.mha.get_fastpath_enabled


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
