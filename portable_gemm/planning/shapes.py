"""Applies numpy.matmul's rules of shape and broadcasting, and makes a Problem of the arrays."""

import itertools

from portable_gemm.arrays.views import View
from portable_gemm.errors import ArgumentError
from portable_gemm.planning.problem import Matrix, Problem


def result_shape(a: View, b: View) -> tuple[int, ...]:
    if not (a.shape and b.shape):
        raise ArgumentError(f"{'b' if a.shape else 'a'} has no axes; an operand needs at least one")
    if (a_k := a.shape[-1]) != (b_k := b.shape[-2:][0]):
        raise _mismatch(a, b, f"a's {a_k} columns must equal b's {b_k} rows")
    batch: list[int] = []
    for x, y in itertools.zip_longest(a.shape[-3::-1], b.shape[-3::-1], fillvalue=1):
        if x != y and 1 not in (x, y):
            raise _mismatch(a, b, "each pair of batch sizes must be equal, or hold a 1")
        batch.insert(0, y if x == 1 else x)
    return (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])


def _mismatch(a: View, b: View, rule: str) -> ArgumentError:
    return ArgumentError(f"a has shape {a.shape} and b has shape {b.shape}: {rule}")


def make_problem(
    a: View, b: View, c: View | None, bias: View | None, d: View, first_slot: int = 0
) -> Problem:
    """The five have consecutive slots."""
    shape = result_shape(a, b)
    if d.shape != shape:
        raise ArgumentError(f"out has shape {d.shape}; the result has shape {shape}")
    if c and not broadcasts(c.shape, shape):
        raise ArgumentError(
            f"c has shape {c.shape}, which does not broadcast to the result's {shape}"
        )
    c = c and broadcast(c, shape)

    # A vector operand is a matrix of one row or column, and the result lacks that axis.
    a_is_vector, b_is_vector = len(a.shape) == 1, len(b.shape) == 1
    if (a_is_vector or b_is_vector) and d.groups != (1, 1):
        raise ArgumentError("an interleaved result needs matrices for a and b, not vectors")
    if b_is_vector:
        b, c, d = _insert_axis(b, 0), c and _insert_axis(c, 0), _insert_axis(d, 0)
    if a_is_vector:
        a, c, d = _insert_axis(a, 1), c and _insert_axis(c, 1), _insert_axis(d, 1)

    *batch, _, n = d.shape
    if bias and ((bias.shape[-1:] or (1,)) != (n,) or any(x != 1 for x in bias.shape[:-1])):
        raise ArgumentError(f"bias has shape {bias.shape}; it needs one value per column: ({n},)")
    bias = bias and bias._replace(shape=bias.shape[-1:], strides=bias.strides[-1:])
    return Problem(
        tuple(batch),
        _matrix(a, first_slot, (*batch, *a.shape[-2:])),
        _matrix(b, first_slot + 1, (*batch, *b.shape[-2:])),
        c and _matrix(c, first_slot + 2, d.shape),
        bias and _matrix(bias, first_slot + 3, d.shape),
        _matrix(d, first_slot + 4, d.shape),
    )


def broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(x in (1, y) for x, y in pairs)


def broadcast(view: View, shape: tuple[int, ...]) -> View:
    return view._replace(shape=shape, strides=_broadcast_strides(view, shape))


def _broadcast_strides(view: View, shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [stride if n > 1 else 0 for n, stride in zip(view.shape, view.strides, strict=True)]
    return (0,) * (len(shape) - len(strides)) + tuple(strides)


def _insert_axis(view: View, axes_after: int) -> View:
    at = len(view.shape) - axes_after
    return view._replace(
        shape=(*view.shape[:at], 1, *view.shape[at:]),
        strides=(*view.strides[:at], 0, *view.strides[at:]),
    )


def _matrix(view: View, slot: int, shape: tuple[int, ...]) -> Matrix:
    strides = _broadcast_strides(view, shape)
    sizes = shape[-2], shape[-1], strides[-2], strides[-1], strides[:-2]
    return Matrix(view.type, slot, *sizes, 0, view.misalignment, view.groups)
