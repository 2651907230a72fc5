"""The `doctor` command."""

import json
from collections.abc import Iterator
from typing import Annotated

import typer

from portable_gemm.cli.common import CHECK_FAILED, BackendOption, TargetOption
from portable_gemm.doctor.report import Report, diagnose
from portable_gemm.runtime.selection import use


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="A report to attach to a bug.")] = False,
    backend: BackendOption = None,
    target: TargetOption = None,
) -> None:
    """Say what was found and what is missing, and try each instruction of the chosen target."""
    with use(backend, target):
        report = diagnose()
    print(json.dumps(report, indent=2) if as_json else "\n".join(_lines(report)))
    if not report["ok"]:
        raise typer.Exit(CHECK_FAILED)


def _lines(report: Report) -> Iterator[str]:
    yield ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    yield from (f"{name}={value}" for name, value in report["variables"].items())
    for heading in ("backends", "compilers"):
        yield f"\n{heading.capitalize()}"
        for name, facts in report[heading].items():
            yield from (f"  {name}: {line}" for line in _fact_lines(facts))
    yield f"\nHIP toolkits: {', '.join(report['toolkits']) or 'none'}"
    yield f"Cache: {'; '.join(_fact_lines(report['cache']))}"
    yield from _chosen_lines(report["chosen"])
    yield "\nThe chosen backend works." if report["ok"] else "\nThe chosen backend does NOT work."


def _fact_lines(facts: Report) -> Iterator[str]:
    for key, value in facts.items():
        if key == "devices":
            for device in value:
                yield (
                    "GPU {index}, {name} ({architecture}): {processors} processors, waves of "
                    "{wave_size}, {shared_memory:,} bytes of shared memory".format(**device)
                )
        elif key == "found":
            yield from value
        else:
            yield f"not usable: {value}" if key == "problem" else f"{key} {value}"


def _chosen_lines(chosen: Report) -> Iterator[str]:
    if "problem" in chosen:
        yield f"\n{chosen['problem']}"
        return
    yield "\nChosen: {backend}, target {target}, {device}; compiled by {compiler}".format(**chosen)
    for finding in chosen["instructions"]:
        yield f"  {finding['name']}: {'ok' if finding['ok'] else 'WRONG: ' + finding['problem']}"
    if "mended_target" in chosen:
        yield "\nSave these measured rows as a file, and name it in PORTABLE_GEMM_TARGET:"
        yield f"---\n{chosen['mended_target']}..."
