"""Checks one case, on whole numbers and then on random values."""

import functools
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from portable_gemm.description.elements import COMPLEX_OF, F16, ElementType
from portable_gemm.description.fitting import fit
from portable_gemm.description.kernel import (
    Kernel,
    accumulator_type,
    codings,
    compute_type,
    operands,
)
from portable_gemm.description.typing_rules import multiplied_type
from portable_gemm.runtime.emulator import watching
from portable_gemm.runtime.selection import current_choice, locate
from portable_gemm.suite import quantised, reference
from portable_gemm.suite.calls import Array, Inputs, call, input_sets
from portable_gemm.suite.cases import Case
from portable_gemm.suite.convolutions import as_product
from portable_gemm.suite.memory import require_memory

WHOLE_LIMIT = 8


def prepare(case: Case) -> None:
    """Compiles the case's kernels, by a call that has no product to compute."""
    _require_memory(case)
    zeros = input_sets(case, lambda element, shape: np.zeros(shape, element.dtype))
    zeros[0] = quantised.draw_operands(case.kernel, zeros[0], np.random.default_rng(0), True)
    call(replace(case, alpha=0), zeros)


def failures(case: Case, seed: int = 0) -> list[str]:
    _require_memory(case)
    random = np.random.default_rng([seed, zlib.crc32(case.name.encode())])
    found = []
    for whole in (True, False):
        sets = input_sets(case, functools.partial(_draw, random, case.kernel, whole))
        sets[0] = quantised.draw_operands(case.kernel, sets[0], random, whole)
        # On the emulator, a race that one order of waves hides shows in the other.
        with watching(reverse_waves=not whole):
            results = call(case, sets)
        if case.kernel.kind == "planar":
            sets = [{name: _joined(*(plane[name] for plane in sets)) for name in sets[0]}]
            results = [_joined(*results)]
        if case.convolution:
            sets[0], results[0] = as_product(case.convolution, sets[0], results[0])
        for index, (inputs, got) in enumerate(zip(sets, results, strict=True)):
            if message := _compare(case, inputs, got, whole):
                problem = f" in problem {index}" * (len(sets) > 1)
                values = "whole numbers" if whole else "random values"
                found.append(f"On {values}{problem}, {message}")
    return found


def _require_memory(case: Case) -> None:
    m, n, k = case.problem
    require_memory(case.name, case.batch * (m * k + k * n + m * n))


def _joined(real: Array, imaginary: Array) -> Array:
    joined = real.astype(complex)
    joined.imag = imaginary.astype(float)
    return joined


def _draw(
    random: np.random.Generator,
    kernel: Kernel,
    whole: bool,
    element: ElementType,
    shape: tuple[int, ...],
) -> Array:
    if element.part:
        parts = (_draw(random, kernel, whole, element.part, shape) for _ in range(2))
        return _joined(*parts).astype(element.dtype)
    if element.is_float:
        limit = 2 if accumulator_type(kernel) is F16 else WHOLE_LIMIT  # Its sums must stay exact.
        if whole:
            values: Array = random.integers(-limit, limit, shape, endpoint=True)
        else:
            values = random.standard_normal(shape)
        return np.asarray(reference.without_subnormals(values), element.dtype)
    least, most = element.limits
    # Unsigned values must reach past the signed range, or a signed instruction would pass.
    limit = WHOLE_LIMIT if whole and element.is_signed else most + 1
    if not _has_integer_reference(kernel):
        limit = min(limit, 255)
    wide = np.int8 if element.per_unit > 1 else element.dtype
    return random.integers(max(least, -limit), min(most, limit), shape, wide, endpoint=True)


def _has_integer_reference(kernel: Kernel) -> bool:
    """The other one is in floats, and knows nothing of wrapping around."""
    return not operands(kernel)[2].type.is_float and kernel.kind != "planar"


def _expected(case: Case, inputs: Inputs, whole: bool) -> reference.Expected:
    kernel = case.kernel
    factors = {"c": case.beta, "bias": 1}
    added = [(factor, inputs[name]) for name, factor in factors.items() if name in inputs]
    if _has_integer_reference(kernel):
        return reference.expected_integers(inputs["a"], inputs["b"], added, case.alpha, kernel)
    element = multiplied_type(operands(kernel)[0].type, kernel.precision)
    a, b = (
        inputs[name] if coding else _as_multiplied(inputs[name], element, conjugate)
        for name, coding, conjugate in zip("ab", codings(kernel), kernel.conjugate, strict=True)
    )
    if element.bits == 1:
        a, b = np.concatenate([a, 1 - a], -1), np.concatenate([1 - b, b], -2)
    sums, compute, k = accumulator_type(kernel), compute_type(kernel), case.problem[2]
    error = reference.sum_error(k, COMPLEX_OF[sums] if kernel.kind == "planar" else sums)
    # Scalars of a few bits leave every step of the epilogue exact too.
    if whole and sums.is_float and all(map(_has_few_bits, (case.alpha, case.beta))):
        error = error if sums is F16 and k > 512 else 0
    else:
        error = error or reference.sum_error(0, compute)
    schedule = fit(kernel, locate(current_choice()).target)
    error += schedule.instruction.tolerance + quantised.further_error(schedule, whole)
    addends = [factor * reference.widened(values) for factor, values in added]
    return reference.expected(a, b, addends, case.alpha, kernel, error)


def _as_multiplied(values: Array, element: ElementType, conjugate: bool) -> Array:
    wide = reference.widened(values)
    if element.is_float:
        real, imaginary = (element.real.rounded(part) for part in (wide.real, wide.imag))
        wide = _joined(real, imaginary) if wide.dtype.kind == "c" else real
    return wide.conj() if conjugate else wide


def _compare(case: Case, inputs: Inputs, got: Array, whole: bool) -> str | None:
    wanted, result = _expected(case, inputs, whole), operands(case.kernel)[2].type.real
    got = got if _has_integer_reference(case.kernel) else reference.widened(got)
    wrong: Any = False
    for part in (np.real, np.imag) if got.dtype.kind == "c" else (np.real,):
        value = part(wanted.value)
        if result.is_float and not wanted.bound.any():
            wrong |= part(got) != result.rounded(value)
        else:
            wrong |= reference.wrong_elements(part(got), wanted._replace(value=value), result)
    if not wrong.any():
        return None
    first = np.unravel_index(wrong.argmax(), wrong.shape)
    axes = ("batch", "row", "column")[-len(first) :]
    place = ", ".join(f"{axis} {index}" for axis, index in zip(axes, first, strict=True))
    allowed = f" within {wanted.bound[first]:.3g}" if wanted.bound[first] else ""
    return (
        f"{wrong.sum():,} of {wrong.size:,} elements are wrong. The first is at {place}: "
        f"expected {wanted.value[first]}{allowed}, got {got[first]}."
    )


def _has_few_bits(scalar: complex) -> bool:
    parts = scalar.real, scalar.imag
    return all(abs(part) <= 4 and float(part * 32).is_integer() for part in parts)
