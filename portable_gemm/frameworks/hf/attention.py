"""The attention implementation that transformers knows as `portable_gemm`."""

import contextlib
import functools
import math
import re
from typing import Any

import torch
import transformers

from portable_gemm.errors import NoCompilerError, UnsupportedError
from portable_gemm.frameworks.hf.masks import make_mask, source_of
from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.torch import overrides
from portable_gemm.frameworks.torch.attention import running
from portable_gemm.frameworks.torch.scopes import in_force
from portable_gemm.ops.pytorch.attention_formula import by_formula
from portable_gemm.ops.pytorch.entry import autocast_first
from portable_gemm.planning.attention import Settings

Tensor = Any
NAME = "portable_gemm"
# Some models' own kinds of attention. Passing over one of these would give a wrong result.
_FOREIGN = ("indices", "block_indices", "sinks", "head_mask", "cache")
# In a model's source: one of those, or a choice by the name of transformers' own implementation.
_NEEDS_ITS_OWN = re.compile(r'[\s(](block_indices|sinks)=|_attn_implementation\b.*"sdpa"')


def register() -> None:
    if int(transformers.__version__.partition(".")[0]) >= 5:
        transformers.AttentionInterface.register(NAME, attend)
        transformers.AttentionMaskInterface.register(NAME, make_mask)


def adopt(model: Any) -> None:
    """Makes the model's attention ours, if all its parts take any implementation."""
    parts: Any = {type(x) for x in model.modules() if isinstance(x, transformers.PreTrainedModel)}
    gives_weights = getattr(model.config, "output_attentions", False)  # Ours is not told of it.
    if parts and not gives_weights and all(map(_takes_any_implementation, parts)):
        model.set_attn_implementation(NAME)


@functools.cache
def _takes_any_implementation(kind: Any) -> bool:
    """transformers, too, tells by the source."""
    source = source_of(kind.__module__)
    calls = re.findall(r"attention_interface\($.*?^\s*\)$", source, re.MULTILINE | re.DOTALL)
    is_foreign = _NEEDS_ITS_OWN.search(source) or any("indices=" in call for call in calls)
    takes_our_masks = kind._supports_sdpa or kind._supports_flash_attn
    is_settable = getattr(kind, "_can_set_attn_implementation", bool)()
    is_known = NAME in transformers.AttentionInterface()
    return bool(is_known and calls and takes_our_masks and is_settable and not is_foreign)


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, **given: Any
) -> tuple[Tensor, Tensor]:
    """Gives (batch, length, heads, width), and the weights if they were asked for."""
    for name in _FOREIGN:
        if given.get(name) is not None:
            raise UnsupportedError(
                f"{type(module).__name__} gives its attention {name}, which ours does not take; "
                'load the model with attn_implementation="eager"'
            )
    product = _as_product(module, autocast_first([query, key, value], 3), attention_mask, given)
    (q, _, v, mask, *_), dropout = product.arrays, given.get("dropout") or 0
    reason = running.refusal(q.dtype, q.shape[3], v.shape[3], mask=mask, dropout=dropout)
    reason = "its weights were asked for" if given.get("output_attentions") else reason
    if torch.compiler.is_compiling():
        result, weights = _spelt(product, dropout) if reason else (running.attend(product), None)
    else:
        result, weights = _eagerly(product, dropout, reason or running.transformation())
    return result.transpose(1, 2).contiguous(), weights if given.get("output_attentions") else None


def _as_product(module: Any, operands: Any, mask: Tensor, given: dict[str, Any]) -> Product:
    """With no mask, a causal module lines up its first query and key, unless it has one query."""
    (q, k, v), causal = operands, given.get("is_causal")
    causal = getattr(module, "is_causal", False) if causal is None else causal
    causal = bool(causal and mask is None and q.shape[2] > 1)
    if mask is not None and mask.shape[-1] > k.shape[2]:
        mask = mask[..., : k.shape[2]]
    if (bias := given.get("position_bias")) is not None:
        is_added = mask is not None and mask.is_floating_point()
        mask = bias if mask is None else bias + mask if is_added else bias.where(mask, -math.inf)
    if q.shape[0] != k.shape[0]:  # Learnt queries serve the whole batch.
        q = q.expand(k.shape[0], -1, -1, -1)
    settings = {"scale": given.get("scaling"), "softcap": given.get("softcap") or None}
    return running.as_product((q, k, v), mask, causal, given.get("s_aux"), **settings)


def _eagerly(product: Product, dropout: float, reason: str | None) -> tuple[Tensor, Tensor]:
    is_native = (scopes := in_force()) and not scopes[-1].choice
    if not (reason or is_native):
        try:
            return running.attend(product), None
        except (UnsupportedError, NoCompilerError) as error:
            reason = running.cannot_run(error)
    if reason:
        running.warn_of_decomposing(reason)
    with contextlib.nullcontext() if reason else overrides.unseen():
        result, weights = _spelt(product, dropout)
    for scope in () if reason else scopes:
        scope.note(running.LABEL, product, result.detach(), is_ours=False)
    return result, weights


def _spelt(product: Product, dropout: float) -> tuple[Tensor, Tensor]:
    result, _, weights = by_formula(product.arrays, Settings(**product.settings), dropout)
    return result, weights.to(result.dtype)
