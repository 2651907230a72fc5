"""Compiles with no code generator: our fused products, and PyTorch's eager kernels for the rest."""

from collections.abc import Sequence
from typing import Any

from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node

from portable_gemm.frameworks.torch.graphs.fusion import DECOMPOSITIONS, fuse
from portable_gemm.frameworks.torch.graphs.nodes import Builder
from portable_gemm.frameworks.torch.graphs.norms import fold_norms
from portable_gemm.frameworks.torch.graphs.strides import Layouts, in_order


def compile_graph(module: GraphModule, inputs: Sequence[Any]) -> Any:
    compiler = aot_autograd(
        fw_compiler=_rewritten,
        decompositions=DECOMPOSITIONS,
        keep_inference_input_mutations=True,
    )
    return compiler(module, inputs)


class _EagerLayouts(Layouts):
    def in_order(self, emit: Builder, node: Node, order: list[int]) -> Node:
        return emit.graph.call_function(in_order, (node, order))


def _rewritten(module: GraphModule, _inputs: Sequence[Any]) -> Any:
    fold_norms(module.graph)
    fuse(module.graph, _EagerLayouts())
    module.recompile()
    return make_boxed_func(module.forward)
