"""Opens and closes scopes, and registers the handlers that they need with PyTorch's dispatcher.

A handler is never taken away again. The dispatcher does not lock its tables against calls, so that
would free it under any thread that is running it. With no scope open, it only passes the call on.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch

from portable_gemm.frameworks.scope import Scope
from portable_gemm.frameworks.torch import recurrent, scopes, stand_ins, unknown
from portable_gemm.frameworks.torch.attention import fast_path, sdpa
from portable_gemm.frameworks.torch.dispatcher import operator_named
from portable_gemm.frameworks.torch.overrides import handler_for

_lock = threading.RLock()  # Looking an operator up may register it.
_examined: set[str] = set()


def enter(scope: Scope, is_shared: bool = True) -> None:
    """The caller must call `scopes.remove`, even if this is interrupted."""
    with _lock:
        _hook_pytorch()
        for name in set(torch._C._dispatch_get_all_op_names()) - _examined:
            _examine(name)
        for each in (sdpa.STAND_IN, *recurrent.STAND_INS):
            if each.serves(scope):
                _register_stand_in(each)
        scopes.add(scope, is_shared)


@contextlib.contextmanager
def within(scope: Scope, is_shared: bool = True) -> Iterator[None]:
    try:
        enter(scope, is_shared)
        yield
    finally:
        scopes.remove(scope)


def compiling() -> contextlib.AbstractContextManager[None]:
    """Within it, this thread's traces get our operator for attention."""
    with _lock:
        _register_stand_in(sdpa.STAND_IN)
    return sdpa.compiling()


@functools.cache
def _hook_pytorch() -> None:
    fast_path.hide_the_fast_path()
    unknown.on_new_operators(_notice)


def _notice(name: str) -> None:
    if scopes.are_any_open() and name not in _examined:
        with _lock:
            _examine(name)


def _examine(name: str) -> None:
    # PyTorch lists some names that have no definition, or that only TorchScript knows.
    if torch._C._dispatch_has_kernel(name) and (handler := handler_for(name)):
        try:
            operator = operator_named(name)
        except AttributeError:
            return
        # One with no tensor to go by may need BackendSelect for itself.
        if any("Tensor" in str(each.type) for each in operator._schema.arguments):
            _register(operator, "BackendSelect", handler, with_keyset=True)
    _examined.add(name)


@functools.cache
def _register_stand_in(stand_in: stand_ins.StandIn) -> None:
    # Dynamo must not trace one that runs between the graphs of a compiled model.
    untraced = torch.compiler.disable(stand_in.run)
    for key in stand_ins.KEYS:
        _register(stand_in.operator, key, untraced, with_keyset=False)
    stand_in.operator._dispatch_cache.clear()  # Tracers remember which kernel they found.


def _register(operator: Any, key: str, handler: Any, with_keyset: bool) -> None:
    if not torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key):
        _library(operator.namespace).impl(operator, handler, key, with_keyset=with_keyset)


@functools.cache
def _library(namespace: str) -> Any:
    return torch.library.Library(namespace, "IMPL")
