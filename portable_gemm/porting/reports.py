"""A comparison as a table or as JSON, and the wording that the page shares with the table."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from portable_gemm.errors import printable
from portable_gemm.porting.comparison import Comparison, Row
from portable_gemm.porting.entries import Run
from portable_gemm.porting.records import RUN

FORMAT = 1
WIDEST = 120  # A longer cell does not widen the other rows.
COLUMNS = (
    *("layer", "shape", "own error A", "own error B", "max", "relative L2", "mean signed"),
    *("NaN A/B", "inf A/B", "kernel"),
)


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
    return [printable(line, 1000) for line in lines]


def findings(comparison: Comparison) -> Iterator[str]:
    if any(row.samples < math.prod(row.shape) for row in comparison.layers + comparison.outputs):
        yield "* Differences are over a sample of the elements; NaNs and infinities are of all."
    for side, names in zip("AB", comparison.unmatched, strict=True):
        if names:
            yield f"Unmatched, only in {side}: {', '.join(map(printable, names))}"
    if comparison.ties:
        yield (
            "The runs break near-ties differently, which is no fault, in "
            f"{_some(comparison.ties)}. From there on, the tied rows are left out."
        )
    if comparison.unjudged:
        yield (
            "These differ as those ties may make them, so only their own errors, NaNs and "
            f"infinities count: {_some(comparison.unjudged)}."
        )
    if row := next((row for row in comparison.layers if min(row.nans)), None):
        yield printable(f"Both records have NaNs, first in {row.label}.")
    for row in comparison.outputs:
        top = "" if row.same_top is None else f"; the same top place in {row.same_top:.1%} of rows"
        yield printable(f"End to end, {row.label} differs by {row.relative_l2:.1e}{top}.")


def _some(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" * (len(names) > most)
    return ", ".join(map(printable, names[:most])) + more


def verdict(comparison: Comparison) -> str:
    if comparison.passed:
        count, tolerance = len(comparison.layers), comparison.tolerance
        ties = ", but for the effects of ties" * bool(comparison.ties)
        return f"PASSED: all {count:,} matched layers agree within {tolerance:.1e}{ties}."
    return f"FAILED. {' '.join(printable(each, 1000) for each in comparison.problems)}"


def as_table(comparison: Comparison) -> str:
    rows = comparison.layers + comparison.outputs
    table: list[Sequence[str]] = [COLUMNS, *map(cells, rows)]
    widths = [min(WIDEST, max(map(len, column))) for column in zip(*table, strict=True)]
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
        "runs": list(map(RUN.write, comparison.runs)),
        "layers": list(map(_as_object, comparison.layers)),
        "outputs": list(map(_as_object, comparison.outputs)),
        "unmatched": comparison.unmatched,
        "ties": comparison.ties,
        "unjudged": comparison.unjudged,
    }
    return json.dumps(content, indent=1)


def _as_object(row: Row) -> dict[str, Any]:
    """JSON has no NaN, so null stands for it."""
    fields = row._asdict().items()
    return {key: None if isinstance(x, float) and math.isnan(x) else x for key, x in fields}
