"""Finds a product's constant quantised weight, which is then made ready once for all runs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from onnx import helper

from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.onnx.dequantising import as_quantized
from portable_gemm.frameworks.onnx.nbits import blocks_of
from portable_gemm.frameworks.onnx.runtime import label_of
from portable_gemm.frameworks.onnx.tensors import FLOATS, MisfitError, typed

Node = Any  # With its `proto`, and its `attributes` if it is ours or one of READ.
Values = Mapping[str, Any]

READ = ("DequantizeLinear", "Transpose")
_TAKE_A_QUANTIZED = ("MatMul", "Gemm", "FusedGemm")


class Weight(NamedTuple):
    input: int  # Which of the node's it stands for.
    value: Any
    skipped: list[Node]  # Those that would dequantise it, in order.
    dtype: str | None = None  # What they would give.

    def among(self, inputs: list[Any]) -> list[Any]:
        if self.dtype:
            typed(f"the operand beside its {self.dtype} weight", inputs[1 - self.input], self.dtype)
        return [self.value if i == self.input else each for i, each in enumerate(inputs)]


def weight_of(node: Node, constants: Values, makers: Mapping[str, Node]) -> Weight | None:
    """`makers` has the node that gives each value of the graph."""
    if node.proto.op_type == "MatMulNBits":
        return _of_nbits(node, constants)
    if node.proto.op_type not in _TAKE_A_QUANTIZED or len(node.proto.input) < 2:
        return None
    return next(filter(None, (_dequantised(node, i, constants, makers) for i in (1, 0))), None)


def _of_nbits(node: Node, constants: Values) -> Weight | None:
    arrays = _all_constant(node.proto.input[1:5], constants)
    try:
        return Weight(1, blocks_of(node.attributes, *arrays), []) if len(arrays) > 1 else None
    except MisfitError:
        raise
    except ArgumentError:  # Each run meets it again, and then falls back for this reason.
        return None


def _dequantised(
    node: Node, index: int, constants: Values, makers: Mapping[str, Node]
) -> Weight | None:
    if not (skipped := _dequantisers(node.proto.input[index], makers)):
        return None
    source, is_swapped = skipped[0], len(skipped) > 1
    arrays = _all_constant(source.proto.input, constants)
    if len(arrays) not in (2, 3) or arrays[0] is None or arrays[1] is None:
        return None
    if arrays[0].ndim != 2 and (is_swapped or node.proto.op_type != "MatMul"):
        return None
    is_transposed = bool(node.attributes.get(("transA", "transB")[index])) != is_swapped
    k_axis = -1 if is_transposed == bool(index) else -2
    try:
        matrix = as_quantized(source.attributes, k_axis, *arrays)
    except MisfitError as error:
        raise MisfitError(f"in its {label_of(source.proto)}, {error}") from None
    asked = source.attributes.get("output_dtype")
    dtype = (helper.tensor_dtype_to_np_dtype(asked) if asked else arrays[1].dtype).name
    if matrix is None or dtype not in FLOATS:
        return None
    return Weight(index, matrix.T if is_swapped else matrix, skipped, dtype)


def _dequantisers(name: str, makers: Mapping[str, Node]) -> list[Node]:
    """A DequantizeLinear, and the Transpose that exporters put after it for a linear layer."""
    found = []
    node: Node = makers.get(name)
    if _is(node, "Transpose") and node.attributes.get("perm", [1, 0]) == [1, 0]:
        found, node = [node], makers.get(node.proto.input[0])
    return [node, *found] if _is(node, "DequantizeLinear") else []


def _is(node: Node, operator: str) -> bool:
    is_known = node and node.proto.domain in ("", "com.microsoft") and node.proto.input
    return bool(is_known and node.proto.op_type == operator)


def _all_constant(names: Any, constants: Values) -> list[Any]:
    """Their values, with None for one that is left out; or nothing, if any is not constant."""
    is_constant = all(name in constants for name in names if name)
    return [constants.get(name) for name in names] if is_constant else []
