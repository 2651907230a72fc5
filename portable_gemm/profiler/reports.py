"""Measurements as CSV, under cutlass_profiler's column names, and as a plot."""

import csv
import io
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import Schedule
from portable_gemm.errors import ArgumentError, printable, requiring
from portable_gemm.files import is_device, write_output
from portable_gemm.profiler.measure import Measurement
from portable_gemm.profiler.table import kernel_summary

CSV_FORMAT = 1
SAVE_SECONDS = 30
PLOT_SUFFIXES = (".svg", ".png", ".pdf")
Row = Mapping[str, Any]


def as_row(number: int, group: str, measurement: Measurement, verified: bool, device: str) -> Row:
    workload, kernel, seconds = measurement.workload, measurement.kernel, measurement.seconds
    m, n, k = workload.size
    mode = kernel and kernel.split_k_mode
    result_bytes = m * n * workload.result.type.size * (2 if workload.beta else 1)
    moved = workload.batch * ((m + n) * k * workload.a.type.size + result_bytes)
    if_right = "passed" if verified else "not_verified"
    return {
        "Problem": number,
        "Provider": "portable_gemm",
        "OperationKind": "gemm",
        "Operation": workload.name or kernel_summary(kernel),
        "Disposition": "incorrect" if measurement.failure else if_right,
        "Status": "success",
        "gemm_kind": "universal",
        **_per_axis("", workload.size),
        **{"A": workload.a, "B": workload.b, "C": workload.result, "D": workload.result},
        **{"alpha": workload.alpha, "beta": workload.beta},
        "split_k_mode": mode or "parallel",
        "split_k_slices": workload.split_k or ("" if mode == "parallel" else 1),
        "batch_count": workload.batch,
        **_kernel_columns(kernel, measurement.schedule),
        "Bytes": moved,
        "Flops": workload.operations,
        "Flops/Byte": workload.operations // moved,
        "Runtime": seconds and seconds * 1e3,  # In milliseconds.
        "GB/s": seconds and moved / seconds / 2**30,
        "GFLOPs": seconds and workload.operations / seconds / 1e9,
        "BaselineRuntime": measurement.baseline_seconds and measurement.baseline_seconds * 1e3,
        "Ratio": measurement.ratio,
        "Floor": workload.floor,
        "Group": group,
        "Label": str(workload),
        "Device": device,
        "Format": CSV_FORMAT,
    }


def _per_axis(prefix: str, values: Sequence[int]) -> dict[str, int]:
    return {prefix + axis: value for axis, value in zip("mnk", values, strict=True)}


def _kernel_columns(kernel: Kernel | None, schedule: Schedule | None) -> Row:
    if not (kernel and schedule):
        return {}
    instruction = schedule.instruction
    return {
        "op_class": instruction.op_class,
        "accum": instruction.accumulator,
        **_per_axis("cta_", kernel.threadblock),
        **_per_axis("cluster_", (*kernel.cluster, 1)),
        "stages": kernel.stages,
        **_per_axis("warps_", schedule.warps),
        **_per_axis("inst_", instruction.nominal_shape or instruction.shape),
    }


class CsvFile:
    """Collects rows. It is saved now and then, so that even a run that is killed loses little."""

    def __init__(self, path: Path | None) -> None:
        self.rows: list[Row] = []
        self._path = path
        self._saved_rows, self._saved_at = 0, time.monotonic()

    def close(self) -> None:
        if self._path and len(self.rows) > self._saved_rows:
            self._save(self._path)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        has_doubled = len(self.rows) >= 2 * self._saved_rows
        is_due = has_doubled or time.monotonic() - self._saved_at > SAVE_SECONDS
        if is_due and self._path and not is_device(self._path):
            self._save(self._path)

    def _save(self, path: Path) -> None:
        text = io.StringIO()
        fullest = max(self.rows, key=len)  # The depthwise kernel has no columns for tiles.
        writer = csv.DictWriter(text, list(fullest), lineterminator="\n")
        writer.writeheader()
        writer.writerows({key: _as_text(value) for key, value in row.items()} for row in self.rows)
        self._saved_rows, self._saved_at = len(self.rows), time.monotonic()
        write_output(path, text.getvalue().encode())


def _as_text(value: Any) -> Any:
    """A spreadsheet takes a cell that starts like a formula for one, and may split cells at `;`."""
    if not isinstance(value, str):
        return value
    return re.sub(r"(^|;)(?=[\s\"]*[-=+@])", r"\1'", printable(value, 1000))


def new_figure(path: Path) -> Any:
    """Made before the measuring, so that a long run cannot end in a refusal."""
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise ArgumentError(f"a plot's name must end in {', '.join(PLOT_SUFFIXES)}; got {path}")
    with requiring("plot"):
        from matplotlib.figure import Figure
    return Figure(layout="constrained")


def write_plot(figure: Any, path: Path, rows: Sequence[Row]) -> None:
    rows = [row for row in rows if row["Ratio"]]
    if not rows:
        raise ArgumentError("there is nothing to plot: no problem had a baseline")
    figure.set_size_inches(9, 1.2 + 0.22 * len(rows))
    axes = figure.add_subplot(xscale="log", ylim=(len(rows) - 0.4, -0.6))
    groups = list(dict.fromkeys(row["Group"] for row in rows))
    for y, row in enumerate(rows):
        ratio, colour = float(row["Ratio"]), f"C{groups.index(row['Group']) % 10}"
        axes.barh(y, ratio - 1, left=1, color=colour)
        axes.annotate(f" {ratio:.2f}", (max(ratio, 1), y), va="center", size=8)
        if row["Floor"]:
            axes.plot(float(row["Floor"]), y, "k|")
    labels = [printable(f"{row['Group']}: {row['Label']}".lstrip(": ")) for row in rows]
    axes.set_yticks(range(len(rows)), labels, size=8, parse_math=False)
    axes.set_xticks([0.5, 1, 2, 4], ["0.5", "1", "2", "4"])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("The baseline's time over ours; a tick marks each floor")
    axes.set_title(rows[0]["Device"], parse_math=False)
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower())
    write_output(path, content.getvalue())
