"""Lists the kernels that `gemm` can pick, so that each can be compiled and inspected."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from portable_gemm.description.codings import STEP
from portable_gemm.description.elements import (
    BF16,
    F16,
    F32,
    OPERAND_TYPES,
)
from portable_gemm.description.expression import Expression
from portable_gemm.description.fitting import fit, gains_from_f16
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.target import Target
from portable_gemm.description.tracing import activate, epilogue
from portable_gemm.lowering.coded_registers import blocks_by_registers, needed_registers
from portable_gemm.planning.alignment import NARROW_BYTES
from portable_gemm.planning.candidates import (
    thin_kernels,
    warp_kernels,
)
from portable_gemm.planning.coded_tiles import coded_kernels
from portable_gemm.planning.cost import Model
from portable_gemm.planning.occupancy import CONSUMER_REGISTERS, most_registers, usual_registers
from portable_gemm.planning.pickable import (
    base_kernels,
    coded_bases,
    each_tile_once,
    pickable_specialised_kernels,
)
from portable_gemm.planning.portfolio import with_round_tiles
from portable_gemm.planning.tiles import (
    GROUP_WIDTHS,
    TALL_WIDTHS,
    grouped_kernel,
    specialised_kernels,
    tall_kernels,
)

ALONG_K = "bf16:row", "bf16:column"
_NORM = epilogue(lambda total, factor, bias: activate(total * factor + bias, "relu"))
_SWIGLU = Expression(("x", "y"), (("z", "silu", "x"), ("h", "multiply", "z", "y")), ("h",), 2)


def pickable_kernels(target: Target) -> Iterator[Kernel]:
    """Every tile, operand type, operand layout and access width, with the default epilogue.

    Convolutions and pairs are here too, in the types that models use. In the large families of
    tiles, only those that come near the limit on registers are listed in every variant.
    """
    families = {"specialised": [], "warp": []}
    for kernel in _all_kernels(target):
        schedule = fit(kernel, target)
        is_many = schedule.specialised or schedule.is_lean
        if is_many and not _is_near_the_limit(schedule):
            families[kernel.pipeline].append(kernel)
        else:
            yield kernel
    for kernels in families.values():
        for is_pair in (False, True):
            for kind in ("plain", "convolution"):
                yield from each_tile_once(x for x in kernels if (x.pair, x.kind) == (is_pair, kind))


def pickable_quantised_kernels(target: Target) -> Iterator[Kernel]:
    """For each format and for two pairs, those with the fewest registers to spare.

    Then come those for which that estimate is least to be trusted.
    """
    bases, others = list(coded_bases(target)), []
    for base in (*bases, *(replace(x, pair=True, epilogue=_SWIGLU) for x in (bases[0], bases[5]))):
        schedules = {kernel: fit(kernel, target) for kernel in coded_kernels(base, target)}
        for pipeline in ("warp", "specialised"):
            own = [kernel for kernel in schedules if kernel.pipeline == pipeline]
            yield from sorted(own, key=lambda kernel: _spare_registers(schedules[kernel]))[:2]
        others += (kernel for kernel in schedules if _has_crowded_groups(schedules[kernel]))
    yield from others


def _has_crowded_groups(schedule):
    """How far ptxas overlaps short groups changes from tile to tile."""
    is_short = schedule.target.language == "cuda" and 0 < schedule.group < STEP // 2
    is_crowded = is_short and not schedule.specialised and schedule.warp[schedule.swapped] > 8
    return is_crowded and schedule.instruction.a_type is F16


def tightest_grouped(base, cut, target):
    """Of the kernels that a grouped product or an array can get, those that take most registers."""
    if base.b_coding:
        kernels = coded_kernels(base, target)
    else:
        kernels = (cut == "m" and specialised_kernels(base, target)) or warp_kernels(base, target)
    schedules = [fit(x, target) for x in with_round_tiles(Model(kernels, target)).kernels]

    def taken(schedule):
        if base.b_coding:
            return -_spare_registers(schedule)
        return schedule.sums_per_lane if schedule.specialised else usual_registers(schedule)

    return sorted(schedules, key=taken)[-2:]


def _spare_registers(schedule):
    if schedule.specialised:
        return CONSUMER_REGISTERS[schedule.consumers - 1] - needed_registers(schedule)
    shared_out = schedule.target.processor_registers // schedule.threads
    blocks = blocks_by_registers(schedule) if schedule.target.language == "cuda" else 1
    return min(most_registers(schedule), shared_out // blocks) - needed_registers(schedule)


def _is_near_the_limit(schedule):
    kernel, most = schedule.kernel, most_registers(schedule)
    if schedule.specialised:
        sums = schedule.sums_per_lane << schedule.three_passes
        return kernel.cluster == (1, 1) and sums >= (96 if schedule.consumers > 2 else 128)
    is_like_f16 = kernel.a.startswith("bf16") and not kernel.precision
    # On RDNA 4, an operand that does not run along k takes up to 80 more than is usual.
    is_transposing = schedule.b.row_major or not schedule.a.row_major
    is_underrated = is_transposing and schedule.target.name == "gfx1201"
    return usual_registers(schedule) + 56 * is_underrated >= 0.85 * most and not is_like_f16


def _convolutions(base: Kernel, target: Target) -> Iterator[Kernel]:
    yield from (kernels := warp_kernels(base, target))
    for n in TALL_WIDTHS if fit(kernels[0], target).is_lean else ():
        yield from tall_kernels(base, target, n)
    for n, k in itertools.product(GROUP_WIDTHS, repeat=2) if base.a.endswith("row") else ():
        kernels = (grouped_kernel(base, target, groups, n, k) for groups in (2, 8))
        yield from filter(None, kernels) if not base.alignment else ()


def _all_kernels(target: Target) -> Iterator[Kernel]:
    yield from pickable_specialised_kernels(target)
    for base in base_kernels(F32, precision="tf32x3"):
        yield from warp_kernels(base, target)
    for base in base_kernels(BF16, precision="f16"):
        kernels = warp_kernels(base, target) if gains_from_f16(base, target) else ()
        # Converted copies have one layout.
        yield from (x for x in kernels if not x.converts_first or (x.a, x.b) == ALONG_K)
    for element in (F16, BF16, F32):
        base = next(base_kernels(element, "convolution"))
        inputs, layouts = ("f32", "f32"), {"a": base.b, "b": base.a, "c": base.b}
        for each in (base, replace(base, **layouts)):  # The second is for a filter's gradient.
            yield from specialised_kernels(each, target)
            yield from _convolutions(each, target)
            if element is F16:  # A stem's.
                yield from _convolutions(replace(each, alignment=(4, 4, 8)), target)
        for result in (base.c, f"{element}:column"):
            yield from _convolutions(
                replace(base, c=result, epilogue=_NORM, input_types=inputs), target
            )
    for base in (*base_kernels(F16), *base_kernels(F32), next(base_kernels(F16, "convolution"))):
        pair = replace(base, pair=True, epilogue=_SWIGLU)
        yield from specialised_kernels(pair, target) if base.a == "f16:row" else ()
        yield from warp_kernels(pair, target)
    for element in OPERAND_TYPES:
        widths = {max(1, NARROW_BYTES // element.size), 1} - {VECTOR_BYTES // element.size}
        for base in base_kernels(element):
            yield from warp_kernels(base, target)
            yield from thin_kernels(base, target)
            for width in sorted(widths) if element.per_unit == 1 else []:  # pack aligns its rows.
                yield from warp_kernels(replace(base, alignment=(width, width, 1)), target)
