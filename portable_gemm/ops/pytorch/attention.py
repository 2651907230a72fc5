"""Attention as an operator, with its gradients as another."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from portable_gemm.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from portable_gemm.ops.attending import (
    FOR_GRADIENTS,
    GRADIENTS,
    RESULTS,
    Attention,
    Request,
    attend,
)
from portable_gemm.ops.pytorch.arguments import empty_like_view, symbolic_view
from portable_gemm.ops.pytorch.attention_formula import gradients_by_formula
from portable_gemm.ops.pytorch.entry import autocast_first, is_seen_by_pytorch
from portable_gemm.ops.pytorch.operators import LIBRARY
from portable_gemm.ops.pytorch.running import choice_for, flushes_subnormals, pinned
from portable_gemm.planning.attention import OPERANDS, Settings
from portable_gemm.planning.attention_shapes import INPUTS
from portable_gemm.runtime.selection import Choice

_INPUTS = ", ".join(f"Tensor{'?' * (i > 2)} {name}" for i, name in enumerate(INPUTS))
_FOR_GRADIENTS = "Tensor result, Tensor ends, Tensor of_result, Tensor? of_log_sums"
_SETTINGS = "bool causal, float? scale, int? window, float? softcap"
_COUNT = len(Settings._fields)


def call(choice: Choice, arrays: Sequence[Any], request: Request) -> Any:
    """For a call that PyTorch may have to see."""
    if not all(x is None or isinstance(x, Tensor) for x in arrays) or arrays[0] is None:
        if any(getattr(x, "requires_grad", False) and torch.is_grad_enabled() for x in arrays):
            raise ArgumentTypeError("for attention to give gradients, all arrays must be tensors")
        return attend(choice, arrays, request)
    arrays = autocast_first(arrays, 3)
    if not is_seen_by_pytorch(arrays):
        return attend(choice, arrays, request)
    if torch.autograd.forward_ad._current_level >= 0:
        raise UnsupportedError("attention has no tangents, so it cannot run in forward mode")
    if any(x is not None and torch._C._functorch.is_gradtrackingtensor(x) for x in arrays):
        raise UnsupportedError("attention's gradients are not for torch.func; use torch.autograd")
    with pinned(choice):
        result, log_sums, _ = FORWARD(*arrays, *request.settings)
    return (result, log_sums) if request.written[1:] else result


def run(written: tuple[str, ...], *given: Any) -> Any:
    arrays, request = given[:-_COUNT], Request(Settings(*given[-_COUNT:]), written)
    choice = choice_for(arrays[0])
    with torch.no_grad():
        if written != GRADIENTS or not flushes_subnormals(choice, arrays[0]):
            return attend(choice, arrays, request)
        # Gradients in f16 are often subnormal, and a model that loses them does not converge.
        named = zip(INPUTS + FOR_GRADIENTS, arrays, strict=True)
        wide = [x.float() if name in OPERANDS else x for name, x in named]
        found = zip(_fake(written, *given), attend(choice, wide, request), strict=True)
        return tuple(narrow.copy_(x) for narrow, x in found)


def _fake(written: tuple[str, ...], *given: Any) -> Any:
    operation = Attention(Request(Settings(*given[-_COUNT:]), written))
    named = zip(operation.names, given[:-_COUNT], strict=False)
    views = [None if x is None else symbolic_view(name, x) for name, x in named]
    results = (operation.result_view(views, slot) for slot in operation.outputs)
    return tuple(empty_like_view(view, given[0]) for view in results)


def _set_up(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    q, _, _, mask, _, _, table = arrays = inputs[:-_COUNT]
    if mask is not None and mask.requires_grad:
        raise ArgumentError("attention gives no gradient for its mask; detach that tensor")
    if table is not None:
        raise UnsupportedError(
            "attention gives no gradients with a block_table; use torch.no_grad()"
        )
    ctx.settings, ctx.choice = inputs[-_COUNT:], choice_for(q)
    ctx.save_for_backward(*arrays, *output)
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)


def _backward(operator: Any, ctx: Any, of_result: Any, of_log_sums: Any, _: Any) -> tuple[Any, ...]:
    *arrays, result, log_sums, ends = ctx.saved_tensors
    of_result = torch.zeros_like(result) if of_result is None else of_result
    gradients: list[Any] = [None] * (len(INPUTS) + _COUNT)
    if torch.is_grad_enabled():
        given = of_result, of_log_sums
        return *gradients_by_formula(arrays, Settings(*ctx.settings), given), *[None] * _COUNT
    with pinned(ctx.choice):
        gradients[:3] = operator(*arrays, result, ends, of_result, of_log_sums, *ctx.settings)
    if (sinks := arrays[slot := INPUTS.index("sinks")]) is not None and sinks.requires_grad:
        # A sink is a score whose value is zero.
        slopes = (0 if of_log_sums is None else of_log_sums) - (result.float() * of_result).sum(3)
        weights = (sinks[:, None] - log_sums).exp().masked_fill(sinks[:, None].isneginf(), 0)
        gradients[slot] = (weights * slopes).sum((0, 2)).to(sinks.dtype)
    return tuple(gradients)


def _define(name: str, arrays: str, written: tuple[str, ...], runner: Callable[..., Any]) -> Any:
    LIBRARY.define(f"{name}({arrays}, {_SETTINGS}) -> (Tensor, Tensor, Tensor)")
    LIBRARY.impl(name, functools.partial(runner, written), "CompositeExplicitAutograd")
    operator = getattr(torch.ops.portable_gemm, name).default
    torch.library.register_fake(operator, functools.partial(_fake, written), lib=LIBRARY)
    return operator


def define(name: str, runner: Callable[..., Any]) -> Any:
    """An operator, and one for its gradients. `runner` is like `run`."""
    forward = _define(name, _INPUTS, RESULTS, runner)
    backward = _define(f"{name}_gradients", f"{_INPUTS}, {_FOR_GRADIENTS}", GRADIENTS, runner)
    differentiate = functools.partial(_backward, backward)
    torch.library.register_autograd(forward, differentiate, setup_context=_set_up, lib=LIBRARY)
    return forward


FORWARD = define("attention", run)
