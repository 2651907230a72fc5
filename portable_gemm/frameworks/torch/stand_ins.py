"""Stands in for PyTorch's operators that would choose a fused kernel, with products out of sight.

A stand-in is above autograd, so that its decomposition has gradients. It leaves PyTorch's settings
alone: those belong to the whole process, so a scope that changed them would disturb other threads.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from portable_gemm.frameworks.scope import Scope
from portable_gemm.frameworks.torch import scopes

KEYS = "BackendSelect", "AutogradCPU", "AutogradCUDA"  # Inference mode passes no autograd key.

_KEYS = torch.DispatchKey


class StandIn(NamedTuple):
    operator: Any
    serves: Callable[[Scope | None], bool]  # It gets the scope that decides, if there is one.
    decompose: Callable[..., Any]  # It gives None for arguments that PyTorch is to judge.

    def run(self, *given: Any, **named: Any) -> Any:
        if self.serves(in_force[-1] if (in_force := scopes.in_force()) else None):
            result = self.decompose(*given, **named)
            if result is not None:
                return result
        return self.native(*given, **named)

    def native(self, *given: Any, **named: Any) -> Any:
        key = "CUDA" if given[0].is_cuda else "CPU"  # Where a user may have put a kernel.
        if torch._C._dispatch_has_kernel_for_dispatch_key(self.operator.name(), key):
            return self.operator._op_dk(getattr(_KEYS, key), *given, **named)
        # PyTorch's tracers have decompositions of their own, which are for them alone.
        if self.operator.py_kernels and _is_tracing():
            return self.operator.decompose(*given, **named)
        return self.operator._op_dk(_KEYS.CompositeImplicitAutograd, *given, **named)


def _is_tracing() -> bool:
    return bool(torch._C._dispatch_tls_is_dispatch_key_included(_KEYS.PythonDispatcher))
