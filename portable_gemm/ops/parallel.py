"""Compiles ahead on every core."""

import contextvars
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def started(work: Callable[[T], R], items: Iterable[T]) -> Iterator[list[Future[R]]]:
    """Starts the work for each item, in order and under the caller's `use`.

    Threads are enough, since compilers run without the interpreter's lock.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool = ThreadPoolExecutor(min(cores or 1, 32))
    try:
        yield [pool.submit(contextvars.copy_context().run, work, item) for item in items]
    finally:
        pool.shutdown(cancel_futures=True)
