"""A table whose values are each made once, however many threads ask at the same time."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Once(Generic[K, V]):
    """Different keys are made in parallel. A failure is not remembered."""

    def __init__(self) -> None:
        self._values: dict[K, V] = {}
        self._locks: dict[tuple[int, K], threading.Lock] = {}

    def get(self, key: K, make: Callable[[], V]) -> V:
        if key not in self._values:
            # A forked child must not wait on a lock that one of its parent's threads held.
            with self._locks.setdefault((os.getpid(), key), threading.Lock()):
                if key not in self._values:
                    self._values[key] = make()
        return self._values[key]
