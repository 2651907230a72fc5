"""Prints progress and results in gtest's console format, which IDEs and CI systems parse."""

import os
import sys

from portable_gemm.suite.flags import Flags
from portable_gemm.suite.results import Test, by_suite

_RED, _GREEN, _YELLOW = 31, 32, 33


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _totals(tests: list[Test]) -> str:
    return f"{_count(len(tests), 'test')} from {_count(len(list(by_suite(tests))), 'test suite')}"


class Console:
    def __init__(self, flags: Flags, location: str) -> None:
        self.flags = flags
        self.location = location
        if flags.color.lower() == "auto":
            self.coloured = sys.stdout.isatty() and os.environ.get("TERM", "dumb") != "dumb"
        else:
            self.coloured = flags.color.lower() in ("yes", "true", "t", "1")

    def _print(self, tag: str, text: str = "", colour: int = _GREEN, always: bool = False) -> None:
        if always or not self.flags.brief:
            shown = f"\033[0;{colour}m{tag}\033[m" if self.coloured and tag else tag
            print(shown + text, flush=True)

    def _time(self, seconds: float, suffix: str = "") -> str:
        return f" ({round(seconds * 1000)} ms{suffix})" if self.flags.print_time else ""

    def refuse(self, reason: str) -> None:
        self._print(reason, colour=_RED, always=True)

    def list_tests(self, tests: list[Test]) -> None:
        for suite, members in by_suite(tests):
            print(f"{suite}.", *(f"  {test.name}" for test in members), sep="\n")

    def start_run(
        self, tests: list[Test], iteration: int, shard: tuple[int, int], seed: int
    ) -> None:
        if self.flags.repeat != 1:
            self._print("", f"\nRepeating all tests (iteration {iteration + 1}) . . .\n")
        notes = (
            (self.flags.filter != "*", f"Google Test filter = {self.flags.filter}"),
            (shard[1] > 1, f"This is test shard {shard[0] + 1} of {shard[1]}."),
            (self.flags.shuffle, f"Randomizing tests' orders with a seed of {seed} ."),
        )
        for applies, note in notes:
            if applies:
                self._print(f"Note: {note}", colour=_YELLOW)
        self._print("[==========] ", f"Running {_totals(tests)}.")
        if tests:
            self._print("[----------] ", "Global test environment set-up.")

    def start_suite(self, suite: str, tests: list[Test]) -> None:
        self._print("[----------] ", f"{_count(len(tests), 'test')} from {suite}")

    def start_test(self, test: Test) -> None:
        self._print("[ RUN      ] ", test.full_name)

    def end_test(self, test: Test) -> None:
        failed, ending = bool(test.failures), test.full_name + self._time(test.seconds)
        if test.instruction:
            self._print("", f"instruction: {test.instruction}", always=failed)
        for message in test.failures:
            self._print("", f"{test.place}: Failure\n{message}\n", always=True)
        if failed:
            self._print("[  FAILED  ] ", ending, _RED, always=True)
        elif test.skip_reason:
            self._print("", f"{test.place}: Skipped\n{test.skip_reason}\n")
            self._print("[  SKIPPED ] ", ending)
        else:
            self._print("[       OK ] ", ending)

    def end_suite(self, suite: str, tests: list[Test]) -> None:
        if self.flags.print_time:
            total = self._time(sum(test.seconds for test in tests), " total")
            self._print("[----------] ", f"{_count(len(tests), 'test')} from {suite}{total}\n")

    def end_run(
        self, tests: list[Test], seconds: float, disabled: list[Test], any_match: bool
    ) -> None:
        for test in disabled:
            self._print("[ DISABLED ] ", test.full_name, _YELLOW)
        failed = [test for test in tests if test.failures]
        skipped = [test for test in tests if test.skip_reason]
        if tests:
            self._print("[----------] ", "Global test environment tear-down")
        self._print("", f"Target and device: {self.location}", always=True)
        ran = f"{_totals(tests)} ran.{self._time(seconds, ' total')}"
        self._print("[==========] ", ran, always=True)
        passed = len(tests) - len(failed) - len(skipped)
        self._print("[  PASSED  ] ", f"{_count(passed, 'test')}.", always=True)
        self._list("[  SKIPPED ] ", skipped, _GREEN)
        self._list("[  FAILED  ] ", failed, _RED)
        if failed:
            self._print("", f"\n{len(failed):2} FAILED {'TEST' if len(failed) == 1 else 'TESTS'}")
        if disabled:
            count = _count(len(disabled), "DISABLED TEST").upper()
            self._print(f"\n  YOU HAVE {count}\n", colour=_YELLOW, always=True)
        if not any_match and (pattern := self.flags.filter) != "*":
            warning = f'WARNING: filter "{pattern}" did not match any test; no tests were run'
            self._print(warning, colour=_YELLOW, always=True)

    def _list(self, tag: str, tests: list[Test], colour: int) -> None:
        if tests:
            ending = "." if self.flags.brief else ", listed below:"
            self._print(tag, _count(len(tests), "test") + ending, colour, always=True)
        for test in tests:
            self._print(tag, test.full_name, colour)
