"""The matrices that a configuration describes."""

from typing import Any

from portable_gemm.arrays.views import View
from portable_gemm.description.elements import ElementType, Operand, parse_type
from portable_gemm.description.kernel import Kernel, operands
from portable_gemm.errors import ArgumentError
from portable_gemm.library.configurations import (
    Configuration,
    GemmArrayConfiguration,
    GemmConfiguration,
    GemmPlanarComplexConfiguration,
)

# A problem's slots, as a call has them. The library has no bias.
SLOTS = ("a", "b", "c", None, "d")


def each_problem(kernel: Kernel, configuration: Configuration) -> tuple[GemmConfiguration, ...]:
    is_array = isinstance(configuration, GemmArrayConfiguration)
    is_planar = isinstance(configuration, GemmPlanarComplexConfiguration)
    kind = "array" if is_array else "planar" if is_planar else "plain"
    if not isinstance(configuration, Configuration) or kernel.kind != kind:
        raise ArgumentError(
            f"a {type(configuration).__name__} does not suit an operation of kind {kernel.kind}"
        )
    if isinstance(configuration, GemmArrayConfiguration):
        return configuration._problems
    return (configuration,)


def _matrices(kernel: Kernel, one: GemmConfiguration) -> dict[str, tuple[Operand, int, int]]:
    m, n, k = one.problem_size
    a, b, result = operands(kernel)
    addend = result._replace(type=parse_type("c", kernel.addend_type or result.type))
    k = _in_units("k", k, a.type)
    return {"a": (a, m, k), "b": (b, k, n), "c": (addend, m, n), "d": (result, m, n)}


def views_of(
    kernel: Kernel, one: GemmConfiguration, misalignments: tuple[int | None, ...]
) -> list[Any]:
    """A View for each of SLOTS. A misalignment of None stands for a matrix that is absent."""
    matrices = _matrices(kernel, one)
    return [
        None
        if name is None or low is None
        else _view(name, one, *matrices[name])._replace(misalignment=low)
        for name, low in zip(SLOTS, misalignments, strict=True)
    ]


def imaginary_planes(kernel: Kernel, one: GemmConfiguration, real: list[int]) -> list[int]:
    """Their addresses, from those of the real ones."""
    sizes = {name: operand.type.size for name, (operand, _, _) in _matrices(kernel, one).items()}
    return [
        address + getattr(one, f"imag_stride_{name}") * sizes[name] if name and address else 0
        for name, address in zip(SLOTS, real, strict=True)
    ]


def _view(name: str, one: GemmConfiguration, form: Operand, rows: int, columns: int) -> View:
    element, row_major, group = form
    lines, length = (rows, columns) if row_major else (columns, rows)
    leading = _in_units(f"ld{name}", getattr(one, f"ld{name}"), element)
    least = length if group == 1 else lines * group
    is_bias = (name, leading) == ("c", 0)
    is_short = leading < least and lines * length > least and not is_bias
    if is_short or leading % group:
        multiple = f" and a multiple of {group}" if group > 1 else ""
        needed = f"at least {least * element.per_unit}{multiple}"
        raise ArgumentError(
            f"ld{name} is {getattr(one, f'ld{name}')}; {form} of this size needs {needed}"
        )
    if name == "c" and group > 1:
        raise ArgumentError("an interleaved c is not supported; pass none")
    between_lines, along = (leading, 1) if group == 1 else (group, leading // group)
    strides = (between_lines, along) if row_major else (along, between_lines)
    batch_stride = _in_units(
        f"batch_stride_{name}", getattr(one, f"batch_stride_{name}", 0), element
    )
    return View(
        element.stored,
        (getattr(one, "batch_count", 1), rows, columns),
        tuple(stride * element.size for stride in (batch_stride, *strides)),
        groups=(1, group) if row_major else (group, 1),
    )


def _in_units(what: str, elements: int, element: ElementType) -> int:
    if elements % element.per_unit:
        raise ArgumentError(
            f"{what} is {elements}; for {element} it must be a multiple of {element.per_unit}"
        )
    return elements // element.per_unit
