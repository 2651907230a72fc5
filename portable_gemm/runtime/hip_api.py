"""The few HIP calls that the runtime makes, through hip-python or else through ctypes.

Each has the same ABI on ROCm and on DTK. That rules out `hipDeviceGetAttribute`, whose attributes
are numbered differently, and hip-python's device properties, whose symbol DTK may lack.
"""

import contextlib
import ctypes
import functools
import importlib
import os
import re
import struct
from collections.abc import Callable
from ctypes import c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from typing import Any

from portable_gemm.errors import BackendError, OutOfMemoryError
from portable_gemm.runtime.hip_toolkits import is_the_runtime, runtime_library
from portable_gemm.runtime.interface import Device, capture_hint

_OUT_OF_MEMORY = 2

# Name: (the type of the value that it gives through its first parameter, its other parameters).
_CALLS: dict[str, tuple[Any, list[Any]]] = {
    "hipGetDeviceCount": (c_int, []),
    "hipGetDevice": (c_int, []),
    "hipSetDevice": (None, [c_int]),
    "hipMalloc": (c_void_p, [c_size_t]),
    "hipFree": (None, [c_void_p]),
    "hipMemcpyHtoDAsync": (None, [c_void_p, c_void_p, c_size_t, c_void_p]),
    "hipMemcpyDtoHAsync": (None, [c_void_p, c_void_p, c_size_t, c_void_p]),
    "hipMemsetAsync": (None, [c_void_p, c_int, c_size_t, c_void_p]),
    "hipStreamSynchronize": (None, [c_void_p]),
    "hipStreamWaitEvent": (None, [c_void_p, c_void_p, c_uint]),
    "hipModuleLoadData": (c_void_p, [c_char_p]),
    "hipModuleGetFunction": (c_void_p, [c_void_p, c_char_p]),
    "hipModuleLaunchKernel": (None, [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p]),
    "hipEventCreate": (c_void_p, []),
    "hipEventRecord": (None, [c_void_p, c_void_p]),
    "hipEventSynchronize": (None, [c_void_p]),
    "hipEventElapsedTime": (c_float, [c_void_p, c_void_p]),
    "hipEventDestroy": (None, [c_void_p]),
}


class HipApi:
    def __init__(self) -> None:
        self._library = runtime_library()
        self._library.hipGetErrorString.restype = c_char_p
        module, self.binding = _hip_python()
        self._calls = {
            name: getattr(module, name) if module else _through_ctypes(self._library, name)
            for name in _CALLS
        }

    def __call__(self, name: str, *arguments: Any) -> Any:
        """The value that the call gives, if it gives one; handles and addresses are integers."""
        status, *value = self._calls[name](*arguments)
        self._check(name, int(status))
        if not value:
            return None
        return value[0] if isinstance(value[0], float) else int(value[0])

    def _check(self, name: str, status: int) -> None:
        if not status:
            return
        self._library.hipGetLastError()  # Or PyTorch would report this error as its own.
        text = (self._library.hipGetErrorString(status) or b"").decode(errors="replace")
        error = OutOfMemoryError if status == _OUT_OF_MEMORY else BackendError
        raise error(f"{name} failed with HIP error {status}: {text}{capture_hint(status)}")

    def device(self, index: int) -> Device:
        # The name with no suffix fills the old 792-byte struct. The buffer allows for a longer one.
        properties = ctypes.create_string_buffer(8192)
        status = self._library.hipGetDeviceProperties(properties, index)
        self._check("hipGetDeviceProperties", status)
        return read_properties(index, properties.raw)


def read_properties(index: int, raw: bytes) -> Device:
    pattern = re.compile(rb"gfx[0-9a-f]{3,4}")
    architecture = pattern.match(raw, 396) or pattern.search(raw, 256) or pattern.search(raw)
    name = raw[:256].partition(b"\0")[0].decode(errors="replace")
    shared_memory, wave_size = struct.unpack_from("<Q4xi", raw, 264)
    processors, l2_bytes = struct.unpack_from("<ii", raw, 336)
    if not architecture or wave_size not in (32, 64) or not 0 < shared_memory <= 1 << 20:
        raise BackendError(
            f"this HIP runtime describes {name!r} in a form that is not understood; please report "
            "it, with the output of `portable-gemm doctor --json`"
        )
    found, processors = architecture[0].decode(), max(processors, 1)
    return Device(name or found, index, found, processors, shared_memory, wave_size, l2_bytes)


def _through_ctypes(library: ctypes.CDLL, name: str) -> Callable[..., tuple[Any, ...]]:
    """The call in hip-python's style: it returns its status, and then its value."""
    gives, takes = _CALLS[name]
    function = getattr(library, name)
    function.argtypes = [c_void_p, *takes] if gives else takes

    def call(*arguments: Any) -> tuple[Any, ...]:
        if not gives:
            return (function(*arguments),)
        value = gives()
        return function(ctypes.byref(value), *arguments), value.value

    return call


def _hip_python() -> tuple[Any, str]:
    """hip-python's module if it can be used, and a note that says which binding is in use."""
    try:
        package = importlib.import_module("hip")
        module, name = package.hip, "libamdhip64.so"
        with contextlib.suppress(ImportError):  # From version 10 on, it has a search of its own.
            paths = importlib.import_module("rocm.bindings.util.paths")
            name = os.fsdecode(paths.get_library_path("amdhip64"))
        if not is_the_runtime(name):
            return None, "ctypes (hip-python would not load the runtime that is in use)"
        module.hipGetDeviceCount()  # It loads the runtime only now.
        version = importlib.import_module("importlib.metadata").version("hip-python")
    except ModuleNotFoundError:
        return None, "ctypes (hip-python is not installed)"
    except Exception as error:  # It is built against AMD's runtime, and may fail in any way on DTK.
        return None, f"ctypes (hip-python does not work: {error})"
    return module, f"hip-python {version}"


@functools.cache
def hip_api() -> HipApi:
    return HipApi()
