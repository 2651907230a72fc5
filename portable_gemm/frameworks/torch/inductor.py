"""Compiles with Inductor, once our operator has taken the products and what it can fuse."""

import functools
import hashlib
import operator
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config, ir
from torch._inductor.compile_fx import compile_fx
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.lowering import clone, register_lowering
from torch.fx import Graph, GraphModule, Node
from torch.utils._triton import has_triton

import portable_gemm
from portable_gemm.frameworks.torch.graphs.fusion import DECOMPOSITIONS, fuse
from portable_gemm.frameworks.torch.graphs.nodes import (
    READ_MEMORY,
    Builder,
    aten,
    packet_of,
    value_of,
)
from portable_gemm.frameworks.torch.graphs.norms import factor_and_bias
from portable_gemm.frameworks.torch.graphs.strides import Layouts, in_order
from portable_gemm.ops.pytorch.operators import LIBRARY

try:
    from torch._inductor.custom_graph_pass import CustomGraphPass
except ImportError:  # Before PyTorch 2.6, any function will do.
    CustomGraphPass = object

_NEED_A_DENSE_ROW = aten.view_as_complex.default, aten.view.dtype
_NORM = aten._native_batch_norm_legit_no_training.default


def what_is_missing(devices: set[str], options: Mapping[str, Any]) -> str | None:
    """It is asked beforehand, since a backward pass is compiled only when it first runs."""
    if "cuda" in devices:
        return None if has_triton() else "Triton is missing, or does not serve this card"
    names = options.get("cpp.cxx", config.cpp.cxx)
    found = (shutil.which(x) for x in ([names] if isinstance(names, str) else names) if x)
    return None if any(found) else "there is no C++ compiler"


def compile_graph(module: GraphModule, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    # The first sees the products before Inductor's own patterns do. The second takes any that
    # those make, and all of them where PyTorch 2.4 skips the first.
    stages = "post_grad_custom_pre_pass", "post_grad_custom_post_pass"
    passes = {name: _Pass(options.get(name, getattr(config, name))) for name in stages}
    patches = {**options, **passes, "shape_padding": False}  # Our kernels take any size.
    return compile_fx(module, inputs, config_patches=patches, decompositions=_decompositions())


class _Pass(CustomGraphPass):
    def __init__(self, users: Any) -> None:
        self._users = [x for x in (users if isinstance(users, (list, tuple)) else [users]) if x]

    def __call__(self, graph: Graph) -> None:
        for each in self._users:
            each(graph)
        fuse(graph, _InductorLayouts(graph))

    def uuid(self) -> Any:
        """Part of the key of Inductor's caches. With None, it keeps nothing."""
        keys = [x.uuid() if hasattr(x, "uuid") else None for x in self._users]
        return None if None in keys else (_digest_of_source(), *keys)


@functools.cache
def _digest_of_source() -> str:
    files = sorted(Path(portable_gemm.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


class _Table(dict[Any, Callable[..., Any]]):
    def __reduce__(self) -> Any:
        """Inductor pickles it for its caches' key, and keeps nothing if that fails."""
        return _decompositions, ()


def _decompositions() -> _Table:
    """Inductor's own, which would spell some thin products out as sums, but for those."""
    products = aten.mm, aten.bmm, aten.addmm, aten.baddbmm
    table = select_decomp_table()
    kept = {x: rule for x, rule in table.items() if getattr(x, "overloadpacket", x) not in products}
    return _Table(kept | DECOMPOSITIONS | {_NORM: functools.partial(_folded_norm, table[_NORM])})


def _folded_norm(usual: Callable[..., Any], x: Any, *given: Any) -> Any:
    """The usual form has four values for each channel, and this one two."""
    _, *statistics = usual(x, *given)
    per_channel = factor_and_bias(x.dtype, given[-1], *given[:4])
    factor, bias = (each.view(-1, *[1] * (x.dim() - 2)) for each in per_channel)
    return (x * factor + bias).to(x.dtype), *statistics


class _InductorLayouts(Layouts):
    """Inductor's own kernels take any strides, and it lays a value out as its reader asks."""

    def __init__(self, graph: Graph) -> None:
        self._reads_memory = any(packet_of(node) in READ_MEMORY for node in graph.nodes)

    def in_order(self, emit: Builder, node: Node, order: list[int]) -> Node:
        return emit(IN_ORDER, node, order, False)

    def as_image(self, emit: Builder, node: Node) -> Node:
        """Channels that are not whole vectors are copied by our kernel in any case."""
        _, channels, *pixels = value_of(node).shape
        is_ragged = isinstance(channels, int) and channels < 8
        return node if is_ragged else emit(IN_ORDER, node, [0, *range(2, 2 + len(pixels)), 1], True)

    def as_scales(self, emit: Builder, node: Node) -> Node:
        """A copy that was made for its dense rows must have them, or the product is a slow one."""
        is_copy = node.target in (aten.clone.default, aten.constant_pad_nd.default)
        is_dense = is_copy and value_of(node).is_contiguous()
        return emit(IN_ORDER, node, [0, 1], True) if is_dense else node

    def takes_any_strides(self, node: Node) -> bool:
        if self._reads_memory or node.target in _NEED_A_DENSE_ROW:
            return super().takes_any_strides(node)
        if node.op == "output":  # From PyTorch 2.6 on, Inductor restores these itself.
            return "original_output_strides" in node.meta
        is_pytorchs = getattr(node.target, "namespace", None) in ("aten", "prims", "portable_gemm")
        return is_pytorchs or node.target is operator.getitem


def _ask_for_order(x: Any, order: Sequence[int], is_only_read: bool) -> Any:
    """Inductor takes the result for a new tensor, which its user may change in place."""
    ranks = [len(order) - 1 - list(order).index(axis) for axis in range(len(order))]
    return ir.ExternKernel.require_stride_order(x if is_only_read else clone(x), ranks)


LIBRARY.define("in_order(Tensor x, int[] order, bool is_only_read) -> Tensor")
LIBRARY.impl(
    "in_order", lambda x, order, _: in_order(x.clone(), order), "CompositeExplicitAutograd"
)
IN_ORDER = torch.ops.portable_gemm.in_order.default
register_lowering(IN_ORDER, type_promotion_kind=None)(_ask_for_order)
