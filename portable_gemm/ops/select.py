"""Chooses a kernel: a pure function of the problem and the target's numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from portable_gemm.description.elements import Operand
from portable_gemm.description.kernel import Kernel, operands
from portable_gemm.description.schedule import LINE_BYTES, VECTOR_BYTES, deepest, fit
from portable_gemm.description.target import Target
from portable_gemm.description.values import ceil_div
from portable_gemm.errors import UnsupportedError
from portable_gemm.ops.options import Options, refuse_contradictions, with_epilogue_types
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
# (threadblock m, n; warp m, n), largest first.
WARP_TILES = (
    (128, 128, 64, 64),
    (128, 128, 64, 32),
    (128, 64, 32, 32),
    (64, 64, 32, 32),
    (64, 32, 32, 16),
    (32, 32, 16, 16),
)


def kernel_for(problems: Sequence[Problem], options: Options, target: Target) -> Kernel:
    """The caller's kernel, if the problems agree with it, or else the best for the largest."""
    if options.kernel:
        for problem in problems:
            refuse_contradictions(options.kernel, problem)
        return options.kernel
    problems = [problem.simplified() for problem in problems]
    lead = max(problems, key=lambda problem: problem.m * problem.n * problem.k * problem.batches)
    matrices = [lead.a.operand(True), lead.b.operand(False), lead.d.operand(True)]
    base = with_epilogue_types(base_kernel(matrices, options), lead)
    candidates = list(specialised_kernels(base, target)) if lead.fits_tensor_maps else []
    candidates = candidates or list(warp_kernels(with_alignment(base, problems), target))
    if not candidates:
        raise UnsupportedError(f"{target.name} has room for no kernel of {base.a} by {base.b}")
    best = min(candidates, key=lambda kernel: _cost(kernel, lead, len(problems), target))
    return with_alignment(best, problems)


def base_kernel(matrices: Sequence[Operand], options: Options) -> Kernel:
    """A kernel whose tiles are still to be chosen."""
    a, b, c = map(str, matrices)
    tile = 64, 64, 32
    kernel = Kernel(a, b, c, tile, tile, kind=options.kind, conjugate=options.conjugate)
    return replace(kernel, precision=options.precision, activation=options.activation)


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
        yield from deepest(kernel, MAX_SPECIALISED_STAGES, target)


def warp_kernels(base: Kernel, target: Target) -> Iterator[Kernel]:
    """A large tile and a small one, each the largest whose sums leave registers for the rest."""
    a, b, result = operands(base)
    is_narrow = base.alignment and min(base.alignment[:2]) * a.type.size < VECTOR_BYTES
    interleave = max(a.interleave, b.interleave, result.interleave)
    # Rows of 64 bytes keep two stages of a large tile within every target's shared memory.
    k = max(min(64 // a.type.size, 32 if is_narrow else 64), 8, interleave) * a.type.per_unit
    stages = 4 if "async_copy" in target.features else 2
    kernels = [
        kernel
        for m, n, warp_m, warp_n in WARP_TILES
        for kernel in deepest(
            replace(base, threadblock=(m, n, k), warp=(warp_m, warp_n, k)), stages, target
        )
    ]

    def largest_within(registers: int, rows: int) -> list[Kernel]:
        fitting = [
            x
            for x in kernels
            if _sum_registers(x, target) <= registers and x.threadblock[0] <= rows
        ]
        return fitting[:1] or kernels[-1:]

    # Narrow accesses, and kernels of the other kinds, need many more registers for addresses.
    is_lean = not is_narrow and base.kind == "plain" and interleave == 1
    is_simt = kernels and fit(kernels[0], target).instruction.op_class == "simt"
    large = largest_within(64 if is_simt or not is_lean else 128, 128) if not is_narrow else []
    yield from dict.fromkeys(large + largest_within(32, 64))


def _sum_registers(kernel: Kernel, target: Target) -> int:
    """As on a card with 32 lanes, so that every target gets the same tiles."""
    return kernel.warp[0] * kernel.warp[1] * max(4, fit(kernel, target).total.size) // (4 * 32)


def _cost(kernel: Kernel, problem: Problem, count: int, target: Target) -> float:
    """Waves of tiles, times a tile's arithmetic and the operands that it loads."""
    m, n = (problem.n, problem.m) if kernel.swap_operands else (problem.m, problem.n)
    (tile_m, tile_n, _), (cluster_m, cluster_n) = kernel.threadblock, kernel.cluster
    clusters = ceil_div(m, tile_m * cluster_m) * ceil_div(n, tile_n * cluster_n) * problem.batches
    waves = ceil_div(count * clusters, max(1, target.processors // (cluster_m * cluster_n)))
    return waves * (tile_m * tile_n + 32 * (tile_m / cluster_n + tile_n / cluster_m))
