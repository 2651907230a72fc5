"""Times many kernels on drawn problems, on an H100, for ci/fit_model.py to fit the cost model to.

For each problem it takes the model's favourites, and a sample of the others that might come near.
"""

import argparse
import functools
import multiprocessing
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from measurements import FILE, TARGETS, Timing, base_of, problem_of, write

from portable_gemm.description.elements import BF16, F16, Operand
from portable_gemm.description.kernel import Kernel
from portable_gemm.planning.candidates import warp_kernels
from portable_gemm.planning.coded_tiles import coded_kernels
from portable_gemm.planning.cost import Model, slice_options
from portable_gemm.planning.tiles import specialised_kernels
from portable_gemm.profiler.draws import Drawn, between, draw
from portable_gemm.profiler.measure import gpu_trials, kernel_on_host
from portable_gemm.profiler.search import size_of
from portable_gemm.profiler.workloads import Effort, Workload
from portable_gemm.runtime.selection import current_choice, locate, use

# How many problems of each family.
WARP_LOOP = {"large": 5, "medium": 40, "decode": 24, "skinny": 10, "other": 10}
HOPPER = {"large": 24, "medium": 64, "decode": 24, "skinny": 32, "fused": 24, "other": 24}
AS_F16 = {"large": 2, "medium": 12, "decode": 6}
FAVOURITES, OTHERS, NEAR = 12, 8, 1.3
EFFORT = Effort(rounds=2, round_seconds=0.0003, warmup_calls=1)
Entrant = tuple[Kernel, int]  # With its slices.


def drawn(counts: dict[str, int], seed: int) -> Iterator[Drawn]:
    generator = random.Random(seed)
    for family, count in counts.items():
        yield from draw([family], count, seed) if family != "other" else ()
    for _ in range(
        counts.get("other", 0)
    ):  # Small, short in k, or with rows that straddle sectors.
        m, n = between(generator, 64, 32768, 8), between(generator, 32, 4096, 8)
        yield Drawn((m, n, between(generator, 64, 4096, 8)))


def problems(seed: int) -> Iterator[Workload]:
    """The warp loop gets one layout, since the model knows no difference between them there."""
    for target, element, counts in (
        ("sm75", F16, WARP_LOOP),
        ("sm75", BF16, AS_F16),
        ("sm80", F16, WARP_LOOP),
        ("sm90", F16, HOPPER),
    ):
        for size, *by_rows, activation in drawn(counts, seed):
            a, b = (Operand(element, x) for x in (by_rows if target == "sm90" else (True, False)))
            yield problem_of(target, size, a, b, activation and "gelu_tanh")


@functools.cache
def model_for(base: Kernel, target_name: str) -> Model:
    target = TARGETS[target_name]
    if base.b_coding:
        return Model(coded_kernels(base, target), target)
    return Model(specialised_kernels(base, target) or warp_kernels(base, target), target)


def entrants(problem: Workload, near: float = NEAR) -> list[Entrant]:
    model, size, times = model_for(base_of(problem), problem.target), size_of(problem), {}
    for slices in [np.ones(len(model.kernels)), *slice_options(model.features, size)]:
        each = zip(model.kernels, map(int, slices), strict=True)
        times.update(zip(each, model.cycles(size, slices), strict=True))
    ranked = sorted(times, key=times.__getitem__)
    share = 2 if problem.operations > 2e11 else 1  # Large problems take long, and vary less.
    rest = [x for x in ranked[FAVOURITES // share :] if times[x] < near * times[ranked[0]]]
    generator = random.Random(str(problem))
    field = ranked[: FAVOURITES // share] + generator.sample(rest, min(len(rest), OTHERS // share))
    return generator.sample(field, len(field))


def compile_kernel(workload: Workload) -> None:
    with use("cuda", workload.target):
        kernel_on_host(workload)


def measure(problem: Workload, field: list[Entrant]) -> list[Timing]:
    with use("cuda", problem.target):
        trials, runtime = gpu_trials(), locate(current_choice()).runtime
        trial = trials.Trial(problem, runtime)
        calls = [functools.partial(trial.ours, kernel=x, split_k=slices) for x, slices in field]
        times = trials.median_seconds(calls, trial.input_sets[:48], EFFORT, runtime)
    trials.torch.cuda.empty_cache()
    return [Timing(problem, *x, seconds * 1e6) for x, seconds in zip(field, times, strict=True)]


def measure_all(
    fields: dict[Workload, list[Entrant]],
    compile_one: Callable[[Workload], None],
    measure_one: Callable[[Workload, list[Entrant]], list[Timing]],
    given: argparse.Namespace,
) -> None:
    jobs = {
        (problem.target, kernel, slices > 1): replace(problem, kernel=kernel, split_k=slices)
        for problem, field in fields.items()
        for kernel, slices in field
    }
    print(f"Compiling {len(jobs)} kernels", flush=True)
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.map(compile_one, jobs.values(), chunksize=4)
    print(f"Timing {len(fields)} problems", flush=True)
    timings: list[Timing] = []
    try:
        for problem in random.Random(given.seed).sample(list(fields), len(fields)):
            timings += measure_one(problem, fields[problem])
    finally:  # An interrupted run keeps a fair sample.
        write(given.output, timings)


def arguments(description: str, file: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("seed", type=int)
    parser.add_argument("--output", type=Path, default=file)
    return parser.parse_args()


def main() -> None:
    given = arguments(__doc__, FILE)
    fields = {problem: entrants(problem) for problem in problems(given.seed)}
    measure_all(fields, compile_kernel, measure, given)


if __name__ == "__main__":
    main()
