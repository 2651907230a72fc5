"""ONNX's Attention, from opset 23 on."""

from typing import Any

import numpy as np

from portable_gemm.frameworks.onnx.runtime import run_operator
from portable_gemm.frameworks.onnx.tensors import Array, MisfitError, Multiply, shaped
from portable_gemm.frameworks.products import ATTENTION, Product


def attention(
    multiply: Multiply,
    q: Array,
    k: Array,
    v: Array,
    mask: Any = None,
    past_k: Any = None,
    past_v: Any = None,
    lengths: Any = None,
    **given: Any,
) -> tuple[Array, Array, Array]:
    """The result, and all the keys and values."""
    has_joined_heads = q.ndim == 3
    q = _with_heads("Q", q, given.get("q_num_heads"))
    k, v = (_with_heads(name, x, given.get("kv_num_heads")) for name, x in (("K", k), ("V", v)))
    first: Any = 0  # The place among the keys of each entry's first query.
    if past_k is not None or past_v is not None:
        if past_k is None or past_v is None or lengths is not None:
            raise MisfitError("past_key and past_value go together, and not with nonpad_kv_seqlen")
        k, v, first = (
            _after("past_key", past_k, k),
            _after("past_value", past_v, v),
            past_k.shape[2],
        )
    if lengths is not None:
        first = shaped("nonpad_kv_seqlen", lengths, "this batch", q.shape[:1]) - q.shape[2]
    causal, seen = _seen(q.shape[2], k.shape[2], first, lengths, given)
    settings = {"causal": causal, "scale": given.get("scale")}
    settings["softcap"] = given["softcap"] if given.get("softcap", 0) > 0 else None
    mask = _joined(_padded(mask, k.shape[2]), seen)
    result = multiply(Product(ATTENTION, (q, k, v, mask, None, lengths, None), settings))
    if has_joined_heads:
        batch, heads, queries, width = result.shape
        result = result.swapaxes(1, 2).reshape(batch, queries, heads * width)
    return np.ascontiguousarray(result), np.ascontiguousarray(k), np.ascontiguousarray(v)


def _with_heads(name: str, x: Array, heads: int | None) -> Array:
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads or heads < 0 or x.shape[2] % heads:
        raise MisfitError(
            f"{name} has shape {x.shape}; it must have four axes, or else three and a number of "
            f"heads that divides the last, which is given as {heads}"
        )
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _after(name: str, past: Array, new: Array) -> Array:
    shaped(name, past, "these new ones", (*new.shape[:2], *past.shape[2:3], new.shape[3]))
    return np.concatenate([past, new], 2)


def _seen(queries: int, keys: int, first: Any, lengths: Any, given: Any) -> tuple[bool, Any]:
    """Whether it is causal in our sense, and a mask for what that does not say."""
    left, right = (given.get(f"{side}_window_size", -1) for side in ("left", "right"))
    right = 0 if given.get("is_causal") else right
    causal = right == 0 and (lengths is not None or first + queries == keys)
    if left < 0 and (causal or right < 0):
        return causal, None
    back = np.reshape(first, (-1, 1, 1, 1)) + np.arange(queries)[:, None] - np.arange(keys)
    return causal, ((back <= left) | (left < 0)) & ((-back <= right) | (right < 0))


def _padded(mask: Any, keys: int) -> Any:
    """A short one hides the keys past its end. One of integers is added."""
    if mask is None:
        return None
    mask = np.atleast_1d(mask.astype(np.float32) if mask.dtype.kind in "iu" else mask)
    lacking = *mask.shape[:-1], max(0, keys - mask.shape[-1])
    hidden = np.full(lacking, False if mask.dtype == bool else -np.inf, mask.dtype)
    return np.concatenate([mask, hidden], -1) if hidden.size else mask


def _joined(mask: Any, seen: Any) -> Any:
    if mask is None or seen is None:
        return seen if mask is None else mask
    try:
        return np.where(seen, mask, np.array(mask.dtype != bool and -np.inf, mask.dtype))
    except ValueError:
        raise MisfitError(f"attn_mask has shape {mask.shape}, which is not the scores'") from None


def attention_on_onnx_runtime(product: Product) -> Array:
    """In f32, and with one mask for all, which each version of ONNX Runtime reads alike."""
    (q, k, v, mask, _, lengths, _), settings = product.arrays, product.settings
    queries, keys = q.shape[2], k.shape[2]
    ends = np.reshape(keys if lengths is None else lengths, (-1, 1, 1, 1))
    seen = np.arange(keys) < ends - settings["causal"] * np.arange(queries)[::-1, None]
    mask = _joined(mask, seen)
    mask = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    given = q, k, v, np.broadcast_to(mask, (*q.shape[:3], keys))
    factors = {x: float(settings[x]) for x in ("scale", "softcap") if settings[x] is not None}
    result = run_operator("Attention", 23, *(x.astype(np.float32) for x in given), **factors)
    return np.asarray(result).astype(q.dtype)
