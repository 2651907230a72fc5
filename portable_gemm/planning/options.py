"""A call's keyword arguments, checked against each other, the operands and a given kernel."""

import itertools
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.description import typing_rules
from portable_gemm.description.codings import Encoding
from portable_gemm.description.elements import S64, U64, ElementType, parse_type
from portable_gemm.description.epilogue import PER_COLUMN, input_names
from portable_gemm.description.expression import Expression
from portable_gemm.description.kernel import (
    NUMBER,
    Kernel,
    changed,
    compute_type,
    expression_of,
    operands,
    parse_precision,
)
from portable_gemm.description.typing_rules import parse_activation
from portable_gemm.description.values import parse_count
from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.lowering.arguments import Scalar
from portable_gemm.planning.extras import is_pair
from portable_gemm.planning.problem import Matrix, Problem


class Keywords(NamedTuple):
    """As the caller spelt them. They are parsed only when a call is new."""

    activation: Any = None
    out_dtype: Any = None
    precision: Any = None
    split_k: Any = None
    kernel: Any = None
    epilogue: Any = None  # Once it is an Expression, out_dtype has an item for each result.
    encodings: Any = ()  # If any operand is a Quantized: an Encoding or None for each.


@dataclass(frozen=True)
class Options:
    activation: str | None = None
    result: ElementType | None = None
    precision: str | None = None
    split_k: int | None = None
    kernel: Kernel | None = None
    kind: str = "plain"
    conjugate: tuple[bool, bool] = (False, False)
    epilogue: Expression | None = None
    further_results: tuple[ElementType | None, ...] = ()
    encodings: tuple[Encoding | None, ...] = ()
    exact_rows: bool = False  # If not, scratch memory may be sized for a few more.


_DEFAULTS = Options()


def parse_options(
    activation: Any,
    out_dtype: Any,
    precision: Any,
    split_k: Any,
    kernel: Any,
    epilogue: Expression | None = None,
    encodings: tuple[Encoding | None, ...] = (),
) -> Options:
    if activation is out_dtype is precision is split_k is kernel is epilogue is None:
        return Options(encodings=encodings) if encodings else _DEFAULTS
    further: list[Any] = []
    if epilogue:
        out_dtype, *further = out_dtype
    options = Options(
        None if activation is None else parse_activation("activation", activation),
        None if out_dtype is None else parse_type("out_dtype", out_dtype),
        None if precision is None else parse_precision("precision", precision),
        None if split_k is None else parse_count("split_k", split_k),
        epilogue=epilogue,
        further_results=tuple(None if x is None else parse_type("out_dtype", x) for x in further),
        encodings=encodings,
    )
    if kernel is None:
        return options
    if not isinstance(kernel, Kernel):
        raise ArgumentTypeError(f"kernel must be a portable_gemm.Kernel; got {kernel!r}")
    if is_pair(epilogue) and not kernel.pair:
        raise ArgumentError("a pair for b contradicts the kernel, which lacks pair=True")
    a, _, result = (operand.type for operand in operands(kernel))
    own_precision = kernel.precision or ("ieee" if a.stored is a else a.name)
    for name, was_given, given, own in (
        ("activation", activation is not None, options.activation, kernel.activation),
        ("epilogue", True, epilogue, expression_of(kernel) if kernel.pair else kernel.epilogue),
        ("out_dtype", out_dtype is not None, options.result, result),
        ("precision", precision is not None, options.precision, own_precision),
    ):
        if was_given and given != own:
            raise ArgumentError(f"{name}={given} contradicts the kernel, which has {own}")
    own_results = [parse_type("", name) for name in kernel.result_types or ()]
    own_results += [result] * (kernel.pair and not kernel.epilogue and not own_results)
    further = [x or own for x, own in itertools.zip_longest(options.further_results, own_results)]
    options = replace(options, activation=kernel.activation, precision=kernel.precision)
    return replace(options, result=result, kernel=kernel, further_results=tuple(further))


def result_type(options: Options, operand: ElementType, out: ElementType | None) -> ElementType:
    if out and options.result and out is not options.result:
        source = "the kernel's result" if options.kernel else "out_dtype"
        raise ArgumentTypeError(f"out is {out}, but {source} is {options.result}")
    return out or options.result or typing_rules.default_result(operand)


def epilogue_type(
    options: Options, operand: ElementType, outs: Sequence[ElementType | None]
) -> ElementType:
    """The type of alpha and beta, before there is a kernel. `outs` are any given results'."""
    result = result_type(options, operand, outs[0])
    if options.epilogue and (not options.kernel or options.kernel.epilogue):
        wanted = zip(outs[1:], options.further_results, strict=True)
        further = (out or asked or typing_rules.default_result(operand) for out, asked in wanted)
        sums = typing_rules.default_accumulator(operand)
        return typing_rules.expression_type(sums, [result, *further])
    if options.kernel:
        return compute_type(options.kernel)
    sums = typing_rules.default_accumulator(operand, result)
    return typing_rules.compute_type(sums, result, options.kind == "planar")


def refuse_contradictions(kernel: Kernel, problem: Problem) -> None:
    """Arrays must have a given kernel's types, and must not plainly have the other layout."""
    if kernel.scaled:
        raise ArgumentError("no call has a scaled kernel's factors; give it an epilogue instead")
    if kernel.a_coding or kernel.b_coding:
        raise ArgumentTypeError("the kernel has a coding, and is for quantised operands of gemm")
    matrices = {"a": problem.a, "b": problem.b, "out": problem.d}
    for (name, matrix), wanted in zip(matrices.items(), operands(kernel), strict=True):
        if matrix.type is not wanted.type.stored:
            raise ArgumentTypeError(f"{name} is {matrix.type}, but the kernel is for {wanted}")
        rows = matrix.as_rows(wanted.row_major)
        found = matrix.operand(wanted.row_major)
        is_other = rows.rows > 1 and rows.transposed().has_dense_rows and not rows.has_dense_rows
        if is_other or (found[1:] != wanted[1:] and max(found.interleave, wanted.interleave) > 1):
            raise ArgumentError(f"{name} is {found}, but the kernel is for {wanted}")
    for name, added, own in (
        ("c", problem.c, kernel.addend_type),
        ("bias", _any_bias(problem), kernel.bias_type),
    ):
        if added and own and added.type.name != own:
            raise ArgumentTypeError(f"{name} is {added.type}, but the kernel's is {own}")
    for field, names in _extra_types(kernel, problem).items():
        if getattr(kernel, field) not in (None, names):
            raise ArgumentTypeError(
                f"the kernel's {field} are {getattr(kernel, field)}; got {names}"
            )


def _any_bias(problem: Problem) -> Matrix | None:
    biases = [matrix for name, matrix in problem.ends.items() if name in PER_COLUMN]
    if biases and biases[0].type is not biases[-1].type:
        raise ArgumentTypeError(
            f"a pair's biases must have one type; got {biases[0].type} and {biases[-1].type}"
        )
    return next(iter(biases), None)


def _extra_types(kernel: Kernel, problem: Problem) -> dict[str, tuple[str, ...]]:
    ends, names = problem.ends, input_names(expression_of(kernel))
    inputs = tuple(ends[name].type.name if name in ends else NUMBER for name in names)
    results = tuple(matrix.type.name for _, matrix in problem.results)
    return {"input_types": inputs, "result_types": results} if inputs or results else {}


def with_epilogue_types(kernel: Kernel, problem: Problem) -> Kernel:
    """The kernel, told of the types of the epilogue's arrays where need be."""
    types: dict[str, Any] = {
        field: matrix.type.name
        for field, matrix in (("addend_type", problem.c), ("bias_type", _any_bias(problem)))
        if matrix and (matrix.type is not problem.d.type or matrix.type in (S64, U64))
    }
    types |= _extra_types(kernel, problem)
    return changed(kernel, scaled=False, **types) if types or kernel.scaled else kernel


def scalar_argument(name: str, address: int, value: Any, compute: ElementType) -> Scalar:
    return Scalar(address) if address else Scalar(0, parse_scalar(name, value, compute))


def parse_scalar(name: str, value: Any, compute: ElementType) -> Any:
    """alpha or beta as a number that the epilogue's type can hold."""
    if isinstance(value, np.generic):
        value = value.item()
    if compute.part and isinstance(value, complex):
        return complex(
            *(parse_scalar(name, part, compute.part) for part in (value.real, value.imag))
        )
    if not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} must be a real number or a device scalar; got {value!r}")
    number: Any = value
    if compute.is_float:
        if float(np.finfo(compute.real.dtype).max) < abs(number) < float("inf"):
            raise ArgumentError(f"{name} is {number}, which is too large for {compute}")
        return float(number)
    least, most = compute.limits
    if not least <= number <= most or number != int(number):
        raise ArgumentError(
            f"an integer result needs a whole {name} that {compute} can hold; got {number}. "
            "For fractions, ask for a float result with out_dtype."
        )
    return int(number)
