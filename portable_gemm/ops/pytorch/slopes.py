"""An epilogue's expression and its derivatives, on tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from portable_gemm.description.expression import Expression


class Rule(NamedTuple):
    value: Callable[..., Tensor]
    # From the result and the operands, the derivative by each operand. None if it is a staircase.
    slopes: Callable[..., Sequence[Any]] | None = None


def _choice_slopes(is_first: Tensor, is_tie: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """A tie is shared, as in PyTorch."""
    first = is_first.to(like.dtype) + is_tie.to(like.dtype) / 2
    return first, 1 - first


def _gelu(form: str) -> Rule:
    return Rule(
        functools.partial(functional.gelu, approximate=form),
        lambda _, x: [torch.ops.aten.gelu_backward(torch.ones_like(x), x, approximate=form)],
    )


RULES = {
    "add": Rule(torch.add, lambda *_: (1, 1)),
    "subtract": Rule(torch.sub, lambda *_: (1, -1)),
    "multiply": Rule(torch.mul, lambda _, x, y: (y, x)),
    "divide": Rule(torch.div, lambda result, _, y: (1 / y, -result / y)),
    "multiply_add": Rule(lambda x, y, z: x * y + z, lambda _, x, y, z: (y, x, 1)),
    "negative": Rule(torch.neg, lambda *_: [-1]),
    "less": Rule(torch.lt),
    "less_equal": Rule(torch.le),
    "greater": Rule(torch.gt),
    "greater_equal": Rule(torch.ge),
    "equal": Rule(torch.eq),
    "not_equal": Rule(torch.ne),
    "where": Rule(
        lambda x, y, z: torch.where(x != 0, y, z), lambda _, x, *__: (None, x != 0, x == 0)
    ),
    "maximum": Rule(torch.maximum, lambda result, x, y: _choice_slopes(x > y, x == y, result)),
    "minimum": Rule(torch.minimum, lambda result, x, y: _choice_slopes(x < y, x == y, result)),
    "abs": Rule(torch.abs, lambda _, x: [x.sign()]),
    "exp": Rule(torch.exp, lambda result, _: [result]),
    "log": Rule(torch.log, lambda _, x: [1 / x]),
    "tanh": Rule(torch.tanh, lambda result, _: [1 - result * result]),
    "sqrt": Rule(torch.sqrt, lambda result, _: [0.5 / result]),
    "rint": Rule(torch.round),
    "relu": Rule(functional.relu, lambda _, x: [x > 0]),
    "relu6": Rule(functional.relu6, lambda _, x: [(x > 0) & (x < 6)]),
    "gelu": _gelu("none"),
    "gelu_tanh": _gelu("tanh"),
    "silu": Rule(functional.silu, lambda result, x: [result + x.sigmoid() * (1 - result)]),
}


class Slopes:
    """An expression's derivatives at given arguments. The first has the type to compute in."""

    def __init__(self, expression: Expression, arguments: Sequence[Any]) -> None:
        like, self._expression = arguments[0], expression
        known = dict(zip(expression.arguments, arguments, strict=True))

        def value(operand: str) -> Tensor:
            found = known[operand] if operand in known else float(operand)
            return found.to(like.dtype) if isinstance(found, Tensor) else like.new_full((), found)

        self._slopes = []
        for name, operation, *operands in expression.steps:
            rule, given = RULES[operation], [*map(value, operands)]
            known[name] = rule.value(*given)
            slopes = rule.slopes(known[name], *given) if rule.slopes else ()
            self._slopes.append((name, list(zip(operands, slopes, strict=False))))
        self.results = [*map(value, expression.results)]

    def tangents(self, of_arguments: Sequence[Any]) -> list[Any]:
        """Those of the results. None stands for zeros, in both."""
        known = dict(zip(self._expression.arguments, of_arguments, strict=True))
        for name, slopes in self._slopes:
            known[name] = total([_times(known.get(operand), slope) for operand, slope in slopes])
        return [known.get(result) for result in self._expression.results]


def _times(tangent: Any, slope: Any) -> Any:
    if tangent is None or slope is None:
        return None
    if isinstance(slope, Tensor) and slope.dtype == torch.bool:
        return torch.where(slope, tangent, 0)  # A NaN in the branch not taken must not count.
    return tangent if isinstance(slope, int) and slope == 1 else tangent * slope


def total(parts: Sequence[Any]) -> Any:
    """None stands for zeros."""
    present = [part for part in parts if part is not None]
    return functools.reduce(torch.add, present) if present else None
