"""What an operation says about itself."""

from dataclasses import dataclass

from portable_gemm.description.elements import COMPLEX_OF
from portable_gemm.description.fitting import fit
from portable_gemm.description.kernel import Kernel, accumulator_type, compute_type, operands
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.target import Target, builtin_targets, find_target
from portable_gemm.errors import UnsupportedError
from portable_gemm.library.names import Layout, NumericType, OpClass


@dataclass(frozen=True)
class OperandDescription:
    type: NumericType
    layout: Layout
    alignment: int  # In elements. A call that is less aligned still runs, more slowly.
    conjugate: bool = False


@dataclass(frozen=True)
class Description:
    kind: str
    tile: tuple[int, ...]
    stages: int
    warp_count: tuple[int, ...]
    instruction: str
    instruction_shape: tuple[int, ...]
    op_class: OpClass
    architectures: tuple[str, ...]  # The built-in targets that can run it.
    a: OperandDescription
    b: OperandDescription
    c: OperandDescription
    accumulator: NumericType
    scalar: NumericType  # The type of alpha and beta.


def runs_on(kernel: Kernel, target: Target) -> bool:
    try:
        fit(kernel, target)
    except UnsupportedError:
        return False
    return True


def describe(kernel: Kernel, preferred: Target | None) -> Description:
    """The instruction is that of `preferred`, or else of the first target with the best kind."""
    able = [target for target in map(find_target, builtin_targets()) if runs_on(kernel, target)]
    if preferred is None and not able:
        raise UnsupportedError(f"no built-in target can run {kernel}")
    if preferred is None or (able and not runs_on(kernel, preferred)):
        preferred = min(able, key=lambda target: fit(kernel, target).instruction.op_class == "simt")
    schedule = fit(kernel, preferred)
    instruction = schedule.instruction
    alignments, conjugates = kernel.alignment or [VECTOR_BYTES] * 3, (*kernel.conjugate, False)
    a, b, c = (
        OperandDescription(
            NumericType(COMPLEX_OF[operand.type] if kernel.kind == "planar" else operand.type),
            Layout(operand.layout),
            min(most, VECTOR_BYTES // operand.type.size) * operand.type.per_unit,
            conjugate,
        )
        for operand, most, conjugate in zip(operands(kernel), alignments, conjugates, strict=True)
    )
    return Description(
        kind=kernel.kind,
        tile=tuple(kernel.threadblock),
        stages=kernel.stages,
        warp_count=schedule.warps,
        instruction=schedule.instruction_name,
        instruction_shape=instruction.nominal_shape or instruction.shape,
        op_class=OpClass(instruction.op_class),
        architectures=tuple(target.name for target in able),
        a=a,
        b=b,
        c=c,
        accumulator=NumericType(accumulator_type(kernel)),
        scalar=NumericType(compute_type(kernel)),
    )
