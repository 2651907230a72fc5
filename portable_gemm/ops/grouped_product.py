"""The Call for a grouped product, which `gemm_grouped` and its operators share."""

from collections.abc import Sequence
from typing import Any

from portable_gemm.arrays.inputs import needs_gradient, plain_array
from portable_gemm.arrays.packed import refuse_packed
from portable_gemm.arrays.views import View
from portable_gemm.description.elements import F32
from portable_gemm.description.kernel import compute_type
from portable_gemm.errors import NeedsGradientError
from portable_gemm.ops.call import Call
from portable_gemm.ops.calls import call_for, inspect, known_call
from portable_gemm.ops.extras import plain_arrays
from portable_gemm.ops.product import Product, as_expected
from portable_gemm.planning.coded import part_names
from portable_gemm.planning.extras import result_slots
from portable_gemm.planning.grouped import ENDS, add_grouped, grouped_problem, grouped_result
from portable_gemm.planning.options import Keywords, Options, parse_options
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.problem import A
from portable_gemm.planning.product import Planned
from portable_gemm.runtime.selection import Choice, Location

NAMES = ("a", "b", "offsets", "bias", "out")
# Its name as an operator, by the axis that the groups share out. The second is for gradients.
OPERATORS = {"m": "gemm_grouped", "k": "gemm_grouped_along_k"}


def multiply_groups(axis: str, choice: Choice, values: Sequence[Any], keywords: Keywords) -> Any:
    """`values` has one for each slot, and then alpha and beta, which are 1."""
    pointers, forms = inspect(values)
    if call := known_call(choice, forms, (axis, keywords)):
        return call.run(pointers, values)
    call, pointers, plain = find_grouped(axis, choice, values, keywords)
    outs = [values[slot] for slot in result_slots(keywords.epilogue)]
    return as_expected(call.run(pointers, plain), values[A], outs)


def find_grouped(
    axis: str, choice: Choice, values: Sequence[Any], keywords: Keywords
) -> tuple[Call, list[int], Sequence[Any]]:
    """The Call, and what it is to be run with."""
    options = parse_options(*keywords)
    end = len(values) - len(part_names(options.encodings)) - 2
    refuse_packed(values[:end])
    plain = [*plain_arrays(NAMES, values[:end], options.epilogue), *values[end:]]
    plain[ENDS] = plain_array(NAMES[ENDS], plain[ENDS])  # Unlike `c`, it must be there.
    if needs_gradient(plain):
        raise NeedsGradientError
    return *call_for(choice, plain, (axis, keywords), lambda: Grouped(options, axis)), plain


class Grouped(Product):
    def __init__(self, options: Options, axis: str) -> None:
        super().__init__(options)
        self.axis, self.names = axis, (*NAMES, *self.names[len(NAMES) :])

    def result_view(self, views: Sequence[Any], slot: int) -> View:
        return grouped_result(views, views[slot], self.options_of(slot), self.axis)

    def plan(self, views: Sequence[Any], location: Location) -> Planned:
        problem, planner = grouped_problem(views, self.options, self.axis), Planner(location)
        kernel = add_grouped(planner, problem, self.options)
        compute = compute_type(kernel) if kernel else F32
        return Planned(
            planner.finished(), compute, problem, kernel, summary="no product" * (not kernel)
        )

    def general_plan(self, views: Sequence[Any], location: Location) -> Planned | None:
        return None
