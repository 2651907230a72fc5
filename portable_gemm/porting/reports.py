"""A comparison as a table or as JSON, and the wording that the page shares with the table."""

import json
import math
from collections.abc import Iterator, Sequence

from portable_gemm.porting.comparison import Comparison, Row
from portable_gemm.porting.records import Run

FORMAT = 1
COLUMNS = (
    *("layer", "shape", "own error A", "own error B", "max", "relative L2", "mean signed"),
    *("NaN A/B", "inf A/B", "kernel"),
)


def printable(text: str) -> str:
    """A name must not be able to move the cursor, or forge a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def cells(row: Row) -> list[str]:
    kernels = dict.fromkeys("; ".join(each) for each in row.kernels if each)
    texts = [
        row.label,
        "x".join(map(str, row.shape)) + "*" * (row.samples < math.prod(row.shape)),
        *("-" if error is None else f"{error:.1e}" for error in row.own_errors),
        *(f"{row.maximum:.1e}", f"{row.relative_l2:.1e}", f"{row.mean_signed:+.1e}"),
        *(f"{a}/{b}" for a, b in (row.nans, row.infinities)),
        " | ".join(kernels) or f"({row.kind})",
    ]
    return list(map(printable, texts))


def run_lines(run: Run) -> list[str]:
    """Where it ran, and how much of it on our kernels."""
    lines = [f"{run.model} in {run.precision}: {run.device}"]
    if run.backend != "native":
        share = "no products" if run.coverage is None else f"{run.coverage:.2%}"
        lines.append(f"coverage: {share}")
        lines += (f"fallback: {x.operator}, {x.calls} calls: {x.reason}" for x in run.fallbacks)
    return list(map(printable, lines))


def findings(comparison: Comparison) -> Iterator[str]:
    if any(row.samples < math.prod(row.shape) for row in comparison.layers + comparison.outputs):
        yield "* Differences are over a sample of the elements; NaNs and infinities are of all."
    for side, names in zip("AB", comparison.unmatched, strict=True):
        if names:
            yield printable(f"Unmatched, only in {side}: {', '.join(names)}")
    if row := next((row for row in comparison.layers if min(row.nans)), None):
        yield printable(f"Both records have NaNs, first in {row.label}.")
    for row in comparison.outputs:
        top = "" if row.same_top is None else f"; the same top place in {row.same_top:.1%} of rows"
        yield printable(f"End to end, {row.label} differs by {row.relative_l2:.1e}{top}.")


def verdict(comparison: Comparison) -> str:
    if comparison.passed:
        count = len(comparison.layers)
        return f"PASSED: all {count:,} matched layers agree within {comparison.tolerance:.1e}."
    return printable(f"FAILED. {' '.join(comparison.problems)}")


def as_table(comparison: Comparison) -> str:
    rows = comparison.layers + comparison.outputs
    table: list[Sequence[str]] = [COLUMNS, *map(cells, rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    marks = ["  ", *("! " if row.fault else "  " for row in rows)]
    lines = [
        mark + "  ".join(map(str.ljust, texts, widths)).rstrip()
        for mark, texts in zip(marks, table, strict=True)
    ]
    runs = zip("AB", comparison.runs, strict=True)
    heads = [f"{side}: " + "\n   ".join(run_lines(run)) for side, run in runs]
    return "\n".join([*lines, "", *heads, *findings(comparison), verdict(comparison)])


def as_json(comparison: Comparison) -> str:
    wrong = comparison.first_wrong
    content = {
        "format": FORMAT,
        "passed": comparison.passed,
        "problems": comparison.problems,
        "first_wrong": wrong and wrong.label,
        "tolerance": comparison.tolerance,
        "runs": [
            run._asdict() | {"fallbacks": [each._asdict() for each in run.fallbacks]}
            for run in comparison.runs
        ],
        "layers": [row._asdict() for row in comparison.layers],
        "outputs": [row._asdict() for row in comparison.outputs],
        "unmatched": comparison.unmatched,
    }
    return json.dumps(content, indent=1)
