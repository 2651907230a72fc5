"""The operation with several sets of a, b, c, bias and out, and the way to its Call."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from portable_gemm.arrays.inputs import needs_gradient, plain_scalar, returned, view_of
from portable_gemm.arrays.packed import refuse_packed
from portable_gemm.arrays.views import View
from portable_gemm.description.kernel import Kernel, compute_type, parse_conjugate
from portable_gemm.errors import ArgumentError, ArgumentTypeError, NeedsGradientError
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
from portable_gemm.runtime.selection import Choice, Location

SET = OUT + 1  # Arrays in one set.


class Settings(NamedTuple):
    """As the caller spelt them."""

    kind: str  # array or planar.
    activation: Any = None
    out_dtype: Any = None
    precision: Any = None
    split_k: Any = None
    kernel: Any = None
    conjugate: Any = None

    def options(self) -> Options:
        kind, kernel = self.kind, self.kernel
        if isinstance(kernel, Kernel):
            if kernel.kind not in ("plain", kind):
                raise ArgumentError(
                    f"the kernel's kind is {kernel.kind}; gemm_{kind} needs {kind} or plain"
                )
            kernel = replace(kernel, kind=kind)
        given = parse_options(self.activation, self.out_dtype, self.precision, self.split_k, kernel)
        options = replace(given, kind=kind)
        if options.result and kind == "planar":
            options = replace(options, result=options.result.real)
        if self.conjugate is not None:
            options = replace(options, conjugate=parse_conjugate("conjugate", self.conjugate))
            if options.kernel and options.kernel.conjugate != options.conjugate:
                raise ArgumentError(f"conjugate={self.conjugate!r} contradicts the kernel")
        return options


def multiply_sets(choice: Choice, values: Sequence[Any], settings: Settings) -> Any:
    """`values` has one for each slot, and then alpha and beta."""
    options, starts = settings.options(), range(0, len(values) - 2, SET)
    operation, arrays = Products(len(starts), options), []
    for i in starts:
        refuse_packed(values[i : i + SET])
        arrays += plain_arrays(operation.names[i : i + SET], values[i : i + SET], None)
    if needs_gradient(arrays):
        raise NeedsGradientError
    if options.kind == "planar":
        _match_planes(arrays)
    a, out = view_of("a", arrays[0]), view_of("out", arrays[OUT])
    compute = epilogue_type(options, a.type, [out and out.type])
    scalars = zip(SCALAR_NAMES, values[-2:], strict=True)
    plain = [*arrays, *(plain_scalar(*each, compute) for each in scalars)]
    call, pointers = call_for(choice, plain, options, lambda: operation)
    results = zip(each_result(call.run(pointers, plain)), starts, strict=True)
    return tuple([returned(x, values[i], values[i + OUT]) for x, i in results])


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
