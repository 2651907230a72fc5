"""Reads what an epilogue adds to a call: a pair's second halves, inputs, further results."""

from collections.abc import Sequence
from typing import Any

from portable_gemm.arrays.inputs import as_number, dense_copy, plain_array, view_of
from portable_gemm.arrays.kinds import kind_of
from portable_gemm.arrays.packed import refuse_packed
from portable_gemm.description import tracing
from portable_gemm.description.epilogue import input_names
from portable_gemm.description.expression import Expression, activation_expression
from portable_gemm.description.typing_rules import parse_activation
from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.planning.extras import PAIRED_B, extra_slots, is_pair
from portable_gemm.planning.problem import BIAS, FIRST_EXTRA, OUT, B, C

SEQUENCES = (list, tuple)


def with_extras(
    values: Sequence[Any], inputs: Any, epilogue: Any, activation: Any
) -> tuple[tuple[Any, ...], Expression | None, Any]:
    """From the first five values as given: one for each slot, the expression, and the activation.

    With a pair and no epilogue, the expression gives both products, and takes in the activation.
    """
    a, b, c, bias, out = values
    totals = 2 if isinstance(b, SEQUENCES) else 1
    if not isinstance(inputs, SEQUENCES):
        raise ArgumentTypeError(f"inputs must be a tuple or a list; got a {type(inputs).__name__}")
    if epilogue is None and inputs:
        raise ArgumentError("inputs are for an epilogue, and there is none")
    if epilogue is None and totals == 1:
        return tuple(values), None, activation
    if epilogue is None:
        name = None if activation is None else parse_activation("activation", activation)
        epilogue, activation = activation_expression(name, totals), None
    expression = _expression_of(epilogue, len(inputs), totals)
    (b, bias), *second = _halves(values) if totals == 2 else [(b, bias)]
    out, *further = for_each_result("out", out, expression)
    return (a, b, c, bias, out, *sum(second, ()), *inputs, *further), expression, activation


def _expression_of(epilogue: Any, inputs: int, totals: int) -> Expression:
    if not isinstance(epilogue, Expression):
        return tracing.epilogue(epilogue).expression(inputs, totals)
    if epilogue.totals != totals:
        wanted = "a pair" if is_pair(epilogue) else "one matrix"
        raise ArgumentError(f"the epilogue is for {wanted} as the second operand")
    if epilogue.inputs != inputs:
        raise ArgumentError(f"the epilogue takes {epilogue.inputs} inputs; got {inputs}")
    return epilogue


def _halves(values: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Each member of the pair, with its bias."""
    b, biases = values[B], (None, None) if values[BIAS] is None else values[BIAS]
    if len(b) != 2 or not all(kind_of(x) or hasattr(x, "__dlpack__") for x in b):
        raise ArgumentTypeError(
            "the second operand must be an array, or a pair of arrays; "
            f"got a {type(b).__name__} of {len(b)} items"
        )
    if not isinstance(biases, SEQUENCES) or len(biases) != 2:
        raise ArgumentTypeError("with a pair, bias must be a pair too; either half may be None")
    if values[C] is not None:
        raise ArgumentError("a pair takes no c or residual; pass that in the epilogue's inputs")
    return list(zip(b, biases, strict=True))


def for_each_result(name: str, value: Any, expression: Expression) -> tuple[Any, ...]:
    """`out` or `out_dtype`. One type, or None, stands for all."""
    count = len(expression.results)
    if not isinstance(value, SEQUENCES):
        value = (value,) * (1 if name == "out" and value is not None else count)
    if len(value) != count:
        raise ArgumentError(f"the epilogue has {count} results, and {name} has {len(value)}")
    return tuple(value)


def plain_arrays(names: Sequence[str], values: Sequence[Any], expression: Any) -> list[Any]:
    """One for each slot. `names` are those of the first five, of which two must be there."""
    plain = [
        None if value is None and slot > B else plain_array(names[slot], value)
        for slot, value in enumerate(values[: OUT + 1])
    ]
    if expression:
        refuse_packed(values[FIRST_EXTRA:])
        inputs = input_names(expression)
        for name, slot in extra_slots(expression, names[B]).items():
            plain.append(_plain_extra(name, values[slot], name in inputs))
    if is_pair(expression):
        refuse_packed(values[:OUT])
        plain[B], plain[PAIRED_B] = alike(
            f"the two matrices of {names[B]}", plain[B], plain[PAIRED_B]
        )
    return plain


def _plain_extra(name: str, value: Any, is_input: bool) -> Any:
    if is_input and not (kind_of(value) or hasattr(value, "__dlpack__")):
        return as_number(name, value, "an array or a number")
    return None if value is None else plain_array(name, value)


def alike(what: str, first: Any, second: Any) -> tuple[Any, Any]:
    """A kernel has one set of strides for a matrix's two planes, so two that differ are copied."""
    x, y = view_of(what, first), view_of(what, second)
    if (x.type, x.shape) != (y.type, y.shape):
        raise ArgumentError(
            f"{what} must be alike; they are {x.type} of shape {x.shape} and {y.type} of shape "
            f"{y.shape}"
        )
    differ = any(n > 1 and i != j for n, i, j in zip(x.shape, x.strides, y.strides, strict=True))
    return (dense_copy(first), dense_copy(second)) if differ else (first, second)
