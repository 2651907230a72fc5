"""What `torch.func.vmap` makes of a call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from portable_gemm.ops.pytorch.definitions import Definition, Gemm, Values
from portable_gemm.planning.problem import A, B, C

Apply = Callable[[Values], list[Tensor]]


def batched(
    definition: Definition, apply: Apply, values: Values, axes: Sequence[int | None], size: int
) -> list[Tensor]:
    """The results, with the batch first. `axes` has its axis in each value that has it."""
    mapped = {slot for slot, axis in enumerate(axes) if axis is not None}
    values = [
        x if axis is None else x.movedim(axis, 0) for x, axis in zip(values, axes, strict=True)
    ]
    operands = definition.operand_slots(values)
    alike = {C, *definition.applications(values)[0].inputs}  # These broadcast to the result.
    is_whole_pair = not (mapped & operands - {A}) or operands - {A} <= mapped
    is_one_product = mapped & operands and mapped <= operands | alike and is_whole_pair
    if isinstance(definition, Gemm) and is_one_product:
        return _as_one_product(apply, values, mapped, operands, alike)
    if not size:  # One entry of zeros gives the results' shapes.
        zeros = [x.sum(0, dtype=x.dtype) if slot in mapped else x for slot, x in enumerate(values)]
        return [result[None][:0] for result in apply(zeros)]
    entries = (
        [x[i] if slot in mapped else x for slot, x in enumerate(values)] for i in range(size)
    )
    return [torch.stack(results) for results in zip(*map(apply, entries), strict=True)]


def _as_one_product(
    apply: Apply, values: Values, mapped: set[int], operands: set[int], alike: set[int]
) -> list[Tensor]:
    """Vectors become matrices, so that an axis in front of them is a batch."""
    a_axes, b_axes = (values[slot].dim() - (slot in mapped) for slot in (A, B))
    most_axes = max(a_axes, b_axes, 2)
    lacks_rows, lacks_columns = a_axes == 1, b_axes == 1

    def lifted(slot: int, x: Any) -> Any:
        if not (slot in operands | alike and isinstance(x, Tensor)):
            return x
        batch, shape = (x.shape[:1], [*x.shape[1:]]) if slot in mapped else ((), [*x.shape])
        if lacks_columns and slot != A:
            shape.append(1)
        if lacks_rows and slot in alike:
            shape.insert(-1, 1)
        return x.reshape(*batch, *[1] * (most_axes - len(shape)), *shape)

    results = apply([lifted(*each) for each in enumerate(values)])
    added = [-2] * lacks_rows + [-1] * lacks_columns
    return [result.squeeze(added) if added else result for result in results]
