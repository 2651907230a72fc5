"""Measures one workload: checks our result, then times it beside the baseline."""

import importlib
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace
from typing import Any

from portable_gemm.arrays.views import dense_view, untouched_array
from portable_gemm.description.fitting import fit
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import Schedule
from portable_gemm.errors import requiring
from portable_gemm.ops.gemm import plan
from portable_gemm.ops.parallel import started
from portable_gemm.profiler.workloads import Effort, Workload
from portable_gemm.runtime.selection import current_choice, locate, use
from portable_gemm.suite import check
from portable_gemm.suite.cases import Case


@dataclass(frozen=True)
class Measurement:
    workload: Workload
    kernel: Kernel | None  # The depthwise kernel has no tiles to describe.
    schedule: Schedule | None
    failure: str | None  # Why the result is wrong, if it is.
    seconds: float | None = None  # None on the emulator, whose times say nothing about a GPU.
    baseline_seconds: float | None = None
    errors: tuple[float, float] | None = None  # Ours and the baseline's, where they are compared.

    @property
    def ratio(self) -> float | None:
        return self.seconds and self.baseline_seconds and self.baseline_seconds / self.seconds


def measure(workload: Workload, effort: Effort) -> Measurement:
    with use(target=workload.target):
        location = locate(current_choice())
        if location.runtime.is_emulated:
            kernel = kernel_on_host(workload)
            settings = workload.batch, workload.alpha, workload.beta, workload.bias
            case = Case(str(workload), workload.size, kernel, *settings, workload.split_k or 1)
            failure = " ".join(check.failures(case)) if effort.verify else None
            return Measurement(workload, kernel, fit(kernel, location.target), failure or None)
        trial = gpu_trials().Trial(workload, location.runtime)
        kernel, failure = trial.kernel(), trial.verify() if effort.verify else None
        schedule = fit(kernel, location.target)
        if failure:
            return Measurement(workload, kernel, schedule, failure)
        compares_errors = effort.verify and workload.precision == "tf32x3"
        errors = trial.largest_errors() if compares_errors else None
        timed = Measurement(workload, kernel, schedule, None, *trial.race(effort))
        return replace(timed, errors=errors)


def gpu_trials() -> Any:
    """The module that needs PyTorch."""
    with requiring("torch"):  # For the baseline, and for graphs.
        return importlib.import_module("portable_gemm.profiler.trial")


def kernel_on_host(workload: Workload) -> Kernel:
    """The kernel that `gemm` would run. The arrays are never touched, so they take no memory."""
    m, n, k = workload.size
    a, b, out = (
        untouched_array(dense_view(x.type.stored, (workload.batch, *shape), not x.row_major))
        for x, shape in ((workload.a, (m, k)), (workload.b, (k, n)), (workload.result, (m, n)))
    )
    bias = untouched_array(dense_view(workload.result.type, (n,))) if workload.bias else None
    return plan(a, b, bias=bias, out=out, **workload.keywords).kernel


def compile_ahead(workloads: Sequence[Workload]) -> None:
    """On every core, and before any timing. An error will come again when its turn does."""

    def compile_kernels(workload: Workload) -> None:
        with use(target=workload.target):
            kernel_on_host(workload)

    with started(compile_kernels, workloads) as compiling:
        wait(compiling)
