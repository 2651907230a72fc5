"""Replaces a graph's products, and what follows each, with our operators."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node

from portable_gemm.frameworks.torch import operators
from portable_gemm.frameworks.torch.graph_norms import NormTable
from portable_gemm.frameworks.torch.graph_patterns import (
    VIEWS,
    BatchNorm,
    Found,
    find_activation,
    find_addend,
    find_batch_norm,
    find_view,
    same_sizes,
    value_of,
)

aten = torch.ops.aten
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_PLAIN = (aten.mm.default, aten.bmm.default)
_ADDING = (aten.addmm.default, aten.baddbmm.default)


@dataclass
class _Fusion:
    """A product, and the steps after it that its kernel takes over so far."""

    product: Node
    bias: Node | None = None
    addend: Node | None = None
    norm: BatchNorm | None = None
    activation: str | None = None
    steps: list[Node] = field(default_factory=list)  # The latest first.

    @property
    def end(self) -> Node:
        return self.steps[0] if self.steps else self.product

    def take(self, found: Found | None) -> Any:
        if found:
            self.steps[:0] = found.nodes
        return found and found.what

    def take_views(self) -> None:
        while found := find_view(self.end):
            self.take(found)


def fuse(graph: Graph) -> list[Node]:
    """Returns the results of convolutions, which now have their channels last."""
    norms, convolutions = NormTable(graph), []
    for node in list(graph.nodes):
        if not _is_ours(node):
            continue
        is_convolution = node.target is aten.convolution.default
        fusion = _after_convolution(node) if is_convolution else _after_product(node)
        with graph.inserting_before(fusion.end):
            emit = _emit_convolution if is_convolution else _emit_product
            result = emit(lambda target, *given: graph.call_function(target, given), fusion, norms)
        result.meta["val"] = value_of(fusion.end)
        fusion.end.replace_all_uses_with(result)
        for step in sorted({*fusion.steps, node}, reverse=True):
            graph.erase_node(step)
        convolutions += [result] * is_convolution
    norms.finish()
    return convolutions


def _is_ours(node: Node) -> bool:
    if node.target not in (*_PLAIN, *_ADDING, aten.convolution.default):
        return False
    tensors = [x for x in map(value_of, (node, *node.args)) if x is not None]
    is_dense = all(x.layout == torch.strided and x.dtype == tensors[0].dtype for x in tensors)
    if not (is_dense and tensors[0].dtype in _FLOATS and tensors[0].device.type in ("cpu", "cuda")):
        return False
    if node.target is aten.convolution.default:
        return tensors[0].dim() in (3, 4) and not node.args[6]
    # Our result is contiguous, and later views rely on the strides that were traced.
    has_numbers = all(isinstance(x, (int, float)) for x in node.kwargs.values())
    return bool(tensors[0].is_contiguous()) and has_numbers


def _is_bias(addend: Node, columns: Any) -> bool:
    return same_sizes(value_of(addend).shape, [columns])


def _after_product(node: Node) -> _Fusion:
    fusion, result = _Fusion(node), value_of(node)
    if node.target in _ADDING:
        is_bias = node.kwargs.get("beta", 1) == 1 and _is_bias(node.args[0], result.shape[-1])
        fusion.bias, fusion.addend = (node.args[0], None) if is_bias else (None, node.args[0])
    if result.dim() == 2 and not (node.kwargs or fusion.addend):
        fusion.norm = fusion.take(_foldable_norm(fusion))
    fusion.take_views()
    while (found := find_addend(fusion.end)) and _keeps_strides(found):
        if _is_bias(found.what, result.shape[-1]) and not (fusion.bias or fusion.norm):
            fusion.bias = fusion.take(found)
        elif _has_all_elements(found) and not fusion.addend:
            fusion.addend = fusion.take(found)
        else:
            break
        fusion.take_views()
    fusion.activation = fusion.take(find_activation(fusion.end))
    return fusion


def _after_convolution(node: Node) -> _Fusion:
    fusion = _Fusion(node, bias=node.args[2])
    fusion.norm = fusion.take(_foldable_norm(fusion))
    if (found := find_addend(fusion.end)) and _has_all_elements(found):
        fusion.addend = fusion.take(found)
    fusion.activation = fusion.take(find_activation(fusion.end))
    return fusion


def _foldable_norm(fusion: _Fusion) -> Found | None:
    is_known = fusion.bias is None or fusion.bias.op == "placeholder"
    found = find_batch_norm(fusion.end) if is_known else None
    return found if found and isinstance(value_of(found.what.mean).shape[0], int) else None


def _has_all_elements(addend: Found) -> bool:
    return same_sizes(value_of(addend.what).shape, value_of(addend.nodes[0]).shape)


def _keeps_strides(addend: Found) -> bool:
    return bool(value_of(addend.nodes[0]).is_contiguous())


Emit = Callable[..., Node]


def _bias_of(fusion: _Fusion, norms: NormTable) -> Node | None:
    if fusion.norm is None:
        return fusion.bias
    return norms.rows(fusion.norm, fusion.bias, value_of(fusion.product).dtype)


def _emit_product(emit: Emit, fusion: _Fusion, norms: NormTable) -> Node:
    node, addend, bias = fusion.product, fusion.addend, _bias_of(fusion, norms)
    a, b = node.args[-2:]
    is_own_addend = node.target in _ADDING and addend is node.args[0]
    if addend and not is_own_addend:
        addend = emit(_shaped_as_product, addend, a, b)
    if fusion.norm:
        result = emit(_scaled_product, a, b, addend, bias, fusion.activation)
    else:
        scalars = (float(node.kwargs.get(name, 1)) for name in ("alpha", "beta"))
        result = emit(operators.GEMM, a, b, addend, bias, *scalars, fusion.activation)
    views = [step for step in fusion.steps if step.target in VIEWS]
    return emit(aten.view.default, result, views[0].args[1]) if views else result


def _emit_convolution(emit: Emit, fusion: _Fusion, norms: NormTable) -> Node:
    x, w, _, stride, padding, dilation, _, _, groups = fusion.product.args
    is_1d = value_of(x).dim() == 3
    arrays = [x, w, fusion.addend]
    if is_1d:
        arrays = [each and emit(aten.unsqueeze.default, each, 2) for each in arrays]
    window = [
        [none, *given] if is_1d else (list(given) * 2)[:2]
        for none, given in ((1, stride), (0, padding), (1, dilation))
    ]
    bias = _bias_of(fusion, norms)
    result = emit(operators.CONV2D, *arrays, bias, *window, groups, fusion.activation)
    return emit(aten.squeeze.dim, result, 2) if is_1d else result


def _shaped_as_product(addend: Any, a: Any, b: Any) -> Any:
    return addend.reshape(*a.shape[:-1], b.shape[-1])


def _scaled_product(a: Any, b: Any, addend: Any, bias: Any, activation: str | None) -> Any:
    """Only a convolution takes factors, and a linear layer is one over images of one pixel."""
    x, w, residual = (x if x is None else x[:, :, None, None] for x in (a, b.T, addend))
    return operators.CONV2D(x, w, residual, bias, [1, 1], [0, 0], [1, 1], 1, activation)[:, :, 0, 0]
