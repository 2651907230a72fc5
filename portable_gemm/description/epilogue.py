"""All that a kernel does with its sums, as one expression.

alpha, the bias, `c` and a batch norm's factor are inputs like a user's. Their steps come first.
"""

from collections.abc import Collection

from portable_gemm.description.elements import ElementType, parse_type
from portable_gemm.description.expression import Expression
from portable_gemm.description.kernel import NUMBER, Kernel, expression_of, operands, result_types

SECOND_BIAS, FACTOR = "bias[1]", "factor"
PER_COLUMN = ("bias", SECOND_BIAS, FACTOR)
Ports = dict[str, ElementType | None]  # The type of each, or None for a number.


def input_names(expression: Expression) -> list[str]:
    return [f"inputs[{i}]" for i in range(expression.inputs)]


def result_names(expression: Expression) -> list[str]:
    """Of all but the first."""
    return [f"out[{i}]" for i in range(1, len(expression.results))]


def inputs_of(kernel: Kernel) -> Ports:
    """Every input that the kernel can take. A call may leave out `c` and the biases."""
    own, result = expression_of(kernel), operands(kernel)[2].type.name
    bias = kernel.bias_type or result
    types = {"alpha": NUMBER, "beta": NUMBER, "c": kernel.addend_type or result, "bias": bias}
    types |= dict.fromkeys([SECOND_BIAS] * kernel.pair + [FACTOR] * kernel.scaled, bias)
    types |= zip(input_names(own), kernel.input_types or [result] * own.inputs, strict=True)
    return {name: None if x == NUMBER else parse_type(name, x) for name, x in types.items()}


def results_of(kernel: Kernel) -> dict[str, ElementType]:
    names = "d", *result_names(expression_of(kernel))
    return dict(zip(names, result_types(kernel), strict=True))


def whole_expression(kernel: Kernel, inputs: Collection[str]) -> Expression:
    """From the sums on. It has an argument for each of `inputs`, some of `inputs_of` in order."""
    own = _prefixed(expression_of(kernel))
    sums, scale = ("sum", "second_sum")[: own.totals], "alpha"
    steps: list[tuple[str, ...]] = []
    if FACTOR in inputs:
        steps.append((scale := "scale", "multiply_add", "alpha", FACTOR, "0.0"))
    for each, bias, total in zip(sums, ("bias", SECOND_BIAS), own.arguments, strict=False):
        biased = "biased" if "c" in inputs else total
        steps.append((biased, "multiply_add", scale, each, bias if bias in inputs else "0.0"))
        if "c" in inputs:
            steps.append((total, "multiply_add", "beta", "c", biased))
    ours = list(inputs)[: len(inputs) - own.inputs]
    arguments = *sums, *ours, *own.arguments[own.totals :]
    return Expression(arguments, (*steps, *own.steps), own.results, own.totals)


def _prefixed(expression: Expression) -> Expression:
    """The prefix keeps a user's names apart from ours, and from C++'s words."""
    names = {*expression.arguments, *(step[0] for step in expression.steps)}

    def renamed(*words: str) -> tuple[str, ...]:
        return tuple(f"v_{word}" if word in names else word for word in words)

    steps = tuple((f"v_{name}", how, *renamed(*given)) for name, how, *given in expression.steps)
    return Expression(
        renamed(*expression.arguments), steps, renamed(*expression.results), expression.totals
    )
