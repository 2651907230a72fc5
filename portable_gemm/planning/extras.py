"""The slots that follow a call's first five: a pair's second halves, inputs, further results."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from portable_gemm.arrays.views import View
from portable_gemm.description.epilogue import SECOND_BIAS, input_names, result_names
from portable_gemm.description.expression import Expression
from portable_gemm.errors import ArgumentError
from portable_gemm.planning.problem import FIRST_EXTRA, OUT, Matrix, Problem
from portable_gemm.planning.shapes import check_broadcast

PAIRED_B, PAIRED_BIAS = FIRST_EXTRA, FIRST_EXTRA + 1


def is_pair(expression: Expression | None) -> bool:
    return expression is not None and expression.totals == 2


@functools.lru_cache(maxsize=256)
def extra_slots(expression: Expression | None, b: str = "b") -> dict[str, int]:
    names = [f"{b}[1]", SECOND_BIAS] * is_pair(expression)
    if expression:
        names += *input_names(expression), *result_names(expression)
    return {name: slot for slot, name in enumerate(names, FIRST_EXTRA)}


def result_slots(expression: Expression | None) -> list[int]:
    further = result_names(expression) if expression else []
    return [OUT, *(extra_slots(expression)[name] for name in further)]


def paired(first: Problem, second: Problem) -> Problem:
    """`second` differs only in its b and its bias."""
    bias = ((SECOND_BIAS, second.bias._replace(slot=PAIRED_BIAS)),) if second.bias else ()
    return first._replace(b=first.b.joined(second.b), inputs=bias)


def with_extras(
    problem: Problem,
    expression: Expression,
    views: Sequence[Any],
    like_c: Callable[[str, View], Matrix],
) -> Problem:
    """With the inputs and further results. `views` has one for each slot, or None for a number."""
    slots, shape = extra_slots(expression), views[OUT].shape

    def named(name: str, is_result: bool) -> tuple[str, Any]:
        if not (view := views[slots[name]]):
            return name, slots[name]
        if is_result and view.shape != shape:
            raise ArgumentError(f"{name} has shape {view.shape}; the result has {shape}")
        check_broadcast(name, view, shape)
        return name, like_c(name, view)._replace(slot=slots[name])

    return problem._replace(
        inputs=(*problem.inputs, *(named(name, False) for name in input_names(expression))),
        results=tuple(named(name, True) for name in result_names(expression)),
    )
