"""The one driver of every operation: worked out once, and then run on any arrays like the first."""

import functools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from portable_gemm.arrays.inputs import view_of
from portable_gemm.arrays.overlap import OverlapGuard
from portable_gemm.arrays.views import View
from portable_gemm.description.elements import ElementType
from portable_gemm.errors import NoCompilerError
from portable_gemm.lowering.arguments import pack_scalar
from portable_gemm.ops.place import Place
from portable_gemm.ops.recipe import Recipe
from portable_gemm.planning.options import scalar_argument
from portable_gemm.planning.product import Planned
from portable_gemm.runtime.selection import Location

SCALAR_NAMES = ("alpha", "beta")
_ONE = 1  # Python keeps one object for it. Any other 1 only takes the longer way.


class Operation(ABC):
    """What a public function supplies: its checks and its planning. Each array has a slot."""

    names: Sequence[str]  # Of the slots.
    outputs: Mapping[int, int]  # Each result's slot, and that of the one input that it may be.

    @abstractmethod
    def result_view(self, views: Sequence[Any], slot: int) -> View:
        """That of the array given for this result, if there is one, and else of one to make."""

    @abstractmethod
    def plan(self, views: Sequence[Any], location: Location) -> Planned: ...

    def general_plan(self, views: Sequence[Any], location: Location) -> Planned | None:
        """One with kernels that a warmed cache holds, whatever the sizes."""
        return None


class Call:
    """It depends on the arrays' shapes, strides, types and alignments, but not their addresses.

    `given` has a View or None for each slot, and `numbers` are the slots that hold a number.
    """

    def __init__(
        self, operation: Operation, place: Place, given: Sequence[Any], numbers: Sequence[int] = ()
    ) -> None:
        self._operation, self._place = operation, place
        self.numbers = [(slot, operation.names[slot]) for slot in numbers]
        self._take(given)
        self.planned = operation.plan(self._route.views, place.location)
        self._one = _packed(self.planned.compute, "alpha", 0, 1)

    def _take(self, given: Sequence[Any]) -> None:
        operation, views = self._operation, list(given)
        for slot in operation.outputs:
            views[slot] = operation.result_view(given, slot)
        self._route = self._place.route(views, operation.outputs)
        written = {slot: own for slot, own in operation.outputs.items() if given[slot]}
        self.guard = OverlapGuard(operation.names, given, written) if written else None
        self._results = [self._place.result(slot, views[slot]) for slot in operation.outputs]
        is_usual = len(self._results) == 1 and self._results[0][2] and not self.numbers
        self._only_result = self._results[0] if is_usual else None

    def with_rows(self, arrays: Sequence[Any], rows: int) -> "Call":
        """The loaded Call for arrays that differ only in their rows, which its plan must serve."""
        call = object.__new__(Call)
        call._operation, call._place = self._operation, self._place
        call.numbers, call._one = self.numbers, self._one
        call._take(views_of(self._operation, arrays))
        call.planned = Planned(*self.planned[:4], rows)
        return call.load()

    @property
    def result_types(self) -> tuple[ElementType, ...]:
        views: Any = self._route.views
        return tuple(views[slot].type for slot in self._operation.outputs)

    def load(self) -> "Call":
        """Compiles its kernels. That must be done before it runs."""
        location = self._place.location
        try:
            self.recipe = Recipe(location, self.planned.steps, self.planned.rows)
        except NoCompilerError:
            if not (general := self._operation.general_plan(self._route.views, location)):
                raise
            self.planned, self.recipe = general, Recipe(location, general.steps)
            warnings.warn(
                "portable_gemm has no compiler here, and its cache lacks the best kernel for some "
                "sizes, so a slow general one runs. Warm the cache from a record with those sizes.",
                RuntimeWarning,
                stacklevel=1,
            )
        self._launch = self._route.runner(self.recipe)
        return self

    def run(self, pointers: list[Any], values: Sequence[Any]) -> Any:
        """Gives the result, or a tuple of several.

        `values` has an array, a number or None for each slot, and then alpha and beta. `pointers`
        has their addresses, with 0 for all but arrays, and is used up.
        """
        if self.guard:
            self.guard.check(pointers)
        if values[-2] is values[-1] is _ONE:
            pointers[-1] = pointers[-2] = self._one  # So in nearly every call.
        else:
            compute = self.planned.compute
            pointers[-2] = _packed(compute, "alpha", pointers[-2], pointers[-2] or values[-2])
            pointers[-1] = _packed(compute, "beta", pointers[-1], pointers[-1] or values[-1])
        pointers.append(0)  # For the scratch memory.
        if self._only_result:  # The usual call spares the loops.
            slot, _, make = self._only_result
            result, pointers[slot] = make()
            self._launch(pointers)
            return result
        for slot, name in self.numbers:  # Not through the cache, where -0.0 would find 0.0.
            pointers[slot] = _packed.__wrapped__(self.planned.compute, name, 0, values[slot])
        results: list[Any] = []
        for slot, note_written, make in self._results:
            if make:
                result, pointers[slot] = make()
            else:
                note_written(result := values[slot])
            results.append(result)
        self._launch(pointers)
        return result if len(results) == 1 else tuple(results)


def views_of(operation: Operation, arrays: Sequence[Any]) -> list[Any]:
    named = zip(operation.names, arrays, strict=False)
    return [None if array is None else view_of(name, array) for name, array in named]


def each_result(results: Any) -> tuple[Any, ...]:
    return results if type(results) is tuple else (results,)


@functools.lru_cache(maxsize=256, typed=True)
def _packed(compute: ElementType, name: str, address: int, value: Any) -> bytes:
    return pack_scalar(compute, scalar_argument(name, address, value, compute))
