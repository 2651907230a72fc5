"""The Call for a configuration, and for addresses of a given alignment."""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any

from portable_gemm.arrays.views import View
from portable_gemm.description.kernel import Kernel
from portable_gemm.errors import ArgumentError
from portable_gemm.library.configurations import Configuration
from portable_gemm.library.problems import SLOTS, each_problem, views_of
from portable_gemm.ops.call import Call, Operation
from portable_gemm.ops.place import Place, Route, Runner
from portable_gemm.ops.product import Product
from portable_gemm.ops.product_sets import Products
from portable_gemm.ops.recipe import Recipe
from portable_gemm.planning.options import Options
from portable_gemm.planning.problem import ALPHA, SCRATCH
from portable_gemm.runtime.selection import Location

_WORKSPACE, _STREAM = ALPHA - 2, ALPHA - 1


class Placement(Place):
    """Here the caller has the memory and the stream, and passes both just before alpha and beta.

    `low_bits` has each slot's address modulo 16, or None where there is no matrix.
    """

    def __init__(
        self,
        kernel: Kernel,
        configuration: Configuration,
        location: Location,
        low_bits: tuple[int | None, ...],
        are_listed: bool,
    ) -> None:
        if are_listed:  # The host cannot see the addresses, so it assumes nothing of them.
            kernel = dataclasses.replace(kernel, alignment=(1, 1, 1))
            low_bits = tuple(None if low is None else 0 for low in low_bits)
        sets = each_problem(kernel, configuration) * (1 + (kernel.kind == "planar"))
        self.location, self.names = location, [name or "" for name in SLOTS] * len(sets)
        self.views: Sequence[View | None] = [
            view
            for i, one in enumerate(sets)
            for view in views_of(kernel, one, low_bits[i * len(SLOTS) : (i + 1) * len(SLOTS)])
        ]
        for name, view in zip(self.names, self.views, strict=True):
            if view and view.misalignment % view.type.size:
                raise ArgumentError(f"the address {name} must be a multiple of {view.type.size}")
        own: dict[str, Any] = {"kernel": kernel, "kind": kernel.kind, "epilogue": kernel.epilogue}
        options = Options(split_k=configuration.split_k_slices, exact_rows=True, **own)
        operation: Operation = (
            Product(options) if kernel.kind == "plain" else Products(len(sets), options, are_listed)
        )
        operation.names = self.names
        self.call = Call(operation, self, self.views)
        self.call.guard = None if are_listed else self.call.guard

    def route(self, views: Sequence[Any], outputs: Collection[int]) -> Route:
        return self

    def runner(self, recipe: Recipe) -> Runner:
        return lambda binding: recipe.run(
            [*binding[:SCRATCH], binding[_WORKSPACE]], binding[_STREAM]
        )

    def result(self, slot: int, view: View) -> tuple[int, Any, Any]:
        return slot, lambda _: None, None

    @functools.cached_property
    def loaded(self) -> Call:
        return self.call.load()

    def refuse_null(self, pointers: list[int], reads_c: bool) -> None:
        for name, view, pointer in zip(self.names, self.views, pointers, strict=True):
            if not pointer and (reads_c if name == "c" else view and 0 not in view.shape):
                raise ArgumentError(
                    f"the address {name} is null" + " and beta is not 0" * (name == "c")
                )


placement = functools.lru_cache(maxsize=256)(Placement)
