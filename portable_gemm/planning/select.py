"""Chooses a kernel: a pure function of the problem, the target's numbers and any tuning results."""

import functools
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from portable_gemm.description.elements import Operand
from portable_gemm.description.fitting import fit, gains_from_f16
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.target import Target
from portable_gemm.description.values import ceil_div, round_up
from portable_gemm.planning.alignment import Allowances, allowances, narrowed
from portable_gemm.planning.candidates import (
    THIN_WIDTHS,
    base_kernel,
    few_warp_kernels,
    thin_kernels,
    warp_kernels,
)
from portable_gemm.planning.cost import Model, Size
from portable_gemm.planning.im2col import suits_im2col
from portable_gemm.planning.occupancy import has_spare_registers
from portable_gemm.planning.options import Options, refuse_contradictions, with_epilogue_types
from portable_gemm.planning.portfolio import fastest, fastest_for_groups
from portable_gemm.planning.problem import Problem
from portable_gemm.planning.tiles import TALL_WIDTHS, specialised_kernels, tall_kernels
from portable_gemm.planning.tuning import load_tuning, tuned_kernel
from portable_gemm.runtime.selection import Location

# Below this many multiply-adds, the launches that repack the operands cost more than they gain.
LEAST_WORTH_REPACKING = 1 << 23
THIN_K = 32


class SlowPathWarning(RuntimeWarning):
    """The card has a much faster way, which the caller must ask for."""


def kernel_for(problems: Sequence[Problem], options: Options, target: Target) -> Kernel:
    """The caller's kernel, if the problems agree with it, or else the best for the largest."""
    if options.kernel:
        for problem in problems:
            refuse_contradictions(options.kernel, problem)
        return options.kernel
    problems = [problem.simplified() for problem in problems]
    lead = max(problems, key=lambda problem: problem.m * problem.n * problem.k * problem.batches)
    base, size = _base_for(lead, options), lead.size
    traits = _traits(lead, size, options.split_k, target)
    model = _model(base, allowances(base, problems), traits, target)
    if base.kind == "array":  # Its entries are as groups are.
        count = sum(each.batches for each in problems if not each.is_empty)
        rows = sum(each.m * each.batches for each in problems)
        size = size._replace(
            m=ceil_div(rows, max(1, count)), batches=count * (options.split_k or 1)
        )
    if lead.groups or base.kind == "array":
        return fastest_for_groups(model, size)
    return fastest(model, size, options.split_k)


def tuned_choice(
    problem: Problem, options: Options, location: Location, rows: Iterable[int]
) -> Kernel | None:
    """What `tune` found best for the simplified problem, with any of these numbers of rows."""
    if options.kernel or not (tuned := load_tuning(location.runtime.device)):
        return None
    base, size = _base_for(problem, options), problem.size
    found = (tuned_kernel(tuned, base, size._replace(m=m), location.target) for m in rows)
    usable = (x for x in found if x and (options.split_k != 1 or _keeps_order(x)))
    if problem.a.patches and not suits_im2col(problem.a):  # Another of its size may have.
        usable = (x for x in usable if x.pipeline == "warp")
    best = next(usable, None)
    return best and narrowed(best, allowances(base, [problem]))


def _base_for(problem: Problem, options: Options) -> Kernel:
    matrices = [problem.a.operand(True), problem.b.operand(False), problem.d.operand(True)]
    if problem.a.patches:  # With one element or none along an axis, B's strides may say otherwise.
        matrices[1] = matrices[1]._replace(row_major=not matrices[0].row_major)
    if problem.groups:  # A group starts anywhere, so no access may run along the axis that is cut.
        matrices[0] = matrices[0]._replace(row_major=problem.cut == "m")
        along = 2 if problem.cut == "m" else 1
        matrices[along] = matrices[along]._replace(row_major=True)
    return with_epilogue_types(base_kernel(matrices, options), problem)


def general_kernel(problem: Problem, options: Options, target: Target) -> Kernel:
    """It goes element by element, so the arrays' layouts and alignments make no difference."""
    a, b, d = (Operand(x.type, x is not problem.b) for x in (problem.a, problem.b, problem.d))
    base = with_epilogue_types(base_kernel((a, b, d), options), problem)
    return few_warp_kernels(replace(base, alignment=(1, 1, 1)), target)[-1]


class _Traits(NamedTuple):
    """All that a problem's size has to say about which kernels are candidates."""

    thin_width: int  # Its n in whole tiles, if it may suit a thin kernel, and else 0.
    tall_width: int  # Likewise, for a convolution's tall kernels.
    may_use_tma: bool
    keeps_order: bool  # Each sum must run through k from end to end, whichever kernel is chosen.
    is_crowded: bool  # A third axis of pixels, or a phase's rows, take a few more registers.
    is_grouped: bool


def _traits(lead: Problem, size: Size, slices: int | None, target: Target) -> _Traits:
    m, n, k, batches, _ = size
    is_thin = k <= THIN_K and m >= 64 * target.processors and n <= THIN_WIDTHS[-1]
    may_use_tma = lead.fits_tensor_maps and (
        m * n * k * batches >= LEAST_WORTH_REPACKING
        or all(x.as_rows(x.operand(True).row_major).suits_tensor_map for x in (lead.a, lead.b))
    )
    if patches := lead.a.patches:
        may_use_tma = lead.fits_tensor_maps and suits_im2col(lead.a)
    if lead.groups:  # Along k, TMA would run on into the next group. Weights are too many to copy.
        weights = lead.b.as_rows(lead.b.operand(False).row_major)
        may_use_tma &= lead.cut == "m" and weights.suits_tensor_map and weights.type.size == 2
    is_crowded = bool(patches and (patches.slides[2:] or lead.d.spacing))
    tall_width = next((x for x in TALL_WIDTHS if patches and n <= x), 0)
    thin_width = round_up(n, 32) * is_thin
    return _Traits(thin_width, tall_width, may_use_tma, slices == 1, is_crowded, bool(lead.groups))


@functools.lru_cache(maxsize=512)
def _model(base: Kernel, allowed: Allowances, traits: _Traits, target: Target) -> Model:
    if not base.precision and gains_from_f16(base, target):
        warn_of_slow_bf16(target)
    kernels = _candidates(base, narrowed(base, allowed), traits, target)
    return Model([narrowed(kernel, allowed) for kernel in kernels], target)


@functools.lru_cache(maxsize=64)
def warn_of_slow_bf16(target: Target) -> None:
    warnings.warn(
        f"{target.name} has no bf16 instruction, so bf16 products run without its matrix units, "
        'several times slower than f16. Pass precision="f16" to use them, or precision="ieee" to '
        "go on without this warning.",
        SlowPathWarning,
        stacklevel=2,
    )


def _candidates(base: Kernel, aligned: Kernel, traits: _Traits, target: Target) -> Sequence[Kernel]:
    if traits.thin_width and (thin := thin_kernels(aligned, target, traits.thin_width)):
        return thin
    kernels = specialised_kernels(base, target) if traits.may_use_tma else []
    kernels = kernels or warp_kernels(aligned, target)
    if traits.tall_width and fit(kernels[0], target).is_lean and kernels[0].pipeline == "warp":
        kernels += tall_kernels(aligned, target, traits.tall_width)
    if traits.is_grouped:  # Converting would take every group's weights, however few are used.
        kernels = [x for x in kernels if not x.converts_first]
    if traits.is_crowded:
        kernels = [x for x in kernels if has_spare_registers(fit(x, target))] or kernels
    if traits.keeps_order:
        return [*filter(_keeps_order, kernels)] or few_warp_kernels(aligned, target)
    return kernels


def _keeps_order(kernel: Kernel) -> bool:
    return kernel.warp[2] == kernel.threadblock[2]
