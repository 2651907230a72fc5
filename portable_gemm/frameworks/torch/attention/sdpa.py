"""Stands in for `scaled_dot_product_attention`, in a scope and while our backend traces a graph."""

import contextlib
import math
import threading
from collections.abc import Iterator
from typing import Any

import torch

from portable_gemm.errors import ArgumentError, NoCompilerError, UnsupportedError
from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.scope import Scope
from portable_gemm.frameworks.torch import overrides
from portable_gemm.frameworks.torch.attention import running
from portable_gemm.frameworks.torch.scopes import in_force
from portable_gemm.frameworks.torch.stand_ins import StandIn

Tensor = Any
_PLAIN = torch.Tensor, torch.nn.Parameter


class _ThreadState(threading.local):
    is_compiling = False


_thread = _ThreadState()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    was_compiling, _thread.is_compiling = _thread.is_compiling, True
    try:
        yield
    finally:
        _thread.is_compiling = was_compiling


class _Request:
    """One call's arguments."""

    def __init__(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor = None, *rest: Any, **named: Any
    ) -> None:
        self.operands, self.mask, self.rest, self.named = (q, k, v), mask, rest, named
        self.dropout, self.causal = (*rest, 0, 0)[:2]
        self.scope = scopes[-1] if (scopes := in_force()) else None

    def is_ordinary(self) -> bool:
        """The rest are left to PyTorch's own checks."""
        q, mask = self.operands[0], self.mask
        if mask is not None and mask.dtype not in (torch.bool, torch.float32, q.dtype):
            return False
        is_alike = all((x.dtype, x.device) == (q.dtype, q.device) for x in self.operands)
        are_dense = all(x.dim() > 1 and not x.is_nested for x in self.operands)
        return is_alike and are_dense and (q.is_cuda or q.is_cpu)

    def refusal(self) -> str | None:
        (q, _, v), others = self.operands, {"mask": self.mask, "dropout": self.dropout}
        reason = running.refusal(q.dtype, q.shape[-1], v.shape[-1], **others)
        return reason or running.transformation()

    def is_plain(self) -> bool:
        """Others are another compiler's fakes, or subclasses that know only PyTorch's operators."""
        return all(x is None or type(x) in _PLAIN for x in (*self.operands, self.mask))

    def as_product(self) -> tuple[Product, tuple[int, ...] | None]:
        """With the result's leading axes, unless they are the kernel's own."""
        (q, k, v), mask, leading = self.operands, self.mask, None
        is_usual = (
            q.dim() == k.dim() == 4 and q.shape[0] == k.shape[0] and k.shape[:-1] == v.shape[:-1]
        )
        is_grouped = self.named.get("enable_gqa", False)
        if not (is_usual and (is_grouped or q.shape[1] == k.shape[1])):
            leading, (q, k, v, mask) = _with_four_axes(q, k, v, mask, is_grouped)
        scale = self.named.get("scale")
        return running.as_product((q, k, v), mask, bool(self.causal), scale=scale), leading

    def fused(self) -> Tensor:
        product, leading = self.as_product()
        result = running.attend(product)
        return result if leading is None else result.reshape(*leading, *result.shape[2:])

    def native(self) -> Tensor:
        return STAND_IN.native(*self.operands, self.mask, *self.rest, **self.named)

    def decomposed(self) -> Tensor:
        mask = self.mask
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.zeros_like(mask, dtype=self.operands[0].dtype).masked_fill(
                ~mask, -math.inf
            )
        math_form = torch.ops.aten._scaled_dot_product_attention_math
        return math_form(*self.operands, mask, *self.rest, **self.named)[0]

    def watched(self) -> Tensor:
        """For the native backend: as one product, so that its record matches one of ours."""
        with overrides.unseen():
            result = self.native()
        product, _ = self.as_product()
        in_four_axes = result.detach().reshape(*product.arrays[0].shape[:3], result.shape[-1])
        for scope in in_force():
            scope.note(running.LABEL, product, in_four_axes, is_ours=False)
        return result

    def unfused(self, scope: Scope | None, reason: str) -> Tensor:
        """Where PyTorch picks a fused kernel, that is counted and explained as it runs."""
        if scope and scope.strict:
            result = self.decomposed()
        else:
            before = scope and scope.coverage.multiply_adds
            result = self.native()
            if not scope or scope.coverage.multiply_adds == before:
                return result
        if scope.choice:
            running.warn_of_decomposing(reason)
        return result


def _with_four_axes(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, is_grouped: bool
) -> tuple[tuple[int, ...], list[Tensor]]:
    """All axes but the last two broadcast. Those before the heads become one."""
    axes = max(x.dim() for x in (q, k, v))
    if is_grouped and min(x.dim() for x in (q, k, v)) < 3:
        raise ArgumentError("grouped heads need an axis of heads")
    q, k, v = (x[(None,) * (max(4, axes) - x.dim())] for x in (q, k, v))
    try:
        batch = torch.broadcast_shapes(*(x.shape[:-3] for x in (q, k, v)))
        key_heads = torch.broadcast_shapes(k.shape[-3:-2], v.shape[-3:-2])
        heads = q.shape[-3:-2] if is_grouped else torch.broadcast_shapes(q.shape[-3:-2], key_heads)
        arrays = [q.expand(*batch, *heads, -1, -1)]
        arrays += (x.expand(*batch, *key_heads, -1, -1) for x in (k, v))
        if mask is not None and mask.dim() > 3 and batch[1:]:
            mask = mask.expand(*batch, -1, -1, -1).flatten(0, -4)
    except RuntimeError as error:
        raise ArgumentError(str(error)) from None
    leading = (*batch, *heads)[max(4, axes) - axes :]
    return leading, [*(x.flatten(0, -4) for x in arrays), mask]


def _attend(*given: Any, **named: Any) -> Tensor:
    """Gives None to leave the call to PyTorch."""
    request = _Request(*given, **named)
    if not request.is_ordinary():
        return None
    scope, reason = request.scope, request.refusal()
    if not (reason or _thread.is_compiling or request.is_plain()):
        # PyTorch's fused operators then reach us in turn, but ROCm's cannot be ours.
        return request.decomposed() if scope and scope.strict and torch.version.hip else None
    try:
        if not reason:
            is_native = scope and not scope.choice and not _thread.is_compiling
            return request.watched() if is_native else request.fused()
    except (UnsupportedError, NoCompilerError) as error:
        reason = running.cannot_run(error)
    except ArgumentError as error:  # PyTorch has an error of its own, or can do more.
        reason = f"our fused attention does not take these arguments ({error})"
    return request.unfused(scope, reason)


STAND_IN = StandIn(
    torch.ops.aten.scaled_dot_product_attention.default,
    lambda scope: scope is not None or _thread.is_compiling,
    _attend,
)
