"""Builds stand-ins for ROCm and DTK, each in its own folder layout."""

import os
from pathlib import Path

from support import ROOT

from portable_gemm.runtime.emulator import (
    fp8_prelude,
    host_compiler,
    kernel_prelude,
    machine_source,
)

SOURCES = ROOT / "tests" / "hip" / "standin"


def hip_python(version):
    """Variables that put that version on the path. None makes the import fail."""
    folder = ROOT / ".toolchains" / f"hip-python-{version}" if version else SOURCES / "broken"
    assert folder.is_dir(), "run ci/toolchains first"
    return {"PYTHONPATH": os.pathsep.join(map(str, [folder, ROOT, ROOT / "tests"]))}


def _write_library(path, source, **macros):
    defines = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(host_compiler().binary(defines + source, "machine stand-in"))


def _write_compiler(path, architecture, prelude):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = path.with_suffix(".h")
    header.write_text(prelude)
    flags = " ".join(host_compiler().flags("kernel"))
    script = (SOURCES / "compiler.sh").read_text().replace("@PRELUDE@", str(header))
    path.write_text(script.replace("@ARCHITECTURE@", architecture).replace("@FLAGS@", flags))
    path.chmod(0o755)


def _runtime_source():
    return machine_source() + (SOURCES / "runtime.cpp").read_text()


def _prelude():
    return kernel_prelude("hip")


def rocm(root: Path, architecture="gfx942", wave_size=64):
    """It has hipRTC and no other compiler. Returns the variables that select it."""
    macros = {"ARCHITECTURE": f'"{architecture}"', "WAVE_SIZE": wave_size, "IS_DTK": 0}
    _write_library(root / "lib" / "libamdhip64.so", _runtime_source(), **macros)
    compiler = root / "libexec" / "compile"
    _write_compiler(compiler, architecture, _prelude() + fp8_prelude(architecture))
    hiprtc = (SOURCES / "hiprtc.cpp").read_text()
    _write_library(root / "lib" / "libhiprtc.so", hiprtc, COMPILER=f'"{compiler}"')
    return _variables(root)


def dtk(root: Path, change=lambda prelude: prelude):
    """Its hipcc lacks the matrix builtins, which only dcc has, and it has a look-alike CUDA."""
    macros = {"ARCHITECTURE": '"gfx928"', "WAVE_SIZE": 64, "IS_DTK": 1}
    _write_library(root / "lib" / "libgalaxyhip.so.5", _runtime_source(), **macros)
    (root / "lib" / "libamdhip64.so").symlink_to("libgalaxyhip.so.5")
    look_alike = """
extern "C" int cuInit(int) { return 0; }
extern "C" int cuDeviceGetCount(int* count) { return *count = 2, 0; }
"""
    for name in ("libcuda.so.1", "libcudart.so"):
        _write_library(root / "lib" / name, look_alike)
    _write_compiler(root / "bin" / "hipcc", "gfx928", "#define PG_MMAC_SPELLING 0\n" + _prelude())
    _write_compiler(root / "dcc" / "bin" / "clang++", "gfx928", change(_prelude()))
    return _variables(root)


def _variables(root):
    return {"ROCM_PATH": root, "LD_LIBRARY_PATH": root / "lib", "PORTABLE_GEMM_BACKEND": "hip"}
