"""Gives the results of PyTorch's fused attention operators, and of those for their gradients.

A graph that another backend compiled holds them. It relies on the layouts that each one's fake rule
promised, and a backward pass, ours or PyTorch's, on the log-sum-exp of the scores.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensorMode, UnsupportedOperatorException

from portable_gemm.errors import NoCompilerError, UnsupportedError
from portable_gemm.frameworks.products import ATTENTION, Product
from portable_gemm.frameworks.torch.attention import running
from portable_gemm.ops.attending import GRADIENTS, RESULTS
from portable_gemm.ops.pytorch.attention_formula import by_formula
from portable_gemm.planning.attention import Settings

Tensor = Any

_FLASH = "aten::_scaled_dot_product_flash_attention"
_OPERANDS = "query", "key", "value"


class NotServedError(UnsupportedError):
    """PyTorch's kernel is to give these results. The message is a fallback's reason."""


def results_of(
    operator: Any, given: Sequence[Any], named: Mapping[str, Any], is_strict: bool
) -> tuple[Any, ...]:
    """The caller must be below autograd. If it `is_strict`, plain products may have to do."""
    schema = operator._schema.arguments
    arguments = {x.name: x.default_value for x in schema} | dict(named)
    arguments |= zip((x.name for x in schema), given, strict=False)
    arguments = {name: x.detach() if torch.is_tensor(x) else x for name, x in arguments.items()}
    product = _as_product(operator.name(), arguments)
    layouts = _promised(operator, tuple((name, _Layout.of(x)) for name, x in arguments.items()))
    if "logsumexp" in arguments:
        found = _gradients(product, next(iter(arguments.values())), arguments)
    else:
        result, log_sums = _forward(product, is_strict)
        # A query that sees no key gets a log-sum that gives it no gradient.
        found = result, _as_kept(log_sums.masked_fill(log_sums.isneginf(), 0), layouts[1])
    rest = (x.empty() if isinstance(x, _Layout) else x for x in layouts[len(found) :])
    return *(x and x.holding(y) for x, y in zip(layouts, found, strict=False)), *rest


def _as_product(name: str, named: dict[str, Any]) -> Product:
    operands, mask = [named[x] for x in _OPERANDS], named.get("attn_mask", named.get("attn_bias"))
    if named["dropout_p"] or named.get("return_debug_mask"):
        raise NotServedError(
            "this fused attention has dropout or a debug mask, which only PyTorch's kernel can "
            "draw; in a strict scope, run the model uncompiled, or without dropout"
        )
    # ROCm's kernels have not all taken that logarithm to one base.
    if torch.version.hip and operands[0].is_cuda and named.get("compute_log_sumexp", True):
        raise NotServedError(
            "this fused attention keeps sums for a backward pass, in a form that is ROCm's own; "
            "run the model uncompiled, or compile it with our backend"
        )
    if any(named.get("grad_input_mask", ())[3:]):
        raise NotServedError("its mask needs a gradient, which our fused attention does not give")
    if not (_fit_together(*operands) and (mask is None or _is_added(mask, *operands[:2]))):
        raise NotServedError("these arguments of a fused attention are not supported")
    causal, scale = named["is_causal"], named["scale"]
    if name.removesuffix("_backward") == _FLASH:  # Its last query meets the last key, as ours does.
        return Product(ATTENTION, (*operands, *[None] * 4), {"causal": causal, "scale": scale})
    return running.as_product(operands, mask, causal, scale=scale)


def _run(written: tuple[str, ...], product: Product, *further: Tensor) -> Any:
    q, _, v = product.arrays[:3]
    if reason := running.refusal(q.dtype, q.shape[3], v.shape[3]):
        raise NotServedError(reason)
    try:
        return running.run(written, *product.arrays, *further, *Settings(**product.settings))
    except (UnsupportedError, NoCompilerError) as error:
        raise NotServedError(running.cannot_run(error)) from None


def _forward(product: Product, is_strict: bool) -> Any:
    try:
        return _run(RESULTS[:2], product)
    except NotServedError as error:
        if not is_strict:
            raise
        running.warn_of_decomposing(str(error))
    return by_formula(product.arrays, Settings(**product.settings))[:2]


def _gradients(product: Product, of_result: Tensor, named: dict[str, Any]) -> Any:
    """A log-sum serves as a row's top score, against which the weights' total is 1."""
    (q, _, _, mask, *_), settings = product.arrays, Settings(**product.settings)
    if not named["logsumexp"].numel():
        raise NotServedError("the forward pass kept no sums")
    tops = named["logsumexp"].flatten(2)[..., : q.shape[2]].float()
    tops = tops / (1 if settings.scales_early(mask is not None) else settings.scale_for(q.shape[3]))
    ends = torch.stack([tops, tops.isfinite().float()], 3)
    return _run(GRADIENTS, product, named["out"], ends, of_result, None)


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


def _as_kept(log_sums: Tensor, layout: "_Layout") -> Tensor:
    """The operator may keep none, give it a further axis, or pad its rows with infinity."""
    if (kept := layout.empty()).numel():
        kept.fill_(math.inf).flatten(2)[..., : log_sums.shape[2]] = log_sums
    return kept


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    device: Any

    @staticmethod
    def of(x: Any) -> Any:
        """Anything but a tensor stays as it is, but for a list, which has no hash."""
        if isinstance(x, list):
            return tuple(x)
        return _Layout(x.shape, x.stride(), x.dtype, x.device) if torch.is_tensor(x) else x

    def empty(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)

    def holding(self, values: Tensor) -> Tensor:
        return values if _Layout.of(values) == self else self.empty().copy_(values)


@functools.lru_cache(maxsize=256)
def _promised(operator: Any, arguments: tuple[tuple[str, Any], ...]) -> tuple[Any, ...]:
    """The results' layouts differ between PyTorch's versions, so its own rule is asked."""
    with FakeTensorMode(allow_fallback_kernels=False):
        fakes = {name: x.empty() if isinstance(x, _Layout) else x for name, x in arguments}
        try:
            return tuple(map(_Layout.of, operator(**fakes)))
        except UnsupportedOperatorException:
            raise NotServedError("PyTorch does not describe this attention's results") from None
