"""Chooses a kernel: a pure function of the problem, the target's numbers and any tuning results."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from portable_gemm.description.elements import Operand
from portable_gemm.description.kernel import Kernel, changed, operands
from portable_gemm.description.target import Target
from portable_gemm.description.values import ceil_div
from portable_gemm.errors import UnsupportedError
from portable_gemm.planning.alignment import Allowances, allowances, narrowed
from portable_gemm.planning.candidates import (
    THIN_WIDTHS,
    base_kernel,
    specialised_kernels,
    thin_kernels,
    warp_kernels,
)
from portable_gemm.planning.cost import Model, Size, model_of
from portable_gemm.planning.options import Options, refuse_contradictions, with_epilogue_types
from portable_gemm.planning.problem import Problem
from portable_gemm.planning.tuning import load_tuning, tuned_kernel
from portable_gemm.runtime.selection import Location

# Below this many multiply-adds, the launches that repack the operands cost more than they gain.
LEAST_WORTH_REPACKING = 1 << 23
THIN_K = 32
MOST_TRANSPOSED_LINES = (
    256  # A transposed tile stores element by element, so it is for short results.
)


def kernel_for(problems: Sequence[Problem], options: Options, target: Target) -> Kernel:
    """The caller's kernel, if the problems agree with it, or else the best for the largest."""
    if options.kernel:
        for problem in problems:
            refuse_contradictions(options.kernel, problem)
        return options.kernel
    problems = [problem.simplified() for problem in problems]
    lead = max(problems, key=lambda problem: problem.m * problem.n * problem.k * problem.batches)
    base, size = _base_for(lead, options), lead.size
    traits = _traits(lead, size, operands(base), target)
    models = _models(base, allowances(base, problems), traits, target)
    return _fastest(models, size._replace(batches=size.batches * len(problems)), options.split_k)


def tuned_choice(
    problem: Problem, options: Options, location: Location, rows: Iterable[int]
) -> Kernel | None:
    """What `tune` found best for the simplified problem, with any of these numbers of rows."""
    if options.kernel or not (tuned := load_tuning(location.runtime.device)):
        return None
    base, size = _base_for(problem, options), problem.size
    found = (tuned_kernel(tuned, base, size._replace(m=m), location.target) for m in rows)
    best = next(filter(None, found), None)
    return best and narrowed(best, allowances(base, [problem]))


def _base_for(problem: Problem, options: Options) -> Kernel:
    matrices = [problem.a.operand(True), problem.b.operand(False), problem.d.operand(True)]
    return with_epilogue_types(base_kernel(matrices, options), problem)


def general_kernel(problem: Problem, options: Options, target: Target) -> Kernel:
    """It goes element by element, so the arrays' layouts and alignments make no difference."""
    a, b, d = (Operand(x.type, x is not problem.b) for x in (problem.a, problem.b, problem.d))
    base = with_epilogue_types(base_kernel((a, b, d), options), problem)
    return warp_kernels(replace(base, alignment=(1, 1, 1)), target)[-1]


class _Traits(NamedTuple):
    """All that a problem's size has to say about which kernels are candidates."""

    thin_width: int  # Its n in whole tiles, if it may suit a thin kernel, and else 0.
    may_use_tma: bool
    may_transpose: bool


def _traits(lead: Problem, size: Size, matrices: Sequence[Operand], target: Target) -> _Traits:
    m, n, k, batches, _ = size
    is_thin = k <= THIN_K and m >= 64 * target.processors and n <= THIN_WIDTHS[-1]
    may_use_tma = lead.fits_tensor_maps and (
        m * n * k * batches >= LEAST_WORTH_REPACKING
        or all(x.as_rows(x.operand(True).row_major).suits_tensor_map for x in (lead.a, lead.b))
    )
    may_transpose = (m if matrices[2].row_major else n) <= MOST_TRANSPOSED_LINES
    return _Traits(ceil_div(n, 32) * 32 * is_thin, may_use_tma, may_transpose)


@functools.lru_cache(maxsize=512)
def _models(base: Kernel, allowed: Allowances, traits: _Traits, target: Target) -> list[Model]:
    kernels = _candidates(base, narrowed(base, allowed), traits, target)
    return [model_of(narrowed(kernel, allowed), target) for kernel in kernels]


def _candidates(base: Kernel, aligned: Kernel, traits: _Traits, target: Target) -> Sequence[Kernel]:
    if traits.thin_width and (thin := thin_kernels(aligned, target, traits.thin_width)):
        return thin
    kernels = list(specialised_kernels(base, target)) if traits.may_use_tma else []
    if not traits.may_transpose:
        by_rows = operands(base)[2].row_major
        kernels = [each for each in kernels if each.swap_operands != by_rows]
    kernels = kernels or warp_kernels(aligned, target)
    if not kernels:
        raise UnsupportedError(f"{target.name} has room for no kernel of {base.a} by {base.b}")
    return kernels


def fastest(kernels: Sequence[Kernel], size: Size, slices: int | None, target: Target) -> Kernel:
    return _fastest([model_of(kernel, target) for kernel in kernels], size, slices)


def _fastest(models: Sequence[Model], size: Size, slices: int | None) -> Kernel:
    """Unless the slices are given, a kernel that cannot fill the card may also split K."""
    least, best, splits = math.inf, models[0].kernel, False
    may_split, swapped = slices is None and best.kind != "array", size.swapped()
    for model in models:
        seen = swapped if model.kernel.swap_operands else size
        tiles = model.tiles(seen)
        if (time := model.cycles(seen, tiles, slices or 1)) < least:
            least, best, splits = time, model.kernel, False
        more = model.filling_slices(seen, tiles) if may_split else 1
        if more > 1 and (time := model.cycles(seen, tiles, more)) < least:
            least, best, splits = time, model.kernel, True
    return changed(best, split_k_mode="parallel") if splits else best
