"""Runs an operator's call on real tensors, with the backend and target that it should have."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from portable_gemm.ops.place import Place
from portable_gemm.runtime.selection import Choice, current_choice

_pinned: ContextVar[Choice | None] = ContextVar("pinned", default=None)
_latest: dict[bool, Choice] = {}  # That of the latest forward pass, on a GPU and on the host.


@contextmanager
def pinned(choice: Choice) -> Iterator[None]:
    """An operator's arguments cannot hold a Choice."""
    token = _pinned.set(choice)
    try:
        yield
    finally:
        _pinned.reset(token)


def choice_for(tensor: Any) -> Choice:
    """A compiled backward pass takes the latest forward pass's.

    It may run after `pg.use` has ended, or in autograd's own thread, which knows nothing of that.
    """
    if choice := _pinned.get():
        return choice
    if is_in_backward_pass():
        return _latest.get(tensor.is_cuda) or current_choice()
    _latest[tensor.is_cuda] = choice = current_choice()
    return choice


def is_in_backward_pass() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def for_backward_pass(choice: Choice, a: Any, b: Any) -> tuple[Any, Any]:
    """Operands in bf16, where f16's subnormals would be flushed, as PyTorch has it on that card.

    Gradients in f16 are often subnormal, and a model that loses them does not converge.
    """
    if not (flushes_subnormals(choice, a) or flushes_subnormals(choice, b)):
        return a, b
    a, b = (x.bfloat16() if _is_f16(x) else x for x in (a, b))  # Codes stay as they are.
    return a, b


def _is_f16(operand: Any) -> bool:
    return isinstance(operand, torch.Tensor) and operand.dtype == torch.float16


def flushes_subnormals(choice: Choice, operand: Any) -> bool:
    if not _is_f16(operand):
        return False
    return Place(choice, "a", [operand]).location.target.flushes_subnormals
