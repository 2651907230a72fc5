"""Draws shapes from the ranges of the benchmark's groups, to look for cliffs between problems.

For each it prints the ratio to the baseline, and what the default kernel loses to a tuned one.
"""

import math
import random
import statistics
import sys
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from portable_gemm.profiler import table
from portable_gemm.profiler.measure import measure
from portable_gemm.profiler.search import search
from portable_gemm.profiler.workloads import BENCHMARK, Effort, Group, Workload, read_groups
from portable_gemm.runtime.selection import current_choice, locate

SEED = 20261302
SHAPES_IN_GROUP = 4


def draw(group: Group, generator: random.Random) -> Workload:
    """Each size lies between those of two of the group's problems, on a logarithmic scale."""
    first, second = generator.sample(group.workloads, 2)
    share = generator.uniform(0.15, 0.85)
    exact = [
        x**share * y ** (1 - share) * generator.uniform(0.85, 1.15)
        for x, y in zip(first.size, second.size, strict=True)
    ]
    multiple = 1 if group.name == "ragged" else 8
    m, n, k = (
        math.ceil(size / step) * step
        for size, step in zip(exact, (1, multiple, multiple), strict=True)
    )
    m = m if first.a.row_major else math.ceil(m / multiple) * multiple
    return replace(
        first,
        size=(m, n, k),
        batch=round(first.batch**share * second.batch ** (1 - share)),
        floor=0.8,
    )


def main() -> int:
    generator = random.Random(int(sys.argv[1]) if len(sys.argv) > 1 else SEED)
    location, ratios, losses = locate(current_choice()), [], []
    print(table.HEADER)
    for group in read_groups(BENCHMARK)[:5]:
        for _ in range(SHAPES_IN_GROUP):
            measurement = measure(draw(group, generator), Effort())
            print(table.row(measurement, verified=True), end="; ")
            if measurement.ratio is None:
                return 1
            tuned = search(measurement.workload, location)
            ratios.append(measurement.ratio)
            losses.append(tuned.default_seconds / tuned.best_seconds - 1)
            print(f"{losses[-1]:.0%} slower than {table.kernel_summary(tuned.best)}", flush=True)
    loss = statistics.mean(losses)
    print(f"further shapes: least ratio {min(ratios):.2f}; {loss:.1%} slower than tuned on average")
    return 0


if __name__ == "__main__":
    sys.exit(main())
