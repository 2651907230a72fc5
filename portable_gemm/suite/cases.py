"""Reads case files, and makes a case of each kernel that `gemm` picks for speed."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from portable_gemm.description.documents import (
    Section,
    parse_section,
    parse_sections,
    read_document,
)
from portable_gemm.description.instruction import Instruction
from portable_gemm.description.kernel import Kernel, codings, compute_type, operands, read_kernel
from portable_gemm.description.target import Target
from portable_gemm.description.typing_rules import default_result
from portable_gemm.description.values import (
    format_shape,
    parse_complex,
    parse_count,
    parse_flag,
    parse_name,
    parse_shape,
    parse_text,
)
from portable_gemm.errors import ArgumentError
from portable_gemm.library import find
from portable_gemm.ops.convolution import Settings
from portable_gemm.planning.options import parse_scalar
from portable_gemm.planning.pickable import (
    each_tile_once,
    pickable_specialised_kernels,
    quantised_kernels,
    tuned_warp_kernels,
)
from portable_gemm.suite.convolutions import Convolution, parse_convolution

CASE_FILES = tuple(
    Path(__file__).parent / "cases" / f"{name}.yaml"
    for name in ("threadblock", "ragged", "operations", "convolutions")
)
_LAYOUTS = (  # Of A, B and the result.
    *(("row", "column", "row"), ("column", "row", "column")),
    *(("row", "row", "column"), ("column", "column", "row")),
)
MAX_ELEMENTS = 1 << 27  # In one matrix of a case. The reference holds several copies in float64.
MAX_ARRAY_PROBLEMS = 1 << 17  # Each is drawn and checked on its own.


@dataclass(frozen=True)
class Case:
    """docs/suite.md describes the fields."""

    name: str
    problem: tuple[int, int, int]
    kernel: Kernel
    batch: int = 1
    alpha: Any = 1
    beta: Any = 0
    bias: bool = False
    split_k: int = 1
    pointer_mode: str | None = None
    file: str = ""
    line: int = 0
    convolution: Convolution | None = None


_OPTIONAL: dict[str, Any] = {
    "batch": parse_count,
    "alpha": parse_complex,
    "beta": parse_complex,
    "bias": parse_flag,
    "split_k": parse_count,
    "pointer_mode": functools.partial(parse_name, spellings={"host": (), "device": ()}),
}


def builtin_cases(target: Target) -> list[Case]:
    listed = (case for path in CASE_FILES for case in read_cases(path))
    made = _picked_cases, _im2col_cases, _row_cases, _quantised_cases
    return [*listed, *(case for cases_for in made for case in cases_for(target))]


def read_cases(path: Path) -> list[Case]:
    document = read_document(path)
    document.allow_only(["format", "cases"])
    cases: dict[str, Case] = {}
    for section in document.read("cases", parse_sections):
        case = _read_case(section)
        if (first := cases.setdefault(case.name, case)) is not case:
            with section.blame("name"):
                raise ArgumentError(f"the name {case.name!r} is repeated; line {first.line} has it")
    return list(cases.values())


def _read_case(section: Section) -> Case:
    if "convolution" in section:
        return _read_convolution(section)
    section.allow_only(["name", "convolution", "problem", "kernel", *_OPTIONAL])
    case = Case(
        name=section.read("name", _parse_case_name),
        problem=section.read("problem", functools.partial(parse_shape, lowest=0)),
        kernel=section.read("kernel", _parse_kernel),
        file=str(section.path),
        line=section.line,
        **{key: section.read(key, parse) for key, parse in _OPTIONAL.items() if key in section},
    )
    for name, scalar in (("alpha", case.alpha), ("beta", case.beta)):
        with section.blame(name):
            parse_scalar(name, scalar, compute_type(case.kernel))
    is_packed = any(x.type.per_unit > 1 or x.interleave > 1 for x in operands(case.kernel))
    is_packed |= any(codings(case.kernel))
    with section.blame("pointer_mode"):
        if case.pointer_mode and (case.bias or is_packed or case.kernel.kind != "plain"):
            raise ArgumentError("pointer_mode is for plain, unpacked cases with no bias")
    _check_size(section, case)
    return case


def _read_convolution(section: Section) -> Case:
    section.allow_only(["name", "convolution", "kernel"])
    name = section.read("name", _parse_case_name)
    case = _convolution_case(
        name, section.read("convolution", parse_convolution), section.read("kernel", _parse_kernel)
    )
    _check_size(section, case, "convolution")
    return replace(case, file=str(section.path), line=section.line)


def _convolution_case(name: str, convolution: Convolution, kernel: Kernel) -> Case:
    groups = convolution.settings.groups
    return Case(name, convolution.problem, kernel, groups, file=__name__, convolution=convolution)


def _check_size(section: Section, case: Case, key: str = "problem") -> None:
    _, second, largest = (max(size, 1) for size in sorted(case.problem))
    with section.blame(key):
        if (elements := case.batch * largest * second) > MAX_ELEMENTS:
            raise ArgumentError(
                f"a matrix has {elements:,} elements, counting its batch and an empty axis as 1; "
                f"the limit is {MAX_ELEMENTS:,}"
            )
    with section.blame("batch"):
        if case.kernel.kind == "array" and case.batch > MAX_ARRAY_PROBLEMS:
            raise ArgumentError(f"an array's batch may be at most {MAX_ARRAY_PROBLEMS:,}")


def _parse_kernel(what: str, value: object) -> Kernel:
    """Its fields, or the name of an operation of the library."""
    if isinstance(value, str):
        return find(value).kernel
    if (kernel := read_kernel(parse_section(what, value))).epilogue or kernel.pair:
        raise ArgumentError("a case's kernel cannot have an epilogue or a pair")
    return kernel


def _parse_case_name(what: str, value: object) -> str:
    """gtest's names are `suite.test`. One with no suite goes into `gemm`."""
    name = parse_text(what, value)
    if not name.isprintable():
        raise ArgumentError(f"{what} must be printable text on one line; got {name!r}")
    return name if "." in name.strip(".") else f"gemm.{name}"


def _picked_cases(target: Target) -> Iterator[Case]:
    specialised = each_tile_once(pickable_specialised_kernels(target))
    for kernel in (*specialised, *tuned_warp_kernels(target)):
        (m, n, k), (cluster_m, cluster_n) = kernel.threadblock, kernel.cluster
        # Several tiles with ragged edges, and enough of k to go round the ring of stages.
        # Under ping-pong, a block must get several tiles even on the emulator's four processors.
        rows, columns = m * cluster_m * (1 + 2 * kernel.ping_pong) + 40, n * cluster_n + 24
        sides = (columns, rows) if kernel.swap_operands else (rows, columns)
        problem = *sides, k * kernel.stages + 48
        words = (
            kernel.a.replace(":", "_"),
            kernel.b.partition(":")[2],
            kernel.precision,
            *map(format_shape, (kernel.threadblock, kernel.warp, kernel.cluster)),
            kernel.ping_pong and "ping_pong",
            kernel.swap_operands and "swapped",
            kernel.converts_first and "converted",
        )
        name = "_".join(word for word in words if word)
        yield Case(f"gemm_{kernel.pipeline}.{name}", problem, kernel, file=__name__)


def _quantised_cases(target: Target) -> Iterator[Case]:
    """Cases take turns at batches, at a bias and `c`, and at split-K."""
    for number, kernel in enumerate(quantised_kernels(target)):
        (m, n, k), (cluster_m, cluster_n) = kernel.threadblock, kernel.cluster
        sides = m * cluster_m + 5, n * cluster_n + 8 + number % 2 * 3
        rows, columns = sides[:: -1 if kernel.swap_operands else 1]
        columns += max(each.block_rows for each in codings(kernel) if each) // 8 * 8
        problem = rows, columns, max(2 * k, 512) + 72
        formats = (each.format for each in codings(kernel) if each)
        tiles = map(format_shape, (kernel.threadblock, kernel.warp, kernel.cluster))
        name = "_".join(["_by_".join(formats), operands(kernel)[0].type.name, *tiles, str(number)])
        turns: Any = {"batch": 1 + (number % 5 == 4), "split_k": 1 + number % 3 // 2}
        turns |= {"bias": True, "beta": 2} if number % 4 == 3 else {}
        yield Case(f"gemm_quantised.{name}", problem, kernel, file=__name__, **turns)


def _row_cases(target: Target) -> Iterator[Case]:
    """For the rows that no kernel gets unless it asks: wmma's, and a type's further shapes."""
    seen, number = set(), itertools.count()
    for row in (
        each for each in target.instructions if each.pipeline == "warp" and not each.is_fp8
    ):
        types = row.a_type, row.b_type, row.accumulator
        is_first = types not in seen
        seen.add(types)
        if row.is_opaque or (row.builtins and not is_first):
            for layouts in _LAYOUTS[: 1 if row.a_type.per_unit > 1 else None]:
                yield _row_case(row, layouts, next(number))


def _row_case(row: Instruction, layouts: tuple[str, ...], number: int) -> Case:
    """Cases take turns at warps that share k, and at split-K."""
    types = row.a_type, row.b_type, default_result(row.a_type)
    a, b, c = (f"{element}:{layout}" for element, layout in zip(types, layouts, strict=True))
    k = max(row.shape[2], 256 // row.a_type.bits, 8)
    asked: Any = {"op_class": row.op_class, "instruction": row.shape}
    tiles = (64, 64, 2 * k), (32, 32, k << number % 2)
    kernel = Kernel(a, b, c, *tiles, accumulator=row.accumulator.name, **asked)
    words = *map(str, types[:2]), f"sum_{row.accumulator}", format_shape(row.shape), *layouts
    name = f"gemm_{row.op_class}_rows.{'_'.join(words)}"
    return Case(name, (104, 72, 7 * k), kernel, split_k=1 + number % 3, file=__name__)


def _im2col_cases(target: Target) -> Iterator[Case]:
    """Each form on Hopper's pipeline, which a file's cases would leave other targets to skip."""
    if all(each.pipeline != "specialised" for each in target.instructions):
        return
    tiles: Any = {
        "threadblock": (128, 64, 64),
        "warp": (64, 64, 64),
        "cluster": (2, 1),
        "stages": 3,
    }
    tiles |= {"kind": "convolution", "pipeline": "specialised"}
    forward = Kernel("f16:row", "f16:column", "f16:row", **tiles)
    weight = Kernel("f16:column", "f16:row", "f16:column", **tiles)
    for form, x, w, kernel in (
        ("conv2d", (3, 128, 19, 21), (72, 128, 3, 3), forward),
        ("conv3d", (2, 64, 5, 7, 9), (40, 64, 3, 2, 3), forward),
        ("conv_transpose2d", (3, 64, 7, 9), (64, 72, 3, 4), forward),
        ("conv2d_weight", (3, 64, 13, 15), (3, 72, 7, 8), weight),
        ("conv3d_weight", (2, 64, 5, 7, 9), (2, 40, 3, 4, 5), weight),
    ):
        settings = Settings(2, 1, channels_last=True, form=form, taps=3)
        yield _convolution_case(
            f"convolution_specialised.{form}", Convolution(x, w, settings), kernel
        )
