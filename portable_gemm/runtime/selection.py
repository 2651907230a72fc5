"""Decides where a call runs: from `use`, the environment, and the GPUs that are there."""

import ctypes
import functools
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from portable_gemm.description.target import Target, find_target
from portable_gemm.description.values import parse_name
from portable_gemm.errors import ArgumentError
from portable_gemm.runtime import cuda, hip
from portable_gemm.runtime.compiler import Compiler
from portable_gemm.runtime.emulator import EmulatorRuntime
from portable_gemm.runtime.hip_compilers import hip_compiler
from portable_gemm.runtime.hip_toolkits import loaded_runtimes
from portable_gemm.runtime.interface import Runtime
from portable_gemm.runtime.nvrtc import nvrtc
from portable_gemm.runtime.once import Once

BACKEND_VARIABLE = "PORTABLE_GEMM_BACKEND"
TARGET_VARIABLE = "PORTABLE_GEMM_TARGET"
_BACKEND_BYTES, _TARGET_BYTES = BACKEND_VARIABLE.encode(), TARGET_VARIABLE.encode()
# Looking for an unset variable in os.environ costs a third of a launch. It keeps C's copy in step.
_getenv = ctypes.PyDLL(None)["getenv"]
_getenv.restype = ctypes.c_char_p
_BACKENDS = {"auto": (), "cuda": (), "hip": ("rocm", "dcu", "hygon"), "emulator": ()}


class Choice(NamedTuple):
    """What was asked for. No target means the device's own."""

    backend: str
    target: Target | None


class Location(NamedTuple):
    """Where a call runs."""

    runtime: Runtime
    target: Target

    def __str__(self) -> str:
        return f"{self.target.name}, {self.runtime.device.name}"


_overrides: ContextVar[tuple[str | None, Target | None]] = ContextVar("use", default=(None, None))
_runtimes: Once[tuple[str, int], Runtime] = Once()
_detected: Once[None, str] = Once()


@contextmanager
def use(backend: str | None = None, target: str | os.PathLike[str] | None = None) -> Iterator[None]:
    """Override `PORTABLE_GEMM_BACKEND` and `PORTABLE_GEMM_TARGET` in this thread.

    What is left out stays as it was.
    """
    outer_backend, outer_target = _overrides.get()
    inner_backend = outer_backend if backend is None else parse_name("backend", backend, _BACKENDS)
    inner_target = outer_target if target is None else find_target(target)
    token = _overrides.set((inner_backend, inner_target))
    try:
        yield
    finally:
        _overrides.reset(token)


def current_choice() -> Choice:
    backend, target = _overrides.get()
    return _choice(backend, target, _getenv(_BACKEND_BYTES), _getenv(_TARGET_BYTES))


@functools.lru_cache(maxsize=64)
def _choice(backend: str | None, target: Target | None, *_variables: bytes | None) -> Choice:
    if not backend:
        name = os.environ.get(BACKEND_VARIABLE, "").strip() or "auto"
        backend = parse_name(f"backend in {BACKEND_VARIABLE}", name, _BACKENDS)
    if not target and (name := os.environ.get(TARGET_VARIABLE, "").strip()):
        try:
            target = find_target(name)
        except ArgumentError as error:
            raise ArgumentError(f"{TARGET_VARIABLE}: {error}") from None
    return Choice(backend, target)


def for_hip_arrays(choice: Choice) -> Choice:
    if choice.backend == "cuda":
        raise ArgumentError("the arrays are on an AMD or Hygon GPU, but the backend is cuda")
    return choice._replace(backend="hip") if choice.backend == "auto" else choice


def locate(choice: Choice, device: int | None = None) -> Location:
    """Where to run. `device` is the GPU that holds the arrays, or None if the host does."""
    backend = _detected.get(None, _detect) if choice.backend == "auto" else choice.backend
    if device is None:
        device = _current_device(backend)
    elif backend == "emulator":
        raise ArgumentError(
            f"the arrays are on GPU {device}, and the emulator reaches only the host's memory; "
            "move them to the CPU, or choose the GPU's backend"
        )
    return _location(backend, device, choice.target)


@functools.lru_cache(maxsize=256)
def _location(backend: str, device: int, target: Target | None) -> Location:
    runtime = _runtimes.get((backend, device), lambda: _open(backend, device))
    return Location(runtime, runtime.adapt(target))


def vendor_compiler(target: Target) -> Compiler:
    return nvrtc(target.architecture) if target.language == "cuda" else hip_compiler(target)


def _current_device(backend: str) -> int:
    if backend == "emulator":
        return 0
    return cuda.current_device() if backend == "cuda" else hip.current_device()


def _open(backend: str, device: int) -> Runtime:
    if backend == "emulator":
        return EmulatorRuntime()
    return cuda.CudaRuntime(device) if backend == "cuda" else hip.HipRuntime(device)


def _detect() -> str:
    if cuda.has_kernel_driver() and cuda.count_devices()[0]:
        return "cuda"
    # A driver with no runtime means a GPU that lacks its software, and `hip` says what to install.
    if hip.count_devices()[0] or (os.path.exists(hip.KERNEL_DRIVER) and not loaded_runtimes()):
        return "hip"
    warnings.warn(
        "portable_gemm found no GPU, so kernels are EMULATED on the CPU, which is slow. "
        f"Set {BACKEND_VARIABLE}=emulator to choose that without this warning.",
        RuntimeWarning,
        stacklevel=1,
    )
    return "emulator"
