"""The `suite` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from portable_gemm.cli.common import CHECK_FAILED, BackendOption, TargetOption
from portable_gemm.runtime.selection import current_choice, locate, use
from portable_gemm.suite import attention, grouped
from portable_gemm.suite.cases import builtin_cases, read_cases
from portable_gemm.suite.flags import parse_flags
from portable_gemm.suite.results import AnyCase
from portable_gemm.suite.runner import run_suite


def suite(
    context: typer.Context,
    cases: Annotated[
        Path | None, typer.Option(help="A case file to run in place of the built-in cases.")
    ] = None,
    backend: BackendOption = None,
    target: TargetOption = None,
) -> None:
    """Run the threadblock suite, as a gtest binary would.

    Takes --gtest_filter=PATTERNS, --gtest_list_tests, --gtest_repeat=N, --gtest_shuffle,
    --gtest_random_seed=N, --gtest_fail_fast, --gtest_brief, --gtest_color=yes|no|auto,
    --gtest_output=xml|json:PATH, --gtest_shard_index=N, --gtest_total_shards=N,
    --gtest_fail_if_no_test_selected and --gtest_flagfile=FILE, and their GTEST_* variables.
    """
    flags = parse_flags(context.args, os.environ)
    with use(backend, target):
        location = locate(current_choice())
        chosen: list[AnyCase] = [*(read_cases(cases) if cases else builtin_cases(location.target))]
        chosen += () if cases else (*attention.CASES, *grouped.CASES)
        if not run_suite(chosen, location, flags, os.environ):
            raise typer.Exit(CHECK_FAILED)
