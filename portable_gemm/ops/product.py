"""`gemm` as an operation, and the way to its Call."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from portable_gemm.arrays.inputs import needs_gradient, plain_scalar, returned, view_of
from portable_gemm.arrays.packed import Packed, empty_packed
from portable_gemm.arrays.views import View
from portable_gemm.description.elements import FP8_TYPES
from portable_gemm.description.kernel import operands
from portable_gemm.errors import ArgumentError, NeedsGradientError
from portable_gemm.ops.call import SCALAR_NAMES, Call, Operation, each_result
from portable_gemm.ops.calls import Forms, inspect, known_call, new_call, remember
from portable_gemm.ops.extras import plain_arrays
from portable_gemm.ops.rows import family_of, rows_of
from portable_gemm.planning.coded import part_names
from portable_gemm.planning.extras import extra_slots, result_slots
from portable_gemm.planning.options import Keywords, Options, epilogue_type, parse_options
from portable_gemm.planning.problem import OUT, A, B, C
from portable_gemm.planning.product import (
    Planned,
    operand_views,
    plan_general,
    plan_product,
    result_view,
)
from portable_gemm.planning.shapes import result_shape
from portable_gemm.runtime.selection import Choice, Location

NAMES = ("a", "b", "c", "bias", "out")


class Product(Operation):
    def __init__(self, options: Options) -> None:
        if options.kernel and options.kernel.kind != "plain":
            kind = options.kernel.kind
            function = "conv2d, which chooses its own" if kind == "convolution" else f"gemm_{kind}"
            raise ArgumentError(f"the kernel's kind is {kind}; use {function}")
        self.options = options
        self.names = (*NAMES, *extra_slots(options.epilogue), *part_names(options.encodings))
        self.outputs = dict.fromkeys(result_slots(options.epilogue), C)  # c is read before all.

    def options_of(self, slot: int) -> Options:
        """With the type that was asked for this result."""
        options, index = self.options, list(self.outputs).index(slot)
        return replace(options, result=options.further_results[index - 1]) if index else options

    def result_view(self, views: Sequence[Any], slot: int) -> View:
        options = self.options if slot == OUT else self.options_of(slot)
        return result_view(*operand_views(views, options), views[slot], options)

    def plan(self, views: Sequence[Any], location: Location) -> Planned:
        return plan_product(views, self.options, location)

    def general_plan(self, views: Sequence[Any], location: Location) -> Planned | None:
        options = self.options
        is_packed = any(x and (x.groups != (1, 1) or x.type.per_unit > 1) for x in views)
        is_coded = options.encodings or any(x.type in FP8_TYPES for x in views[:C])
        is_special = options.kernel or options.split_k or options.epilogue or is_packed or is_coded
        return None if is_special else plan_general(views, options, location)


def dispatch(choice: Choice, values: tuple[Any, ...], keywords: tuple[Any, ...]) -> Any:
    """`values` has one for each slot, then alpha and beta. `keywords` are as in Keywords."""
    pointers, forms = inspect(values)
    call = known_call(choice, forms, keywords) or _of_family(choice, values, forms, keywords)
    return call.run(pointers, values) if call else _first_call(choice, values, Keywords(*keywords))


def _of_family(choice: Choice, values: Sequence[Any], forms: Forms, keywords: Any) -> Call | None:
    family = family_of(forms, *keywords[-2:])
    if not (sibling := family and known_call(choice, family, keywords)):
        return None
    remember(choice, forms, keywords, call := sibling.with_rows(values, rows_of(forms)))
    return call


def _first_call(choice: Choice, values: tuple[Any, ...], keywords: Keywords) -> Any:
    plain = made_plain(values, keywords)
    if needs_gradient(plain):
        raise NeedsGradientError
    call, pointers = find_call(choice, plain, keywords)
    outs = [values[slot] for slot in result_slots(keywords.epilogue)]
    return as_expected(call.run(pointers, plain), values[A], outs)


def as_expected(results: Any, first_operand: Any, outs: Sequence[Any]) -> Any:
    pairs = zip(each_result(results), outs, strict=True)
    expected = tuple([returned(result, first_operand, out) for result, out in pairs])
    return expected if expected[1:] else expected[0]


def made_plain(values: Sequence[Any], keywords: Keywords) -> tuple[Any, ...]:
    options = parse_options(*keywords)
    end = len(values) - len(part_names(options.encodings)) - 2
    arrays, scalars = plain_arrays(NAMES, values[:end], options.epilogue), values[-2:]
    arrays += values[end:-2]
    _check_packed_sizes(arrays[A], arrays[B])
    if options.kernel and (form := operands(options.kernel)[2]).interleave > 1:
        shape = result_shape(view_of("a", arrays[A]), view_of("b", arrays[B]))
        arrays[OUT] = empty_packed(arrays[A], form, shape) if arrays[OUT] is None else arrays[OUT]
    if not {type(x) for x in scalars} <= {int, float}:
        outs = [(x := view_of("out", arrays[i])) and x.type for i in result_slots(options.epilogue)]
        views = [view_of(name, x) for name, x in zip("ab", arrays, strict=False)]
        compute = epilogue_type(options, operand_views(views, options)[0].type, outs)
        scalars = [plain_scalar(*x, compute) for x in zip(SCALAR_NAMES, scalars, strict=True)]
    return *arrays, *scalars


def find_call(choice: Choice, plain: Sequence[Any], keywords: Keywords) -> tuple[Call, list[int]]:
    pointers, forms = inspect(plain)
    call = known_call(choice, forms, keywords) or _of_family(choice, plain, forms, keywords)
    if not call:
        call = new_call(choice, plain, forms, keywords, Product(parse_options(*keywords)))
        family = call.planned.rows and family_of(forms, *keywords[-2:])
        if family and not needs_gradient(plain):
            remember(choice, family, keywords, call)
    return call, pointers


def _check_packed_sizes(a: Any, b: Any) -> None:
    """Their views are in padded bytes, which could hide a small difference."""
    if not any(isinstance(x, Packed) and x.operand.type.per_unit > 1 for x in (a, b)):
        return
    a_shape, b_shape = tuple(a.shape), tuple(b.shape)
    if a_shape[-1:] != b_shape[-2:][:1]:
        raise ArgumentError(
            f"a has shape {a_shape} and b has shape {b_shape}: their k must be equal"
        )
