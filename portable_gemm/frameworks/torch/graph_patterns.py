"""Finds what can be fused after a product, in a graph of ATen operators."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten
VIEWS = (aten.view.default, aten._unsafe_view.default)
VALUE = "the value that the activation is applied to"


def _times(x: Any, y: Any) -> tuple[Any, ...]:
    return aten.mul.Tensor, x, y


def _plus(x: Any, y: Any) -> tuple[Any, ...]:
    return aten.add.Tensor, x, y


_CUBIC = _plus(VALUE, _times((aten.pow.Tensor_Scalar, VALUE, 3), 0.044715))
_TANH = aten.tanh.default, _times(_CUBIC, math.sqrt(2 / math.pi))
_GATE = _plus(_TANH, 1)
# A pattern is (operator, *arguments), with a dictionary last if it has keywords.
_ACTIVATIONS: tuple[tuple[str, Any], ...] = (
    ("relu", (aten.relu.default, VALUE)),
    ("relu6", (aten.hardtanh.default, VALUE, 0, 6)),
    ("relu6", (aten.clamp.default, VALUE, 0, 6)),
    ("gelu", (aten.gelu.default, VALUE)),
    ("gelu_tanh", (aten.gelu.default, VALUE, {"approximate": "tanh"})),
    ("gelu_tanh", _times(_times(VALUE, 0.5), _GATE)),  # As GPT-2 spells it out.
    ("gelu_tanh", _times(_times(VALUE, _GATE), 0.5)),
    ("silu", (aten.silu.default, VALUE)),
    ("silu", _times(VALUE, (aten.sigmoid.default, VALUE))),
)
_DEEPEST_PATTERN = 8
_BATCH_NORMS = [
    getattr(aten, name).default
    for name in ("_native_batch_norm_legit_no_training", "_batch_norm_no_update")
    if hasattr(aten, name)
]
_LIBRARY_BATCH_NORMS = [aten.miopen_batch_norm.default, aten.cudnn_batch_norm.default]


class BatchNorm(NamedTuple):
    weight: Node | None
    bias: Node | None
    mean: Node
    variance: Node
    epsilon: float


class Found(NamedTuple):
    what: Any
    nodes: list[Node]  # Those that it replaces. The first one's value is its result.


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


def find_view(node: Node) -> Found | None:
    """One that leaves the columns as they are."""
    view = only_user(node, VIEWS)
    if view and same_sizes(value_of(view).shape[-1:], value_of(node).shape[-1:]):
        return Found(None, [view])
    return None


def find_addend(node: Node) -> Found | None:
    """A tensor of the same type that is added to the value, without broadcasting the value."""
    total = only_user(node, [aten.add.Tensor])
    if total is None or total.kwargs.get("alpha", 1) != 1:
        return None
    other = total.args[total.args[0] is node]
    own, added = value_of(node), value_of(other)
    if added is None or other is node or (added.dtype, added.device) != (own.dtype, own.device):
        return None
    return Found(other, [total]) if same_sizes(value_of(total).shape, own.shape) else None


def find_batch_norm(node: Node) -> Found | None:
    """One that uses running statistics, all of them inputs of the graph."""
    norm = only_user(node, _BATCH_NORMS + _LIBRARY_BATCH_NORMS)
    result = norm and only_user(norm, [operator.getitem])
    if not norm or not result or result.args[1] != 0 or norm.args[0] is not node:
        return None
    tensors, epsilon = norm.args[1:5], norm.args[-1]
    if norm.target in _LIBRARY_BATCH_NORMS and norm.args[5]:  # It is training.
        return None
    if any(each is not None and each.op != "placeholder" for each in tensors):
        return None
    found = BatchNorm(*tensors, epsilon)  # type: ignore[call-arg]
    return Found(found, [result, norm]) if isinstance(epsilon, float) else None


def find_activation(node: Node) -> Found | None:
    """One whose steps are all that use the value, and whose inner values nothing else uses."""
    candidates = list(node.users)
    for _ in range(_DEEPEST_PATTERN):
        for end in candidates:
            for name, pattern in _ACTIVATIONS:
                steps = _matched(end, pattern, node)
                if steps and all(set(each.users) <= set(steps) for each in (node, *steps[1:])):
                    return Found(name, steps)
        candidates = [next(iter(each.users)) for each in candidates if len(each.users) == 1]
    return None


def _matched(given: Any, pattern: Any, value: Node) -> list[Node] | None:
    """The nodes that spell the pattern out, with `given` first."""
    if pattern is VALUE:
        return [] if given is value else None
    if not isinstance(pattern, tuple):
        is_equal = isinstance(given, (int, float)) and math.isclose(given, pattern, rel_tol=1e-7)
        return [] if is_equal else None
    target, *wanted = pattern
    keywords = wanted.pop() if isinstance(wanted[-1], dict) else {}
    if not isinstance(given, Node) or (given.target, given.kwargs) != (target, keywords):
        return None
    commutes = target in (aten.mul.Tensor, aten.add.Tensor)
    for arguments in (given.args, given.args[::-1])[: 1 + commutes]:
        parts = [_matched(x, y, value) for x, y in zip(arguments, wanted, strict=False)]
        if len(arguments) == len(wanted) and None not in parts:
            return [given, *(node for part in parts for node in part or [])]
    return None
