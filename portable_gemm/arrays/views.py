"""An array as its type, shape and strides, whichever library holds it."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.description.elements import ElementType
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.errors import OutOfMemoryError


class View(NamedTuple):
    """An array without its address. Strides are in bytes."""

    type: ElementType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int = 0  # The address modulo 16.
    # How many neighbours lie together, down a column and along a row, if the layout is interleaved.
    # That axis's stride is then the distance between its groups, divided by their size.
    groups: tuple[int, int] = (1, 1)

    def stored(self) -> "View":
        """The same memory with no interleaving, which takes one more axis."""
        group = max(self.groups)
        if group == 1:
            return self
        shape, strides, axis = list(self.shape), list(self.strides), self.groups.index(group) - 2
        shape[axis], strides[axis] = -(-shape[axis] // group), strides[axis] * group
        return View(self.type, (*shape, group), (*strides, self.type.size), self.misalignment)

    def span(self) -> tuple[int, int]:
        """The lowest offset that it touches, and the one past the highest."""
        if self.groups != (1, 1):
            return self.stored().span()
        if 0 in self.shape:
            return 0, 0
        reach = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return sum(r for r in reach if r < 0), sum(r for r in reach if r > 0) + self.type.size


def dense_view(
    element: ElementType,
    shape: tuple[int, ...],
    column_major: bool = False,
    innermost: int | None = None,
) -> View:
    """`innermost` is an axis that is to be contiguous, as channels are if they are last."""
    order = list(range(len(shape)))  # From the slowest axis to the fastest.
    if innermost or (column_major and len(shape) > 1):
        order.append(order.pop(innermost or -2))
    strides, stride = [0] * len(shape), element.size
    for axis in reversed(order):
        strides[axis], stride = stride, stride * shape[axis]
    return View(element, shape, tuple(strides))


def untouched_array(view: View) -> np.ndarray[Any, Any]:
    """A host array with this layout and alignment. It takes no memory until it is written."""
    low, high = view.span()
    try:
        memory = np.empty(high - low + VECTOR_BYTES, np.uint8)
        start = (view.misalignment + low - memory.ctypes.data) % VECTOR_BYTES
        return np.ndarray(view.shape, view.type.dtype, memory.data, start - low, view.strides)
    except (MemoryError, OverflowError, ValueError):
        raise OutOfMemoryError(
            f"out of memory: an array of shape {view.shape} does not fit"
        ) from None


def bytes_at(pointer: int, view: View) -> np.ndarray[Any, Any]:
    """A NumPy array of opaque elements over memory that something else keeps alive."""
    view = view.stored()
    interface = {
        "version": 3,
        "data": (pointer or 1, False),
        "typestr": f"|V{view.type.size}",
        "shape": view.shape,
        "strides": view.strides,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
