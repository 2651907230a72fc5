"""Runs one case through `gemm`, on whole numbers and then on random values."""

import zlib
from typing import Any

import numpy as np

from portable_gemm.description.elements import ElementType, Operand, parse_type
from portable_gemm.description.kernel import (
    accumulator_type,
    compute_type,
    multiplied_type,
    operands,
)
from portable_gemm.ops.gemm import Plan, plan
from portable_gemm.runtime.emulator import watching
from portable_gemm.suite import reference
from portable_gemm.suite.cases import Case

Array = np.ndarray[Any, Any]
WHOLE_LIMIT = 8


def prepare(case: Case) -> Plan:
    """Compiles the case's kernels."""
    arrays = _arrays(case, lambda element, shape: np.empty(shape, element.dtype))
    return plan(
        **arrays, alpha=case.alpha, beta=case.beta, split_k=case.split_k, kernel=case.kernel
    )


def failures(case: Case, run: Plan, seed: int = 0) -> list[str]:
    random = np.random.default_rng([seed, zlib.crc32(case.name.encode())])
    found = []
    for whole in (True, False):
        arrays = _arrays(
            case, lambda element, shape, whole=whole: _draw(random, element, shape, whole)
        )
        # On the emulator, a race that one order of waves hides shows in the other.
        with watching(reverse_waves=not whole):
            got = run(**arrays).astype(np.float64)
        if message := _compare(case, arrays, got, whole):
            found.append(f"On {'whole numbers' if whole else 'random values'}, {message}")
    return found


def _arrays(case: Case, make: Any) -> dict[str, Any]:
    m, n, k = case.problem
    a, b, result = operands(case.kernel)
    batch = (case.batch,) * (case.batch > 1)

    def matrix(operand: Operand, rows: int, columns: int) -> Array:
        shape = (rows, columns) if operand.row_major else (columns, rows)
        stored: Array = make(operand.type, (*batch, *shape))
        return stored if operand.row_major else stored.swapaxes(-1, -2)

    arrays = {"a": matrix(a, m, k), "b": matrix(b, k, n)}
    if case.beta:
        element = parse_type("c", case.kernel.addend_type or result.type)
        arrays["c"] = matrix(result._replace(type=element), m, n)
    if case.bias:
        arrays["bias"] = make(parse_type("bias", case.kernel.bias_type or result.type), (n,))
    return arrays


def _draw(
    random: np.random.Generator, element: ElementType, shape: tuple[int, ...], whole: bool
) -> Array:
    if element.is_float and not whole:
        return random.standard_normal(shape).astype(element.dtype)
    low, high = -WHOLE_LIMIT, WHOLE_LIMIT
    if not element.is_float and (not whole or element.dtype.kind == "u"):
        # Unsigned values must reach past the signed range, or a signed instruction would pass.
        low, high = (0, 255) if element.dtype.kind == "u" else (-128, 127)
    return random.integers(low, high, shape, endpoint=True).astype(element.dtype)


def _compare(case: Case, arrays: dict[str, Array], got: Array, whole: bool) -> str | None:
    kernel = case.kernel
    a_type, b_type, result = (operand.type for operand in operands(kernel))
    a, b = (
        reference.rounded(arrays[name], multiplied_type(element, kernel.precision))
        for name, element in (("a", a_type), ("b", b_type))
    )
    addends = [
        factor * arrays[name].astype(np.float64)
        for name, factor in (("c", case.beta), ("bias", 1))
        if name in arrays
    ]
    # Scalars of a few bits leave every step of the epilogue exact too.
    exact = whole and a_type.is_float and all(_has_few_bits(x) for x in (case.alpha, case.beta))
    sums = reference.sum_error(case.problem[2], accumulator_type(a_type))
    error = 0 if exact else sums or reference.sum_error(0, compute_type(result))
    wanted = reference.expected(a, b, addends, case.alpha, kernel.activation, error)
    if result.is_float and not wanted.bound.any():
        wrong = got != reference.rounded(wanted.value, result)
    else:
        wrong = reference.wrong_elements(got, wanted, result)
    if not wrong.any():
        return None
    first = np.unravel_index(wrong.argmax(), wrong.shape)
    place = ", ".join(
        f"{a} {i}" for a, i in zip(("batch", "row", "column")[-len(first) :], first, strict=True)
    )
    allowed = f" within {wanted.bound[first]:.3g}" if wanted.bound[first] else ""
    return (
        f"{wrong.sum():,} of {wrong.size:,} elements are wrong. The first is at {place}: "
        f"expected {wanted.value[first]:.9g}{allowed}, got {got[first]:.9g}."
    )


def _has_few_bits(scalar: float) -> bool:
    return abs(scalar) <= 4 and float(scalar * 32).is_integer()
