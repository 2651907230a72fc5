"""Plans copies of operands that a kernel cannot read as they lie, into scratch memory."""

from portable_gemm.description.elements import F32
from portable_gemm.description.schedule import HALF_VECTOR_BYTES, LINE_BYTES, VECTOR_BYTES
from portable_gemm.description.values import round_up
from portable_gemm.lowering.source import (
    REPACK_ROWS,
    Program,
    lower_conversion,
    lower_repack,
    repack_tile,
)
from portable_gemm.planning.arguments import product_values
from portable_gemm.planning.launch import Launch
from portable_gemm.planning.problem import Matrix, Problem
from portable_gemm.planning.step_list import StepList


def add_copy(
    steps: StepList, source: Matrix, copy: Matrix, batch: tuple[int, ...], splits: bool = False
) -> None:
    """The copy's rows must be aligned vectors, or half of one. Zeros fill them up."""
    narrow_ways = {VECTOR_BYTES: "narrow", HALF_VECTOR_BYTES: "half"}
    way = narrow_ways.get(copy.columns * copy.type.size) or _way_to_copy(source)
    program = lower_repack(steps.target, source.type, way, splits)
    add_copying(steps, program, repack_tile(source.type, way), source, copy, batch)


def add_copying(
    steps: StepList,
    program: Program,
    tile: tuple[int, int],
    source: Matrix,
    copy: Matrix,
    batch: tuple[int, ...],
) -> None:
    unused = source._replace(batch_strides=(0,) * len(batch), coded=None)
    copying = Problem(batch, source, unused, None, None, copy).simplified()
    for piece in [] if copying.is_empty else copying.pieces():
        values = product_values(piece, tile)
        steps.add_launch(Launch(program, values), 0, values["end_work"])


def mappable(steps: StepList, source: Matrix, batch: tuple[int, ...], splits: bool) -> Matrix:
    """`source` if a tensor map can describe it, and else a row-major copy in scratch memory.

    A copy that `splits` has a high and a low part for each value.
    """
    if source.patches or (source.suits_tensor_map and not splits):
        return source
    return copied(steps, source, batch, splits)


def aligned(steps: StepList, source: Matrix, batch: tuple[int, ...]) -> Matrix:
    """`source` if its rows are whole aligned vectors, and else a copy that zeros fill up."""
    vector = VECTOR_BYTES // source.type.size
    if source.suits_tensor_map and source.columns % vector == 0:
        return source
    copy = copied(steps, source._replace(coded=None), batch)
    return copy._replace(columns=round_up(source.columns, vector), coded=source.coded)


def copied(steps: StepList, source: Matrix, batch: tuple[int, ...], splits: bool = False) -> Matrix:
    stored = stored_batch(source, batch)
    line = LINE_BYTES // F32.size
    columns = round_up(2 * source.columns, line) if splits else source.columns
    copies = []
    for plane in source.planes():
        copies.append(copy := steps.scratch(source.type, source.rows, columns, stored))
        # Whole vectors are written, and the rows' padding has room for the last one.
        padded = copy._replace(columns=round_up(columns, VECTOR_BYTES // source.type.size))
        add_copy(steps, plane, padded, stored, splits)
    return copies[0].joined(copies[1]) if source.second else copies[0]


def converted(steps: StepList, source: Matrix, batch: tuple[int, ...]) -> Matrix:
    """A row-major copy as scaled f16, which still goes by the name of bf16."""
    vector, way = VECTOR_BYTES // source.type.size, _way_to_copy(source)
    columns, stored = round_up(source.columns, vector), stored_batch(source, batch)
    program = lower_conversion(steps.target, way, vector if source.run_length == vector else 1)
    copies = []
    for plane in source.planes():
        copy = steps.scratch(source.type, source.rows, columns + vector, stored)
        add_copying(steps, program, (REPACK_ROWS[way], copy.columns), plane, copy, stored)
        copies.append(copy._replace(columns=columns))
    return copies[0].joined(copies[1]) if source.second else copies[0]


def _way_to_copy(source: Matrix) -> str:
    return "straight" if source.operand(row_major_if_either=True).row_major else "transposed"


def stored_batch(source: Matrix, batch: tuple[int, ...]) -> tuple[int, ...]:
    """A matrix that is broadcast is copied once, and in an empty batch not at all."""
    steps = zip(batch, source.batch_strides, strict=True)
    return tuple(extent if step else min(1, extent) for extent, step in steps)
