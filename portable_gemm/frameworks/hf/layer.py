"""A linear layer whose weight is quantised."""

from typing import Any

import torch

from portable_gemm.frameworks.hf.counting import counted
from portable_gemm.frameworks.hf.holder import Holder
from portable_gemm.frameworks.hf.weight import LazyWeight
from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.torch.scopes import in_force
from portable_gemm.ops.gemm import gemm

Tensor = Any
_LABEL = "portable_gemm.QuantizedLinear"


class QuantizedLinear(Holder, torch.nn.Linear):
    def __init__(self, n: int, k: int, bias: Any, dtype: Any, nbytes: int) -> None:
        super().__init__(dtype, nbytes)
        self.out_features, self.in_features = n, k
        self.register_parameter("bias", bias)

    @property
    def weight(self) -> Tensor:
        if not hasattr(self, "encoding"):  # transformers may initialise it, to no effect.
            return torch.empty(self.out_features, self.in_features, device="meta")
        return LazyWeight(self, self._dtype, self.codes.device)

    def forward(self, x: Tensor) -> Tensor:
        # Module finds buffers and parameters only after a failed search, which is slow.
        order, bias = self._buffers["order"], self._parameters["bias"]
        if order is not None:
            x = x.index_select(-1, order)
        if not torch.compiler.is_compiling() and (scopes := in_force()):
            product = Product("gemm", (x, self.transposed(), None, bias), {})
            return counted(scopes, _LABEL, product, _multiplied)
        return gemm(x, self.transposed(), bias=bias)

    def extra_repr(self) -> str:
        coding = f", {self.encoding.coding}" if hasattr(self, "encoding") else ""
        return f"{super().extra_repr()}{coding}"


def _multiplied(product: Product) -> Tensor:
    x, matrix, _, bias = product.arrays
    return gemm(x, matrix, bias=bias, **product.settings)
