"""What every compiler has in common: a cache in front, and a log when it fails."""

import ctypes
import os
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from portable_gemm.errors import BackendError, CompileError, NoCompilerError
from portable_gemm.runtime.cache import by_alias, cached

_LOG_LIMIT = 6000


class Compiled(NamedTuple):
    binary: bytes
    log: str


class Resources(NamedTuple):
    """What one thread of a compiled kernel uses."""

    registers: int
    spilled_bytes: int
    stack_bytes: int


class Compiler(ABC):
    name: str
    version: str

    @property
    def title(self) -> str:
        """Its name and version, on one line."""
        version = self.version.partition("\n")[0]
        return version if version.startswith(self.name) else f"{self.name}: {version}"

    @abstractmethod
    def flags(self, architecture: str) -> list[str]: ...

    @abstractmethod
    def run(self, source: str, flags: Sequence[str]) -> Compiled:
        """Compile, without the cache."""

    def resources(self, compiled: Compiled) -> Resources:
        raise NotImplementedError(f"{self.name} does not compile for a GPU")

    def binary(self, source: str, architecture: str) -> bytes:
        flags = self.flags(architecture)
        key = [self.name, self.version, architecture, *flags, source]
        return cached(key, lambda: self.run(source, flags).binary, (architecture, source))

    def failure(self, how: str, log: str) -> CompileError:
        shown = log.strip()[:_LOG_LIMIT] or "(it printed nothing)"
        return CompileError(f"{self.name} {how} while compiling a kernel. Its log:\n{shown}")


def find_binary(find_compiler: Callable[[], Compiler], source: str, architecture: str) -> bytes:
    """On a machine with no compiler, what any compiler has left in the cache will do."""
    try:
        compiler = find_compiler()
    except BackendError as error:
        if binary := by_alias((architecture, source)):
            return binary
        raise NoCompilerError(str(error)) from None
    return compiler.binary(source, architecture)


@contextmanager
def temporary_folder() -> Iterator[str]:
    try:
        with tempfile.TemporaryDirectory(prefix="portable_gemm_") as folder:
            yield folder
    except OSError as error:
        raise BackendError(
            f"cannot use the temporary folder for a kernel: {error}. Set TMPDIR to a folder that "
            "has room, can be written, and allows code to run."
        ) from None


def load_library(binary: bytes, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    """Loads the very bytes that were checked, not a path that might since have changed."""
    with temporary_folder() as folder:
        (path := Path(folder, "kernel.so")).write_bytes(binary)
        path.chmod(0o700)
        try:
            return ctypes.CDLL(str(path), mode)
        except OSError as error:
            if not os.access(path, os.X_OK):  # The folder is mounted noexec, so it is to blame.
                raise
            raise BackendError(f"a compiled library does not load: {error}") from None


class CommandCompiler(Compiler):
    """A compiler in a process of its own, so that its crash is only an error here."""

    source_name = "kernel.cpp"

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> None:
        self.command = list(command)
        self.environment = environment
        self.name = " ".join(command)
        self.version = self._execute(["--version"]).stdout.strip()

    def run(self, source: str, flags: Sequence[str]) -> Compiled:
        with temporary_folder() as folder:
            source_path, output = Path(folder, self.source_name), Path(folder, "kernel.out")
            source_path.write_text(source, encoding="utf-8")
            answer = self._execute([*flags, str(source_path), "-o", str(output)])
            if answer.returncode < 0:
                cause = signal.strsignal(-answer.returncode)
                raise self.failure(f"crashed ({cause})", answer.stdout)
            if answer.returncode or not output.exists():
                raise self.failure(f"failed (exit status {answer.returncode})", answer.stdout)
            return Compiled(output.read_bytes(), answer.stdout)

    def _execute(self, arguments: Sequence[str]) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [*self.command, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=self.environment,
                text=True,
                errors="replace",
                check=False,
            )
        except OSError as error:
            raise BackendError(f"cannot run the compiler {self.name}: {error.strerror}") from None
