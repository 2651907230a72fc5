"""NVIDIA's run-time compiler. It needs no GPU and no driver."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from portable_gemm.errors import BackendError
from portable_gemm.runtime.compiler import Compiled, Compiler, Resources

INSTALL_HINT = (
    "install the extra for your driver's CUDA version: pip install 'portable_gemm[cuda12]' or "
    "'portable_gemm[cuda13]' (in a checkout: pip install '.[cuda12]')"
)


class Nvrtc(Compiler):
    name = "NVRTC"

    def __init__(self) -> None:
        try:
            from cuda.bindings import nvrtc

            _, major, minor = nvrtc.nvrtcVersion()
        except (ImportError, OSError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise BackendError(f"NVRTC is not available ({cause}); {INSTALL_HINT}") from None
        self.api: Any = nvrtc
        self.version = f"{major}.{minor}"
        # Its own cache would repeat ours, and drops the log that says what a kernel uses.
        self._no_cache = ["--no-cache"] if (major, minor) >= (12, 9) else []
        self.capabilities: list[int] = nvrtc.nvrtcGetSupportedArchs()[1]

    def flags(self, architecture: str) -> list[str]:
        capability = capability_of(architecture)
        if capability not in self.capabilities:
            is_old = capability < min(self.capabilities)
            remedy = "use the cuda12 extra alone" if is_old else "upgrade it"
            raise BackendError(f"NVRTC {self.version} cannot compile for {architecture}; {remedy}")
        unused_variable = 177  # Not every kernel needs every generated constant.
        return [
            f"--gpu-architecture={architecture}",
            "--std=c++17",
            f"--diag-suppress={unused_variable}",
            "--ptxas-options=-v",
            *self._no_cache,
        ]

    def resources(self, compiled: Compiled) -> Resources:
        patterns = (
            r"Used (\d+) registers",
            r"(\d+) bytes spill stores",
            r"(\d+) bytes stack frame",
        )
        return Resources(*(max(map(int, re.findall(each, compiled.log))) for each in patterns))

    def run(self, source: str, flags: Sequence[str]) -> Compiled:
        api = self.api
        _, program = api.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
        try:
            (status,) = api.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
            log = _fetch(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog, program)
            text = log.rstrip(b"\0").decode(errors="replace")
            if status:
                raise self.failure(f"failed ({status.name})", text)
            return Compiled(_fetch(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN, program), text)
        finally:
            api.nvrtcDestroyProgram(program)


def _fetch(get_size: Any, get_content: Any, program: Any) -> bytes:
    content = bytearray(get_size(program)[1])
    get_content(program, content)
    return bytes(content)


def capability_of(architecture: str) -> int:
    """90 for `sm_90a`."""
    digits = "".join(filter(str.isdigit, architecture))
    if not architecture.startswith("sm_") or not digits:
        raise BackendError(f"{architecture!r} is not a CUDA architecture, such as sm_80")
    return int(digits)


@functools.cache
def nvrtc() -> Nvrtc:
    return Nvrtc()
