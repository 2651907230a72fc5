"""The few operations on arrays that NumPy, CuPy and PyTorch spell differently."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from portable_gemm.arrays import dlpack
from portable_gemm.arrays.kinds import Kind, Wrapper, kind_of, known_kind
from portable_gemm.arrays.views import dense_view
from portable_gemm.description.elements import F32, S64, ElementType
from portable_gemm.errors import ArgumentTypeError

Array = Any


def library_of(array: Array) -> Any:
    """The module, for the functions that all three have under one name."""
    return sys.modules[known_kind(array).module]


def adopted(name: str, array: Array) -> Array:
    """An ordinary array, with no gradient."""
    if isinstance(array, Wrapper):
        raise ArgumentTypeError(f"{name} must be an ordinary array; got {array!r}")
    array = array if kind_of(array) else dlpack.adopt(name, array)
    array = array.detach() if hasattr(array, "detach") else array
    kind = known_kind(array)
    return array if kind.is_plain(array) else kind.made_plain(array)


def type_name(array: Array) -> str:
    return str(getattr(array.dtype, "name", array.dtype)).removeprefix("torch.")


def converted(array: Array, element: ElementType) -> Array:
    is_so = type_name(array) == element.array_name
    return array if is_so else known_kind(array).converted(array, element)


def zeros(like: Array, element: ElementType, shape: tuple[int, ...]) -> Array:
    kind = known_kind(like)
    array, _ = kind.library(like).maker(dense_view(element, shape), kind.device(like))()
    array[...] = 0
    return array


def padded(array: Array, element: ElementType, *last: int) -> Array:
    """A dense copy, filled up with zeros to these sizes along its last axes."""
    result = zeros(array, element, (*array.shape[: array.ndim - len(last)], *last))
    result[(..., *map(slice, array.shape[array.ndim - len(last) :]))] = converted(array, element)
    return result


def constant(like: Array, values: tuple[float, ...], element: ElementType = F32) -> Array:
    """On the same device. It is kept, so that only the first use waits for a copy."""
    kind = known_kind(like)
    with on_device_of(like):
        return _constant(kind, kind.device(like), values, element)


@functools.lru_cache(maxsize=256)
def _constant(kind: Kind, device: int | None, values: Any, element: ElementType) -> Array:
    on_host, library = np.array(values, element.dtype), sys.modules[kind.module]
    if kind.module != "torch":
        return library.asarray(on_host)
    with library.inference_mode(False):
        return library.from_numpy(on_host).to("cpu" if device is None else f"cuda:{device}")


def looked_up(values: tuple[float, ...], indexes: Array, element: ElementType = F32) -> Array:
    # PyTorch would take bytes for a mask.
    return constant(indexes, values, element)[converted(indexes, S64)]


@contextlib.contextmanager
def on_device_of(array: Array) -> Iterator[None]:
    """CuPy works on the current device. NumPy would warn of the NaNs that codes may stand for."""
    is_cupy = known_kind(array).module == "cupy"
    with array.device if is_cupy else np.errstate(all="ignore"):
        yield
