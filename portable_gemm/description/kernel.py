"""The vendor-neutral description of a kernel."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import MISSING, astuple, dataclass, fields, replace
from pathlib import Path
from typing import Any

from portable_gemm.description import typing_rules
from portable_gemm.description.codings import Coding, parse_coding, read_coding
from portable_gemm.description.documents import Section, read_document
from portable_gemm.description.elements import (
    BF16,
    F16,
    F32,
    FP8_TYPES,
    ElementType,
    Operand,
    parse_operand,
    parse_type,
)
from portable_gemm.description.expression import Expression, activation_expression, parse_expression
from portable_gemm.description.formats import leading_type
from portable_gemm.description.tracing import epilogue
from portable_gemm.description.values import (
    format_shape,
    parse_count,
    parse_counts,
    parse_flag,
    parse_list,
    parse_name,
    parse_shape,
    power_of_two_factor,
)
from portable_gemm.errors import ArgumentError, ArgumentTypeError, unknown_name

MAX_TILE = 1024
MAX_STAGES = 16
NUMBER = "number"  # The type of an input that is no array, but a launch argument.

KINDS = ("plain", "array", "planar", "convolution")
SPLIT_K_MODES = ("parallel", "parallel_serial", "serial")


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
    kind: str = "plain"
    conjugate: Sequence[bool] = (False, False)
    split_k_mode: str | None = None
    preferred_instruction: Sequence[int] | None = None
    ping_pong: bool = False
    scaled: bool = False
    epilogue: Any = None
    input_types: Sequence[str] | None = None
    result_types: Sequence[str] | None = None
    pair: bool = False
    converts_first: bool = False
    groups: int = 1
    a_coding: str | None = None
    b_coding: str | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, _PARSERS[field.name](field.name, value))
        if self.epilogue:
            object.__setattr__(self, "epilogue", self.epilogue._replace(totals=1 + self.pair))
        _name_planes(self)
        _check_tiles(self)
        _check_epilogue(self)
        _check_types(self)
        _check_layouts(self)

    def __repr__(self) -> str:
        given = (f.name for f in fields(self) if getattr(self, f.name) != f.default)
        return f"Kernel({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what is cached: a string has another hash in another process."""
        return Kernel, astuple(self)

    @functools.cached_property
    def _hash(self) -> int:
        """Kernels key the caches that planning goes through."""
        return hash(tuple(getattr(self, name) for name in _PARSERS))

    @functools.cached_property
    def _operands(self) -> tuple[Operand, Operand, Operand]:
        return parse_operand("a", self.a), parse_operand("b", self.b), parse_operand("c", self.c)


def operands(kernel: Kernel) -> tuple[Operand, Operand, Operand]:
    """The kernel's A, B and result."""
    return kernel._operands


def codings(kernel: Kernel) -> tuple[Coding | None, Coding | None]:
    a, b = (read_coding(text) if text else None for text in (kernel.a_coding, kernel.b_coding))
    return a, b


def operand_type(kernel: Kernel) -> ElementType:
    a, b, _ = operands(kernel)
    return leading_type(a.type, b.type)


@functools.lru_cache(maxsize=4096)
def changed(kernel: Kernel, **fields: Any) -> Kernel:
    """As `replace`, remembered: checking a new Kernel takes longer than planning a call may."""
    return replace(kernel, **fields)


def expression_of(kernel: Kernel) -> Expression:
    return kernel.epilogue or activation_expression(kernel.activation, 1 + kernel.pair)


def result_types(kernel: Kernel) -> list[ElementType]:
    first, count = operands(kernel)[2].type, len(expression_of(kernel).results)
    further = kernel.result_types or [first.name] * (count - 1)
    return [first, *(parse_type("a result", name) for name in further)]


def accumulator_type(kernel: Kernel) -> ElementType:
    if any(codings(kernel)):  # Whatever the instruction's sums are, they are scaled.
        return F32
    default = typing_rules.default_accumulator(operand_type(kernel), operands(kernel)[2].type)
    return parse_type("accumulator", kernel.accumulator or default)


@functools.lru_cache(maxsize=1024)
def compute_type(kernel: Kernel) -> ElementType:
    """The type of alpha, beta and the epilogue's arithmetic."""
    result = operands(kernel)[2].type
    if kernel.epilogue:
        return typing_rules.expression_type(accumulator_type(kernel), result_types(kernel))
    return typing_rules.compute_type(accumulator_type(kernel), result, kernel.kind == "planar")


@functools.lru_cache(maxsize=1024)
def transposed(kernel: Kernel) -> Kernel:
    """The kernel that computes the transposed result, B' times A', with the same tiles."""
    a, b, c = (str(operand.transposed()) for operand in operands(kernel))
    alignment = kernel.alignment and (kernel.alignment[1], kernel.alignment[0], kernel.alignment[2])
    swapped = {"a": b, "b": a, "alignment": alignment, "conjugate": kernel.conjugate[::-1]}
    swapped |= {"a_coding": kernel.b_coding, "b_coding": kernel.a_coding}
    return replace(kernel, c=c, swap_operands=False, **swapped)  # type: ignore[arg-type]


def read_kernel(section: Section) -> Kernel:
    section.allow_only(_PARSERS)
    given = [name for name in _PARSERS if name in section or name in _REQUIRED]
    values = {name: section.read(name, _PARSERS[name]) for name in given}
    with section.blame():
        return Kernel(**values)


def read_kernel_file(path: Path) -> Kernel:
    return read_kernel(read_document(path))


def _name_planes(kernel: Kernel) -> None:
    """A planar kernel's fields hold the types of its planes, so cf16 stands for planar f16."""
    matrices = {name: parse_operand(name, getattr(kernel, name)) for name in "abc"}
    only_planar = any(x.type.part and not x.type.array_name for x in matrices.values())
    if kernel.kind == "planar" or (only_planar and kernel.kind == "plain"):
        object.__setattr__(kernel, "kind", "planar")
        for name, matrix in matrices.items():
            object.__setattr__(kernel, name, str(matrix._replace(type=matrix.type.real)))
        if kernel.accumulator:
            object.__setattr__(kernel, "accumulator", parse_type("", kernel.accumulator).real.name)


def _check_epilogue(kernel: Kernel) -> None:
    if kernel.epilogue and kernel.activation:
        raise ArgumentError("activation and epilogue exclude each other; use pg.activate within it")
    if kernel.epilogue and kernel.kind in ("array", "planar"):
        raise ArgumentError(f"a kernel of kind {kernel.kind!r} cannot have an epilogue")
    is_real = kernel.kind != "planar" and not operands(kernel)[0].type.part
    if kernel.pair and (kernel.kind == "array" or kernel.scaled or not is_real):
        raise ArgumentError("a kernel for a pair must be real, not scaled, and not an array")
    if (expression := expression_of(kernel)).inputs < 0:
        raise ArgumentError("the epilogue of a pair needs an argument for each of its two totals")
    if expression.results[1:] and operands(kernel)[2].interleave > 1:
        raise ArgumentError("a kernel with several results cannot interleave them")
    counts = {"input_types": expression.inputs, "result_types": len(expression.results) - 1}
    for field, wanted in counts.items():
        if (names := getattr(kernel, field)) is not None and len(names) != wanted:
            raise ArgumentError(f"{field} has {len(names)} items, and the epilogue needs {wanted}")
    for name in set(kernel.input_types or ()) - {NUMBER}:
        element = parse_type("an input", name)
        is_special = element.per_unit > 1 or element.stored is not element or element in FP8_TYPES
        if element.part or is_special:
            raise ArgumentTypeError(
                f"an epilogue's inputs must be real and unpacked, and not fp8; got {name}"
            )


def _check_types(kernel: Kernel) -> None:
    a, b, result = (operand.type for operand in operands(kernel))
    planar, accumulator = kernel.kind == "planar", accumulator_type(kernel)
    if any(codings(kernel)) and a.bits == b.bits == 8:
        a = b = F32  # Scaled codes stand for such.
    typing_rules.check_operands(a, b, kernel.precision)
    a = leading_type(a, b)
    if kernel.epilogue:
        typing_rules.check_expression_types(a, result_types(kernel))
    else:
        typing_rules.check_result(a, result, kernel.activation, planar)
        if any(each is not result for each in result_types(kernel)):
            raise ArgumentTypeError("with no epilogue, a pair's results must have one type")
    typing_rules.check_accumulator(typing_rules.multiplied_type(a, kernel.precision), accumulator)
    if any(kernel.conjugate) and not (planar or a.part):
        raise ArgumentError(f"conjugate is for complex operands; these are {a}")
    if planar and not accumulator.is_signed and result is not accumulator:
        raise ArgumentTypeError(
            f"a complex product has negative parts, which sums in {accumulator} wrap around; "
            f"the result must then be {accumulator} too, and is {result}"
        )
    compute = compute_type(kernel)
    added = [result, a.stored, accumulator, compute.real if planar else compute]
    added += [F16, BF16] * any(codings(kernel))  # The call's a may have been either.
    # An integer that the epilogue's type cannot hold would wrap around unseen.
    least, most = compute.limits
    fitting = (x for x in added if compute.is_float or least <= x.limits[0] <= x.limits[1] <= most)
    allowed = dict.fromkeys(each.name for each in fitting if each.per_unit == 1)
    for what, name in (("c", kernel.addend_type), ("bias", kernel.bias_type)):
        if name is not None and name not in allowed:
            raise ArgumentTypeError(
                f"{what} is {name}; with {a} operands and a result of {result} "
                f"it may be {' or '.join(allowed)}"
            )


def _check_layouts(kernel: Kernel) -> None:
    a, b, _ = operands(kernel)
    for packed, along_k in ((a, "row"), (b, "column")):
        if packed.type.per_unit > 1 and packed.layout != along_k:
            raise ArgumentError(
                f"a kernel for {packed.type} needs a row-major a and a column-major b"
            )
    is_special = any(x.type.per_unit > 1 or x.interleave > 1 for x in operands(kernel))
    if is_special and kernel.kind != "plain":
        raise ArgumentError(
            f"packed types and interleaved layouts need kind 'plain', not {kernel.kind!r}"
        )
    if kernel.kind == "convolution" and (a.row_major == b.row_major or kernel.swap_operands):
        raise ArgumentError(
            "a convolution needs a row-major a and a column-major b, or for its filter's gradient "
            "the reverse, and no swap_operands"
        )
    if kernel.converts_first and not may_convert_first(kernel):
        raise ArgumentError(
            "converts_first needs bf16 operands, precision 'f16', kind 'plain' and no interleaving"
        )
    is_usual = kernel.kind == "plain" and not kernel.scaled and kernel.accumulator in (None, "f32")
    if any(codings(kernel)) and not is_usual:
        raise ArgumentError(
            "a kernel with codings has kind 'plain', sums in f32, and is not scaled"
        )
    if kernel.scaled and kernel.kind == "planar":
        raise ArgumentError("a planar kernel cannot be scaled")
    if kernel.kind == "array" and kernel.split_k_mode in ("parallel", "serial"):
        raise ArgumentError("an array is one launch, so its split_k_mode must be 'parallel_serial'")


def may_convert_first(kernel: Kernel) -> bool:
    is_plain = all(x.type is BF16 and x.interleave == 1 for x in operands(kernel)[:2])
    return is_plain and kernel.precision == "f16" and kernel.kind == "plain"


def _check_tiles(kernel: Kernel) -> None:
    if any(block % warp for block, warp in zip(kernel.threadblock, kernel.warp, strict=True)):
        raise ArgumentError(
            f"the warp tile {format_shape(kernel.warp)} must divide "
            f"the threadblock tile {format_shape(kernel.threadblock)}"
        )
    if kernel.pipeline == "warp" and (kernel.cluster != (1, 1) or kernel.ping_pong):
        raise ArgumentError("a cluster, or ping_pong, needs pipeline='specialised'")
    is_forward = kernel.kind == "convolution" and operands(kernel)[0].row_major
    if kernel.groups > 1 and not (is_forward and kernel.pipeline == "warp"):
        raise ArgumentError("groups are for a convolution with a row-major a, on the warp loop")
    if kernel.groups not in (1, kernel.threadblock[1] // kernel.warp[1]):
        raise ArgumentError(f"a kernel for {kernel.groups} groups needs as many warps along n")


def parse_epilogue(what: str, value: Any) -> Expression:
    is_function = callable(value) and not isinstance(value, Expression)
    return epilogue(value).expression() if is_function else parse_expression(what, value)


def _parse_types(what: str, value: object) -> tuple[str, ...]:
    return tuple(x if x == NUMBER else parse_type(what, x).name for x in parse_list(what, value))


def parse_precision(what: str, value: object) -> str:
    return parse_name(
        what, value, dict.fromkeys(typing_rules.PRECISIONS, ()) | {"f16": F16.spellings}
    )


def parse_pipeline(what: str, value: object) -> str:
    return parse_name(what, value, {"warp": (), "specialised": ("specialized",)})


def parse_conjugate(what: str, value: object) -> tuple[bool, bool]:
    """Two flags, for A and B, or their names: `a`, `b`, `ab` or `none`."""
    if isinstance(value, (list, tuple)):
        if not all(str(item).lower() in ("a", "b") for item in value):
            if len(value) != 2:
                raise ArgumentError(
                    f"{what} must be two flags, or name a, b or both; got {value!r}"
                )
            return parse_flag(what, value[0]), parse_flag(what, value[1])
        value = "".join(value) or "none"
    names = {"none": (), "a": (), "b": (), "ab": ("ba", "a,b", "both")}
    name = parse_name(what, value or "none", names)
    return "a" in name, "b" in name


def parse_op_class(what: str, value: object) -> str:
    return parse_name(what, value, {"simt": (), "tensorop": ("tensor",), "wmma": ("wmmatensorop",)})


def parse_alignment(what: str, value: object) -> tuple[int, ...]:
    """Elements for A, B and the result; one number stands for all three."""
    single = not isinstance(value, (list, tuple)) and str(value).strip().isdigit()
    alignment = parse_counts(what, [value] * 3 if single else value, "abc", highest=128)
    if any(power_of_two_factor(elements) != elements for elements in alignment):
        raise ArgumentError(f"{what} must be powers of two; got {value if single else alignment}")
    return alignment


def _parse_cluster(what: str, value: object) -> tuple[int, ...]:
    if isinstance(value, (list, tuple)) and len(value) == 3 and str(value[2]) == "1":
        value = value[:2]  # CUTLASS writes a cluster as (m, n, 1).
    m, n = parse_counts(what, value, "mn", highest=4)
    if m * n not in (1, 2, 4, 8):
        raise ArgumentError(f"{what} must have 1, 2, 4 or 8 blocks; got {m}x{n}")
    return m, n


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
    "op_class": parse_op_class,
    "instruction": functools.partial(parse_shape, highest=MAX_TILE),
    "activation": typing_rules.parse_activation,
    "alignment": parse_alignment,
    "pipeline": parse_pipeline,
    "cluster": _parse_cluster,
    "swap_operands": parse_flag,
    "addend_type": _as_text(parse_type),
    "bias_type": _as_text(parse_type),
    "kind": functools.partial(
        parse_name, spellings=dict.fromkeys(KINDS, ()) | {"planar": ("planarcomplex",)}
    ),
    "ping_pong": parse_flag,
    "scaled": parse_flag,
    "epilogue": parse_epilogue,
    "input_types": _parse_types,
    "result_types": _parse_types,
    "pair": parse_flag,
    "converts_first": parse_flag,
    "groups": parse_count,
    "a_coding": parse_coding,
    "b_coding": parse_coding,
    "conjugate": parse_conjugate,
    "split_k_mode": functools.partial(parse_name, spellings=dict.fromkeys(SPLIT_K_MODES, ())),
    "preferred_instruction": functools.partial(parse_shape, highest=MAX_TILE),
}
_REQUIRED = [field.name for field in fields(Kernel) if field.default is MISSING]
