"""One kernel launch, complete but for the addresses and scalars that each call brings."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from portable_gemm.description.elements import ElementType
from portable_gemm.description.instruction import Instruction
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.lowering.arguments import Extents, Strides, call_format, pack_fixed
from portable_gemm.lowering.source import Program
from portable_gemm.ops.problem import Matrix, Problem, Slot
from portable_gemm.runtime.interface import TENSOR_MAP_BYTES, Region, Runtime, TensorLayout


class Scalar(NamedTuple):
    """alpha or beta: a number, or the address of one on the device."""

    address: int = 0
    value: float = 0


@dataclass(frozen=True)
class Launch:
    program: Program
    problem: Problem  # With two batch axes.
    extents: Extents
    compute: ElementType
    alpha: Scalar | None = None  # In place of the call's.
    instruction: Instruction | None = None
    box_rows: tuple[int, ...] = ()  # For the tensor maps of a, b and d; 0 where one is not used.
    row_major: tuple[bool, ...] = ()  # Likewise.

    def arguments(
        self, runtime: Runtime, addresses: Sequence[int], alpha: Scalar, beta: Scalar
    ) -> bytes:
        matrices = self.problem.matrices
        pointers = [addresses[x.slot] + x.offset if x else 0 for x in matrices]
        if self.alpha is not None:
            alpha, beta = self.alpha, Scalar()
        maps = [
            runtime.tensor_map(pointers[slot], layout) if layout else bytes(TENSOR_MAP_BYTES)
            for slot, layout in zip((Slot.A, Slot.B, Slot.D), self._layouts, strict=False)
        ]
        return b"".join(
            [*maps, call_format(self.compute).pack(*pointers, *alpha, *beta), self._fixed]
        )

    def regions(self, addresses: Sequence[int], alpha: Scalar, beta: Scalar) -> Iterator[Region]:
        for slot, matrix in enumerate(self.problem.matrices):
            if matrix and matrix.rows and matrix.columns:
                batch = self._stacked_batch if matrix.slot == Slot.SCRATCH else self.problem.batch
                low, high = matrix.span(batch)
                yield Region(
                    addresses[matrix.slot] + low, addresses[matrix.slot] + high, slot == Slot.D
                )
        for address, _ in (alpha, beta):
            if address:
                yield Region(address, address + self.compute.size, False)

    @property
    def _stacked_batch(self) -> tuple[int, int]:
        """Under split-K, each slice's partial sums have outer batches of their own."""
        return self.extents.slices * self.extents.outer_batches, self.extents.inner_batches

    @functools.cached_property
    def _fixed(self) -> bytes:
        strides = [_strides(matrix) if matrix else Strides() for matrix in self.problem.matrices]
        return pack_fixed(self.compute, strides, self.extents)

    @functools.cached_property
    def _layouts(self) -> list[TensorLayout | None]:
        problem = self.problem
        mapped = (
            (problem.a, problem.batch),
            (problem.b, problem.batch),
            (problem.d, self._stacked_batch),
        )
        return [
            _tensor_layout(matrix.lying(row_major), batch, rows) if rows else None
            for (matrix, batch), rows, row_major in zip(
                mapped, self.box_rows, self.row_major, strict=False
            )
        ]


def _strides(matrix: Matrix) -> Strides:
    outer, inner = matrix.batch_strides
    runs = matrix.transposed().run_length, matrix.run_length
    return Strides(outer, inner, matrix.row_stride, matrix.column_stride, *runs)


def _tensor_layout(matrix: Matrix, batch: tuple[int, ...], box_rows: int) -> TensorLayout:
    """A tensor map has no zero strides, so a broadcast axis becomes one of a single element."""
    outer, inner = matrix.batch_strides
    axes = ((matrix.rows, matrix.row_stride), (batch[1], inner), (batch[0], outer))
    extents = tuple(extent if stride else 1 for extent, stride in axes)
    strides = tuple(stride or VECTOR_BYTES for _, stride in axes)
    return TensorLayout((matrix.columns, *extents), (matrix.type.size, *strides), box_rows)
