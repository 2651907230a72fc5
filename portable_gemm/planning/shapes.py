"""Applies numpy.matmul's rules of shape and broadcasting, and makes a Problem of the arrays."""

import itertools

from portable_gemm.arrays.views import View
from portable_gemm.errors import ArgumentError
from portable_gemm.planning.problem import Matrix, Problem


def result_shape(a: View, b: View) -> tuple[int, ...]:
    if not (a.shape and b.shape):
        raise ArgumentError(f"{'b' if a.shape else 'a'} has no axes; an operand needs at least one")
    # A packed operand's view counts padded bytes. Its true k was checked before that was made.
    a_k, b_k = a.shape[-1], b.shape[-2:][0]
    if a_k != b_k and a.type.per_unit == b.type.per_unit:
        raise _mismatch(a, b, f"a's {a_k} columns must equal b's {b_k} rows")
    batch: list[int] = []
    for pair in itertools.zip_longest(a.shape[-3::-1], b.shape[-3::-1], fillvalue=1):
        # A symbolic size that depends on data cannot be compared with 1, so it is asked last.
        x, y = sorted(pair, key=lambda size: type(size) is int and size == 1)
        if (type(y) is int and y == 1) or x == y or y == 1:
            batch.insert(0, x)
        elif x == 1:
            batch.insert(0, y)
        else:
            raise _mismatch(a, b, "each pair of batch sizes must be equal, or hold a 1")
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
    if c:
        check_broadcast("c", c, shape)
    if 1 in (len(a.shape), len(b.shape)) and d.groups != (1, 1):
        raise ArgumentError("an interleaved result needs matrices for a and b, not vectors")
    added, result = (
        c and like_result(c, a, b, d, first_slot + 2),
        like_result(d, a, b, d, first_slot + 4),
    )
    a, b, d = _with_axes(a, a, None), _with_axes(b, None, b), _with_axes(d, a, b)
    *batch, _, n = d.shape
    if bias and ((bias.shape[-1:] or (1,)) != (n,) or any(x != 1 for x in bias.shape[:-1])):
        raise ArgumentError(f"bias has shape {bias.shape}; it needs one value per column: ({n},)")
    bias = bias and bias._replace(shape=bias.shape[-1:], strides=bias.strides[-1:])
    return Problem(
        tuple(batch),
        as_matrix(a, first_slot, (*batch, *a.shape[-2:])),
        as_matrix(b, first_slot + 1, (*batch, *b.shape[-2:])),
        added,
        bias and as_matrix(bias, first_slot + 3, d.shape),
        result,
    )


def like_result(view: View, a: View, b: View, d: View, slot: int) -> Matrix:
    """An array that broadcasts to the result."""
    view = _with_axes(view if view is d else broadcast(view, d.shape), a, b)
    return as_matrix(view, slot, view.shape)


def _with_axes(view: View, a: View | None, b: View | None) -> View:
    """A vector operand is a matrix of one row or column, and the result lacks that axis."""
    view = _insert_axis(view, 0) if b and len(b.shape) == 1 else view
    return _insert_axis(view, 1) if a and len(a.shape) == 1 else view


def broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(x in (1, y) for x, y in pairs)


def check_broadcast(name: str, view: View, shape: tuple[int, ...]) -> None:
    if not broadcasts(view.shape, shape):
        raise ArgumentError(
            f"{name} has shape {view.shape}, which does not broadcast to the result's {shape}"
        )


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


def as_matrix(view: View, slot: int, shape: tuple[int, ...]) -> Matrix:
    strides = _broadcast_strides(view, shape)
    sizes = shape[-2], shape[-1], strides[-2], strides[-1], strides[:-2]
    return Matrix(view.type, slot, *sizes, 0, view.misalignment, view.groups)
