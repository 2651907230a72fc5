"""Attention spelt out in PyTorch's operators, for what the fused kernel cannot do.

It holds all the scores, so its memory grows as the square of the length.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from portable_gemm.planning.attention import Settings

Tensor = Any


class Spelt(NamedTuple):
    result: Tensor
    log_sums: Tensor
    weights: Tensor


def by_formula(arrays: Sequence[Tensor], settings: Settings, dropout: float = 0) -> Spelt:
    """`arrays` are as `attention` takes them, with no pages. The scores are in at least f32."""
    q, k, v, mask, sinks, lengths, _ = arrays
    with torch.autocast(q.device.type, enabled=False):
        scores = _times(q.to(torch.promote_types(q.dtype, torch.float32)), k.mT)
        scores = _adjusted(scores * settings.scale_for(q.shape[3]), settings, mask, lengths)
        if sinks is not None:
            scores = torch.cat([scores, sinks[:, None, None].expand(*q.shape[:3], 1)], 3)
        # A query that sees no key gets zeros. With its scores left, its gradients would be NaN.
        is_blind = scores.isneginf().all(3, keepdim=True)
        scores = scores.masked_fill(is_blind, 0)
        weights = scores.softmax(3).masked_fill(is_blind, 0)[..., : k.shape[2]]
        weights = torch.dropout(weights, dropout, True) if dropout else weights
        log_sums = scores.logsumexp(3).masked_fill(is_blind[..., 0], -math.inf)
        if lengths is not None:
            beyond = torch.arange(k.shape[2], device=k.device) >= lengths[:, None]
            v = v.masked_fill(beyond[:, None, :, None], 0)
        return Spelt(_times(weights, v).to(q.dtype), log_sums, weights)


def gradients_by_formula(
    arrays: Sequence[Tensor], settings: Settings, of_results: Sequence[Tensor]
) -> list[Tensor]:
    """One for each array, or None. Unlike the kernel's, they have gradients of their own."""
    # Where one tensor is several of the arrays, each must get only its own share.
    arrays = [x if x is None else x.view_as(x) for x in arrays]
    is_wanted = [x is not None and x.requires_grad for x in arrays]
    pairs = zip(by_formula(arrays, settings), of_results, strict=False)
    results, given = zip(*[(x, y) for x, y in pairs if y is not None], strict=True)
    wanted = [x for x, is_so in zip(arrays, is_wanted, strict=True) if is_so]
    found = iter(torch.autograd.grad(results, wanted, given, create_graph=True))
    return [next(found) if is_so else None for is_so in is_wanted]


def _times(rows: Tensor, shared: Tensor) -> Tensor:
    """The heads of a group share one matrix, so their rows make one product."""
    grouped = rows.unflatten(1, (shared.shape[1], -1)).flatten(2, 3)
    return (grouped @ shared.to(rows.dtype)).view(*rows.shape[:3], shared.shape[3])


def _adjusted(scores: Tensor, settings: Settings, mask: Tensor, lengths: Tensor) -> Tensor:
    if settings.softcap:
        scores = (scores / settings.softcap).tanh() * settings.softcap
    if mask is not None:
        is_added = mask.is_floating_point()
        scores = scores + mask.to(scores.dtype) if is_added else scores.where(mask != 0, -math.inf)
    if lengths is None and not settings.causal:
        return scores
    queries, keys = (torch.arange(x, device=scores.device) for x in scores.shape[2:])
    end = len(keys) if lengths is None else lengths.clamp(0, len(keys))[:, None, None, None]
    back = end - 1 - queries.flip(0)[:, None] * settings.causal - keys
    return scores.where((back >= 0) & (back < (settings.window or len(keys))), -math.inf)
