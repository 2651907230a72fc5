"""A linear layer whose weight is quantised."""

from collections.abc import Callable
from typing import Any

import torch

from portable_gemm.arrays.quantised import Quantized, dequantize
from portable_gemm.description.codings import PARTS, Encoding
from portable_gemm.frameworks.hf.weight import LazyWeight
from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.scope import Scope
from portable_gemm.frameworks.torch.scopes import in_force
from portable_gemm.ops.gemm import gemm
from portable_gemm.runtime.selection import Choice, current_choice, use

Tensor = Any
_BUFFERS = ("codes", *PARTS, "order")
_LABEL = "portable_gemm.QuantizedLinear"


class QuantizedLinear(torch.nn.Linear):
    """It starts with nothing but its size in bytes, for a device map to count, and is then filled.

    The buffers are not in `state_dict`: they mean nothing without `encoding`, which depends on the
    card that they were laid out for.
    """

    encoding: Encoding  # Of the transposed weight, as `gemm` takes it.

    def __init__(self, n: int, k: int, bias: Any, dtype: Any, nbytes: int) -> None:
        torch.nn.Module.__init__(self)  # Linear's own would make a weight.
        self.out_features, self.in_features, self._dtype = n, k, dtype
        self.register_parameter("bias", bias)
        for name in _BUFFERS:
            self.register_buffer(name, None, persistent=False)
        self.codes = torch.empty(nbytes, dtype=torch.uint8, device="meta")

    def fill(self, matrix: Quantized, order: Tensor) -> None:
        self.encoding = matrix.T.encoding
        self._buffers.update(zip(_BUFFERS, (*matrix.arrays, order), strict=True))

    @property
    def weight(self) -> Tensor:
        if not hasattr(self, "encoding"):  # transformers may initialise it, to no effect.
            return torch.empty(self.out_features, self.in_features, device="meta")
        return LazyWeight(self, self._dtype, self.codes.device)

    def dequantized(self) -> Tensor:
        """The weight in f32, with its inputs in the model's order."""
        values = dequantize(self._transposed().T)
        return values if self.order is None else values[:, self.order.argsort()]

    def forward(self, x: Tensor) -> Tensor:
        # Module finds buffers and parameters only after a failed search, which is slow.
        order, bias = self._buffers["order"], self._parameters["bias"]
        if order is not None:
            x = x.index_select(-1, order)
        if not torch.compiler.is_compiling() and (scopes := in_force()):
            return _counted(scopes, Product("gemm", (x, self._transposed(), None, bias), {}))
        return gemm(x, self._transposed(), bias=bias)

    def extra_repr(self) -> str:
        coding = f", {self.encoding.coding}" if hasattr(self, "encoding") else ""
        return f"{super().extra_repr()}{coding}"

    def _transposed(self) -> Quantized:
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


def _counted(scopes: list[Scope], product: Product) -> Tensor:
    """As any product within `ported`: the last scope decides where it runs, and all count it."""
    last = scopes[-1]
    product, choice = last.with_precision(product), last.choice or current_choice()
    # A recorder names the kernel that the product plans, and needs no gradients.
    result = product.run(choice) if last.observer else _multiplied(product, choice)
    for scope in scopes:
        scope.note(_LABEL, product, result, is_ours=True)
    return result


def _multiplied(product: Product, choice: Choice) -> Tensor:
    x, matrix, _, bias = product.arrays
    if choice == current_choice():  # As is usual, and `use` takes time.
        return gemm(x, matrix, bias=bias, **product.settings)
    with use(*choice):  # type: ignore[arg-type]
        return gemm(x, matrix, bias=bias, **product.settings)
