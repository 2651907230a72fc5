"""Exported projects under CMake and the real compilers, and a C program that calls them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from exported import ON_CLANG, TOOLCHAINS, cmake, export, kernel_file, run
from support import ROOT

from portable_gemm import library

pytestmark = pytest.mark.toolchain
SLOW = pytest.mark.slow
MNNS = "GemmCuda_*", "GemmTensor_*"
SOME = ("GemmTensor_F16_F32_Relu6_AlignTensor_Sm75",)
OWN = ROOT / "examples" / "epilogue.yaml"
HOPPERS = "gemm_tf32_to_f32_ntt_128x128x32_specialised_128x128_2x1_ping_pong"
ON_NVCC_12 = (f"-DCMAKE_CUDA_COMPILER={TOOLCHAINS}/nvcc12/bin/nvcc",)
PARENT = """\
cmake_minimum_required(VERSION 3.18)
project(parent C CXX)
add_subdirectory(first)
add_subdirectory(second)
find_package(Threads)
add_executable(mnn "{source}")
set_target_properties(mnn PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(mnn PRIVATE -Wall -Wextra -Wno-parentheses -pedantic -Werror)
target_compile_options(mnn PRIVATE -include "{listing}")
target_link_libraries(mnn pg_kernels pg_other Threads::Threads)
"""


def row_for(name):
    _, operand, result, activation, *_ = name.split("_")
    bounds = {"Linear": "-HUGE_SUM, HUGE_SUM", "Relu": "0, HUGE_SUM", "Relu6": "0, 6"}[activation]
    return f"X({name}, {int(operand[1:]) // 8}, {int(result[1:]) // 8}, {bounds})"


def c_program(folder, patterns, flags, *options):
    """It links two libraries, of which the second has a kernel file that is named as MNN's are."""
    export(folder / "first", *patterns, *flags)
    other = kernel_file(folder / "Own_F16_F16_Linear.yaml")
    export(folder / "second", other, "--name=other", *flags)
    names = [x.name for each in patterns for x in library.operations(pattern=each)] + [other.stem]
    listing = folder / "listing.h"
    listing.write_text(f'#include "pg_other.h"\n#define KERNELS {" ".join(map(row_for, names))}\n')
    source = Path(__file__).with_name("mnn.c")
    (folder / "CMakeLists.txt").write_text(PARENT.format(source=source, listing=listing))
    return cmake(folder, folder / "a build", *options) / "mnn", names


@pytest.mark.parametrize(
    "patterns, shared",
    [pytest.param(SOME, "ON", marks=SLOW), pytest.param(MNNS, "OFF", marks=SLOW)],
)
def test_a_c_program_on_the_cpu(tmp_path, patterns, shared):
    flags = "--target=sm75", "--backend=emulator"
    program, names = c_program(tmp_path, patterns, flags, f"-DBUILD_SHARED_LIBS={shared}")
    assert sorted(run(program).splitlines()) == sorted(f"{name} right" for name in names * 2)
    assert len(names) == 1 + (45 if patterns is MNNS else 1)
    assert (program.parent / "first" / f"libpg_kernels.{'so' if shared == 'ON' else 'a'}").exists()


@pytest.mark.parametrize("patterns", [SOME, pytest.param(MNNS, marks=SLOW)], ids=["some", "all"])
@pytest.mark.parametrize(
    "target, options, runtime",
    [("sm75", (), "CUDA"), ("gfx942", ON_CLANG, "HIP")],
    ids=["nvcc", "clang"],
)
def test_the_vendors_compilers(tmp_path, patterns, target, options, runtime):
    """With no card to see, each call gets as far as the real runtime, and reports its error."""
    program, names = c_program(tmp_path, patterns, [f"--target={target}"], *options)
    output = run(program, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert output.count(f"runtime reported an error: {runtime} reported: ") == 2 * len(names)
    needed = run(
        "nm", "--undefined-only", "--demangle", program.parent / "first" / "libpg_kernels.a"
    )
    assert "LaunchKernel" in needed and not re.search(r"(?i)alloc|operator new|Synchronize", needed)


@SLOW
@pytest.mark.parametrize(
    "target, kernel, options",
    [
        ("sm90", HOPPERS, ()),
        ("sm90", HOPPERS, ON_NVCC_12),
        ("sm70", SOME[0], ON_NVCC_12),
        ("gfx1100", SOME[0], ON_CLANG),
    ],
)
def test_a_shared_library_with_an_epilogue(tmp_path, target, kernel, options):
    export(tmp_path / "it's here", OWN, kernel, "--target", target)
    build = cmake(tmp_path / "it's here", tmp_path / "build", "-DBUILD_SHARED_LIBS=ON", *options)
    run("cmake", "--install", build, "--prefix", tmp_path / "usr")
    assert (tmp_path / "usr" / "include" / "pg_kernels.h").exists()
    assert " T pg_epilogue_run" in run("nm", "-D", build / "libpg_kernels.so")


@SLOW
def test_a_new_target_takes_the_old_ones_place(tmp_path):
    for target in ("sm80", "sm75"):
        run(
            "cmake",
            "-S",
            export(tmp_path, OWN, "--overwrite", "--target", target),
            "-B",
            tmp_path / "b",
        )
    flags = (tmp_path / "b" / "CMakeFiles" / "pg_kernels.dir" / "flags.make").read_text()
    assert "sm_75" in flags and "sm_80" not in flags


def test_moved_sums_fail_the_build(tmp_path):
    script = export(tmp_path, OWN, "--target=sm90") / "portable_gemm_nvcc.sh"
    for note, status in (("all is well", 0), ("warpgroup.wait is injected in line 7", 1)):
        assert (
            subprocess.run(["sh", script, "echo", note], capture_output=True).returncode == status
        )
    assert subprocess.run(["sh", script, "false"], capture_output=True).returncode == 1


def engine(folder, *options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = f"-DPORTABLE_GEMM={sys.executable};-m;portable_gemm"
    run(
        "cmake",
        "-S",
        ROOT / "examples" / "engine",
        "-B",
        folder,
        command,
        *options,
        env=environment,
    )
    run("cmake", "--build", folder, "--parallel", 2)
    return subprocess.run([folder / "engine"], capture_output=True, text=True)


@pytest.mark.parametrize("gpu", ["cpu", pytest.param("sm75", marks=pytest.mark.gpu)])
def test_the_example(tmp_path, gpu):
    done = engine(tmp_path, f"-DGPU={gpu}")
    assert done.returncode == 0 and "agree" in done.stdout, done.stdout + done.stderr


@SLOW
@pytest.mark.parametrize("gpu, options", [("sm75", ()), ("gfx942", ON_CLANG)])
def test_the_example_builds_for_either_vendor(tmp_path, monkeypatch, gpu, options):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = engine(tmp_path, f"-DGPU={gpu}", *options)
    assert done.returncode == 1 and "cannot use the device" in done.stderr
