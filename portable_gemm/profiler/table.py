"""Prints measurements, each ratio beside its target."""

import statistics
from collections.abc import Sequence

from portable_gemm.description.kernel import Kernel
from portable_gemm.description.values import format_shape
from portable_gemm.errors import printable
from portable_gemm.profiler.measure import Measurement
from portable_gemm.profiler.workloads import Group

_ROW = "{:<40} {:>8} {:>9} {:>8} {:>11} {:>6} {:>11}  {}"
HEADER = _ROW.format(
    "problem", "verified", "us", "TFLOP/s", "baseline us", "ratio", "target", "kernel"
)


def kernel_summary(kernel: Kernel | None) -> str:
    if kernel is None:
        return "depthwise"
    warp = kernel.warp[: 2 if kernel.warp[2] == kernel.threadblock[2] else 3]
    notes = (
        f"{format_shape(kernel.threadblock)}/{format_shape(warp)}",
        f"{kernel.stages} stages",
        kernel.pipeline != "warp" and kernel.pipeline,
        max(kernel.cluster) > 1 and f"cluster {format_shape(kernel.cluster)}",
        kernel.ping_pong and "ping-pong",
        kernel.swap_operands and "swapped",
        kernel.converts_first and "converts first",
        kernel.groups > 1 and f"{kernel.groups} groups",
        kernel.split_k_mode and "split K",
    )
    return ", ".join(note for note in notes if note)


def _against(ratio: float | None, target: float | None) -> str:
    if ratio is None or target is None:
        return ""
    return f"{target:.2f} {'met' if ratio >= target else 'MISSED'}"


def _errors(measurement: Measurement) -> str:
    errors = measurement.errors
    return f"; largest error {errors[0]:.1e}, the baseline's {errors[1]:.1e}" if errors else ""


def host_rows(situations: dict[str, dict[str, float]]) -> str:
    rows = []
    for situation, costs in situations.items():
        rows.append(f"Host time for a call on small tensors, with {situation}")
        rows += (
            f"  {name}: {seconds * 1e6:.1f} us, ratio {costs['torch.mm'] / seconds:.2f}"
            for name, seconds in costs.items()
        )
    return "\n".join(rows)


def row(measurement: Measurement, verified: bool) -> str:
    workload, seconds, ratio = measurement.workload, measurement.seconds, measurement.ratio
    return _ROW.format(
        printable(str(workload)),
        "WRONG" if measurement.failure else "yes" if verified else "no",
        f"{seconds * 1e6:.1f}" if seconds else "-",
        f"{workload.operations / seconds / 1e12:.1f}" if seconds else "-",
        f"{measurement.baseline_seconds * 1e6:.1f}" if measurement.baseline_seconds else "-",
        f"{ratio:.2f}" if ratio else "-",
        _against(ratio, workload.floor),
        measurement.failure
        or (workload.name or kernel_summary(measurement.kernel)) + _errors(measurement),
    )


def group_row(group: Group, measurements: Sequence[Measurement]) -> str:
    ratios = [each.ratio for each in measurements if each.ratio]
    is_complete = ratios and len(ratios) == len(measurements)
    mean = statistics.geometric_mean(ratios) if is_complete else None
    shown = f"{mean:.3f}" if mean else "-"
    baselines = ", ".join(dict.fromkeys(each.workload.baseline for each in measurements))
    note = f"baseline: {baselines}; least {min(ratios):.2f}" if mean else ""
    title = f"{printable(group.name)}: geometric mean"
    return _ROW.format(title, *[""] * 4, shown, _against(mean, group.mean), note).rstrip()
