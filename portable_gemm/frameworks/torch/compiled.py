"""The backend for `torch.compile`."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.fx import Graph, GraphModule, Node

from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.torch.graph_fusion import fuse
from portable_gemm.frameworks.torch.graph_patterns import VIEWS, value_of
from portable_gemm.runtime.selection import current_choice, overridden

aten = torch.ops.aten
# Besides the pointwise ones: operators that take any strides, and keep channels last.
_KEEP_LAYOUT = (
    *(aten.max_pool2d_with_indices.default, aten.avg_pool2d.default, aten.cat.default),
    *(aten._adaptive_avg_pool2d.default, aten.mean.dim, aten.constant_pad_nd.default),
    *(aten._native_batch_norm_legit_no_training.default, operator.getitem),
)


def backend(module: GraphModule, inputs: Sequence[Any], **settings: Any) -> Any:
    """Products run on our fused kernels, and everything else on PyTorch's eager ones."""
    if settings:
        raise ArgumentError(f"the portable_gemm backend takes no {' or '.join(settings)}")
    passes = _Passes()
    compiler = aot_autograd(
        fw_compiler=passes.forward, bw_compiler=passes.backward, keep_inference_input_mutations=True
    )
    return compiler(module, inputs)


class _Passes:
    """A backward pass may run in autograd's own thread, which knows nothing of `pg.use`.

    It therefore takes the backend and target of the latest forward pass.
    """

    def forward(self, module: GraphModule, _inputs: Sequence[Any]) -> Any:
        rewritten = _rewritten(module)

        def run(*inputs: Any) -> Any:
            self._choice = current_choice()
            return rewritten(*inputs)

        return make_boxed_func(run)

    def backward(self, module: GraphModule, _inputs: Sequence[Any]) -> Any:
        rewritten = _rewritten(module)

        def run(*inputs: Any) -> Any:
            with overridden(*self._choice):
                return rewritten(*inputs)

        return make_boxed_func(run)


def _rewritten(module: GraphModule) -> Any:
    graph = module.graph
    _drop_needless_copies(graph)
    _restore_strides(graph, fuse(graph))
    graph.lint()
    module.recompile()
    return module.forward


def _drop_needless_copies(graph: Graph) -> None:
    """Dropout in eval mode is traced as a copy, which would also stand in a fusion's way."""
    for node in list(graph.nodes):
        if node.target is not aten.clone.default or node.kwargs:
            continue
        (source,) = node.args
        # Only the copy of a value that is this graph's own, and that nothing else sees, can go.
        if len(source.users) == 1 and _is_private(source):
            node.replace_all_uses_with(source)
            graph.erase_node(node)


def _is_private(node: Node) -> bool:
    """Whether it is a new tensor, or a reshaping of one that is used for nothing else."""
    while node.target in VIEWS:
        node = node.args[0]
        if len(node.users) > 1:
            return False
    schema = getattr(node.target, "_schema", None)
    return schema is not None and not any(each.alias_info for each in schema.returns)


def _restore_strides(graph: Graph, convolutions: list[Node]) -> None:
    """Channels stay last from one convolution to the next. All else gets the traced strides."""
    channels_last = set(convolutions)
    for node in list(graph.nodes):
        sources = [each for each in node.all_input_nodes if each in channels_last]
        # Nodes with no traced value, and the convolutions, are the fusion's own.
        if not sources or node in channels_last or ("val" not in node.meta and node.op != "output"):
            continue
        if node.target in _KEEP_LAYOUT or torch.Tag.pointwise in getattr(node.target, "tags", ()):
            channels_last.add(node)
            continue
        for source in sources:
            with graph.inserting_before(node):
                order = _axis_order(value_of(source))
                node.replace_input_with(source, graph.call_function(_in_order, (source, order)))


def _axis_order(traced: Any) -> list[int]:
    """From the slowest to the fastest."""
    if traced.is_contiguous():
        return list(range(traced.dim()))
    return sorted(range(traced.dim()), key=lambda axis: -traced.stride(axis))


def _in_order(tensor: Any, order: list[int]) -> Any:
    back = [order.index(axis) for axis in range(len(order))]
    # `contiguous` leaves the strides of axes of one element, by which operators choose a layout.
    dense = tensor.permute(order).contiguous()
    return dense.view(-1).view(dense.shape).permute(back)
