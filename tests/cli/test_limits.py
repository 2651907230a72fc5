"""No input is lost, and what is too large or cannot be written is refused at once."""

import csv
import io
import json
import os
import resource
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from support import ROOT, python

from portable_gemm.profiler import reports

RELEASE = ROOT / "tests" / "release" / "648e54f"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.yaml").symlink_to("cases.yaml")
    (tmp_path / "flags").write_text("--gtest_brief\n")
    (tmp_path / "uses.yaml").write_text("g: {problems: [{size: 8x8x8, target: ./target.yaml}]}")


@pytest.mark.parametrize(
    "line, variables",
    [
        ("profile --workloads workloads.yaml --output workloads.yaml", {}),
        ("profile ported.record --output ./ported.record", {}),
        ("profile --m=8 --target target.yaml --output target.yaml", {}),
        ("profile --workloads uses.yaml --output target.yaml", {}),
        ("profile --m=8 --output target.yaml", {"PORTABLE_GEMM_TARGET": "target.yaml"}),
        ("suite --cases cases.yaml --gtest_output=xml:cases.yaml", {}),
        ("suite --cases cases.yaml --gtest_output=json:link.yaml", {}),
        ("suite --cases cases.yaml --gtest_flagfile=flags --gtest_output=xml:flags", {}),
        ("suite --cases cases.yaml", {"GTEST_SHARD_STATUS_FILE": "cases.yaml"}),
        ("build kernel.yaml --target target.yaml -o target.yaml", {}),
        ("port model.onnx --target target.yaml -o target.yaml", {}),
        ("compare native.record ported.record --html native.record", {}),
    ],
)
def test_an_input_is_never_replaced(command, tmp_path, monkeypatch, line, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    before = {path: path.read_bytes() for path in tmp_path.glob("*") if path.is_file()}
    status, _, errors = command(*line.split())
    assert status == 2 and "also an input" in errors
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("name", ["x\r=1+1", "x\n=1+1", "\t=1+1", " @x", "x;=1+1", "x\u2028=1"])
def test_a_groups_name_starts_no_row_and_no_formula(command, tmp_path, name):
    (tmp_path / "w.yaml").write_text(f"{json.dumps(name)}: {{problems: [{{size: 8x8x8}}]}}")
    assert command("profile", "--workloads", "w.yaml", "--output=w.csv")[0] == 0
    _, line = (tmp_path / "w.csv").read_bytes().decode().splitlines()
    for separator in ",;":
        (cells,) = csv.reader([line], delimiter=separator)
        assert not any(cell.strip().startswith(tuple("=+-@")) for cell in cells)


def test_the_report_is_not_written_again_for_each_row(command, tmp_path, monkeypatch):
    sizes, write = [], reports.write_output
    monkeypatch.setattr(reports, "write_output", lambda x, y: (sizes.append(len(y)), write(x, y)))
    flags = "--m=1:100", "--n=8", "--k=8", "--verification-enabled=false"
    assert command("profile", *flags, "--output=w.csv")[0] == 0
    assert len((tmp_path / "w.csv").read_text().splitlines()) == 101
    assert sum(sizes) < 5 * sizes[-1]


def refused(
    line, message, output=subprocess.PIPE, limit=(resource.RLIMIT_AS, 2 << 30), **variables
):
    done = subprocess.run(
        [sys.executable, "-m", "portable_gemm", *line.split()],
        stdout=output,
        stderr=subprocess.PIPE,
        text=True,
        timeout=60,
        env=os.environ | {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"} | variables,
        preexec_fn=lambda: resource.setrlimit(limit[0], (limit[1],) * 2),
    )
    assert done.returncode == 2 and message in done.stderr, done.stderr[-2000:]
    assert (
        len(done.stderr) < 2000 and "Traceback" not in done.stderr and "ignored" not in done.stderr
    )


CASE = "cases: [{name: x, kernel: gemm_%sf16_to_f16_tnt_64x64x32, problem: %s, batch: %d}]"
NESTED = "".join(f"- &a{i} [*a{i - 1}]\n" for i in range(1, 1300))


@pytest.mark.slow
@pytest.mark.parametrize(
    "line, content, message",
    [
        ("profile --m=100000 --n=100000 --k=100000", "", "out of memory"),
        (f"profile --m={2**62} --n={2**62}", "", "out of memory"),
        ("profile --m=9000 --n=9000 --k=9000", "", "out of memory"),
        (
            "profile --workloads given",
            f"g: {{problems: [{{size: 1x1x1, batch: {2**62}}}]}}",
            "out of memory",
        ),
        ("emit given", f"c:\n- &a0 x\n{NESTED}a: *a1299", "nested more than 16"),
        ("emit given", f"a: [&a {'x' * 2**20}{', *a' * 5000}]", "characters, with aliases"),
        ("emit given", f"a: [&a {'x' * 2**20}{', *a' * 50}]", "a must be a type"),
        ("suite --cases given", CASE % ("", "0x0x0", 2**62), "the limit is"),
        ("suite --cases given", CASE % ("array_", "1x1x1", 2**26), "at most"),
        ("suite --gtest_flagfile=/dev/zero", "", "larger than the limit"),
        ("suite --gtest_flagfile=given", "--gtest_flagfile=given", "cannot name another"),
        ("suite --gtest_flagfile=given", "--gtest_output=xml:a\0b", "NUL"),
        ("profile --workloads given", 'g: {problems: [{size: 1x1x1, target: "a\\0.yaml"}]}', "NUL"),
        ("compare /dev/zero /dev/zero", "", "not an ordinary file"),
        ("port a:b -o out --inputs /dev/zero", "", "not an ordinary file"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(tmp_path, line, content, message):
    (tmp_path / "given").write_text(content)
    refused(line, message)


@pytest.mark.parametrize("line", ["emit kernel.yaml", "--version", "suite --gtest_list_tests"])
def test_a_full_disk_for_the_output(line):
    with open("/dev/full", "w") as full:
        refused(line, "No space left", full)


@pytest.mark.parametrize("room", [0, 1000])
def test_a_full_temporary_disk(tmp_path, room):
    cache = {"PORTABLE_GEMM_CACHE_DIR": str(tmp_path / "cache")}
    refused("profile --m=8 --n=8 --k=8", "Set TMPDIR", limit=(resource.RLIMIT_FSIZE, room), **cache)


@pytest.mark.parametrize("shape", [(2**40,), (2**62, 2**62), (2**50, 0), (-1,), (1,) * 99])
def test_an_npz_with_an_absurd_shape(tmp_path, shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(member := io.BytesIO(), header)
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.writestr("x.npy", member.getvalue())
    refused("port a:b -o out --inputs x.npz", "must be an .npz")


@pytest.mark.parametrize(
    "line, where, changes, message",
    [
        ("compare bad bad", "layer", {"shape": [10**400]}, "shape has the wrong form"),
        ("compare bad bad", "layer", {"shape": [2**40] * 10**5}, "shape has the wrong form"),
        ("compare bad bad", "layer", {"shape": [-4, -500]}, "shape has the wrong form"),
        ("compare bad bad", "layer", {"shape": [1]}, "samples do not match"),
        ("warm bad", "product", {"shape": [2**40, 16], "strides": [32, 2]}, "out of memory"),
        ("warm bad", "product", {"shape": [3] * 20 + [2, 16], "strides": [2] * 22}, "damaged"),
        ("profile bad", "product", {"shape": [2**26, 16], "strides": [0, 2]}, "out of memory"),
        ("profile bad", "product", {"shape": [4, 16], "strides": [33, 1]}, "damaged"),
    ],
)
@pytest.mark.slow
def test_a_record_with_an_absurd_shape(line, where, changes, message):
    with zipfile.ZipFile("ported.record") as archive:
        content, samples = json.loads(archive.read("record.json")), archive.read("samples.f64")
    product = next(each for each in content["products"] if each["operation"] == "gemm")
    (content["layers"][0] if where == "layer" else product["layouts"][0]).update(changes)
    with zipfile.ZipFile("bad", "w") as archive:
        archive.writestr("record.json", json.dumps(content))
        archive.writestr("samples.f64", samples)
    refused(line, message)


def test_a_nul_in_a_targets_path():
    script = "import pytest, portable_gemm as pg\nwith pytest.raises(pg.Error, match='NUL'):\n"
    assert python("-c", script + " pg.use(target='~\\0/a.yaml').__enter__()").returncode == 0
