"""A call as the arguments of its operator, which has one schema for every function."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from portable_gemm.arrays.views import View
from portable_gemm.description.elements import U8, parse_type
from portable_gemm.ops.pytorch.definitions import Definition, Values

# Tensor[] and Scalar[] hold no None. A string has a letter for each slot instead.
SCHEMA = "Tensor[] tensors, Scalar[] numbers, str slots, str settings"
TENSOR, NUMBER, ABSENT = "t", "n", "-"


class Arguments(NamedTuple):
    tensors: list[Any]
    numbers: list[Any]
    slots: str
    settings: str


def as_arguments(values: Values, settings: str, tensor_type: type = Tensor) -> Arguments:
    letters = [
        ABSENT if x is None else TENSOR if isinstance(x, tensor_type) else NUMBER for x in values
    ]
    tensors, numbers = (
        [value for value, letter in zip(values, letters, strict=True) if letter == wanted]
        for wanted in (TENSOR, NUMBER)
    )
    return Arguments(tensors, numbers, "".join(letters), settings)


def values_of(tensors: Iterable[Any], numbers: Iterable[Any], slots: str) -> list[Any]:
    sources = {TENSOR: iter(tensors), NUMBER: iter(numbers)}
    return [None if letter == ABSENT else next(sources[letter]) for letter in slots]


def tensor_slots(slots: str) -> list[int]:
    return [slot for slot, letter in enumerate(slots) if letter == TENSOR]


def empty_results(definition: Definition, values: Values) -> list[Tensor]:
    """With the strides that a real call gives. Sizes may be symbolic."""
    operands = definition.operand_slots(values)
    operation = definition.operation(values)
    views = [
        symbolic_view(name, values[slot]) if slot in operands else None
        for slot, name in enumerate(operation.names)
    ]
    return [
        empty_like_view(operation.result_view(views, slot), values[0]) for slot in operation.outputs
    ]


def symbolic_view(name: str, tensor: Tensor) -> View:
    is_mask = name == "mask" and tensor.dtype == torch.bool
    element = U8 if is_mask else parse_type(f"{name}'s type", tensor.dtype)
    strides: Sequence[int] = [stride * element.size for stride in tensor.stride()]
    return View(element, tuple(tensor.shape), tuple(strides))


def empty_like_view(view: View, like: Tensor) -> Tensor:
    strides = [stride // view.type.size for stride in view.strides]
    return like.new_empty_strided(view.shape, strides, dtype=getattr(torch, view.type.array_name))
