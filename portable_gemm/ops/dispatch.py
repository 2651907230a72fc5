"""Finds the Call for given arrays, after turning any that need it into ones that a Call takes."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from portable_gemm.description.kernel import operands
from portable_gemm.ops.arrays import Signature, kind_of_type
from portable_gemm.ops.call import NAMES, OUT, Call
from portable_gemm.ops.inputs import needs_gradient, plain_array, plain_scalar, returned, view_of
from portable_gemm.ops.options import epilogue_type, parse_options
from portable_gemm.ops.packed import empty_packed
from portable_gemm.ops.shapes import result_shape
from portable_gemm.runtime.selection import Choice, locate

MAX_CALLS = 2048

_ABSENT = (0, None)
_calls: dict[tuple[Any, ...], Call] = {}


class Keywords(NamedTuple):
    """As the caller spelt them. They are parsed only when a call is new."""

    activation: Any = None
    out_dtype: Any = None
    precision: Any = None
    split_k: Any = None
    kernel: Any = None


def _inspect_absent(value: Any) -> tuple[int, None]:
    return _ABSENT


def _inspect_foreign(value: Any) -> tuple[int, Signature]:
    return 0, (None, "foreign")


@functools.lru_cache(maxsize=256)
def _inspector(value_type: type) -> Any:
    if value_type in (type(None), int, float, complex) or issubclass(value_type, np.number):
        return _inspect_absent
    kind = kind_of_type(cast(Any, value_type))
    return kind.inspect if kind else _inspect_foreign


def inspect(values: Sequence[Any]) -> tuple[tuple[int, ...], tuple[Any, ...]]:
    """The addresses and signatures of a call's values, which are in the order of NAMES."""
    pointers, signatures = zip(*[_inspector(x.__class__)(x) for x in values], strict=True)
    return pointers, signatures


def dispatch(choice: Choice, values: tuple[Any, ...], keywords: tuple[Any, ...]) -> Any:
    pointers, signatures = inspect(values)
    try:
        call = _calls.get(_key(choice, values, signatures, keywords))
    except TypeError:  # An argument is of the wrong kind, and _first_call will say which.
        call = None
    if call is None:
        return _first_call(choice, values, Keywords(*keywords))
    return call(pointers, *values[OUT:])


def _key(
    choice: Choice, values: Sequence[Any], signatures: tuple[Any, ...], keywords: tuple[Any, ...]
) -> tuple[Any, ...]:
    # Host arrays go to whichever GPU is current. A number has no signature, just as None has none.
    where = locate(choice) if signatures[0][0] is None else choice
    return where, signatures, keywords, values[2] is None, values[3] is None, values[OUT] is None


def _first_call(choice: Choice, values: tuple[Any, ...], keywords: Keywords) -> Any:
    plain = made_plain(values, keywords)
    if needs_gradient(plain):
        from portable_gemm.ops.autograd import recorded  # It imports PyTorch.

        return recorded(choice, plain, keywords)
    result = find_call(choice, plain, keywords)(inspect(plain)[0], *plain[OUT:])
    return returned(result, values[0], values[OUT])


def made_plain(values: Sequence[Any], keywords: Keywords) -> tuple[Any, ...]:
    arrays = [
        None if value is None and name not in ("a", "b") else plain_array(name, value)
        for name, value in zip(NAMES[: OUT + 1], values, strict=False)
    ]
    options = parse_options(*keywords)
    a, out = view_of("a", arrays[0]), view_of("out", arrays[OUT])
    if not out and options.kernel and (form := operands(options.kernel)[2]).interleave > 1:
        arrays[OUT] = empty_packed(arrays[0], form, result_shape(a, view_of("b", arrays[1])))
    compute = epilogue_type(options, a.type, out and out.type)
    scalars = [plain_scalar(NAMES[i], values[i], compute) for i in range(OUT + 1, len(NAMES))]
    return (*arrays, *scalars)


def find_call(choice: Choice, plain: Sequence[Any], keywords: Keywords) -> Call:
    signatures = inspect(plain)[1]
    key = _key(choice, plain, signatures, keywords)
    call = _calls.get(key)
    if call is None:
        call = Call(choice, plain, parse_options(*keywords))
        if len(_calls) >= MAX_CALLS:
            _calls.clear()
        # A call that needs gradients must never be found by the quick path, which records none.
        if not needs_gradient(plain):
            _calls[key] = call
    return call
