"""Reads a call's arrays, and keeps the Calls that have been worked out for arrays like them."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from portable_gemm.arrays.inputs import needs_gradient
from portable_gemm.arrays.kinds import Form, kind_of_type
from portable_gemm.ops.call import SCALAR_NAMES, Call, Operation, views_of
from portable_gemm.ops.place import Place
from portable_gemm.runtime.selection import Choice, locate

MAX_TYPES = 2048
# A Call's size follows the number of its slots, and one of `gemm_array` may have thousands.
MAX_SLOTS = 1 << 15

_ABSENT, _NUMBER, _FOREIGN = (0, None), (0, (None, (), "number")), (0, (None, (), "foreign"))
Forms = tuple[Any, ...]


class _Inspectors(dict[type, Callable[[Any], tuple[int, Form | None]]]):
    def __missing__(self, value_type: Any) -> Any:
        if len(self) > MAX_TYPES:
            self.clear()
        if value_type is type(None):
            inspector: Any = lambda value: _ABSENT  # noqa: E731
        elif value_type in (int, float, complex) or issubclass(value_type, np.number):
            inspector = lambda value: _NUMBER  # noqa: E731
        else:
            kind = kind_of_type(value_type)
            inspector = kind.inspect if kind else lambda value: _FOREIGN
        self[value_type] = inspector
        return inspector


_inspectors = _Inspectors()


def inspect(values: Sequence[Any]) -> tuple[list[int], Forms]:
    """The values' addresses, and their forms."""
    if len(values) != 7:
        pointers, forms = zip(*[_inspectors[type(x)](x) for x in values], strict=True)
        return list(pointers), forms
    # One product's are written out, since the loop would cost a tenth of a small call.
    a, b, c, bias, out, alpha, beta = values
    inspectors = _inspectors
    a_at, a = inspectors[type(a)](a)
    b_at, b = inspectors[type(b)](b)
    c_at, c = _ABSENT if c is None else inspectors[type(c)](c)
    bias_at, bias = _ABSENT if bias is None else inspectors[type(bias)](bias)
    out_at, out = _ABSENT if out is None else inspectors[type(out)](out)
    alpha_at, alpha = _NUMBER if type(alpha) is int else inspectors[type(alpha)](alpha)
    beta_at, beta = _NUMBER if type(beta) is int else inspectors[type(beta)](beta)
    return [a_at, b_at, c_at, bias_at, out_at, alpha_at, beta_at], (a, b, c, bias, out, alpha, beta)


class _Calls(dict[tuple[Any, ...], Call]):
    slots = 0

    def add(self, key: tuple[Any, ...], call: Call, slots: int) -> None:
        if self.slots + slots > MAX_SLOTS:
            self.forget()
        self[key] = call
        self.slots += slots

    def forget(self) -> None:
        self.clear()
        self.slots = 0


_calls = _Calls()
forget_calls = _calls.forget  # Makes later calls choose their kernels anew.


def known_call(choice: Choice, forms: Forms, settings: Any) -> Call | None:
    """`settings` are all else that the call depends on. No two operations' may be equal."""
    try:  # Host arrays go to whichever GPU is current.
        return _calls.get((locate(choice) if forms[0][0] is None else choice, forms, settings))
    except TypeError:  # An argument is of the wrong kind, and planning the call will say which.
        return None


def remember(choice: Choice, forms: Forms, settings: Any, call: Call) -> None:
    key = locate(choice) if forms[0][0] is None else choice, forms, settings
    with contextlib.suppress(TypeError):  # A setting may be an array, which has no hash.
        _calls.add(key, call, len(forms))


def call_for(
    choice: Choice, plain: Sequence[Any], settings: Any, operation: Callable[[], Operation]
) -> tuple[Call, list[int]]:
    """The Call for these values, which is worked out if it is new, and their addresses."""
    pointers, forms = inspect(plain)
    call = known_call(choice, forms, settings)
    return call or new_call(choice, plain, forms, settings, operation()), pointers


def new_call(
    choice: Choice, plain: Sequence[Any], forms: Forms, settings: Any, operation: Operation
) -> Call:
    views = views_of(operation, plain)
    numbers = [slot for slot, view in enumerate(views) if not view and plain[slot] is not None]
    place = Place(choice, (*operation.names, *SCALAR_NAMES), plain)
    call = Call(operation, place, views, numbers).load()
    # A call that needs gradients must never be found by the quick path, which records none.
    if not needs_gradient(plain):
        remember(choice, forms, settings, call)
    return call
