"""Brings a graph's quantised products into the form of a plain one, so that they fuse as it does.

PyTorch's become calls of our `gemm`, and those become matrices' products with views around them.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.torch.graphs.nodes import Builder, aten, value_of
from portable_gemm.frameworks.torch.graphs.operators import CODED_PRODUCT, PRODUCT
from portable_gemm.frameworks.torch.graphs.products import suits_our_kernels
from portable_gemm.frameworks.torch.products import Reading
from portable_gemm.frameworks.torch.quantised import READERS
from portable_gemm.frameworks.torch.quantised.matrices import FLOATS
from portable_gemm.ops.pytorch.arguments import as_arguments, values_of
from portable_gemm.ops.pytorch.bilinear import FP8
from portable_gemm.ops.pytorch.definitions import defined
from portable_gemm.ops.pytorch.operators import OPERATORS
from portable_gemm.ops.pytorch.settings import as_text, from_text
from portable_gemm.planning.problem import BIAS, A, B, C

_GEMM = OPERATORS["gemm"]


def _as_gemm(reader: Callable[..., Reading], *given: Any, **named: Any) -> Any:
    """A decomposition, so the steps that rearrange codes and scales are compiled too."""
    if given[0].device.type not in ("cpu", "cuda"):
        return NotImplemented
    try:
        reading = reader(*given, **named)
    except ArgumentError:  # It stays in the graph, where `ported()` counts it.
        return NotImplemented
    values, keywords = reading.product.for_gemm()
    with torch._C._AutoDispatchBelowAutograd():
        (result,) = _GEMM(*as_arguments(values, as_text(keywords._asdict())), False)
    return reading.as_operators(result)


DECOMPOSITIONS = {
    getattr(aten, name).default: functools.partial(_as_gemm, reader)
    for name, reader in READERS.items()
    if hasattr(aten, name)
}


def adopt_quantised(graph: Graph, emit: Builder) -> None:
    """Each becomes one of the model's products, unless its caller chose a kernel or a precision."""
    for node in [x for x in graph.nodes if x.target is _GEMM]:
        tensors, numbers, slots, text, _ = node.args
        values, options = values_of(tensors, numbers, slots), defined("gemm", text).options
        is_coded = options.encodings or any(value_of(x).dtype in FP8 for x in values[:C])
        if not is_coded or options.kernel or options.precision:
            continue
        with graph.inserting_before(node):
            if _is_bare(node, values):
                (result,) = node.users
                result.replace_all_uses_with(_as_matrices(values, text, emit))
                graph.erase_node(result)
            else:
                node.replace_all_uses_with(emit(PRODUCT, "gemm", *_typed(node)))
        graph.erase_node(node)


def _typed(node: Node) -> tuple[Any, ...]:
    """Its arguments, with the results' types stated: a backward pass may change the operands'."""
    *given, text, _ = node.args
    settings, types = from_text(text), [x.dtype for x in node.meta["val"]]
    settings["out_dtype"] = types if "epilogue" in settings else types[0]
    return *given, as_text(settings)


def _is_bare(node: Node, values: list[Any]) -> bool:
    """Whether it is what `addmm` could be, once the leading axes of a plain `a` are made one."""
    if not from_text(node.args[3]).keys() <= {"out_dtype", "encodings"}:
        return False
    if [x.target for x in node.users] != [operator.getitem]:
        return False
    (a, b, c, bias), (result,) = map(value_of, values[: BIAS + 1]), node.meta["val"]
    may_flatten = a.dim() > 2 and a.dtype in FLOATS and c is None
    return bool(
        (a.dim() == 2 or may_flatten)
        and b.dim() == 2
        and (c is None or c.dim() <= 2)
        and (bias is None or bias.dim() == 1)
        and result.dtype in FLOATS
        and suits_our_kernels(result, a.device)
        and not any(isinstance(x, Node) for x in values[-2:])
    )


def _as_matrices(values: list[Any], text: str, emit: Builder) -> Node:
    a = values[A]
    if value_of(a).dim() == 2:
        return emit(CODED_PRODUCT, *as_arguments(values, text, Node))
    *leading, k = emit.sizes(a, 0)
    rows = emit(aten.reshape.default, a, [-1, k])
    result = emit(CODED_PRODUCT, *as_arguments([rows, *values[B:]], text, Node))
    return emit(aten.reshape.default, result, [*leading, *emit.sizes(result, 1)])
