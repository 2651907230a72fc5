"""Takes apart the one operator that Dynamo records for a `TransformerEncoderLayer` in eval mode."""

from typing import Any

import torch
from torch.nn import functional

from portable_gemm.frameworks.torch.attention import running

Tensor = Any
_FOR_PADDING = 1  # The type of a mask that has a row of keys for each entry of the batch.


def _taken_apart(x: Tensor, width: int, heads: int, *given: Any) -> Any:
    qkv, out, (uses_gelu, norms_first, eps) = given[:2], given[2:4], given[4:7]
    first_norm, second_norm, up, down = (given[i : i + 2] for i in range(7, 15, 2))
    mask, mask_type = (*given[15:], None, None)[:2]
    if x.is_nested or running.refusal(x.dtype, width // heads):
        return NotImplemented
    if mask is not None:  # The operator hides a key for any value but zero.
        mask = (mask[:, None, None] if mask_type == _FOR_PADDING else mask) == 0

    def attended(x: Tensor) -> Tensor:
        operands = functional.linear(x, *qkv).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        with torch._C._AutoDispatchBelowAutograd():
            mixed = running.attend(running.as_product(operands.unbind(), mask, causal=False))
        return functional.linear(mixed.transpose(1, 2).flatten(2), *out)

    def fed(x: Tensor) -> Tensor:
        activate = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activate(functional.linear(x, *up)), *down)

    for step, norm in ((attended, first_norm), (fed, second_norm)):
        if norms_first:
            x = x + step(functional.layer_norm(x, [width], *norm, eps))
        else:
            x = functional.layer_norm(x + step(x), [width], *norm, eps)
    return x.contiguous()


DECOMPOSITIONS = {torch.ops.aten._transformer_encoder_layer_fwd.default: _taken_apart}
