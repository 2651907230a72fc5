"""Records one run of an ONNX model, node by node."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime

from portable_gemm.errors import ArgumentError, model_faults
from portable_gemm.frameworks.onnx.graphs import Model, input_names, load_model
from portable_gemm.frameworks.onnx.runtime import with_inner_nodes
from portable_gemm.frameworks.scope import Scope
from portable_gemm.porting.model_inputs import identity
from portable_gemm.porting.onnx_inputs import drawn_inputs
from portable_gemm.porting.recorder import Checked, Recorder
from portable_gemm.porting.request import MODEL_FAILED, Facts, Request

_RANDOM = (
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Multinomial", "Bernoulli"),
)
_RANKING_AXES = {"TopK": -1, "ArgMax": 0, "ArgMin": 0}  # By default.


def record_onnx(request: Request, scope: Scope, recorder: Recorder) -> Facts:
    if request.dtype and request.dtype.name != "f32":
        raise ArgumentError("an ONNX file fixes its own types; give a precision instead")
    proto = load_model(request.model)
    with model_faults("cannot prepare the model"):
        _seed_noise(proto, request.seed)
        _ask_for_full_accuracy(proto)
        model = Model(proto, scope)
        inputs = drawn_inputs(proto, request) if request.inputs is None else request.inputs
    names = input_names(proto.graph)
    if not isinstance(inputs, Mapping) or not set(names) <= set(inputs):
        raise ArgumentError(f"the model needs inputs named {', '.join(names)}")
    listener = _Listener(recorder)
    scope.observer = lambda *ran: listener.products.append(recorder.check(*ran))
    with model_faults(MODEL_FAILED):
        outputs = model.run(inputs, listener)
        recorder.add_outputs({name: _without_maps(each) for name, each in outputs.items()})
    own = (node.output[0] for node in proto.graph.node if node.op_type == "Constant")
    weights = [*model.graph.stored.items(), *((name, listener.constants[name]) for name in own)]
    versions = {"onnx": onnx.__version__, "onnxruntime": onnxruntime.__version__}
    return Facts("onnx", identity(weights), identity(inputs.items()), "the CPU", {}, versions)


class _Listener:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.products: list[Checked] = []  # Of the node that is running.
        self.constants: dict[str, Any] = {}

    def __call__(self, node: Any, inputs: list[Any], results: list[Any]) -> None:
        name = node.name or next(filter(None, node.output), "")
        if node.op_type == "Constant":
            self.constants[node.output[0]] = results[0]
            return
        if node.op_type in _RANKING_AXES and results[-1] is not None:
            axes = [each.i for each in node.attribute if each.name == "axis"]
            axis = axes[0] if axes else _RANKING_AXES[node.op_type]
            self._recorder.add_ranking(name, inputs[0], results[-1], axis)
        named = [each for each, output in zip(results, node.output, strict=False) if output]
        self._recorder.add_layer(name, node.op_type, named, self.products)
        self.products = []


def _without_maps(value: Any) -> Any:
    """A classifier may give each row as a map from class to probability."""
    is_maps = isinstance(value, list) and value and isinstance(value[0], dict)
    return np.array([list(each.values()) for each in value], np.float32) if is_maps else value


def _seed_noise(model: Any, seed: int) -> None:
    """Without a seed of its own, a node would take one from the clock."""
    for owner in (model.graph, *model.functions):
        for node in with_inner_nodes(*owner.node):
            is_dropout = node.op_type == "Dropout" and len(node.input) > 2
            has_seed = any(x.name == "seed" for x in node.attribute)
            if (is_dropout or node.op_type in _RANDOM) and not has_seed:
                own = zlib.crc32(f"{seed} {node.output[0]}".encode()) % 2**24  # Exact in f32.
                attribute = onnx.helper.make_attribute("seed", own if is_dropout else float(own))
                node.attribute.append(attribute)


def _ask_for_full_accuracy(model: Any) -> None:
    """Else ONNX Runtime may round activations to 8 bits, and a native record is no reference."""
    for owner in (model.graph, *model.functions):
        for node in with_inner_nodes(*owner.node):
            for each in node.attribute if node.op_type == "MatMulNBits" else ():
                if each.name == "accuracy_level":
                    each.CopyFrom(onnx.helper.make_attribute(each.name, 0))
