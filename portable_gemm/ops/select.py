"""Chooses a kernel: a pure function of the problem and the target's numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from portable_gemm.description.elements import Operand
from portable_gemm.description.kernel import Kernel, multiplied_type, operands
from portable_gemm.description.schedule import LINE_BYTES, VECTOR_BYTES, fit
from portable_gemm.description.target import Target
from portable_gemm.description.values import ceil_div
from portable_gemm.errors import UnsupportedError
from portable_gemm.ops.options import Options, with_epilogue_types
from portable_gemm.ops.planner import with_alignment
from portable_gemm.ops.problem import Problem

# (threadblock m, n; consumers; cluster), largest first.
SPECIALISED_TILES = (
    (128, 256, 2, (2, 1)),
    (128, 256, 2, (1, 1)),
    (128, 128, 2, (1, 1)),
    (64, 128, 1, (1, 1)),
    (64, 64, 1, (1, 1)),
)
MAX_SPECIALISED_STAGES = 8


def choose_kernel(problem: Problem, options: Options, target: Target) -> Kernel:
    matrices = [problem.a.operand(True), problem.b.operand(False), problem.d.operand(True)]
    base = with_epilogue_types(
        base_kernel(matrices, options.precision, options.activation), problem
    )
    candidates = list(specialised_kernels(base, target)) if problem.fits_tensor_maps else []
    candidates = candidates or list(warp_kernels(with_alignment(base, problem), target))
    return with_alignment(min(candidates, key=lambda k: _cost(k, problem, target)), problem)


def base_kernel(
    matrices: Sequence[Operand], precision: str | None, activation: str | None
) -> Kernel:
    """A kernel whose tiles are still to be chosen."""
    a, b, c = map(str, matrices)
    return Kernel(a, b, c, (64, 64, 32), (64, 64, 32), precision=precision, activation=activation)


def specialised_kernels(base: Kernel, target: Target) -> Iterator[Kernel]:
    """The candidates that have the types, layouts and epilogue of `base`."""
    a, _, result = operands(base)
    k = LINE_BYTES // a.type.size
    for m, n, consumers, cluster in SPECIALISED_TILES:
        kernel = replace(
            base,
            threadblock=(m, n, k),
            warp=(m // consumers, n, k),
            pipeline="specialised",
            cluster=cluster,
            swap_operands=not result.row_major,
        )
        yield from _deepest(kernel, MAX_SPECIALISED_STAGES, target)


def warp_kernels(base: Kernel, target: Target) -> Iterator[Kernel]:
    a, b, _ = operands(base)
    types = tuple(multiplied_type(x.type, base.precision) for x in (a, b))
    has_matrix = any((i.a_type, i.b_type) == types for i in target.instructions)
    aligned = not base.alignment or min(base.alignment[:2]) * a.type.size == VECTOR_BYTES
    # Rows of 64 bytes keep two stages of a large tile within every target's shared memory.
    k = 64 // a.type.size if aligned else min(32, 64 // a.type.size)
    tiles = [((64, 64, k), (32, 32, k))]
    if aligned:  # Narrow accesses need so many registers for addresses that large tiles spill.
        tiles.insert(0, ((128, 128, k), (64, 64 if has_matrix else 32, k)))
    stages = 4 if "async_copy" in target.features else 2
    for threadblock, warp in tiles:
        yield from _deepest(replace(base, threadblock=threadblock, warp=warp), stages, target)


def _deepest(kernel: Kernel, most_stages: int, target: Target) -> Iterator[Kernel]:
    """The kernel with as many stages as the target has room for, if it runs there at all."""
    for stages in range(most_stages, 0, -1):
        try:
            fit(deep := replace(kernel, stages=stages), target)
        except UnsupportedError:
            continue
        yield deep
        return


def _cost(kernel: Kernel, problem: Problem, target: Target) -> float:
    """Waves of tiles, times a tile's arithmetic and the operands that it loads."""
    m, n = (problem.n, problem.m) if kernel.swap_operands else (problem.m, problem.n)
    (tile_m, tile_n, _), (cluster_m, cluster_n) = kernel.threadblock, kernel.cluster
    clusters = ceil_div(m, tile_m * cluster_m) * ceil_div(n, tile_n * cluster_n) * problem.batches
    waves = ceil_div(clusters, max(1, target.processors // (cluster_m * cluster_n)))
    return waves * (tile_m * tile_n + 32 * (tile_m / cluster_n + tile_n / cluster_m))
