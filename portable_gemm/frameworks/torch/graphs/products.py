"""Reads a graph's node as a call of `gemm` or of a convolution."""

import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from portable_gemm.description.codings import PARTS, Encoding
from portable_gemm.frameworks.torch.graphs.nodes import (
    CASTS,
    READ_MEMORY,
    RESHAPES,
    Builder,
    aten,
    only_user,
    packet_of,
    same_sizes,
    value_of,
)
from portable_gemm.frameworks.torch.graphs.operators import CODED_PRODUCT
from portable_gemm.frameworks.torch.products import convolution_settings
from portable_gemm.ops.pytorch.arguments import values_of
from portable_gemm.ops.pytorch.definitions import defined

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_PLAIN, _ADDING = (aten.mm, aten.bmm), (aten.addmm, aten.baddbmm)
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)


class Coded(NamedTuple):
    """What a quantised operand has besides its codes."""

    encoding: Encoding | None = None
    parts: tuple[Node | None, ...] = ()


class GraphProduct(NamedTuple):
    node: Node
    a: Node
    b: Node
    c: Node | None = None
    bias: Node | None = None
    scalars: tuple[Any, Any] = (1, 1)  # alpha and beta.
    window: dict[str, Any] | None = None  # A convolution's settings.
    coded: tuple[Coded, Coded] = (Coded(), Coded())  # For a and b.

    @property
    def may_split_rows(self) -> bool:
        """Scales that several rows share could not follow."""
        return self.coded[0].encoding is None


def read_product(node: Node) -> GraphProduct | None:
    if node.target is CODED_PRODUCT:
        return _read_coded(node)
    packet, result = packet_of(node), value_of(node)
    if packet not in (*_PLAIN, *_ADDING, aten.convolution) or result is None:
        return None
    tensors = [value_of(x) for x in node.all_input_nodes]
    if not all(x is not None and suits_our_kernels(x, result.device) for x in (*tensors, result)):
        return None
    if packet is aten.convolution:
        return _read_convolution(node) if len({x.dtype for x in tensors}) == 1 else None
    alpha, beta = (node.kwargs.get(name, 1) for name in ("alpha", "beta"))
    if packet in _PLAIN:
        return GraphProduct(node, *node.args[:2])
    addend, a, b = node.args[:3]
    if beta == 1 and same_sizes(value_of(addend).shape, result.shape[-1:]):
        return GraphProduct(node, a, b, None, addend, (alpha, 1))
    return GraphProduct(node, a, b, addend, None, (alpha, beta))


def suits_our_kernels(tensor: Any, device: Any) -> bool:
    is_reachable = tensor.device == device and device.type in ("cpu", "cuda")
    is_empty = any(isinstance(size, int) and size == 0 for size in tensor.shape)
    return (
        is_reachable and tensor.layout == torch.strided and tensor.dtype in FLOATS and not is_empty
    )


def _read_coded(node: Node) -> GraphProduct:
    a, b, c, bias, _, *parts, alpha, beta = values_of(*node.args[:3])
    of_a, of_b = defined("gemm", node.args[3]).options.encodings or (None, None)
    count = len(PARTS) if of_a else 0
    coded = Coded(of_a, tuple(parts[:count])), Coded(of_b, tuple(parts[count:]))
    return GraphProduct(node, a, b, c, bias, (alpha, beta), coded=coded)


def _read_convolution(node: Node) -> GraphProduct | None:
    x, w, bias, stride, padding, dilation, is_transposed, extra, groups = node.args
    axes, window = value_of(x).dim() - 2, (stride, padding, dilation, extra)
    if axes > 3:
        return None
    form, settings = convolution_settings(axes, window, is_transposed, groups)
    return GraphProduct(node, x, w, None, bias, window=settings | {"form": form})


def can_pair(first: GraphProduct, second: GraphProduct) -> bool:
    """Whether they are two products of one `a`, that one kernel can do with no copy."""
    (own_a, own_b), (other_a, other_b) = first.coded, second.coded
    arrays = zip((first.b, *own_b.parts), (second.b, *other_b.parts), strict=False)
    biases = {value_of(each.bias).dtype for each in (first, second) if each.bias}
    return (
        first.node.target is second.node.target
        and first.c is second.c is None
        and (first.scalars, first.window) == (second.scalars, second.window)
        and value_of(first.node).dtype == value_of(second.node).dtype
        and len(biases) < 2
        and (own_a, own_b.encoding) == (other_a, other_b.encoding)
        and all(x is None or _lie_alike(value_of(x), value_of(y)) for x, y in arrays)
        and _are_equal(first.a, second.a)
    )


def _lie_alike(x: Any, y: Any) -> bool:
    return x.dtype == y.dtype and same_sizes((*x.shape, *x.stride()), (*y.shape, *y.stride()))


def _are_equal(first: Any, second: Any) -> bool:
    """Each layer makes its own view of its input, and under autocast its own conversion."""
    if first is second:
        return True
    if first.target not in (*RESHAPES, *CASTS) or first.target is not second.target:
        return False
    x, y = value_of(first), value_of(second)
    is_alike = (x.dtype, x.device) == (y.dtype, y.device) and same_sizes(x.shape, y.shape)
    return is_alike and _are_equal(first.args[0], second.args[0])


def split_in_two(product: GraphProduct, emit: Builder) -> None:
    """Makes a pair of a product whose columns are only used in two halves, as gate and up are."""
    node, columns = product.node, value_of(product.node).shape[-1]
    is_plain = node.target in (aten.mm.default, aten.addmm.default) and not node.kwargs
    if not is_plain or product.c or not isinstance(columns, int):
        return
    chain = [node]
    while (step := only_user(chain[-1], (*RESHAPES, *CASTS))) and same_sizes(
        value_of(step).shape[-1:], [columns]
    ):
        chain.append(step)
    if sorted((halves := _halves(chain[-1])).values()) != [0, 1]:
        return
    with emit.graph.inserting_before(chain[-1]):
        for half, index in halves.items():
            half.replace_all_uses_with(_half_of(product, chain[1:], index, emit))
    for each in sorted({*halves, *chain[-1].users, *chain}, reverse=True):
        emit.graph.erase_node(each)


def _half_of(product: GraphProduct, steps: list[Node], index: int, emit: Builder) -> Node:
    width = value_of(product.node).shape[-1] // 2
    ends = index * width, (index + 1) * width
    *bias, b = (emit(aten.slice.Tensor, x, -1, *ends) for x in (product.bias, product.b) if x)
    half = emit(product.node.target, *bias, product.a, b)
    for step in steps:
        rest = [[*step.args[1][:-1], width]] if step.target in RESHAPES else step.args[1:]
        half = emit(step.target, half, *rest, **step.kwargs)
    return half


def _is_memory_seen(view: Node) -> bool:
    """Then it must stay a view of the whole."""
    views = (x for x in view.users if getattr(x.target, "is_view", x.target is operator.getitem))
    is_seen = any(x.op == "output" or packet_of(x) in READ_MEMORY for x in view.users)
    return is_seen or any(map(_is_memory_seen, views))


def _halves(whole: Node) -> dict[Node, int]:
    """Each node that is a half of its columns, with which one that is, if nothing else uses it."""
    *leading, columns = value_of(whole).shape
    split = only_user(whole, _SPLITS)
    halves = {}
    for user in (split or whole).users:
        if user.target is not (operator.getitem if split else aten.slice.Tensor):
            return {}
        step = 1 if split else (*user.args, 1, 1, 1, 1)[4]
        start = user.args[1] * (columns // 2) if split else (*user.args, 0, 0)[2] or 0
        is_half = columns % 2 == 0 and same_sizes(value_of(user).shape, (*leading, columns // 2))
        if not is_half or _is_memory_seen(user) or step != 1 or start not in (0, columns // 2):
            return {}
        halves[user] = start // (columns // 2)
    return halves if not split or len(split.meta["val"]) == 2 else {}
