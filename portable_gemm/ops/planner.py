"""Turns a problem and a kernel into launches: repacking, the product, and split-K's reduction."""

import math
from dataclasses import replace

from portable_gemm.description.elements import ElementType, Operand
from portable_gemm.description.kernel import Kernel, compute_type, operands, transposed
from portable_gemm.description.schedule import LINE_BYTES, STORE_ROWS, VECTOR_BYTES, Schedule, fit
from portable_gemm.description.target import Target
from portable_gemm.description.values import ceil_div
from portable_gemm.errors import UnsupportedError
from portable_gemm.lowering.arguments import Extents
from portable_gemm.lowering.source import (
    HELPER_THREADS,
    Program,
    lower_gemm,
    lower_reduction,
    lower_repack,
    repack_tile,
)
from portable_gemm.ops.launch import Launch, Scalar
from portable_gemm.ops.problem import MAX_MAPPED_EXTENT, Matrix, Problem, Slot

NARROW_BYTES = 4  # The one access width between an element and a whole vector that gets a kernel.


def plan_launches(
    problem: Problem, kernel: Kernel, slices: int, target: Target, processors: int
) -> tuple[list[Launch], int]:
    """The launches, in stream order, and the bytes of scratch memory that they need."""
    fit(kernel, target)  # A kernel that the target cannot run is refused even with nothing to do.
    if kernel.swap_operands:
        problem, kernel = problem.transposed(), transposed(kernel)
    planner = _Planner(target, processors)
    for piece in [] if problem.is_empty else problem.pieces():
        planner.scratch_used = 0  # The pieces run one after the other.
        planner.add_gemm(piece, kernel, slices)
    return planner.launches, planner.scratch_bytes


def with_alignment(kernel: Kernel, problem: Problem) -> Kernel:
    """The kernel with its alignment lowered to what the problem's addresses and sizes allow."""
    widest = [VECTOR_BYTES // operand.type.size for operand in operands(kernel)]
    possible = []
    for matrix, operand in zip((problem.a, problem.b, problem.d), operands(kernel), strict=True):
        lying = matrix.lying(operand.row_major)
        if kernel.pipeline == "specialised":  # Operands that do not suit it are repacked.
            # The copy engine stores whole vectors: it would write past the end of a ragged row.
            whole = lying.suits_tensor_map and lying.run_length * lying.type.size == VECTOR_BYTES
            width = VECTOR_BYTES if matrix is not problem.d or whole else 1
        else:
            width = lying.run_length * matrix.type.size
            width = width if width == VECTOR_BYTES else NARROW_BYTES if width >= NARROW_BYTES else 1
        possible.append(max(1, width // matrix.type.size))
    alignment = list(map(min, possible, kernel.alignment or widest))
    return kernel if alignment == widest else replace(kernel, alignment=alignment)


class _Planner:
    def __init__(self, target: Target, processors: int) -> None:
        self.target = target
        self.processors = processors
        self.launches: list[Launch] = []
        self.scratch_used = 0
        self.scratch_bytes = 0

    def add_gemm(self, problem: Problem, kernel: Kernel, slices: int) -> None:
        if problem.k == 0:
            self._add_reduction(problem, kernel, slices=0)
            return
        if kernel.pipeline == "specialised":
            problem = self._with_mappable_operands(problem, kernel)
        tile_k = kernel.threadblock[2]
        slice_k = ceil_div(ceil_div(problem.k, tile_k), slices) * tile_k
        slices = ceil_div(problem.k, slice_k)
        if slices == 1:
            self._add_product(problem, kernel, slice_k)
            return
        sums = Operand(fit(kernel, self.target).instruction.accumulator, row_major=True)
        outer, inner = problem.batch
        partial = self._scratch(sums.type, problem.m, problem.n, (slices * outer, inner))
        a, b, _ = kernel.alignment or (VECTOR_BYTES,) * 3
        bare = replace(
            kernel,
            c=str(sums),
            activation=None,
            addend_type=None,
            bias_type=None,
            alignment=(a, b, VECTOR_BYTES),
        )
        first_half = replace(problem, c=None, bias=None, d=partial)
        self._add_product(first_half, bare, slice_k, alpha=Scalar(value=1))
        self._add_reduction(replace(problem, a=partial), kernel, slices)

    def _add_product(
        self, problem: Problem, kernel: Kernel, slice_k: int, alpha: Scalar | None = None
    ) -> None:
        schedule = fit(with_alignment(kernel, problem), self.target)
        (tile_m, tile_n, _), (cluster_m, cluster_n) = kernel.threadblock, kernel.cluster
        tile = tile_m * cluster_m, tile_n * cluster_n
        extents = _extents(problem, tile, ceil_div(problem.k, slice_k), slice_k)
        compute = compute_type(schedule.result.type)
        launch = Launch(
            lower_gemm(schedule), problem, extents, compute, alpha, schedule.instruction
        )
        if not schedule.specialised:
            self._add_in_grids(launch)
            return
        cluster = cluster_m * cluster_n
        resident = max(1, self.processors // cluster)
        self.launches.append(
            replace(
                launch,
                extents=extents._replace(blocks=min(extents.end_work, resident) * cluster),
                box_rows=_box_rows(schedule),
                row_major=tuple(operand.row_major for operand in operands(kernel)),
            )
        )

    def _add_reduction(self, problem: Problem, kernel: Kernel, slices: int) -> None:
        elements = problem.batches * problem.m * problem.n
        extents = _extents(problem, (1, 1))._replace(
            slices=slices, end_work=ceil_div(elements, HELPER_THREADS)
        )
        program = lower_reduction(fit(kernel, self.target))
        self._add_in_grids(Launch(program, problem, extents, compute_type(problem.d.type)))

    def _with_mappable_operands(self, problem: Problem, kernel: Kernel) -> Problem:
        if not problem.fits_tensor_maps:
            raise UnsupportedError(
                f"the specialised pipeline takes sizes up to {MAX_MAPPED_EXTENT:,}; "
                f"got {problem.m}x{problem.n}x{problem.k}"
            )
        a, b = (
            self._repacked(matrix.lying(operand.row_major), problem.batch).lying(operand.row_major)
            for matrix, operand in zip((problem.a, problem.b), operands(kernel), strict=False)
        )
        return replace(problem, a=a, b=b)

    def _repacked(self, source: Matrix, batch: tuple[int, ...]) -> Matrix:
        """`source` if a tensor map can describe it, and else a row-major copy in scratch memory."""
        if source.suits_tensor_map:
            return source
        stored = tuple(
            n if step else 1 for n, step in zip(batch, source.batch_strides, strict=True)
        )
        copy = self._scratch(source.type, source.rows, source.columns, stored)
        turns = not source.operand(row_major_if_either=True).row_major
        program: Program = lower_repack(self.target, source.type, turns)
        # Whole vectors are written, and the rows' padding has room for the last one.
        padded = copy._replace(columns=_round_up(source.columns, VECTOR_BYTES // source.type.size))
        copying = Problem(stored, source, source, None, None, padded)
        extents = _extents(copying, repack_tile(source.type, turns))
        self._add_in_grids(Launch(program, copying, extents, compute_type(source.type), Scalar()))
        return copy

    def _scratch(
        self, element: ElementType, rows: int, columns: int, batch: tuple[int, ...]
    ) -> Matrix:
        # Long rows start on cache lines, so that a tile's row never straddles two.
        row_bytes = columns * element.size
        pitch = _round_up(row_bytes, LINE_BYTES if row_bytes > 4 * LINE_BYTES else VECTOR_BYTES)
        outer, inner = batch
        strides = (inner * rows * pitch * (outer > 1), rows * pitch * (inner > 1))
        offset = _round_up(self.scratch_used, LINE_BYTES)
        self.scratch_used = offset + math.prod(batch) * rows * pitch
        self.scratch_bytes = max(self.scratch_bytes, self.scratch_used)
        return Matrix(element, Slot.SCRATCH, rows, columns, pitch, element.size, strides, offset)

    def _add_in_grids(self, launch: Launch) -> None:
        """One block for each piece of work, in as many launches as the grid's limit calls for."""
        total, limit = launch.extents.end_work, self.target.max_blocks
        for first in range(0, total, limit):
            end = min(first + limit, total)
            share = launch.extents._replace(first_work=first, end_work=end, blocks=end - first)
            self.launches.append(replace(launch, extents=share))


def _extents(problem: Problem, tile: tuple[int, int], slices: int = 1, slice_k: int = 0) -> Extents:
    tiles_m, tiles_n = ceil_div(problem.m, tile[0]), ceil_div(problem.n, tile[1])
    outer, inner = problem.batch
    work = tiles_m * tiles_n * outer * inner * slices
    sizes = (problem.m, problem.n, problem.k, outer, inner)
    return Extents(*sizes, slices, slice_k, tiles_m, tiles_n, 0, work, work)


def _box_rows(schedule: Schedule) -> tuple[int, int, int]:
    """Blocks of a cluster that share an operand's tile each load a part of its rows."""
    (m, n, k), (cluster_m, cluster_n) = schedule.kernel.threadblock, schedule.kernel.cluster
    return (
        (m if schedule.a.row_major else k) // cluster_n,
        (k if schedule.b.row_major else n) // cluster_m,
        STORE_ROWS if schedule.stores_by_tensor_map else 0,
    )


def _round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
