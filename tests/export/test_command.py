"""`export`'s names and files, and operations' names in `emit`."""

import os
import re
import subprocess

import pytest
from exported import kernel_file
from support import ROOT

import portable_gemm as pg
from portable_gemm import library
from portable_gemm.export import project
from portable_gemm.files import FileError
from portable_gemm.runtime.emulator import host_compiler

MNNS = "GemmTensor_F16_F16_Relu_AlignTensor_Sm75"


@pytest.fixture
def export(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: command("export", "--target=sm75", "-o", "out", *arguments)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def functions(folder):
    return re.findall(r"int pg_(\w+)_run\(", (folder / "pg_kernels.h").read_text())


def test_names_and_wildcards(export, tmp_path):
    names = "my-kernel.v2.yaml", '1 "*\\\n);é${x}.yaml', "no suffix"
    files = [kernel_file(tmp_path / name).name for name in names]
    status, output, _ = export(*files, "gemmcuda_F16_F16_R*", MNNS, MNNS, f"./{files[0]}")
    assert status == 0 and "6 kernels for sm75 (cuda)" in output
    mnns = [f"GemmCuda_F16_F16_{x}_AlignCuda" for x in ("Relu", "Relu6")]
    assert functions(tmp_path / "out") == [
        "my_kernel_v2",
        "1" + "_" * 10 + "x_",
        "no_suffix",
        *mnns,
        MNNS,
    ]
    for text in contents(tmp_path / "out").values():
        assert text.isascii() and str(tmp_path).encode() not in text


@pytest.mark.parametrize(
    "names, message",
    [
        (["a/k.yaml", "b/k.yaml"], "would both be named pg_k;"),
        (["k-1.yaml", "k_1.yml"], "would both be named pg_k_1;"),
        (["k.yaml", "K.yml"], "would both be named pg_K;"),
        (["k.yaml", "k_run.yaml"], "would both be named pg_k_run;"),
        ([f"{MNNS}.yaml"], f"would both be named pg_{MNNS};"),
        (["emu_launch.yaml"], "the emulator's"),
        (["k" * 201 + ".yaml"], "must have 1 to 200 characters"),
    ],
)
def test_names_that_clash(export, tmp_path, names, message):
    for path in map(tmp_path.joinpath, names):
        path.parent.mkdir(exist_ok=True)
        kernel_file(path)
    status, _, error = export(MNNS, *names)
    assert status == 2 and message in error and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([MNNS[:-1]], f"no operation '{MNNS[:-1]}'. Did you mean"),
        (["absent.yaml"], "cannot read absent.yaml"),
        ([""], "no kernel file and no operation"),
        (["gemm_array_f16*"], "if it is of kind 'array'"),
        (["*specialised*"], "sm75 has no instruction"),
        (["scaled.yaml"], "scaled.yaml: a kernel cannot be exported if it is scaled"),
        (["--backend=hip"], "sm75 is a target for cuda, not for hip"),
        (["--alignment=3"], "--alignment must be powers of two; got 3"),
        (["--name="], "must have 1 to 200 characters"),
        (["-o", "scaled.yaml"], "cannot write scaled.yaml"),
    ],
)
def test_what_is_refused(export, tmp_path, arguments, message):
    kernel_file(tmp_path / "scaled.yaml", scaled=True)
    status, _, error = export(MNNS, *arguments)
    assert status == 2 and message in error and os.listdir(tmp_path) == ["scaled.yaml"]


def test_wildcards_say_what_they_leave_out(export, tmp_path):
    status, _, error = export("GemmCuda_F*_Relu_*", "--target=sm60", "--alignment=1")
    assert status == 0 and len(functions(tmp_path / "out")) == 2
    assert "left out GemmCuda_F32_F32_Relu_AlignCuda: " in error and "shared memory" in error
    assert "multiples of" not in (tmp_path / "out" / "pg_kernels.h").read_text()


def test_other_files_stay(export, tmp_path, monkeypatch):
    (folder := tmp_path / "out").mkdir()
    (folder / "notes.txt").write_text("mine")
    assert export(MNNS)[0] == 0 == export(MNNS)[0]
    (folder / "CMakeLists.txt").write_text("mine too")
    before, other = contents(folder), ROOT / "examples" / "kernel.yaml"
    status, _, error = export(other)
    assert status == 2 and "holds other files named CMakeLists.txt, pg_kernels.h." in error
    assert contents(folder) == before

    def running_out_of_room(path, content, write=project.write_output):
        if path.suffix == ".cu":
            raise FileError("no room")
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(project, "write_output", running_out_of_room)
        assert export(other, "--overwrite", "--name=new")[0] == 2 and contents(folder) == before
    assert export(other, "--overwrite")[0] == 0 and functions(folder) == ["kernel"]
    assert (folder / "notes.txt").read_text() == "mine"


def test_two_libraries_share_no_kernels_name(export, command, tmp_path):
    def compiles(*libraries):
        lines = "".join(f'#include "out/pg_{name}.h"\n' for name in libraries)
        compiler = *host_compiler().command, "-fsyntax-only", "-I.", "-xc++", "-"
        return subprocess.run(compiler, input=lines.encode(), capture_output=True).returncode == 0

    for name, prefix in (("first", ""), ("second", ""), ("third", "any_")):
        assert export(MNNS, "--overwrite", "--name", name, "--prefix", prefix)[0] == 0
    assert compiles("first", "third", "first") and not compiles("first", "second")
    assert "as in --target sm75" in command("export", MNNS, "-o", tmp_path / "none")[2]


def test_it_never_replaces_its_input(export, tmp_path):
    (tmp_path / "out").mkdir()
    text = (file := kernel_file(tmp_path / "out" / "CMakeLists.txt")).read_text()
    assert "also an input" in export(file, "--overwrite")[2] and file.read_text() == text


def test_emit_takes_an_operations_name(command):
    assert command("emit", MNNS, "--target=gfx928")[1] == pg.lower(
        library.find(MNNS).kernel, "gfx928"
    )
    status, _, error = command("emit", "GemmCuda_*", "--target=gfx928")
    assert status == 2 and "matches 9 operations" in error


@pytest.mark.toolchain
def test_build_takes_one_too(command, tmp_path):
    status, output, _ = command("build", MNNS, "--target=sm75", "-o", tmp_path / "k.cubin")
    assert status == 0 and "m16n8k8" in output
