"""The hip backend against stand-ins for ROCm's and DTK's runtimes."""

import json
import re
import struct

import pytest
import standins
from standins import hip_python
from support import ROOT, python

from portable_gemm.description.target import find_target
from portable_gemm.runtime.hip import adapt_target
from portable_gemm.runtime.hip_api import read_properties
from portable_gemm.runtime.interface import Device
from portable_gemm.suite import attention, grouped
from portable_gemm.suite.cases import builtin_cases

TOOLCHAIN, SLOW = pytest.mark.toolchain, pytest.mark.slow
SAMPLE = "--gtest_filter=*_64x64x32_32x32x32_*:*.s8_odd:*once_under_split_k"
ONE_CALL = """
import ctypes, numpy as np, portable_gemm as pg
from portable_gemm.runtime.hip_api import hip_api
from portable_gemm.runtime.hip_toolkits import runtime_library
a = np.arange(256).reshape(16, 16).astype("f2")
assert (pg.gemm(a, np.eye(16, dtype="f2")) == a).all()
print(ctypes.c_int.in_dll(runtime_library(), "standin_launches").value, hip_api().binding)
"""


def cli(*arguments, **variables):
    return python("-m", "portable_gemm", *arguments, **variables)


@pytest.mark.parametrize("toolkit", [pytest.param("rocm", marks=SLOW), "dtk"])
@pytest.mark.parametrize(
    "version",
    [
        None,
        pytest.param(7, marks=TOOLCHAIN),
        *(pytest.param(x, marks=[TOOLCHAIN, pytest.mark.slow]) for x in (6, 10)),
    ],
)
def test_each_binding_on_each_runtime(request, toolkit, version):
    variables = request.getfixturevalue(toolkit) | hip_python(version)
    done = cli("suite", SAMPLE, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Stand-in 0" in done.stdout and "[  PASSED  ] 0" not in done.stdout
    binding = f"hip-python {version}." if version else "ctypes (hip-python does not work"
    assert binding in python("-c", ONE_CALL, **variables).stdout


@TOOLCHAIN
@SLOW
@pytest.mark.parametrize("toolkit, target", [("rocm", "gfx942"), ("dtk", "gfx928")])
def test_the_whole_suite(request, tmp_path, toolkit, target):
    variables = request.getfixturevalue(toolkit) | hip_python(10)
    done = cli("suite", f"--gtest_output=json:{tmp_path}/report.json", **variables)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (done.returncode, report["failures"], report["target"]) == (0, 0, target)
    cases = *builtin_cases(find_target(target)), *attention.CASES, *grouped.CASES
    assert report["tests"] == len(cases)
    assert report["skipped"] == (ROOT / "tests/suite/skips.txt").read_text().split().count(target)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_device_arrays_stay_on_their_device_and_stream(dtk, library):
    variables = dtk | {"PORTABLE_GEMM_BACKEND": None}  # `auto` must see past the look-alike CUDA.
    done = python(ROOT / "tests" / "hip" / "device_arrays.py", library, **variables)
    assert done.stdout == "passed\n", done.stderr


def test_a_call_after_import_and_fork(dtk):
    child = f"os.wait()[1] and os._exit(1) if os.fork() else exec({ONE_CALL!r})"
    done = python("-c", f"import os, portable_gemm; portable_gemm.gemm\n{child}", **dtk)
    assert done.returncode == 0, done.stderr


@TOOLCHAIN
def test_a_runtime_that_is_loaded_already_is_the_only_one_used(dtk, rocm):
    script = f"import ctypes; ctypes.CDLL('{dtk['ROCM_PATH']}/lib/libgalaxyhip.so.5')\n{ONE_CALL}"
    script += "assert 'libamdhip64' not in open('/proc/self/maps').read()"
    done = python("-c", script, **rocm | hip_python(10))
    assert done.returncode == 0, done.stderr
    assert "hip-python would not load the runtime that is in use" in done.stdout


def test_memory_is_freed_and_running_out_is_clear(dtk):
    script = f"""{ONE_CALL}
import pytest
with pytest.raises(MemoryError, match="Stand-in 0 .* is out of memory"):
    pg.gemm(np.ones((2**15, 1), "f2"), np.ones((1, 2**15), "f2"))
assert (pg.gemm(a, np.eye(16, dtype="f2")) == a).all()
assert runtime_library().standin_allocations() == 0
"""
    done = python("-c", script, **dtk)
    assert done.returncode == 0, done.stderr


def test_the_stand_in_refuses_a_wrong_pointer_device_or_launch_size(dtk):
    script = """
import ctypes, numpy as np, pytest, portable_gemm as pg
from portable_gemm.lowering.source import lower_probe
from portable_gemm.runtime.hip_api import hip_api
from portable_gemm.runtime.selection import current_choice, locate
runtime, target = locate(current_choice())
function, host = runtime.function(lower_probe(target, None)), np.zeros(512, np.uint64)
memory = runtime.allocate(4096)

def launch(pointer=memory.pointer, blocks=1, threads=64):
    arguments = ctypes.c_char_p(np.full(64, pointer, np.uint64).tobytes())
    sizes = blocks, 1, 1, threads, 1, 1, 0
    hip_api()("hipModuleLaunchKernel", function[0], *sizes, 0, ctypes.addressof(arguments), None)

launch()
wrong_sizes = (9, {"blocks": 2**26}), (9, {"threads": 128})
for status, wrong in ((700, {"pointer": host.ctypes.data}), *wrong_sizes):
    with pytest.raises(pg.Error, match=f"HIP error {status}:"):
        launch(**wrong)
hip_api()("hipSetDevice", 1)
with pytest.raises(pg.Error, match="HIP error 400"):
    launch()
assert runtime.seconds_between(runtime.record_event(0), runtime.record_event(0)) > 0
runtime.order_streams(0, 0)
"""
    done = python("-c", script, **dtk)
    assert done.returncode == 0, done.stderr


def test_a_verdict_is_remembered(dtk, tmp_path):
    launches = [
        python("-c", ONE_CALL, **dtk, PORTABLE_GEMM_CACHE_DIR=tmp_path / "c") for _ in range(2)
    ]
    assert [done.stdout.split()[0] for done in launches] == ["2", "1"]


@pytest.mark.toolchain
@pytest.mark.slow
def test_a_wrong_layout_is_refused_and_the_doctor_mends_it(tmp_path):
    wrong = standins.dtk(tmp_path / "dtk", lambda text: text.replace('"mmac."', '"mfma."'))
    refusal = python("-c", ONE_CALL, **wrong).stderr
    assert "gives wrong results on Stand-in 0" in refusal
    assert "set PORTABLE_GEMM_TARGET=gfx906" in refusal
    assert python("-c", ONE_CALL, **wrong, PORTABLE_GEMM_TARGET="gfx906").returncode == 0

    doctor = cli("doctor", **wrong)
    assert doctor.returncode == 1
    assert "c: n0 n1 n2 n3 m2 m3 ; m0 m1" in doctor.stdout
    (tmp_path / "mended.yaml").write_text(re.search(r"---\n.*\n\.\.\.", doctor.stdout, re.S)[0])
    mended = wrong | {"PORTABLE_GEMM_TARGET": tmp_path / "mended.yaml"}
    assert cli("doctor", **mended).returncode == 0
    assert cli("suite", SAMPLE, **mended).returncode == 0


@SLOW
def test_the_whole_suite_passes_with_a_mended_row(tmp_path):
    wrong = standins.dtk(tmp_path / "dtk", lambda text: text.replace('"mmac."', '"mfma."'))
    report = json.loads(cli("doctor", "--json", **wrong).stdout)
    (tmp_path / "mended.yaml").write_text(report["chosen"]["mended_target"])
    done = cli("suite", "--gtest_brief", **wrong, PORTABLE_GEMM_TARGET=tmp_path / "mended.yaml")
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_an_unknown_card_with_32_lanes_gets_simt(tmp_path):
    done = cli("suite", SAMPLE, **standins.rocm(tmp_path, "gfx1010", wave_size=32))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "GFX1010_gemm" in done.stdout and "instruction: simt_f32" in done.stdout


@pytest.mark.slow
def test_a_radeon_gets_its_relatives_instructions(tmp_path):
    done = cli("suite", "--gtest_filter=*ragged.f16_odd", **standins.rocm(tmp_path, "gfx1102", 32))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "GFX1102_gemm" in done.stdout and "instruction: wmma_f32_16x16x16_f16" in done.stdout


@pytest.mark.parametrize(
    "folder, message",
    [
        ("nothing", "no HIP runtime (libamdhip64.so) was found; install ROCm"),
        pytest.param(
            ROOT / ".toolchains" / "conda", "the HIP runtime sees no GPU", marks=TOOLCHAIN
        ),
    ],
)
def test_asking_for_hip_without_a_card(folder, message):
    variables = {"ROCM_PATH": folder, "HIP_VISIBLE_DEVICES": "-1"}
    if folder != "nothing":
        variables |= hip_python(6) | {"LD_LIBRARY_PATH": folder / "lib"}
    done = cli("suite", "--backend=hip", **variables)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and done.stderr.count("\n") == 1
    doctor = cli("doctor", "--backend=hip", **variables)
    assert (doctor.returncode, doctor.stderr) == (1, "")
    assert message in doctor.stdout


def test_the_architecture_is_found_where_the_struct_has_moved_it():
    raw = bytearray(2048)
    raw[:7], raw[1160:1166] = b"K100_AI", b"gfx928"
    struct.pack_into("<Q4xi", raw, 264, 65536, 64)
    struct.pack_into("<i", raw, 336, 128)
    assert read_properties(1, bytes(raw)) == Device("K100_AI", 1, "gfx928", 128, 65536, 64)


@pytest.mark.parametrize(
    "card, name, runs",
    [
        ("gfx936", "gfx928", True),
        ("gfx942", "gfx906", True),
        ("gfx928", "gfx942", False),
        ("gfx938", "gfx928", False),
        ("gfx950", "gfx942", False),
        ("gfx928", "sm75", False),
    ],
)
def test_another_cards_target_runs_only_if_its_instructions_are_there(card, name, runs):
    device = Device("card", 0, card, 120, 65536, 64)
    if runs:
        assert adapt_target(find_target(name), device).architecture == card
    else:
        with pytest.raises(ValueError, match="cannot run on card"):
            adapt_target(find_target(name), device)
