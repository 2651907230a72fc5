"""NVIDIA's run-time compiler, and the choice among those installed. It needs no GPU or driver.

It is reached through ctypes, since cuda-bindings loads only the newest version, which may be too
new for the card or for the driver.
"""

import contextlib
import ctypes
import functools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from portable_gemm.errors import BackendError
from portable_gemm.runtime.compiler import Compiled, Compiler, Resources

INSTALL_HINT = (
    "pip install 'portable_gemm[cuda12]' (in a checkout: '.[cuda12]'), or the cuda13 extra where "
    "CUDA 13 is already in use"
)
_MAJORS = (13, 12)
_OLDEST_IN_13 = 75  # NVRTC 13 dropped the cards before Turing.


class Nvrtc(Compiler):
    name = "NVRTC"

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        self.release = major.value, minor.value
        self.version = f"{major.value}.{minor.value}"
        library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
        library.nvrtcGetSupportedArchs(listed := (ctypes.c_int * count.value)())
        self.capabilities = list(listed)

    def objection(self, architecture: str | None, driver: int | None) -> str | None:
        """Why it cannot serve. A driver's version is 12090 for CUDA 12.9."""
        if architecture and capability_of(architecture) not in self.capabilities:
            return f"NVRTC {self.version} cannot compile for {architecture}"
        if driver and self.release[0] > driver // 1000:
            return f"NVRTC {self.version} is too new for a driver of CUDA {driver // 1000}"
        return None

    def flags(self, architecture: str) -> list[str]:
        unused_variable = 177  # Not every kernel needs every generated constant.
        return [
            f"--gpu-architecture={architecture}",
            "--std=c++17",
            f"--diag-suppress={unused_variable}",
            "--ptxas-options=-v",
            # Its own cache would repeat ours, and drops the log that says what a kernel uses.
            *["--no-cache"] * (self.release >= (12, 9)),
        ]

    def resources(self, compiled: Compiled) -> Resources:
        patterns = r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes stack frame"
        return Resources(*(max(map(int, re.findall(each, compiled.log))) for each in patterns))

    def run(self, source: str, flags: Sequence[str]) -> Compiled:
        library, program = self._library, ctypes.c_void_p()
        options = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
        status = library.nvrtcCreateProgram(
            ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None
        )
        try:
            status = status or library.nvrtcCompileProgram(program, len(flags), options)
            log = self._fetch("ProgramLog", program).rstrip(b"\0").decode(errors="replace")
            if status:
                raise self.failure(f"failed (error {status})", log)
            if "warpgroup.wait is injected" in log:  # Such code has given wrong sums on an H100.
                how = "moved sums that wgmma was still writing (the target sm80 avoids wgmma)"
                raise self.failure(how, log)
            return Compiled(self._fetch("CUBIN", program), log)
        finally:
            library.nvrtcDestroyProgram(ctypes.byref(program))

    def _fetch(self, what: str, program: ctypes.c_void_p) -> bytes:
        size = ctypes.c_size_t()
        getattr(self._library, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        getattr(self._library, f"nvrtcGet{what}")(program, content)
        return content.raw


def capability_of(architecture: str) -> int:
    """90 for `sm_90a`."""
    digits = "".join(filter(str.isdigit, architecture))
    if not architecture.startswith("sm_") or not digits:
        raise BackendError(f"{architecture!r} is not a CUDA architecture, such as sm_80")
    return int(digits)


@functools.cache
def nvrtc(architecture: str | None = None, driver: int | None = None) -> Nvrtc:
    """The first that compiles for the architecture, and whose code the driver can load."""
    objections = []
    for compiler in installed():
        if not (objection := compiler.objection(architecture, driver)):
            return compiler
        objections.append(objection)
    if not objections:
        raise BackendError(f"NVRTC was not found; {INSTALL_HINT}")
    raise BackendError(f"{'; '.join(dict.fromkeys(objections))}. {_remedy(architecture, driver)}")


def _remedy(architecture: str | None, driver: int | None) -> str:
    if driver and driver // 1000 < min(_MAJORS):
        return f"Upgrade the driver to one for CUDA {min(_MAJORS)} or later."
    is_old = architecture and capability_of(architecture) < _OLDEST_IN_13
    if is_old or (driver and driver // 1000 == 12):
        return (
            "Install version 12, which can stand beside others: pip install --upgrade "
            "nvidia-cuda-nvrtc-cu12 (the cuda12 extra has it)."
        )
    return "Install a newer one: pip install --upgrade nvidia-cuda-nvrtc."


def installed() -> Iterator[Nvrtc]:
    """pip's before the system's, and of each the newest first. Each is loaded only when reached."""
    for name in dict.fromkeys(_library_names()):
        with contextlib.suppress(OSError, AttributeError):
            yield _loaded(name)


def _library_names() -> Iterator[str]:
    files = [f"libnvrtc.so.{major}" for major in _MAJORS]
    for file in files:
        for folder in sys.path:
            yield from map(str, Path(folder).glob(f"nvidia/*/lib/{file}"))
    roots = [sys.prefix, *map(os.getenv, ("CUDA_HOME", "CUDA_PATH")), "/usr/local/cuda"]
    for file in files:
        yield from (str(x) for root in roots if root for x in Path(root).glob(f"lib*/{file}"))
        yield file


@functools.cache
def _loaded(name: str) -> Nvrtc:
    if os.path.isabs(name):  # It asks for this helper by name alone, and pip's is on no path.
        for helper in Path(name).parent.glob("libnvrtc-builtins.so.*"):
            ctypes.CDLL(str(helper))
    return Nvrtc(ctypes.CDLL(name))
