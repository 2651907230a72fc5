"""Our results keep their own layouts for as long as nothing depends on the traced strides."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Graph, Node

from portable_gemm.frameworks.torch.graphs.nodes import Builder, aten, same_sizes, value_of

# Besides the pointwise ones: operators that take any strides, and keep channels last.
_KEEP_LAYOUT = (
    *(aten.max_pool2d_with_indices.default, aten.avg_pool2d.default, aten.cat.default),
    *(aten._adaptive_avg_pool2d.default, aten.mean.dim, aten.constant_pad_nd.default),
    *(aten._native_batch_norm_legit_no_training.default, operator.getitem),
)


class Layouts(ABC):
    """What depends on who runs the rest of the graph."""

    @abstractmethod
    def in_order(self, emit: Builder, node: Node, order: list[int]) -> Node:
        """Its value, dense, with these axes from the slowest to the fastest."""

    def as_image(self, emit: Builder, node: Node) -> Node:
        """For a convolution to read."""
        return node

    def as_scales(self, emit: Builder, node: Node) -> Node:
        """For a quantised product to read."""
        return node

    def takes_any_strides(self, node: Node) -> bool:
        return node.target in _KEEP_LAYOUT or torch.Tag.pointwise in getattr(
            node.target, "tags", ()
        )


def restore_strides(
    graph: Graph, traced: Mapping[Node, Any], emit: Builder, layouts: Layouts
) -> None:
    """`traced` has the value that the rest of the graph expects of each of our results."""
    changed = {x for x, old in traced.items() if not same_sizes(value_of(x).stride(), old.stride())}
    for node in list(graph.nodes):
        sources = [each for each in node.all_input_nodes if each in changed]
        if not sources or node in emit.added:
            continue
        if layouts.takes_any_strides(node):
            changed.add(node)
            continue
        for source in (x for x in sources if value_of(x) is not None):
            with graph.inserting_before(node):
                order = _axis_order(traced.get(source, value_of(source)))
                node.replace_input_with(source, layouts.in_order(emit, source, order))


def _axis_order(traced: Any) -> list[int]:
    if traced.is_contiguous():
        return list(range(traced.dim()))
    return sorted(range(traced.dim()), key=lambda axis: -traced.stride(axis))


def in_order(tensor: Any, order: list[int]) -> Any:
    back = [order.index(axis) for axis in range(len(order))]
    # `contiguous` leaves the strides of axes of one element, by which operators choose a layout.
    dense = tensor.permute(order).contiguous()
    return dense.view(-1).view(dense.shape).permute(back)
