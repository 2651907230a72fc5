"""Finds the part of a graph that one kernel can take: a product or a pair, and what follows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from portable_gemm.frameworks.torch.graphs import pointwise
from portable_gemm.frameworks.torch.graphs.nodes import (
    RESHAPES,
    aten,
    packet_of,
    same_sizes,
    value_of,
)
from portable_gemm.frameworks.torch.graphs.products import GraphProduct, can_pair, read_product

LOOK_AHEAD = 200  # Nodes. It keeps the search linear in the graph's size.
MOST_INPUTS = 4  # Each takes registers from the sums.
MOST_STEPS = 48
SMALL_RESULT = 1 << 20  # Elements. A product with no more leaves a large card partly idle.
_START_A_SOFTMAX = "aten.amax", "prims.prepare_softmax_online"  # PyTorch 2.4 lacks the second.

# The axis of the kernel's result that each of a node's axes is. None is the product's own shape,
# where the kernel's result has the rows split into several axes.
Axes = tuple[int, ...] | None


class Member(NamedTuple):
    node: Node
    axes: Axes
    origin: Node  # The member that it is a view of, or itself.
    roots: frozenset[Node]  # The products that it depends on.
    activation: pointwise.Activation | None = None


class Region(NamedTuple):
    products: Sequence[GraphProduct]
    members: Sequence[Member]  # In the graph's order.
    split: Node | None  # The view that gives the shape of the kernel's result, if one does.

    @property
    def nodes(self) -> set[Node]:
        inner = (node for x in self.members if x.activation for node in x.activation.inner)
        return {*inner, *(x.node for x in self.members)}

    @property
    def live(self) -> list[Member]:
        """Those that the rest of the graph uses."""
        nodes = self.nodes
        return [x for x in self.members if not x.node.users.keys() <= nodes]

    @property
    def results(self) -> list[Node]:
        return list(dict.fromkeys(x.origin for x in self.live))

    @property
    def inputs(self) -> list[tuple[Node, Axes]]:
        nodes = self.nodes | {x.node for x in self.products}
        steps = (x for x in self.members if x.origin is x.node and x.roots != {x.node})
        found = ((each, x.axes) for x in steps for each in x.node.all_input_nodes)
        return list(dict.fromkeys(x for x in found if x[0] not in nodes))

    @property
    def is_gated(self) -> bool:
        return any(len(x.roots) > 1 for x in self.members)


def find_region(product: GraphProduct) -> Region:
    alone = _cut(_short_of_a_softmax(_Growth([product]).region()))
    assert alone
    regions = (_cut(_Growth([product, other]).region()) for other in _siblings(product))
    pairs = [pair for pair in regions if pair]
    worthwhile = [pair for pair in pairs if pair.is_gated] or (pairs if _is_small(product) else [])
    return worthwhile[0] if worthwhile else alone


def _is_small(product: GraphProduct) -> bool:
    """Two such gain from sharing a launch, as attention's keys and values do."""
    elements = value_of(product.node).numel()
    return not product.window and statically_known_true(elements <= SMALL_RESULT)


def _following(node: Node) -> Iterator[Node]:
    """Work is not moved past a change in place."""
    for _ in range(LOOK_AHEAD):
        node = node.next
        if node.op == "output" or getattr(getattr(node.target, "_schema", None), "is_mutable", 0):
            return
        yield node


def _keeps_its_place(node: Node) -> bool:
    """Random draws must stay in order, and an operator that is not PyTorch's may make some."""
    is_known = getattr(node.target, "namespace", "aten") in ("aten", "prims", "portable_gemm")
    return not is_known or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _siblings(product: GraphProduct) -> Iterator[GraphProduct]:
    alike = (read_product(x) for x in _following(product.node) if x.target is product.node.target)
    return (other for other in alike if other and can_pair(product, other))


def _short_of_a_softmax(region: Region) -> Region:
    """Inductor's softmax takes in a scale and a mask for nothing, and never writes the mask out."""
    users = (user for member in region.members for user in member.node.users)
    if not any(str(packet_of(user)) in _START_A_SOFTMAX for user in users):
        return region
    return region._replace(
        members=[x for x in region.members if x.origin is region.products[0].node]
    )


def _cut(region: Region) -> Region | None:
    """The longest start of it that writes no more than the products would have."""
    for count in range(len(region.members), 0, -1):
        part = region._replace(members=region.members[:count])
        if not {x.node for x in region.products} <= part.nodes:
            return None
        if _is_worth_writing(part):
            has_split = region.split in part.nodes
            return part if has_split else part._replace(split=None)
    return None


def _is_worth_writing(region: Region) -> bool:
    """What leaves the graph, as for the backward pass, has to be written in any case."""
    size, results = value_of(region.products[0].node).element_size(), region.results
    leaving = {x.origin for x in region.live if any(y.op == "output" for y in x.node.users)}
    inner = [x for x in results if x not in leaving]
    return (
        all(value_of(x).is_floating_point() for x in results)
        and all(value_of(x).element_size() <= size for x in inner)
        and len(inner) <= (1 if region.is_gated else len(region.products))
        and len(results) <= len(region.products) + 1
    )


class _Growth:
    """Takes in all that an epilogue could compute, whatever that would make it write."""

    def __init__(self, products: Sequence[GraphProduct]) -> None:
        self._products, self._result = products, value_of(products[0].node)
        self._types = {self._result.dtype, torch.promote_types(self._result.dtype, torch.float32)}
        self._members: dict[Node, Member] = {}
        self._ends: dict[Node, pointwise.Activation] = {}
        self._inner: set[Node] = set()  # Of those activations.
        self._dependent: set[Node] = set()  # The kernel cannot wait for these.
        self._inputs: set[Node] = set()
        self._split: Node | None = None

    def region(self) -> Region:
        first = self._products[0].node
        for node in (first, *_following(first)):
            sources = node.all_input_nodes
            if node in self._inner:
                continue
            may_join = len(self._members) < MOST_STEPS and self._dependent.isdisjoint(sources)
            if member := may_join and self._as_member(node):
                self._add(member)
            elif any(
                x in self._members or x in self._dependent or x in self._inner for x in sources
            ):
                if _keeps_its_place(node):  # It would have to wait for any later members.
                    break
                self._dependent.add(node)
        return Region(self._products, list(self._members.values()), self._split)

    def _add(self, member: Member) -> None:
        self._members[member.node] = member
        if found := pointwise.find_activation(member.node, self._types):
            self._ends[found.end] = found
            self._inner.update(found.inner)

    def _as_member(self, node: Node) -> Member | None:
        if found := self._ends.get(node):
            return self._members[found.source]._replace(node=node, origin=node, activation=found)
        sources = [self._members[x] for x in node.all_input_nodes if x in self._members]
        if any(node is each.node for each in self._products):
            return None if sources else Member(node, None, node, frozenset([node]))
        if not sources:
            return None
        if node.target in RESHAPES:
            return self._as_reshaped(node, sources[0])
        if node.target is aten.permute.default:
            return self._as_permuted(node, sources[0])
        return self._as_step(node, sources)

    def _as_reshaped(self, node: Node, source: Member) -> Member | None:
        """Only the first axis may be split: the rows of a matrix, or a batch."""
        shape, own = value_of(node).shape, self._result.shape
        if self._products[0].window or source.axes not in (None, _in_order(source.node)):
            return None
        if same_sizes(shape, own):
            return source._replace(node=node, axes=None)
        is_split = len(shape) > len(own) and same_sizes(shape[1 - len(own) :], own[1:])
        is_permuted = any(x.axes for x in self._members.values())
        if is_split and self._products[0].may_split_rows and not (self._split or is_permuted):
            self._split = node
        is_known = self._split and same_sizes(shape, value_of(self._split).shape)
        return source._replace(node=node, axes=_in_order(node)) if is_known else None

    def _as_permuted(self, node: Node, source: Member) -> Member | None:
        if source.axes is None and self._split:
            return None
        axes = source.axes or _in_order(node)
        return source._replace(node=node, axes=tuple(axes[axis] for axis in node.args[1]))

    def _as_step(self, node: Node, sources: Sequence[Member]) -> Member | None:
        inputs, axes = set(node.all_input_nodes) - self._members.keys(), sources[0].axes
        if (
            not pointwise.is_expressible(node, self._types)
            or len(inputs | self._inputs) > MOST_INPUTS
        ):
            return None
        shape = value_of(node).shape
        if not all(x.axes == axes and same_sizes(value_of(x.node).shape, shape) for x in sources):
            return None
        if not all(self._can_read(value_of(x), shape, axes) for x in inputs):
            return None
        self._inputs |= inputs
        return Member(node, axes, node, frozenset().union(*(x.roots for x in sources)))

    def _can_read(self, tensor: Any, shape: Sequence[Any], axes: Axes) -> bool:
        is_exact = tensor.dtype == torch.bool or (
            tensor.is_floating_point()
            and 2 <= tensor.element_size() <= max(4, self._result.element_size())
        )
        if not (
            is_exact and tensor.device == self._result.device and tensor.layout == torch.strided
        ):
            return False
        if not self._products[0].window:
            return True
        # A convolution's input has all of an image's pixels, or one.
        sizes = [1] * (len(shape) - tensor.dim()) + [*tensor.shape]
        pixels = [i for i, axis in enumerate(axes or range(len(shape))) if axis > 1]
        own, whole = ([each[i] for i in pixels] for each in (sizes, shape))
        return same_sizes(own, whole) or same_sizes(own, [1] * len(own))


def _in_order(node: Node) -> tuple[int, ...]:
    return tuple(range(value_of(node).dim()))
