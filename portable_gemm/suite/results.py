"""A case under its name on one target, and what came of running it."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from portable_gemm.suite.cases import Case
from portable_gemm.suite.operations import OperationCase

AnyCase = Case | OperationCase


@dataclass
class Test:
    suite: str
    name: str
    case: AnyCase
    instruction: str = ""
    skip_reason: str = ""
    failures: list[str] = field(default_factory=list)
    started: float = 0  # Seconds since the epoch.
    seconds: float = 0
    is_suppressed: bool = False  # It is disabled, and so did not run.

    @property
    def full_name(self) -> str:
        return f"{self.suite}.{self.name}"

    @property
    def is_disabled(self) -> bool:
        return any(part.startswith("DISABLED_") for part in self.case.name.split(".", 1))

    @property
    def place(self) -> str:
        return f"{self.case.file}:{self.case.line}"


def named_tests(cases: Iterable[AnyCase], target_name: str) -> list[Test]:
    """The cases with the target in front of each name, and those of one suite together."""
    suites: dict[str, list[Test]] = {}
    for case in cases:
        suite, name = case.name.split(".", 1)
        suites.setdefault(suite, []).append(Test(f"{target_name.upper()}_{suite}", name, case))
    return [test for tests in suites.values() for test in tests]


def by_suite(tests: Iterable[Test]) -> Iterator[tuple[str, list[Test]]]:
    for suite, members in itertools.groupby(tests, lambda test: test.suite):
        yield suite, list(members)
