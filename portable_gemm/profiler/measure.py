"""Measures one workload: checks our result, then times it beside the baseline."""

from dataclasses import dataclass

import numpy as np

from portable_gemm.description.kernel import Kernel
from portable_gemm.errors import BackendError
from portable_gemm.ops.gemm import plan
from portable_gemm.profiler.workloads import Workload
from portable_gemm.runtime.selection import current_choice, locate, use
from portable_gemm.suite import check
from portable_gemm.suite.cases import Case


@dataclass(frozen=True)
class Effort:
    rounds: int = 9
    verify: bool = True


@dataclass(frozen=True)
class Measurement:
    workload: Workload
    kernel: Kernel
    failure: str | None  # Why the result is wrong, if it is.
    seconds: float | None = None  # None on the emulator, whose times say nothing about a GPU.
    baseline_seconds: float | None = None

    @property
    def ratio(self) -> float | None:
        return self.seconds and self.baseline_seconds and self.baseline_seconds / self.seconds


def measure(workload: Workload, effort: Effort) -> Measurement:
    with use(target=workload.target):
        location = locate(current_choice())
        if location.runtime.is_emulated:
            return _verify_on_host(workload, effort)
        try:
            from portable_gemm.profiler.trial import Trial
        except ImportError as error:
            raise BackendError(
                f"profiling on a GPU needs PyTorch, for the baseline and for graphs ({error}); "
                "pip install 'portable_gemm[torch]'"
            ) from None
        trial = Trial(workload, location.runtime)
        failure = trial.verify() if effort.verify else None
        if failure:
            return Measurement(workload, trial.kernel(), failure)
        return Measurement(workload, trial.kernel(), None, *trial.race(effort.rounds))


def _verify_on_host(workload: Workload, effort: Effort) -> Measurement:
    m, n, k = workload.size
    a, b, out = (
        np.empty((workload.batch, *shape), x.type.dtype)
        if x.row_major
        else np.empty((workload.batch, *shape[::-1]), x.type.dtype).swapaxes(1, 2)
        for x, shape in ((workload.a, (m, k)), (workload.b, (k, n)), (workload.result, (m, n)))
    )
    kernel = plan(a, b, out=out, **workload.keywords).kernel
    settings = workload.batch, workload.alpha, workload.beta, workload.bias, workload.split_k or 1
    case = Case(str(workload), workload.size, kernel, *settings)
    failures = check.failures(case) if effort.verify else []
    return Measurement(workload, kernel, " ".join(failures) or None)
