"""Compiles and measures a record's products, for `warm`, `profile` and `tune`."""

import collections
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

from portable_gemm.arrays.views import untouched_array
from portable_gemm.description.fitting import fit
from portable_gemm.description.values import format_shape
from portable_gemm.errors import requiring
from portable_gemm.frameworks.products import ATTENTION, GROUPED, GROUPED_ALONG_K, MOE
from portable_gemm.ops.parallel import started
from portable_gemm.porting.entries import RecordedProduct
from portable_gemm.porting.quantised_layouts import is_quantised, made_with
from portable_gemm.porting.recorder import kernel_name
from portable_gemm.porting.records import Record
from portable_gemm.porting.replay import failure_of, host_array, views_of
from portable_gemm.profiler.measure import Measurement
from portable_gemm.profiler.workloads import Effort, Workload
from portable_gemm.runtime.selection import current_choice, locate
from portable_gemm.suite.memory import require_memory

_UNTIMED = {ATTENTION: "attentions"} | dict.fromkeys(
    (MOE, GROUPED, GROUPED_ALONG_K), "grouped products"
)


@dataclass(frozen=True, kw_only=True)
class RecordedWorkload(Workload):
    """Its size and layouts are those of the product as the kernel sees it."""

    recorded: RecordedProduct
    has_fixed_tiles: bool  # A depthwise or grouped convolution's follow from its channels.

    def __str__(self) -> str:
        _, layouts, _, calls = self.recorded
        taps = f" conv {format_shape(layouts['w'].shape[2:])}" if "w" in layouts else ""
        return f"{super().__str__()}{taps}" + f" ({calls} calls)" * (calls > 1)


def planned_products(record: Record, products: list[RecordedProduct]) -> list[Any]:
    """Compiles their kernels. Host arrays reach a GPU as dense copies, which may need others."""
    choice = current_choice()
    on_host = locate(choice).runtime.is_emulated or record.run.framework != "torch"
    make = partial(made_with, untouched_array if on_host else trials().device_array)
    with started(lambda each: views_of(each).mapped(make).planned(choice), products) as calls:
        return [each.result() for each in calls]


def _untimed(recorded: RecordedProduct) -> str | None:
    """What such products are called, if `profile` and `tune` leave them out."""
    is_coded = any(map(is_quantised, recorded.layouts.values()))
    return _UNTIMED.get(recorded.operation) or ("quantised products" if is_coded else None)


def workloads_of(record: Record) -> list[Workload]:
    for kind, count in collections.Counter(filter(None, map(_untimed, record.products))).items():
        message = f"the record's {count} {kind} are neither timed nor tuned"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    plain = [x for x in record.products if not _untimed(x)]
    return [
        RecordedWorkload(
            (call.planned.rows or problem.m, problem.n, problem.k),
            *(problem.a.operand(True), problem.b.operand(False), problem.d.operand(True)),
            batch=problem.batches,
            alpha=recorded.settings.get("alpha", 1),
            beta=recorded.settings.get("beta", 1) if problem.c else 0,
            bias=bool(problem.bias),
            precision=recorded.settings.get("precision"),
            name=kernel_name(call),
            recorded=recorded,
            has_fixed_tiles=not call.planned.kernel or call.planned.kernel.groups > 1,
        )
        for recorded, call in zip(plain, planned_products(record, plain), strict=True)
        if (problem := call.planned.problem) and not problem.is_empty and problem.k
    ]


def measure_recorded(workload: Any, effort: Effort) -> Measurement:
    location, times = locate(current_choice()), []
    if location.runtime.is_emulated:
        m, n, k = workload.size
        require_memory(workload, workload.batch * (m * k + k * n + m * n))
        product = views_of(workload.recorded).mapped(host_array)
    else:
        trial = trials().RecordedTrial(workload, location.runtime)
        product = trial.product()
    kernel = product.planned(current_choice()).planned.kernel
    failure = failure_of(product) if effort.verify else None
    if not (failure or location.runtime.is_emulated):
        times = trial.race(effort)
    schedule = fit(kernel, location.target) if kernel else None
    return Measurement(workload, kernel, schedule, failure, *times)


def trials() -> Any:
    """The module that needs PyTorch."""
    with requiring("torch"):
        from portable_gemm.porting import replay_trial
    return replay_trial
