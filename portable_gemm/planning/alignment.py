"""Narrows a kernel's accesses to what a problem's addresses and sizes allow."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from portable_gemm.description.epilogue import PER_COLUMN
from portable_gemm.description.kernel import Kernel, changed, operands
from portable_gemm.description.schedule import VECTOR_BYTES, Run, Schedule, least_lean_access
from portable_gemm.lowering.epilogue import Access, Accesses, per_column, widest
from portable_gemm.planning.problem import SCRATCH, AtMost, Matrix, Problem

NARROW_BYTES = 4  # The one access width between an element and a whole vector that gets a kernel.


class Allowance(NamedTuple):
    """What a matrix allows a kernel that takes it in one layout."""

    width: int  # In bytes.
    suits_tensor_map: bool

    @staticmethod
    def to(matrix: Matrix, row_major: bool) -> "Allowance":
        rows = matrix.as_rows(row_major)
        return Allowance(rows.run_length * rows.type.size, rows.suits_tensor_map)


# To a, b and d, of any number of problems.
Allowances = frozenset[tuple[Allowance, Allowance, Allowance]]


def allowances(kernel: Kernel, problems: Sequence[Problem]) -> Allowances:
    """They hold for every kernel with this one's layouts, and many sizes have the same."""
    a, b, d = operands(kernel)
    to = Allowance.to
    return frozenset(
        [(to(x.a, a.row_major), to(x.b, b.row_major), to(x.d, d.row_major)) for x in problems]
    )


def with_alignment(kernel: Kernel, problems: Sequence[Problem]) -> Kernel:
    return narrowed(kernel, allowances(kernel, problems))


@functools.lru_cache(maxsize=4096)
def narrowed(kernel: Kernel, allowed: Allowances) -> Kernel:
    sizes = [operand.type.size for operand in operands(kernel)]
    whole = [VECTOR_BYTES // size for size in sizes]
    alignment = list(map(min, kernel.alignment or whole, whole))
    for each in allowed:
        for i, allowance in enumerate(each):
            width = _width(kernel, allowance, is_result=i == 2)
            alignment[i] = min(alignment[i], max(1, width // sizes[i]))
    return kernel if alignment == whole else changed(kernel, alignment=tuple(alignment))


def _width(kernel: Kernel, allowance: Allowance, is_result: bool) -> int:
    if kernel.pipeline == "specialised":
        # Operands that do not suit TMA are repacked. It stores whole vectors, so it would write
        # past the end of a ragged row of the result.
        is_whole = allowance.suits_tensor_map and allowance.width == VECTOR_BYTES
        return VECTOR_BYTES if is_whole or not is_result else 1
    if allowance.width >= (VECTOR_BYTES if is_result else least_lean_access(kernel)):
        return allowance.width
    return NARROW_BYTES if allowance.width >= NARROW_BYTES else 1


def epilogue_accesses(schedule: Schedule, problems: Sequence[Problem], run: Run) -> Accesses:
    """What suits all the problems, which are as the device sees them."""
    found: dict[str, Access] = {}
    for problem in problems:
        for name, matrix in problem.ends.items():
            repeats = per_column(schedule) if name in PER_COLUMN else _repeats(matrix)
            width = _epilogue_width(matrix.as_rows(run.along_row), run.length)
            width = 1 if problem.cut == "mn"[run.along_row] else width  # A group starts anywhere.
            other = found.get(name, Access(width, repeats))
            repeats = repeats if repeats == other.repeats else "NOTHING"
            found[name] = Access(min(width, other.width), repeats, bool(matrix.spacing))
    return tuple(sorted(found.items()))


def _repeats(matrix: Matrix) -> str:
    if matrix.rows > 1 and not matrix.row_stride:
        return "A_ROW"
    return "A_COLUMN" if matrix.columns > 1 and not matrix.column_stride else "NOTHING"


def _epilogue_width(rows: Matrix, run: int) -> int:
    """Only scratch memory has room for a run that reaches past the real end of its rows."""
    may_be_ragged = type(rows.columns) is AtMost and rows.slot != SCRATCH
    width = widest(rows.type, run)
    return width if rows.run_length >= width and not may_be_ragged else 1
