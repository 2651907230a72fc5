"""Lists the kernels that `gemm` can pick, so that each can be compiled, inspected and run."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from portable_gemm.description.elements import OPERAND_TYPES, Operand
from portable_gemm.description.kernel import Kernel, accumulator_type
from portable_gemm.description.target import Target
from portable_gemm.ops.planner import NARROW_BYTES
from portable_gemm.ops.select import base_kernel, specialised_kernels, warp_kernels

_BOTH = (True, False)


def pickable_kernels(target: Target) -> Iterator[Kernel]:
    """Every tile, operand type, operand layout and access width, with the default epilogue."""
    for element, a_by_rows, b_by_rows in itertools.product(OPERAND_TYPES, _BOTH, _BOTH):
        stored = element.stored
        result = stored if element.is_float else accumulator_type(element)
        matrices = Operand(stored, a_by_rows), Operand(stored, b_by_rows), Operand(result, True)
        base = base_kernel(matrices, None if stored is element else element.name, None)
        yield from specialised_kernels(base, target)
        yield from warp_kernels(base, target)
        for elements in sorted({max(1, NARROW_BYTES // element.size), 1}):
            yield from warp_kernels(replace(base, alignment=(elements, elements, 1)), target)
