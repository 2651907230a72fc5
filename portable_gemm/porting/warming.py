"""Fills the cache for a recorded model, at the recorded sizes and at others.

A record does not say which sizes follow from the prompt or the batch. So each that usually does is
taken through a ladder of values, and all the kernels that get chosen on the way are compiled.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from portable_gemm.arrays.quantised import Quantized
from portable_gemm.arrays.views import View, dense_view
from portable_gemm.description.elements import U8
from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.products import (
    ATTENTION,
    GROUPED,
    GROUPED_ALONG_K,
    MOE,
    OPERATIONS,
    Product,
)
from portable_gemm.lowering.source import Program
from portable_gemm.ops.attending import Attention
from portable_gemm.ops.convolution import Convolution
from portable_gemm.ops.grouped_product import Grouped
from portable_gemm.ops.mixing import Mixture
from portable_gemm.ops.parallel import started
from portable_gemm.ops.product import Product as Gemm
from portable_gemm.ops.recipe import Recipe
from portable_gemm.planning.launch import Clear, Steps
from portable_gemm.planning.options import parse_options
from portable_gemm.planning.portfolio import ladder
from portable_gemm.planning.problem import OUT
from portable_gemm.porting.production import planned_products
from portable_gemm.porting.records import Record
from portable_gemm.porting.replay import views_of
from portable_gemm.runtime.selection import Location, current_choice, locate

# The choice of tile follows a size's magnitude, and the width of accesses its factors of two.
_MAGNITUDES = sorted({round(1.25**power) * 16 for power in range(32)})
LADDER = (*range(1, 17), *(size + rest for size in _MAGNITUDES for rest in (0, 1, 2, 4, 8)))
ROWS = (*ladder(False), *ladder(True))  # A layer's kernels may each serve only one of these.
BATCHES, LENGTHS = (1, 4, 16, 64), (2, 4, 8, *_MAGNITUDES)


def warm(record: Record) -> int:
    """Gives the number of kernels."""
    location = locate(current_choice())
    plans = [call.planned.steps for call in planned_products(record, record.products)]
    for recorded in record.products:
        plans += _OWN_LADDERS.get(recorded.operation, _other_plans)(views_of(recorded), location)
    by_program: dict[Program, Any] = {
        step.program: step for plan in plans for step in plan.steps if not isinstance(step, Clear)
    }
    with started(lambda step: Recipe(location, Steps([step], 0)), by_program.values()) as loads:
        return len([each.result() for each in loads])


def _other_plans(product: Product, location: Location) -> Iterator[Steps]:
    def with_result(views: tuple[Any, ...]) -> tuple[Any, ...]:
        inputs, parts = views[:OUT], views[OUT + 1 :]
        return *inputs, operation.result_view((*inputs, None, *parts), OUT), *parts

    if product.operation != "gemm":
        operation: Any = Convolution(product.for_convolution())
        if general := operation.general_plan(with_result(product.arrays), location):
            yield general.steps
        for views in _convolutions(*product.arrays):
            with contextlib.suppress(ArgumentError):  # The filter may not fit so small an image.
                yield operation.plan(with_result(views), location).steps
        return

    def plain(views: tuple[Any, ...]) -> tuple[Any, ...]:
        """With a quantised operand's arrays each in a slot of its own."""
        return with_result(product._replace(arrays=views).for_gemm()[0][:-2])

    operation = Gemm(parse_options(*product.for_gemm()[1]))
    if general := operation.general_plan(plain(product.arrays), location):
        yield general.steps
    for views in _products(*product.arrays):
        yield operation.plan(plain(views), location).steps


def _attention_plans(product: Product, location: Location) -> Iterator[Steps]:
    """For a whole prompt and then for one more token, with padding and with none."""
    (q, k, v, given, sinks, _, _), operation = product.arrays, Attention(product.for_attention())
    for batch, keys in itertools.product({q.shape[0], *BATCHES}, LENGTHS):
        types = {None, U8, given and given.type}
        for queries, mask in itertools.product((1, keys), types):
            views: list[Any] = [_resized(q, {-4: batch, -2: queries})]
            views += (_resized(x, {-4: batch, -2: keys}) for x in (k, v))
            views += mask and dense_view(mask, (batch, 1, queries, keys)), sinks, None, None, None
            views[-1] = operation.result_view(views, len(views) - 1)
            yield operation.plan(views, location).steps


def _grouped_plans(product: Product, location: Location) -> Iterator[Steps]:
    """Over the rows, or over the tokens of a mixture of experts."""
    by_rows = (0, 4, 5) if product.operation == MOE else (0,)
    for rows in (1, *LENGTHS):
        arrays = (
            _resized(x, {-2: rows}) if i in by_rows else x for i, x in enumerate(product.arrays)
        )
        values, settings = OPERATIONS[product.operation].arguments(
            product._replace(arrays=(*arrays,))
        )
        is_mixture = product.operation == MOE
        operation = Mixture(settings) if is_mixture else Grouped(parse_options(*settings), "m")
        views, (slot,) = list(values[:-2]), operation.outputs
        views[slot] = operation.result_view(views, slot)
        yield operation.plan(views, location).steps


_OWN_LADDERS: dict[str, Callable[[Product, Location], Iterable[Steps]]] = {
    ATTENTION: _attention_plans,
    **dict.fromkeys((GROUPED, MOE), _grouped_plans),
    GROUPED_ALONG_K: lambda *_: (),  # Only training has it.
}


def _products(a: View, b: View, c: View | None, bias: View | None) -> Iterator[tuple[Any, ...]]:
    if min(len(a.shape), len(b.shape)) < 2:
        return
    k, n = b.shape[-2:]
    is_attention = len(b.shape) > 2  # A weight has no batch.
    if isinstance(a, Quantized) or (is_attention and isinstance(b, Quantized)):
        return  # Only a plain operand's rows can be changed.
    for size in LADDER if is_attention else sorted({*LADDER, *ROWS}):
        sizes = [(size, n, k)]
        if is_attention:  # Scores and values, for a whole prompt and then for one more token.
            sizes += [(size, size, k), (size, n, size), (1, size, k), (1, n, size)]
        for rows, columns, depth in sizes:
            addend = c and _resized(c, {-2: rows, -1: columns}, keeps_ones=True)
            operands = _resized(a, {-2: rows, -1: depth}), _resized(b, {-2: depth, -1: columns})
            yield *operands, addend, bias and _resized(bias, {-1: columns})


def _convolutions(x: View, w: View, residual: View | None, bias: Any) -> Iterator[tuple[Any, ...]]:
    """Over the length of a sound, or else over the number of images."""
    is_1d = x.shape[2:-1] == (1,) and not residual
    for size in LADDER if len(x.shape) == len(w.shape) else ():
        changes = {-1: size} if is_1d else {-len(x.shape): size}
        yield _resized(x, changes), w, residual and _resized(residual, changes), bias


def _resized(view: View, sizes: dict[int, int], keeps_ones: bool = False) -> View:
    """Dense, with its axes in the same order. `sizes` counts axes from the end."""
    shape = list(view.shape)
    for axis, size in sizes.items():
        if -axis <= len(shape) and not (keeps_ones and shape[axis] == 1):
            shape[axis] = size
    if tuple(shape) == view.shape:
        return view
    order = sorted(range(len(shape)), key=lambda axis: -abs(view.strides[axis]))
    dense = dense_view(view.type, tuple(shape[axis] for axis in order))
    strides = tuple(dense.strides[order.index(axis)] for axis in range(len(shape)))
    return view._replace(shape=tuple(shape), strides=strides)
