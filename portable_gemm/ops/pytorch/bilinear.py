"""The products that totals are made of, each with the gradients of its two operands."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from portable_gemm.ops.coded import taken_apart
from portable_gemm.ops.convolution import Settings, gradient_call, is_channels_last
from portable_gemm.planning.options import Keywords
from portable_gemm.planning.window import FORMS

# Calls an operator: it takes the name, the values and the settings, and gives the results.
Multiply = Callable[..., list[Tensor]]
FP8 = torch.float8_e4m3fn, torch.float8_e5m2


class Bilinear(Protocol):
    def product(self, scale: Any, a: Tensor, b: Tensor) -> Tensor:
        """In at least 32 bits."""

    def for_a(self, scale: Any, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor: ...

    def for_b(self, scale: Any, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor: ...


def wide(dtype: Any) -> Any:
    return torch.promote_types(dtype, torch.float32)


class Matrices(NamedTuple):
    """An operand whose gradient is not asked for may be a Quantized. It is never decoded here."""

    multiply: Multiply
    precision: str | None

    def product(self, scale: Any, a: Tensor, b: Tensor) -> Tensor:
        return self.gemm(scale, a, b, wide(_common_type(a, b)), is_gradient=False)

    def for_a(self, scale: Any, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor:
        full, rows, columns = _as_matrices(gradient, a, b)
        found = self.gemm(scale, full, _adjoint(columns), full.dtype)
        return found.sum_to_size(rows.shape).view_as(a)

    def for_b(self, scale: Any, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor:
        full, rows, columns = _as_matrices(gradient, a, b)
        is_plain = isinstance(rows, Tensor)
        if columns.dim() == 2 and is_plain:  # One product then sums over the whole batch.
            rows, full = rows.flatten(0, -2), full.flatten(0, -2)
        if columns.stride(-2) == 1:  # As a layer's weights are. Another layout would be copied.
            found = self.gemm(scale, full.mT, rows.conj() if is_plain else rows, full.dtype).mT
        else:
            found = self.gemm(scale, _adjoint(rows), full, full.dtype)
        return found.sum_to_size(columns.shape).reshape(b.shape)

    def gemm(self, scale: Any, a: Tensor, b: Tensor, dtype: Any, is_gradient: bool = True) -> Any:
        keywords = Keywords(out_dtype=dtype, precision=self.precision)
        values, keywords = taken_apart((a, b, None, None, None, scale, 1), keywords)
        return self.multiply("gemm", values, keywords._asdict(), is_gradient)[0]


def _common_type(a: Tensor, b: Tensor) -> Any:
    """That of an operand which is neither quantised nor fp8, or else f32."""
    types = (x.dtype for x in (a, b) if isinstance(x, Tensor))
    return next((dtype for dtype in types if dtype not in FP8), torch.float32)


def _adjoint(matrix: Tensor) -> Tensor:
    return matrix.mH if isinstance(matrix, Tensor) else matrix.T


def _as_matrices(gradient: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if len(b.shape) == 1:
        b, gradient = b.unsqueeze(-1), gradient.unsqueeze(-1)
    if len(a.shape) == 1:
        a, gradient = a.unsqueeze(0), gradient.unsqueeze(-2)
    return gradient.to(_common_type(a, b)), a, b


class Convolutions(NamedTuple):
    """Each gradient is a convolution in another role. There is no alpha, so every scale is 1."""

    multiply: Multiply
    settings: Settings

    def product(self, scale: Any, a: Tensor, b: Tensor) -> Tensor:
        plain = self.settings._replace(activation=None, epilogue=None, out_dtype=wide(a.dtype))
        return self.multiply(plain.form, (a, b, None, None, None, 1, 1), plain._asdict())[0]

    def for_a(self, scale: Any, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return self._gradient(0, gradient, a, b)

    def for_b(self, scale: Any, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return self._gradient(1, gradient, a, b)

    def _gradient(self, index: int, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor:
        if not (wanted := (a, b)[index]).numel():
            return torch.zeros_like(wanted)
        tensors = a.conj(), b.conj(), gradient.to(a.dtype)
        operands, settings = gradient_call(self.settings, index, *tensors)
        is_last = is_channels_last(wanted.shape, wanted.stride(), FORMS[settings.form][1])
        named = settings._replace(channels_last=is_last, out_dtype=a.dtype)._asdict()
        return self.multiply(settings.form, (*operands, None, None, None, 1, 1), named, True)[0]
