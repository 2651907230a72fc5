"""ONNX's branches and loops, for those that have products within.

Each takes its inputs, and its attributes, in which a graph is a function from values to values.
It gives None where it has nothing to run, since ONNX Runtime knows the empty results' shapes.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TypeProto

from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.onnx.runtime import Typed, as_declared

Body = Callable[[Sequence[Any]], list[Any]]
Results = list[Any] | None


def _if(inputs: Sequence[Any], *, then_branch: Body, else_branch: Body) -> Results:
    return (then_branch if inputs[0].item() else else_branch)([])


def _loop(inputs: Sequence[Any], *, body: Body) -> Results:
    most, condition, *state = inputs
    condition = np.array(True) if condition is None else condition
    gathered = []
    for number in itertools.count() if most is None else range(most.item()):
        if not condition.item():
            break
        condition, *results = body([np.array(number, np.int64), condition, *state])
        state = results[: len(state)]
        gathered.append(results[len(state) :])
    return [*state, *map(np.stack, zip(*gathered, strict=True))] if gathered else None


def _scan(inputs: Sequence[Any], *, body: Body, num_scan_inputs: int, **given: Any) -> Results:
    def setting(name: str, index: int) -> int:
        return int(given[name][index]) if name in given else 0

    state, gathered, scanned = list(inputs[:-num_scan_inputs]), [], []
    for i, x in enumerate(inputs[-num_scan_inputs:]):
        step = -setting("scan_input_directions", i) or 1
        scanned.append(np.moveaxis(x, setting("scan_input_axes", i), 0)[::step])
    if len(set(map(len, scanned))) > 1:
        raise ArgumentError("the inputs of a Scan differ in length")
    for slices in zip(*scanned, strict=True):
        results = body([*state, *slices])
        state = results[: len(state)]
        gathered.append(results[len(state) :])
    stacked = (
        np.stack(x[:: -setting("scan_output_directions", i) or 1], setting("scan_output_axes", i))
        for i, x in enumerate(zip(*gathered, strict=True))
    )
    return [*state, *stacked] if gathered else None


def _batched_scan(inputs: Sequence[Any], *, num_scan_inputs: int, **given: Any) -> Results:
    """Opset 8's, which has a batch axis, and a length for each entry. Zeros pad the short ones."""
    lengths, *arrays = inputs
    states, (batch, longest) = len(arrays) - num_scan_inputs, arrays[-1].shape[:2]
    directions = given.pop("directions", [0] * num_scan_inputs)
    entries = []
    for i, length in enumerate([longest] * batch if lengths is None else lengths):
        own = [x[i] for x in arrays[:states]] + [x[i, :length] for x in arrays[states:]]
        results = _scan(
            own, num_scan_inputs=num_scan_inputs, scan_input_directions=directions, **given
        )
        if results is None:
            return None
        ends = [(0, longest - length)]
        padded = [np.pad(x, ends + [(0, 0)] * (x.ndim - 1)) for x in results[states:]]
        entries.append(results[:states] + padded)
    return list(map(np.stack, zip(*entries, strict=True))) or None


def _sequence_map(inputs: Sequence[Any], *, body: Body) -> Results:
    results = [
        body([x.content[index] if isinstance(x, Typed) else x for x in inputs])
        for index in range(len(inputs[0].content))
    ]
    return [as_declared(list(x), TypeProto()) for x in zip(*results, strict=True)] or None


def control_flow(node: Any, opset: int) -> Callable[..., Results] | None:
    scan = _scan if opset > 8 else _batched_scan
    known: dict[str, Any] = {"If": _if, "Loop": _loop, "Scan": scan, "SequenceMap": _sequence_map}
    return None if node.domain else known.get(node.op_type)
