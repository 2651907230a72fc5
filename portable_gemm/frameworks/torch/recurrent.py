"""LSTM, GRU and plain recurrent layers as products: one for all steps' inputs, then one a step.

Every input is taken as a packed one: a row for each step of each sequence, in the order of steps,
where a step may have fewer sequences than the one before it.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.functional import linear

from portable_gemm.frameworks.scope import Scope
from portable_gemm.frameworks.torch.stand_ins import StandIn

Tensor = Any
State = tuple[Tensor, ...]  # The hidden state, and then an LSTM's cell state.


class _Weights(NamedTuple):
    """Of one direction of one layer."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor
    hidden_bias: Tensor
    projection: Tensor


class _Cell(NamedTuple):
    gates: int
    step: Callable[[Tensor, State, _Weights], State]  # Its first is the input's share of the gates.
    joins_biases: bool = True  # Whether that share may hold the hidden state's bias too.


def _lstm_step(share: Tensor, state: State, weights: _Weights) -> State:
    gates = torch.addmm(share, state[0], weights.hidden.T)
    admit, keep, _, show = gates.sigmoid().chunk(4, 1)
    memory = torch.addcmul(keep * state[1], admit, gates.chunk(4, 1)[2].tanh())
    hidden = show * memory.tanh()
    return hidden if weights.projection is None else linear(hidden, weights.projection), memory


def _gru_step(share: Tensor, state: State, weights: _Weights) -> State:
    sizes = 2 * state[0].shape[1], state[0].shape[1]
    gates, news = share.split(sizes, 1)
    own_gates, own_news = linear(state[0], weights.hidden, weights.hidden_bias).split(sizes, 1)
    reset, keep = (gates + own_gates).sigmoid().chunk(2, 1)
    candidate = torch.addcmul(news, reset, own_news).tanh()
    return (torch.addcmul(candidate, keep, state[0] - candidate),)


def _plain_step(activation: Any, share: Tensor, state: State, weights: _Weights) -> State:
    return (activation(torch.addmm(share, state[0], weights.hidden.T)),)


_LSTM = _Cell(4, _lstm_step)
_CELLS = {
    "lstm": _LSTM,
    "gru": _Cell(3, _gru_step, joins_biases=False),  # Its reset gate scales the hidden bias.
    "rnn_tanh": _Cell(1, functools.partial(_plain_step, torch.tanh)),
    "rnn_relu": _Cell(1, functools.partial(_plain_step, torch.relu)),
}


class _Stack(NamedTuple):
    """The operators' arguments after the input, in their order."""

    initial: State  # Each part has an item for each direction of each layer.
    parameters: Sequence[Tensor]
    has_biases: bool
    layers: int
    dropout: float
    is_training: bool
    is_bidirectional: bool

    @staticmethod
    def of(initial: Any, *rest: Any) -> "_Stack":
        return _Stack((initial,) if isinstance(initial, torch.Tensor) else tuple(initial), *rest)

    @property
    def directions(self) -> int:
        return 1 + self.is_bidirectional

    @property
    def is_projected(self) -> bool:
        return bool(self.initial[0].shape[-1] != self.initial[-1].shape[-1])

    def weights(self, index: int) -> _Weights:
        count = 2 + 2 * self.has_biases + self.is_projected
        own = self.parameters[index * count : (index + 1) * count]
        first, second = own[2:4] if self.has_biases else (None, None)
        return _Weights(own[0], own[1], first, second, own[-1] if self.is_projected else None)


def _padded(cell: _Cell, x: Tensor, *rest: Any) -> tuple[Tensor, ...] | None:
    stack, is_batch_first = _Stack.of(*rest[:-1]), rest[-1]
    if x.is_nested or x.layout != torch.strided or x.dim() != 3:
        return None
    x = x.transpose(0, 1) if is_batch_first else x
    rows, sizes = x.flatten(0, 1), [x.shape[1]] * x.shape[0]
    if not _is_ordinary(cell, rows, sizes, stack):
        return None
    # On the CPU, PyTorch casts only what it would fuse. The rest follow autocast's usual rules.
    if x.is_cuda or (cell is _LSTM and not stack.is_projected):
        rows, stack = _autocast(rows, stack)
    output, *final = _run(cell, rows, sizes, stack)
    output = output.unflatten(0, x.shape[:2])
    return output.transpose(0, 1) if is_batch_first else output, *final


def _packed(cell: _Cell, rows: Tensor, counts: Tensor, *rest: Any) -> tuple[Tensor, ...] | None:
    is_readable = type(counts) is torch.Tensor and counts.is_cpu  # A tracer's has no values.
    if not is_readable or (counts.dim(), counts.dtype) != (1, torch.int64):
        return None
    stack, sizes = _Stack.of(*rest), counts.tolist()
    if not _is_ordinary(cell, rows, sizes, stack):
        return None
    if rows.is_cuda:
        rows, stack = _autocast(rows, stack)
    return _run(cell, rows, sizes, stack)


def _is_ordinary(cell: _Cell, rows: Tensor, sizes: list[int], stack: _Stack) -> bool:
    """The rest are left to PyTorch's own checks."""
    tensors = rows, *stack.initial, *stack.parameters
    return (
        (rows.is_cuda or rows.is_cpu)
        and all(x.device == rows.device and x.is_floating_point() for x in tensors)
        and len({_computed_type(x) for x in tensors}) == 1
        and (rows.dim(), len(stack.initial)) == (2, 2 if cell is _LSTM else 1)
        and all(x.dim() == 3 for x in stack.initial)
        and bool(sizes and stack.layers > 0 and 0 <= stack.dropout <= 1)
        and sum(sizes) == rows.shape[0]
        and all(earlier >= later >= 0 for earlier, later in itertools.pairwise(sizes))
        and all(x.shape[:2] == (stack.layers * stack.directions, sizes[0]) for x in stack.initial)
        and [x.shape for x in stack.parameters] == _parameter_shapes(cell, rows.shape[1], stack)
    )


def _parameter_shapes(cell: _Cell, inputs: int, stack: _Stack) -> list[tuple[int, ...]]:
    outputs, width = stack.initial[0].shape[2], stack.initial[-1].shape[2]
    gates, shapes = cell.gates * width, list[tuple[int, ...]]()
    others = [(gates,)] * 2 * stack.has_biases + [(outputs, width)] * stack.is_projected
    for depth in (inputs, *[outputs * stack.directions] * (stack.layers - 1)):
        shapes += [(gates, depth), (gates, outputs), *others] * stack.directions
    return shapes


def _computed_type(x: Tensor) -> Any:
    is_cast = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
    return torch.get_autocast_dtype(x.device.type) if is_cast else x.dtype


def _autocast(rows: Tensor, stack: _Stack) -> tuple[Tensor, _Stack]:
    """Under autocast, a fused layer has its states in the narrow type too."""
    dtype = _computed_type(rows)
    initial, parameters = (tuple(x.to(dtype) for x in each) for each in stack[:2])
    return rows.to(dtype), stack._replace(initial=initial, parameters=parameters)


def _run(cell: _Cell, rows: Tensor, sizes: list[int], stack: _Stack) -> tuple[Tensor, ...]:
    """Gives the last layer's rows, and each part of the final state."""
    finals = []
    for layer in range(stack.layers):
        if layer and stack.is_training and stack.dropout:
            rows = torch.dropout(rows, stack.dropout, True)
        outputs = []
        for direction in range(stack.directions):
            index = layer * stack.directions + direction
            state = tuple(part[index] for part in stack.initial)
            output, final = _sweep(cell, rows, sizes, state, stack.weights(index), bool(direction))
            outputs.append(output)
            finals.append(final)
        rows = torch.cat(outputs, 1) if stack.is_bidirectional else outputs[0]
    return rows, *(torch.stack(parts) for parts in zip(*finals, strict=True))


def _sweep(
    cell: _Cell, rows: Tensor, sizes: list[int], state: State, weights: _Weights, is_reversed: bool
) -> tuple[Tensor, State]:
    bias, order = weights.input_bias, -1 if is_reversed else 1
    if cell.joins_biases and bias is not None:
        bias = bias + weights.hidden_bias
    outputs = []
    for share in linear(rows, weights.input, bias).split(sizes)[::order]:
        state, output = _advanced(cell, share, state, weights)
        outputs.append(output)
    return torch.cat(outputs[::order]), state


def _advanced(cell: _Cell, share: Tensor, state: State, weights: _Weights) -> tuple[State, Tensor]:
    """The sequences that have ended, or in reverse have not begun, keep their state."""
    if (count := share.shape[0]) == state[0].shape[0]:
        return (new := cell.step(share, state, weights)), new[0]
    new = cell.step(share, tuple(part[:count] for part in state), weights)
    return tuple(torch.cat([x, old[count:]]) for x, old in zip(new, state, strict=True)), new[0]


def _serves(scope: Scope | None) -> bool:
    """One that only watches PyTorch decomposes if it is strict, so that its record is whole."""
    return scope is not None and (scope.choice is not None or scope.strict)


STAND_INS = [
    StandIn(
        getattr(getattr(torch.ops.aten, name), overload),
        _serves,
        functools.partial(decompose, cell),
    )
    for name, cell in _CELLS.items()
    for overload, decompose in (("input", _padded), ("data", _packed))
]
