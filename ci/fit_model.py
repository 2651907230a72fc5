"""Fits the cost model's constants to the measurements, and judges it on problems that it left out.

It needs SciPy. With --write, the constants go to the package.
"""

import argparse
import functools
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from measurements import TARGETS, Timing, read

from portable_gemm.description.fitting import fit
from portable_gemm.planning import cost
from portable_gemm.planning.cost import Constants, Size
from portable_gemm.planning.problem import planned_alike
from portable_gemm.profiler.search import size_of
from portable_gemm.profiler.workloads import Workload

NEAR = 0.15  # Kernels within this of a problem's best matter most.
RESTRAINT = 0.02  # Holds constants that the measurements say little about near their start.
# An H100 would allow less, with other constants making up for it, but not a card with slower units.
# Hopper's quantised loops run on no such card.
LEAST_MULTIPLYING = 0.9
# Where the fit starts: rough figures from the cards' documents.
START = Constants(
    **dict.fromkeys(("multiplying", "shared", "memory", "shared_row", "straddling_row"), 1),
    **dict.fromkeys(("missing_row", "short_row", "one_stage", "crowding", "few_storers"), 0.5),
    **dict.fromkeys(("serial", "few_warps", "exposed", "easing", "partial_byte"), 0.1),
    **dict.fromkeys(("activated_sum", "narrow_store", "scattered_store", "second_read"), 0.1),
    **dict.fromkeys(("alone", "energy", "loading_energy", "decoded_element", "staged_sum"), 0.05),
    **dict.fromkeys(("direct_sum", "stored_byte", "pair_in_m", "pair_in_n"), 0.02),
    **dict.fromkeys(("loaded_row", "cache_row"), 2.5),
    **dict.fromkeys(("padded_row", "padded_straddling_row"), 10),
    **{"barrier": 60, "slice": 60, "sharing": 200, "cluster_start": 500, "latency": 800},
    **{"idle": 0.2, "start": 1000, "launch": 3000, "reduction": 3000},
)


def is_left_out(problem: Workload) -> bool:
    return zlib.crc32(str(problem.size).encode()) % 4 == 0


class Sample:
    """Timings of one loop, as arrays."""

    def __init__(self, timings: Sequence[Timing]) -> None:
        self.timings, self.target = timings, TARGETS[timings[0].problem.target]
        features = cost.stacked([cost.features_of(x.kernel, self.target) for x in timings])
        self.features = cost.Features(*np.array(features, float))
        sizes = [size_of(x.problem) for x in timings]
        m, n, k, *straddling = np.array([(*x[:3], *x.straddling) for x in sizes], float).T
        if timings[0].problem.name:  # Its tiles are counted for the most rows that a plan serves.
            m = np.array([planned_alike(int(rows))[-1] for rows in m], float)
        self.size = Size(m, n, k, 1, tuple(straddling))
        self.slices = np.array([x.slices for x in timings], float)
        self.measured = np.log([x.microseconds * self.target.clock for x in timings])
        numbers: dict[Workload, int] = {}
        self.problem = np.array([numbers.setdefault(x.problem, len(numbers)) for x in timings])
        self.rows = [np.flatnonzero(self.problem == i) for i in range(len(numbers))]
        self.loss = (
            self.measured - np.array([self.measured[x].min() for x in self.rows])[self.problem]
        )

    def predicted(self, constants: Constants) -> Any:
        return np.log(cost.cycles(self.features, self.size, self.slices, self.target, constants))

    def errors(self, constants: Constants) -> Any:
        """An error that all of a problem's kernels share counts less. It changes no choice, unless
        two loops compete, as for quantised weights."""
        errors, weights = self.predicted(constants) - self.measured, 1 / (1 + self.loss / NEAR)
        shared = np.bincount(self.problem, errors * weights) / np.bincount(self.problem, weights)
        return (
            errors - (0.25 if self.timings[0].problem.name else 0.75) * shared[self.problem]
        ) * weights

    def losses(self, constants: Constants) -> Any:
        """For each problem, the time of the model's favourite over the least that was measured."""
        predicted = self.predicted(constants)
        return np.exp([self.loss[rows[predicted[rows].argmin()]] for rows in self.rows])


def samples(timings: Sequence[Timing], loop: str) -> list[Sample]:
    """Those to fit, and those left out."""
    own = [x for x in timings if loop_of(x) == loop]
    return [Sample([x for x in own if is_left_out(x.problem) == flag]) for flag in (False, True)]


@functools.cache
def loop_of(timing: Timing) -> str:
    return cost.loop_of(fit(timing.kernel, TARGETS[timing.problem.target]))


def fitted(sample: Sample) -> Constants:
    from scipy.optimize import least_squares  # Here, since judging the model does not need it.

    def errors(logarithms: Any) -> Any:
        constants = Constants(*np.exp(logarithms) * START)
        return np.concatenate([sample.errors(constants), RESTRAINT * logarithms])

    least = 0.2 if loop_of(sample.timings[0]).endswith("_specialised") else LEAST_MULTIPLYING
    lowest = [np.log(least) if x == "multiplying" else -np.inf for x in START._fields]
    found = least_squares(
        errors, np.zeros(len(START)), bounds=(lowest, np.inf), loss="soft_l1", f_scale=0.03
    )
    return Constants(*(float(f"{x:.3g}") for x in np.exp(found.x) * START))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--write", action="store_true")
    given = parser.parse_args()
    timings, loops = (
        read(*given.files),
        {x: y._asdict() for x, y in cost.fitted_constants().items()},
    )
    for loop in sorted(set(map(loop_of, timings))):
        seen, unseen = samples(timings, loop)
        constants = fitted(seen)
        loops[loop] = constants._asdict()
        for name, sample in (("fitted", seen), ("left out", unseen)):
            losses = sample.losses(constants) - 1
            print(
                f"{loop}, {len(losses)} problems {name}: the favourite is {losses.mean():.1%} "
                f"slower than the best on average, and {losses.max():.1%} at worst"
            )
    if given.write:
        cost.CONSTANTS_FILE.write_text(json.dumps({"format": 1, "loops": loops}, indent=1) + "\n")


if __name__ == "__main__":
    main()
