"""Fits a kernel to a target, which chooses its instruction."""

import functools
from dataclasses import replace

from portable_gemm.description.checks import check_schedule
from portable_gemm.description.elements import BF16, F16, S8, S32, TF32, ElementType, Operand
from portable_gemm.description.formats import format_of
from portable_gemm.description.instruction import Instruction, simt_instructions
from portable_gemm.description.kernel import (
    Kernel,
    accumulator_type,
    codings,
    operand_type,
    operands,
    transposed,
)
from portable_gemm.description.schedule import VECTOR_BYTES, Schedule
from portable_gemm.description.target import Target
from portable_gemm.description.typing_rules import multiplied_type
from portable_gemm.description.values import format_shape
from portable_gemm.errors import UnsupportedError


@functools.lru_cache(maxsize=1024)
def fit(kernel: Kernel, target: Target) -> Schedule:
    """The schedule of `kernel` on `target`, or an `UnsupportedError` with the numbers."""
    check_schedule(schedule := unchecked_schedule(kernel, target))
    return schedule


@functools.lru_cache(maxsize=64)
def unchecked_schedule(kernel: Kernel, target: Target) -> Schedule:
    """It has its instruction, but the target may have no room for its tiles."""
    if swapped := kernel.swap_operands:
        kernel = transposed(kernel)
    a, b, _ = operands(kernel)
    if kernel.pipeline == "specialised" and a.type.size != 2 and a.interleave == b.interleave == 1:
        # Only 16-bit operands can be transposed on the way, so the others are repacked along k.
        kernel = replace(kernel, a=f"{a.type}:row", b=f"{b.type}:column")
    if kernel.precision == "f16" and a.type is BF16 and not gains_from_f16(kernel, target):
        kernel = replace(kernel, precision=None, converts_first=False)
    if kernel.converts_first:
        kernel = _on_converted_copies(kernel)
    return Schedule(kernel, target, _choose_instruction(kernel, target), swapped)


def _on_converted_copies(kernel: Kernel) -> Kernel:
    """They are aligned and run along k, whatever the operands do."""
    whole, result = VECTOR_BYTES // BF16.size, operands(kernel)[2].type
    is_narrow = kernel.alignment and kernel.alignment[2] * result.size < VECTOR_BYTES
    alignment = (whole, whole, kernel.alignment[2]) if kernel.alignment and is_narrow else None
    return replace(kernel, a="bf16:row", b="bf16:column", alignment=alignment)


@functools.lru_cache(maxsize=1024)
def deepest(kernel: Kernel, most_stages: int, target: Target) -> tuple[Kernel, ...]:
    """The kernel with as many stages as the target has room for, if it runs there at all."""
    for stages in range(most_stages, 0, -1):
        try:
            fit(deep := replace(kernel, stages=stages), target)
        except UnsupportedError:
            continue
        return (deep,)
    return ()


def gains_from_f16(kernel: Kernel, target: Target) -> bool:
    """Whether bf16 operands would reach the matrix units only as f16."""
    types = {each.a_type for each in target.instructions if each.op_class == "tensorop"}
    may_scale = kernel.kind != "planar" and kernel.op_class != "simt"
    return operand_type(kernel) is BF16 and F16 in types and BF16 not in types and may_scale


def multiplied_as(kernel: Kernel, operand: Operand) -> ElementType:
    found = format_of(operand.type, operand_type(kernel), kernel.precision)
    return found.decoded if found else multiplied_type(operand.type, kernel.precision)


def _choose_instruction(kernel: Kernel, target: Target) -> Instruction:
    a, b = (multiplied_as(kernel, operand) for operand in operands(kernel)[:2])
    sums = S32 if a is S8 and any(codings(kernel)) else accumulator_type(kernel)
    if kernel.precision == "tf32x3" and any(i.a_type is TF32 for i in target.instructions):
        a = b = TF32
    matrix = [i for i in target.instructions if (i.a_type, i.b_type, i.accumulator) == (a, b, sums)]
    matrix.sort(key=lambda instruction: _unsuitability(instruction, kernel))
    offered = [*matrix, *simt_instructions(target.wave_size, sums, *operands(kernel))]
    offered = [i for i in offered if i.pipeline == kernel.pipeline]
    wanted = [i for i in offered if _is_asked_for(i, kernel)]
    if not wanted:
        asked = [kernel.op_class, kernel.instruction and format_shape(kernel.instruction)]
        shapes = (f"{format_shape(i.nominal_shape or i.shape)} ({i.op_class})" for i in offered)
        others = ", ".join(dict.fromkeys(shapes))
        raise UnsupportedError(
            f"{target.name} has no {''.join(f'{word} ' for word in asked if word)}instruction "
            f"for {a} by {b} in the {kernel.pipeline} pipeline"
            + ", which is Hopper's" * (kernel.pipeline == "specialised")
            + (f"; it has {others}" if others else "")
        )
    # Never drop from the matrix units to SIMT unasked: a tile that fits none of them is refused.
    same_class = [i for i in wanted if i.op_class == wanted[0].op_class]
    best = next((i for i in same_class if _divides(i, kernel)), None)
    if best is None:
        raise UnsupportedError(
            f"the warp tile {format_shape(kernel.warp)} must be a multiple of "
            f"{format_shape(same_class[-1].shape)}, {target.name}'s instruction for {a}"
            + "; op_class 'simt' takes smaller tiles"
            * (wanted[0].op_class == "tensorop")
        )
    return best


def _unsuitability(instruction: Instruction, kernel: Kernel) -> tuple[bool, int]:
    """The preferred shape comes first, then forms whose registers run as the operands do."""
    shape = instruction.nominal_shape or instruction.shape
    a, b, _ = operands(kernel)
    against_the_grain = sum(
        (layout.element[0].axis == "k") != k_major
        for layout, k_major in ((instruction.a, a.row_major), (instruction.b, not b.row_major))
        if layout and layout.element and instruction.nominal_shape
    )
    return kernel.preferred_instruction not in (None, shape), against_the_grain


def _is_asked_for(instruction: Instruction, kernel: Kernel) -> bool:
    m, _, k = instruction.shape
    shapes = [None, instruction.shape, instruction.nominal_shape]
    if instruction.pipeline == "specialised":
        shapes.append((m, kernel.warp[1], k))  # One instruction spans the consumer's width.
    classes = [instruction.op_class] if instruction.is_opaque else [instruction.op_class, None]
    return kernel.op_class in classes and kernel.instruction in shapes


def _divides(instruction: Instruction, kernel: Kernel) -> bool:
    return all(w % i == 0 for w, i in zip(kernel.warp, instruction.shape, strict=True))
