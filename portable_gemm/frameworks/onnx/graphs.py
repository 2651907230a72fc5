"""Runs a model: its products on our kernels, and the rest on ONNX Runtime."""

import collections
import contextlib
import functools
import graphlib
import heapq
import inspect
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from portable_gemm.errors import ArgumentError, ArgumentTypeError, model_faults
from portable_gemm.files import note_input
from portable_gemm.frameworks.onnx.control_flow import control_flow
from portable_gemm.frameworks.onnx.fallbacks import fallback_of, is_ours, may_hold_products
from portable_gemm.frameworks.onnx.products import OURS, on_onnx_runtime
from portable_gemm.frameworks.onnx.runtime import (
    Delegate,
    as_declared,
    content_of,
    label_of,
    means_the_same,
    subgraphs,
    with_inner_nodes,
)
from portable_gemm.frameworks.onnx.tensors import MisfitError
from portable_gemm.frameworks.onnx.weights import READ, Weight, weight_of
from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.scope import Scope
from portable_gemm.ops.call import each_result
from portable_gemm.runtime.selection import use

Values = Mapping[str, Any]
Listener = Callable[[Any, list[Any], list[Any]], None]  # Gets a node, its inputs and its results.


def load_model(path: str | os.PathLike[str]) -> Any:
    folder = os.path.dirname(path)
    with model_faults(f"cannot load {path} as an ONNX file"):
        model = onnx.load(os.fspath(path), format="protobuf", load_external_data=False)
        entries = (entry for each in model.graph.initializer for entry in each.external_data)
        note_input(path, *{os.path.join(folder, x.value) for x in entries if x.key == "location"})
        onnx.load_external_data_for_model(model, folder)
    if not model.graph.output:
        raise ArgumentError(f"{path} holds no ONNX model")
    return model


def input_names(graph: Any) -> list[str]:
    """Without those that have stored values."""
    stored = set(_stored_names(graph))
    return [each.name for each in graph.input if each.name not in stored]


class Model:
    """With no scope, it is only run, and all of it on ONNX Runtime."""

    def __init__(self, model: Any, scope: Scope | None) -> None:
        model = _inlined(model)
        self.scope, self.functions = scope, list(model.functions)
        imports = {each.domain: each.version for each in model.opset_import}
        self.opsets = {"": onnx.defs.onnx_opset_version(), "com.microsoft": 1} | imports
        with use(*(scope and scope.choice) or ()):  # Quantised weights are laid out for a target.
            self.graph = _Graph(model.graph, self, {})

    def run(self, inputs: Values, listener: Listener | None = None) -> dict[str, Any]:
        """`listener` hears of each node of the main graph, and these then run one by one."""
        graph = self.graph
        results = graph.run(inputs, {}, listener)
        return {name: content_of(x) for name, x in zip(graph.outputs, results, strict=True)}


class _Graph:
    def __init__(self, graph: Any, model: Model, outer_constants: Values) -> None:
        self.inputs, self.outputs = input_names(graph), [each.name for each in graph.output]
        self.stored = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self.stored |= {each.values.name: _dense(each) for each in graph.sparse_initializer}
        self._types = {each.name: each.type for each in graph.input}
        constants = _constants(graph, self.stored, outer_constants)
        self._nodes = _in_order([_Node(node, model, constants) for node in graph.node])
        makers = {name: node for node in self._nodes for name in node.proto.output}
        for node in self._nodes:
            node.take_weight(constants, makers)
        self._segments = list(_segments(_in_use(self._nodes, self.outputs), self.outputs, model))

    def run(self, inputs: Values, outer: Values, listener: Listener | None = None) -> list[Any]:
        declared = (name for name in inputs if name in self._types)
        own = self.stored | {x: as_declared(inputs[x], self._types[x]) for x in declared}
        values = collections.ChainMap(own, outer)  # type: ignore[arg-type]
        steps: Sequence[Any] = self._nodes if listener else self._segments
        last_users = {name: step for step in steps for name in step.needs}
        for step in steps:
            own.update(step.run(values))
            if listener:
                ends = step.proto.input, step.proto.output
                listener(step.proto, *([content_of(values.get(x)) for x in end] for end in ends))
            for name in (*step.needs, *(step.proto.output if listener else ())):
                if last_users.get(name, step) is step and name not in self.outputs:
                    own.pop(name, None)
        return [_value(values, name, "an output") for name in self.outputs]

    def run_as_body(self, outer: Values, inputs: Sequence[Any]) -> list[Any]:
        named = dict(zip(self.inputs, inputs, strict=False))
        for name, value in named.items():  # A loop's counter and condition may be vectors of one.
            is_scalar = getattr(value, "ndim", None) == 0
            if is_scalar and len(self._types[name].tensor_type.shape.dim) == 1:
                named[name] = value.reshape(1)
        return self.run(named, outer)


class _Segment:
    """Nodes with no product among them, in one session. ONNX Runtime keeps f16 in f32 within it."""

    def __init__(self, nodes: list["_Node"], wanted: set[str], model: Model) -> None:
        made = [name for node in nodes for name in node.proto.output if name]
        self.needs = sorted({name for node in nodes for name in node.needs}.difference(made))
        self._nodes, protos = nodes, [node.proto for node in nodes]
        outputs = [name for name in made if name in wanted]
        self._delegate: Delegate | None = Delegate(protos, outputs, model.opsets, model.functions)

    def run(self, values: Values) -> dict[str, Any]:
        if self._delegate and all(name in values for name in self.needs):
            try:
                return self._delegate.run({name: values[name] for name in self.needs})
            except ArgumentError:  # One by one, the node at fault is found, and may have a remedy.
                self._delegate = None
        own: dict[str, Any] = {}
        for node in self._nodes:
            own.update(node.run(collections.ChainMap(own, values)))  # type: ignore[arg-type]
        return own


def _constants(graph: Any, stored: Values, outer: Values) -> dict[str, Any]:
    """The values that no run can change. A stored one that is also an input is only a default."""
    made = {name for node in graph.node for name in node.output}
    found = {name: x for name, x in outer.items() if name not in made} | dict(stored)
    for node in (each for each in graph.node if each.op_type == "Constant"):
        tensors = (each.t for each in node.attribute if each.name == "value")
        found.update(zip(node.output, map(numpy_helper.to_array, tensors), strict=False))
    for each in graph.input:
        found.pop(each.name, None)
    return found


def _in_use(nodes: list["_Node"], outputs: list[str]) -> list["_Node"]:
    """Without those that dequantise a weight only for products that take it as it is."""
    skipped = {each for node in nodes for each in node.skipped}
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if node not in skipped or needed.intersection(node.proto.output):
            needed.update(node.needs)
            kept.append(node)
    return kept[::-1]


def _segments(nodes: list["_Node"], outputs: list[str], model: Model) -> Iterator[Any]:
    runs = [list(run) for _, run in itertools.groupby(nodes, lambda node: node.has_products)]
    last_runs = {name: index for index, run in enumerate(runs) for x in run for name in x.needs}
    for index, run in enumerate(runs):
        if run[0].has_products or len(run) == 1:
            yield from run
        else:
            made = (name for node in run for name in node.proto.output)
            wanted = {name for name in made if last_runs.get(name, 0) > index or name in outputs}
            yield _Segment(run, wanted, model)


class _Node:
    def __init__(self, node: Any, model: Model, constants: Values) -> None:
        self.proto, self._scope, self._label = node, model.scope or Scope(None), label_of(node)
        self.needs = self._own_needs = _needs(node)
        outputs = list(filter(None, node.output))
        self._delegate = Delegate([node], outputs, model.opsets, model.functions)
        self.has_products = bool(model.scope) and may_hold_products(node)
        self._control_flow = self.has_products and control_flow(node, model.opsets[""])
        read = node.attribute if self._control_flow or is_ours(node) or node.op_type in READ else ()
        self.attributes = {x.name: _attribute(x, model, constants) for x in read}
        self._constant = {name: constants[name] for name in outputs if name in constants}
        self._weight: Weight | None = None
        self.skipped: list[_Node] = []  # Those that would dequantise its weight, in order.

    def take_weight(self, constants: Values, makers: Mapping[str, "_Node"]) -> None:
        """If it is constant and quantised. The node then needs its codes, and not its values."""
        if self.has_products and is_ours(self.proto):
            with self._named_in_errors():
                self._weight = weight_of(self, constants, makers)
        if self._weight and self._weight.skipped:
            self.skipped = self._weight.skipped
            others = (x for i, x in enumerate(self.proto.input) if i != self._weight.input)
            self.needs = list(dict.fromkeys(filter(None, (*others, *self.skipped[0].needs))))

    def run(self, values: Values) -> dict[str, Any]:
        if self.proto.op_type == "Constant" and self._constant:
            return self._constant
        needed = {name: _value(values, name, self._label) for name in self.needs}
        inputs = [needed.get(name) for name in self.proto.input]
        results, refusal = None, None
        if self._control_flow:
            results = self._control_flow(inputs, **self._with_bodies(needed))
        elif self.has_products and is_ours(self.proto):
            try:
                with self._named_in_errors():
                    results = [*each_result(self._on_our_kernels(inputs))]
            except MisfitError:  # ONNX Runtime does not check all that it reads.
                raise
            except (ArgumentError, ArgumentTypeError) as error:
                refusal = str(error)
        # A native run has only watched the products so far: its values are ONNX Runtime's own.
        if results is not None and self._scope.choice:
            return {name: x for name, x in zip(self.proto.output, results, strict=False) if name}
        for node in self.skipped:
            needed |= node.run(needed)
        theirs = self._delegated(needed, refusal)
        if results is None and self.has_products and not self._control_flow:
            inputs = [needed.get(name) for name in self.proto.input]
            reason, multiply_adds = fallback_of(self.proto, inputs, list(theirs.values()), refusal)
            if multiply_adds:
                self._scope.fall_back(self.proto.op_type, reason, multiply_adds, may_raise=True)
        return theirs

    def _delegated(self, values: Values, refusal: str | None) -> dict[str, Any]:
        try:
            return self._delegate.run({name: values[name] for name in self._own_needs})
        except ArgumentError as error:
            if refusal:
                raise ArgumentError(f"{error} Nor can our kernels run it: {refusal}") from error
            raise

    def _on_our_kernels(self, inputs: list[Any]) -> Any:
        operator = OURS[self.proto.domain, self.proto.op_type]
        try:
            inspect.signature(operator).bind(self._multiply, *inputs, **self.attributes)
        except TypeError as error:
            raise MisfitError(f"its inputs or attributes are not the operator's: {error}") from None
        if any(self.proto.output[3:]):  # Only Attention has so many.
            raise ArgumentError("its scores are an output, and our fused attention keeps none")
        inputs = self._weight.among(inputs) if self._weight else inputs
        return operator(self._multiply, *inputs, **self.attributes)

    @contextlib.contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except MisfitError as error:
            raise MisfitError(f"the node {self._label} is invalid: {error}") from None

    def _with_bodies(self, outer: Values) -> dict[str, Any]:
        return {
            name: functools.partial(x.run_as_body, outer) if isinstance(x, _Graph) else x
            for name, x in self.attributes.items()
        }

    def _multiply(self, product: Product) -> Any:
        scope = self._scope
        product = scope.with_precision(product) if scope.choice else product
        result = product.run(scope.choice) if scope.choice else on_onnx_runtime(product)
        scope.note(self.proto.op_type, product, result, is_ours=bool(scope.choice))
        return result


def _inlined(original: Any) -> Any:
    """A copy, with calls of its own functions replaced by their nodes, so that products are seen.

    In it, the standard domain has only its usual, empty name.
    """
    model = onnx.ModelProto()
    model.CopyFrom(original)
    owners = model.graph, *model.functions
    nodes = [node for owner in owners for node in with_inner_nodes(*owner.node)]
    for each in (*nodes, *(x for owner in (model, *model.functions) for x in owner.opset_import)):
        if each.domain == "ai.onnx":
            each.domain = ""
    if not model.functions:
        return model
    _give_defaults(nodes, model.functions)
    _match_opsets(model)
    return onnx.inliner.inline_local_functions(model)


def _give_defaults(nodes: list[Any], functions: Any) -> None:
    """The inliner drops an attribute that a call leaves to the function's default."""
    defaults = {(each.domain, each.name): each.attribute_proto for each in functions}
    for node in nodes:
        given = {each.name for each in node.attribute}
        own = defaults.get((node.domain, node.op_type), ())
        node.attribute.extend(each for each in own if each.name not in given)


def _match_opsets(model: Any) -> None:
    """The inliner leaves a function of another opset, even where that makes no difference."""
    for opset in (each.version for each in model.opset_import if not each.domain):
        for function in model.functions:
            for own in function.opset_import:
                if not own.domain and means_the_same(function.node, own.version, opset):
                    own.version = opset


def _value(values: Values, name: str, user: str) -> Any:
    if name not in values:
        raise ArgumentError(f"{user} needs the value {name!r}, which nothing in the model gives")
    return values[name]


def _attribute(attribute: Any, model: Model, constants: Values) -> Any:
    if attribute.HasField("g"):
        return _Graph(attribute.g, model, constants)
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _stored_names(graph: Any) -> list[str]:
    return [x.name for x in graph.initializer] + [x.values.name for x in graph.sparse_initializer]


def _needs(node: Any) -> list[str]:
    """Its inputs, and the values that its branches or its loop take from outside."""
    needs = list(node.input)
    for graph in subgraphs(node):
        own = {*_stored_names(graph), *(each.name for each in graph.input)}
        own |= {name for each in graph.node for name in each.output}
        used = [name for each in graph.node for name in _needs(each)]
        needs += (name for name in (*used, *(x.name for x in graph.output)) if name not in own)
    return list(dict.fromkeys(filter(None, needs)))


def _in_order(nodes: list[_Node]) -> list[_Node]:
    """As they stand, where that is valid. ONNX Runtime's tools do not always leave it so."""
    makers = {name: i for i, node in enumerate(nodes) for name in node.proto.output}
    needs = {i: {makers[x] for x in node.needs if x in makers} for i, node in enumerate(nodes)}
    sorter = graphlib.TopologicalSorter(needs)
    sorter.prepare()
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(index := heapq.heappop(ready))
        ordered.append(nodes[index])
    return ordered


def _dense(sparse: Any) -> Any:
    values, places = map(numpy_helper.to_array, (sparse.values, sparse.indices))
    dense = np.zeros(sparse.dims, values.dtype)
    dense[np.unravel_index(places, dense.shape) if places.ndim == 1 else tuple(places.T)] = values
    return dense
