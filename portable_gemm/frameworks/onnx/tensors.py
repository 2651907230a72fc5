"""What the operators that are ours take, and checks that a node's tensors fit each other."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.products import Product

Array = np.ndarray[Any, Any]
Multiply = Callable[[Product], Array]

FLOATS = ("float32", "float16", "bfloat16")


class MisfitError(ArgumentError):
    """The node is wrong. Any other ArgumentError only says that we cannot run it."""


def typed(name: str, array: Any, *types: str) -> Array:
    if not isinstance(array, np.ndarray) or array.dtype.name not in types:
        found = array.dtype.name if isinstance(array, np.ndarray) else "missing, or no tensor"
        raise MisfitError(f"{name} is {found}; it must be {' or '.join(types)}")
    return array


def shaped(name: str, array: Array, why: str, *shapes: Sequence[int]) -> Array:
    """`why` says what the shapes follow from."""
    if array.shape not in map(tuple, shapes):
        wanted = " or ".join(dict.fromkeys(str(tuple(shape)) for shape in shapes))
        raise MisfitError(f"{name} has shape {array.shape}; with {why} it must have {wanted}")
    return array


def one_or_shaped(name: str, array: Array, why: str, *shapes: Sequence[int]) -> Array:
    """One value serves the whole tensor, and is given with no axes."""
    return array.reshape(()) if array.size == 1 else shaped(name, array, why, (), *shapes)


def signed(codes: Array) -> Array:
    """Bytes as the format int8 takes them. Unsigned codes and zeros move down alike."""
    return (codes ^ np.uint8(128)).view(np.int8) if codes.dtype == np.uint8 else codes
