"""Reading a graph's nodes, and adding new ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten
RESHAPES = (aten.view.default, aten._unsafe_view.default, aten.reshape.default)
# What these give depends on how their argument lies in memory.
READ_MEMORY = (aten.as_strided, aten.as_strided_scatter, aten.as_strided_copy, aten.resize)
CASTS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)


def value_of(node: Any) -> Any:
    """The fake tensor that the node gave while it was traced, if it gave one."""
    value = node.meta.get("val") if isinstance(node, Node) else None
    return value if isinstance(value, torch.Tensor) else None


def same_sizes(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Only if that is so for all values of any dynamic sizes."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(statically_known_true(x == y) for x, y in pairs)


def only_user(node: Node, targets: Sequence[Any]) -> Node | None:
    users = list(node.users)
    return users[0] if len(users) == 1 and users[0].target in targets else None


def packet_of(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


class Builder:
    """Adds nodes at the graph's point of insertion, each with its fake value."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.added: set[Node] = set()

    def __call__(self, target: Any, *given: Any, **named: Any) -> Node:
        node = self.graph.call_function(target, given, named)
        with enable_python_dispatcher():  # A fake tensor enters its own mode.
            node.meta["val"] = target(*map_arg(given, lambda each: each.meta["val"]), **named)
        self.added.add(node)
        return node

    def sizes(self, node: Node, first: int) -> list[Any]:
        """From that axis on, as a node's arguments."""
        axes = list(enumerate(value_of(node).shape))[first:]
        return [n if isinstance(n, int) else self(aten.sym_size.int, node, i) for i, n in axes]
