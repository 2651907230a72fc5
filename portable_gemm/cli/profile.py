"""The `profile` command."""

from typing import Annotated

import typer

from portable_gemm.cli.common import CHECK_FAILED, BackendOption, TargetOption
from portable_gemm.description.elements import parse_operand
from portable_gemm.description.kernel import parse_activation, parse_precision
from portable_gemm.description.values import parse_name, parse_shape
from portable_gemm.errors import ArgumentError
from portable_gemm.profiler import table
from portable_gemm.profiler.measure import Effort, measure
from portable_gemm.profiler.workloads import BENCHMARK, Group, Workload, default_result, read_groups
from portable_gemm.runtime.selection import current_choice, locate, use


def profile(
    m: Annotated[int, typer.Option("--m", help="Rows of the result.")] = 1024,
    n: Annotated[int, typer.Option("--n", help="Columns of the result.")] = 1024,
    k: Annotated[int, typer.Option("--k", help="The length of each sum.")] = 1024,
    a: Annotated[str, typer.Option("--A", help="A's type and layout.")] = "f16:row",
    b: Annotated[str | None, typer.Option("--B", help="B's; by default A's type, column.")] = None,
    c: Annotated[str | None, typer.Option("--C", help="The result's type and layout.")] = None,
    bias: Annotated[bool, typer.Option("--bias", help="Add a bias.")] = False,
    activation: Annotated[str, typer.Option(help="relu, relu6, gelu, gelu_tanh or silu.")] = "none",
    precision: Annotated[str | None, typer.Option(help="For f32 operands.")] = None,
    workloads: Annotated[bool, typer.Option("--workloads", help="Run the benchmark.")] = False,
    group: Annotated[
        list[str] | None, typer.Option(help="Only this group of the benchmark.")
    ] = None,
    backend: BackendOption = None,
    target: TargetOption = None,
) -> None:
    """Verify and time problems beside the vendor's library."""
    if workloads or group:
        known = {each.name: each for each in read_groups(BENCHMARK)}
        groups = [
            known[parse_name("group", name, dict.fromkeys(known, ()))] for name in group or known
        ]
    else:
        first = parse_operand("--A", a)
        workload = Workload(
            parse_shape("the problem", (m, n, k)),
            first,
            parse_operand("--B", b or f"{first.type}:column"),
            parse_operand("--C", c or default_result(first)),
            bias=bias,
            activation=parse_activation("activation", activation),
            precision=precision and parse_precision("precision", precision),
        )
        groups = [Group("", [workload])]
    with use(backend, target):
        location = locate(current_choice())
        if location.runtime.is_emulated and groups[0].name:
            raise ArgumentError("the benchmark needs a GPU: the emulator's times mean nothing")
        print(f"Target and device: {location}", table.HEADER, sep="\n")
        if not all([_run_group(each) for each in groups]):
            raise typer.Exit(CHECK_FAILED)


def _run_group(group: Group) -> bool:
    measurements = []
    for workload in group.workloads:
        measurements.append(measure(workload, Effort()))
        print(table.row(measurements[-1], verified=True), flush=True)
    if group.mean:
        print(table.group_row(group, measurements), end="\n\n")
    return not any(each.failure for each in measurements)
