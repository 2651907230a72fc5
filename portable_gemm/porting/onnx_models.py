"""Loads an ONNX file, and records a run of it node by node."""

import collections
import os
from collections.abc import Mapping
from typing import Any

import onnx

from portable_gemm.errors import ArgumentError, Error
from portable_gemm.porting.model_inputs import TOKENS, drawn, identity
from portable_gemm.porting.onnx_operators import evaluator
from portable_gemm.porting.recorder import Checked, Recorder
from portable_gemm.porting.request import Facts, Request, model_failure
from portable_gemm.porting.sampling import Array
from portable_gemm.porting.scope import Scope

IMAGE_SIDE = 224


def load_onnx(path: str | os.PathLike[str]) -> Any:
    try:
        model = onnx.load(os.fspath(path), format="protobuf")
    except Exception as error:
        raise model_failure(f"cannot load {path} as an ONNX file", error) from None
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
    scope.observer = lambda *ran: products[started[-1].output[0]].append(recorder.check(*ran))
    try:
        runner = evaluator(model, scope, started.append)
        values = runner.run(None, dict(inputs), intermediate=True)
    except Exception as error:
        # The evaluator wraps some errors in its own.
        ours = next((x for x in (error, error.__cause__) if isinstance(x, Error)), None)
        raise ours or model_failure("the model failed on its inputs", error) from None
    for node in runner.nodes_:
        if node.op_type != "Constant":
            results = [values[name] for name in node.output if name]
            name = node.name or node.output[0]
            recorder.add_layer(name, node.op_type, results, products[node.output[0]])
    recorder.add_outputs({name: values[name] for name in runner.output_names})
    hashes = identity(_weights(model, values)), identity(inputs.items())
    return Facts("onnx", *hashes, "the CPU", {}, {"onnx": onnx.__version__})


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
