"""Searches for a workload's fastest kernel, on data of its own."""

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any

from portable_gemm.description.fitting import deepest, fit
from portable_gemm.description.kernel import Kernel, changed, operands
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.target import Target
from portable_gemm.errors import BackendError, UnsupportedError
from portable_gemm.ops.parallel import started
from portable_gemm.planning import candidates
from portable_gemm.planning.cost import Model, Size, loop_of
from portable_gemm.planning.options import Options
from portable_gemm.planning.problem import SECTOR_BYTES
from portable_gemm.planning.tiles import specialised_kernels
from portable_gemm.profiler.measure import gpu_trials
from portable_gemm.profiler.workloads import HEAT, Effort, Workload
from portable_gemm.runtime.selection import Location

# Besides those that `gemm` chooses among.
FURTHER_WARP_TILES = ((128, 256, 64, 64), (128, 64, 64, 32), (64, 128, 32, 64), (32, 64, 16, 32))
MOST_TIMED = 24
FINALISTS = 3
LEAST_GAIN = 1.02  # Less than this is within the noise of timing.


@dataclass(frozen=True)
class Tuned:
    best: Kernel
    default_seconds: float
    best_seconds: float


def search_space(like: Kernel, target: Target) -> list[Kernel]:
    """Kernels with the types, layouts and epilogue of `like`."""
    options = Options(activation=like.activation, precision=like.precision, kind=like.kind)
    base = candidates.base_kernel(operands(like), options)
    kernels = specialised_kernels(base, target, every=True)
    kernels += candidates.thin_kernels(base, target)
    kernels += candidates.warp_kernels(base, target, every=True)
    for usual in candidates.few_warp_kernels(base, target):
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


def ranked(kernels: list[Kernel], size: Size, target: Target) -> list[Kernel]:
    """Kernels of one loop, each with and without split-K, from the model's favourite on."""
    model = Model(kernels, target)
    times = dict(zip(kernels, model.cycles(size), strict=True))
    for kernel, time, slices in zip(kernels, *model.best_split(size), strict=True):
        if slices > 1 and time < 1.2 * times[kernel]:
            times[changed(kernel, split_k_mode="parallel")] = time
    return sorted(times, key=times.__getitem__)


def _shortlist(default: Kernel, size: Size, target: Target) -> list[Kernel]:
    """The model's favourites within the default's loop, and the first of each other loop."""
    loops: dict[str, list[Kernel]] = {}
    for kernel in search_space(default, target):
        loops.setdefault(loop_of(fit(kernel, target)), []).append(kernel)
    own = loop_of(fit(default, target))
    return [
        kernel
        for loop, kernels in loops.items()
        for kernel in ranked(kernels, size, target)[: MOST_TIMED if loop == own else 1]
    ]


def search(workload: Workload, location: Location, kind_of_trial: Any = None) -> Tuned:
    trials = gpu_trials()
    trial = (kind_of_trial or trials.Trial)(workload, location.runtime)
    default = trial.kernel()
    kernels = _shortlist(default, size_of(workload), location.target)
    with started(lambda kernel: trial.kernel(kernel=kernel), kernels) as compiled:
        # A convolution may be beyond the limits of Hopper's pipeline.
        kernels = [x.result() for x in compiled if not isinstance(x.exception(), UnsupportedError)]

    def race(entrants: list[Kernel], effort: Effort) -> list[float]:
        calls = [functools.partial(trial.ours, kernel=kernel) for kernel in entrants]
        return list(trials.median_seconds(calls, trial.input_sets, effort, location.runtime))

    # A card at its power limit flatters whatever follows a slow kernel, so the best race again.
    heats = race(kernels, HEAT)
    finalists = [kernels[i] for i in sorted(range(len(kernels)), key=heats.__getitem__)[:FINALISTS]]
    default_seconds, *times = race([default, *finalists], Effort(rounds=6, round_seconds=0.004))
    best = finalists[times.index(min(times))]
    if default_seconds < LEAST_GAIN * min(times):
        return Tuned(default, default_seconds, default_seconds)
    if failure := trial.verify(kernel=best):
        raise BackendError(f"{best} is wrong for {workload}: {failure}. Please report this.")
    return Tuned(best, default_seconds, min(times))
