"""Turns cutlass_profiler's flags into workloads."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from portable_gemm import library
from portable_gemm.description.elements import F16, Operand, parse_operand
from portable_gemm.description.fitting import fit
from portable_gemm.description.kernel import Kernel, operands, parse_op_class, parse_precision
from portable_gemm.description.target import Target
from portable_gemm.description.typing_rules import parse_activation
from portable_gemm.description.values import parse_count, parse_number
from portable_gemm.errors import ArgumentError
from portable_gemm.library.description import runs_on
from portable_gemm.library.tiles import with_warp_tiles
from portable_gemm.planning.candidates import base_kernel
from portable_gemm.planning.options import Options
from portable_gemm.profiler.search import search_space
from portable_gemm.profiler.workloads import Workload, default_result

MAX_WORKLOADS = 100_000


def parse_sweep(flag: str, text: str) -> list[int]:
    """Numbers and inclusive ranges `start:end[:step]`, separated by commas."""
    values: list[int] = []
    for item in text.split(","):
        numbers = [parse_count(flag, part) for part in item.split(":")]
        start, end, step = numbers[0], numbers[min(1, len(numbers) - 1)], [*numbers[2:], 1][0]
        if len(numbers) > 3 or end < start:
            raise ArgumentError(
                f"{flag} takes numbers and rising ranges, start:end:step; got {item!r}"
            )
        if len(values) + (end - start) // step >= MAX_WORKLOADS:
            raise ArgumentError(f"{flag} gives more than {MAX_WORKLOADS:,} values")
        values += range(start, end + 1, step)
    return values


@dataclass(frozen=True)
class Request:
    """The flags' text. None is a flag that was not given."""

    m: str = "1024"
    n: str = "1024"
    k: str = "1024"
    a: str | None = None
    b: str | None = None
    c: str | None = None
    batch_count: str = "1"
    bias: bool = False
    activation: str | None = None
    precision: str | None = None
    alpha: str = "1"
    beta: str = "0"
    split_k_slices: str | None = None
    kernels: str | None = None
    op_class: str | None = None
    cta_m: str | None = None
    cta_n: str | None = None
    cta_k: str | None = None
    stages: str | None = None

    def workloads(self, target: Target) -> list[Workload]:
        sizes = "m", "n", "k", "batch_count"
        sweeps: list[list[Any]] = [parse_sweep(f"--{name}", getattr(self, name)) for name in sizes]
        for name in ("alpha", "beta"):
            sweeps.append([parse_number(f"--{name}", x) for x in getattr(self, name).split(",")])
        split_k = self.split_k_slices
        sweeps.append(parse_sweep("--split_k_slices", split_k) if split_k else [None])
        sweeps.append(self.forms(target))
        if (count := math.prod(map(len, sweeps))) > MAX_WORKLOADS:
            raise ArgumentError(
                f"the flags give {count:,} problems; the limit is {MAX_WORKLOADS:,}"
            )
        return [
            replace(form, size=(m, n, k), batch=batch, alpha=alpha, beta=beta, split_k=slices)
            for m, n, k, batch, alpha, beta, slices, form in itertools.product(*sweeps)
        ]

    def forms(self, target: Target) -> list[Workload]:
        """One for each kernel to run, still without its sizes."""
        a = _operand("--A", self.a, Operand(F16, row_major=True))
        b = _operand("--B", self.b, Operand(a.type, row_major=False))
        activation = self.activation and parse_activation("--activation", self.activation)
        precision = self.precision and parse_precision("--precision", self.precision)
        if self.kernels:
            forms = list(self._named(target, activation, precision))
        else:
            result = _operand("--C", self.c, default_result(a))
            form = Workload(
                (1, 1, 1), a, b, result, bias=self.bias, activation=activation, precision=precision
            )
            if not any((self.op_class, self.cta_m, self.cta_n, self.cta_k, self.stages)):
                return [form]
            forms = [replace(form, kernel=kernel) for kernel in self._shaped(form, target)]
        chosen = [form for form in forms if form.kernel and self._admits(form.kernel, target)]
        if not chosen:
            raise ArgumentError(
                f"no kernel for {target.name} matches; --mode=enumerate --kernels='*' lists all"
            )
        return chosen

    def _named(
        self, target: Target, activation: str | None, precision: str | None
    ) -> Iterator[Workload]:
        patterns = (x if "*" in x or "?" in x else f"*{x}*" for x in str(self.kernels).split(","))
        found = {each.name: each.kernel for x in patterns for each in library.operations(target, x)}  # type: ignore[arg-type]
        for name, kernel in found.items():
            a, b, result = forms = operands(kernel)
            flags = zip(("--A", "--B", "--C"), (self.a, self.b, self.c), forms, strict=True)
            is_plain = kernel.kind == "plain" and not any(kernel.conjugate)
            if (
                is_plain
                and all(x.interleave == x.type.per_unit == 1 for x in forms)
                and all(_operand(flag, text, form) == form for flag, text, form in flags)
                and activation in (None, kernel.activation)
                and precision in (None, kernel.precision or "ieee")
            ):
                settings: Any = {"activation": kernel.activation, "precision": kernel.precision}
                yield Workload(
                    (1, 1, 1), a, b, result, bias=self.bias, kernel=kernel, name=name, **settings
                )

    def _shaped(self, form: Workload, target: Target) -> list[Kernel]:
        """The tuner's kernels, with any stages that were asked for and in the op class."""
        options = Options(form.activation, precision=form.precision)
        base = base_kernel((form.a, form.b, form.result), options)
        op_class = self.op_class and parse_op_class("--op_class", self.op_class)
        if op_class == "simt":
            rows = tuple(each for each in target.instructions if each.op_class == "simt")
            target = replace(target, instructions=rows)
            kernels = [replace(each, op_class="simt") for each in search_space(base, target)]
        elif op_class == "wmma":
            kernels = [*with_warp_tiles(replace(base, op_class="wmma"))]
        else:
            kernels = search_space(base, target)
        depths = parse_sweep("--stages", self.stages) if self.stages else []
        deepened = [replace(each, stages=n) for each in kernels for n in depths or [each.stages]]
        return [each for each in dict.fromkeys(deepened) if runs_on(each, target)]

    def _admits(self, kernel: Kernel, target: Target) -> bool:
        flags = "cta_m", "cta_n", "cta_k", "stages"
        for flag, value in zip(flags, (*kernel.threadblock, kernel.stages), strict=True):
            if (text := getattr(self, flag)) and value not in parse_sweep(f"--{flag}", text):
                return False
        op_class = self.op_class and parse_op_class("--op_class", self.op_class)
        return not op_class or op_class == fit(kernel, target).instruction.op_class


def _operand(flag: str, text: str | None, default: Operand) -> Operand:
    """A type, a layout after a colon, or both. What is left out, or is `*`, is the default's."""
    element, _, layout = (text or "").replace("*", "").partition(":")
    return parse_operand(flag, f"{element or default.type}:{layout or default.layout}")
