"""Plans `gemm`, from views of its arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from portable_gemm.arrays.views import View, dense_view
from portable_gemm.description.elements import ElementType
from portable_gemm.description.formats import leading_type
from portable_gemm.description.kernel import Kernel, compute_type, operands
from portable_gemm.errors import ArgumentError
from portable_gemm.planning.coded import as_plain, coded_matrix, coded_operands
from portable_gemm.planning.extras import PAIRED_B, PAIRED_BIAS, is_pair, paired, with_extras
from portable_gemm.planning.launch import Steps
from portable_gemm.planning.options import Options, result_type, with_epilogue_types
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.problem import (
    FIRST_EXTRA,
    A,
    AtMost,
    B,
    C,
    Matrix,
    Problem,
    planned_alike,
)
from portable_gemm.planning.quantised import add_quantised
from portable_gemm.planning.select import general_kernel, kernel_for, tuned_choice
from portable_gemm.planning.shapes import like_result, make_problem, result_shape
from portable_gemm.runtime.selection import Location


class Planned(NamedTuple):
    steps: Steps
    compute: ElementType  # The type of alpha and beta.
    problem: Problem | None = None  # Simplified, for reports.
    kernel: Kernel | None = None  # The depthwise kernel has no tiles to describe.
    rows: int = 0  # What the problem's m stands for, if that is an AtMost.
    summary: str = ""  # For reports, of kernels that no Kernel describes.


def result_view(a: View, b: View, out: View | None, options: Options) -> View:
    element = result_type(options, leading_type(a.type, b.type), out.type if out else None)
    return out or dense_view(element, result_shape(a, b), _is_column_major(options))


def _is_column_major(options: Options) -> bool:
    return options.kernel is not None and not operands(options.kernel)[2].row_major


def plan_product(views: Sequence[Any], options: Options, location: Location) -> Planned:
    """`views` has one for each slot. If it can, the plan serves neighbouring numbers of rows."""
    given = problem_of(views, options)
    problem, rows = given.simplified(), 0
    alike = planned_alike(problem.m)
    may_round = problem.may_round_rows and not (options.exact_rows or _is_column_major(options))
    is_coded = problem.a.coded or problem.b.coded
    if may_round and (is_coded or not tuned_choice(problem, options, location, alike)):
        problem, rows = problem.with_rows(AtMost(alike[-1])), problem.m
    if is_coded:
        kernel = add_quantised(planner := Planner(location), problem, options)
        return Planned(planner.finished(), compute_type(kernel), problem, kernel, rows)
    tuned = not rows and tuned_choice(problem, options, location, [problem.m])
    kernel = tuned or kernel_for([given if options.kernel else problem], options, location.target)
    typed = with_epilogue_types(kernel, problem)
    steps = Planner(location).add_product(problem, typed, options.split_k).finished()
    return Planned(steps, compute_type(typed), problem, kernel, rows)


def plan_general(views: Sequence[Any], options: Options, location: Location) -> Planned:
    """With the one slow kernel that serves every size and layout of these types."""
    problem = problem_of(views, options).simplified()
    kernel = general_kernel(problem, options, location.target)
    steps = Planner(location, is_general=True).add_product(problem, kernel, 1).finished()
    return Planned(steps, compute_type(kernel), problem, kernel)


def operand_views(views: Sequence[Any], options: Options) -> tuple[View, View]:
    """Of a and b. A quantised one is shown as the matrix that it stands for."""
    plain = as_plain(views, coded_operands(views, options.encodings, 2))
    return plain[A], plain[B]


def problem_of(given: Sequence[Any], options: Options) -> Problem:
    coded = coded_operands(given, options.encodings, 2 + is_pair(options.epilogue))
    a, b, c, bias, d = (views := as_plain(given, coded))[:FIRST_EXTRA]
    problem = make_problem(a, b, c, bias, d)

    def operand(plain: Matrix, slot: int) -> Matrix:
        if slot in coded:
            return coded_matrix(plain, coded[slot], given, problem.batch)
        return plain._replace(slot=slot)

    if coded:
        problem = problem._replace(a=operand(problem.a, A), b=operand(problem.b, B))
    if is_pair(options.epilogue):
        second = make_problem(a, views[PAIRED_B], None, views[PAIRED_BIAS], d)
        second = second._replace(b=operand(second.b, PAIRED_B))
        _check_coded_alike(problem.b, second.b)
        problem = paired(problem, second)
    if options.epilogue:
        problem = with_extras(
            problem, options.epilogue, views, lambda _, x: like_result(x, a, b, d, C)
        )
    return problem


def _check_coded_alike(*members: Matrix) -> None:
    first, second = (
        x.coded
        and (x.coded.coding, [(y.row_stride, y.column_stride, y.batch_strides) for y in x.parts])
        for x in members
    )
    if first and second and first != second:
        raise ArgumentError(
            "the two matrices of b must be quantised alike, with their scales laid out alike; "
            f"they are '{first[0]}' and '{second[0]}'"
        )
