"""Refuses an `out` that a kernel could not write safely."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from portable_gemm.errors import ArgumentError
from portable_gemm.ops.views import View, bytes_at

_MAX_WORK = 100_000  # The exact test can take exponential time; past this, assume the worst.


class OverlapGuard:
    """Checks one output against a call's other arrays. `may_be` is the slot of its own `c`."""

    def __init__(
        self, names: Sequence[str], views: Sequence[View | None], slot: int, may_be: int
    ) -> None:
        out = views[slot]
        assert out
        _refuse_self_overlap(names[slot], out.stored())
        self.names, self.out, self.slot, self.may_be = names, out, slot, may_be
        # Array i can overlap only if its address less the output's lies between two bounds.
        low, high = out.span()
        self.others = [
            (i, view, low - view.span()[1], high - view.span()[0])
            for i, view in enumerate(views)
            if view and i != slot and 0 not in view.shape + out.shape
        ]

    def check(self, pointers: Sequence[int]) -> None:
        own = pointers[self.slot]
        for i, view, low, high in self.others:
            if not low < pointers[i] - own < high:
                continue
            # Each element of c is read by the very thread that then writes it.
            if i == self.may_be and pointers[i] == own and _long_axes(view) == _long_axes(self.out):
                continue
            if _share_memory(bytes_at(pointers[i], view), bytes_at(own, self.out)):
                raise ArgumentError(
                    f"{self.names[self.slot]} shares memory with {self.names[i]}; out may be c "
                    "itself, and must overlap nothing else"
                )


def _refuse_self_overlap(name: str, out: View) -> None:
    if 0 in out.shape:
        return
    reach = out.type.size
    for stride, extent in sorted(zip(map(abs, out.strides), out.shape, strict=True)):
        if extent > 1 and stride < reach:
            raise ArgumentError(
                f"{name} is a broadcast or overlaps itself (shape {out.shape}, byte strides "
                f"{out.strides}); each of its elements needs memory of its own"
            )
        reach += (extent - 1) * stride


def _share_memory(first: Any, second: Any) -> bool:
    try:
        return np.shares_memory(first, second, _MAX_WORK)  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True


def _long_axes(view: View) -> list[tuple[int, ...]]:
    axes = enumerate(zip(reversed(view.shape), reversed(view.strides), strict=True))
    return [(view.type.size,), *((axis, n, stride) for axis, (n, stride) in axes if n > 1)]
