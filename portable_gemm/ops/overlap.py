"""Refuses an `out` that a kernel could not write safely."""

import numpy as np

from portable_gemm.errors import ArgumentError
from portable_gemm.ops.arrays import View, bytes_at

_MAX_WORK = 100_000  # The exact test can take exponential time; past this, assume the worst.


def refuse_self_overlap(out: View) -> None:
    if 0 in out.shape:
        return
    reach = out.type.size
    for stride, extent in sorted(zip(map(abs, out.strides), out.shape, strict=True)):
        if extent > 1 and stride < reach:
            raise ArgumentError(
                f"out is a broadcast or overlaps itself (shape {out.shape}, byte strides "
                f"{out.strides}); each of its elements needs memory of its own"
            )
        reach += (extent - 1) * stride


def refuse_overlap(name: str, pointer: int, view: View, out_pointer: int, out: View) -> None:
    """`out` may be `c` itself, since each element is then read by the thread that writes it."""
    if name == "c" and pointer == out_pointer and _long_axes(view) == _long_axes(out):
        return
    try:
        shared = np.shares_memory(bytes_at(pointer, view), bytes_at(out_pointer, out), _MAX_WORK)  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        shared = True
    if shared:
        raise ArgumentError(
            f"out shares memory with {name}; out may be c itself, and must overlap no other input"
        )


def _long_axes(view: View) -> list[tuple[int, ...]]:
    axes = enumerate(zip(reversed(view.shape), reversed(view.strides), strict=True))
    return [(view.type.size,), *((axis, n, stride) for axis, (n, stride) in axes if n > 1)]
