"""The steps of a call, complete but for the addresses and scalars that each call brings."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from portable_gemm.description.schedule import Schedule
from portable_gemm.description.signature import Blank, Hole, Template
from portable_gemm.lowering.arguments import STRIDES, TENSOR_MAP_BYTES
from portable_gemm.lowering.source import Program
from portable_gemm.planning.problem import SCRATCH, AtMost, Matrix
from portable_gemm.runtime.interface import TensorLayout

ROWS = Blank("rows")  # What an AtMost stands for.


class Area(NamedTuple):
    """A part of the scratch memory."""

    offset: int
    size: int

    @property
    def start(self) -> Hole:
        return Hole(SCRATCH, self.offset)


class Use(NamedTuple):
    """A matrix as an argument, with its two batch axes."""

    matrix: Matrix
    batch: tuple[int, ...]
    writable: bool = False


class Listed(NamedTuple):
    """In a matrix's place: a device array with the address of each problem's."""

    slot: int


class TensorMaps(NamedTuple):
    """One for each plane of the matrix, and then perhaps as many for its last rows."""

    matrix: Matrix
    layout: TensorLayout
    with_edges: bool = False


class Map(NamedTuple):
    blank: str
    address: Hole
    layout: TensorLayout
    is_edge: bool

    def exact_layout(self, rows: int) -> TensorLayout:
        extents, strides, box_rows, rounds, is_streamed, sweeps = self.layout
        extents = settled(extents, rows)
        box_rows = extents[1] % box_rows or box_rows if self.is_edge else box_rows
        return TensorLayout(extents, strides, box_rows, rounds, is_streamed, sweeps)


class Clear(NamedTuple):
    area: Area


class Launch(NamedTuple):
    """`values` go by the names of the program's signature.

    Each is of a class above, an AtMost, or as the signature takes it.
    """

    program: Program
    values: dict[str, Any]
    schedule: Schedule | None = None  # If it uses a matrix instruction, which must be probed.
    entries: tuple["Launch", ...] = ()  # Their arguments go to the device first, in `table`.
    blocks: int = 0  # For a kernel whose blocks stay resident, the most that it can use.

    def given(self, **values: Any) -> "Launch":
        return self._replace(values=self.values | values)

    def arguments(self) -> list[Any]:
        return self.program.signature.parts(**{x: _parts(x, y) for x, y in self.values.items()})

    def tensor_maps(self) -> Iterator[Map]:
        for name, value in self.values.items():
            if type(value) is TensorMaps:
                yield from _maps(name, value)

    def reaches(self, rows: int) -> Iterator[tuple[Hole, int, bool]]:
        """The memory that it may touch: each start, size, and whether it may write there."""
        for name, value in (x for each in (self, *self.entries) for x in each.values.items()):
            if type(value) is Area:
                yield value.start, value.size, name != "table"
            elif type(value) is Listed:  # The host does not know where, so this starts at zero.
                yield Hole(SCRATCH, base=SCRATCH), 2**64 - 1, True
            elif type(value) is Use:
                for plane in value.matrix.planes():
                    if plane.slot != SCRATCH:
                        height, width = settled((plane.rows, plane.columns), rows)
                        plane = plane._replace(rows=height, columns=width)
                    low, high = plane.span(value.batch)
                    yield Hole(plane.slot, low), high - low, value.writable


Step = Clear | Launch


class Prepared(NamedTuple):
    """What every number of rows that a launch serves has in common."""

    template: Template
    maps: list[Map]
    encoded_maps: dict[str, bytes]  # Those that have no AtMost, from their first use on.


@dataclass(frozen=True)
class Steps:
    steps: list[Step]  # In stream order.
    scratch_bytes: int

    @functools.cached_property
    def prepared(self) -> list[Prepared | None]:
        return [
            Prepared(Template(x.arguments()), list(x.tensor_maps()), {})
            if isinstance(x, Launch)
            else None
            for x in self.steps
        ]


def settled(extents: tuple[int, ...], rows: int) -> tuple[int, ...]:
    return tuple([rows if type(extent) is AtMost else extent for extent in extents])


def _maps(name: str, maps: TensorMaps) -> Iterator[Map]:
    for is_edge in (False, True)[: 1 + maps.with_edges]:
        for i, plane in enumerate(maps.matrix.planes()):
            yield Map(
                f"{name}{i}{'e' * is_edge}", Hole(plane.slot, plane.offset), maps.layout, is_edge
            )


def _parts(name: str, value: Any) -> Any:
    if type(value) is Use:
        x = value.matrix
        second = x.second and Hole(x.second.slot, x.second.offset, x.slot, "q")
        strides = STRIDES.pack(*x.batch_strides, x.row_stride, x.column_stride)
        return [Hole(x.slot, x.offset), second or bytes(8), strides]
    if type(value) is TensorMaps:
        rest = f"{TENSOR_MAP_BYTES - 8}s"
        return [y for x in _maps(name, value) for y in (x.address, Blank(x.blank, rest))]
    if type(value) is Listed:
        return [Hole(value.slot), bytes(8 + STRIDES.size)]
    return value.start if type(value) is Area else ROWS if type(value) is AtMost else value
