"""ATen's pointwise operators as steps of an epilogue, in whole or as Inductor decomposes them."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch.fx import Node, map_arg

from portable_gemm.description.expression import OPERATIONS
from portable_gemm.description.tracing import Value, activate, epilogue
from portable_gemm.errors import Error
from portable_gemm.frameworks.torch.graphs.nodes import CASTS, aten, packet_of, value_of


def _cast(x: Any, dtype: Any = None) -> Any:
    """The epilogue keeps its own type. A comparison that was cast no longer adds as `or`."""
    return x * 1.0 if isinstance(x, Value) and x.is_flag else x


def _scaled(x: Any, alpha: Any) -> Any:
    return x if alpha == 1 else x * alpha


def _clamp(x: Any, low: Any = None, high: Any = None) -> Any:
    return activate(x, "relu6") if _are(low, 0) and _are(high, 6) else np.clip(x, low, high)


def _are(given: Any, number: int) -> bool:
    return isinstance(given, (int, float)) and given == number


# These are analytic, so two functions made of them that agree at many points are one function.
_SMOOTH: dict[Any, Callable[..., Any]] = {
    **{cast.overloadpacket: _cast for cast in CASTS},
    aten.add: lambda x, y, *, alpha=1: x + _scaled(y, alpha),
    aten.sub: lambda x, y, *, alpha=1: x - _scaled(y, alpha),
    aten.rsub: lambda x, y, *, alpha=1: y - _scaled(x, alpha),
    aten.mul: lambda x, y: x * y,
    aten.div: lambda x, y: x / y,
    aten.neg: lambda x: -x,
    aten.reciprocal: lambda x: 1 / x,
    aten.pow: lambda x, power: x**power,
    aten.exp: np.exp,
    aten.tanh: np.tanh,
    aten.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    aten.erf: lambda x: np.vectorize(math.erf)(x),  # An epilogue has it only within GELU.
}
_COMPARISONS = {
    aten.lt: np.less,
    aten.le: np.less_equal,
    aten.gt: np.greater,
    aten.ge: np.greater_equal,
    aten.eq: np.equal,
    aten.ne: np.not_equal,
}
_RULES: dict[Any, Callable[..., Any]] = {
    **_SMOOTH,
    **_COMPARISONS,
    aten.clone: lambda x: x,  # Dropout in eval mode is traced as a copy.
    aten.abs: np.abs,
    aten.log: np.log,
    aten.sqrt: np.sqrt,
    aten.rsqrt: lambda x: 1 / np.sqrt(x),
    aten.round: np.rint,
    aten.maximum: np.maximum,
    aten.minimum: np.minimum,
    aten.clamp_min: np.maximum,
    aten.clamp_max: np.minimum,
    aten.clamp: _clamp,
    aten.hardtanh: lambda x, low=-1, high=1: _clamp(x, low, high),
    aten.where: np.where,
    aten.masked_fill: lambda x, mask, value: np.where(mask, value, x),
    aten.relu: lambda x: activate(x, "relu"),
    aten.silu: lambda x: activate(x, "silu"),
    aten.gelu: lambda x, approximate="none": activate(
        x, "gelu" + "_tanh" * (approximate == "tanh")
    ),
    aten.leaky_relu: lambda x, slope=0.01: np.where(x > 0, x, x * slope),
    aten.hardsigmoid: lambda x: activate(x + 3, "relu6") / 6,
    aten.hardswish: lambda x: x * activate(x + 3, "relu6") / 6,
    aten.threshold_backward: lambda gradient, x, limit: np.where(x <= limit, 0, gradient),
}
_POINTS = np.outer([-1, 1], [*np.geomspace(0.01, 10, 32), 1e2, 1e4]).ravel()
_SPELT_OUT = ("gelu", "gelu_tanh", "silu")
_MOST_STEPS = 16  # Of an activation that is spelt out.


def evaluate(node: Node, known: Mapping[Node, Any]) -> Any:
    """On an epilogue's values or NumPy's arrays."""
    given, named = map_arg((node.args, node.kwargs), known.__getitem__)
    return _RULES[packet_of(node)](*given, **named)


def is_expressible(node: Node, types: Collection[Any]) -> bool:
    """`types` are those that its value may have, unless it is a comparison."""
    packet, sources = packet_of(node), node.all_input_nodes
    if packet not in _RULES or any(value_of(x) is None for x in (node, *sources)):
        return False
    if packet not in _COMPARISONS and value_of(node).dtype not in types:
        return False
    try:
        trial = epilogue(lambda *values: evaluate(node, dict(zip(sources, values, strict=True))))
        trial.expression(len(sources) - 1)
    except Error:  # As for a rounding mode, or a fraction of a power.
        return False
    return True


class Activation(NamedTuple):
    name: str
    source: Node
    end: Node
    inner: list[Node]  # The nodes between, which nothing else uses.


def find_activation(source: Node, types: Collection[Any]) -> Activation | None:
    """One that is spelt out in steps, in any way. It is known by its values."""
    known, waiting = {source: _POINTS}, [*source.users]
    while waiting and len(known) <= _MOST_STEPS:
        waiting.remove(node := min(waiting))
        if node in known or (values := _values_at_points(node, known, types)) is None:
            continue
        known[node] = values
        waiting += node.users
        for name in _SPELT_OUT:
            if np.allclose(values, OPERATIONS[name].in_numpy(_POINTS), rtol=1e-6, atol=1e-7):
                inner = _ancestors(node, source)
                is_private = all(user is node or user in inner for x in inner for user in x.users)
                return Activation(name, source, node, [*inner]) if is_private else None
    return None


def _values_at_points(node: Node, known: Mapping[Node, Any], types: Collection[Any]) -> Any:
    if packet_of(node) not in _SMOOTH or not set(node.all_input_nodes) <= known.keys():
        return None
    try:
        with np.errstate(all="ignore"):
            return evaluate(node, known) if value_of(node).dtype in types else None
    except TypeError:
        return None


def _ancestors(node: Node, source: Node) -> set[Node]:
    parents = set(node.all_input_nodes) - {source}
    return parents.union(*(_ancestors(parent, source) for parent in parents))
