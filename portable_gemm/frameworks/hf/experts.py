"""The experts' implementation that transformers knows as `portable_gemm`, and quantised experts."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from portable_gemm.arrays.quantised import Quantized, dequantize
from portable_gemm.description.tracing import Epilogue, activate, epilogue
from portable_gemm.errors import UnsupportedError
from portable_gemm.frameworks.hf.counting import counted
from portable_gemm.frameworks.hf.holder import Holder
from portable_gemm.frameworks.products import MOE, Product
from portable_gemm.frameworks.torch import overrides
from portable_gemm.frameworks.torch.scopes import in_force
from portable_gemm.ops.experts import moe
from portable_gemm.ops.pytorch.slopes import Slopes
from portable_gemm.planning.select import SlowPathWarning

try:
    from transformers.integrations import moe as theirs
except ImportError:  # Before version 5, a model's experts are plain linear layers.
    theirs = None

Tensor = Any
NAME = "portable_gemm"
_LABEL = "portable_gemm.moe"


def _gated(activation: str) -> Epilogue:
    return epilogue(lambda gate, up: activate(gate, activation) * up)


# By the name of the activation. They are made beforehand, since Dynamo could not.
_GATES = {
    **dict.fromkeys(("SiLU", "SiLUActivation", "silu"), _gated("silu")),
    **dict.fromkeys(("GELUTanh", "PytorchGELUTanh", "NewGELUActivation"), _gated("gelu_tanh")),
    "GELUActivation": _gated("gelu"),
    "ReLU": _gated("relu"),
}
_CLAMPED: dict[tuple[float, float], Epilogue] = {}


def _clamped(alpha: float, limit: float) -> Epilogue:
    """gpt-oss's."""

    def gated(gate: Any, up: Any) -> Any:
        gate = np.minimum(gate, limit)
        return (np.clip(up, -limit, limit) + 1) * activate(alpha * gate, "silu") * (1 / alpha)

    if (alpha, limit) not in _CLAMPED:
        _CLAMPED[alpha, limit] = epilogue(gated)
    return _CLAMPED[alpha, limit]


_clamped(1.702, 7.0)


def gate_of(module: Any) -> Epilogue | None:
    """What the module does between its products, if we know it and that is all."""
    if not getattr(module, "has_gate", True) or getattr(module, "has_post_expert_norm", False):
        return None
    owner = type(module)._apply_gate.__qualname__
    if owner == "GptOssExperts._apply_gate":
        return _clamped(module.alpha, module.limit)
    is_usual = owner == "_default_apply_gate"
    return _GATES.get(_name_of(module.act_fn)) if is_usual else None


def _name_of(activation: Any) -> str:
    return activation.__name__ if activation is F.silu else type(activation).__name__


def is_experts(module: Any) -> bool:
    return all(hasattr(module, x) for x in ("_apply_gate", "is_transposed", "down_proj"))


def register() -> None:
    if theirs and hasattr(theirs, "ALL_EXPERTS_FUNCTIONS"):
        theirs.ALL_EXPERTS_FUNCTIONS.register(NAME, forward)


def adopt(model: Any) -> None:
    """Makes the model's plain experts ours, if we know the gates of them all."""
    found = list(filter(is_experts, model.modules()))
    if found and all(map(gate_of, found)):
        model.set_experts_implementation(NAME)
        for weight in (x.gate_up_proj for x in found if _has_strided_rows(x)):
            weight.data = weight.data.mT.contiguous().mT


def _is_interleaved(module: Any) -> bool:
    return not getattr(module, "is_concatenated", not module.is_transposed)


def _has_strided_rows(module: Any) -> bool:
    """If a gate's and an up's weights take turns in memory, neither can be loaded in vectors."""
    return _is_interleaved(module) and module.gate_up_proj.stride(1 + module.is_transposed) == 1


def halves(both: Tensor, is_interleaved: bool) -> Sequence[Tensor]:
    """Along the last axis: the gate's, and the up's."""
    if both is None:
        return None, None
    return (both[..., ::2], both[..., 1::2]) if is_interleaved else both.chunk(2, -1)


def forward(module: Any, x: Tensor, experts: Tensor, weights: Tensor) -> Tensor:
    if not (gate := gate_of(module)):
        raise UnsupportedError(
            f"{type(module).__name__} has a gate that ours does not know; load the model with "
            'experts_implementation="grouped_mm", which ported() runs on our kernels'
        )
    if not torch.compiler.is_compiling() and _has_strided_rows(module):
        _warn_of_strides()
    both, down = (
        w if module.is_transposed else w.mT for w in (module.gate_up_proj, module.down_proj)
    )
    matrices = *halves(both, _is_interleaved(module)), down
    return _mixed(x, matrices, (experts, weights), _biases(module, _is_interleaved(module)), gate)


@functools.cache
def _warn_of_strides() -> None:
    warnings.warn(
        "These experts' gate and up weights take turns in memory, so they are read several times "
        "slower. portable_gemm.hf.load lays them out anew.",
        SlowPathWarning,
        stacklevel=2,
    )


def _biases(module: Any, is_interleaved: bool) -> tuple[Tensor, ...]:
    both, down = (getattr(module, f"{name}_proj_bias", None) for name in ("gate_up", "down"))
    return *halves(both, is_interleaved), down


class QuantizedExperts(torch.nn.Module):
    """In the place of a plain module, whose biases it takes over."""

    def __init__(self, plain: Any, nbytes: int) -> None:
        super().__init__()
        self.gating = (gate_of(plain),)  # On its own, PyTorch 2.11's Dynamo takes it for a method.
        self.is_interleaved = _is_interleaved(plain)
        self.gate, self.up, self.down = (
            Holder(plain.down_proj.dtype, nbytes // 3) for _ in range(3)
        )
        for name in ("gate_up_proj_bias", "down_proj_bias"):
            self.register_parameter(name, getattr(plain, name, None))

    def forward(self, x: Tensor, experts: Tensor, weights: Tensor) -> Tensor:
        matrices = [each.transposed() for each in (self.gate, self.up, self.down)]
        biases = _biases(self, self.is_interleaved)
        return _mixed(x, matrices, (experts, weights), biases, *self.gating)


def _mixed(x: Tensor, matrices: Any, routing: Any, biases: Any, gate: Any) -> Tensor:
    if torch.compiler.is_compiling() or not (scopes := in_force()):
        return moe(x, *matrices, *routing, epilogue=gate, biases=biases)
    product = Product(MOE, (x, *matrices, *routing, *biases), {"epilogue": gate.expression(0, 2)})
    if scopes[-1].choice:
        return counted(scopes, _LABEL, product, _public)
    with overrides.unseen():
        result = _on_pytorchs_kernels(product)
    for scope in scopes:
        scope.note(_LABEL, product, result, is_ours=False)
    return result


def _public(product: Product) -> Tensor:
    return moe(*product.arrays[:6], biases=product.arrays[6:], **product.settings)


def _on_pytorchs_kernels(product: Product) -> Tensor:
    """For a native run."""
    x, *matrices, experts, weights = product.arrays[:6]
    matrices = [dequantize(w).to(x.dtype) if isinstance(w, Quantized) else w for w in matrices]
    result, biases = torch.zeros_like(x, dtype=torch.float32), product.arrays[6:]

    def total(rows: Tensor, which: int, expert: int) -> Tensor:
        bias = 0 if biases[which] is None else biases[which][expert]
        return (rows @ matrices[which][expert]).float() + bias

    for expert in range(len(matrices[0])):
        tokens, slots = torch.where(experts == expert)
        totals = [total(x[tokens], which, expert) for which in (0, 1)]
        (gated,) = Slopes(product.settings["epilogue"], totals).results
        own = total(gated.to(x.dtype), 2, expert) * weights[tokens, slots, None]
        result.index_add_(0, tokens, own)
    return result.to(x.dtype)
