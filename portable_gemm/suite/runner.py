"""Runs cases as a gtest binary runs its tests."""

import itertools
import random
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from portable_gemm.description.fitting import fit
from portable_gemm.description.target import Target
from portable_gemm.errors import Error, UnsupportedError
from portable_gemm.files import require_writable, write_output
from portable_gemm.ops.parallel import started
from portable_gemm.runtime.selection import Location
from portable_gemm.suite import check
from portable_gemm.suite.cases import Case
from portable_gemm.suite.console import Console
from portable_gemm.suite.flags import Flags
from portable_gemm.suite.reports import report
from portable_gemm.suite.results import AnyCase, Test, by_suite, named_tests

MAX_SEED = 99999
_NONE_SELECTED = (
    "No tests ran. The filter or the shard leaves none that is enabled, and "
    "--gtest_fail_if_no_test_selected is set."
)


def run_suite(
    cases: Sequence[AnyCase], location: Location, flags: Flags, environment: Mapping[str, str]
) -> bool:
    """Whether no test failed. `location` must be where `gemm` now runs."""
    console = Console(flags, str(location))
    target, report_file = location.target, flags.report_file()
    matching = [test for test in named_tests(cases, target.name) if flags.selects(test.full_name)]

    def write_report(tests: list[Test]) -> None:
        if report_file:
            properties = {"target": target.name, "device": location.runtime.device.name}
            form, path = report_file
            write_output(path, report(form, tests, properties, ran=not flags.list_tests))

    require_writable(report_file and report_file[1])
    if status_file := environment.get("GTEST_SHARD_STATUS_FILE"):
        write_output(Path(status_file), b"")  # This tells the caller that sharding is understood.
    index, shards = shard = flags.shard()
    if flags.fail_if_no_test_linked and not cases:
        console.refuse("There is no test case, and --gtest_fail_if_no_test_linked is set.")
        return False
    if flags.list_tests:
        console.list_tests(matching)
        write_report(matching)
        return True

    location.runtime.compiler(target)  # Without one, every test would fail with the same message.
    for test in matching:
        test.is_suppressed = test.is_disabled and not flags.also_run_disabled_tests
    enabled = [test for test in matching if not test.is_suppressed]
    disabled = [test for test in matching if test.is_suppressed] * (index == 0)
    first_seed = flags.random_seed or time.time_ns() // 1_000_000
    order = {suite: place for place, (suite, _) in enumerate(by_suite(matching))}
    passed = True
    for iteration in itertools.count() if flags.repeat < 0 else range(flags.repeat):
        seed = (first_seed + iteration - 1) % MAX_SEED + 1
        tests = [Test(test.suite, test.name, test.case) for test in enabled[index::shards]]
        tests = _shuffled(tests, seed) if flags.shuffle else tests
        console.start_run(tests, iteration, shard, seed)
        if flags.fail_if_no_test_selected and not tests:
            console.refuse(_NONE_SELECTED)
            return False
        start = time.perf_counter()
        _run_tests(tests, target, console, flags.fail_fast, iteration)
        console.end_run(tests, time.perf_counter() - start, disabled, bool(matching))
        write_report(sorted(tests + disabled, key=lambda test: order[test.suite]))
        passed = passed and not any(test.failures for test in tests)
    return passed


def _shuffled(tests: list[Test], seed: int) -> list[Test]:
    """As in gtest, the tests of one suite stay together."""
    generator = random.Random(seed)
    suites = [generator.sample(members, len(members)) for _, members in by_suite(tests)]
    generator.shuffle(suites)
    return [test for members in suites for test in members]


def _run_tests(
    tests: list[Test], target: Target, console: Console, fail_fast: bool, iteration: int
) -> None:
    stopped = False
    with started(_prepare, (test.case for test in tests)) as plans:
        upcoming = iter(plans)
        for suite, members in by_suite(tests):
            console.start_suite(suite, members)
            for test, prepared in zip(members, upcoming, strict=False):
                console.start_test(test)
                test.started = time.time()
                if stopped:
                    test.skip_reason = "an earlier test failed, and --gtest_fail_fast is set"
                else:
                    run_test(test, target, prepared.result, iteration)
                test.seconds = time.time() - test.started
                console.end_test(test)
                stopped = stopped or (fail_fast and bool(test.failures))
            console.end_suite(suite, members)


def _prepare(case: AnyCase) -> None:
    """The other cases are too few to gain from compiling ahead."""
    if isinstance(case, Case):
        check.prepare(case)


def run_test(test: Test, target: Target, prepared: Callable[[], None], seed: int = 0) -> None:
    case = test.case
    try:
        if isinstance(case, Case):
            test.instruction = fit(case.kernel, target).instruction_name
        else:
            test.instruction = case.instruction(target).name
    except UnsupportedError as error:
        test.skip_reason = str(error)
        return
    try:
        prepared()
        test.failures = (
            check.failures(case, seed) if isinstance(case, Case) else case.failures(seed)
        )
    except Error as error:
        test.failures = [str(error)]
