"""The derivatives of a grouped product. Each of its two forms' gradients are forms of it too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from portable_gemm.ops.coded import taken_apart
from portable_gemm.ops.grouped_product import OPERATORS
from portable_gemm.ops.pytorch.bilinear import Multiply, wide
from portable_gemm.ops.pytorch.definitions import Application, GemmGrouped, Term, Values
from portable_gemm.ops.pytorch.derivatives import Derivatives
from portable_gemm.planning.extras import PAIRED_BIAS, is_pair
from portable_gemm.planning.grouped import ENDS
from portable_gemm.planning.options import Keywords
from portable_gemm.planning.problem import BIAS, A


class Groups(NamedTuple):
    """As a Bilinear. There is no alpha, so every scale is 1."""

    multiply: Multiply
    axis: str
    ends: Tensor
    precision: str | None

    def product(self, scale: Any, a: Tensor, b: Tensor) -> Tensor:
        return self.along(self.axis, a, b, wide(a.dtype), is_gradient=False)

    def for_a(self, scale: Any, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor:
        gradient = gradient.to(a.dtype)
        if self.axis == "k":
            return self.along("m", b, gradient.mT, a.dtype).mT
        return self.along("m", gradient, b.mT if isinstance(b, Tensor) else b.T, a.dtype)

    def for_b(self, scale: Any, gradient: Tensor, a: Tensor, b: Tensor) -> Tensor:
        gradient = gradient.to(a.dtype)
        if self.axis == "k":
            return self.along("m", a.mT, gradient, a.dtype)
        if b.stride(-2) == 1:  # As a layer's weights are. Another layout would be copied.
            return self.along("k", gradient.mT, a, a.dtype).mT
        return self.along("k", a.mT, gradient, a.dtype)

    def along(self, axis: str, a: Tensor, b: Any, dtype: Any, is_gradient: bool = True) -> Tensor:
        keywords = Keywords(out_dtype=dtype, precision=self.precision)
        values, keywords = taken_apart((a, b, self.ends, None, None, 1, 1), keywords)
        return self.multiply(OPERATORS[axis], values, keywords._asdict(), is_gradient)[0]


class GroupedDerivatives(Derivatives):
    """A bias is a matrix that a column of ones multiplies. Rows of no group are constant."""

    _bilinear: Groups

    def __init__(self, definition: GemmGrouped, values: Values, multiply: Multiply) -> None:
        super().__init__(definition, values, multiply)
        self._bilinear = Groups(
            multiply, definition.axis, values[ENDS], definition.options.precision
        )
        self._biases = BIAS, *[PAIRED_BIAS] * is_pair(definition.options.epilogue)

    def tangents(self, of_values: Sequence[Any]) -> list[Any]:
        return [*map(self._in_groups, super().tangents(of_values))]

    def _before_expression(
        self, application: Application, of_results: Sequence[Tensor], needed: Sequence[bool]
    ) -> Sequence[Any]:
        found = super()._before_expression(application, of_results, needed)
        products = len(application.totals)  # These pass over the other rows themselves.
        return [*found[:products], *map(self._in_groups, found[products:])]

    def _in_groups(self, rows: Any) -> Any:
        if rows is None or self._bilinear.axis == "k":
            return rows
        last = torch.nn.functional.pad(self._bilinear.ends, (0, 1)).max()
        return rows.where(
            torch.arange(self._values[A].shape[0], device=last.device)[:, None] < last, 0
        )

    def _value(self, term: Term, arrays: Sequence[Tensor]) -> Tensor:
        if term.slots[0] not in self._biases:
            return super()._value(term, arrays)
        return self._exact.product(1, self._ones(arrays[0]), arrays[0][:, None])

    def _gradient(self, term: Term, slot: int, of_total: Tensor) -> Tensor:
        if slot not in self._biases:
            return super()._gradient(term, slot, of_total)
        return self._exact.along("k", self._ones(of_total).mT, of_total, of_total.dtype)[:, 0]

    @property
    def _exact(self) -> Groups:
        return self._bilinear._replace(precision=None)

    def _ones(self, like: Tensor) -> Tensor:
        return like.new_ones(self._values[A].shape[0], 1)
