"""As measure_kernels.py, for the kernels that have quantised operands."""

import argparse
import functools
import multiprocessing
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

from measure_kernels import EFFORT, Entrant, entrants
from measurements import QUANTISED_FILE, Timing, write
from quantised_layers import drawn, on_card, on_host

import portable_gemm as pg
from portable_gemm.profiler.workloads import Workload
from portable_gemm.runtime.selection import current_choice, locate

# The scheme, the target, the rows, and how many problems.
FAMILIES = (
    *(("int4", target, (1, 32), 40) for target in ("sm75", "sm90")),
    *(("mxfp4", target, (1, 32), 16) for target in ("sm75", "sm90")),
    *(("fp8 weights", target, (1, 128), 6) for target in ("sm75", "sm90")),
    ("int4", "sm75", (33, 512), 12),
    ("int4", "sm90", (33, 96), 24),
    ("int4", "sm90", (96, 1024), 32),
    ("mxfp4", "sm90", (33, 512), 8),
    ("fp8 by rows", "sm90", (4, 4096), 32),
    ("fp8 by blocks", "sm90", (4, 4096), 24),
)


def problems(seed: int) -> Iterator[Workload]:
    random = Random(seed)
    for family in FAMILIES:
        yield from drawn(random, *family, narrowest=1536)


def compile_kernel(job: Workload) -> None:
    with pg.use("cuda", job.target):
        a, w = on_host(job)
        pg.plan(a, w.T, kernel=job.kernel, split_k=job.split_k)


def measure(problem: Workload, field: list[Entrant]) -> list[Timing]:
    import torch

    from portable_gemm.profiler.timing import median_seconds

    def run(entrant: Entrant, operands: tuple[object, pg.Quantized]) -> object:
        return pg.gemm(operands[0], operands[1].T, kernel=entrant[0], split_k=entrant[1])

    with pg.use("cuda", problem.target):
        runtime = locate(current_choice()).runtime
        sets = on_card(problem, runtime.device.l2_bytes)
        times = median_seconds([functools.partial(run, x) for x in field], sets, EFFORT, runtime)
    del sets
    torch.cuda.empty_cache()
    return [Timing(problem, *x, seconds * 1e6) for x, seconds in zip(field, times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--output", type=Path, default=QUANTISED_FILE)
    given = parser.parse_args()
    fields = {problem: entrants(problem, near=1.6) for problem in problems(given.seed)}
    jobs = {
        (problem.target, kernel, slices > 1): replace(problem, kernel=kernel, split_k=slices)
        for problem, field in fields.items()
        for kernel, slices in field
    }
    print(f"Compiling {len(jobs)} kernels", flush=True)
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.map(compile_kernel, jobs.values(), chunksize=4)
    timings: list[Timing] = []
    try:
        for problem in Random(given.seed).sample(list(fields), len(fields)):
            timings += measure(problem, fields[problem])
    finally:  # An interrupted run keeps a fair sample.
        write(given.output, timings)


if __name__ == "__main__":
    main()
