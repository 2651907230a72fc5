"""An Einstein sum as a chain of batched matrix products."""

import math
import string
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.onnx.tensors import Array

Label = str | int  # The axes of an ellipsis are numbered back from -1.


class _Term(NamedTuple):
    array: Array
    labels: list[Label]

    def arranged(self, *groups: Sequence[Label]) -> Array:
        """With one axis for each group of labels."""
        axes = [[self.labels.index(label) for label in group] for group in groups]
        shape = [math.prod(self.array.shape[axis] for axis in group) for group in axes]
        return self.array.transpose([axis for group in axes for axis in group]).reshape(shape)


def einsum(matmul: Callable[[Array, Array], Array], equation: str, *arrays: Array) -> Array:
    terms, wanted = _parsed(equation, arrays)
    sizes = _sizes(terms)
    result, *rest = (_without_repeats(term, sizes) for term in terms)
    while rest:
        other = rest.pop(0)
        needed = {*wanted, *(label for term in rest for label in term.labels)}
        left = _summed(result, needed | set(other.labels))
        result = _product(matmul, left, _summed(other, needed | set(result.labels)), needed, sizes)
    return result.arranged(*([label] for label in wanted))


def _parsed(equation: str, arrays: Sequence[Array]) -> tuple[list[_Term], list[Label]]:
    given, arrow, output = equation.replace(" ", "").partition("->")
    texts = given.split(",")
    terms = [_Term(x, _labels(text, x.ndim)) for text, x in zip(texts, arrays, strict=False)]
    every = [label for term in terms for label in term.labels]
    if not arrow:
        output = "..." + "".join(sorted(x for x in set(given) if every.count(x) == 1))
    spread = len({label for label in every if isinstance(label, int)})
    wanted = _labels(output, len(output.replace("...", "")) + spread * ("..." in output))
    is_valid = len(set(wanted)) == len(wanted) and set(wanted) <= set(every)
    if len(texts) != len(arrays) or not is_valid:
        raise ArgumentError(f"the equation {equation!r} does not suit its inputs")
    return terms, wanted


def _labels(text: str, axes: int) -> list[Label]:
    before, dots, after = text.partition("...")
    spread = axes - len(before + after)
    if spread < 0 or (spread and not dots) or set(before + after) - set(string.ascii_letters):
        raise ArgumentError(f"the term {text!r} does not suit an array of {axes} axes")
    return [*before, *range(-spread, 0), *after]


def _sizes(terms: Sequence[_Term]) -> dict[Label, int]:
    sizes: dict[Label, int] = {}
    for array, labels in terms:
        for label, size in zip(labels, array.shape, strict=True):
            known = sizes.get(label, 1)
            if size != known and 1 not in (size, known):
                raise ArgumentError(f"the label {label} has the sizes {known} and {size}")
            sizes[label] = known if size == 1 else size
    return sizes


def _without_repeats(term: _Term, sizes: dict[Label, int]) -> _Term:
    """Broadcast to the labels' sizes. A label that is repeated takes the diagonal."""
    labels = list(dict.fromkeys(term.labels))
    whole = np.broadcast_to(term.array, [sizes[label] for label in term.labels])
    steps = list(zip(term.labels, whole.strides, strict=True))
    strides = [sum(stride for own, stride in steps if own == label) for label in labels]
    shape = [sizes[label] for label in labels]
    if len(labels) < len(term.labels):
        whole = np.lib.stride_tricks.as_strided(whole, shape, strides, writeable=False)
    return _Term(whole, labels)


def _summed(term: _Term, needed: set[Label]) -> _Term:
    """Over the labels that nothing else has."""
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    if not axes:
        return term
    dtype = term.array.dtype
    total = term.array.sum(axes, dtype if dtype.kind in "iu" else np.float64)
    return _Term(np.asarray(total).astype(dtype), [x for x in term.labels if x in needed])


def _product(
    matmul: Callable[[Array, Array], Array],
    left: _Term,
    right: _Term,
    needed: set[Label],
    sizes: dict[Label, int],
) -> _Term:
    shared = [label for label in left.labels if label in right.labels]
    batch, depth = ([x for x in shared if (x in needed) == is_kept] for is_kept in (True, False))
    rows, columns = ([x for x in term.labels if x not in shared] for term in (left, right))
    a, b = left.arranged(batch, rows, depth), right.arranged(batch, depth, columns)
    result = matmul(a, b).astype(a.dtype, copy=False) if rows or columns or depth else a * b
    labels = [*batch, *rows, *columns]
    return _Term(result.reshape([sizes[label] for label in labels]), labels)
