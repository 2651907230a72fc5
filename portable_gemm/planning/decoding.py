"""Decodes quantised operands to scratch memory, for an ordinary product."""

import dataclasses
import functools
import warnings
from typing import Any

from portable_gemm.description.codings import HALVES, Coding
from portable_gemm.description.elements import F16, F32, ElementType
from portable_gemm.description.epilogue import PER_COLUMN
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.values import round_up
from portable_gemm.lowering.source import DECODED_TILE, lower_decoding
from portable_gemm.planning.copies import add_copying, aligned, stored_batch
from portable_gemm.planning.options import Options, with_epilogue_types
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.problem import Coded, Matrix, Problem
from portable_gemm.planning.select import SlowPathWarning, kernel_for


def loses_range(problem: Problem, options: Options) -> bool:
    """Whether the values would be multiplied as f16, and might overflow or vanish in it."""
    operands = problem.a, problem.b
    is_f16 = options.precision == "f16" or any(x.type is F16 for x in operands)
    return is_f16 and not all(x.coded.fits_f16 for x in operands if x.coded)


def plain_type(problem: Problem) -> ElementType:
    """The type that a quantised operand stands in for."""
    return next((x.type for x in (problem.a, problem.b) if not x.coded), F32)


def add_through_scratch(planner: Planner, piece: Problem, options: Options) -> Kernel:
    element = plain_type(piece)
    if loses_range(piece, options):
        _warn_of_range()
        options = dataclasses.replace(options, precision=None)
        if element is F16:
            piece, element = _with_wide_addends(planner, piece), F32

    def plain(rows: Matrix) -> Matrix:
        if not rows.coded:
            return rows if rows.type is element else _widened(planner, rows, piece.batch)
        is_along_k = rows.coded.is_along_k
        return decoded(planner, rows.as_rows(is_along_k), element, piece.batch).as_rows(is_along_k)

    product = piece._replace(a=plain(piece.a), b=plain(piece.b.transposed()).transposed())
    kernel = kernel_for([product], options, planner.target)
    planner.add_product(product, with_epilogue_types(kernel, product), options.split_k)
    return kernel


@functools.cache
def _warn_of_range() -> None:
    warnings.warn(
        "a quantised matrix must be decoded whole for this product, and f16 might not hold its "
        "values, so it is multiplied in a wider type, which may be several times slower. Quantise "
        "weights that are f16 already, or use bf16 on a card that has it.",
        SlowPathWarning,
        stacklevel=2,
    )


def _with_wide_addends(planner: Planner, piece: Problem) -> Problem:
    """A product of f32 adds f16 only if that is its result's type."""

    def wide(addend: Any) -> Any:
        is_narrow = isinstance(addend, Matrix) and addend.type is F16 is not piece.d.type
        return _widened(planner, addend, piece.batch) if is_narrow else addend

    inputs = tuple((name, wide(x) if name in PER_COLUMN else x) for name, x in piece.inputs)
    return piece._replace(c=wide(piece.c), bias=wide(piece.bias), inputs=inputs)


def _widened(planner: Planner, halves: Matrix, batch: tuple[int, ...]) -> Matrix:
    """A row that is repeated is converted once."""
    coded = Coded(Coding(HALVES.name), halves.columns)
    rows = halves.rows if halves.row_stride else min(1, halves.rows)
    wide = decoded(planner, halves._replace(rows=rows, coded=coded), F32, batch)
    return wide._replace(rows=halves.rows, row_stride=wide.row_stride * bool(halves.row_stride))


def decoded(
    planner: Planner,
    source: Matrix,
    element: ElementType,
    batch: tuple[int, ...],
    scales: bool = True,
) -> Matrix:
    """A row-major copy of the values of a matrix that is as it is stored."""
    assert source.coded
    coding, length, *_ = source.coded
    source = source._replace(coded=source.coded._replace(is_along_k=True))  # Of the copying.
    source, vector = aligned(planner, source, batch), VECTOR_BYTES // element.size
    program = lower_decoding(planner.target, coding, element, scales)
    tile, stored = (DECODED_TILE[0], DECODED_TILE[1] * vector), stored_batch(source, batch)
    copies = []
    for plane in source.planes():
        copies.append(copy := planner.scratch(element, source.rows, length, stored))
        add_copying(planner, program, tile, plane, in_whole_vectors(copy), stored)
    return copies[0].joined(copies[1]) if copies[1:] else copies[0]


def in_whole_vectors(copy: Matrix) -> Matrix:
    """Scratch memory has room for that."""
    vector = VECTOR_BYTES // copy.type.size
    return copy._replace(columns=round_up(copy.columns, vector))
