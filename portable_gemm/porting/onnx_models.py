"""Loads an ONNX file, and records a run of it node by node."""

import collections
import os
from collections.abc import Mapping
from typing import Any

import onnx

from portable_gemm.errors import ArgumentError
from portable_gemm.porting.model_inputs import TOKENS, drawn, identity
from portable_gemm.porting.onnx_operators import evaluator
from portable_gemm.porting.recorder import Checked, Recorder
from portable_gemm.porting.request import Facts, Request, model_faults
from portable_gemm.porting.sampling import Array
from portable_gemm.porting.scope import Scope

IMAGE_SIDE = 224


def load_onnx(path: str | os.PathLike[str]) -> Any:
    with model_faults(f"cannot load {path} as an ONNX file"):
        model = onnx.load(os.fspath(path), format="protobuf")
    if not model.graph.output:
        raise ArgumentError(f"{path} holds no ONNX model")
    return model


def input_names(model: Any) -> list[str]:
    """Without those that have stored values."""
    stored = {each.name for each in model.graph.initializer}
    return [each.name for each in model.graph.input if each.name not in stored]


def record_onnx(request: Request, scope: Scope, recorder: Recorder) -> Facts:
    if request.dtype and request.dtype.name != "f32":
        raise ArgumentError("an ONNX file fixes its own types; give a precision instead")
    model = load_onnx(request.model)
    inputs = _drawn_inputs(model, request) if request.inputs is None else request.inputs
    if not isinstance(inputs, Mapping) or not set(input_names(model)) <= set(inputs):
        raise ArgumentError(f"the model needs inputs named {', '.join(input_names(model))}")
    started: list[Any] = []
    products: dict[str, list[Checked]] = collections.defaultdict(list)
    scope.observer = lambda *ran: products[_result_name(started[-1])].append(recorder.check(*ran))
    with model_faults("the model failed on its inputs"):
        runner = evaluator(model, scope, started.append)
        values = runner.run(None, dict(inputs), intermediate=True)
    for node in runner.nodes_:
        if node.op_type != "Constant":
            results = [values[name] for name in node.output if name]
            checked = [x for each in _with_inner(node) for x in products[_result_name(each)]]
            recorder.add_layer(node.name or _result_name(node), node.op_type, results, checked)
    recorder.add_outputs({name: values[name] for name in runner.output_names})
    hashes = identity(_weights(model, values)), identity(inputs.items())
    return Facts("onnx", *hashes, "the CPU", {}, {"onnx": onnx.__version__})


def _result_name(node: Any) -> str:
    return next(filter(None, node.output), "")


def _with_inner(node: Any) -> list[Any]:
    """The node, and those in its branches or its loop."""
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [node, *(x for each in inner for x in _with_inner(each))]


def _weights(model: Any, values: Mapping[str, Any]) -> list[tuple[str, Any]]:
    constants = [node.output[0] for node in model.graph.node if node.op_type == "Constant"]
    names = [*(each.name for each in model.graph.initializer), *constants]
    return [(name, values[name]) for name in names]


def _drawn_inputs(model: Any, request: Request) -> dict[str, Array]:
    """A given shape is the first input's, and fixes the sizes that others share with it by name."""
    wanted = input_names(model)
    described = [each for each in model.graph.input if each.name in wanted]
    sizes: dict[str, int] = {}
    inputs = {}
    for each in described:
        tensor = each.type.tensor_type
        if not tensor.HasField("shape"):
            raise ArgumentError(f"cannot draw {each.name}; give it with --inputs FILE.npz")
        axes = tensor.shape.dim
        usual = (2, *[TOKENS] * 8) if len(axes) != 4 else (1, 3, IMAGE_SIDE, IMAGE_SIDE)
        given = request.shape if each is described[0] else None
        shape = []
        for axis, size in zip(axes, given or usual, strict=False):
            size = sizes.setdefault(axis.dim_param, size) if axis.dim_param else size
            shape.append(axis.dim_value if axis.dim_value > 0 else size)
        if given and (tuple(shape) != given or len(axes) != len(given)):
            form = "x".join(str(x.dim_value or x.dim_param or "?") for x in axes)
            raise ArgumentError(f"{each.name} has the shape {form}; got {given}")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        inputs[each.name] = drawn(each.name, shape, dtype, request.seed, _limit(model, each.name))
    return inputs


def _limit(model: Any, name: str) -> int:
    """The rows of the tables that an input indexes, if that can be seen; else the safest guess."""
    rows = {each.name: each.dims[0] for each in model.graph.initializer if each.dims}
    indexes, limits = {name}, []
    for node in model.graph.node:
        if node.op_type in ("Reshape", "Cast", "Unsqueeze") and node.input[0] in indexes:
            indexes.add(node.output[0])
        elif node.op_type == "Gather" and node.input[1] in indexes and node.input[0] in rows:
            limits.append(rows[node.input[0]])
    return min(limits, default=2)
