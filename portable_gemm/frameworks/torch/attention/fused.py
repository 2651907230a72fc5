"""Computes the results of PyTorch's fused attention operators from products.

A graph that was compiled outside a strict scope holds such an operator. It relies on the layouts
that the operator's fake rule promised, and its backward pass on the log-sum-exp of the scores.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensorMode, UnsupportedOperatorException

from portable_gemm.errors import UnsupportedError

Tensor = Any

_FLASH = "aten::_scaled_dot_product_flash_attention"


class NotDecomposedError(UnsupportedError):
    """Only PyTorch's kernel can give these results. The message is a fallback's reason."""


def decomposed(operator: Any, given: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
    """The caller must be below autograd."""
    schema = operator._schema.arguments
    arguments = {x.name: x.default_value for x in schema} | dict(named)
    arguments |= zip((x.name for x in schema), given, strict=False)
    query, key, value = (x.detach() for x in given[:3])
    mask = arguments.get("attn_mask", arguments.get("attn_bias"))
    _check(query, key, value, mask, arguments)
    layouts = _promised(operator, tuple((name, _Layout.of(x)) for name, x in arguments.items()))
    with torch.autocast(query.device.type, enabled=False):
        scores = _scores(query, key, mask, arguments["scale"])
        if arguments["is_causal"]:
            _hide_the_future(scores, ends_together=operator.name() == _FLASH)
        output, log_sum = _weighted(scores, value)
    results = [x.empty() if isinstance(x, _Layout) else x for x in layouts]
    results[0].copy_(output)
    _store_log_sum(log_sum, results[1])
    return tuple(results)


def _check(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, named: dict[str, Any]) -> None:
    if named["dropout_p"] or named.get("return_debug_mask"):
        raise NotDecomposedError(
            "this fused attention has dropout or a debug mask, which only PyTorch's kernel can "
            "draw; run the model uncompiled, or without dropout"
        )
    # ROCm's kernels have not all taken that logarithm to one base.
    if torch.version.hip and query.is_cuda and named.get("compute_log_sumexp", True):
        raise NotDecomposedError(
            "this fused attention keeps sums for a backward pass, in a form that is ROCm's own; "
            "run the model uncompiled"
        )
    if not (_fit_together(query, key, value) and (mask is None or _is_added(mask, query, key))):
        raise NotDecomposedError("these arguments of a fused attention are not supported")


def _fit_together(query: Tensor, key: Tensor, value: Tensor) -> bool:
    forms = {(x.dim(), x.dtype, x.device, x.shape[:1]) for x in (query, key, value)}
    return bool(
        len(forms) == 1
        and query.dim() == 4
        and query.is_floating_point()
        and key.numel()
        and key.shape[:3] == value.shape[:3]
        and key.shape[3] == query.shape[3]
        and query.shape[1] % key.shape[1] == 0
    )


def _is_added(mask: Tensor, query: Tensor, key: Tensor) -> bool:
    sizes = zip(mask.shape[::-1], (key.shape[2], *query.shape[2::-1]), strict=False)
    is_alike = mask.device == query.device and mask.dtype in (query.dtype, torch.float32)
    return is_alike and mask.dim() in (2, 4) and all(own in (1, full) for own, full in sizes)


def _times(rows: Tensor, shared: Tensor) -> Tensor:
    """The heads of a group share one matrix, so their rows make one product."""
    grouped = rows.unflatten(1, (shared.shape[1], -1)).flatten(2, 3)
    return (grouped @ shared.to(rows.dtype)).view(*rows.shape[:3], shared.shape[3])


def _scores(query: Tensor, key: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """In at least f32, as the fused kernels hold them."""
    scores = _times(query.to(torch.promote_types(query.dtype, torch.float32)), key.mT)
    scores *= 1 / math.sqrt(query.shape[3]) if scale is None else scale
    return scores if mask is None else scores.add_(mask.detach())


def _hide_the_future(scores: Tensor, ends_together: bool) -> None:
    """FlashAttention's last query meets the last key. The others' first meets the first."""
    queries, keys = scores.shape[2:]
    hidden = scores.new_ones((queries, keys), dtype=torch.bool)
    scores.masked_fill_(hidden.triu(1 + (keys - queries) * ends_together), -math.inf)


def _weighted(scores: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """A query that may see no key gets zeros, and a log-sum that gives it no gradient."""
    log_sum = scores.logsumexp(3)
    is_blind = log_sum == -math.inf
    weights = scores.softmax(3).masked_fill_(is_blind[..., None], 0)
    return _times(weights, value), log_sum.masked_fill_(is_blind, 0)


def _store_log_sum(log_sum: Tensor, kept: Tensor) -> None:
    """The operator may keep none, give it a further axis, or pad its rows with infinity."""
    if kept.numel():
        kept.fill_(math.inf).flatten(2)[..., : log_sum.shape[2]] = log_sum


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    device: Any

    @staticmethod
    def of(x: Any) -> Any:
        """Anything but a tensor stays as it is."""
        return _Layout(x.shape, x.stride(), x.dtype, x.device) if torch.is_tensor(x) else x

    def empty(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)


@functools.lru_cache(maxsize=256)
def _promised(operator: Any, arguments: tuple[tuple[str, Any], ...]) -> tuple[Any, ...]:
    """The results' layouts differ between PyTorch's versions, so its own rule is asked."""
    with FakeTensorMode(allow_fallback_kernels=False):
        fakes = {name: x.empty() if isinstance(x, _Layout) else x for name, x in arguments}
        try:
            return tuple(map(_Layout.of, operator(**fakes)))
        except UnsupportedOperatorException:
            raise NotDecomposedError("PyTorch does not describe this attention's results") from None
