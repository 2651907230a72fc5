"""The Call for a mixture of experts, which `moe` and its operator share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from portable_gemm.arrays.inputs import needs_gradient, plain_array, view_of
from portable_gemm.arrays.packed import refuse_packed
from portable_gemm.arrays.quantised import Quantized
from portable_gemm.arrays.views import View, dense_view
from portable_gemm.description import tracing
from portable_gemm.description.codings import PARTS
from portable_gemm.description.elements import F32
from portable_gemm.description.expression import Expression
from portable_gemm.description.kernel import parse_precision
from portable_gemm.errors import ArgumentError, NeedsGradientError
from portable_gemm.ops.call import Call, Operation
from portable_gemm.ops.calls import call_for, inspect, known_call
from portable_gemm.ops.coded import coded_alike
from portable_gemm.ops.extras import alike
from portable_gemm.ops.product import as_expected
from portable_gemm.planning.experts import BIASES, INPUTS, NAMES, ExpertsPlanner, Settings
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.product import Planned
from portable_gemm.runtime.selection import Choice, Location

_NO_PARTS = (None,) * len(PARTS)


@tracing.epilogue
def swiglu(gate: Any, up: Any) -> Any:
    return tracing.activate(gate, "silu") * up


class Request(NamedTuple):
    """`values` has one for each of NAMES, and then alpha and beta."""

    values: tuple[Any, ...]
    settings: Settings


def as_request(arrays: Sequence[Any], epilogue: Any = None, precision: Any = None) -> Request:
    """From a value for each of INPUTS. A Quantized is taken apart."""
    expression = epilogue if isinstance(epilogue, Expression) else _traced(epilogue or swiglu)
    x, gate, up, down, *others = arrays
    parts: list[Any] = []
    codes, encodings = [], []
    for matrix in (*coded_alike(gate, up), down):
        is_coded = type(matrix) is Quantized
        codes.append(matrix.arrays[0] if is_coded else matrix)
        parts += matrix.arrays[1:] if is_coded else _NO_PARTS
        encodings.append(matrix.encoding if is_coded else None)
    precision = precision and parse_precision("precision", precision)
    return Request(
        (x, *codes, *others, *parts, None, 1, 1), Settings(expression, (*encodings,), precision)
    )


def _traced(epilogue: Any) -> Expression:
    expression = tracing.epilogue(epilogue).expression(0, 2)
    if expression.results[1:]:
        raise ArgumentError(f"moe's epilogue must give one result; got {len(expression.results)}")
    return expression


def mix(choice: Choice, values: Sequence[Any], settings: Settings) -> Any:
    pointers, forms = inspect(values)
    if call := known_call(choice, forms, settings):
        return call.run(pointers, values)
    call, pointers, plain = find_mixture(choice, values, settings)
    return as_expected(call.run(pointers, plain), values[0], [None])


def find_mixture(
    choice: Choice, values: Sequence[Any], settings: Settings
) -> tuple[Call, list[int], Sequence[Any]]:
    """The Call, and what it is to be run with."""
    refuse_packed(values[: len(INPUTS)])
    plain = [
        x if x is None and name in BIASES else plain_array(name, x)
        for name, x in zip(INPUTS, values, strict=False)
    ]
    if needs_gradient(plain):
        raise NeedsGradientError
    if view_of("w_gate", plain[1]).shape == view_of("w_up", plain[2]).shape:  # Else, it is refused.
        plain[1:3] = alike("w_gate and w_up", *plain[1:3])
    plain += values[len(INPUTS) :]
    return *call_for(choice, plain, settings, lambda: Mixture(settings)), plain


def multiply_adds(x: Any, w_gate: Any, experts: Any) -> int:
    return int(3 * x.shape[0] * experts.shape[1] * w_gate.shape[1] * w_gate.shape[2])


class Mixture(Operation):
    def __init__(self, settings: Settings) -> None:
        self.settings, self.names = settings, NAMES
        self.outputs = {len(NAMES) - 1: len(NAMES) - 1}

    def result_view(self, views: Sequence[Any], slot: int) -> View:
        return dense_view(views[0].type, views[0].shape)

    def plan(self, views: Sequence[Any], location: Location) -> Planned:
        planner = Planner(location)
        kernel = ExpertsPlanner(planner, views, self.settings).add_all()
        return Planned(planner.finished(), F32, kernel=kernel, summary="no product" * (not kernel))
