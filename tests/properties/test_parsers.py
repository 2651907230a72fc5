"""Whatever text a parser of ours is given, it gives a value or one of our errors, and quickly."""

import contextlib
import functools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import SEEDED
from support import ROOT, python

import portable_gemm as pg
from portable_gemm import library
from portable_gemm.description import values
from portable_gemm.description.elements import parse_operand, parse_type
from portable_gemm.description.kernel import read_kernel_file
from portable_gemm.description.lanes import parse_lane_layout
from portable_gemm.description.target import find_target
from portable_gemm.profiler.requests import parse_sweep
from portable_gemm.profiler.workloads import BENCHMARK, read_groups
from portable_gemm.suite.cases import CASE_FILES, read_cases
from portable_gemm.suite.flags import _matches, parse_flags

PIECES = (
    *("f16", "s4", "half", "cf32", "row", "col", "interleaved", "m0", "n1", "k9", "nan", "inf"),
    *("0", "1", "16", "-1", "1e999", "9" * 25, "9" * 5000, "٣", "²", "null", "true", "[]", "{}"),
    *":;,x×*?-+_. i\n\0[]",
)
TEXT = st.lists(st.sampled_from(PIECES), max_size=10).map("".join) | st.text(max_size=20)
PARSERS = {
    **{
        parse.__name__: functools.partial(parse, "it")
        for parse in (parse_type, parse_operand, parse_sweep, parse_lane_layout, values.parse_shape)
    },
    "number": functools.partial(values.parse_complex, "it"),
    "target": find_target,
    "flag": lambda text: parse_flags([f"--gtest_repeat={text}", f"--gtest_output={text}"], {}),
    **{
        f"{name} scalar": lambda text, name=name: library.NumericType(name).parse(text)
        for name in ("cf16", "s8", "f64")
    },
}


@pytest.mark.parametrize("name", PARSERS)
@settings(SEEDED, max_examples=200)
@given(TEXT)
def test_any_text(name, text):
    try:
        PARSERS[name](text)
    except pg.Error as error:
        assert isinstance(error, (ValueError, TypeError)) and str(error)


@SEEDED
@given(st.tuples(*[st.integers(1, 10**6)] * 3), st.sampled_from(["x", "X", ",", " x ", " ", "×"]))
def test_a_shape_reads_back(shape, separator):
    assert values.parse_shape("it", separator.join(map(str, shape))) == shape


@SEEDED
@given(st.integers(1, 99), st.integers(0, 99), st.integers(1, 9))
def test_a_range_is_inclusive(start, length, step):
    wanted = [n for n in range(start, start + length + 1) if (n - start) % step == 0]
    assert parse_sweep("it", f"{start}:{start + length}:{step},7") == [*wanted, 7]


@settings(SEEDED, max_examples=500)
@given(st.text("ab.[]!", max_size=6), st.text("ab.[]!*?:", max_size=6))
def test_a_filter_has_only_two_wildcards(name, patterns):
    expression = re.escape(patterns).replace(r"\*", ".*").replace(r"\?", ".").replace(":", "|")
    assert _matches(name, patterns) == bool(re.fullmatch(expression, name))


FILES = {
    "kernel": (ROOT / "examples" / "kernel.yaml", lambda x: pg.lower(read_kernel_file(x), "sm80")),
    "cases": (CASE_FILES[1], read_cases),
    "workloads": (BENCHMARK, read_groups),
    "target": (
        ROOT / "backends" / "hip" / "gfx928.yaml",
        lambda x: pg.lower(read_kernel_file(ROOT / "examples" / "kernel.yaml"), x),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", FILES)
@settings(SEEDED, max_examples=150)
@given(st.data())
def test_a_file_with_one_word_changed(tmp_path_factory, kind, data):
    source, read = FILES[kind]
    text = re.sub(r"#.*", "", source.read_text())
    start, end = data.draw(st.sampled_from([x.span() for x in re.finditer(r"\w+|\[.*?]", text)]))
    path = tmp_path_factory.mktemp("changed") / "file.yaml"
    path.write_text(text[:start] + data.draw(st.sampled_from(PIECES)) + text[end:])
    with contextlib.suppress(pg.Error):
        assert read(path)


CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from portable_gemm.cli.main import main
main(sys.argv[1:])
"""
KERNEL = "{a: f16, b: f16, c: f16, threadblock: 64x64x32, warp: 32x32x32}".replace(
    "f16", "'f16:row'"
)
LIMITS = {
    "nesting": ("cases: " + "[" * 4_000_000, "nest"),
    "values": ("cases: [" + "1," * 1_100_000 + "]", "values"),
    "aliases": (
        "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9 * bool(i)}1]\n" for i in range(14)),
        "alias",
    ),
    "tile": (
        f"cases: [{{name: x, problem: 8x8x8, kernel: {KERNEL.replace('64', '99999')}}}]",
        "1,024",
    ),
    "problem": (f"cases: [{{name: x, problem: 99999x99999x8, kernel: {KERNEL}}}]", "the limit is"),
}


@pytest.mark.slow
@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_is_met_within_a_cap_on_memory_and_time(tmp_path, limit):
    text, message = LIMITS[limit]
    (tmp_path / "cases.yaml").write_text(text)
    done = python("-c", CAPPED, "suite", "--cases", tmp_path / "cases.yaml", OPENBLAS_NUM_THREADS=1)
    assert done.returncode == 2 and message in done.stderr, done.stderr[-500:]
