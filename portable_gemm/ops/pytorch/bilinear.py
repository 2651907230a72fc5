"""The products that totals are made of, each with the gradients of its two operands."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from portable_gemm.ops.convolution import Settings

# Calls an operator: it takes the name, the values and the settings, and gives the results.
Multiply = Callable[..., list[Tensor]]


class Bilinear(Protocol):
    def product(self, scale: Any, a: Tensor, b: Tensor) -> Tensor:
        """In at least 32 bits."""

    def for_a(self, scale: Any, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor: ...

    def for_b(self, scale: Any, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor: ...


def wide(dtype: Any) -> Any:
    return torch.promote_types(dtype, torch.float32)


class Matrices(NamedTuple):
    multiply: Multiply
    precision: str | None

    def product(self, scale: Any, a: Tensor, b: Tensor) -> Tensor:
        return self.gemm(scale, a, b, wide(a.dtype), is_gradient=False)

    def for_a(self, scale: Any, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor:
        full, rows, columns = _as_matrices(gradient, a, b)
        return self.gemm(scale, full, columns.mH, a.dtype).sum_to_size(rows.shape).view_as(a)

    def for_b(self, scale: Any, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor:
        full, rows, columns = _as_matrices(gradient, a, b)
        if columns.dim() == 2:  # One product then sums over the whole batch.
            rows, full = rows.flatten(0, -2), full.flatten(0, -2)
        if columns.stride(-2) == 1:  # As a layer's weights are. Another layout would be copied.
            found = self.gemm(scale, full.mT, rows.conj(), b.dtype).mT
        else:
            found = self.gemm(scale, rows.mH, full, b.dtype)
        return found.sum_to_size(columns.shape).reshape(b.shape)

    def gemm(self, scale: Any, a: Tensor, b: Tensor, dtype: Any, is_gradient: bool = True) -> Any:
        settings = {"out_dtype": dtype, "precision": self.precision}
        return self.multiply("gemm", (a, b, None, None, None, scale, 1), settings, is_gradient)[0]


def _as_matrices(gradient: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if b.dim() == 1:
        b, gradient = b.unsqueeze(-1), gradient.unsqueeze(-1)
    if a.dim() == 1:
        a, gradient = a.unsqueeze(0), gradient.unsqueeze(-2)
    return gradient.to(a.dtype), a, b


class Convolutions(NamedTuple):
    """The gradients are products of matrices, one of which holds all of the image's patches.

    A convolution has no alpha, so every scale is 1.
    """

    multiply: Multiply
    settings: Settings

    def product(self, scale: Any, a: Tensor, b: Tensor) -> Tensor:
        plain = self.settings._replace(activation=None, epilogue=None, out_dtype=wide(a.dtype))
        return self.multiply("conv2d", (a, b, None, None, None, 1, 1), plain._asdict())[0]

    def for_a(self, scale: Any, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor:
        y, x, groups = self.settings.window(a.shape, b.shape)
        filters = b.reshape(groups, b.shape[0] // groups, -1).mT
        by_groups = _grouped(gradient.flatten(-2), groups).to(a.dtype)
        patches = self._matrices.gemm(scale, filters, by_groups, wide(a.dtype)).flatten(-3, -2)
        taps, dilation, stride = b.shape[2:], (y.dilation, x.dilation), (y.stride, x.stride)
        padded = functional.fold(patches, (y.padded, x.padded), taps, dilation, 0, stride)
        return padded.narrow(-2, y.before, a.shape[-2]).narrow(-1, x.before, a.shape[-1])

    def for_b(self, scale: Any, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor:
        y, x, groups = self.settings.window(a.shape, b.shape)
        padded = functional.pad(a, (x.before, x.after, y.before, y.after))
        dilation, stride = (y.dilation, x.dilation), (y.stride, x.stride)
        patches = _grouped(functional.unfold(padded, b.shape[2:], dilation, 0, stride), groups)
        by_groups = _grouped(gradient.flatten(-2), groups).to(a.dtype)
        each_image = self._matrices.gemm(scale, by_groups, patches.mT, wide(b.dtype))
        return each_image.sum_to_size(each_image.shape[-3:]).reshape(b.shape)

    @property
    def _matrices(self) -> Matrices:
        return Matrices(self.multiply, self.settings.precision)


def _grouped(matrix: Tensor, groups: int) -> Tensor:
    return matrix.unflatten(-2, (groups, matrix.shape[-2] // groups))
