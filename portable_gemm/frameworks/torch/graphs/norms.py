"""Turns an inference batch norm into a factor and a bias for each channel, which a kernel can take.

They are worked out on every call, so that they follow any change of the model.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from portable_gemm.frameworks.torch.graphs.nodes import Builder, aten, only_user, value_of
from portable_gemm.frameworks.torch.graphs.products import read_product

_ALIGNMENT = 4  # Channels in a whole vector of f32.
_BATCH_NORMS = [
    getattr(aten, name).default
    for name in ("_native_batch_norm_legit_no_training", "_batch_norm_no_update")
    if hasattr(aten, name)
]
_LIBRARY_BATCH_NORMS = [aten.miopen_batch_norm.default, aten.cudnn_batch_norm.default]


def factor_and_bias(dtype: Any, epsilon: float, *tensors: Any) -> tuple[Any, Any]:
    """From the weight, the bias, the mean and the variance. The first two may be None."""
    weight, bias, mean, variance = (
        absent if x is None else x.to(torch.promote_types(dtype, torch.float32))
        for absent, x in zip((1, 0, 0, 0), tensors, strict=True)
    )
    factor = torch.rsqrt(variance + epsilon) * weight
    return factor, bias - mean * factor


def fold_norms(graph: Graph) -> None:
    """For eager kernels. All layers' values take a dozen launches, rather than several each."""
    emit, groups = Builder(graph), dict[tuple[Any, ...], list[Node]]()
    for norm in filter(_is_foldable, graph.nodes):
        x, channels = value_of(norm.args[0]), value_of(norm.args[0]).shape[1]
        # Layers share a table if they have the same tensors, and leave each other aligned.
        key = x.dtype, norm.args[-1], x.device, channels % _ALIGNMENT == 0
        groups.setdefault((*key, *(each is None for each in norm.args[1:5])), []).append(norm)
    for (dtype, epsilon, *_), norms in groups.items():
        with graph.inserting_before(next(x for x in graph.nodes if x.op != "placeholder")):
            listed = map(list, zip(*(norm.args[1:5] for norm in norms), strict=True))
            table = emit(_table, dtype, epsilon, *listed)
        start = 0
        for norm in norms:
            start = _replace(norm, table, start, emit)


def _is_foldable(norm: Node) -> bool:
    """It follows a product, and uses running statistics that are inputs of the graph."""
    is_training = norm.target in _LIBRARY_BATCH_NORMS and norm.args[5]
    if norm.target not in _BATCH_NORMS + _LIBRARY_BATCH_NORMS or is_training:
        return False
    result = only_user(norm, [operator.getitem])
    return bool(
        result
        and result.args[1] == 0
        and read_product(norm.args[0])
        and all(each is None or each.op == "placeholder" for each in norm.args[1:5])
        and isinstance(norm.args[-1], float)
        and isinstance(value_of(norm.args[0]).shape[1], int)
    )


def _table(dtype: Any, epsilon: float, *listed: Sequence[Any]) -> Any:
    joined = (None if each[0] is None else torch.cat(each) for each in listed)
    return torch.stack(factor_and_bias(dtype, epsilon, *joined))


def _replace(norm: Node, table: Node, start: int, emit: Builder) -> int:
    """Gives where the next layer's part of the table starts."""
    x, (result,) = norm.args[0], norm.users
    value = value_of(x)
    with emit.graph.inserting_before(norm):
        factor, bias = (emit(_row, table, i, start, value.shape[1], value.dim()) for i in range(2))
        normed = emit(aten.add.Tensor, emit(aten.mul.Tensor, x, factor), bias)
        normed = emit(torch.ops.prims.convert_element_type.default, normed, value.dtype)
    normed.meta["val"] = value_of(result)
    result.replace_all_uses_with(normed)
    emit.graph.erase_node(result)
    emit.graph.erase_node(norm)
    return int(start + value.shape[1])


def _row(table: Any, index: int, start: int, channels: int, axes: int) -> Any:
    return table[(index, slice(start, start + channels), *[None] * (axes - 2))]
