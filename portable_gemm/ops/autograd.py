"""Records a call for PyTorch's autograd. The backward products run on our kernels too."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from portable_gemm.errors import ArgumentError
from portable_gemm.ops.place import Place
from portable_gemm.planning.options import Keywords, parse_options
from portable_gemm.planning.problem import OUT
from portable_gemm.runtime.selection import Choice

ACTIVATIONS: dict[str, Any] = {
    "relu": functional.relu,
    "relu6": functional.relu6,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


def for_backward_pass(choice: Choice, a: Any, b: Any) -> tuple[Any, Any]:
    """Operands in bf16, where f16's subnormals would be flushed, as PyTorch has it on that card.

    Gradients in f16 are often subnormal, and a model that loses them does not converge.
    """
    if a.dtype == torch.float16 and Place(choice, "ab", (a, b)).location.target.flushes_subnormals:
        return a.bfloat16(), b.bfloat16()
    return a, b


def recorded(
    dispatch: Callable[..., Any], choice: Choice, values: tuple[Any, ...], keywords: Keywords
) -> Any:
    tensors = [x for x in values[:OUT] if x is not None]
    if values[OUT] is not None:
        raise ArgumentError("out= cannot record gradients; leave it out, or use torch.no_grad()")
    if not all(
        isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex()) for x in tensors
    ):
        raise ArgumentError("to record gradients, every array must be a floating-point tensor")
    if any(torch.autograd.forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise ArgumentError("gemm does not record forward-mode gradients")
    if keywords.kernel and any(keywords.kernel.conjugate):
        raise ArgumentError("a kernel that conjugates cannot record gradients; use Tensor.conj()")
    return _Gemm.apply(*values[:OUT], *values[OUT + 1 :], (dispatch, choice), keywords)


class _Gemm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        *tensors, alpha, beta, (dispatch, choice), keywords = arguments
        multiply = functools.partial(dispatch, choice)
        ctx.save_for_backward(*tensors)
        scalars = [x.clone() if hasattr(x, "clone") else x for x in (alpha, beta)]
        ctx.settings = *scalars, multiply, choice, parse_options(*keywords)
        return multiply((*tensors, None, alpha, beta), keywords)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        a, b, c, bias = ctx.saved_tensors
        alpha, beta, multiply, choice, options = ctx.settings
        precision = options.precision
        alpha, beta = (x.conj() if hasattr(x, "conj") else x.conjugate() for x in (alpha, beta))

        def product(x: Any, y: Any) -> Any:
            values = *for_backward_pass(choice, x, y), None, None, None, alpha, 1
            return multiply(values, Keywords(out_dtype=x.dtype, precision=precision))

        if options.activation:  # The fused kernel kept no input for it, so that is computed again.
            keywords = Keywords(out_dtype=gradient.dtype, precision=precision)
            before = multiply((a, b, c, bias, None, alpha, beta), keywords)
            for_second_derivative = torch.is_grad_enabled()
            with torch.enable_grad():
                after = ACTIVATIONS[options.activation](before.requires_grad_())
            (gradient,) = torch.autograd.grad(after, before, gradient, None, for_second_derivative)

        rows, columns, full = a, b, gradient
        if b.dim() == 1:
            columns, full = b.unsqueeze(-1), full.unsqueeze(-1)
        if a.dim() == 1:
            rows, full = a.unsqueeze(0), full.unsqueeze(-2)
        narrow = full.to(a.dtype)
        makers: tuple[Any, ...] = (
            lambda: product(narrow, columns.mH).sum_to_size(rows.shape).view_as(a),
            lambda: product(rows.mH, narrow).sum_to_size(columns.shape).view_as(b),
            lambda: (gradient.sum_to_size(c.shape) * beta).view_as(c).to(c.dtype),
            lambda: full.sum_to_size(full.shape[-1]).view_as(bias).to(bias.dtype),
        )
        wanted = zip(makers, ctx.needs_input_grad, strict=False)
        return *(make() if needed else None for make, needed in wanted), None, None, None, None
