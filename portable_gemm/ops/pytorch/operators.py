"""Defines an operator for each Definition, with its fake and autograd rules and its transforms."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from portable_gemm.errors import ArgumentError
from portable_gemm.ops.call import SCALAR_NAMES, each_result
from portable_gemm.ops.pytorch import arguments
from portable_gemm.ops.pytorch.arguments import Arguments, as_arguments, tensor_slots, values_of
from portable_gemm.ops.pytorch.batching import batched
from portable_gemm.ops.pytorch.definitions import DEFINITIONS, GemmGrouped, Values, defined
from portable_gemm.ops.pytorch.derivatives import Derivatives
from portable_gemm.ops.pytorch.grouped import GroupedDerivatives
from portable_gemm.ops.pytorch.running import choice_for, for_backward_pass, pinned
from portable_gemm.ops.pytorch.settings import as_text

LIBRARY = torch.library.Library("portable_gemm", "FRAGMENT")


def apply(
    name: str, values: Values, settings: Mapping[str, Any], is_gradient: bool = False
) -> list[Tensor]:
    """`is_gradient` says that an operand is one, whose subnormals must not be lost."""
    return _apply(name, as_text(settings), is_gradient, values)


def _apply(name: str, settings: str, is_gradient: bool, values: Values) -> list[Tensor]:
    given = as_arguments(values, settings)
    if _is_transformed(given.tensors):
        rest = _Rest(name, given._replace(tensors=[]), is_gradient)
        return list(_Transformable.apply(rest, *given.tensors))
    return list(OPERATORS[name](*given, is_gradient))


def _is_transformed(tensors: Sequence[Tensor]) -> bool:
    """`functionalize` takes operators as they are, and no autograd.Function."""
    if any(map(torch._C._functorch.is_functionaltensor, tensors)):
        return False
    is_forward_mode = forward_ad._current_level >= 0
    return bool(is_forward_mode or torch._C._are_functorch_transforms_active())


def _run(
    name: str, tensors: Any, numbers: Any, slots: str, settings: str, *is_gradient: bool
) -> Any:
    values, choice = values_of(tensors, numbers, slots), choice_for(tensors[0])
    if any(is_gradient):
        values[:2] = for_backward_pass(choice, *values[:2])
    with torch.no_grad():
        return list(each_result(defined(name, settings).run(choice, values)))


def fake_results(name: str, tensors: Any, numbers: Any, slots: str, settings: str, *_: bool) -> Any:
    return arguments.empty_results(defined(name, settings), values_of(tensors, numbers, slots))


def _remember(ctx: Any, name: str, given: Arguments) -> list[Tensor]:
    """Gives the tensors to save. A device scalar is copied, since callers refill those."""
    values = values_of(*given[:3])
    for scalar_name, scalar in zip(SCALAR_NAMES, values[-2:], strict=True):
        if isinstance(scalar, Tensor) and scalar.requires_grad:
            raise ArgumentError(
                f"{scalar_name} needs a gradient, which gemm does not give; scale a instead"
            )
    definition = defined(name, given.settings)
    definition.bilinear(apply)  # What has no gradients is refused now.
    for part, array in definition.parts(values).items():
        if array is not None and array.requires_grad:
            raise ArgumentError(f"gemm gives no gradient for {part}; detach that tensor")
    ctx.name, ctx.given, ctx.choice = name, given._replace(tensors=[]), choice_for(values[0])
    values[-2:] = [x.clone() if isinstance(x, Tensor) else x for x in values[-2:]]
    return as_arguments(values, "").tensors


def _derivatives(ctx: Any, tensors: Sequence[Tensor]) -> Derivatives:
    values = values_of(tensors, ctx.given.numbers, ctx.given.slots)
    if isinstance(definition := defined(ctx.name, ctx.given.settings), GemmGrouped):
        return GroupedDerivatives(definition, values, apply)
    return Derivatives(definition, values, apply)


def _gradients(ctx: Any, of_results: Sequence[Tensor], needed: Sequence[bool]) -> list[Any]:
    slots = tensor_slots(ctx.given.slots)
    wanted = [slot for slot, is_needed in zip(slots, needed, strict=True) if is_needed]
    with pinned(ctx.choice):
        return [*map(_derivatives(ctx, ctx.saved_tensors).gradients(of_results, wanted).get, slots)]


def _set_up(name: str, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*_remember(ctx, name, Arguments(*inputs[:4])))


def _backward(ctx: Any, of_results: Sequence[Tensor]) -> tuple[Any, ...]:
    gradients = _gradients(ctx, of_results, ctx.needs_input_grad[0])
    # PyTorch takes an empty list for one of tensors.
    return gradients, None if ctx.given.numbers else [], None, None, None


class _Rest:
    """All of a call but its tensors. Transforms would take a tuple apart."""

    def __init__(self, name: str, given: Arguments, is_gradient: bool) -> None:
        self.name, self.given, self.is_gradient = name, given, is_gradient


class _Transformable(torch.autograd.Function):
    """The same rules once more: `torch.func` and forward mode take none from an operator."""

    @staticmethod
    def forward(rest: _Rest, *tensors: Tensor) -> Any:
        return tuple(OPERATORS[rest.name](list(tensors), *rest.given[1:], rest.is_gradient))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        rest, *tensors = inputs
        saved = _remember(ctx, rest.name, rest.given._replace(tensors=tensors))
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        ctx.results = [(result.shape, result.dtype) for result in output]
        ctx.set_materialize_grads(False)  # A tangent of zeros would cost a product.

    @staticmethod
    def backward(ctx: Any, *of_results: Any) -> Any:
        like = ctx.saved_tensors[0]
        given = [
            like.new_zeros(shape, dtype=dtype) if x is None else x
            for x, (shape, dtype) in zip(of_results, ctx.results, strict=True)
        ]
        return None, *_gradients(ctx, given, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        of_values = values_of(tangents, [None] * len(ctx.given.numbers), ctx.given.slots)
        if any(x is not None for x in of_values[-2:]):
            raise ArgumentError("alpha and beta cannot have tangents; scale a or c instead")
        for part, tangent in defined(ctx.name, ctx.given.settings).parts(of_values).items():
            if tangent is not None:
                raise ArgumentError(f"{part} cannot have a tangent")
        # PyTorch turns forward mode off here, so an outer level would take these for constants.
        with pinned(ctx.choice), forward_ad._set_fwd_grad_enabled(True):
            primals = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
            found = zip(_derivatives(ctx, primals).tangents(of_values), ctx.results, strict=True)
            return tuple(_tangent(x, primals[0], *result) for x, result in found)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[Any], rest: _Rest, *tensors: Tensor) -> Any:
        _, numbers, slots, settings = rest.given
        values = values_of(tensors, numbers, slots)
        axes = values_of(in_dims[1:], [None] * len(numbers), slots)
        again = functools.partial(_apply, rest.name, settings, rest.is_gradient)
        results = batched(defined(rest.name, settings), again, values, axes, info.batch_size)
        return tuple(results), (0,) * len(results)


def _tangent(found: Any, like: Tensor, shape: Sequence[int], dtype: Any) -> Any:
    if not (dtype.is_floating_point or dtype.is_complex):
        return None
    zeros = like.new_zeros(shape, dtype=dtype)
    return zeros if found is None else zeros + found.to(dtype)


def _define(name: str) -> Any:
    LIBRARY.define(f"{name}({arguments.SCHEMA}, bool is_gradient) -> Tensor[]")
    LIBRARY.impl(name, functools.partial(_run, name), "CompositeExplicitAutograd")
    operator = getattr(torch.ops.portable_gemm, name).default
    torch.library.register_fake(operator, functools.partial(fake_results, name), lib=LIBRARY)
    set_up = functools.partial(_set_up, name)
    torch.library.register_autograd(operator, _backward, setup_context=set_up, lib=LIBRARY)
    return operator


OPERATORS = {name: _define(name) for name in DEFINITIONS}
