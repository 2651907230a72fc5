"""A call's gradients and tangents, from its Definition. Their products run on our kernels too."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from portable_gemm.ops.pytorch.bilinear import Multiply, wide
from portable_gemm.ops.pytorch.definitions import Application, Definition, Term, Values
from portable_gemm.ops.pytorch.slopes import Slopes, total


class Derivatives:
    def __init__(self, definition: Definition, values: Values, multiply: Multiply) -> None:
        self._definition, self._values = definition, definition.put_together(values)
        self._bilinear, self._expression = definition.bilinear(multiply), definition.expression
        self._applications = definition.applications(values)

    def gradients(self, of_results: Sequence[Tensor], wanted: Collection[int]) -> dict[int, Tensor]:
        """By slot."""
        parts: dict[int, list[Tensor]] = {slot: [] for slot in wanted}
        count = len(self._expression.results)
        for index, application in enumerate(self._applications):
            given = of_results[index * count : (index + 1) * count]
            sums = [*application.totals, *([Term(1, (slot,))] for slot in application.inputs)]
            needed = [any(set(term.slots) & parts.keys() for term in terms) for terms in sums]
            before = self._before_expression(application, given, needed)
            for terms, gradient in zip(sums, before, strict=True):
                for term in self._counted(terms) if gradient is not None else ():
                    for slot in parts.keys() & term.slots:
                        parts[slot].append(self._gradient(term, slot, gradient))
        found = {slot: (total(each), self._values[slot]) for slot, each in parts.items()}
        return {
            slot: torch.zeros_like(value) if gradient is None else gradient.to(value.dtype)
            for slot, (gradient, value) in found.items()
        }

    def tangents(self, of_values: Sequence[Any]) -> list[Any]:
        """Those of the results, to be broadcast. None stands for zeros, in both."""
        results = []
        for application in self._applications:
            sums = [*application.totals, *([Term(1, (slot,))] for slot in application.inputs)]
            changes = [total([*self._changes(terms, of_values)]) for terms in sums]
            results += self._slopes(application).tangents(changes) if self._bends else changes
        return results

    @property
    def _bends(self) -> bool:
        return self._expression.results != self._expression.arguments

    def _counted(self, terms: Sequence[Term]) -> list[Term]:
        """A kernel reads no array whose scale is 0, so a NaN there must not count."""
        present = (term for term in terms if self._values[term.slots[0]] is not None)
        return [term for term in present if isinstance(term.scale, Tensor) or term.scale != 0]

    def _before_expression(
        self, application: Application, of_results: Sequence[Tensor], needed: Sequence[bool]
    ) -> Sequence[Any]:
        """The gradient of each argument that needs one, with an element for each of a result's."""
        if not (self._bends and any(needed)):
            return of_results if any(needed) else [None] * len(needed)
        slopes, gradients = self._slopes(application), []
        one = of_results[0].new_ones((), dtype=wide(of_results[0].dtype))
        for index, is_needed in enumerate(needed):
            seeds = [one if is_needed and i == index else None for i in range(len(needed))]
            pairs = zip(slopes.tangents(seeds), of_results, strict=True)
            gradients.append(total([None if x is None else x * y for x, y in pairs]))
        return gradients

    def _slopes(self, application: Application) -> Slopes:
        """The kernel kept no total, so those are computed again."""
        values, totals = self._values, []
        for product, *addends in application.totals:
            terms = product, *self._counted(addends)
            totals.append(total([self._value(x, [values[i] for i in x.slots]) for x in terms]))
        return Slopes(self._expression, [*totals, *(values[slot] for slot in application.inputs)])

    def _value(self, term: Term, arrays: Sequence[Tensor]) -> Tensor:
        if arrays[1:]:
            return self._bilinear.product(term.scale, *arrays)
        addend = self._definition.as_addend(term.slots[0], arrays[0])
        return _scaled(addend.to(wide(addend.dtype)), term.scale)

    def _changes(self, terms: Sequence[Term], tangents: Sequence[Any]) -> list[Tensor]:
        return [
            self._value(term, [(tangents if i == slot else self._values)[i] for i in term.slots])
            for term in self._counted(terms)
            for slot in term.slots
            if tangents[slot] is not None
        ]

    def _gradient(self, term: Term, slot: int, of_total: Tensor) -> Tensor:
        scale, arrays = _conjugate(term.scale), [self._values[i] for i in term.slots]
        if arrays[1:]:
            rule = self._bilinear.for_a if slot == term.slots[0] else self._bilinear.for_b
            return rule(scale, of_total, *arrays)
        shape = self._definition.as_addend(slot, arrays[0]).shape
        return _scaled(of_total.sum_to_size(shape), scale).reshape(arrays[0].shape)


def _conjugate(scale: Any) -> Any:
    if isinstance(scale, Tensor):
        return scale.conj()
    return scale.conjugate() if isinstance(scale, complex) else scale


def _scaled(tensor: Tensor, scale: Any) -> Tensor:
    if isinstance(scale, Tensor):
        return tensor * scale.reshape(())
    return tensor if scale == 1 else tensor * scale
