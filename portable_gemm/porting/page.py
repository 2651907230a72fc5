"""A comparison as one HTML page, which needs no script and no other file."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from portable_gemm.errors import printable
from portable_gemm.porting import reports
from portable_gemm.porting.comparison import Comparison, Row

WIDTH, HEIGHT = 960, 320
LEFT, RIGHT, TOP, BOTTOM = 60, 940, 12, 280  # Of the plot's area.
SERIES = {"difference": "difference between the records", "a": "own error in A", "b": "in B"}
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; max-width: 1400px; margin: 2em auto;
       padding: 0 1em; background: #fff; }
.verdict { padding: .7em 1em; border-left: 5px solid #1a7f4b; background: #e9f6ee; }
.verdict.wrong { border-color: #c0392b; } .wrong { background: #fdecea; }
.runs { display: flex; flex-wrap: wrap; gap: 0 3em; } .runs > div { flex: 1 1 24em; }
small { color: #5a6475; } p { overflow-wrap: anywhere; }
svg { width: 100%; max-width: 1100px; } svg text { font-size: 12px; fill: #5a6475; }
.grid { stroke: #e3e6ec; } .limit { stroke: #c0392b; stroke-dasharray: 5 4; }
polyline { fill: none; stroke: #9db8e6; } circle { fill: currentColor; }
.difference { color: #1f5bc4; } .a { color: #d97a00; } .b { color: #7b3fb8; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; font-size: 13px; }
th, td { padding: .2em .7em; text-align: left; white-space: nowrap; border-bottom: 1px solid #eee; }
"""


def as_html(comparison: Comparison) -> str:
    title = escape(printable(comparison.runs[0].model))
    legend = (f'<span class="{x}">&#9679; {text}</span>' for x, text in SERIES.items())
    rows = comparison.layers + comparison.outputs
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}: comparison</title><style>{STYLE}</style><h1>{title}</h1>",
        f'<p class="verdict{"" if comparison.passed else " wrong"}">',
        f"{escape(reports.verdict(comparison))}</p>",
        '<div class="runs">',
        *_runs(comparison),
        f"</div><h2>Relative L2 error by depth</h2><p>{' &nbsp; '.join(legend)}</p>",
        *_plot(comparison),
        *(f"<p>{escape(line)}</p>" for line in reports.findings(comparison)),
        '<h2>Layers</h2><div class="scroll"><table>',
        _table_row(reports.COLUMNS, "th", None),
        *(_table_row(reports.cells(row), "td", row.fault) for row in rows),
        "</table></div></html>",
    ]
    return "\n".join(parts)


def _runs(comparison: Comparison) -> Iterator[str]:
    for side, run in zip("AB", comparison.runs, strict=True):
        details = ", ".join(f"{name} {x}" for name, x in (run.versions | run.flags).items())
        lines = "<br>".join(map(escape, reports.run_lines(run)))
        small = escape(printable(details, 1000))
        yield f"<div><h2>{side}</h2><p>{lines}<br><small>{small}</small></p></div>"


def _table_row(texts: Sequence[str], tag: str, fault: str | None) -> str:
    marked = f' class="wrong" title="{escape(fault)}"' if fault else ""
    return f"<tr{marked}>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in texts)}</tr>"


def _errors(row: Row) -> dict[str, float]:
    errors = zip(SERIES, (row.relative_l2, *row.own_errors), strict=True)
    return {series: x for series, x in errors if x is not None and not math.isnan(x)}


def _plot(comparison: Comparison) -> Iterator[str]:
    """On a logarithmic scale, with exact agreement on the floor."""
    rows = comparison.layers + comparison.outputs
    shown = [comparison.tolerance, *(x for row in rows for x in _errors(row).values())]
    powers = [min(2, max(-17, math.log10(x))) for x in shown if x > 0] or [0]
    low, high = math.floor(min(powers)) - 1, math.ceil(max(powers))

    def height(error: float) -> str:
        power = min(high, max(low, math.log10(error))) if error > 0 else low
        return f"{BOTTOM - (BOTTOM - TOP) * (power - low) / (high - low):.1f}"

    def depth(index: int) -> str:
        return f"{LEFT + (RIGHT - LEFT) * (index + 0.5) / len(rows):.1f}"

    def level(kind: str, error: float, text: str, text_at: int) -> str:
        y = height(error)
        line = f'<line class="{kind}" x1="{LEFT}" x2="{RIGHT}" y1="{y}" y2="{y}"/>'
        return f'{line}<text x="{text_at}" y="{y}" dy="-3" text-anchor="end">{text}</text>'

    yield f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Error by depth">'
    for power in range(low, high + 1):
        yield level("grid", 10.0**power, f"1e{power}" if power > low else "0", LEFT - 8)
    yield level("limit", comparison.tolerance, "tolerance", RIGHT)
    for index in range(0, len(rows), max(1, len(rows) // 10)):
        yield f'<text x="{depth(index)}" y="{BOTTOM + 18}" text-anchor="middle">{index + 1}</text>'
    yield f'<text x="{WIDTH // 2}" y="{HEIGHT - 4}">layer</text>'
    drawn = ((i, row) for i, row in enumerate(rows) if not math.isnan(row.relative_l2))
    points = " ".join(f"{depth(i)},{height(row.relative_l2)}" for i, row in drawn)
    yield f'<polyline points="{points}"/>'
    wrong = comparison.first_wrong
    for index, row in enumerate(rows):
        x = depth(index)
        if row is wrong:
            yield f'<line class="limit" x1="{x}" x2="{x}" y1="{TOP}" y2="{BOTTOM}"/>'
        for series, error in _errors(row).items():
            tip = f"<title>{escape(printable(row.label))}: {error:.1e}</title>"
            yield f'<circle class="{series}" cx="{x}" cy="{height(error)}" r="2.5">{tip}</circle>'
    yield "</svg>"
