"""Runs parts of a graph on ONNX Runtime."""

import ctypes
import functools
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as faults

from portable_gemm.errors import ArgumentError, printable, shortened

MAX_SESSIONS = 16  # For one Delegate.
_TRUSTED_OPSET = 14
Opsets = Mapping[str, int]  # By domain.

# How ONNX Runtime says that it lacks an operator, or a setting of one.
_LACKING = re.compile("not a registered function|Exception during initialization")
_NUMPYS_OWN = {
    *("float", "double", "float16", "bool", "string"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


class Typed(NamedTuple):
    """A sequence, a map or an optional. If it is empty, nothing else tells its type."""

    content: Any
    type: Any


def content_of(value: Any) -> Any:
    return value.content if isinstance(value, Typed) else value


def as_declared(value: Any, declared: Any) -> Any:
    """`value` in the form that nodes take: an array, or else a Typed."""
    if declared.WhichOneof("value") not in (None, "tensor_type"):
        return Typed(content_of(value), declared)
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return Typed(value, helper.make_sequence_type_proto(_type_of(value[0], shaped=False)))
    if isinstance(value, Typed):
        return value
    array = np.asarray(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def subgraphs(node: Any) -> list[Any]:
    return [each.g for each in node.attribute if each.HasField("g")]


def with_inner_nodes(*nodes: Any) -> Iterator[Any]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from with_inner_nodes(*graph.node)


def label_of(node: Any) -> str:
    return printable(f"{node.op_type} ({node.name or next(filter(None, node.output), '')})")


class Delegate:
    """Some nodes, with a session for each combination of types and shapes that they have met."""

    def __init__(
        self,
        nodes: Sequence[Any],
        outputs: Sequence[str],
        opsets: Opsets,
        functions: Sequence[Any] = (),
    ) -> None:
        self._nodes, self._outputs = nodes, outputs
        self._opsets, self._functions = opsets, functions
        # Given shapes, ONNX Runtime would hold the branch that is not taken to them as well.
        self._gives_shapes = not any(map(subgraphs, nodes))
        self._sessions: dict[tuple[bytes, ...], Any] = {}

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        types = {name: _type_of(value, self._gives_shapes) for name, value in inputs.items()}
        key = tuple(each.SerializeToString() for each in types.values())
        try:
            if not (session := self._sessions.get(key)):
                if len(self._sessions) >= MAX_SESSIONS:
                    self._sessions.clear()
                session = self._sessions[key] = self._opened(types)
            return dict(zip(self._outputs, session(inputs), strict=True))
        except Warning:
            raise
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            cause = shortened(str(error).strip(), 2000)
            raise ArgumentError(f"the node {label_of(self._nodes[0])} failed: {cause}") from error

    def _opened(self, types: Mapping[str, Any]) -> Any:
        inputs = [helper.make_value_info(name, each) for name, each in types.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in self._outputs]
        graph = helper.make_graph(self._nodes, "nodes", inputs, outputs)
        try:
            return self._on_onnx_runtime(graph)
        except (faults.NotImplemented, faults.Fail, faults.RuntimeException) as error:
            is_lacking = isinstance(error, faults.NotImplemented) or _LACKING.search(str(error))
            inner = with_inner_nodes(self._nodes[0])
            is_standard = all(onnx.defs.has(each.op_type, each.domain) for each in inner)
            if not (is_lacking and is_standard and len(self._nodes) == 1):
                raise
        return _on_the_reference(_model(graph, self._opsets, self._functions))

    def _on_onnx_runtime(self, graph: Any) -> Any:
        opset = min(self._opsets[""], _newest_opset())
        if not means_the_same(self._nodes, opset, self._opsets[""]):
            raise faults.NotImplemented(f"ONNX Runtime reads opsets up to {opset}")
        model = _model(graph, {**self._opsets, "": opset}, self._functions)
        return functools.partial(_run, _session(model))


def means_the_same(nodes: Sequence[Any], first_opset: int, second_opset: int) -> bool:
    """Whether none of the nodes' operators has changed between the two."""
    older, newer = sorted((first_opset, second_opset))
    return older == newer or all(
        onnx.defs.get_schema(each.op_type, newer).since_version <= older
        for each in with_inner_nodes(*nodes)
        if not each.domain and onnx.defs.has(each.op_type)
    )


def _on_the_reference(model: Any) -> Any:
    from onnx.reference import ReferenceEvaluator

    warnings.warn(
        f"ONNX Runtime has no kernel for {model.graph.node[0].op_type} with these types and "
        "settings, so ONNX's reference evaluator runs it, which is slow and less well tested",
        RuntimeWarning,
        stacklevel=2,
    )
    # It takes some operators of older opsets in their newer sense.
    if any(not each.domain and each.version < _TRUSTED_OPSET for each in model.opset_import):
        model = onnx.version_converter.convert_version(model, _TRUSTED_OPSET)
    evaluator = ReferenceEvaluator(model)

    def run(inputs: Mapping[str, Any]) -> list[Any]:
        results = evaluator.run(None, {name: content_of(x) for name, x in inputs.items()})
        return [as_declared(each, onnx.TypeProto()) for each in results]

    return run


def run_operator(operator: str, opset: int, *inputs: Any, **attributes: Any) -> Any:
    """The one result of a standard operator."""
    named = {f"input {index}": each for index, each in enumerate(inputs) if each is not None}
    node = helper.make_node(operator, list(named), ["result"], **attributes)
    return _delegate_of(node.SerializeToString(), opset).run(named)["result"]


@functools.lru_cache(maxsize=256)
def _delegate_of(node: bytes, opset: int) -> Delegate:
    return Delegate([onnx.NodeProto.FromString(node)], ["result"], {"": opset})


def _model(graph: Any, opsets: Opsets, functions: Sequence[Any] = ()) -> Any:
    """In the oldest file format that has its opset, since ONNX Runtime lags behind ONNX."""
    imports = [helper.make_opsetid(*each) for each in opsets.items()]
    oldest = helper.find_min_ir_version_for([helper.make_opsetid("", opsets[""])], True)
    version = max(oldest, 8)  # Functions came with this one.
    return helper.make_model(graph, opset_imports=imports, functions=functions, ir_version=version)


def _session(model: Any) -> Any:
    options = onnxruntime.SessionOptions()
    # There is a session for each node, so none may keep threads or memory of its own.
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4  # Its errors are raised as well.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = model.SerializeToString()
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


@functools.cache
def _newest_opset() -> int:
    """Only trying tells which is the newest that ONNX Runtime reads."""
    ends = ([helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, None)] for x in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "trial", *ends)
    for opset in range(onnx.defs.onnx_opset_version(), 13, -1):
        try:
            _session(_model(graph, {"": opset}))
        except (faults.Fail, faults.InvalidGraph, faults.NotImplemented):
            continue
        return opset
    return 13


def _run(session: Any, inputs: Mapping[str, Any]) -> list[Any]:
    types = [_parsed_type(each.type) for each in session.get_outputs()]
    if any(map(_is_foreign, types)):
        fed = {name: _as_ort_value(each) for name, each in inputs.items()}
        results = list(map(_as_array, session.run_with_ort_values(None, fed)))
    else:
        fed = {
            name: _as_ort_value(each) if _is_foreign(_type_of(each)) else content_of(each)
            for name, each in inputs.items()
        }
        results = session.run(None, fed)
    return list(map(as_declared, results, types))


def _type_of(value: Any, shaped: bool = True) -> Any:
    if isinstance(value, Typed):
        return value.type
    is_text = value.dtype.kind in "OSU"
    element = onnx.TensorProto.STRING if is_text else helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_type_proto(element, value.shape if shaped else None)


@functools.cache
def _parsed_type(text: str) -> Any:
    """From ONNX Runtime's spelling, such as `seq(tensor(float))`."""
    kind, _, inner = text[:-1].partition("(")
    if kind == "map":
        key, _, value = inner.partition(",")
        return helper.make_map_type_proto(_element(key), _parsed_type(value))
    if kind == "seq":
        return helper.make_sequence_type_proto(_parsed_type(inner))
    if kind == "optional":
        return helper.make_optional_type_proto(_parsed_type(inner))
    return helper.make_tensor_type_proto(_element(inner), None)


def _element(name: str) -> int:
    return int(onnx.TensorProto.DataType.Value(name.upper()))


def _is_foreign(value_type: Any) -> bool:
    """Whether it is a tensor that ONNX Runtime cannot exchange with NumPy, as bf16 or int4 are."""
    element = value_type.tensor_type.elem_type
    return bool(element) and onnx.TensorProto.DataType.Name(element).lower() not in _NUMPYS_OWN


def _as_ort_value(array: Any) -> Any:
    if not _is_foreign(_type_of(array)):
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"))
    tensor = numpy_helper.from_array(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    ctypes.memmove(value.data_ptr(), tensor.raw_data, value.tensor_size_in_bytes())
    return value


def _as_array(value: Any) -> Any:
    if not _is_foreign(_parsed_type(value.data_type())):
        return value.numpy()
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=content)
    return numpy_helper.to_array(tensor)
