"""The timings that the cost model is fitted to: their file, and what a row of it means."""

import csv
import functools
import gzip
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import quantised_layers

import portable_gemm as pg
from portable_gemm.description.elements import Operand, parse_operand
from portable_gemm.description.kernel import Kernel, changed
from portable_gemm.description.target import find_target
from portable_gemm.description.values import format_shape, parse_shape
from portable_gemm.planning.candidates import base_kernel
from portable_gemm.planning.options import Options
from portable_gemm.profiler.workloads import Workload, default_result
from portable_gemm.runtime.cuda import adapt_target
from portable_gemm.runtime.interface import Device

FILE = Path(__file__).parent / "measurements.csv.gz"
QUANTISED_FILE = FILE.with_name("quantised_measurements.csv.gz")
FORMAT = 1
H100 = Device("NVIDIA H100 80GB HBM3", 0, "sm_90", 132, 232448, 32, 50 << 20)
TARGETS = {name: adapt_target(find_target(name), H100) for name in ("sm75", "sm80", "sm90")}
SHAPES = ("threadblock", "warp", "cluster")
OTHERS = ("stages", "pipeline", "ping_pong", "swap_operands", "converts_first")


class Timing(NamedTuple):
    problem: Workload
    kernel: Kernel
    slices: int
    microseconds: float


def problem_of(
    target: str, size: tuple[int, int, int], a: Operand, b: Operand, activation: str | None = None
) -> Workload:
    """An activation comes with a bias, and bf16 is multiplied as f16."""
    precision = "f16" if a.type.name == "bf16" else None
    settings = {"bias": bool(activation), "activation": activation, "precision": precision}
    return Workload(size, a, b, default_result(a), target=target, **settings)


def base_of(problem: Workload) -> Kernel:
    if problem.name:
        return _coded_base(replace(problem, size=(1, 1, 1)))
    options = Options(problem.activation, precision=problem.precision)
    return base_kernel((problem.a, problem.b, problem.result), options)


@functools.cache
def _coded_base(problem: Workload) -> Kernel:
    with pg.use(target=problem.target):
        operands = [
            x.encoding.coding for x in quantised_layers.on_host(problem) if type(x) is pg.Quantized
        ]
    plain = base_kernel((problem.a, problem.b, problem.result), Options())
    if len(operands) == 1:
        return changed(plain, b_coding=str(*operands))
    a, b = (each.codes.native for each in operands)
    return changed(
        plain, a=f"{a}:row", b=f"{b}:column", a_coding=str(operands[0]), b_coding=str(operands[1])
    )


def write(path: Path, timings: Iterable[Timing]) -> None:
    rows = [_as_row(timing) for timing in timings]
    with gzip.open(path, "wt", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def _as_row(timing: Timing) -> dict[str, object]:
    problem, kernel, slices, microseconds = timing
    return {
        "format": FORMAT,
        "size": format_shape(problem.size),
        **{name: getattr(problem, name) for name in ("target", "a", "b", "activation", "name")},
        **{name: format_shape(getattr(kernel, name)) for name in SHAPES},
        **{name: getattr(kernel, name) for name in OTHERS},
        "slices": slices,
        "microseconds": f"{microseconds:.4g}",
    }


def read(*paths: Path) -> list[Timing]:
    return [timing for path in paths or (FILE, QUANTISED_FILE) for timing in _read(path)]


def _read(path: Path) -> list[Timing]:
    with gzip.open(path, "rt", newline="") as file:
        return [_from_row(row) for row in csv.DictReader(file)]


def _from_row(row: dict[str, str]) -> Timing:
    size, (a, b) = parse_shape("size", row["size"]), (parse_operand(x, row[x]) for x in "ab")
    problem = problem_of(row["target"], size, a, b, row["activation"] or None)
    if scheme := row.get("name"):
        problem = quantised_layers.problem_of(scheme, row["target"], size, a.type.name == "bf16")
    kernel = changed(base_of(problem), **{name: row[name] for name in SHAPES + OTHERS})
    return Timing(problem, kernel, int(row["slices"]), float(row["microseconds"]))
