"""A module that holds a quantised matrix, or a stack of them."""

from collections.abc import Callable
from typing import Any

import torch

from portable_gemm.arrays.quantised import Quantized, dequantize
from portable_gemm.description.codings import PARTS, Encoding

Tensor = Any
_BUFFERS = ("codes", *PARTS, "order")


class Holder(torch.nn.Module):
    """It starts with nothing but its size in bytes, for a device map to count, and is then filled.

    The buffers are not in `state_dict`: they mean nothing without `encoding`, which depends on the
    card that they were laid out for.
    """

    encoding: Encoding  # Of the transposed weight, as `gemm` takes it.

    def __init__(self, dtype: Any, nbytes: int) -> None:
        torch.nn.Module.__init__(self)  # A Linear's own would make a weight.
        self._dtype = dtype
        for name in _BUFFERS:
            self.register_buffer(name, None, persistent=False)
        self.codes = torch.empty(nbytes, dtype=torch.uint8, device="meta")

    def fill(self, matrix: Quantized, order: Tensor = None) -> None:
        self.encoding = matrix.T.encoding
        self._buffers.update(zip(_BUFFERS, (*matrix.arrays, order), strict=True))

    def dequantized(self) -> Tensor:
        """The weight in f32, with its inputs in the model's order."""
        values = dequantize(self.transposed().T)
        return values if self.order is None else values[:, self.order.argsort()]

    def transposed(self) -> Quantized:
        own = self._buffers
        arrays = own["codes"], own["scales"], own["zeros"], own["tensor_scale"]
        return Quantized.holding(self.encoding, arrays)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`to`, `half` and the like come here. The buffers follow the device, never the type."""
        like = fn(torch.empty(0, dtype=self._dtype, device=self.codes.device))
        moved = {name: _moved(x, like.device) for name, x in self._buffers.items()}
        self._buffers.update(dict.fromkeys(moved))
        try:
            return super()._apply(fn, recurse)
        finally:
            self._buffers.update(moved)
            self._dtype = like.dtype


def _moved(array: Tensor, device: Any) -> Tensor:
    """Kernels count on its strides, which `to` does not always keep."""
    if array is None or array.device == device:
        return array
    return array.new_empty_strided(array.shape, array.stride(), device=device).copy_(array)
