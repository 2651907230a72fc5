"""The ONNX operators with products in them that stay with ONNX Runtime, and their arithmetic."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from portable_gemm.frameworks.coverage import UNKNOWN_REASON, largest_product, suggests_a_product
from portable_gemm.frameworks.onnx.products import OURS
from portable_gemm.frameworks.onnx.runtime import with_inner_nodes

_REASON = (
    "only Gemm, MatMul, Einsum, Conv, ConvTranspose, their fused and quantised forms, and the "
    "standard Attention are supported"
)
# Of ONNX Runtime's own operators: those that hold whole models.
_OPAQUE = ("EPContext", "Snpe", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")
_KNOWN_DOMAINS = ("", "ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc")


def _matrices(inputs: Any, result: Any) -> int:
    return int(result.size * inputs[0].shape[-1])


def _convolution(weight_at: int) -> Callable[[Any, Any], int]:
    return lambda inputs, result: int(result.size * math.prod(inputs[weight_at].shape[1:]))


def _recurrent(inputs: Any, _result: Any) -> int:
    return int(math.prod(inputs[0].shape[:2]) * (inputs[1].size + inputs[2].size))


def _attention(inputs: Any, result: Any) -> int:
    keys = sum(x.shape[-2] for x in (inputs[1], *inputs[4:5]) if x is not None)  # With past ones.
    return int((inputs[0].size + result.size) * keys)


# From a node's inputs and its first result.
_MULTIPLY_ADDS: dict[str, Callable[[Any, Any], int]] = {
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul"), _matrices),
    "MatMulNBits": lambda x, y: _matrices(x, y) if x[1].size else 0,  # Empty weights leave it out.
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv"), _convolution(1)),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrent),
    **dict.fromkeys(("Gemm", "QGemm"), lambda x, y: x[0].size * y.shape[-1]),
    "QLinearConv": _convolution(3),
    "ConvTranspose": lambda x, y: x[0].size * math.prod(x[1].shape[1:]),
    "Attention": _attention,
}


def is_ours(node: Any) -> bool:
    is_only_a_sum = node.op_type == "Einsum" and len(node.input) < 2
    return (node.domain, node.op_type) in OURS and not is_only_a_sum


def may_hold_products(node: Any) -> bool:
    """Itself, or in its branches or its loop."""
    return any(map(_may_be_a_product, with_inner_nodes(node)))


def _may_be_a_product(node: Any) -> bool:
    if (node.domain, node.op_type) in OURS:
        return is_ours(node)
    # In these names, linear is a kind of quantisation.
    name = node.op_type.replace("QLinear", "").replace("uantizeLinear", "")
    return node.domain not in _KNOWN_DOMAINS or name in _OPAQUE or suggests_a_product(name)


def fallback_of(
    node: Any, inputs: Sequence[Any], results: Sequence[Any], refusal: str | None
) -> tuple[str, int]:
    """The reason, and the multiply-adds."""
    if (not node.domain or is_ours(node)) and node.op_type in _MULTIPLY_ADDS:
        return refusal or _REASON, int(_MULTIPLY_ADDS[node.op_type](inputs, results[0]))
    sizes = (each.size for each in (*inputs, *results) if isinstance(each, np.ndarray))
    return refusal or UNKNOWN_REASON, largest_product(sizes)
