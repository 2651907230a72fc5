"""Carries host arrays to a GPU and back."""

from typing import Any

import numpy as np

from portable_gemm.arrays.views import View, bytes_at, dense_view
from portable_gemm.runtime.interface import Buffer, Runtime


class Staged:
    """A host array's copy on the device: dense, in the same order of axes, not broadcast."""

    def __init__(self, original: View) -> None:
        view = original.stored()
        self._order = sorted(range(len(view.shape)), key=lambda axis: -abs(view.strides[axis]))
        stored = [
            n if stride else min(n, 1) for n, stride in zip(view.shape, view.strides, strict=True)
        ]
        self._host = view._replace(shape=tuple(stored))
        dense = dense_view(view.type, tuple(stored[axis] for axis in self._order))
        strides = dict(zip(self._order, dense.strides, strict=True))
        kept = tuple(strides[axis] if stride else 0 for axis, stride in enumerate(view.strides))
        # An interleaved matrix is dense already.
        copy = view._replace(strides=kept) if view is original else original
        self.view = copy._replace(misalignment=0)

    def allocate(self, runtime: Runtime) -> Buffer:
        return runtime.allocate(max(1, self.view.span()[1]))

    def upload(self, runtime: Runtime, pointer: int, buffer: Buffer, stream: int) -> None:
        if 0 not in self.view.shape:
            runtime.upload(buffer.pointer, np.ascontiguousarray(self._ordered(pointer)), stream)

    def download(self, runtime: Runtime, pointer: int, buffer: Buffer, stream: int) -> None:
        if 0 in self.view.shape:
            return
        target = self._ordered(pointer)
        dense = target if target.flags.c_contiguous else np.empty(target.shape, target.dtype)
        runtime.download(dense, buffer.pointer, stream)
        if dense is not target:
            target[...] = dense

    def _ordered(self, pointer: int) -> np.ndarray[Any, Any]:
        return bytes_at(pointer, self._host).transpose(self._order)
