import json
import shutil

import pytest
import standins
from support import ROOT, python

KERNEL_FILE = ROOT / "examples" / "kernel.yaml"


def chosen_compiler(variables):
    report = json.loads(python("-m", "portable_gemm", "doctor", "--json", **variables).stdout)
    assert report["ok"], report["chosen"]
    return report["chosen"]["compiler"]


@pytest.mark.toolchain
def test_rocm_uses_hiprtc(rocm):
    assert chosen_compiler(rocm).startswith("hipRTC")


@pytest.mark.toolchain
def test_dtk_uses_the_compiler_that_has_the_builtins(dtk, tmp_path):
    assert "dcc/bin/clang++" in chosen_compiler(dtk)
    swapped = standins.dtk(tmp_path)
    hipcc, dcc = tmp_path / "bin" / "hipcc", tmp_path / "dcc" / "bin" / "clang++"
    (
        shutil.move(hipcc, tmp_path / "kept"),
        shutil.move(dcc, hipcc),
        shutil.move(tmp_path / "kept", dcc),
    )
    assert "bin/hipcc" in chosen_compiler(swapped)


@pytest.mark.slow
@pytest.mark.parametrize(
    "compiler, message",
    [
        ("{root}/bin/hipcc", "This compiler has no builtin for mmac_f32_16x16x16_f16"),
        (
            "{crasher}",
            "crashed (Segmentation fault) while compiling a kernel. Its log:\nlast words",
        ),
        ("hiprtc", "hipRTC crashed"),
        ("no-such-compiler", "which is no program"),
    ],
)
def test_a_named_compilers_failure_reaches_the_user(
    command, monkeypatch, dtk, rocm, tmp_path, compiler, message
):
    crasher = tmp_path / "a compiler"
    crasher.write_text("#!/bin/sh\necho last words\nkill -SEGV $$\n")
    crasher.chmod(0o755)
    monkeypatch.setenv("ROCM_PATH", str(rocm["ROCM_PATH"]))
    monkeypatch.setenv(
        "PORTABLE_GEMM_HIP_COMPILER", compiler.format(root=dtk["ROCM_PATH"], crasher=crasher)
    )
    status, _, errors = command("build", KERNEL_FILE, "--target=gfx928", "-o", tmp_path / "out")
    assert status == 2 and message in errors
    assert not (tmp_path / "out").exists()


@pytest.mark.toolchain
def test_no_public_compiler_knows_gfx928(tmp_path):
    arguments = "build", KERNEL_FILE, "--target=gfx928", "-o", tmp_path / "out"
    done = python("-m", "portable_gemm", *arguments, ROCM_PATH=ROOT / ".toolchains" / "conda")
    assert done.returncode == 2
    assert "Hygon's targets need DTK" in done.stderr
    assert "hipRTC: " in done.stderr and "clang-22: " in done.stderr
