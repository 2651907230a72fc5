"""Problems to measure, and the files that list them in groups."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from portable_gemm.description import typing_rules
from portable_gemm.description.documents import (
    Section,
    parse_section,
    parse_sections,
    read_document,
)
from portable_gemm.description.elements import F16, TF32, Operand, parse_operand, parse_type
from portable_gemm.description.kernel import Kernel, parse_precision
from portable_gemm.description.typing_rules import parse_activation
from portable_gemm.description.values import (
    format_shape,
    parse_count,
    parse_flag,
    parse_number,
    parse_shape,
    parse_text,
)
from portable_gemm.errors import ArgumentError

BENCHMARK = Path(__file__).parent / "workloads.yaml"


@dataclass(frozen=True)
class Workload:
    size: tuple[int, int, int]
    a: Operand
    b: Operand
    result: Operand
    batch: int = 1
    alpha: float = 1
    beta: float = 0
    bias: bool = False
    activation: str | None = None
    precision: str | None = None
    split_k: int | None = None
    kernel: Kernel | None = None
    target: str | None = None
    floor: float | None = None
    name: str = ""  # The operation's, if `kernel` is one of the library.

    def __post_init__(self) -> None:
        typing_rules.check_operands(self.a.type, self.b.type, self.precision)
        typing_rules.check_result(self.a.type, self.result.type, self.activation, planar=False)
        if any(x.type.per_unit > 1 or x.interleave > 1 for x in (self.a, self.b, self.result)):
            raise ArgumentError("packed types and interleaved layouts cannot be profiled")

    def __str__(self) -> str:
        layouts = "".join("t" if operand.row_major else "n" for operand in (self.a, self.b))
        notes = (
            self.batch > 1 and f"x{self.batch}",
            self.precision,
            self.bias and "bias",
            self.activation,
            self.split_k and f"split_k={self.split_k}",
            self.target,
        )
        words = format_shape(self.size), str(self.a.type), layouts, *notes
        return " ".join(word for word in words if word)

    @property
    def keywords(self) -> dict[str, Any]:
        """For `gemm`."""
        named = "alpha", "beta", "activation", "split_k", "kernel"
        precision = self.precision or ("tf32" if self.a.type is TF32 else None)
        settings = {"precision": precision, "out_dtype": self.result.type}
        return {name: getattr(self, name) for name in named} | settings

    @property
    def operations(self) -> int:
        m, n, k = self.size
        return 2 * m * n * k * self.batch * (4 if self.a.type.part else 1)


@dataclass(frozen=True)
class Effort:
    verify: bool = True
    rounds: int = 10
    round_seconds: float = 0.01  # Long enough that starting a replay does not count.
    warmup_calls: int = 10
    timed_calls: int | None = None  # Over all rounds, in place of `round_seconds`.


@dataclass(frozen=True)
class Group:
    name: str
    workloads: list[Workload]
    mean: float | None = None


def default_result(a: Operand) -> Operand:
    return Operand(typing_rules.default_result(a.type), row_major=True)


_SETTINGS: dict[str, Any] = {
    "batch": parse_count,
    "bias": parse_flag,
    "activation": parse_activation,
    "precision": parse_precision,
    "target": parse_text,
    "floor": parse_number,
}


def read_groups(path: Path) -> list[Group]:
    document = read_document(path)
    return [
        _read_group(name, document.read(name, parse_section))
        for name, _, _ in document.entries.values()
    ]


def _read_group(name: str, section: Section) -> Group:
    section.allow_only(["problems", "mean", *_SETTINGS])
    shared = _read_settings(section)
    workloads = [_read_workload(each, shared) for each in section.read("problems", parse_sections)]
    return Group(name, workloads, section.read("mean", parse_number, None))


def _read_settings(section: Section) -> dict[str, Any]:
    return {key: section.read(key, parse) for key, parse in _SETTINGS.items() if key in section}


def _read_workload(section: Section, shared: dict[str, Any]) -> Workload:
    section.allow_only(["size", "type", "a", "b", *_SETTINGS])
    element = section.read("type", parse_type, F16)

    def parse_layout(what: str, layout: object) -> Operand:
        return parse_operand(what, f"{element}:{layout}")

    a = section.read("a", parse_layout, Operand(element, row_major=True))
    b = section.read("b", parse_layout, Operand(element, row_major=False))
    size, settings = section.read("size", parse_shape), shared | _read_settings(section)
    with section.blame():
        return Workload(size, a, b, default_result(a), **settings)
