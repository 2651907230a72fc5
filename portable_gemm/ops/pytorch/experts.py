"""Takes a call of `moe` that PyTorch must see."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from portable_gemm.arrays.quantised import Quantized
from portable_gemm.errors import ArgumentTypeError
from portable_gemm.ops.grouped import gemm_grouped
from portable_gemm.ops.mixing import as_request, mix
from portable_gemm.ops.pytorch.arguments import symbolic_view
from portable_gemm.ops.pytorch.entry import autocast_first, is_seen_by_pytorch, needs_gradient
from portable_gemm.ops.pytorch.operators import apply
from portable_gemm.ops.pytorch.running import pinned
from portable_gemm.planning.experts import NAMES, Settings, sizes_of
from portable_gemm.runtime.selection import Choice


def call(choice: Choice, arrays: Sequence[Any], settings: Settings) -> Any:
    """`arrays` has a value for each of its INPUTS."""
    are_tensors = all(x is None or isinstance(x, (Tensor, Quantized)) for x in arrays)
    if not are_tensors or any(x is None for x in arrays[:6]) or type(arrays[0]) is Quantized:
        if needs_gradient(arrays):
            raise ArgumentTypeError("for moe to give gradients, all arrays must be tensors")
        return mix(choice, *as_request(arrays, settings.epilogue, settings.precision))
    arrays = autocast_first(arrays, 4)
    values, settings = as_request(arrays, settings.epilogue, settings.precision)
    if needs_gradient(values) or torch._C._are_functorch_transforms_active():
        named = zip(NAMES, values, strict=False)
        sizes_of([x if x is None else symbolic_view(name, x) for name, x in named], settings)
        return _in_steps(arrays, settings)
    if not is_seen_by_pytorch(values):
        return mix(choice, values, settings)
    with pinned(choice):
        return apply("moe", values, settings._asdict())[0]


def _in_steps(arrays: Sequence[Any], settings: Settings) -> Tensor:
    """Each has gradients, and none waits for the device. A permutation's gradient sums nothing."""
    x, gate, up, down, experts, weights, *biases = arrays
    (tokens, chosen), count = experts.shape, gate.shape[0]
    exists = (experts >= 0) & (experts < count)
    keys, order = experts.where(exists, count).flatten().sort(stable=True)
    ends = torch.searchsorted(keys, torch.arange(count, device=keys.device), right=True)
    rows = x[:, None].expand(-1, chosen, -1).flatten(0, 1)[order]
    own: dict[str, Any] = {"bias": biases[:2], "epilogue": settings.epilogue}
    gated = gemm_grouped(rows, (gate, up), ends, **own, precision=settings.precision)
    own = {"bias": biases[2], "out_dtype": torch.float32 if x.dtype == torch.float16 else None}
    results = gemm_grouped(gated, down, ends, **own, precision=settings.precision)
    results = results[order.argsort()].view(tokens, chosen, x.shape[1])
    return (results * weights.where(exists, 0).float()[..., None]).sum(1).to(x.dtype)
