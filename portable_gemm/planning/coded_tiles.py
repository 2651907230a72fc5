"""Chooses the tiles of a kernel that has quantised operands, and how to split its k."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from portable_gemm.description.codings import STEP
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import fit
from portable_gemm.description.target import Target
from portable_gemm.errors import UnsupportedError
from portable_gemm.planning.cost import Size
from portable_gemm.planning.tiles import with_stages


class Choice(NamedTuple):
    kernel: Kernel
    slices: int


def best_coded(base: Kernel, size: Size, slices: int | None, target: Target) -> Choice | None:
    kernels = [x for x in coded_kernels(base, target) if slices != 1 or x.threadblock[2] == STEP]
    if not kernels:
        return None
    rows = lambda x: x.threadblock[x.swap_operands]
    kernels.sort(key=lambda x: (abs(np.log(rows(x) / max(size.m, 1))), -x.threadblock[2]))
    return Choice(kernels[0], slices or 1)


def gains_from_scratch(choice: Choice, size: Size, target: Target) -> bool:
    return size.m > 512


@functools.lru_cache(maxsize=256)
def coded_kernels(base: Kernel, target: Target) -> list[Kernel]:
    return [*_warp_kernels(base, target), *_specialised_kernels(base, target)]


def _with_tiles(base: Kernel, warp: tuple[int, int], warps: tuple[int, int, int]) -> Kernel:
    """Both are given as (weights' rows, a's rows)."""
    order = slice(None, None, 1 if base.swap_operands else -1)
    block = [x * y for x, y in zip(warp, warps, strict=False)]
    return replace(base, threadblock=(*block[order], STEP * warps[2]), warp=(*warp[order], STEP))


def _runs(kernel: Kernel, target: Target) -> bool:
    try:
        fit(kernel, target)
    except UnsupportedError:
        return False
    return True


def _oriented(base: Kernel, target: Target) -> Kernel | None:
    """With its instruction, and the weights on the side that suits them.

    That is the wider one, since a has few rows, or else that which has fewer scales in a lane.
    """
    options = []
    shapes = [None, *dict.fromkeys(x.shape for x in target.instructions if x.pipeline == "warp")]
    for shape, swaps in itertools.product(shapes, (True, False)):
        kernel = _with_tiles(
            replace(base, instruction=shape, swap_operands=swaps), (32, 32), (1, 1, 1)
        )
        if _runs(kernel, target):
            instruction = fit(kernel, target).instruction
            rows = sum(bit.axis == "nm"[swaps] for bit in instruction.c.element)
            tokens, depth = instruction.shape[swaps], instruction.shape[2]
            options.append(
                (
                    (
                        not instruction.builtins and instruction.op_class == "simt",
                        tokens,
                        -depth,
                        rows,
                    ),
                    kernel,
                )
            )
    return min(options, key=lambda option: option[0])[1] if options else None


def _warp_kernels(base: Kernel, target: Target) -> Iterator[Kernel]:
    if not (oriented := _oriented(base, target)):
        return
    for warp in itertools.product((16, 32, 64), (8, 16, 32, 64)):
        for warps in itertools.product((1, 2, 4, 8), (1, 2), (1, 2, 4, 8)):
            if prod(warps) not in (4, 8, 16) or (warps[1] > 1 and warp[1] < 64):
                continue
            if (
                _runs(kernel := _with_tiles(oriented, warp, warps), target)
                and fit(kernel, target).sums_per_lane <= 64
            ):
                yield kernel


def _specialised_kernels(base: Kernel, target: Target) -> Iterator[Kernel]:
    if all(each.pipeline != "specialised" for each in target.instructions):
        return
    for swaps, rows, consumers, n, cluster in itertools.product(
        (True, False),
        (64, 128),
        (1, 2, 3),
        (16, 32, 64, 96, 128, 160, 192),
        ((1, 1), (2, 1), (1, 2)),
    ):
        kernel = replace(
            base,
            pipeline="specialised",
            swap_operands=swaps,
            cluster=cluster,
            threadblock=(rows * consumers, n, STEP),
            warp=(rows, n, STEP),
        )
        yield from with_stages(kernel, False, target)
