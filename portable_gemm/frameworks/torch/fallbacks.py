"""The operators with products in them that stay with PyTorch, and how much arithmetic they do."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from portable_gemm.ops import attending


class Rule(NamedTuple):
    reason: str
    multiply_adds: Callable[[Sequence[Any], Any], int]  # From the arguments and the result.
    is_avoided: bool = False  # A strict scope keeps PyTorch from choosing it.


def _convolution(x: Any, w: Any, transposed: bool, result: Any) -> int:
    return int((x if transposed else result).numel() * math.prod(w.shape[1:]))


def _recurrent(x: Any, weights: Sequence[Any]) -> int:
    """Every step of every sequence meets each weight matrix once."""
    return int(math.prod(x.shape[:-1]) * sum(w.numel() for w in weights if w.dim() == 2))


def _matrices(first: int) -> Callable[[Sequence[Any], Any], int]:
    """For a plain product whose A is the argument at `first`."""
    return lambda given, result: int(result.numel() * given[first].shape[-1])


def _scaled(given: Sequence[Any], result: Any) -> int:
    """An element of fp4 holds two values. PyTorch 2.4 gives a second result."""
    product = result[0] if isinstance(result, tuple) else result
    return _matrices(0)(given, product) * (2 if str(given[0].dtype).endswith("_x2") else 1)


def _grouped(given: Sequence[Any], result: Any) -> int:
    """Where both operands are matrices, the groups share out k."""
    a, b = given[:2]
    return int(a.numel() * b.shape[1] if a.dim() == b.dim() == 2 else result.numel() * a.shape[-1])


def product_rule(name: str, given: Sequence[Any], refusal: str) -> Rule:
    """For an operator that has a reader."""
    if name.startswith("_scaled_mm"):
        return Rule(refusal, _scaled)
    if "grouped" in name:
        return Rule(refusal, _grouped)
    if "convolution" not in name:
        is_summed = name == "addbmm"
        count = _matrices("add" in name)
        return Rule(refusal, lambda x, result: count(x, result) * (len(x[1]) if is_summed else 1))
    return Rule(refusal, lambda x, result: _convolution(x[0], x[1], x[6], result))


_FUSED = "PyTorch's fused attention was called"
_RECURRENT = "this recurrent layer is fused, as one is that was compiled or run outside the scope"
_QUANTISED = "its weights are packed for a CPU library, in a form that we do not read"
ATTENTIONS = tuple(
    f"_scaled_dot_product_{each}"
    for each in (
        *("flash_attention", "flash_attention_for_cpu"),
        *("efficient_attention", "cudnn_attention"),
    )
)

RULES: dict[str, Rule] = {
    "convolution_backward": Rule(
        "only the plain form is supported, and only on our backends",
        lambda x, _: _convolution(x[1], x[2], x[7], x[0]) * sum(x[10][:2]),
    ),
    "mkldnn_rnn_layer": Rule(_RECURRENT, lambda x, _: _recurrent(x[0], x[1:3]), is_avoided=True),
    "mkldnn_rnn_layer_backward": Rule(_RECURRENT, lambda x, _: 2 * _recurrent(x[0], x[1:3])),
    "conv_tbc": Rule(
        "this layout of convolution is not supported",
        lambda x, result: int(result.numel() * math.prod(x[1].shape[:2])),
    ),
    "_addmm_activation": Rule("PyTorch fuses this product itself", _matrices(1), is_avoided=True),
    "_dyn_quant_matmul_4bit": Rule(_QUANTISED, _matrices(0)),
    **dict.fromkeys(
        ("_scaled_grouped_mm", "_scaled_grouped_mm_v2"),
        Rule("scaled grouped products are not supported", _grouped),
    ),
}
for _name in ("_cudnn_rnn", "miopen_rnn"):
    RULES[_name] = Rule(_RECURRENT, lambda x, _: _recurrent(x[0], x[1]), is_avoided=True)
    RULES[f"{_name}_backward"] = Rule(_RECURRENT, lambda x, _: 2 * _recurrent(x[0], x[1]))
for _name in ATTENTIONS:
    RULES[_name] = Rule(_FUSED, lambda x, _: attending.multiply_adds(*x[:3]), is_avoided=True)
    RULES[f"{_name}_backward"] = Rule(
        _FUSED, lambda x, _: attending.multiply_adds(x[1], x[2], x[3], is_backward=True)
    )
for _name in ("linear", "linear_relu", "linear_dynamic", "linear_dynamic_fp16"):
    RULES[f"quantized::{_name}"] = Rule(_QUANTISED, _matrices(0))
for _name in ("conv1d", "conv1d_relu", "conv2d.new", "conv2d_relu.new"):
    RULES[f"quantized::{_name}"] = Rule(
        _QUANTISED, lambda x, result: _convolution(x[0], x[1].unpack()[0], False, result)
    )
