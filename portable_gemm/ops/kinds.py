"""`gemm_array` and `gemm_planar`: calls with several sets of a, b, c, bias and out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from portable_gemm.arrays.inputs import needs_gradient, plain_scalar, returned, view_of
from portable_gemm.arrays.packed import refuse_packed
from portable_gemm.arrays.views import View
from portable_gemm.description.kernel import Kernel, compute_type, parse_conjugate
from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.ops.call import SCALAR_NAMES, Operation, each_result
from portable_gemm.ops.calls import call_for
from portable_gemm.ops.extras import alike, plain_arrays
from portable_gemm.ops.product import NAMES
from portable_gemm.planning.options import (
    Options,
    epilogue_type,
    parse_options,
    with_epilogue_types,
)
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.problem import OUT, C, Problem
from portable_gemm.planning.product import Planned, result_view
from portable_gemm.planning.select import kernel_for
from portable_gemm.planning.shapes import make_problem
from portable_gemm.runtime.selection import Location, current_choice

SET = OUT + 1  # Arrays in one set.


def gemm_array(
    a_list: Sequence[Any],
    b_list: Sequence[Any],
    c_list: Sequence[Any] | None = None,
    *,
    alpha: Any = 1,
    beta: Any = 1,
    bias: Sequence[Any] | None = None,
    activation: str | None = None,
    out: Sequence[Any] | None = None,
    out_dtype: Any = None,
    precision: str | None = None,
    split_k: int | None = None,
    kernel: Kernel | None = None,
) -> list[Any]:
    """`gemm` for each position of the lists, in one launch. Sizes may differ; types may not."""
    options = _of_kind("array", activation, out_dtype, precision, split_k, kernel)
    count = len(_as_list("a_list", a_list, None))
    names = "a_list", "b_list", "c_list", "bias", "out"
    given = a_list, b_list, c_list, bias, out
    lists = [_as_list(name, items, count) for name, items in zip(names, given, strict=True)]
    return _run(list(zip(*lists, strict=True)), alpha, beta, options) if count else []


def gemm_planar(
    a: Sequence[Any],
    b: Sequence[Any],
    c: Sequence[Any] | None = None,
    *,
    alpha: Any = 1,
    beta: Any = 1,
    bias: Sequence[Any] | None = None,
    conjugate: Any = None,
    out: Sequence[Any] | None = None,
    out_dtype: Any = None,
    precision: str | None = None,
    split_k: int | None = None,
    kernel: Kernel | None = None,
) -> tuple[Any, Any]:
    """`gemm` for complex matrices, each given as its (real, imaginary) planes."""
    options = _of_kind("planar", None, out_dtype, precision, split_k, kernel)
    if conjugate is not None:
        options = replace(options, conjugate=parse_conjugate("conjugate", conjugate))
        if options.kernel and options.kernel.conjugate != options.conjugate:
            raise ArgumentError(f"conjugate={conjugate!r} contradicts the kernel")
    pairs = [_as_list(name, x, 2) for name, x in zip(NAMES, (a, b, c, bias, out), strict=False)]
    for name, (real, imaginary) in zip(NAMES, pairs, strict=False):
        if (real is None) != (imaginary is None):
            raise ArgumentTypeError(f"{name} needs both of its planes")
    real, imaginary = _run(list(zip(*pairs, strict=True)), alpha, beta, options)
    return real, imaginary


def _of_kind(
    kind: str, activation: Any, out_dtype: Any, precision: Any, split_k: Any, kernel: Any
) -> Options:
    if isinstance(kernel, Kernel):
        if kernel.kind not in ("plain", kind):
            raise ArgumentError(
                f"the kernel's kind is {kernel.kind}; gemm_{kind} needs {kind} or plain"
            )
        kernel = replace(kernel, kind=kind)
    options = replace(parse_options(activation, out_dtype, precision, split_k, kernel), kind=kind)
    if options.result and kind == "planar":
        return replace(options, result=options.result.real)
    return options


def _as_list(name: str, items: Any, count: int | None) -> list[Any]:
    if items is None and count is not None:
        return [None] * count
    if not isinstance(items, (list, tuple)):
        raise ArgumentTypeError(
            f"{name} must be a list or tuple of arrays; got a {type(items).__name__}"
        )
    if count not in (None, len(items)):
        raise ArgumentError(f"{name} has {len(items)} items, and needs {count}")
    return list(items)


def _run(given: list[tuple[Any, ...]], alpha: Any, beta: Any, options: Options) -> list[Any]:
    operation, arrays = Products(len(given), options), []
    for i, each in enumerate(given):
        refuse_packed(each)
        arrays += plain_arrays(operation.names[i * SET : (i + 1) * SET], each, None)
    if needs_gradient(arrays):
        raise ArgumentError(
            "only gemm records gradients; detach the tensors, or use torch.no_grad()"
        )
    if options.kind == "planar":
        _match_planes(arrays)
    a, out = view_of("a", arrays[0]), view_of("out", arrays[OUT])
    compute = epilogue_type(options, a.type, [out and out.type])
    scalars = zip(SCALAR_NAMES, (alpha, beta), strict=True)
    values = [*arrays, *(plain_scalar(*each, compute) for each in scalars)]
    call, pointers = call_for(current_choice(), values, options, lambda: operation)
    results = each_result(call.run(pointers, values))
    return [returned(x, each[0], each[OUT]) for x, each in zip(results, given, strict=True)]


class Products(Operation):
    """The entries of an array, or the two planes of a complex product."""

    def __init__(self, sets: int, options: Options, are_listed: bool = False) -> None:
        self.names = [f"{name}[{i}]" for i in range(sets) for name in NAMES]
        self.outputs = {first + OUT: first + C for first in range(0, sets * SET, SET)}
        self.options, self.are_listed = options, are_listed

    def result_view(self, views: Sequence[Any], slot: int) -> View:
        return result_view(views[slot - OUT], views[slot - OUT + 1], views[slot], self.options)

    def plan(self, views: Sequence[Any], location: Location) -> Planned:
        options, planner = self.options, Planner(location)
        starts = range(0, len(views), SET)
        problems = [make_problem(*views[i : i + SET], first_slot=i) for i in starts]  # type: ignore[misc]
        if options.kind == "planar":
            problems = [_with_planes(*problems)]
        kernel = kernel_for(problems, options, location.target)
        _check_types(views)
        for problem in problems:
            kernel = with_epilogue_types(kernel, problem)
        if options.kind == "planar":
            planner.add_product(problems[0], kernel, options.split_k)
        else:
            planner.add_array(problems, kernel, options.split_k or 1, self.are_listed)
        return Planned(planner.finished(), compute_type(kernel))


def _check_types(views: Sequence[Any]) -> None:
    for i, name in enumerate(NAMES):
        types = dict.fromkeys(view.type.name for view in views[i::SET] if view)
        if len(types) > 1:
            raise ArgumentTypeError(
                f"every {name} must have the same type; got {' and '.join(types)}"
            )


def _match_planes(arrays: list[Any]) -> None:
    for slot, name in enumerate(NAMES):
        if (real := arrays[slot]) is None:
            continue
        if (element := view_of(name, real).type).part:
            raise ArgumentError(f"{name}'s planes must be real; they are {element}")
        arrays[slot], arrays[slot + SET] = alike(f"{name}'s planes", real, arrays[slot + SET])
        if slot == OUT and arrays[slot] is not real:
            raise ArgumentError("out's planes must have the same strides")


def _with_planes(real: Problem, imaginary: Problem) -> Problem:
    others = {x.slot - SET: x for x in (imaginary.a, imaginary.b, *imaginary.ends.values())}
    return real.changed(real.batch, lambda matrix: matrix.joined(others[matrix.slot]))
