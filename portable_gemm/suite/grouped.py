"""The cases that are grouped products, or mixtures of experts."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from portable_gemm.arrays.quantised import Quantized, dequantize
from portable_gemm.arrays.quantising import quantize
from portable_gemm.description.elements import BF16, F16, F32, ElementType
from portable_gemm.description.fitting import unchecked_schedule
from portable_gemm.description.instruction import Instruction
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.target import Target
from portable_gemm.ops.experts import moe
from portable_gemm.ops.grouped import gemm_grouped
from portable_gemm.ops.grouped_product import multiply_groups
from portable_gemm.planning.options import Keywords
from portable_gemm.runtime.selection import current_choice
from portable_gemm.suite.operations import Array, OperationCase

K, N, CHOSEN = 128, 192, 2
SHARES = np.array([0.02, 0, 0.6, 0.08, 0.2])  # Of the rows. The rest belong to no group.


@dataclass(frozen=True)
class GroupedCase(OperationCase):
    name: str
    element: ElementType
    rows: int
    format: str | None = None  # Of the weights, if they are quantised.
    has_gradient: bool = False  # The weights', for which the groups share out k.

    def instruction(self, target: Target) -> Instruction:
        rows, columns, tile = f"{self.element}:row", f"{self.element}:column", (32, 32, 32)
        return unchecked_schedule(Kernel(rows, columns, rows, tile, tile), target).instruction

    def weights(self, random: np.random.Generator, k: int, n: int) -> Any:
        stored = self.normal(random, len(SHARES), n, k, scale=k**-0.5)
        return quantize(stored, self.format).T if self.format else stored.swapaxes(1, 2)

    def outcomes(self, random: np.random.Generator) -> Iterator[tuple[str, Array, Array]]:
        normal, b = functools.partial(self.normal, random), self.weights(random, K, N)
        a, bias, ends = normal(self.rows, K), normal(len(SHARES), N), SHARES.cumsum() * self.rows
        ends, wanted = ends.astype(np.int32), np.zeros((self.rows, N))
        groups = list(itertools.starmap(slice, itertools.pairwise([0, *ends])))
        for rows, matrix, added in zip(groups, _values(b), _values(bias), strict=True):
            wanted[rows] = _values(a[rows]) @ matrix + added
        yield "the result", (got := gemm_grouped(a, b, ends, bias=bias)), wanted
        if self.has_gradient:
            values = a.T, got, ends, None, None, 1, 1
            wanted = np.array([_values(a[x].T) @ _values(got[x]) for x in groups])
            yield "the gradient", multiply_groups("k", current_choice(), values, Keywords()), wanted


class MixtureCase(GroupedCase):
    def outcomes(self, random: np.random.Generator) -> Iterator[tuple[str, Array, Array]]:
        x = self.normal(random, self.rows, K)
        matrices = [self.weights(random, *sides) for sides in ((K, N), (K, N), (N, K))]
        odds = np.append(SHARES, 1 - SHARES.sum())  # The last is an expert that does not exist.
        experts = random.choice(len(odds), (self.rows, CHOSEN), p=odds)
        weights, wanted = random.random(experts.shape, np.float32), np.zeros(x.shape)
        for expert, (w_gate, w_up, w_down) in enumerate(zip(*map(_values, matrices), strict=True)):
            gate, share = _values(x) @ w_gate, (weights * (experts == expert)).sum(1, keepdims=True)
            wanted += share * (gate / (1 + np.exp(-gate)) * (_values(x) @ w_up) @ w_down)
        yield "the result", moe(x, matrices[0], matrices[1], matrices[2], experts, weights), wanted


def _values(array: Any) -> Array:
    return np.asarray(dequantize(array) if isinstance(array, Quantized) else array, float)


CASES = (
    GroupedCase("grouped.f16_few_rows", F16, 20),
    GroupedCase("grouped.f16_gradient", F16, 500, has_gradient=True),
    GroupedCase("grouped.bf16", BF16, 150),
    GroupedCase("grouped.f32", F32, 150),
    GroupedCase("grouped.f16_int4", F16, 150, "int4"),
    MixtureCase("grouped.f16_experts", F16, 100),
    MixtureCase("grouped.f16_mxfp4_experts", F16, 6, "mxfp4"),
)
