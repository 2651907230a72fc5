"""Searches for a workload's fastest kernel, on data of its own."""

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any

from portable_gemm.description.kernel import Kernel, operands
from portable_gemm.description.schedule import VECTOR_BYTES, deepest
from portable_gemm.description.target import Target
from portable_gemm.errors import BackendError
from portable_gemm.ops.parallel import started
from portable_gemm.planning import candidates
from portable_gemm.planning.candidates import SpecialisedTile
from portable_gemm.planning.cost import Size, cycles, filling_slices
from portable_gemm.planning.options import Options
from portable_gemm.planning.problem import SECTOR_BYTES
from portable_gemm.planning.select import fastest
from portable_gemm.profiler.measure import gpu_trials
from portable_gemm.profiler.workloads import Effort, Workload
from portable_gemm.runtime.selection import Location

# Besides those that `gemm` chooses among.
FURTHER_TILES = (
    SpecialisedTile(128, 128, 64, cluster=(2, 1)),
    SpecialisedTile(128, 160, 64),
    SpecialisedTile(128, 96, 64),
    SpecialisedTile(128, 64, 128, ping_pong=True),
    SpecialisedTile(64, 128, 64, ping_pong=True),
    SpecialisedTile(64, 32, 64, most_stages=12),
    SpecialisedTile(64, 16, 64, most_stages=16, transposed=True),
    SpecialisedTile(64, 8, 64, most_stages=12, transposed=True),
)
FURTHER_WARP_TILES = ((128, 256, 64, 64), (128, 64, 64, 32), (64, 128, 32, 64), (32, 64, 16, 32))
MOST_TIMED = 12
FINALISTS = 3
LEAST_GAIN = 1.02  # Less than this is within the noise of timing.


@dataclass(frozen=True)
class Tuned:
    default: Kernel
    best: Kernel
    default_seconds: float
    best_seconds: float


def search_space(like: Kernel, target: Target) -> list[Kernel]:
    """Kernels with the types, layouts and epilogue of `like`."""
    options = Options(activation=like.activation, precision=like.precision, kind=like.kind)
    base = candidates.base_kernel(operands(like), options)
    specialised_tiles = candidates.SPECIALISED_TILES + FURTHER_TILES
    kernels = list(candidates.specialised_kernels(base, target, specialised_tiles))
    kernels += candidates.thin_kernels(base, target)
    for usual in candidates.warp_kernels(base, target):
        own_tile = *usual.threadblock[:2], *usual.warp[:2]
        tiles = own_tile, *candidates.WARP_TILES, *FURTHER_WARP_TILES
        for (m, n, *warp), k in itertools.product(tiles, (usual.warp[2], 2 * usual.warp[2])):
            kernel = replace(usual, threadblock=(m, n, k), warp=(*warp, k))
            kernels += deepest(kernel, usual.stages, target)
    return list(dict.fromkeys(kernels))


def size_of(workload: Workload) -> Size:
    m, n, k = workload.size
    rows = (k if workload.a.row_major else m), (n if workload.b.row_major else k)
    a, b = (length * workload.a.type.size % SECTOR_BYTES == VECTOR_BYTES for length in rows)
    return Size(m, n, k, workload.batch, (a, b))


def _shortlist(default: Kernel, size: Size, target: Target) -> list[Kernel]:
    """The model's favourites within the default's pipeline, each with and without split-K."""
    timed, other_pipeline = {}, []
    for kernel in search_space(default, target):
        if kernel.pipeline != default.pipeline:
            other_pipeline.append(kernel)
            continue
        seen = size.seen_by(kernel)
        timed[kernel] = cycles(seen, kernel, target, 1)
        if (slices := filling_slices(seen, kernel, target)) > 1:
            timed[replace(kernel, split_k_mode="parallel")] = cycles(seen, kernel, target, slices)
    rival = [fastest(other_pipeline, size, None, target)] if other_pipeline else []
    most = MOST_TIMED * (2 if default.pipeline == "warp" else 1)
    return sorted(timed, key=timed.__getitem__)[:most] + rival


def search(workload: Workload, location: Location, kind_of_trial: Any = None) -> Tuned:
    trials = gpu_trials()
    trial = (kind_of_trial or trials.Trial)(workload, location.runtime)
    default = trial.kernel()
    kernels = _shortlist(default, size_of(workload), location.target)
    with started(lambda kernel: trial.kernel(kernel=kernel), kernels) as compiled:
        kernels = [each.result() for each in compiled]

    def race(entrants: list[Kernel], effort: Effort) -> list[float]:
        calls = [functools.partial(trial.ours, kernel=kernel) for kernel in entrants]
        return list(trials.median_seconds(calls, trial.input_sets, effort, location.runtime))

    # A card at its power limit flatters whatever follows a slow kernel, so the best race again.
    heats = race(kernels, Effort(rounds=2, round_seconds=0.001))
    finalists = [kernels[i] for i in sorted(range(len(kernels)), key=heats.__getitem__)[:FINALISTS]]
    default_seconds, *times = race([default, *finalists], Effort(rounds=6, round_seconds=0.004))
    best = finalists[times.index(min(times))]
    if default_seconds < LEAST_GAIN * min(times):
        return Tuned(default, default, default_seconds, default_seconds)
    if failure := trial.verify(kernel=best):
        raise BackendError(f"{best} is wrong for {workload}: {failure}. Please report this.")
    return Tuned(default, best, default_seconds, min(times))
