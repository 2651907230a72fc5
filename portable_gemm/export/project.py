"""Puts an exported library's files together, and writes all of them or none."""

import contextlib
import os
import re
import string
from collections.abc import Mapping
from pathlib import Path

from portable_gemm import __version__
from portable_gemm.description.target import Target
from portable_gemm.errors import ArgumentError, printable
from portable_gemm.export.header import header, library_header
from portable_gemm.export.programs import Exported
from portable_gemm.export.source import HOST_HEADER, kernel_file
from portable_gemm.files import require_writable, write_output
from portable_gemm.resources import PACKAGE
from portable_gemm.runtime.emulator import machine_source

_SUFFIXES = {"cuda": "cu", "hip": "hip", "emulator": "cpp"}
_STANDARD = "algorithm", "atomic", "cmath", "cstring", "iterator", "limits", "numeric", "utility"
_INCLUDES = re.compile(r"(?:^#include .*\n)+", re.MULTILINE)


class _CMake(string.Template):
    delimiter = "@"


def library_files(
    library: str, kernels: Mapping[str, Exported], target: Target, backend: str
) -> dict[str, str]:
    """The text of each, by its name."""
    sources = {
        f"{name}.{_SUFFIXES[backend]}": kernel_file(name, exported, backend == "emulator")
        for name, exported in kernels.items()
    }
    common = header(_text("api.h"), {})
    files = {
        "CMakeLists.txt": _cmake(library, list(sources), target, backend),
        f"{library}.h": library_header(library, _text("api.h"), kernels),
        HOST_HEADER: f"{common}\n{_host_header(backend)}",
        "portable_gemm_common.cpp": f"{common}\n{_text('common.cpp')}\n",
    }
    if backend == "emulator":
        files["portable_gemm_emulator.cpp"] = f"{common}\n{_machine()}"
    if backend == "cuda":
        files["portable_gemm_nvcc.sh"] = _text("nvcc.sh") + "\n"
    title = f"Exported by portable_gemm {__version__} for {target.name}"
    title += ", to run on the CPU" * (backend == "emulator")
    return {
        name: f"{'#' if name.endswith(('.txt', '.sh')) else '//'} {title}.\n\n{text}"
        for name, text in (files | sources).items()
    }


def _text(name: str) -> str:
    return (PACKAGE / "export" / "host" / name).read_text(encoding="utf-8").strip()


def _within(namespace: str, code: str) -> str:
    """Includes must stay outside, in their places, since a condition may guard them."""
    start, end = f"namespace {namespace} {{\n", f"}}  // namespace {namespace}\n"
    return f"{start}\n{_INCLUDES.sub(lambda x: end + x[0] + start, code)}\n\n{end}"


def _host_header(backend: str) -> str:
    """No kernel's file shares any of it, so libraries for different backends link together too."""
    names = "values", backend, "checks", "arguments", "steps", "calls"
    code = "\n\n".join(_text(f"{name}.h") for name in names)
    includes = "".join([*(f"#include <{name}>\n" for name in _STANDARD), *_INCLUDES.findall(code)])
    calls = f"\n{_text('emulator_calls.h')}\n" * (backend == "emulator")
    return f"{includes}{calls}\nnamespace {{\n{_within('host', _INCLUDES.sub('', code))}}}\n"


def _machine() -> str:
    own = machine_source(), _text("emulator_calls.h"), _text("emulator_calls.cpp")
    return _within("portable_gemm_emulator", "\n\n".join(own))


def _cmake(library: str, sources: list[str], target: Target, backend: str) -> str:
    values = {"library": library, "kernels": "\n  ".join(sources)}
    values |= {"architecture": target.architecture}
    values |= {"capability": target.architecture.removeprefix("sm_")}
    own = _CMake(_text(f"{backend}.cmake")).substitute(values)
    return _CMake(_text("project.cmake")).substitute(values, backend=own) + "\n"


def write_files(folder: Path, files: Mapping[str, str], overwrites: bool) -> None:
    """A file that already has its content is left alone, so that it is not compiled again."""
    contents = {folder / name: text.encode() for name, text in files.items()}
    require_writable(*contents)
    changes = {path: content for path, content in contents.items() if not _holds(path, content)}
    present = sorted(filter(os.path.lexists, changes))
    if in_the_way := [path.name for path in present if not (overwrites and path.is_file())]:
        raise ArgumentError(
            f"{printable(str(folder))} holds other files named {printable(', '.join(in_the_way))}. "
            "Choose another folder, or pass --overwrite."
        )
    with contextlib.ExitStack() as undoing:
        for path, content in changes.items():
            if path in present:
                undoing.callback(write_output, path, path.read_bytes())
            else:
                undoing.callback(path.unlink, missing_ok=True)
            write_output(path, content)
        undoing.pop_all()


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
