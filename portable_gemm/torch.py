"""Runs an unchanged PyTorch model on our kernels. See docs/pytorch.md."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from portable_gemm.errors import requiring

with requiring("torch"):
    import torch._dynamo

from portable_gemm.frameworks.coverage import Coverage
from portable_gemm.frameworks.scope import Scope
from portable_gemm.frameworks.torch import compiled, registration, scopes
from portable_gemm.ops.pytorch import operators  # noqa: F401  An exported graph may name them.
from portable_gemm.runtime.selection import current_choice

__all__ = ["disable", "enable", "ported"]

_enabled: list[Scope] = []

# An installed package names the backend in its metadata; a plain checkout has none.
if "portable_gemm" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(compiled.backend, name="portable_gemm")


@contextmanager
def ported(strict: bool = False, precision: str = "ieee") -> Iterator[Coverage]:
    """Run PyTorch's matrix products, convolutions and attention on our kernels, in every thread.

    It keeps the backend and target that it starts with. `strict` raises on any fallback in a
    forward pass. `precision` is as in `gemm`, for the types it suits.
    """
    scope = Scope(current_choice(), strict, precision)
    with registration.within(scope):
        yield scope.coverage


def enable(strict: bool = False, precision: str = "ieee") -> Coverage:
    """As `ported`, until `disable` or the next `enable`."""
    scope = Scope(current_choice(), strict, precision)
    disable()
    try:
        _enabled.append(scope)
        registration.enter(scope)
    except BaseException:
        disable()
        raise
    return scope.coverage


def disable() -> None:
    """Undo `enable`, if it was called."""
    for scope in list(_enabled):
        scopes.remove(scope)
        with suppress(ValueError):  # Another thread has been here too.
            _enabled.remove(scope)
