"""Replaces each product of a graph, and what its kernel can take in, with our operator."""

import operator
from typing import Any

from torch._decomp import get_decompositions
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx import Graph, Node

from portable_gemm.description.expression import Expression
from portable_gemm.description.tracing import activate, epilogue
from portable_gemm.description.typing_rules import ACTIVATIONS
from portable_gemm.frameworks.torch.attention import encoder_layer
from portable_gemm.frameworks.torch.graphs import gradients, grouped, pointwise, quantised
from portable_gemm.frameworks.torch.graphs.nodes import (
    CASTS,
    Builder,
    aten,
    same_sizes,
    value_of,
)
from portable_gemm.frameworks.torch.graphs.operands import before_flattening, narrowed
from portable_gemm.frameworks.torch.graphs.operators import PRODUCT, WAS_WIDE
from portable_gemm.frameworks.torch.graphs.products import read_product, split_in_two
from portable_gemm.frameworks.torch.graphs.regions import Axes, Region, find_region
from portable_gemm.frameworks.torch.graphs.strides import Layouts, restore_strides
from portable_gemm.ops.pytorch.arguments import as_arguments
from portable_gemm.ops.pytorch.settings import as_text

# Inductor and PyTorch keep a gated linear unit whole, which would hide its pair.
DECOMPOSITIONS = get_decompositions([aten.glu]) | {gradients.BACKWARD: gradients.taken_apart}
DECOMPOSITIONS |= quantised.DECOMPOSITIONS | grouped.DECOMPOSITIONS | encoder_layer.DECOMPOSITIONS


def fuse(graph: Graph, layouts: Layouts) -> None:
    grouped.adopt_grouped(graph)
    quantised.adopt_quantised(graph, Builder(graph))
    for product in filter(None, map(read_product, list(graph.nodes))):
        split_in_two(product, Builder(graph))
    emit, traced, gone = Builder(graph), dict[Node, Any](), set[Node]()
    for node in list(graph.nodes):
        if node in gone or not node.users or not (found := read_product(node)):
            continue
        region = find_region(found)
        gone |= region.nodes
        traced |= _Kernel(region, emit, layouts).replace()
    traced |= gradients.replace_weight_gradients(graph, emit, layouts)
    restore_strides(graph, traced, emit, layouts)
    graph.lint()


class _Kernel:
    """One region's call, in the shape that the region's views give its result."""

    def __init__(self, region: Region, emit: Builder, layouts: Layouts) -> None:
        self._region, self._emit, self._layouts = region, emit, layouts
        self._first = region.products[0]
        self._axes = value_of(self._first.node).dim()
        self._is_1d = bool(self._first.window) and self._axes == 3

    def replace(self) -> dict[Node, Any]:
        """Gives each new node that stands for an old one, with the old one's traced value."""
        region, graph, traced = self._region, self._emit.graph, {}
        last, live, results = region.members[-1].node, region.live, region.results
        is_early = any(user < last for x in live for user in x.node.users.keys() - region.nodes)
        with graph.inserting_before(last):
            call = self._call()
            made = {x: self._emit(operator.getitem, call, i) for i, x in enumerate(results)}
            new_nodes = [self._as_member(made[x.origin], x.axes) for x in live]
        for member, new in zip(live, new_nodes, strict=True):
            traced[new] = value_of(member.node)
            member.node.replace_all_uses_with(new, lambda user: user not in region.nodes)
        for node in sorted(region.nodes, reverse=True):
            graph.erase_node(node)
        if is_early:
            stable_topological_sort(graph)
        return traced

    def _call(self) -> Node:
        region, first = self._region, self._first
        expression, types = self._expression(), [value_of(x).dtype for x in region.results]
        settings = _epilogue_settings(expression, types)
        if first.window:
            settings |= first.window | {"channels_last": True}
        if not region.products[1:] and (narrow := narrowed(first, self._emit)):
            first, settings = narrow, settings | WAS_WIDE
        inputs = [self._as_kernels(_source_of(node), axes) for node, axes in region.inputs]
        second = [x for each in region.products[1:] for x in (self._as_b(each.b), each.bias)]
        c = first.c and self._as_kernels(first.c, None)
        values = self._as_a(first.a), self._as_b(first.b), c, first.bias, None, *second, *inputs
        further = [None] * (len(types) - 1)
        coded = first.coded[0], *(each.coded[1] for each in region.products)
        parts = [x and self._layouts.as_scales(self._emit, x) for y in coded for x in y.parts]
        if parts:
            settings["encodings"] = [each.encoding for each in coded]
        given = as_arguments((*values, *further, *parts, *first.scalars), as_text(settings), Node)
        return self._emit(PRODUCT, first.window["form"] if first.window else "gemm", *given)

    def _expression(self) -> Expression:
        region = self._region

        def replayed(*values: Any) -> Any:
            known = dict(zip((x.node for x in region.products), values, strict=False))
            inputs = dict(zip(region.inputs, values[len(known) :], strict=True))
            for node, axes, origin, _, activation in region.members:
                if activation and activation.end is node:
                    known[node] = activate(known[activation.source], activation.name)
                elif origin in known:
                    known[node] = known[origin]
                else:
                    own = {x: value for (x, x_axes), value in inputs.items() if x_axes == axes}
                    known[node] = pointwise.evaluate(node, known | own)
            results = tuple(known[node] for node in region.results)
            return results if results[1:] else results[0]

        return epilogue(replayed).expression(len(region.inputs), len(region.products))

    def _as_a(self, node: Node) -> Node:
        if not self._first.window:
            return self._split(node)
        image = self._with_height(node)
        return self._layouts.as_image(self._emit, image) if node.op != "placeholder" else image

    def _as_b(self, node: Node) -> Node:
        return (
            self._with_height(node) if self._first.window or self._axes == 2 else self._split(node)
        )

    def _with_height(self, node: Node) -> Node:
        return self._emit(aten.unsqueeze.default, node, 2) if self._is_1d else node

    def _split(self, node: Node) -> Node:
        if not (view := self._region.split):
            return node
        # The kernel takes two batch axes with any strides, such as attention's heads have.
        batch = value_of(view).shape[:-2]
        if self._axes == 3 and len(batch) == 2 and (source := before_flattening(node, batch)):
            return source
        leading = view.args[1][: 1 - self._axes]
        return self._emit(aten.reshape.default, node, [*leading, *self._emit.sizes(node, 1)])

    def _as_kernels(self, node: Node, axes: Axes) -> Node:
        """An array that broadcasts to a member with these axes, as one for the kernel's result."""
        is_permuted = axes and list(axes) != sorted(axes)
        while (is_permuted or self._is_1d) and value_of(node).dim() < len(axes or range(3)):
            node = self._emit(aten.unsqueeze.default, node, 0)
        if axes and is_permuted:
            node = self._emit(aten.permute.default, node, [*map(axes.index, sorted(axes))])
        shape = value_of(node).shape
        if axes is None and len(shape) == self._axes and not same_sizes(shape[:1], [1]):
            node = self._split(node)
        return self._with_height(node)

    def _as_member(self, result: Node, axes: Axes) -> Node:
        if self._is_1d:
            result = self._emit(aten.squeeze.dim, result, 2)
        if axes is None and self._region.split:
            kept = self._emit.sizes(result, 1 - self._axes)
            return self._emit(aten.reshape.default, result, [-1, *kept])
        is_permuted = axes and list(axes) != sorted(axes)
        return self._emit(aten.permute.default, result, [*axes]) if axes and is_permuted else result


def _epilogue_settings(expression: Expression, types: list[Any]) -> dict[str, Any]:
    """A bare activation is given by name, and so shares its kernels with calls of `gemm`."""
    steps, (total, *others) = expression.steps, expression.arguments
    if not (others or types[1:] or steps[1:]):
        if not steps:
            return {"out_dtype": types[0]}
        if steps[0][1] in ACTIVATIONS and (steps[0][0], steps[0][2]) == (
            *expression.results,
            total,
        ):
            return {"out_dtype": types[0], "activation": steps[0][1]}
    return {"out_dtype": types, "epilogue": expression}


def _source_of(node: Node) -> Node:
    """The kernel widens an input itself."""
    if node.target not in CASTS:
        return node
    x, y = value_of(node.args[0]), value_of(node)
    is_widened = x.is_floating_point() and 2 <= x.element_size() < y.element_size()
    return node.args[0] if is_widened and x.device == y.device else node
