"""Lists the kernels that `gemm` can pick, so that each can be compiled, inspected and run."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from portable_gemm.description.elements import (
    BF16,
    CF32,
    F16,
    F32,
    F64,
    OPERAND_TYPES,
    TF32,
    ElementType,
    Operand,
)
from portable_gemm.description.expression import Expression
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import VECTOR_BYTES, fit
from portable_gemm.description.target import Target
from portable_gemm.description.typing_rules import default_result
from portable_gemm.planning.alignment import NARROW_BYTES
from portable_gemm.planning.candidates import (
    base_kernel,
    specialised_kernels,
    thin_kernels,
    warp_kernels,
)
from portable_gemm.planning.options import Options

_SWIGLU = Expression(("x", "y"), (("z", "silu", "x"), ("h", "multiply", "z", "y")), ("h",), 2)


def base_kernels(
    element: ElementType, kind: str = "plain", precision: str | None = None
) -> Iterator[Kernel]:
    """One for each layout of A and B, with the default result."""
    stored, result = element.stored, Operand(default_result(element), row_major=True)
    options = Options(
        precision=precision or (None if stored is element else element.name), kind=kind
    )
    layouts = list(itertools.product((True, False), (False, True)))
    for a_by_rows, b_by_rows in layouts[: 1 if element.per_unit > 1 else None]:
        yield base_kernel((Operand(stored, a_by_rows), Operand(stored, b_by_rows), result), options)


def pickable_specialised_kernels(target: Target) -> Iterator[Kernel]:
    types = dict.fromkeys(i.a_type for i in target.instructions if i.pipeline == "specialised")
    bases = [base for element in types for base in base_kernels(element)]
    bases += base_kernels(F32, precision="tf32x3") if TF32 in types else []
    kernels = (kernel for base in bases for kernel in specialised_kernels(base, target))
    # Layouts that are repacked first share one compiled kernel. The last of them stands for all.
    yield from {fit(kernel, target): kernel for kernel in kernels}.values()


def tuned_warp_kernels(target: Target) -> Iterator[Kernel]:
    """Each large or thin tile of the float types that the warp loop has tiles of their own for."""
    bases = [base for element in (F16, F32, F64, CF32) for base in base_kernels(element)]
    tiles: dict[tuple[object, ...], Kernel] = {}
    for base in (*bases, *base_kernels(F32, precision="tf32x3")):
        large = [each for each in warp_kernels(base, target) if each.threadblock[0] > 64]
        for each in large + thin_kernels(base, target):
            tiles.setdefault((each.c, each.precision, each.threadblock, each.warp), each)
    yield from tiles.values()


def pickable_kernels(target: Target) -> Iterator[Kernel]:
    """Every tile, operand type, operand layout and access width, with the default epilogue.

    Convolutions and pairs are here too, in the types that models use.
    """
    yield from pickable_specialised_kernels(target)
    for base in base_kernels(F32, precision="tf32x3"):
        yield from warp_kernels(base, target)
    for element in (F16, BF16, F32):
        base = next(base_kernels(element, "convolution"))
        for result in (base.c, f"{element}:column"):
            yield from warp_kernels(replace(base, c=result, bias_type="f32", scaled=True), target)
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
