"""Plans a grouped product. Its slots are `gemm`'s, with the groups' ends in the place of `c`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from portable_gemm.arrays.views import View, dense_view
from portable_gemm.description.elements import BF16, F16, F32, F64, S32, S64
from portable_gemm.description.epilogue import SECOND_BIAS, input_names
from portable_gemm.description.kernel import Kernel
from portable_gemm.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from portable_gemm.planning.copies import copied
from portable_gemm.planning.extras import PAIRED_BIAS, extra_slots, is_pair, result_slots
from portable_gemm.planning.options import Options, result_type, with_epilogue_types
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.problem import BIAS, OUT, A, C, Groups, Matrix, Problem
from portable_gemm.planning.product import operand_views, problem_of
from portable_gemm.planning.quantised import add_quantised
from portable_gemm.planning.select import kernel_for
from portable_gemm.planning.shapes import as_matrix, check_broadcast

ENDS = C
MAX_ROWS = (1 << 30) - 1  # The kernels count them in 32 bits.
FLOATS, INDICES = (F16, BF16, F32, F64), (S32, S64)


def grouped_result(views: Sequence[Any], out: View | None, options: Options, axis: str) -> View:
    """Along m, `b` has a matrix for each group. Along k, the result has."""
    (a, b), ends = operand_views(views, options), views[ENDS]
    _check_types(views[A], ends, options)
    wanted = "(groups, k, n)" if axis == "m" else "(k, n)"
    if len(a.shape) != 2 or len(b.shape) != 2 + (axis == "m") or a.shape[1] != b.shape[-2]:
        raise ArgumentError(
            f"a must be (rows, k) and b {wanted}; a is {a.shape} and b is {b.shape}"
        )
    if len(ends.shape) != 1 or ends.shape[: len(b.shape) - 2] != b.shape[:-2]:
        raise ArgumentError(
            f"offsets has shape {ends.shape}; it needs one end for each group: {b.shape[:-2]}"
        )
    shape = *ends.shape[: axis == "k"], a.shape[0], b.shape[-1]
    if out and out.shape != shape:
        raise ArgumentError(f"out has shape {out.shape}; the result has shape {shape}")
    element = result_type(options, a.type, out.type if out else None)
    return out or dense_view(element, shape)


def _check_types(a: View, ends: View, options: Options) -> None:
    if a.type not in FLOATS:
        given = "quantised" if any(options.encodings[:1]) else a.type
        raise ArgumentTypeError(f"a is {given}; accepted: {', '.join(map(str, FLOATS))}")
    if ends.type not in INDICES:
        raise ArgumentTypeError(f"offsets is {ends.type.array_name}; accepted: int32, int64")


def grouped_problem(views: Sequence[Any], options: Options, axis: str) -> Problem:
    """It is read as a batch, in which every group has all of what the groups share out."""
    (count,), shape, given = views[ENDS].shape, views[OUT].shape, list(views)
    biases = {"bias": BIAS} | ({SECOND_BIAS: PAIRED_BIAS} if is_pair(options.epilogue) else {})
    _check_inputs(views, options)
    for slot in (ENDS, *biases.values()):
        given[slot] = None
    for slot in result_slots(options.epilogue) if axis == "m" else (A,):
        given[slot] = _for_each_group(views[slot], count)
    problem = problem_of(given, options)
    added = {x: _bias(views[y], y, count, shape[-2:]) for x, y in biases.items() if views[y]}
    problem = problem._replace(
        bias=added.pop("bias", None), inputs=(*added.items(), *problem.inputs)
    )
    if max(getattr(problem, axis), count) > MAX_ROWS:
        raise UnsupportedError(
            f"a grouped product takes up to {MAX_ROWS:,} rows, and as many groups"
        )
    (piece,) = problem.pieces()
    ends = as_matrix(views[ENDS], ENDS, (1, 1, 1, count))
    return piece._replace(groups=Groups(ends, axis))


def _check_inputs(views: Sequence[Any], options: Options) -> None:
    for name in input_names(options.epilogue) if options.epilogue else ():
        if view := views[extra_slots(options.epilogue)[name]]:
            check_broadcast(name, view, views[OUT].shape)


def _for_each_group(view: View, count: int) -> View:
    return view._replace(shape=(count, *view.shape), strides=(0, *view.strides))


def _bias(view: View, slot: int, count: int, sides: tuple[int, ...]) -> Matrix:
    if view.shape != (count, sides[1]):
        raise ArgumentError(
            f"bias has shape {view.shape}; it needs a row for each group: {(count, sides[1])}"
        )
    rows = view._replace(shape=(count, 1, sides[1]), strides=(view.strides[0], 0, view.strides[1]))
    return as_matrix(rows, slot, (count, *sides))


def add_grouped(planner: Planner, problem: Problem, options: Options) -> Kernel | None:
    """Gives the product's kernel, if there is any work for one."""
    if problem.is_empty:
        if problem.cut == "m" and problem.m and problem.n:  # With no groups, all rows are cleared.
            planner.shares(problem, 1)
        return None
    problem = _across_the_cut(planner, problem)
    if problem.cut == "k" and problem.a.type is BF16:  # Scaling it to f16 would look past the end.
        options = replace(options, precision=options.precision and "ieee")
    if problem.b.coded:
        return add_quantised(planner, problem, options)
    kernel = with_epilogue_types(kernel_for([problem], options, planner.target), problem)
    planner.add_product(problem, kernel, 1)
    return kernel


def _across_the_cut(planner: Planner, problem: Problem) -> Problem:
    """An operand that runs along the axis that is cut is copied, or it would be read piecemeal."""

    def in_rows(rows: Matrix) -> Matrix:
        return rows if rows.has_dense_rows else copied(planner, rows, problem.batch)

    if problem.cut == "m":
        return problem._replace(a=in_rows(problem.a))
    return problem._replace(a=in_rows(problem.a.transposed()).transposed(), b=in_rows(problem.b))
