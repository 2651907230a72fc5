"""`portable-gemm suite` behaves as a gtest binary does."""

import json
import re
from xml.etree import ElementTree

import pytest
from planting import planted

CASES = """
cases:
  - name: one.small
    problem: 8x8x8
    kernel: &k {a: "f16:row", b: "f16:column", c: "f32:row", threadblock: 32x32x32, warp: 32x32x32}
  - {name: two.deep, problem: 8x8x64, kernel: *k}
  - {name: "one.<large> & \\"odd\\"", problem: 8x8x8, kernel: {<<: *k, threadblock: 256x256x128}}
  - {name: two.DISABLED_later, problem: 8x8x8, kernel: *k}
"""
SMALL, LARGE, DEEP = "GFX928_one.small", 'GFX928_one.<large> & "odd"', "GFX928_two.deep"


@pytest.fixture
def suite(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases.yaml").write_text(CASES)
    return lambda *flags: command("suite", "--cases", "cases.yaml", *flags)


@pytest.fixture
def broken():
    with planted("gfx928", "(alpha, sum,", "(alpha + 1, sum,"):
        yield


def ran(output):
    return re.findall(r"^\[ RUN      \] (.*)", output, re.MULTILINE)


def test_the_console_format(suite):
    status, output, _ = suite()
    assert status == 0
    assert (
        re.sub(r"\d+ ms", "N ms", output)
        == f"""\
[==========] Running 3 tests from 2 test suites.
[----------] Global test environment set-up.
[----------] 2 tests from GFX928_one
[ RUN      ] {SMALL}
instruction: mmac_f32_16x16x16_f16
[       OK ] {SMALL} (N ms)
[ RUN      ] {LARGE}
cases.yaml:7: Skipped
the kernel needs 589,824 bytes of shared memory; gfx928 has 65,536

[  SKIPPED ] {LARGE} (N ms)
[----------] 2 tests from GFX928_one (N ms total)

[----------] 1 test from GFX928_two
[ RUN      ] {DEEP}
instruction: mmac_f32_16x16x16_f16
[       OK ] {DEEP} (N ms)
[----------] 1 test from GFX928_two (N ms total)

[ DISABLED ] GFX928_two.DISABLED_later
[----------] Global test environment tear-down
Target and device: gfx928, EMULATED on the CPU
[==========] 3 tests from 2 test suites ran. (N ms total)
[  PASSED  ] 2 tests.
[  SKIPPED ] 1 test, listed below:
[  SKIPPED ] {LARGE}

  YOU HAVE 1 DISABLED TEST

"""
    )


@pytest.mark.parametrize(
    "pattern, names",
    [
        ("*one*", [SMALL, LARGE]),
        ("*.sm?ll:*deep", [SMALL, DEEP]),
        ("-*one*", [DEEP]),
        ("*one*-*small:*deep", [LARGE]),
        ("small", []),
        ("*[s]mall", []),
    ],
)
def test_filters(suite, pattern, names):
    assert ran(suite(f"--gtest_filter={pattern}")[1]) == names


def test_a_flag_overrides_its_variable(suite, monkeypatch):
    monkeypatch.setenv("GTEST_FILTER", "*deep")
    monkeypatch.setenv("GTEST_REPEAT", "2")
    assert ran(suite()[1]) == [DEEP, DEEP]
    assert ran(suite("--gtest_filter", "*small", "--gtest_repeat=1")[1]) == [SMALL]


def test_listing(suite):
    output = suite("--gtest_list_tests", "--gtest_filter=*two*", "--gtest_output=json")[1]
    assert output == "GFX928_two.\n  deep\n  DISABLED_later\n"
    with open("test_detail.json") as file:
        assert json.load(file)["testsuites"][0]["testsuite"][0]["line"] == 6


def test_a_seed_fixes_the_shuffle(suite):
    orders = [
        ran(suite("--gtest_shuffle", f"--gtest_random_seed={s}")[1]) for s in (1, *range(1, 7))
    ]
    assert orders[0] == orders[1]
    assert len(set(map(tuple, orders))) > 1
    assert all(sorted(order) == sorted([SMALL, LARGE, DEEP]) for order in orders)


def test_shards_share_out_the_tests(suite, monkeypatch, tmp_path):
    monkeypatch.setenv("GTEST_TOTAL_SHARDS", "2")
    monkeypatch.setenv("GTEST_SHARD_STATUS_FILE", "status")
    for index, names in enumerate([[SMALL, DEEP], [LARGE]]):
        monkeypatch.setenv("GTEST_SHARD_INDEX", str(index))
        assert ran(suite()[1]) == names
    assert (tmp_path / "status").exists()
    monkeypatch.setenv("GTEST_SHARD_INDEX", "2")
    assert suite()[0] == 2


def test_brief_and_colour(suite):
    output = suite("--gtest_brief", "--gtest_color=yes")[1]
    assert "RUN" not in output
    assert "\033[0;32m[  PASSED  ] \033[m2 tests." in output


def test_failures_and_fail_fast(suite, broken):
    status, output, _ = suite()
    assert status == 1
    assert f"[  FAILED  ] 2 tests, listed below:\n[  FAILED  ] {SMALL}\n" in output
    assert "\n 1 FAILED TEST\n" in suite("--gtest_fail_fast")[1]


def test_xml(suite, broken):
    suite("--gtest_output=xml:reports/")
    root = ElementTree.parse("reports/portable-gemm.xml").getroot()
    assert [root.get(key) for key in ("tests", "failures", "skipped")] == ["4", "2", "1"]
    assert root.find("properties/property[@name='target']").get("value") == "gfx928"
    small, large, _, disabled = root.iter("testcase")
    assert small.find("properties/property").attrib == {
        "name": "instruction",
        "value": "mmac_f32_16x16x16_f16",
    }
    assert (root.get("disabled"), disabled.get("status")) == ("1", "notrun")
    assert "The first is at row" in small.find("failure").get("message")
    assert (large.get("name"), large.get("result")) == ('<large> & "odd"', "skipped")


def test_a_flag_file_and_bazels_filter(suite, tmp_path, monkeypatch):
    monkeypatch.setenv("TESTBRIDGE_TEST_ONLY", "*deep")
    (tmp_path / "flags").write_text("--gtest_repeat=2\r\n\r\n--gtest_death_test_use_fork\r\n")
    assert ran(suite("--gtest_flagfile=flags")[1]) == [DEEP, DEEP]


def test_an_empty_shard_is_no_failure_of_the_filter(suite, monkeypatch):
    monkeypatch.setenv("GTEST_TOTAL_SHARDS", "9")
    monkeypatch.setenv("GTEST_SHARD_INDEX", "8")
    assert "WARNING" not in suite("--gtest_filter=*deep")[1]


def test_json(suite, tmp_path):
    suite("--gtest_output=json:report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["tests"], report["failures"], report["device"]) == (4, 0, "EMULATED on the CPU")
    assert [case["result"] for case in report["testsuites"][0]["testsuite"]] == [
        "COMPLETED",
        "SKIPPED",
    ]


@pytest.mark.parametrize(
    "flag, message",
    [
        ("--gtest_fliter=*", "Did you mean '--gtest_filter'"),
        ("--gtest_repeat=many", "whole number"),
        ("--gtest_output=csv", "accepted: xml, json"),
        ("--gtest_filter", "needs a value"),
    ],
)
def test_bad_flags(suite, flag, message):
    status, output, errors = suite(flag)
    assert (status, output) == (2, "")
    assert message in errors


def test_shards_by_flags(suite, monkeypatch):
    monkeypatch.setenv("GTEST_TOTAL_SHARDS", "2")
    assert ran(suite("--gtest_shard_index=1")[1]) == [LARGE]
    assert ran(suite("--gtest_shard_index=2", "--gtest_total_shards=3")[1]) == [DEEP]
    assert "must be set together" in suite()[2]


@pytest.mark.parametrize(
    "flags, status",
    [
        (["--gtest_filter=nothing"], 1),
        (["--gtest_filter=*DISABLED*"], 1),
        (["--gtest_shard_index=8", "--gtest_total_shards=9"], 1),
        (["--gtest_filter=*large*"], 0),
        (["--gtest_filter=nothing", "--gtest_list_tests"], 0),
    ],
)
def test_failing_if_no_test_is_selected(suite, flags, status):
    found, output, _ = suite("--gtest_fail_if_no_test_selected", *flags)
    assert (found, "No tests ran" in output) == (status, bool(status))


def test_failing_if_there_is_no_test(suite, tmp_path):
    (tmp_path / "cases.yaml").write_text("cases: []")
    assert (suite()[0], suite("--gtest_fail_if_no_test_linked")[0]) == (0, 1)


def test_a_flag_file_from_the_environment(suite, tmp_path, monkeypatch):
    (tmp_path / "flags").write_text("--gtest_filter=*deep \r\n", encoding="utf-16")
    monkeypatch.setenv("GTEST_FLAGFILE", "flags")
    assert (ran(suite()[1]), ran(suite("--gtest_filter=*small")[1])) == ([DEEP], [SMALL])


def test_a_flag_of_gtests_that_we_lack_is_refused_by_name(suite):
    status, _, errors = suite("--gtest_stream_result_to=here")
    assert status == 2 and "gtest's flag --gtest_stream_result_to is not supported" in errors
