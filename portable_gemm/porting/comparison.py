"""Holds two records against each other."""

import collections
import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.errors import ArgumentError
from portable_gemm.porting.differences import Difference, Sampled, difference
from portable_gemm.porting.entries import Input, Layer, Run
from portable_gemm.porting.records import Record
from portable_gemm.porting.ties import Ties, is_expert

# The relative L2 difference that rounding alone may build up through a model. For the short types
# it is 64 times their rounding error; ResNet-50 reaches about 25.
TOLERANCES = {"f64": 1e-10, "f32": 4e-4, "tf32x3": 4e-4, "tf32": 2**-5, "f16": 2**-5, "bf16": 2**-2}
OWN_SHARE = 1 / 16  # Of the tolerance, for the error of one product.
# Rounding builds up gradually, so less than the tolerance is a fault if it comes all at once.
SUDDEN_SHARE, SUDDEN_GROWTH = 1 / 4, 2.5
# Where a model quantises its values, the least difference may tip one over to the next step.
QUANTISED_TOLERANCE = 2**-2
UNRELATED = 2.0  # Tensors of one size differ by no more than this, whatever their values.
_QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul")

_Key = tuple[bool, str, int]  # Whether it is an output; its name; its call.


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
    ties: list[str]  # Where the runs broke a near-tie differently.
    unjudged: list[str]  # Layers that differ, as a tie may make them.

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
    left, right = dict(_by_key(a)), dict(_by_key(b))
    judge = _Judge(a, b, tolerance)
    for position, key in enumerate(left):
        judge.add_rankings(position)
        if key in right:
            judge.add(left[key], right[key], is_output=key[0])
    only_a, only_b = (
        [layer_label(*key[1:]) for key in own if key not in other]
        for own, other in ((left, right), (right, left))
    )
    rows = judge.layers, judge.outputs
    ties = judge.ties.names, judge.unjudged
    return Comparison((a.run, b.run), judge.limit, *rows, (only_a, only_b), *ties)


def layer_label(name: str, call: int) -> str:
    return f"{name} (call {call + 1})" if call else name


def _by_key(record: Record) -> Iterator[tuple[_Key, Sampled]]:
    layers = record.layers + record.outputs
    ends = itertools.accumulate(layer.samples for layer in layers)
    for index, (layer, end) in enumerate(zip(layers, ends, strict=True)):
        key = index >= len(record.layers), layer.name, layer.call
        yield key, Sampled(layer, record.samples[end - layer.samples : end])


class _Judge:
    """Goes through the layers in order, since what is allowed depends on those before."""

    def __init__(self, a: Record, b: Record, tolerance: float | None) -> None:
        usual = [TOLERANCES.get(each.run.precision, TOLERANCES["f32"]) for each in (a, b)]
        self._is_fixed = tolerance is not None
        self.limit = max(usual) if tolerance is None else tolerance
        self._own_limits = [x * OWN_SHARE if tolerance is None else tolerance for x in usual]
        # A model may make NaNs in places that it then drops, such as padding.
        self._nans_last = all(any(x.nans for x in each.outputs) for each in (a, b))
        others = {(x.name, x.call): x for x in b.rankings}
        pairs = ((x, others.get((x.name, x.call))) for x in a.rankings)
        self._rankings = collections.deque((x, y) for x, y in pairs if y)
        self._worst, self._has_fault = 0.0, False
        self.ties = Ties()
        self.layers: list[Row] = []
        self.outputs: list[Row] = []
        self.unjudged: list[str] = []

    def add_rankings(self, position: int) -> None:
        while self._rankings and self._rankings[0][0].position <= position:
            a, b = self._rankings.popleft()
            is_sound = self.ties.explain(layer_label(a.name, a.call), a, b, self.limit)
            if not (is_sound or self._has_fault):
                scores = (Input(x.name, x.shape, "float32", 0, 0, x.scores) for x in (a, b))
                first, second = (Sampled.of(x, "ranking", a.call) for x in scores)
                fault = "it picks others in B than in A, and no tie is why"
                self._append(_row(first, second, fault))

    def add(self, first: Sampled, second: Sampled, is_output: bool) -> None:
        a = first.layer
        if a.kind in _QUANTISERS and not self._is_fixed:
            self.limit = max(self.limit, QUANTISED_TOLERANCE)
        self.ties.notice_reordering(layer_label(a.name, a.call), first, second)
        fault = next(self._faults(first, second, is_output), None)
        if fault and not self._has_fault:
            self._blame_an_input(a, second.layer)
        self._append(_row(first, second, fault), is_output)

    def _append(self, row: Row, is_output: bool = False) -> None:
        (self.outputs if is_output else self.layers).append(row)
        self._has_fault |= bool(row.fault)

    def _blame_an_input(self, a: Layer, b: Layer) -> None:
        """A layer that is given wrong values is not the one at fault."""
        for x, y in zip(a.inputs, b.inputs, strict=False):
            if x and y and not self._has_fault:
                pair = Sampled.of(x._replace(origin=y.origin), "input"), Sampled.of(y, "input")
                if fault := next(self._faults(*pair, is_output=False), None):
                    self._append(_row(*pair, fault))

    def _faults(self, first: Sampled, second: Sampled, is_output: bool) -> Iterator[str]:
        a, b = first.layer, second.layer
        whole = difference(first, second)
        if a.shape != b.shape and not self.ties.names:
            yield f"its shape is {tuple(a.shape)} in A and {tuple(b.shape)} in B"
        yield from self._non_finite_faults(first, second, whole)
        for side, layer, limit in zip("AB", (a, b), self._own_limits, strict=True):
            if layer.own_error is not None and layer.own_error > limit:
                yield f"its own error in {side} is {layer.own_error:.1e}, over {limit:.1e}"
        for found, allowed in self._measures(first, second, whole, is_output):
            if found > allowed:
                yield f"the records differ by {found:.1e}, where rounding explains {allowed:.1e}"

    def _non_finite_faults(self, first: Sampled, second: Sampled, gap: Difference) -> Iterator[str]:
        a, b = first.layer, second.layer
        if a.nans != b.nans:
            yield f"it has {a.nans:,} NaNs in A and {b.nans:,} in B"
        is_comparable = a.shape == b.shape or first.has_overflowed or second.has_overflowed
        if a.infinities != b.infinities and is_comparable and not gap.is_alike_masked:
            yield f"it has {a.infinities:,} infinities in A and {b.infinities:,} in B"
        is_lost = self._nans_last or math.isnan(gap.relative_l2)
        if a.nans and is_lost:
            yield f"it has {a.nans:,} NaNs in both records"
        if first.has_overflowed and is_lost:
            yield f"it has {a.infinities:,} infinities in both records"

    def _measures(
        self, first: Sampled, second: Sampled, whole: Difference, is_output: bool
    ) -> list[tuple[float, float]]:
        """How much the two differ where no tie can be the cause, and how much they may."""
        layer = first.layer
        sudden = max(self.limit * SUDDEN_SHARE, self._worst * SUDDEN_GROWTH)
        allowed = self.limit if self._is_fixed else min(self.limit, sudden)
        if not self.ties.names:
            measures = [(whole.relative_l2, allowed)]
        elif "float" not in layer.dtype:
            return []
        elif layer.shape != second.layer.shape or (untied := self.ties.untied(layer)) is None:
            return self._measures_of_other_rows(first, second, whole, allowed, is_output)
        else:
            rest = difference(first, second, untied)
            # Attention passes a tie's effect on to other rows, but it dilutes it on the way.
            allowed = max(allowed, sudden) if self.ties.has_spread else allowed
            measures = [(rest.relative_l2, allowed), (rest.widespread, self.limit)]
        if layer.kind != "input" and whole.relative_l2 > self._worst:
            self._worst = whole.relative_l2
        return measures

    def _measures_of_other_rows(
        self, first: Sampled, second: Sampled, whole: Difference, allowed: float, is_output: bool
    ) -> list[tuple[float, float]]:
        """After a tie, for a layer whose rows are not those of the ranking."""
        layer = first.layer
        is_alike = layer.shape == second.layer.shape
        if is_alike and not (self.ties.has_spread or is_expert(layer)):
            if whole.samples == math.prod(layer.shape):  # It has the same values, in some order.
                a, b = (each._replace(values=np.sort(each.values)) for each in (first, second))
                return [(difference(a, b).relative_l2, allowed)]
            if is_output:
                return [(whole.widespread, self.limit), (whole.relative_l2, UNRELATED)]
        if layer.kind != "input" and (whole.relative_l2 > allowed or not is_alike):
            self.unjudged.append(layer_label(layer.name, layer.call))
        return [(whole.relative_l2, max(UNRELATED, self.limit))] * (not is_expert(layer))


def _row(first: Sampled, second: Sampled, fault: str | None) -> Row:
    a, b = first.layer, second.layer
    gap = difference(first, second)
    tops: list[Any] = [p == q for p, q in zip(a.top or [], b.top or [], strict=False)]
    return Row(
        *(a.name, a.call, a.kind, a.shape, gap.samples),
        kernels=(a.kernels, b.kernels),
        own_errors=(a.own_error, b.own_error),
        maximum=gap.maximum,
        relative_l2=gap.relative_l2,
        mean_signed=gap.mean_signed,
        nans=(a.nans, b.nans),
        infinities=(a.infinities, b.infinities),
        same_top=sum(tops) / len(tops) if tops and not (a.nans or b.nans) else None,
        fault=fault,
    )
