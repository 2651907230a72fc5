"""As measure_kernels.py, for the kernels that have quantised operands."""

import functools
from collections.abc import Iterator
from random import Random

from measure_kernels import EFFORT, Entrant, arguments, entrants, measure_all
from measurements import QUANTISED_FILE, Timing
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
    given = arguments(__doc__, QUANTISED_FILE)
    fields = {problem: entrants(problem, near=1.6) for problem in problems(given.seed)}
    measure_all(fields, compile_kernel, measure, given)


if __name__ == "__main__":
    main()
