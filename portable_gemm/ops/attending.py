"""Attention and its gradients as operations, and the way to their Calls."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from portable_gemm.arrays.inputs import needs_gradient, plain_array
from portable_gemm.arrays.packed import refuse_packed
from portable_gemm.arrays.views import View, dense_view
from portable_gemm.description.elements import F32
from portable_gemm.errors import NeedsGradientError
from portable_gemm.ops.call import Call, Operation
from portable_gemm.ops.calls import call_for, inspect, known_call
from portable_gemm.ops.probe import require_working
from portable_gemm.ops.product import as_expected
from portable_gemm.planning.attention import AttentionPlanner, Settings
from portable_gemm.planning.attention_shapes import INPUTS, shapes_of
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.product import Planned
from portable_gemm.runtime.selection import Choice, Location

RESULTS = ("result", "log_sums", "ends")
FOR_GRADIENTS = ("result", "ends", "of_result", "of_log_sums")  # They follow the inputs.
GRADIENTS = ("of_q", "of_k", "of_v")


class Request(NamedTuple):
    settings: Settings
    written: tuple[str, ...] = RESULTS[:1]  # The first few of RESULTS, or else GRADIENTS.


def attend(choice: Choice, arrays: Sequence[Any], request: Request) -> Any:
    """`arrays` has a value for each of INPUTS, and for gradients then those FOR_GRADIENTS."""
    rest = (*[None] * len(request.written), 1, 1)
    pointers, forms = inspect(values := (*arrays, *rest))
    if call := known_call(choice, forms, request):
        return call.run(pointers, values)
    call, pointers, values = find_attention(choice, arrays, request)
    return as_expected(call.run(pointers, values), arrays[0], rest[:-2])


def find_attention(
    choice: Choice, arrays: Sequence[Any], request: Request
) -> tuple[Call, list[int], tuple[Any, ...]]:
    """The Call, and what it is to be run with."""
    refuse_packed(arrays)
    operation = Attention(request)
    plain = [
        None if x is None and name not in INPUTS[:3] else plain_array(name, x)
        for name, x in zip(operation.names, arrays, strict=False)
    ]
    if needs_gradient(plain):
        raise NeedsGradientError
    values = *plain, *[None] * len(request.written), 1, 1
    return *call_for(choice, values, request, lambda: operation), values


def multiply_adds(q: Any, k: Any, v: Any, is_backward: bool = False) -> int:
    """Hidden scores count too, as they do for PyTorch. The backward pass finds the scores again."""
    by_keys, by_values = (3, 2) if is_backward else (1, 1)
    scores = math.prod(q.shape[:-1]) * k.shape[-2]
    return int(scores * (by_keys * k.shape[-1] + by_values * v.shape[-1]))


class Attention(Operation):
    def __init__(self, request: Request) -> None:
        self.settings, self.written = request
        given = INPUTS + FOR_GRADIENTS * (self.written == GRADIENTS)
        self.names = given + self.written
        self.outputs = {slot: slot for slot in range(len(given), len(self.names))}

    def result_view(self, views: Sequence[Any], slot: int) -> View:
        name, shapes = self.names[slot], shapes_of(views)
        if name in GRADIENTS:
            like = views[GRADIENTS.index(name)]
            return _with_heads_as(like, like.shape[3])
        if name == "result":
            return _with_heads_as(views[0], shapes.value_width)
        return dense_view(F32, shapes[:3] + (2,) * (name == "ends"))

    def plan(self, views: Sequence[Any], location: Location) -> Planned:
        planner, named = Planner(location), zip(self.names, views, strict=True)
        given = {name: (slot, view) for slot, (name, view) in enumerate(named) if view}
        own = AttentionPlanner(planner, given, self.written, shapes_of(views), self.settings)
        own.add_gradients() if self.written == GRADIENTS else own.add_forward()
        for instruction in own.instructions:
            require_working(location, instruction)
        return Planned(planner.finished(), F32, summary=own.summary)


def _with_heads_as(like: View, width: int) -> View:
    """The heads lie within each position if they do there, so that joining them copies nothing."""
    batch, heads, length, _ = like.shape
    view = dense_view(like.type, (batch, heads, length, width))
    if min(heads, length) > 1 and 0 < abs(like.strides[1]) < abs(like.strides[2]):
        outer, down, across, along = dense_view(like.type, (batch, length, heads, width)).strides
        return view._replace(strides=(outer, across, down, along))
    return view
