"""Finds ROCm and Hygon's DTK, and loads the one HIP runtime that this process may have."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from portable_gemm.errors import BackendError

INSTALL_HINT = (
    "install ROCm, or on Hygon DTK (and source its env.sh); if it is not under /opt, name its "
    "folder in ROCM_PATH"
)
_ROOT_VARIABLES = ("ROCM_PATH", "DTKROOT", "DTK_HOME", "HIP_PATH", "ROCM_HOME")
_RUNTIME_NAMES = "libamdhip64.so", "libgalaxyhip.so.5", *(f"libamdhip64.so.{v}" for v in (7, 6, 5))
_RUNTIME_FILE = re.compile(r"/.*/lib(amdhip64|galaxyhip)[^/]*\.so[.\w-]*$")


class Toolkit(NamedTuple):
    root: Path

    @property
    def is_dtk(self) -> bool:
        # DTK's libamdhip64.so is a link to its own runtime, so that name says nothing.
        return (self.root / "dcc").is_dir() or any(self.root.glob("lib/libgalaxyhip*"))

    @property
    def library_folders(self) -> list[Path]:
        return [self.root / "lib", self.root / "hip" / "lib"]

    def __str__(self) -> str:
        return f"{'DTK' if self.is_dtk else 'ROCm'} in {self.root}"


def toolkits() -> list[Toolkit]:
    """The named ones first, then the one that the loaded runtime came from, then those in /opt."""
    roots = [Path(os.environ[name]) for name in _ROOT_VARIABLES if os.environ.get(name)]
    roots += [path.parent.parent for path in loaded_runtimes()]
    for name in ("dtk", "rocm"):
        roots += [Path("/opt", name), *sorted(Path("/opt").glob(f"{name}-*"), reverse=True)]
    return [Toolkit(root) for root in dict.fromkeys(r.resolve() for r in roots if os.path.isdir(r))]


def loaded_runtimes() -> list[Path]:
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        found = (_RUNTIME_FILE.search(line.rstrip()) for line in maps)
        return list(dict.fromkeys(Path(match[0]) for match in found if match))
    return []


def _runtime_candidates() -> Iterator[str]:
    # A second copy of the runtime crashes the process, so PyTorch's comes first, loaded or not.
    yield from map(str, loaded_runtimes())
    with contextlib.suppress(ValueError):
        torch = importlib.util.find_spec("torch")
        if torch and torch.origin:
            yield from map(str, Path(torch.origin).parent.glob("lib/libamdhip64.so*"))
    yield from _RUNTIME_NAMES
    for toolkit in toolkits():
        paths = (folder / name for folder in toolkit.library_folders for name in _RUNTIME_NAMES)
        yield from (str(path) for path in paths if path.exists())


@functools.cache
def runtime_library() -> ctypes.CDLL:
    problem = "no HIP runtime (libamdhip64.so) was found"
    for name in _runtime_candidates():
        try:
            return ctypes.CDLL(name, os.RTLD_NODELETE)  # DTK's crashes if it is ever unloaded.
        except OSError as error:
            if not str(error).startswith(f"{name}: cannot open shared object file"):
                problem = f"the HIP runtime {name} does not load ({error})"
    raise BackendError(f"{problem}; {INSTALL_HINT}")


def is_the_runtime(name: str) -> bool:
    """Whether loading `name` would give the runtime that is in use, and not a second one."""
    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD)._handle == runtime_library()._handle
    except OSError:
        return False
