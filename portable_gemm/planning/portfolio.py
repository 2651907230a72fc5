"""Picks a few kernels that between them serve every number of rows of one layer.

Each kernel takes a second to compile, and a model meets its layers with many numbers of rows. So
the best kernel for each would cost far more than it gains.
"""

import functools
from typing import NamedTuple

import numpy as np

from portable_gemm.description.kernel import Kernel, changed
from portable_gemm.description.values import power_of_two_factor
from portable_gemm.planning.cost import Model, Numbers, Size
from portable_gemm.planning.problem import planned_alike

MOST_KERNELS = 9  # For each ladder.
LEAST_GAIN = 1.015  # On some number of rows, for which another kernel is worth compiling.
CARE_FOR_THE_WORST = 8  # The power of each loss in their sum.
COMMON_WEIGHT = 1.5
DECODING_ROWS = 16
SHORT, TALL = 2048, 16384  # Where the two ladders end.
UNEVENNESS = np.array([0.45, 0.8, 1.1, 1.65])  # Groups' rows, as shares of the mean.


class Pick(NamedTuple):
    kernel: Kernel
    splits: bool

    @property
    def to_run(self) -> Kernel:
        return changed(self.kernel, split_k_mode="parallel") if self.splits else self.kernel


def fastest(model: Model, size: Size, slices: int | None, most_rows: int = TALL) -> Kernel:
    """With no number of slices given, it may split K. No call has more than `most_rows`."""
    if size.batches == 1 and 0 < size.m <= TALL and len(model.kernels) > MOST_KERNELS:
        layer = size._replace(m=size.m > SHORT, n=-(-size.n // 8) * 8, k=_coarse(size.k))
        return _portfolio(model, layer, slices, most_rows)[planned_alike(size.m)[-1]].to_run
    model = with_round_tiles(model)
    return _pick(model, int(_times(model, size, slices).argmin())).to_run


def fastest_for_groups(model: Model, usual: Size) -> Kernel:
    """The groups are uneven, so a tile that just fits the usual one is no gain."""
    model, rows = with_round_tiles(model), np.ceil(usual.m * UNEVENNESS)[:, None]
    return model.kernels[int(_times(model, usual._replace(m=rows), 1).sum(0).argmin())]


@functools.cache
def ladder(is_tall: bool) -> list[int]:
    """The most rows of each plan."""
    rows = range(SHORT + 1, TALL + 1) if is_tall else range(1, SHORT + 1)
    return sorted({planned_alike(count)[-1] for count in rows})


@functools.cache
def _weights(is_tall: bool, is_quantised: bool) -> Numbers:
    """How often each plan is met. Batches and chunks of a prompt are mostly powers of two, and
    weights are quantised for the sake of decoding."""
    rows = np.array(ladder(is_tall))
    is_round = (rows >= 128) & (rows & (rows - 1) == 0)
    is_common = is_round | (is_quantised & (rows <= DECODING_ROWS))
    return np.diff(np.log([rows[0] * 0.8, *rows])) ** 0.5 + COMMON_WEIGHT * is_common


def _coarse(k: int) -> int:
    """Where k grows from call to call, nearby values share their choice."""
    step = 1 << max(0, k.bit_length() - 7)
    return -(-k // step) * step


def _times(model: Model, size: Size, slices: int | None) -> Numbers:
    """Along the last axis: each kernel's as it is, and then with a split where that gains."""
    whole = model.cycles(size, slices or 1)
    doubted = whole * model.doubt(size, slices or 1)
    if slices:
        return doubted
    split, counts = model.best_split(size)
    split = np.where(split < whole, split * model.doubt(size, counts), np.inf)
    return np.concatenate([doubted, split], axis=-1)


def _pick(model: Model, column: int) -> Pick:
    splits, index = divmod(column, len(model.kernels))
    return Pick(model.kernels[index], bool(splits))


@functools.lru_cache(maxsize=512)
def with_round_tiles(model: Model) -> Model:
    """Batches change in more sizes than their rows, so they keep to few kernels in this way."""

    def is_round(kernel: Kernel) -> bool:
        sides = kernel.threadblock[:2]
        return all(x == power_of_two_factor(x) for x in sides) and max(kernel.cluster) <= 2

    kept = list(filter(is_round, model.kernels))
    return Model(kept, model.target) if len(kept) > MOST_KERNELS else model


@functools.lru_cache(maxsize=1024)
def _portfolio(model: Model, layer: Size, slices: int | None, most_rows: int) -> dict[int, Pick]:
    """The layer's m says only whether it is tall."""
    rows = [count for count in ladder(layer.m) if count <= most_rows]
    times = _times(model, layer._replace(m=np.array(rows)[:, None]), slices)
    weights = _weights(layer.m, bool(model.kernels[0].b_coding))
    chosen = few_columns(times, weights[: len(rows)])
    picks = [_pick(model, column) for column in chosen]
    return {count: picks[i] for count, i in zip(rows, times[:, chosen].argmin(1), strict=True)}


def few_columns(times: Numbers, weights: Numbers) -> list[int]:
    """Those whose least time in each row comes nearest to the least of all."""
    losses = np.minimum(times / times.min(axis=1, keepdims=True), 100) ** CARE_FOR_THE_WORST
    chosen: list[int] = []

    def best_beside(others: list[int]) -> tuple[int, float]:
        """Also gives the most that it gains."""
        before = losses[:, others].min(axis=1, initial=np.inf)
        column = int((weights @ np.minimum(losses, before[:, None])).argmin())
        return column, (before / losses[:, column]).max() ** (1 / CARE_FOR_THE_WORST)

    while len(chosen) < MOST_KERNELS and (found := best_beside(chosen))[1] > LEAST_GAIN:
        chosen.append(found[0])
    for _ in range(2 * len(chosen)):  # The first ones were compromises, which are now needless.
        chosen = [*chosen[1:], best_beside(chosen[1:])[0]]
    return chosen
