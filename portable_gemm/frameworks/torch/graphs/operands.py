"""Finds the tensors that a product's operands were copied from, for the kernel to read instead."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from portable_gemm.frameworks.torch.graphs.nodes import (
    CASTS,
    RESHAPES,
    Builder,
    aten,
    packet_of,
    same_sizes,
    value_of,
)
from portable_gemm.frameworks.torch.graphs.operators import CODED_PRODUCT
from portable_gemm.frameworks.torch.graphs.products import GraphProduct

_REARRANGING = (aten.permute, aten.transpose, aten.t, aten.expand, aten.unsqueeze, aten.clone)
_SCALES = 2.0**-16, 2.0**16  # Within these, scaling late keeps all f16's sums in f32's range.


class _Widened(NamedTuple):
    """An f32 operand that is a number times 16-bit values."""

    source: Node
    steps: list[Node]  # That rearrange it, in order.
    scale: float


def narrowed(product: GraphProduct, emit: Builder) -> GraphProduct | None:
    """The same product on the 16-bit tensors that both operands were widened from, if they were.

    Attention's scores and a router's logits are often written so. f32 holds the product of two such
    values exactly, and the matrix units are many times as fast on them.
    """
    if product.window or product.node.target is CODED_PRODUCT:
        return None
    if not all((a := _widened(product.a), b := _widened(product.b))):
        return None
    assert a and b
    if value_of(a.source).dtype != value_of(b.source).dtype:
        return None
    alpha, beta = product.scalars
    scalars = alpha * a.scale * b.scale, beta
    return product._replace(a=_replayed(a, emit), b=_replayed(b, emit), scalars=scalars)


def _widened(node: Node) -> _Widened | None:
    steps, scale = list[Node](), 1.0
    while value_of(node) is not None and value_of(node).dtype == torch.float32:
        if node.target in CASTS:
            source = value_of(node.args[0])
            is_narrow = source.dtype in (torch.float16, torch.bfloat16)
            is_near = (
                source.device == value_of(node).device and _SCALES[0] < abs(scale) < _SCALES[1]
            )
            return _Widened(node.args[0], steps[::-1], scale) if is_narrow and is_near else None
        if packet_of(node) is aten.mul and isinstance(node.args[1], (int, float)):
            scale *= node.args[1]
        elif node.target in RESHAPES or packet_of(node) in _REARRANGING:
            steps.append(node)
        else:
            return None
        node = node.args[0]
    return None


def _replayed(operand: _Widened, emit: Builder) -> Node:
    """The source may have other strides than its copy had, so a view must become a reshape."""
    node = operand.source
    for step in operand.steps:
        target = aten.reshape.default if step.target in RESHAPES else step.target
        node = emit(target, node, *step.args[1:], **step.kwargs)
    return node


def before_flattening(node: Node, leading: Sequence[Any]) -> Node | None:
    """The tensor with these batch axes that `node` makes one axis of, if there is one."""
    if node.target not in RESHAPES:
        return None
    source = node.args[0]
    if not same_sizes(value_of(source).shape, (*leading, *value_of(node).shape[1:])):
        return None
    is_copy = source.target is aten.clone.default
    return source.args[0] if is_copy and 1 in value_of(source.args[0]).stride()[-2:] else source
