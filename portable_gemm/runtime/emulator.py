"""Builds a kernel's real source with the host's C++ compiler, and runs it on the CPU."""

import ctypes
import functools
import os
import platform
import re
import shlex
import shutil
import struct
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.target import Target, find_target
from portable_gemm.errors import BackendError, OutOfMemoryError
from portable_gemm.lowering.source import ENTRY, Program
from portable_gemm.resources import PACKAGE
from portable_gemm.runtime.compiler import CommandCompiler, find_binary, load_library
from portable_gemm.runtime.interface import (
    Buffer,
    Device,
    Fill,
    Regions,
    Runtime,
    Start,
    Sweep,
    TensorLayout,
)
from portable_gemm.runtime.once import Once

DEFAULT_TARGET = "gfx928"
_DEVICE_FILES = {
    "cuda": ("device_cuda",),
    "hip": ("device_vectors", "device_hip", "device_amd", "device_mmac"),
}
_DEFINES_A_BUILTIN = re.compile(r"^(?:PG_\w+\(|inline \w+ )(__builtin_\w+)", re.MULTILINE)
_NAMES_FP8 = re.compile(r"__builtin_\w+_(fp|bf)8")
_TENSOR_MAP = struct.Struct("<5q5qii9h14x")  # What follows the address.


@dataclass
class Watch:
    """How launches run inside `watching`, and what they counted in their main loops."""

    reverse_waves: bool = False
    count_conflicts: bool = False
    check_fences: bool = False  # Between blocks. It keeps a record of every write.
    main_loop_accesses: int = 0
    bank_conflicts: int = 0


_watch: ContextVar[Watch | None] = ContextVar("watch", default=None)


@contextmanager
def watching(
    *, reverse_waves: bool = False, count_conflicts: bool = False, check_fences: bool = False
) -> Iterator[Watch]:
    watch = Watch(reverse_waves, count_conflicts, check_fences)
    token = _watch.set(watch)
    try:
        yield watch
    finally:
        _watch.reset(token)


class Launch(ctypes.Structure):
    """As emulator_source/machine.h declares it."""

    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("arguments", ctypes.c_char_p),
        ("regions", ctypes.c_char_p),
        ("region_count", ctypes.c_int64),
        ("blocks", ctypes.c_int64),
        ("cluster_blocks", ctypes.c_int64),
        ("threads", ctypes.c_int64),
        ("wave_size", ctypes.c_int64),
        ("shared_bytes", ctypes.c_int64),
        ("overlaps_earlier_kernels", ctypes.c_int64),
        ("reverse_waves", ctypes.c_int64),
        ("count_conflicts", ctypes.c_int64),
        ("check_fences", ctypes.c_int64),
        ("main_loop_accesses", ctypes.c_int64),
        ("bank_conflicts", ctypes.c_int64),
        ("error", ctypes.c_char * 256),
    )


class HostCompiler(CommandCompiler):
    def flags(self, architecture: str) -> list[str]:
        # Kernels spend their time in the machine's collectives, and there are many to compile.
        level = "-O2" if architecture.startswith("machine") else "-O1"
        flags = ["-std=c++17", level, "-w", "-fPIC", "-shared", "-pipe", "-fno-strict-aliasing"]
        if sys.platform == "darwin":
            flags += ["-undefined", "dynamic_lookup", "-D_XOPEN_SOURCE=700", "-D_DARWIN_C_SOURCE"]
        return flags


def host_compiler() -> HostCompiler:
    return _host_compiler(os.environ.get("CXX", ""))


@functools.cache
def _host_compiler(chosen: str) -> HostCompiler:
    commands = [shlex.split(chosen)] if chosen.strip() else [["g++"], ["clang++"], ["c++"]]
    for command in commands:
        if shutil.which(command[0]):
            return HostCompiler(command)
    tried = f"CXX is {chosen!r}, which was not found" if chosen else "none was found"
    raise BackendError(
        f"the emulator needs a C++17 compiler, and {tried}. Install g++ or clang++ "
        "(on Debian or Ubuntu: apt install g++), or name one in CXX."
    )


def emulator_text(*names: str) -> str:
    """Each builtin that the files define gets a macro that says so, for PG_HAS_BUILTIN."""
    folder = PACKAGE / "runtime" / "emulator_source"
    text = "\n".join((folder / f"{name}.h").read_text(encoding="utf-8") for name in names)
    return _DEFINES_A_BUILTIN.sub(r"#define PG_HAS\1 1\n\g<0>", text)


def machine_source() -> str:
    core = emulator_text("calls", "fibers", "machine", "fences", "memory")
    return f"{core}\n{emulator_text('numbers', 'instructions', 'wmma', 'hopper')}"


@functools.cache
def kernel_prelude(language: str) -> str:
    return emulator_text("calls", "device", *_DEVICE_FILES[language])


_machine: Once[None, ctypes.CDLL] = Once()


def machine() -> ctypes.CDLL:
    """The library that runs kernels. It is loaded globally, so that their calls find it."""

    def build() -> ctypes.CDLL:
        binary = find_binary(host_compiler, machine_source(), f"machine on {platform.machine()}")
        return load_library(binary, ctypes.RTLD_GLOBAL)

    return _machine.get(None, build)


def fp8_prelude(architecture: str) -> str:
    e4m3 = "e4m3fnuz" if architecture.startswith("gfx94") else "e4m3"
    return f'\n#define PG_E4M3 "{e4m3}"\n{emulator_text("device_fp8")}'


class _Library:
    """A kernel's code, which is unloaded when nothing holds it any more."""

    def __init__(self, binary: bytes) -> None:
        machine()
        library = load_library(binary)
        self.entry = ctypes.cast(library.pg_emu_entry, ctypes.c_void_p).value
        handle = ctypes.c_void_p(library._handle)  # Despite its name, ctypes documents it.
        # At exit, another thread may still be running the kernel.
        weakref.finalize(self, ctypes.CDLL(None).dlclose, handle).atexit = False


# Each takes five of the 65,530 mappings that Linux allows a process, and no graph can need it here.
_library_for = functools.lru_cache(maxsize=256)(_Library)


class _Function(NamedTuple):
    binary: bytes
    program: Program


class EmulatorRuntime(Runtime):
    backend = "emulator"
    is_emulated = True
    # So few processors make a resident block walk several tiles even in a small problem.
    device = Device("EMULATED on the CPU", 0, "", processors=4, shared_memory=0, wave_size=0)

    def adapt(self, target: Target | None) -> Target:
        return target or find_target(DEFAULT_TARGET)

    def compiler(self, target: Target) -> HostCompiler:
        return host_compiler()

    def compile(self, program: Program) -> bytes:
        """Its source gets what it needs to build for the host, and an entry point in C."""
        prelude = kernel_prelude(program.target.language)
        _, _, body = program.source.partition("\n\n")  # Like targets differ only in the title.
        if _NAMES_FP8.search(body):
            prelude += fp8_prelude(program.target.architecture)
        source = f"{prelude}\n{body}\nPG_EMU_ENTRY(pg::{ENTRY})\n"
        return find_binary(host_compiler, source, f"kernel on {platform.machine()}")

    def load(self, binary: bytes, program: Program) -> _Function:
        _library_for(binary)  # So that a failure to load comes before any launch.
        return _Function(binary, program)

    def launcher(self, function: Any, blocks: int, arguments: Fill, regions: Regions) -> Start:
        return lambda call, _: self._launch(function, blocks, arguments(call), regions(call))

    def _launch(self, function: _Function, blocks: int, arguments: bytes, reach: Any) -> None:
        library, program = _library_for(function.binary), function.program
        regions = [struct.pack("<3Q", *each) for each in reach]
        if not 0 < blocks <= program.target.max_blocks:
            raise BackendError(f"{program.target.name} cannot launch {blocks:,} blocks")
        watch = _watch.get() or Watch()
        launch = Launch(
            *(library.entry, arguments, b"".join(regions), len(regions), blocks),
            *(program.cluster_blocks, program.threads, program.target.wave_size),
            program.shared_bytes,
            "dependent_launch" in program.target.features,
            *(watch.reverse_waves, watch.count_conflicts, watch.check_fences),
        )
        machine().pg_emu_launch(ctypes.byref(launch))
        watch.main_loop_accesses += launch.main_loop_accesses
        watch.bank_conflicts += launch.bank_conflicts
        if launch.error:
            raise BackendError(f"the emulator stopped a kernel: {launch.error.decode()}")

    def tensor_map(self, pointer: int, layout: TensorLayout) -> bytes:
        """Refuses what the driver would."""
        if (
            any(value % VECTOR_BYTES for value in (pointer, *layout.strides[1:]))
            or not all(0 < stride < 2**40 for stride in layout.strides)
            or not all(0 < extent <= 2**32 for extent in layout.extents)
            or not 0 < layout.box_rows <= 256
            or not all(_is_encodable(x, len(layout.sweeps)) for x in layout.sweeps)
        ):
            raise BackendError(f"no tensor map can describe {layout} at {pointer:#x}")
        extents, strides = ((*each, 0)[:5] for each in layout[:2])
        sweeps = [*(n for each in layout.sweeps for n in each), *[0] * 9][:9]
        return _TENSOR_MAP.pack(*extents, *strides, *layout[2:4], *sweeps)

    def allocate(self, size: int) -> Buffer:
        try:
            memory = np.full(size, 0xFF, np.uint8)  # NaN, so that reading it unwritten shows.
        except (MemoryError, ValueError):
            raise OutOfMemoryError(f"out of memory: cannot allocate {size:,} bytes") from None
        return Buffer(memory.ctypes.data, memory)

    def upload(self, pointer: int, source: np.ndarray[Any, Any], stream: int) -> None:
        ctypes.memmove(pointer, source.ctypes.data, source.nbytes)

    def download(self, target: np.ndarray[Any, Any], pointer: int, stream: int) -> None:
        ctypes.memmove(target.ctypes.data, pointer, target.nbytes)

    def send(self, pointer: int, content: bytes, stream: int) -> None:
        ctypes.memmove(pointer, content, len(content))

    def clear(self, pointer: int, size: int, stream: int) -> None:
        ctypes.memset(pointer, 0, size)

    def record_event(self, stream: int) -> float:
        return time.perf_counter()

    def seconds_between(self, start: Any, end: Any) -> float:
        return float(end - start)


def _is_encodable(sweep: Sweep, axes: int) -> bool:
    corners = range(-128, 128) if axes == 2 else range(-16, 16)
    return sweep.lower in corners and sweep.upper in corners and 1 <= sweep.step <= 8
