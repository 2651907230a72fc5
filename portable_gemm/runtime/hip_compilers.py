"""The compilers of HIP source, and the choice of one that knows a target."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from portable_gemm.description.target import Target
from portable_gemm.errors import BackendError, CompileError
from portable_gemm.lowering.source import lower_probe
from portable_gemm.runtime.compiler import CommandCompiler, Compiled, Resources
from portable_gemm.runtime.hip_toolkits import Toolkit, loaded_runtimes, toolkits
from portable_gemm.runtime.once import Once
from portable_gemm.runtime.target_faults import first_error

COMPILER_VARIABLE = "PORTABLE_GEMM_HIP_COMPILER"
# Where a toolkit keeps compilers, best first. On some DTK installs only dcc has Hygon's builtins.
_TOOLKIT_COMPILERS = ("dcc/bin/clang++", "bin/hipcc", "hip/bin/hipcc", "llvm/bin/clang++")


class HipCompiler(CommandCompiler):
    source_name = "kernel.hip"

    def flags(self, architecture: str) -> list[str]:
        return [f"--offload-arch={architecture}", "-O3", "-std=c++17"]

    def resources(self, compiled: Compiled) -> Resources:
        spilled_registers = _metadata_number(compiled.binary, ".vgpr_spill_count")
        stack = _metadata_number(compiled.binary, ".private_segment_fixed_size")
        registers = _metadata_number(compiled.binary, ".vgpr_count")
        return Resources(registers, 4 * spilled_registers, stack)


class Clang(HipCompiler):
    def __init__(self, command: Sequence[str], in_toolkit: bool = False) -> None:
        super().__init__(command)
        # A toolkit's compiler suits its runtime. Upstream's default format is too new for many.
        self._format = [] if in_toolkit else ["-mcode-object-version=5"]

    def flags(self, architecture: str) -> list[str]:
        device_only = ["-x", "hip", "--cuda-device-only", "--no-gpu-bundle-output"]
        bare = ["-nogpuinc", "-nogpulib", *self._format]
        return [*device_only, *bare, *super().flags(architecture)]


class Hipcc(HipCompiler):
    def flags(self, architecture: str) -> list[str]:
        return ["--genco", *super().flags(architecture)]


class Hiprtc(HipCompiler):
    def __init__(self, library: Path) -> None:
        script = Path(__file__).with_name("hiprtc_command.py")
        # It loads its helpers by name, and they lie beside it.
        folders = os.pathsep.join(filter(None, [str(library.parent), os.getenv("LD_LIBRARY_PATH")]))
        environment = os.environ | {"LD_LIBRARY_PATH": folders}
        super().__init__([sys.executable, "-I", "-S", str(script), str(library)], environment)
        self.name = "hipRTC"


def _metadata_number(binary: bytes, key: str) -> int:
    """A code object's notes are MessagePack, where a key is followed by its value."""
    at = binary.find(key.encode()) + len(key)
    if at < len(key):
        raise BackendError(f"the code object does not say its {key[1:]}")
    width = {0xCC: 1, 0xCD: 2, 0xCE: 4}.get(binary[at])
    return int.from_bytes(binary[at + 1 : at + 1 + width], "big") if width else binary[at]


def _for_command(command: Sequence[str]) -> HipCompiler:
    path = Path(shutil.which(command[0]) or command[0])
    if "hipcc" in path.name:
        return Hipcc(command)
    return Clang(command, any(toolkit.root in path.resolve().parents for toolkit in toolkits()))


def _hiprtc_libraries() -> list[Path]:
    folders = [path.parent for path in loaded_runtimes()]
    folders += [Path(each) for each in os.getenv("LD_LIBRARY_PATH", "").split(os.pathsep) if each]
    folders += [folder for toolkit in toolkits() for folder in toolkit.library_folders]
    return [path for folder in folders for path in sorted(folder.glob("libhiprtc.so*"))]


def _toolkit_compilers(of: list[Toolkit]) -> Iterator[HipCompiler]:
    paths = (toolkit.root / name for toolkit in of for name in _TOOLKIT_COMPILERS)
    return (_for_command([str(path)]) for path in paths if os.access(path, os.X_OK))


def candidates() -> Iterator[HipCompiler]:
    """Every compiler that there is, best first."""
    yield from _toolkit_compilers([toolkit for toolkit in toolkits() if toolkit.is_dtk])
    yield from map(Hiprtc, _hiprtc_libraries()[:1])
    yield from _toolkit_compilers([toolkit for toolkit in toolkits() if not toolkit.is_dtk])
    names = ["hipcc", *(f"clang-{version}" for version in range(30, 14, -1)), "clang"]
    yield from (_for_command([name]) for name in names if shutil.which(name))


_chosen: Once[tuple[str, Target], HipCompiler] = Once()


def hip_compiler(target: Target) -> HipCompiler:
    named = os.environ.get(COMPILER_VARIABLE, "").strip()
    return _chosen.get((named, target), lambda: _named(named) if named else _first_to_know(target))


def _named(text: str) -> HipCompiler:
    if text.lower() == "hiprtc":
        for library in _hiprtc_libraries():
            return Hiprtc(library)
        raise BackendError(f"{COMPILER_VARIABLE} asks for hipRTC, and no libhiprtc.so was found")
    try:
        command = [text] if shutil.which(text) else shlex.split(text)
    except ValueError:
        command = [text]
    if not shutil.which(command[0]):
        raise BackendError(f"{COMPILER_VARIABLE} is {text!r}, which is no program that can be run")
    return _for_command(command)


def _first_to_know(target: Target) -> HipCompiler:
    """Nothing but trying tells whether a compiler has an architecture and its builtins.

    A user's first row may itself be wrong. Then the architecture must do, and the row is blamed
    when it is used.
    """
    for row in [*target.instructions[:1], *[None] * bool(target.file)] or [None]:
        refusals = []
        for compiler in candidates():
            try:
                compiler.binary(lower_probe(target, row).source, target.architecture)
            except CompileError as error:
                refusals.append(f"\n  {compiler.name}: {first_error(error)}")
            else:
                return compiler
    named_by = f", which {target.file} names," * bool(target.file)
    raise BackendError(
        f"no compiler for {target.architecture}{named_by} was found. Hygon's targets need DTK's "
        "hipcc or dcc/bin/clang++; AMD's need ROCm, or clang with lld. Name the toolkit's folder "
        f"in ROCM_PATH, or the compiler in {COMPILER_VARIABLE}."
        + (f" These were tried:{''.join(refusals)}" if refusals else "")
    )
