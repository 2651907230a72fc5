"""The steps of a call, complete but for the addresses and scalars that each call brings."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from portable_gemm.description.elements import TF32, ElementType
from portable_gemm.description.instruction import Instruction
from portable_gemm.description.schedule import STORE_ROWS, VECTOR_BYTES, Schedule
from portable_gemm.description.signature import Blank, Hole, Part, Template
from portable_gemm.lowering.arguments import (
    PRODUCT,
    SCALAR,
    STRIDES,
    TENSOR_MAP_BYTES,
    Extents,
    Scalar,
    pack_scalar,
    patch_fields,
    specialised_signature,
)
from portable_gemm.lowering.source import Program
from portable_gemm.planning.problem import ALPHA, BETA, SCRATCH, AtMost, Matrix, Problem
from portable_gemm.runtime.interface import TensorLayout

ROWS = Blank("rows")  # What an AtMost stands for.


class TensorMap(NamedTuple):
    address: Hole
    rest: Blank
    layout: TensorLayout


class Reach(NamedTuple):
    """Memory that a launch may touch."""

    start: Hole
    size: int
    writable: bool


class Area(NamedTuple):
    """A part of the scratch memory."""

    offset: int = 0
    size: int = 0

    @property
    def start(self) -> Hole:
        return Hole(SCRATCH, self.offset)


class Clear(NamedTuple):
    area: Area


class Launch(NamedTuple):
    program: Program
    problem: Problem  # As the device sees it, with two batch axes.
    extents: Extents
    compute: ElementType
    alpha: Scalar | None = None  # In place of the call's.
    schedule: Schedule | None = None  # If it is a product.
    partials: Area = Area()
    arrivals: Area = Area()

    @property
    def instruction(self) -> Instruction | None:
        return self.schedule.instruction if self.schedule else None

    def arguments(self) -> list[Part]:
        common = self.program.signature.parts(**self._values())
        if not (self.schedule and self.schedule.specialised):
            return common
        maps: dict[str, list[Part]] = {}
        for address, rest, _ in self.tensor_maps():
            maps.setdefault(rest.name[0], []).extend((address, rest))
        signature = specialised_signature(self.program.signature, self.schedule.members)
        return signature.parts(**maps, common=common)

    def _values(self) -> dict[str, Any]:
        problem, sizes = self.problem, self.extents._asdict()
        values: dict[str, Any] = {x: ROWS if type(y) is AtMost else y for x, y in sizes.items()}
        values |= {name: _matrix_parts(x) for name, x in self._matrices().items()}
        values |= {name: _scalar_in(x) for name, x in problem.inputs if isinstance(x, int)}
        values["alpha"] = pack_scalar(self.compute, self.alpha) if self.alpha else _scalar_in(ALPHA)
        if problem.c:
            values["beta"] = _scalar_in(BETA)
        if problem.a.patches:
            values["patches"] = patch_fields(problem.a.patches)
        areas = ("partials", self.partials), ("arrivals", self.arrivals)
        return values | {name: area.start for name, area in areas if area.size}

    def _matrices(self) -> dict[str, Matrix]:
        return {"a": self.problem.a, "b": self.problem.b, **self.problem.ends}

    def tensor_maps(self) -> Iterator[TensorMap]:
        if not ((schedule := self.schedule) and schedule.specialised):
            return
        (m, n, k), (cluster_m, cluster_n) = schedule.kernel.threadblock, schedule.kernel.cluster
        a_by_rows, b_by_rows, problem = schedule.a.row_major, schedule.b.row_major, self.problem
        # Blocks of a cluster that share an operand's tile each load a part of its rows.
        boxes = [
            ("a", problem.a.as_rows(a_by_rows), (m if a_by_rows else k) // cluster_n),
            ("b", problem.b.as_rows(b_by_rows), (k if b_by_rows else n) // cluster_m),
            *[("d", problem.d, STORE_ROWS)] * schedule.stores_by_tensor_map,
        ]
        streamed = {"a": a_by_rows and problem.n <= n, "b": not b_by_rows and problem.m <= m}
        for name, matrix, rows in boxes:
            batch = self._batch_of(matrix) if name == "d" else problem.batch
            rounds = name != "d" and schedule.instruction.a_type is TF32
            for i, plane in enumerate(matrix.planes()):
                rest = Blank(f"{name}{i}", f"{TENSOR_MAP_BYTES - 8}s")
                layout = TensorLayout(*_axes(plane, batch), rows, rounds, streamed.get(name, False))
                yield TensorMap(Hole(plane.slot, plane.offset), rest, layout)

    def reaches(self, rows: int) -> Iterator[Reach]:
        results = {"d", *dict(self.problem.results)}
        for name, matrix in self._matrices().items():
            if matrix.slot != SCRATCH:
                height, width = settled((matrix.rows, matrix.columns), rows)
                matrix = matrix._replace(rows=height, columns=width)
            for plane in matrix.planes():
                low, high = plane.span(self._batch_of(plane))
                yield Reach(Hole(plane.slot, low), high - low, name in results)
        for area in (self.partials, self.arrivals):
            yield Reach(area.start, area.size, True)

    def _batch_of(self, matrix: Matrix) -> tuple[int, int]:
        """Under parallel split-K, each slice's partial sums have outer batches of their own."""
        slices = self.extents.slices if matrix.slot == SCRATCH else 1
        return slices * self.extents.outer_batches, self.extents.inner_batches


class ArrayLaunch(NamedTuple):
    """One kernel over many problems. Each entry's arguments go into a table on the device."""

    entries: tuple[Launch, ...]
    table: Area
    extents: Extents
    # The slots of device arrays that list the addresses of a, b, c and d, if the caller has such.
    listed: tuple[int | None, ...] = ()

    @property
    def program(self) -> Program:
        return self.entries[0].program

    @property
    def instruction(self) -> Instruction | None:
        return self.entries[0].instruction

    @property
    def compute(self) -> ElementType:
        return self.entries[0].compute

    def arguments(self) -> list[Part]:
        listed = zip(("a", "b", "c", "bias", "d"), self.listed, strict=False)
        lists = {x: [Hole(slot), bytes(8 + STRIDES.size)] for x, slot in listed if slot is not None}
        return PRODUCT.parts(**lists, table=self.table.start, **self.extents._asdict())

    def tensor_maps(self) -> Iterator[TensorMap]:
        return iter(())

    def reaches(self, rows: int) -> Iterator[Reach]:
        yield Reach(self.table.start, self.table.size, False)
        if self.listed:  # The host does not know where the matrices are, so this starts at zero.
            yield Reach(Hole(SCRATCH, base=SCRATCH), 2**64 - 1, True)
        for entry in self.entries:
            yield from entry.reaches(rows)


Step = Clear | Launch | ArrayLaunch


@dataclass(frozen=True)
class Steps:
    steps: list[Step]  # In stream order.
    scratch_bytes: int

    @functools.cached_property
    def templates(self) -> list[tuple[Template, list[TensorMap]] | None]:
        return [
            None if isinstance(x, Clear) else (Template(x.arguments()), list(x.tensor_maps()))
            for x in self.steps
        ]


def settled(extents: tuple[int, ...], rows: int) -> tuple[int, ...]:
    return tuple([rows if type(extent) is AtMost else extent for extent in extents])


def _scalar_in(slot: int) -> Hole:
    return Hole(slot, format=f"{SCALAR.packer.size}s")


def _matrix_parts(matrix: Matrix) -> list[Part]:
    second = matrix.second and Hole(matrix.second.slot, matrix.second.offset, matrix.slot, "q")
    strides = STRIDES.pack(*matrix.batch_strides, matrix.row_stride, matrix.column_stride)
    return [Hole(matrix.slot, matrix.offset), second or bytes(8), strides]


def _axes(matrix: Matrix, batch: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A tensor map's extents and strides. A broadcast, which it cannot have, is one element."""
    outer, inner = matrix.batch_strides
    axes = ((matrix.rows, matrix.row_stride), (batch[1], inner), (batch[0], outer))
    extents = tuple(extent if stride else 1 for extent, stride in axes)
    strides = tuple(stride or VECTOR_BYTES for _, stride in axes)
    return (matrix.columns, *extents), (matrix.type.size, *strides)
