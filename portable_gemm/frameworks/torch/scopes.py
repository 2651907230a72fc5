"""The scopes that are open, and which of them apply to the calling thread."""

import threading
from typing import NamedTuple

from portable_gemm.frameworks.scope import Scope


class _Opened(NamedTuple):
    scope: Scope
    thread: object
    is_shared: bool  # With other threads.


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.identity = object()  # The system reuses the numbers of threads that have ended.


class _InForce(threading.local):
    """Each thread works its own list out when it first asks."""

    def __init__(self, opened: tuple[_Opened, ...]) -> None:
        identity = _thread.identity
        others = [x.scope for x in opened if x.is_shared and x.thread is not identity]
        self.scopes = others + [x.scope for x in opened if x.thread is identity]


_lock = threading.Lock()
_thread = _ThreadState()
# Both are replaced whole, so that readers need no lock.
_opened: tuple[_Opened, ...] = ()
_in_force = _InForce(_opened)


def _replace(opened: tuple[_Opened, ...]) -> None:
    global _opened, _in_force
    _opened, _in_force = opened, _InForce(opened)


def add(scope: Scope, is_shared: bool) -> None:
    with _lock:
        _replace((*_opened, _Opened(scope, _thread.identity, is_shared)))


def remove(scope: Scope, own_only: bool = False) -> None:
    """Scopes may end in any order, and in another thread than the one that opened them."""
    with _lock:
        kept = (
            each
            for each in _opened
            if each.scope is not scope or (own_only and each.thread is not _thread.identity)
        )
        _replace(tuple(kept))


def are_any_open() -> bool:
    return bool(_opened)


def in_force() -> list[Scope]:
    """All of these count this thread's work. The last decides, and is its own if it has any.

    The list must not be changed.
    """
    return _in_force.scopes


def is_own(scope: Scope) -> bool:
    return any(x.scope is scope and x.thread is _thread.identity for x in _opened)
