"""Finds the Call for given arrays, after turning any that need it into ones that a Call takes."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from portable_gemm.description.kernel import compute_type
from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.ops import dlpack
from portable_gemm.ops.arrays import Signature, kind_of, kind_of_type
from portable_gemm.ops.call import NAMES, OUT, Call, StagedCall, refuse_mixed_devices
from portable_gemm.ops.options import parse_options, result_type
from portable_gemm.runtime.selection import Choice, Location, locate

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
    out = values[OUT]
    if out is None:
        return result if kind_of(values[0]) else dlpack.like(values[0], result)
    if plain[OUT] is not out and kind_of(out):
        out[...] = result  # The kernel wrote to a plain copy.
    return out


def needs_gradient(values: Sequence[Any]) -> bool:
    return any((kind := kind_of(x)) and kind.needs_gradient(x) for x in values)


def made_plain(values: Sequence[Any], keywords: Keywords) -> tuple[Any, ...]:
    """Arrays of known kinds whose memory holds their values; scalars as numbers or on the GPU."""
    arrays = [
        None if value is None and name not in "ab" else _plain_array(name, value)
        for name, value in zip(NAMES[: OUT + 1], values, strict=False)
    ]
    a, out = _view("a", arrays[0]), _view("out", arrays[OUT])
    compute = compute_type(result_type(parse_options(*keywords), a.type, out and out.type))
    scalars = [_plain_scalar(NAMES[i], values[i], compute) for i in range(OUT + 1, len(NAMES))]
    return (*arrays, *scalars)


def _view(name: str, array: Any) -> Any:
    kind = kind_of(array)
    return kind and kind.view(name, array)


def _plain_array(name: str, array: Any) -> Any:
    array = array if kind_of(array) else dlpack.adopt(name, array)
    kind = kind_of(array)
    assert kind
    if name == "out" and not kind.is_writable(array):
        raise ArgumentError("out is read-only")
    return array if kind.is_plain(array) else kind.made_plain(array)


def _plain_scalar(name: str, value: Any, compute: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if not kind_of(value) and not hasattr(value, "__dlpack__"):
        return _as_number(name, value)
    array = _plain_array(name, value)
    kind = kind_of(array)
    assert kind
    if any(extent != 1 for extent in array.shape):
        raise ArgumentError(
            f"{name} must be one number; got an array of shape {tuple(array.shape)}"
        )
    if kind.needs_gradient(array):
        raise ArgumentError(f"{name} needs a gradient, which gemm does not give; scale a instead")
    if kind.inspect(array)[1][0] is None:
        return _as_number(name, array.item())
    if "complex" in str(array.dtype) or ("float" in str(array.dtype) and not compute.is_float):
        raise ArgumentTypeError(f"{name} is a device scalar of {array.dtype}; it must be {compute}")
    is_exact = str(array.dtype).removeprefix("torch.") == compute.array_name
    return array if is_exact else kind.converted(array, compute)


def _as_number(name: str, value: Any) -> Any:
    if type(value) in (int, float, complex):
        return value
    if hasattr(value, "__index__"):
        return value.__index__() + 0  # Adding turns a bool into an int.
    if hasattr(value, "__float__"):
        return float(value)
    raise ArgumentTypeError(f"{name} must be a number or a device scalar; got {value!r}")


def locate_values(choice: Choice, values: Sequence[Any]) -> tuple[Location, int | None]:
    signatures = inspect(values)[1]
    refuse_mixed_devices({name: s[0] for name, s in zip(NAMES, signatures, strict=True) if s})
    device = signatures[0][0]
    if device is None or not any(kind and kind.is_for_hip for kind in map(kind_of, values)):
        return locate(choice, device), device
    if choice.backend == "cuda":
        raise ArgumentError("the arrays are on an AMD or Hygon GPU, but the backend is cuda")
    return locate(
        choice._replace(backend="hip") if choice.backend == "auto" else choice, device
    ), device


def find_call(choice: Choice, plain: Sequence[Any], keywords: Keywords) -> Call:
    views = [_view(name, value) for name, value in zip(NAMES, plain, strict=True)]
    location, device = locate_values(choice, plain)
    key = _key(choice, plain, inspect(plain)[1], keywords)
    call = _calls.get(key)
    if call is None:
        reachable = device is not None or location.runtime.is_emulated
        kinds = [kind_of(value) for value in plain]
        options = parse_options(*keywords)
        call = (Call if reachable else StagedCall)(location, device, kinds, views, options)
        if len(_calls) >= MAX_CALLS:
            _calls.clear()
        # A call that needs gradients must never be found by the quick path, which records none.
        if not needs_gradient(plain):
            _calls[key] = call
    return call
