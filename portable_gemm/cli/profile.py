"""The `profile` and `tune` commands."""

import contextlib
import secrets
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from rich.console import Console
from rich.markup import escape
from rich.progress import track

from portable_gemm.cli.common import CHECK_FAILED, BackendOption, TargetOption
from portable_gemm.description.target import find_target
from portable_gemm.description.values import parse_flag, parse_name
from portable_gemm.errors import ArgumentError, printable
from portable_gemm.files import require_writable
from portable_gemm.ops.calls import forget_calls
from portable_gemm.planning.tuning import problem_key, save_tuning
from portable_gemm.porting import production
from portable_gemm.porting.records import Record, is_record
from portable_gemm.profiler import reports, table
from portable_gemm.profiler.measure import compile_ahead, gpu_trials, measure
from portable_gemm.profiler.requests import Request
from portable_gemm.profiler.search import search, size_of
from portable_gemm.profiler.workloads import BENCHMARK, Effort, Group, Workload, read_groups
from portable_gemm.runtime.selection import Location, current_choice, locate, use

T = TypeVar("T")

# cutlass_profiler's, so that each can be refused for what it is.
_THEIR_OTHER_FLAGS = """
    accum accumulator-type alpha-type append cluster_k cluster_m cluster_n compute-capability D
    device device-info devices dist enable-kernel-performance-search epsilon
    error-on-no-match gemm_kind ignore-kernels
    initialization initialization-provider inst_k inst_m inst_n junit-output
    kernels-file library-algo-mode library-algos llc-capacity max_cc min-iterations min_cc
    nonzero-floor print-kernel-before-running profiling-duration profiling-enabled providers
    raster_order report-not-run save-workspace sleep-duration sort-results split_k_mode
    swizzle_size tags use_pdl verbose verification-providers verification-required warps_k warps_m
    warps_n workspace-count
"""


def _flag(name: str, text: str) -> Any:
    """cutlass_profiler mixes `_` and `-` in its flags, so both are taken."""
    spellings = dict.fromkeys((name, name.replace("_", "-"), name.replace("-", "_")))
    return typer.Option(*(f"--{each}" for each in spellings), help=text)


M = Annotated[str, _flag("m", "Rows: a number, a list with commas, or start:end:step.")]
N = Annotated[str, _flag("n", "Columns; likewise.")]
K = Annotated[str, _flag("k", "The length of each sum; likewise.")]
A = Annotated[str | None, _flag("A", "Type and layout; f16:row by default.")]
B = Annotated[str | None, _flag("B", "By default A's type, column-major.")]
C = Annotated[str | None, _flag("C", "The result's type and layout.")]
Batches = Annotated[str, _flag("batch_count", "Products in a strided batch.")]
Bias = Annotated[bool, _flag("bias", "Add a bias.")]
Activation = Annotated[str | None, _flag("activation", "relu, relu6, gelu, gelu_tanh or silu.")]
Precision = Annotated[str | None, _flag("precision", "ieee, tf32x3, tf32 or f16, as for gemm.")]
Benchmark = Annotated[bool, _flag("workloads", "The benchmark's problems, or those of FILE.")]
File = Annotated[
    Path | None, typer.Argument(metavar="[FILE]", help="A workload file, or a record.")
]
Groups = Annotated[list[str] | None, _flag("group", "Only this group of the workloads.")]
Seed = Annotated[int | None, _flag("seed", "For drawn problems. By default a new one.")]


def profile(
    context: typer.Context,
    m: M = "1024",
    n: N = "1024",
    k: K = "1024",
    a: A = None,
    b: B = None,
    c: C = None,
    batch_count: Batches = "1",
    bias: Bias = False,
    activation: Activation = None,
    precision: Precision = None,
    alpha: Annotated[str, _flag("alpha", "A number, or a list.")] = "1",
    beta: Annotated[str, _flag("beta", "Other than 0, it adds a matrix C.")] = "0",
    split_k_slices: Annotated[str | None, _flag("split_k_slices", "Slices of K.")] = None,
    kernels: Annotated[
        str | None, _flag("kernels", "The library's operations, by wildcards.")
    ] = None,
    op_class: Annotated[str | None, _flag("op_class", "simt or tensorop.")] = None,
    cta_m: Annotated[str | None, _flag("cta_m", "Only kernels with this tile.")] = None,
    cta_n: Annotated[str | None, _flag("cta_n", "Likewise.")] = None,
    cta_k: Annotated[str | None, _flag("cta_k", "Likewise.")] = None,
    stages: Annotated[str | None, _flag("stages", "Kernels with this many stages.")] = None,
    operation: Annotated[str, _flag("operation", "Only gemm.")] = "gemm",
    mode: Annotated[str, _flag("mode", "profile, dry_run or enumerate.")] = "profile",
    warmup: Annotated[int, _flag("warmup-iterations", "Calls before timing.")] = 10,
    iterations: Annotated[
        int | None, _flag("profiling-iterations", "At least this many timed calls.")
    ] = None,
    verify: Annotated[str, _flag("verification-enabled", "true or false.")] = "true",
    output: Annotated[Path | None, _flag("output", "Write a CSV file.")] = None,
    plot: Annotated[Path | None, _flag("plot", "Draw the ratios: .svg, .png or .pdf.")] = None,
    workloads: Benchmark = False,
    group: Groups = None,
    seed: Seed = None,
    backend: BackendOption = None,
    target: TargetOption = None,
) -> None:
    """Verify and time problems beside the vendor's library. The flags are cutlass_profiler's.

    A record from `port` may be named, or a workload file after --workloads.
    """
    file = _workload_file(context.args)
    parse_name("operation", operation, {"gemm": ()})
    mode = parse_name("mode", mode, dict.fromkeys(("profile", "dry_run", "enumerate"), ()))
    if warmup < 0 or (iterations is not None and iterations < 1):
        raise ArgumentError(
            "--warmup-iterations must be 0 or more, and --profiling-iterations 1 or more"
        )
    verifies = parse_flag("--verification-enabled", verify)
    effort = Effort(verifies, warmup_calls=warmup, timed_calls=iterations)
    problem = m, n, k, a, b, c, batch_count, bias, activation, precision
    selection = kernels, op_class, cta_m, cta_n, cta_k, stages
    request = Request(*problem, alpha, beta, split_k_slices, *selection)
    with use(backend, target):
        location = locate(current_choice())
        groups = _groups(request, workloads, file, group, seed, location)
        if mode != "profile":
            lines = (_listed(x, mode) for each in groups for x in each.workloads)
            print(*dict.fromkeys(lines), sep="\n")
            for remark in _seeds(groups):
                print(remark, file=sys.stderr)
        elif not _measure_groups(
            groups, effort, location, output, plot, host_too=workloads and not (file or group)
        ):
            raise typer.Exit(CHECK_FAILED)


def tune(
    file: File = None,
    m: M = "1024",
    n: N = "1024",
    k: K = "1024",
    a: A = None,
    b: B = None,
    c: C = None,
    batch_count: Batches = "1",
    bias: Bias = False,
    activation: Activation = None,
    precision: Precision = None,
    workloads: Benchmark = False,
    group: Groups = None,
    seed: Seed = None,
    backend: BackendOption = None,
    target: TargetOption = None,
) -> None:
    """Search for the fastest kernel of each problem, and keep it for later calls on this card."""
    request = Request(m, n, k, a, b, c, batch_count, bias, activation, precision)
    with use(backend, target):
        location = locate(current_choice())
        _require_gpu(location, "tuning")
        groups = _groups(request, workloads, file, group, seed, location)
        print(f"Target and device: {location}", *_seeds(groups), sep="\n")
        for workload in _with_progress([x for each in groups for x in each.workloads]):
            if isinstance(workload, production.RecordedWorkload) and workload.has_fixed_tiles:
                print(f"{workload}: its kernel ({workload.name}) has nothing to tune")
                continue
            is_recorded = isinstance(workload, production.RecordedWorkload)
            with use(target=workload.target):
                own = locate(current_choice())
                found = search(workload, own, is_recorded and production.trials().RecordedTrial)
            key = problem_key(found.best, size_of(workload), own.target)
            path = save_tuning(own.runtime.device, key, found.best)
            before, now = (f"{x * 1e6:.1f} us" for x in (found.default_seconds, found.best_seconds))
            summary = table.kernel_summary(found.best)
            print(f"{workload}: {before} before, {now} with {summary}; kept in {path}", flush=True)
    forget_calls()


def _workload_file(extras: Sequence[str]) -> Path | None:
    for extra in extras:
        name = extra.lstrip("-").partition("=")[0]
        if extra.startswith("-"):
            is_theirs = name.replace("-", "_") in _THEIR_OTHER_FLAGS.replace("-", "_").split()
            whose = "cutlass_profiler's flag" if is_theirs else "the flag"
            raise ArgumentError(f"{whose} --{name} is not supported; --help lists those that are")
    if len(extras) > 1:
        raise ArgumentError(f"only one workload file can be named; got {', '.join(extras)}")
    return Path(extras[0]) if extras else None


def _groups(
    request: Request,
    benchmark: bool,
    file: Path | None,
    names: list[str] | None,
    seed: int | None,
    location: Location,
) -> list[Group]:
    if not (benchmark or file or names):
        return [Group("", request.workloads(location.target))]
    if request != Request():
        raise ArgumentError(
            "workloads bring their own problems, so flags for a problem cannot go with them"
        )
    if file and is_record(file):
        return [Group("", production.workloads_of(Record.load(file)))]
    seed = secrets.randbelow(10**9) if seed is None else seed
    known = {each.name: each for each in read_groups(file or BENCHMARK, seed)}
    return [known[parse_name("group", name, dict.fromkeys(known, ()))] for name in names or known]


def _listed(workload: Workload, mode: str) -> str:
    name = workload.name or (table.kernel_summary(workload.kernel) if workload.kernel else "")
    return name if name and mode == "enumerate" else f"{workload} {name}".strip()


def _require_gpu(location: Location, what: str) -> None:
    if location.runtime.is_emulated:
        raise ArgumentError(f"{what} needs a GPU: the emulator's times mean nothing")


def _with_progress(items: Sequence[T], what: str = "") -> Iterable[T]:
    """Each result is printed as it comes; a terminal also gets a bar."""
    console = Console(stderr=True)
    hidden = not (sys.stdout.isatty() and console.is_terminal)
    return track(items, what, console=console, transient=True, disable=hidden, refresh_per_second=1)


def _measure_groups(
    groups: list[Group],
    effort: Effort,
    location: Location,
    output: Path | None,
    plot: Path | None,
    host_too: bool,
) -> bool:
    if plot or any(each.mean for each in groups):
        _require_gpu(location, "a plot" if plot else "the benchmark")
    figure = plot and reports.new_figure(plot)
    for name in {x.target for each in groups for x in each.workloads if x.target}:
        find_target(name)  # Its file is an input too.
    require_writable(output, plot)
    print(f"Target and device: {location}", *_remarks(groups, location), table.HEADER, sep="\n")
    if not location.runtime.is_emulated:
        compile_ahead([x for each in groups if each.name for x in each.workloads])
    with contextlib.closing(reports.CsvFile(output)) as report:
        for group in groups:
            _measure_group(group, effort, location, report)
    rows = report.rows
    if host_too:
        print(f"\n{table.host_rows(gpu_trials().host_costs())}")
    if plot:
        reports.write_plot(figure, plot, rows)
    return all(row["Disposition"] != "incorrect" for row in rows)


def _seeds(groups: list[Group]) -> set[str]:
    return {f"Drawn with --seed={each.seed}" for each in groups if each.seed is not None}


def _remarks(groups: list[Group], location: Location) -> Iterator[str]:
    yield from _seeds(groups)
    baselines = {x.baseline for each in groups for x in each.workloads}
    needs_cutlass = "cutlass" in baselines and not location.runtime.is_emulated
    if needs_cutlass and (missing := gpu_trials().cutlass_peer.what_is_missing()):
        yield f"The baseline 'cutlass' is left out. It needs {missing}"


def _measure_group(
    group: Group, effort: Effort, location: Location, report: reports.CsvFile
) -> None:
    measurements, device = [], location.runtime.device.name
    for workload in _with_progress(group.workloads, escape(printable(group.name))):
        is_recorded = isinstance(workload, production.RecordedWorkload)
        found = (production.measure_recorded if is_recorded else measure)(workload, effort)
        measurements.append(found)
        print(table.row(found, effort.verify), flush=True)
        report.add(reports.as_row(len(report.rows) + 1, group.name, found, effort.verify, device))
    if group.mean:
        print(table.group_row(group, measurements), end="\n\n")
