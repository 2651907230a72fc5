"""Reads `_grouped_mm`, in its four forms, as a product."""

from collections.abc import Callable
from typing import Any

import torch

from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.frameworks.products import GROUPED, GROUPED_ALONG_K, Product
from portable_gemm.frameworks.torch.products import Reading

Tensor = Any
_FLOATS = torch.float16, torch.bfloat16, torch.float32


def _read(
    a: Tensor, b: Tensor, offs: Tensor = None, bias: Tensor = None, out_dtype: Any = None
) -> Reading | None:
    """The groups share out the rows, k or the columns, whichever has no matrix for each."""
    axes, is_usual = (a.dim(), b.dim()), bias is None and out_dtype in (None, a.dtype)
    if not (is_usual and a.dtype == b.dtype in _FLOATS and set(axes) <= {2, 3}):
        return None
    if axes == (3, 3):
        is_batch = offs is None and a.shape[0] == b.shape[0]
        product = Product("gemm", (a, b, None, None), {})
        return Reading(product, a.dtype, arranged=_in_whole_vectors) if is_batch else None
    if offs is None or offs.dtype != torch.int32:
        return None
    is_transposed = axes == (3, 2)
    operands = (b.mT, a.mT) if is_transposed else (a, b)
    product = Product(GROUPED_ALONG_K if axes == (2, 2) else GROUPED, (*operands, offs, None), {})
    return Reading(product, a.dtype, is_transposed=is_transposed, arranged=_in_whole_vectors)


def _in_whole_vectors(result: Tensor) -> Tensor:
    """PyTorch's builds for CUDA pad its rows so, and a compiled graph counts on that."""
    columns = result.shape[-1]
    padding = -columns % (VECTOR_BYTES // result.element_size())
    if not (padding and torch.version.cuda):
        return result.contiguous()
    return result.new_empty(*result.shape[:-1], columns + padding)[..., :columns].copy_(result)


def _read_fallback(a: Tensor, b: Tensor, offs: Tensor) -> Reading | None:
    return (reading := _read(a, b, offs)) and reading._replace(arranged=None)


READERS: dict[str, Callable[..., Reading | None]] = {
    "_grouped_mm": _read,
    # What transformers calls in its place on a V100 or a T4.
    "transformers::grouped_mm_fallback": _read_fallback,
}
