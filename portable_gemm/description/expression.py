"""An epilogue as data: named steps over the product's total and further inputs."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.description.documents import Section
from portable_gemm.description.values import parse_list
from portable_gemm.errors import ArgumentError, ArgumentTypeError, unknown_name

MAX_STEPS = 512
MAX_VALUES = 17  # Of arguments, and of results. A launch's arguments must stay within 4 KiB.
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_KEYS = ("arguments", "steps", "results")


def _gated(x: Any, gate: Any) -> Any:
    """x * sigmoid(gate). Where the sigmoid is zero so is the result, for an infinite x too."""
    with np.errstate(over="ignore"):
        sigmoid = 1 / (1 + np.exp(-gate))
    return np.where(sigmoid == 0, 0, x) * sigmoid


def _gelu(x: Any) -> Any:
    below = np.vectorize(math.erfc, otypes=[np.result_type(x, np.float16)])(-x / math.sqrt(2)) / 2
    return np.where(below == 0, 0, x) * below


class Primitive(NamedTuple):
    operands: int
    in_numpy: Callable[..., Any]
    in_source: str  # With {} for each operand. A comparison's value is 0 or 1.


OPERATIONS = {
    "add": Primitive(2, np.add, "{} + {}"),
    "subtract": Primitive(2, np.subtract, "{} - {}"),
    "multiply": Primitive(2, np.multiply, "{} * {}"),
    "divide": Primitive(2, np.divide, "{} / {}"),
    "multiply_add": Primitive(3, lambda x, y, z: x * y + z, "multiply_add({}, {}, {})"),
    "negative": Primitive(1, np.negative, "-{}"),
    "less": Primitive(2, np.less, "{} < {}"),
    "less_equal": Primitive(2, np.less_equal, "{} <= {}"),
    "greater": Primitive(2, np.greater, "{} > {}"),
    "greater_equal": Primitive(2, np.greater_equal, "{} >= {}"),
    "equal": Primitive(2, np.equal, "{} == {}"),
    "not_equal": Primitive(2, np.not_equal, "{} != {}"),
    "where": Primitive(3, np.where, "{} != 0 ? {} : {}"),
    "maximum": Primitive(2, np.maximum, "maximum({}, {})"),
    "minimum": Primitive(2, np.minimum, "minimum({}, {})"),
    "abs": Primitive(1, np.abs, "magnitude({})"),
    "exp": Primitive(1, np.exp, "power_of_e({})"),
    "log": Primitive(1, np.log, "logarithm({})"),
    "tanh": Primitive(1, np.tanh, "hyperbolic_tangent({})"),
    "sqrt": Primitive(1, np.sqrt, "square_root({})"),
    "rint": Primitive(1, np.rint, "nearest_whole({})"),
    "relu": Primitive(1, lambda x: np.maximum(x, 0), "relu({})"),
    "relu6": Primitive(1, lambda x: np.clip(x, 0, 6), "relu6({})"),
    "gelu": Primitive(1, _gelu, "gelu({})"),
    "gelu_tanh": Primitive(
        1, lambda x: _gated(x, math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)), "gelu_tanh({})"
    ),
    "silu": Primitive(1, lambda x: _gated(x, x), "silu({})"),
}


class Expression(NamedTuple):
    """A step is its name, its operation and its operands: earlier names, or numbers as text."""

    arguments: tuple[str, ...]  # The totals, and then the inputs.
    steps: tuple[tuple[str, ...], ...]
    results: tuple[str, ...]
    totals: int = 1  # Two for a pair.

    @property
    def inputs(self) -> int:
        return len(self.arguments) - self.totals

    def as_data(self) -> dict[str, Any]:
        """As a kernel file has it."""
        return dict(zip(_KEYS, self, strict=False))

    def __repr__(self) -> str:
        return repr(self.as_data())

    def __call__(self, *arrays: Any) -> Any:
        """Its value in NumPy."""
        known = dict(zip(self.arguments, arrays, strict=True))

        def value(operand: str) -> Any:
            return known[operand] if operand in known else float(operand)

        for name, operation, *operands in self.steps:
            known[name] = OPERATIONS[operation].in_numpy(*map(value, operands)) * 1.0
        results = tuple(map(value, self.results))
        return results if len(results) > 1 else results[0]


@functools.cache
def activation_expression(activation: str | None, totals: int = 1) -> Expression:
    names = ("total", "second_total")[:totals]
    steps = tuple((f"{activation}_of_{name}", activation, name) for name in names if activation)
    return Expression(names, steps, tuple(step[0] for step in steps) or names, totals)


def parse_expression(what: str, value: object) -> Expression:
    """From a mapping, as a kernel file has it. Only checked names and numbers reach the source."""
    if isinstance(value, Expression):
        value = value.as_data()
    if isinstance(value, Section):
        value.allow_only(_KEYS)
        value = {key: value.read(key, parse_list, []) for key in _KEYS}
    if not isinstance(value, Mapping) or not value.keys() <= set(_KEYS):
        raise ArgumentTypeError(
            f"{what} must be a function, or a mapping of {', '.join(_KEYS)}; got {value!r}"
        )
    arguments, steps, results = (parse_list(f"{what}'s {key}", value.get(key, ())) for key in _KEYS)
    for key, items in zip(_KEYS, (arguments, steps, results), strict=True):
        least, most = (0, MAX_STEPS) if key == "steps" else (1, MAX_VALUES)
        if not least <= len(items) <= most:
            raise ArgumentError(f"{what} has {len(items)} {key}; it may have {least} to {most}")
    known: set[str] = set()
    return Expression(
        tuple(_new_name(name, known) for name in arguments),
        tuple(_step(parse_list("a step", step), known) for step in steps),
        tuple(_operand(result, known) for result in results),
    )


def _step(words: list[Any], known: set[str]) -> tuple[str, ...]:
    if len(words) < 2:
        raise ArgumentError(f"a step is a name, an operation and its operands; got {words}")
    name, operation, *given = words
    if str(operation) not in OPERATIONS:
        raise unknown_name("operation", str(operation), OPERATIONS)
    if len(given) != (wanted := OPERATIONS[operation].operands):
        raise ArgumentError(
            f"{operation} takes {wanted} operands, and {name} gives it {len(given)}"
        )
    operands = [_operand(operand, known) for operand in given]
    return _new_name(name, known), operation, *operands


def is_name(text: object) -> bool:
    spells_a_number = str(text).lower() in ("inf", "infinity", "nan")
    return isinstance(text, str) and bool(NAME.fullmatch(text)) and not spells_a_number


def _new_name(name: Any, known: set[str]) -> str:
    if not is_name(name) or name in known:
        raise ArgumentError(
            f"{name!r} cannot name a value: use a new word of letters, digits and underscores"
        )
    known.add(name)
    return str(name)


def _operand(operand: Any, known: set[str]) -> str:
    if isinstance(operand, str) and operand in known:
        return operand
    try:
        return repr(float(operand))
    except (TypeError, ValueError, OverflowError):
        raise ArgumentError(f"{operand!r} is neither a number nor an earlier name") from None
