"""Holds two records against each other."""

import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.errors import ArgumentError
from portable_gemm.porting.records import Layer, Record, Run
from portable_gemm.porting.sampling import HUGE, Array, relative_error

# The relative L2 difference that rounding alone may build up through a model. For the short types
# it is 64 times their rounding error; ResNet-50 reaches about 25.
TOLERANCES = {"f64": 1e-10, "f32": 4e-4, "tf32x3": 4e-4, "tf32": 2**-5, "f16": 2**-5, "bf16": 2**-2}
OWN_SHARE = 1 / 16  # Of the tolerance, for the error of one product.
# Rounding builds up gradually, so less than the tolerance is a fault if it comes all at once.
SUDDEN_SHARE, SUDDEN_GROWTH = 1 / 4, 2.5


class Row(NamedTuple):
    """One layer. Pairs are for the two records; differences are the second's less the first's."""

    name: str
    call: int
    kind: str
    shape: list[int]
    samples: int  # How many of its elements were compared.
    kernels: tuple[list[str], list[str]]
    own_errors: tuple[float | None, float | None]
    maximum: float
    relative_l2: float
    mean_signed: float
    nans: tuple[int, int]
    infinities: tuple[int, int]
    same_top: float | None  # For an output: the share of rows that peak in the same place.
    fault: str | None

    @property
    def label(self) -> str:
        return layer_label(self.name, self.call)


@dataclass(frozen=True)
class Comparison:
    runs: tuple[Run, Run]
    tolerance: float
    layers: list[Row]
    outputs: list[Row]
    unmatched: tuple[list[str], list[str]]  # The layers that only one of the records has.

    @property
    def first_wrong(self) -> Row | None:
        return next((row for row in self.layers + self.outputs if row.fault), None)

    @property
    def problems(self) -> list[str]:
        """Why it does not pass."""
        first, second = self.runs
        problems = [
            f"The records are not of the same run: their {what} differ."
            for what in ("weights", "inputs")
            if getattr(first, f"{what}_hash") != getattr(second, f"{what}_hash")
        ]
        if not (self.layers or self.outputs):
            problems.append("The records have no layer in common.")
        if row := self.first_wrong:
            problems.append(f"The first layer that goes wrong is {row.label}: {row.fault}.")
        return problems

    @property
    def passed(self) -> bool:
        return not self.problems


def compare(
    first: Record | str | os.PathLike[str],
    second: Record | str | os.PathLike[str],
    tolerance: float | None = None,
) -> Comparison:
    """Takes records or their files. By default the tolerance follows from the coarser precision."""
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise ArgumentError(f"tolerance must be a finite number, 0 or more; got {tolerance}")
    a, b = (each if isinstance(each, Record) else Record.load(each) for each in (first, second))
    usual = [TOLERANCES.get(each.run.precision, TOLERANCES["f32"]) for each in (a, b)]
    limit = max(usual) if tolerance is None else tolerance
    own_limits = [each * OWN_SHARE if tolerance is None else tolerance for each in usual]
    left, right = dict(_by_key(a)), dict(_by_key(b))
    rows, worst = {}, 0.0
    for key in filter(right.__contains__, left):
        allowed = min(limit, max(limit * SUDDEN_SHARE, worst * SUDDEN_GROWTH))
        rows[key] = _row(left[key], right[key], allowed if tolerance is None else limit, own_limits)
        worst = max(worst, rows[key].relative_l2)
    layers, outputs = ([row for key, row in rows.items() if key[0] == end] for end in (False, True))
    only_a, only_b = (
        [layer_label(*key[1:]) for key in x if key not in rows] for x in (left, right)
    )
    return Comparison((a.run, b.run), limit, layers, outputs, (only_a, only_b))


def layer_label(name: str, call: int) -> str:
    return f"{name} (call {call + 1})" if call else name


class _Sampled(NamedTuple):
    layer: Layer
    values: Array


def _by_key(record: Record) -> Iterator[tuple[tuple[bool, str, int], _Sampled]]:
    layers = record.layers + record.outputs
    ends = itertools.accumulate(layer.samples for layer in layers)
    for index, (layer, end) in enumerate(zip(layers, ends, strict=True)):
        key = index >= len(record.layers), layer.name, layer.call
        yield key, _Sampled(layer, record.samples[end - layer.samples : end])


def _row(first: _Sampled, second: _Sampled, limit: float, own_limits: list[float]) -> Row:
    a, b = first.layer, second.layer
    count = min(a.samples, b.samples) * (a.shape == b.shape)
    x, y = first.values[:count], second.values[:count]
    finite = np.isfinite(x) & np.isfinite(y)
    with np.errstate(over="ignore"):
        difference = np.clip(y[finite] - x[finite], -HUGE, HUGE)
    relative = relative_error(y, x)
    tops: list[Any] = [p == q for p, q in zip(a.top or [], b.top or [], strict=False)]
    return Row(
        *(a.name, a.call, a.kind, a.shape, count),
        kernels=(a.kernels, b.kernels),
        own_errors=(a.own_error, b.own_error),
        maximum=float(np.abs(difference).max(initial=0)),
        relative_l2=relative,
        mean_signed=float(difference.sum() / max(1, difference.size)),
        nans=(a.nans, b.nans),
        infinities=(a.infinities, b.infinities),
        same_top=sum(tops) / len(tops) if tops else None,
        fault=next(_faults(a, b, relative, limit, own_limits), None),
    )


def _faults(
    a: Layer, b: Layer, relative: float, limit: float, own_limits: list[float]
) -> Iterator[str]:
    if a.shape != b.shape:
        yield f"its shape is {tuple(a.shape)} in A and {tuple(b.shape)} in B"
    for what, x, y in (("NaNs", a.nans, b.nans), ("infinities", a.infinities, b.infinities)):
        if x != y:
            yield f"it has {x:,} {what} in A and {y:,} in B"
    for side, layer, own_limit in zip("AB", (a, b), own_limits, strict=True):
        if layer.own_error is not None and layer.own_error > own_limit:
            yield f"its own error in {side} is {layer.own_error:.1e}, over {own_limit:.1e}"
    if relative > limit:
        yield f"the records differ by {relative:.1e}, where rounding explains {limit:.1e}"
