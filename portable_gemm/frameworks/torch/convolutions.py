"""Runs PyTorch's `convolution` and `convolution_backward`, by a shortcut where there is one.

Reading their arguments takes the host longer than most layers take the card.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.scope import Scope
from portable_gemm.frameworks.torch.products import Reading, read_convolution, read_gradient
from portable_gemm.ops.calls import inspect, known_call, remember

Run = Callable[[Product], tuple[Any, Product]]  # Gives the result, and the product as it ran.
_core = torch._C


def forward(given: Sequence[Any], scopes: Sequence[Scope], run: Run) -> Any:
    """None if the arguments are not for us."""
    x, w, _, _, _, _, is_transposed, *_ = given
    shortcuts = _Shortcuts("convolution", given, scopes)
    result = shortcuts.take((0, 1, 2))
    if result is not None:
        _count(scopes, x if is_transposed else result, w)
        return result
    reading = read_convolution(*_detached(given[:3]), *given[3:])
    return reading and shortcuts.make((0, 1, 2), reading, run)


def backward(given: Sequence[Any], scopes: Sequence[Scope], run: Run) -> Any:
    """The gradients of the input, the weight and the bias, or None likewise."""
    of_output, x, w, _, *window, wanted = given
    if (of_output.dtype, of_output.dim()) != (x.dtype, x.dim()) or x.is_complex():
        return None
    shortcuts, is_transposed = _Shortcuts("convolution_backward", given, scopes), window[3]
    found: list[Any] = [None, None, None]
    for index, places in enumerate(((0, 2), (0, 1) if is_transposed else (1, 0))):
        if not wanted[index]:
            continue
        found[index] = shortcuts.take(places)
        if found[index] is not None:
            _count(scopes, x if is_transposed else of_output, w)
        elif whole := read_convolution(x.detach(), w.detach(), None, *window):
            reading = read_gradient(whole, index, of_output.detach())
            found[index] = shortcuts.make(places, reading, run)
        else:
            return None
    if wanted[2]:
        found[2] = of_output.detach().sum([0, *range(2, x.dim())])
    return tuple(found)


def _detached(tensors: Sequence[Any]) -> list[Any]:
    return [x if x is None else x.detach() for x in tensors]


def _count(scopes: Sequence[Scope], output: Any, w: Any) -> None:
    for scope in scopes:
        scope.coverage.count(output.numel() * math.prod(w.shape[1:]))


class _Shortcuts:
    """For one call. `places` say which of its three tensors are the operands and any bias."""

    def __init__(self, operator: str, given: Sequence[Any], scopes: Sequence[Scope]) -> None:
        self._tensors, scope = given[:3], scopes[-1]
        self._pointers, self._forms = inspect(self._tensors)
        self._choice = None if any(each.observer for each in scopes) else scope.choice
        # The libraries that PyTorch may use decide the result's memory format.
        libraries = _core._get_cudnn_enabled(), _core._get_mkldnn_enabled()
        is_backward = _core._current_graph_task_id() != -1
        self._settings = operator, repr(given[3:]), scope.precision, is_backward, libraries

    def take(self, places: tuple[int, ...]) -> Any:
        call = self._choice and known_call(self._choice, self._forms, (self._settings, places))
        if not call:
            return None
        a, b, bias = (*(self._pointers[i] for i in places), 0)[:3]
        return call.run([a, b, 0, bias, 0, 0, 0], (1, 1))

    def make(self, places: tuple[int, ...], reading: Reading, run: Run) -> Any:
        """Takes the long way, and keeps it unless it ran on copies."""
        raw, ran = run(reading.product)
        result, tensors = reading.as_operators(raw), [x for x in self._tensors if x is not None]
        is_plain = all(not x.is_complex() and x.data_ptr() % x.element_size() == 0 for x in tensors)
        is_as_given = [x.data_ptr() for x in ran.arrays[:2]] == [
            self._pointers[i] for i in places[:2]
        ]
        if self._choice and is_plain and is_as_given and result is raw:
            remember(self._choice, self._forms, (self._settings, places), ran.planned(self._choice))
        return result
