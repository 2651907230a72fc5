"""The way from an operator's raw arguments straight to a Call that has run on arguments like them.

A language model makes hundreds of small products for each token, so the host sets its pace.
"""

from collections.abc import Sequence
from typing import Any

import torch

from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.scope import Scope
from portable_gemm.ops.calls import Forms, known_call, remember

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
    pointers, forms = _inspect(given)
    call = known_call(scope.choice, forms, (operator, scope.precision, _backward_pass() != -1))
    if not call or not pointers[0] or not pointers[1]:
        return None
    result = call.run(pointers, (1, 1))
    multiply_adds = result.numel() * forms[0][1][-1]
    for scope in scopes:
        scope.coverage.count(multiply_adds)
    return result


def make(operator: str, given: Sequence[Any], scopes: Sequence[Scope], ran: Product) -> None:
    """`ran` gave the operator's very result. It is kept unless it ran on copies of `given`."""
    scope, (pointers, forms) = scopes[-1], _inspect(given)
    is_plain = all(not x.is_complex() and x.data_ptr() % x.element_size() == 0 for x in given)
    is_as_given = is_plain and ran.arrays[0].data_ptr() == pointers[0] != 0
    if scope.choice and is_as_given and not any(each.observer for each in scopes):
        settings = operator, scope.precision, _backward_pass() != -1
        remember(scope.choice, forms, settings, ran.planned(scope.choice))


def _inspect(given: Sequence[Any]) -> tuple[list[int], Forms]:
    """As `ops.calls.inspect`, without what the dispatcher has settled by now.

    It has recorded gradients and carried out lazy negations. It leaves lazy conjugates, so complex
    tensors get no shortcut.
    """
    a, b = given[-2:]
    a_at, b_at = a.data_ptr(), b.data_ptr()
    a_form = a.get_device() if a.is_cuda else None, a.shape, a.stride(), a.dtype, a_at & 15
    b_form = b.get_device(), b.shape, b.stride(), b.dtype, b_at & 15
    if len(given) == 2:
        return [a_at, b_at, 0, 0, 0, 0, 0], (a_form, b_form)
    c = given[0]
    c_at = c.data_ptr()  # The plan reads it either as `c` or as the bias.
    c_form = c.get_device(), c.shape, c.stride(), c.dtype, c_at & 15 if c_at else None
    return [a_at, b_at, c_at, c_at, 0, 0, 0], (a_form, b_form, c_form)
