"""The vendor-neutral description of a kernel."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from pathlib import Path
from typing import Any

from portable_gemm.description.documents import Section, read_document
from portable_gemm.description.elements import (
    F16,
    F32,
    OPERAND_TYPES,
    S32,
    TF32,
    ElementType,
    Operand,
    parse_operand,
    parse_type,
)
from portable_gemm.description.values import (
    format_shape,
    parse_count,
    parse_counts,
    parse_flag,
    parse_name,
    parse_shape,
    plain_name,
    power_of_two_factor,
)
from portable_gemm.errors import ArgumentError, ArgumentTypeError, unknown_name

MAX_TILE = 1024
MAX_STAGES = 16

ACTIVATIONS = ("relu", "relu6", "gelu", "gelu_tanh", "silu")
INTEGER_ACTIVATIONS = ("relu", "relu6")
# What f32 operands are rounded to before they are multiplied.
PRECISIONS = {"ieee": F32, "tf32": TF32, "f16": F16}


class _KernelType(type):
    """Makes a misspelt or missing field a `pg.Error` that names the cause."""

    def __call__(cls, *values: Any, **named: Any) -> Any:
        for name in named.keys() - _PARSERS.keys():
            raise ArgumentTypeError(str(unknown_name("Kernel field", name, _PARSERS)))
        if missing := [name for name in _REQUIRED[len(values) :] if name not in named]:
            raise ArgumentTypeError(f"a Kernel needs {', '.join(missing)}")
        return super().__call__(*values, **named)


@dataclass(frozen=True, repr=False)
class Kernel(metaclass=_KernelType):
    """Everything that decides a kernel's source, and no vendor. docs/kernels.md has the fields.

    Any usual spelling is accepted; the fields then hold the standard one.
    """

    a: str
    b: str
    c: str
    threadblock: Sequence[int]
    warp: Sequence[int]
    stages: int = 2
    accumulator: str | None = None
    precision: str | None = None
    op_class: str | None = None
    instruction: Sequence[int] | None = None
    activation: str | None = None
    alignment: Sequence[int] | None = None
    pipeline: str = "warp"
    cluster: Sequence[int] = (1, 1)
    swap_operands: bool = False
    addend_type: str | None = None
    bias_type: str | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, _PARSERS[field.name](field.name, value))
        _check_tiles(self)
        check_types(self._operands, self.precision, self.activation)
        _check_type_fields(self)

    def __repr__(self) -> str:
        given = (f.name for f in fields(self) if getattr(self, f.name) != f.default)
        return f"Kernel({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"

    @functools.cached_property
    def _operands(self) -> tuple[Operand, Operand, Operand]:
        return parse_operand("a", self.a), parse_operand("b", self.b), parse_operand("c", self.c)


def operands(kernel: Kernel) -> tuple[Operand, Operand, Operand]:
    """The kernel's A, B and result."""
    return kernel._operands


def multiplied_type(element: ElementType, precision: str | None) -> ElementType:
    """What an operand's elements are rounded to before they are multiplied."""
    return PRECISIONS[precision] if precision and element is F32 else element


def accumulator_type(element: ElementType) -> ElementType:
    return F32 if element.is_float else S32


def compute_type(result: ElementType) -> ElementType:
    """The type of alpha, beta and the epilogue's arithmetic."""
    return accumulator_type(result)


def transposed(kernel: Kernel) -> Kernel:
    """The kernel that computes the transposed result, B' times A', with the same tiles."""
    a, b, c = (str(operand.transposed()) for operand in operands(kernel))
    alignment = kernel.alignment and (kernel.alignment[1], kernel.alignment[0], kernel.alignment[2])
    return replace(kernel, a=b, b=a, c=c, alignment=alignment, swap_operands=False)


def read_kernel(section: Section) -> Kernel:
    section.allow_only(_PARSERS)
    given = [name for name in _PARSERS if name in section or name in _REQUIRED]
    values = {name: section.read(name, _PARSERS[name]) for name in given}
    with section.blame():
        return Kernel(**values)


def read_kernel_file(path: Path) -> Kernel:
    return read_kernel(read_document(path))


def check_types(matrices: Sequence[Operand], precision: str | None, activation: str | None) -> None:
    """Refuse operand and result types that do not go together."""
    a, b, result = (matrix.type for matrix in matrices)
    for name, element in (("a", a), ("b", b)):
        if element not in OPERAND_TYPES:
            accepted = ", ".join(map(str, OPERAND_TYPES))
            raise ArgumentTypeError(f"{name} is {element}; operands may be {accepted}")
    if a is not b and (a.is_float or b.is_float):
        raise ArgumentTypeError(
            f"a is {a} and b is {b}; they must have the same type, or be s8 and u8"
        )
    if result is TF32 or (a.is_float and not result.is_float):
        accepted = "f16, bf16 or f32" if a.is_float else "an integer type, f16, bf16 or f32"
        raise ArgumentTypeError(f"the result of {a} operands may be {accepted}; got {result}")
    if precision and a is not F32 and precision != ("tf32" if a is TF32 else "ieee"):
        raise ArgumentError(f"precision {precision!r} is for f32 operands; these are {a}")
    if activation and not result.is_float and activation not in INTEGER_ACTIVATIONS:
        raise ArgumentError(
            f"an {result} result allows only {' and '.join(INTEGER_ACTIVATIONS)}; "
            f"got {activation!r}"
        )


def _check_type_fields(kernel: Kernel) -> None:
    a, _, result = (operand.type for operand in operands(kernel))
    accumulator = accumulator_type(a)
    if kernel.accumulator not in (None, accumulator.name):
        raise ArgumentError(f"{a} operands accumulate in {accumulator}; got {kernel.accumulator}")
    allowed = dict.fromkeys(t.name for t in (result, a.stored, accumulator, compute_type(result)))
    for what, name in (("c", kernel.addend_type), ("bias", kernel.bias_type)):
        if name is not None and name not in allowed:
            raise ArgumentTypeError(
                f"{what} is {name}; with {a} operands and a result of {result} "
                f"it may be {' or '.join(allowed)}"
            )


def _check_tiles(kernel: Kernel) -> None:
    if any(block % warp for block, warp in zip(kernel.threadblock, kernel.warp, strict=True)):
        raise ArgumentError(
            f"the warp tile {format_shape(kernel.warp)} must divide "
            f"the threadblock tile {format_shape(kernel.threadblock)}"
        )
    if kernel.pipeline == "warp" and kernel.cluster != (1, 1):
        raise ArgumentError("a cluster needs pipeline='specialised'")


def parse_activation(what: str, value: object) -> str | None:
    spellings = {**dict.fromkeys(ACTIVATIONS, ()), "none": ("linear", "identity")}
    name = parse_name(what, value, spellings)
    return None if name == "none" else name


def parse_precision(what: str, value: object) -> str:
    return parse_name(what, value, dict.fromkeys(PRECISIONS, ()) | {"f16": F16.spellings})


def parse_pipeline(what: str, value: object) -> str:
    return parse_name(what, value, {"warp": (), "specialised": ("specialized",)})


def _parse_op_class(what: str, value: object) -> str:
    if isinstance(value, str) and plain_name(value) in ("wmma", "wmmatensorop"):
        raise ArgumentError("there are no wmma kernels; op_class 'tensorop' uses the same units")
    return parse_name(what, value, {"simt": (), "tensorop": ("tensor",)})


def _parse_alignment(what: str, value: object) -> tuple[int, ...]:
    """Elements for A, B and the result; one number stands for all three."""
    single = not isinstance(value, (list, tuple)) and str(value).strip().isdigit()
    alignment = parse_counts(what, [value] * 3 if single else value, "abc", highest=128)
    if any(power_of_two_factor(elements) != elements for elements in alignment):
        raise ArgumentError(f"{what} must be powers of two; got {alignment}")
    return alignment


def _parse_cluster(what: str, value: object) -> tuple[int, ...]:
    if isinstance(value, (list, tuple)) and len(value) == 3 and str(value[2]) == "1":
        value = value[:2]  # CUTLASS writes a cluster as (m, n, 1).
    return parse_counts(what, value, "mn", highest=2)


def _as_text(parse: Callable[[str, Any], object]) -> Callable[[str, Any], str]:
    return lambda what, value: str(parse(what, value))


_PARSERS: dict[str, Callable[[str, Any], Any]] = {
    "a": _as_text(parse_operand),
    "b": _as_text(parse_operand),
    "c": _as_text(parse_operand),
    "threadblock": functools.partial(parse_shape, highest=MAX_TILE),
    "warp": functools.partial(parse_shape, highest=MAX_TILE),
    "stages": functools.partial(parse_count, highest=MAX_STAGES),
    "accumulator": _as_text(parse_type),
    "precision": parse_precision,
    "op_class": _parse_op_class,
    "instruction": functools.partial(parse_shape, highest=MAX_TILE),
    "activation": parse_activation,
    "alignment": _parse_alignment,
    "pipeline": parse_pipeline,
    "cluster": _parse_cluster,
    "swap_operands": parse_flag,
    "addend_type": _as_text(parse_type),
    "bias_type": _as_text(parse_type),
}
_REQUIRED = [field.name for field in fields(Kernel) if field.default is MISSING]
