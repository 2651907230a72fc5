"""Takes a public function's call that PyTorch must see, and makes it one of an operator."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from portable_gemm.description.elements import parse_type
from portable_gemm.description.kernel import operands
from portable_gemm.description.typing_rules import takes_precision
from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.ops.pytorch.definitions import DEFINITIONS, Definition, Values
from portable_gemm.ops.pytorch.operators import apply
from portable_gemm.ops.pytorch.running import pinned
from portable_gemm.runtime.selection import Choice

_ACCEPTED = Tensor, numbers.Complex, torch.SymInt, torch.SymFloat, type(None)
AUTOCAST_TYPES = torch.float16, torch.bfloat16, torch.float32


def call(name: str, choice: Choice, given: Values, settings: Any, autocasts: bool) -> Any:
    """Gives the result, or a tuple of several. `settings` is the function's named tuple."""
    named = settings._asdict()
    definition = DEFINITIONS[name](**named)
    values = [*map(_plain_number, given[:-2]), *map(_plain_scalar, given[-2:])]
    if not _suits_an_operator(definition, values):
        return definition.run(choice, given)
    outs = [values[slot] for slot in definition.operation(values).outputs]
    has_outs = any(out is not None for out in outs)
    if has_outs and needs_gradient(values):
        raise ArgumentError("out= cannot record gradients; leave it out, or use torch.no_grad()")
    if autocasts and not has_outs:
        values = _autocast(definition, values)
    if not is_seen_by_pytorch(values):
        return definition.run(choice, values)
    for slot in definition.operation(values).outputs:
        values[slot] = None
    with pinned(choice):
        results = apply(name, values, _for_outs(named, outs) if has_outs else named)
    stored = [x if out is None else _stored(x, out) for x, out in zip(results, outs, strict=True)]
    return tuple(stored) if stored[1:] else stored[0]


def _plain_number(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _plain_scalar(value: Any) -> Any:
    return (
        value.item() if isinstance(value, (np.generic, np.ndarray)) and value.size == 1 else value
    )


def _suits_an_operator(definition: Definition, values: Values) -> bool:
    """Other calls go straight on, and are refused there if they need gradients."""
    kernel = definition.options.kernel
    is_packed = kernel and operands(kernel)[2].interleave > 1
    if is_packed or not all(isinstance(x, _ACCEPTED) for x in values):
        return False
    terms = definition.terms(values)
    are_tensors = all(isinstance(values[slot], Tensor) for term in terms for slot in term.slots)
    return are_tensors and isinstance(values[0], Tensor)


def is_seen_by_pytorch(values: Values) -> bool:
    return needs_gradient(values) or _is_traced_or_transformed()


def needs_gradient(values: Values) -> bool:
    tensors = [x for x in values if isinstance(x, Tensor)]
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        return True
    forward = torch.autograd.forward_ad
    return forward._current_level >= 0 and (
        _is_traced_or_transformed()
        or any(forward.unpack_dual(x).tangent is not None for x in tensors)
    )


def _is_traced_or_transformed() -> bool:
    return bool(torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active())


def _autocast(definition: Definition, values: Values) -> list[Any]:
    """A kernel, or a precision that is only for f32, has fixed the types already."""
    device, options, cast = values[0].device.type, definition.options, list(values)
    if options.kernel or device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return cast
    dtype = torch.get_autocast_dtype(device)
    if options.precision and not takes_precision(parse_type("autocast", dtype), options.precision):
        return cast
    for term in definition.terms(values):
        # The kernel adds in f32, so an addend that is f32 may stay so.
        changed = AUTOCAST_TYPES if term.slots[1:] else AUTOCAST_TYPES[:2]
        for slot in term.slots:
            cast[slot] = cast[slot].to(dtype) if cast[slot].dtype in changed else cast[slot]
    return cast


def autocast_first(arrays: Sequence[Any], count: int) -> Sequence[Any]:
    """With so many of the first cast, if autocast is on."""
    device = arrays[0].device.type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return arrays
    dtype = torch.get_autocast_dtype(device)
    cast = (
        x.to(dtype) if getattr(x, "dtype", None) in AUTOCAST_TYPES else x for x in arrays[:count]
    )
    return (*cast, *arrays[count:])


def _for_outs(settings: dict[str, Any], outs: Sequence[Any]) -> dict[str, Any]:
    """An operator makes its results itself, so it has to be told their types."""
    types = [None if out is None else out.dtype for out in outs]
    if settings.get("epilogue"):
        pairs = zip(settings["out_dtype"], types, strict=True)
        return settings | {"out_dtype": tuple(own if x is None else x for x, own in pairs)}
    if settings.get("out_dtype") is None:
        return settings | {"out_dtype": next(x for x in types if x is not None)}
    return settings


def _stored(result: Tensor, out: Tensor) -> Tensor:
    if out.dtype != result.dtype:
        raise ArgumentTypeError(f"out is {out.dtype}, but the result is {result.dtype}")
    if out.shape != result.shape:
        raise ArgumentError(
            f"out has shape {tuple(out.shape)}; the result has shape {tuple(result.shape)}"
        )
    return out.copy_(result)
