"""Plans a product that has a quantised operand.

Where it can, one kernel decodes the weights in registers. Otherwise, or where very many rows make
that the slower way, the operands are decoded to scratch memory for an ordinary product.
"""

import dataclasses
import functools
import itertools
import math
from typing import NamedTuple

from portable_gemm.description.codings import HALVES, IN_ORDER, STEP, Coding
from portable_gemm.description.elements import BF16, E4M3_FNUZ, F16, F32, ElementType, Operand
from portable_gemm.description.fitting import fit, gains_from_f16
from portable_gemm.description.kernel import Kernel, changed, codings, operands
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.target import Target
from portable_gemm.description.values import round_up
from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.planning.candidates import base_kernel
from portable_gemm.planning.coded_tiles import coded_kernels
from portable_gemm.planning.copies import aligned, converted, stored_batch
from portable_gemm.planning.cost import Model
from portable_gemm.planning.decoding import (
    add_through_scratch,
    decoded,
    in_whole_vectors,
    loses_range,
    plain_type,
)
from portable_gemm.planning.options import Options, with_epilogue_types
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.portfolio import TALL, fastest, fastest_for_groups
from portable_gemm.planning.problem import Coded, Matrix, Problem, planned_alike
from portable_gemm.planning.select import warn_of_slow_bf16

MAX_STRIDE = 1 << 20  # Of a row of codes or scales. A tile's offsets are 32-bit numbers.
MAX_ROWS = 1 << 30
ROWS_FOR_SCRATCH = 6  # For each product that a card can do while it moves a byte.
MAX_SCRATCH_BYTES = 1 << 30  # That are taken for speed alone.
MAX_EXACT_K = 1 << 16  # Products of 8-bit integers that one s32 can sum.


class Way(NamedTuple):
    """How the kernel that decodes in registers takes the operands."""

    a: ElementType
    b: ElementType
    a_coding: Coding | None


def add_quantised(planner: Planner, problem: Problem, options: Options) -> Kernel:
    """Gives the product's kernel. `problem` is simplified."""
    _check_types(problem, options)
    if problem.k == 0 and options.kernel and options.kernel.b_coding:  # It has nothing to do.
        options = dataclasses.replace(options, kernel=None)
    in_use, kernel = planner.scratch_used, _in_registers(problem, options, planner.target)
    for piece in (_without_work(problem) if problem.is_empty else problem).pieces():
        planner.scratch_used = in_use  # The pieces run one after the other.
        if kernel and kernel.b_coding:
            planner.add_product(_for_kernel(planner, piece, kernel), kernel, options.split_k)
        else:
            kernel = add_through_scratch(planner, piece, options)
    assert kernel
    return kernel


def _check_types(problem: Problem, options: Options) -> None:
    for name, matrix in (("a", problem.a), ("b", problem.b)):
        if matrix.groups != (1, 1):
            raise ArgumentTypeError(f"{name} cannot be packed where an operand is quantised or fp8")
        if not matrix.coded and matrix.type not in (F16, BF16, F32):
            raise ArgumentTypeError(
                f"{name} is {matrix.type}; beside a quantised or fp8 operand it must be f16, bf16, "
                "f32, fp8 or quantised too"
            )
    if problem.a.coded and problem.b.coded and options.precision not in (None, "ieee"):
        raise ArgumentError(f"precision {options.precision!r} is not for two quantised operands")
    # The rest is checked as for plain operands, whichever types the kernel will have.
    plain = Operand(plain_type(problem), True)
    with_epilogue_types(base_kernel((plain, plain, problem.d.operand(True)), options), problem)


def _without_work(problem: Problem) -> Problem:
    """One piece, to choose a kernel by. An empty batch of many axes has none."""
    return problem.rebatched((0,), lambda matrix: matrix._replace(batch_strides=(0,)))


def _in_registers(problem: Problem, options: Options, target: Target) -> Kernel | None:
    given = options.kernel
    if given and not any(codings(given)):
        return None
    for way in _ways(problem, options, target) if _is_within_reach(problem) else []:
        base = _base_for(way, problem, options)
        if given and _is_like(given, base):
            return with_epilogue_types(given, problem)
        if not given and (model := _model(base, options.split_k == 1, target)):
            most_rows = _most_rows_in_registers(problem, options, model)
            if most_rows < min((size := problem.size).m, TALL):
                return None
            if problem.groups:
                return fastest_for_groups(model, size)
            return fastest(model, size, options.split_k, most_rows)
    if given:
        raise ArgumentError(f"the operands' types, codings or layouts are not those of {given}")
    return None


@functools.lru_cache(maxsize=256)
def _model(base: Kernel, keeps_order: bool, target: Target) -> Model | None:
    """If it `keeps_order`, each sum runs through k from end to end, on one instruction."""
    if not base.precision and gains_from_f16(base, target):
        warn_of_slow_bf16(target)
    kernels = coded_kernels(base, target)
    if keeps_order:
        kernels = [
            x for x in kernels if x.threadblock[2] == STEP and x.pipeline == kernels[-1].pipeline
        ]
    return Model(kernels, target) if kernels else None


def _most_rows_in_registers(problem: Problem, options: Options, model: Model) -> int:
    """There, each tile of rows decodes the weights anew, so with many it pays to do that once.

    Values are rounded in scratch memory, so with split_k=1 a row's bits would depend on the others.
    TALL stands for no limit.
    """
    schedule, element = fit(model.kernels[-1], model.target), problem.a.type
    matrices = math.prod(stored_batch(problem.b, problem.batch)) << schedule.kernel.pair
    is_small = matrices * problem.n * problem.k * element.size <= MAX_SCRATCH_BYTES
    if options.split_k or problem.a.coded or loses_range(problem, options) or not is_small:
        return TALL
    target, is_simt = model.target, schedule.instruction.op_class == "simt"
    rate = target.simt_rate if is_simt else target.matrix_rate
    rows = ROWS_FOR_SCRATCH * rate * target.processors * target.clock / (1000 * target.bandwidth)
    has_wgmma = any(each.pipeline == "specialised" for each in target.instructions)
    if has_wgmma and not (schedule.specialised or is_simt):  # Only the other way would use it.
        rows /= 3
    return min(planned_alike(max(1, int(rows)))[-1], TALL)


def _is_like(given: Kernel, base: Kernel) -> bool:
    return (operands(given), codings(given)) == (operands(base), codings(base))


def _is_within_reach(problem: Problem) -> bool:
    a, b = problem.a.coded, problem.b.coded
    if not (b and b.is_along_k and (not a or a.is_along_k)) or problem.k == 0:
        return False
    parts = [(x.coding, matrix) for x in (a, b) if x for _, matrix in x.parts]
    is_small = (
        max(problem.k, abs(problem.b.column_stride)) < MAX_STRIDE
        and max(problem.m, problem.n) < MAX_ROWS
    )
    return is_small and all(_suits_steps(*each, problem.k) for each in parts)


def _suits_steps(coding: Coding, part: Matrix, k: int) -> bool:
    """Where a step has several blocks, a lane takes their scales or zeros in one load."""
    if not (0 <= part.row_stride < MAX_STRIDE and 0 <= part.column_stride * part.columns < 1 << 31):
        return False
    if not 0 < coding.block < STEP or part.columns == 1:
        return True
    width = min(STEP // coding.block, VECTOR_BYTES // part.type.size)
    return part.run_length >= width and part.columns * coding.block >= round_up(k, STEP)


def _ways(problem: Problem, options: Options, target: Target) -> list[Way]:
    """The best first."""
    if not (coded := problem.a.coded):
        as_it_is = Way(problem.a.type, problem.a.type, None)
        if problem.a.type is not BF16:
            return [as_it_is]
        row_scaled = Way(F16, F16, Coding(HALVES.name, F32.name, divides=True))
        gains = gains_from_f16(_base_for(as_it_is, problem, options), target)
        return (
            [row_scaled]
            if gains and options.precision == "f16"
            else [as_it_is, *[row_scaled] * bool(options.kernel)]
        )
    assert problem.b.coded
    coding = coded.coding
    as_halves = coding._replace(format=HALVES.name, has_zeros=False, run=IN_ORDER)
    offered = {(each.a_type, each.b_type) for each in target.instructions}
    pairs = itertools.product(*(x.coding.codes.instruction_types for x in (coded, problem.b.coded)))
    return [*(Way(*pair, coding) for pair in pairs if pair in offered), Way(F16, F16, as_halves)]


def _base_for(way: Way, problem: Problem, options: Options) -> Kernel:
    assert problem.b.coded
    coding, result = problem.b.coded.coding, problem.d.operand(True)
    result = result._replace(row_major=True) if problem.groups else result
    if way.b.bits == 8 and not coding.block and problem.k > MAX_EXACT_K:
        coding = coding._replace(block=STEP)  # Each block has the same scale: their stride is zero.
    is_float = way.a.bits > 8 and not way.a_coding
    plain = dataclasses.replace(options, precision=options.precision if is_float else None)
    stand_in = Operand(way.a if is_float else F32, True)
    base = base_kernel((stand_in, stand_in.transposed(), result), plain)
    named = {"a_coding": way.a_coding and str(way.a_coding), "b_coding": str(coding)}
    return with_epilogue_types(
        changed(base, a=f"{way.a}:row", b=f"{way.b}:column", **named), problem
    )


def _for_kernel(planner: Planner, piece: Problem, kernel: Kernel) -> Problem:
    """With both operands as aligned rows along k, of the types that the kernel takes."""
    if piece.is_empty:
        return piece
    a, coding, batch = piece.a, codings(kernel)[0], piece.batch
    if coding and coding.divides:
        a = _with_row_scales(converted(planner, a, batch), coding)
    elif a.coded and coding and (element := operands(kernel)[0].type) in (F16, E4M3_FNUZ):
        scales = tuple(part for part in a.coded.parts if part[0] != "zeros")
        a = decoded(planner, a, element, batch, scales=False)
        a = in_whole_vectors(a)._replace(coded=Coded(coding, piece.k, parts=scales))
    b = aligned(planner, piece.b.transposed(), batch).transposed()
    return piece._replace(a=aligned(planner, a, batch), b=b)


def _with_row_scales(converted: Matrix, coding: Coding) -> Matrix:
    """Each row ends in the power of two that it was multiplied by."""
    end = converted.offset + converted.columns * F16.size
    scales = converted._replace(type=F32, columns=1, column_stride=0, offset=end)
    coded = Coded(coding, converted.columns, parts=(("scales", scales),))
    return converted._replace(type=F16, coded=coded)
