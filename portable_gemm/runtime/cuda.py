"""NVIDIA GPUs: CuPy for memory and streams, and the driver's own calls for all that is hot."""

import ctypes
import functools
import importlib.util
import operator
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.description.schedule import LINE_BYTES
from portable_gemm.description.signature import Binding
from portable_gemm.description.target import Target, builtin_target, builtin_targets, find_target
from portable_gemm.errors import BackendError, OutOfMemoryError
from portable_gemm.lowering.source import ENTRY, Program
from portable_gemm.runtime.interface import (
    Buffer,
    Device,
    Fill,
    Regions,
    Runtime,
    Start,
    Sweep,
    TensorLayout,
    capture_hint,
)
from portable_gemm.runtime.nvrtc import INSTALL_HINT, Nvrtc, capability_of, nvrtc

_UNSTAGED_BYTES = 32 << 10  # The driver may wait for the stream before a larger copy from the host.
# CUlaunchConfig is the sizes, the stream, and a list of attributes.
_LAUNCH_SIZES = struct.Struct("<7I4x")
_LAUNCH_ATTRIBUTES = struct.Struct("<QI4x")
_DEPENDENT_LAUNCH = (ctypes.c_uint64 * 9)(6, 1)  # PROGRAMMATIC_STREAM_SERIALIZATION, allowed.
_TENSOR_MAP = struct.Struct("<2Q112s")
_TENSOR_MAP_ALIGNMENT = 64  # The driver asks for it, and the bindings' own map does not have it.
_TensorMapRoom = ctypes.c_char * (_TENSOR_MAP.size + _TENSOR_MAP_ALIGNMENT)
_RELAXED_CAPTURE = 2  # CU_STREAM_CAPTURE_MODE_RELAXED.
_NO_DESTRUCTOR_SYNC = _MOVE_REFERENCE = 1  # Flags for a graph's user object.
_NO_DEVICE = 100
_STUB_LIBRARY = 34  # The toolkit's stand-in for the driver, which is there only to link against.


def has_kernel_driver() -> bool:
    """Hygon's DTK ships look-alike CUDA libraries, so a library alone proves no NVIDIA card."""
    return any(map(os.path.exists, ("/dev/nvidiactl", "/proc/driver/nvidia", "/dev/dxg")))


def count_devices() -> tuple[int, str]:
    """How many GPUs the driver sees and, if none, why. This needs no extra."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0, "NVIDIA's driver (libcuda.so.1) is not installed"
    count = ctypes.c_int()
    status = library.cuInit(0) or library.cuDeviceGetCount(byref(count))
    if status in (0, _NO_DEVICE, _STUB_LIBRARY):
        return count.value, "NVIDIA's driver sees no GPU"
    raise BackendError(
        f"NVIDIA's driver is installed but does not start (CUDA error {status}). If this process "
        "was forked after its parent used CUDA, start it with the 'spawn' method; otherwise see "
        "what nvidia-smi says. To run without a GPU, set PORTABLE_GEMM_BACKEND=emulator."
    )


@functools.cache
def _driver() -> Any:
    count, reason = count_devices()
    if not count:
        raise BackendError(
            f"the cuda backend needs an NVIDIA GPU, and {reason}. Install the driver, then "
            f"{INSTALL_HINT}. To run without a GPU, set PORTABLE_GEMM_BACKEND=emulator."
        )
    try:
        from cuda.bindings import driver
    except ImportError:
        raise BackendError(
            f"there is an NVIDIA GPU, but no cuda-bindings; {INSTALL_HINT}"
        ) from None
    if importlib.util.find_spec("cupy") is None:
        raise BackendError(f"there is an NVIDIA GPU, but no CuPy; {INSTALL_HINT}")
    return driver


def _checked(answer: tuple[Any, ...]) -> Any:
    """The value that a driver call gave, if it succeeded."""
    status = answer[0]
    if status == _driver().CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemoryError("the GPU is out of memory")
    if status:
        raise BackendError(f"the CUDA driver reported {status.name}{capture_hint(int(status))}")
    return answer[1] if len(answer) > 1 else None


@functools.lru_cache(maxsize=1024)
def _map_settings(
    strides: tuple[int, ...],
    box_rows: int,
    rounds_to_tf32: bool,
    is_streamed: bool,
    sweeps: tuple[Sweep, ...],
) -> tuple[Any, ...]:
    """The data type for the function that encodes a map, and its arguments after the extents."""

    def constant(enumeration: str, name: str) -> int:
        return int(
            getattr(getattr(_driver(), f"CUtensorMap{enumeration}"), f"CU_TENSOR_MAP_{name}")
        )

    data_type = "TFLOAT32" if rounds_to_tf32 else f"UINT{8 * strides[0]}"
    lower, upper, steps = zip(*sweeps, strict=True) if sweeps else ((), (), (1, 1))
    line = LINE_BYTES // strides[0]
    box = [_array("i", lower), _array("i", upper), line, box_rows]
    return (
        constant("DataType", f"DATA_TYPE_{data_type}"),
        _array("Q", strides[1:]),
        *(box if sweeps else [_array("I", (line, box_rows, 1, 1))]),
        _array("I", (1, *steps, 1)),
        constant("Interleave", "INTERLEAVE_NONE"),
        constant("Swizzle", "SWIZZLE_128B"),
        constant("L2promotion", f"L2_PROMOTION_L2_{256 if is_streamed else 128}B"),
        constant("FloatOOBfill", "FLOAT_OOB_FILL_NONE"),
    )


def _array(code: str, values: tuple[int, ...]) -> bytes:
    return struct.pack(f"<{len(values)}{code}", *values)


def current_device() -> int:
    status, device = _driver().cuCtxGetDevice()
    return 0 if status else int(device)  # A fresh thread has no context, and CUDA gives it 0.


class _Function(NamedTuple):
    handle: ctypes.c_void_p
    program: Program
    most_blocks: int


class CudaRuntime(Runtime):
    backend = "cuda"

    def __init__(self, index: int) -> None:
        super().__init__()
        self._api = api = _driver()
        handle = _checked(api.cuDeviceGet(index))

        def attribute(name: str) -> int:
            code = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_checked(api.cuDeviceGetAttribute(code, handle)))

        major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        self.device = Device(
            name=_checked(api.cuDeviceGetName(256, handle)).partition(b"\0")[0].decode(),
            index=index,
            architecture=f"sm_{major}{minor}",
            processors=attribute("MULTIPROCESSOR_COUNT"),
            shared_memory=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            wave_size=attribute("WARP_SIZE"),
            l2_bytes=attribute("L2_CACHE_SIZE"),
        )
        self._context = _checked(api.cuDevicePrimaryCtxRetain(handle))
        self._library = ctypes.CDLL("libcuda.so.1")
        self._launch = self._library.cuLaunchKernelEx  # Quicker than the bindings.
        self._context_address = int(self._context)
        self._driver_version = int(_checked(api.cuDriverGetVersion()))

    def _call(self, function: Any, *arguments: Any) -> Any:
        """A driver call in this device's context, whichever one the thread has."""
        api = self._api
        if int(api.cuCtxGetCurrent()[1]) == self._context_address:
            return _checked(function(*arguments))
        _checked(api.cuCtxPushCurrent(self._context))
        try:
            return _checked(function(*arguments))
        finally:
            api.cuCtxPopCurrent()

    def _call_library(self, function: Any, *arguments: Any) -> None:
        """Likewise, for a function of the library itself, which gives a bare status."""
        self._call(lambda: (self._api.CUresult(function(*arguments)),))

    def adapt(self, target: Target | None) -> Target:
        return adapt_target(target, self.device)

    def compiler(self, target: Target) -> Nvrtc:
        return nvrtc(self._architecture_for(target), self._driver_version)

    def driver_version(self) -> str:
        return str(self._driver_version)

    def _architecture_for(self, target: Target) -> str:
        wanted = target.architecture
        return wanted if _is_exclusive(wanted) else self.device.architecture

    def load(self, binary: bytes, program: Program) -> _Function:
        api = self._api
        module = self._call(api.cuModuleLoadData, binary)
        handle = self._call(api.cuModuleGetFunction, module, ENTRY.encode())
        limit = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._call(api.cuFuncSetAttribute, handle, limit, program.shared_bytes)
        return _Function(ctypes.c_void_p(int(handle)), program, self._most_blocks(handle, program))

    def _most_blocks(self, handle: Any, program: Program) -> int:
        """Clusters stay resident and share the work, so none should wait for another to end.

        Not every processor can join a large one, and chips of one model differ in that.
        """
        if program.cluster_blocks == 1:
            return program.target.max_blocks
        setup = self._api.CUlaunchConfig()
        setup.gridDimX, setup.blockDimX = program.cluster_blocks, program.threads
        setup.gridDimY = setup.gridDimZ = setup.blockDimY = setup.blockDimZ = 1
        setup.sharedMemBytes = program.shared_bytes
        clusters = self._call(self._api.cuOccupancyMaxActiveClusters, handle, setup)
        return max(1, int(clusters)) * program.cluster_blocks

    def launcher(self, function: Any, blocks: int, arguments: Fill, regions: Regions) -> Start:
        handle, program, most_blocks = function
        grid = min(blocks, most_blocks), 1, 1
        sizes = _LAUNCH_SIZES.pack(*grid, program.threads, 1, 1, program.shared_bytes)
        is_dependent = "dependent_launch" in program.target.features
        ending = _LAUNCH_ATTRIBUTES.pack(ctypes.addressof(_DEPENDENT_LAUNCH), is_dependent)
        launch, on_default_stream = self._launch, sizes + bytes(8) + ending

        def start(binding: Binding, stream: int) -> None:
            setup = sizes + stream.to_bytes(8, "little") + ending if stream else on_default_stream
            parameters = byref(c_char_p(arguments(binding)))  # A list of one pointer.
            # Asking for the thread's context first would cost a quarter of a launch.
            if launch(setup, handle, parameters, None):
                self._call_library(launch, setup, handle, parameters, None)

        return start

    def tensor_map(self, pointer: int, layout: TensorLayout) -> bytes:
        room = _TensorMapRoom()
        start = -ctypes.addressof(room) % _TENSOR_MAP_ALIGNMENT
        data_type, *settings = _map_settings(*layout[1:])
        sizes = len(layout.extents), ctypes.c_void_p(pointer), _array("Q", layout.extents)
        arguments = byref(room, start), data_type, *sizes, *settings
        library = self._library
        encode = (
            library.cuTensorMapEncodeIm2col if layout.sweeps else library.cuTensorMapEncodeTiled
        )
        if encode(*arguments):  # The thread may have no context.
            self._call_library(encode, *arguments)
        address, second_word, rest = _TENSOR_MAP.unpack_from(room, start)
        if address != pointer:  # The format is not documented.
            raise BackendError("this driver's tensor maps do not start with their address")
        # As CUTLASS does: drivers up to 13.1 set bit 21 of the second word wrongly for tensors
        # under 128 KiB.
        span = sum(map(operator.mul, layout.extents, layout.strides)) - sum(layout.strides[1:])
        if span < 128 << 10 and self._driver_version <= 13010:
            second_word &= ~(1 << 21)
        return _TENSOR_MAP.pack(address, second_word, rest)[8:]

    def allocate(self, size: int) -> Buffer:
        cupy = _cupy()
        try:
            with cupy.cuda.Device(self.device.index):
                memory = cupy.cuda.alloc(size)
        except (MemoryError, OverflowError):
            raise self.out_of_memory(size) from None
        return Buffer(memory.ptr, memory)

    def upload(self, pointer: int, source: np.ndarray[Any, Any], stream: int) -> None:
        self._call(self._api.cuMemcpyHtoDAsync, pointer, source.ctypes.data, source.nbytes, stream)
        self._call(self._api.cuStreamSynchronize, stream)

    def download(self, target: np.ndarray[Any, Any], pointer: int, stream: int) -> None:
        self._call(self._api.cuMemcpyDtoHAsync, target.ctypes.data, pointer, target.nbytes, stream)
        self._call(self._api.cuStreamSynchronize, stream)

    def send(self, pointer: int, content: bytes, stream: int) -> None:
        source = np.frombuffer(content, np.uint8).ctypes.data
        if self._call(self._api.cuStreamIsCapturing, stream):
            source = self._kept_by_graph(content, stream)
        for start in range(0, len(content), _UNSTAGED_BYTES):
            size = min(_UNSTAGED_BYTES, len(content) - start)
            self._call(self._api.cuMemcpyHtoDAsync, pointer + start, source + start, size, stream)

    def _kept_by_graph(self, content: bytes, stream: int) -> int:
        """A captured copy reads its source on every replay, so the graph gets one to own."""
        libc, library = ctypes.CDLL(None), self._library
        libc.malloc.restype = ctypes.c_void_p
        if not (address := libc.malloc(ctypes.c_size_t(len(content)))):
            raise OutOfMemoryError(f"out of memory: cannot allocate {len(content):,} bytes")
        ctypes.memmove(address, content, len(content))
        graph, owner, status = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int()
        found = byref(status), None, byref(graph), None, None
        self._call_library(library.cuStreamGetCaptureInfo_v2, ctypes.c_void_p(stream), *found)
        owned = ctypes.c_void_p(address), libc.free, 1, _NO_DESTRUCTOR_SYNC
        self._call_library(library.cuUserObjectCreate, byref(owner), *owned)
        self._call_library(library.cuGraphRetainUserObject, graph, owner, 1, _MOVE_REFERENCE)
        return int(address)

    def clear(self, pointer: int, size: int, stream: int) -> None:
        self._call(self._api.cuMemsetD8Async, pointer, 0, size, stream)

    def current_stream(self) -> int:
        return int(_cupy().cuda.get_current_stream(self.device.index).ptr)

    @contextmanager
    def outside_capture(self) -> Iterator[int]:
        cupy = _cupy()
        # In the other modes, allocating or waiting on any stream would break a capture.
        relaxed = ctypes.c_int(_RELAXED_CAPTURE)
        exchange = self._library.cuThreadExchangeStreamCaptureMode
        self._call_library(exchange, byref(relaxed))
        try:
            with cupy.cuda.Device(self.device.index), cupy.cuda.Stream(non_blocking=True) as stream:
                yield int(stream.ptr)
        finally:
            exchange(byref(relaxed))

    def order_streams(self, first: int, second: int) -> None:
        event = self.record_event(first)
        self._call(self._api.cuStreamWaitEvent, second, event, 0)
        self._call(self._api.cuEventDestroy, event)

    def record_event(self, stream: int) -> Any:
        event = self._call(self._api.cuEventCreate, 0)
        self._call(self._api.cuEventRecord, event, stream)
        return event

    def seconds_between(self, start: Any, end: Any) -> float:
        self._call(self._api.cuEventSynchronize, end)
        milliseconds = self._call(self._api.cuEventElapsedTime, start, end)
        for event in (start, end):
            self._call(self._api.cuEventDestroy, event)
        return float(milliseconds) / 1e3


def _cupy() -> Any:
    """Imported late: it takes a second, and calls on PyTorch's tensors never need it."""
    try:
        import cupy
    except ImportError as error:
        raise BackendError(f"CuPy does not load ({error}); {INSTALL_HINT}") from None
    return cupy


def adapt_target(target: Target | None, device: Device) -> Target:
    """`target`, or else the card's own or the newest that it can run, within the card's limits."""
    usable = [t for t in map(find_target, builtin_targets()) if _runs_on(t, device)]
    newest = max(usable, key=lambda each: capability_of(each.architecture), default=target)
    own = builtin_target(device.architecture) or newest
    if not own:
        raise BackendError(f"{device.name} ({device.architecture}) is older than every target")
    if target and not _runs_on(target, device):
        raise device.cannot_run(target)
    is_older = target and capability_of(target.architecture) < capability_of(own.architecture)
    return device.within_limits(target or own, own if is_older else None)


def _is_exclusive(architecture: str) -> bool:
    """Whether its code runs on that one generation only, as sm_90a's does."""
    return architecture.endswith("a")


def _runs_on(target: Target, device: Device) -> bool:
    if target.language != "cuda":
        return False
    needed, present = capability_of(target.architecture), capability_of(device.architecture)
    return needed == present if _is_exclusive(target.architecture) else needed <= present
