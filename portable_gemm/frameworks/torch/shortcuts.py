"""The way from an operator's raw arguments straight to a Call that has run on arguments like them.

A language model makes hundreds of small products for each token, so the host sets its pace.
"""

from collections.abc import Sequence
from typing import Any

import torch

from portable_gemm.arrays.kinds import kind_of
from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.scope import Scope
from portable_gemm.ops.calls import inspect, known_call, remember
from portable_gemm.planning.problem import BIAS, C

# Their arguments are a and b, or else the addend, a and b, and they reach `gemm` as they are.
OPERATORS = ("aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm")

_backward_pass = torch._C._current_graph_task_id


def take(operator: str, given: Sequence[Any], scopes: Sequence[Scope]) -> Any:
    """Runs and counts the product and gives its result, or gives None if there is no shortcut."""
    for scope in scopes:
        if scope.observer:
            return None
    if not scope.choice:  # The last one decides.
        return None
    pointers, forms = inspect(values := _values(given))
    call = known_call(scope.choice, forms, (operator, scope.precision, _backward_pass() != -1))
    if not call:
        return None
    pointers[BIAS] = pointers[C]  # The plan reads the addend from only one of these.
    result = call.run(pointers, values)
    multiply_adds = result.numel() * forms[0][1][-1]
    for scope in scopes:
        scope.coverage.count(multiply_adds)
    return result


def make(operator: str, given: Sequence[Any], scopes: Sequence[Scope], ran: Product) -> None:
    """`ran` gave the operator's very result. It is kept unless it ran on copies of `given`."""
    scope, (pointers, forms) = scopes[-1], inspect(_values(given))
    is_plain = all((kind := kind_of(x)) and kind.is_plain(x) for x in given)
    is_as_given = is_plain and ran.arrays[0].data_ptr() == pointers[0] != 0
    if scope.choice and is_as_given and not any(each.observer for each in scopes):
        settings = operator, scope.precision, _backward_pass() != -1
        remember(scope.choice, forms, settings, ran.planned(scope.choice))


def _values(given: Sequence[Any]) -> tuple[Any, ...]:
    return given[-2], given[-1], given[0] if len(given) == 3 else None, None, None, 1, 1
