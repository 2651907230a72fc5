"""AMD and Hygon GPUs. This has run against stand-ins for their runtimes, and on no card."""

import ctypes
import functools
import os
import weakref
from dataclasses import replace
from typing import Any

import numpy as np

from portable_gemm.description.signature import Binding
from portable_gemm.description.target import Target, builtin_target, simt_target
from portable_gemm.errors import ArgumentError, BackendError, OutOfMemoryError
from portable_gemm.lowering.arguments import MESSAGE, SENT_WORDS
from portable_gemm.lowering.source import ENTRY, Program, lower_send
from portable_gemm.runtime.hip_api import hip_api
from portable_gemm.runtime.hip_compilers import HipCompiler, hip_compiler
from portable_gemm.runtime.hip_toolkits import loaded_runtimes
from portable_gemm.runtime.interface import Buffer, Device, Fill, Regions, Runtime, Start

KERNEL_DRIVER = "/dev/kfd"


def count_devices() -> tuple[int, str]:
    """How many GPUs the HIP runtime sees and, if none, why."""
    try:
        api = hip_api()
    except BackendError as error:
        return 0, str(error)
    try:
        count, detail = api("hipGetDeviceCount"), ""
    except BackendError as error:
        count, detail = 0, f" ({error})"
    if not os.path.exists(KERNEL_DRIVER):
        remedy = f"{KERNEL_DRIVER} is missing: load the GPU's driver, or pass it to the container"
    elif not os.access(KERNEL_DRIVER, os.R_OK | os.W_OK):
        remedy = f"this user cannot open {KERNEL_DRIVER}: join the render and video groups"
    else:
        remedy = "see HIP_VISIBLE_DEVICES, and what rocminfo or hy-smi says"
    return count, f"the HIP runtime sees no GPU{detail}; {remedy}"


def _require_device() -> None:
    count, reason = count_devices()
    if not count:
        raise BackendError(
            f"the hip backend needs an AMD or Hygon GPU, and {reason}. To run without a GPU, set "
            "PORTABLE_GEMM_BACKEND=emulator."
        )


def current_device() -> int:
    try:
        return int(hip_api()("hipGetDevice"))
    except BackendError:
        _require_device()
        raise


class _Owner:
    """Frees device memory when it goes."""


class HipRuntime(Runtime):
    backend = "hip"

    def __init__(self, index: int) -> None:
        super().__init__()
        _require_device()
        self._api = hip_api()
        self.device = self._api.device(index)

    def _call(self, name: str, *arguments: Any) -> Any:
        """A call on this device, whichever one is the thread's."""
        api = self._api
        before = api("hipGetDevice")
        if before == self.device.index:
            return api(name, *arguments)
        api("hipSetDevice", self.device.index)
        try:
            return api(name, *arguments)
        finally:
            api("hipSetDevice", before)

    def adapt(self, target: Target | None) -> Target:
        return adapt_target(target, self.device)

    def compiler(self, target: Target) -> HipCompiler:
        return hip_compiler(target)

    def driver_version(self) -> str:
        # The version that DTK reports says nothing, so the file stands for it.
        return " ".join(f"{path}@{path.stat().st_mtime_ns}" for path in loaded_runtimes())

    def load(self, binary: bytes, program: Program) -> Any:
        module = self._call("hipModuleLoadData", binary)
        # The runtime may go on reading the image, so that is kept too.
        return self._call("hipModuleGetFunction", module, ENTRY.encode()), program, binary

    def launcher(self, function: Any, blocks: int, arguments: Fill, regions: Regions) -> Start:
        handle, program, _ = function
        sizes = (blocks, 1, 1, program.threads, 1, 1, program.shared_bytes)

        def start(binding: Binding, stream: int) -> None:
            parameters = ctypes.c_char_p(arguments(binding))  # A list of one pointer.
            listed = ctypes.addressof(parameters)
            self._call("hipModuleLaunchKernel", handle, *sizes, stream, listed, None)

        return start

    def allocate(self, size: int) -> Buffer:
        try:
            pointer = self._call("hipMalloc", min(size, 2**63))
        except OutOfMemoryError:
            raise self.out_of_memory(size) from None
        owner = _Owner()
        # hipFree waits for the work that uses the memory. At exit the runtime may be gone already.
        weakref.finalize(owner, self._call, "hipFree", pointer).atexit = False
        return Buffer(pointer, owner)

    def upload(self, pointer: int, source: np.ndarray[Any, Any], stream: int) -> None:
        self._call("hipMemcpyHtoDAsync", pointer, source.ctypes.data, source.nbytes, stream)
        self._call("hipStreamSynchronize", stream)

    def download(self, target: np.ndarray[Any, Any], pointer: int, stream: int) -> None:
        self._call("hipMemcpyDtoHAsync", target.ctypes.data, pointer, target.nbytes, stream)
        self._call("hipStreamSynchronize", stream)

    def send(self, pointer: int, content: bytes, stream: int) -> None:
        """As the arguments of a kernel, since HIP's copies from unpinned memory block the host."""
        function = self.function(lower_send(self._own_target))
        for start in range(0, len(content), 8 * SENT_WORDS):
            part = content[start : start + 8 * SENT_WORDS]
            message = MESSAGE.pack(address=pointer + start, words=len(part) // 8, content=(part,))
            self.launch(function, 1, message, (), stream)

    @functools.cached_property
    def _own_target(self) -> Target:
        return self.adapt(simt_target("hip"))

    def clear(self, pointer: int, size: int, stream: int) -> None:
        self._call("hipMemsetAsync", pointer, 0, size, stream)

    def order_streams(self, first: int, second: int) -> None:
        event = self.record_event(first)
        self._call("hipStreamWaitEvent", second, event, 0)
        self._call("hipEventDestroy", event)

    def record_event(self, stream: int) -> Any:
        event = self._call("hipEventCreate")
        self._call("hipEventRecord", event, stream)
        return event

    def seconds_between(self, start: Any, end: Any) -> float:
        self._call("hipEventSynchronize", end)
        milliseconds = self._call("hipEventElapsedTime", start, end)
        for event in (start, end):
            self._call("hipEventDestroy", event)
        return float(milliseconds) / 1e3


def adapt_target(target: Target | None, device: Device) -> Target:
    """`target`, or else the card's own, within its limits. A card with no file gets SIMT."""
    known = builtin_target(device.architecture)
    own = known or simt_target("hip")
    if target is None:
        target = replace(own, name=device.architecture)
    elif target.language != "hip" or (
        target.architecture != device.architecture
        and not set(target.instructions) <= set(own.instructions)
    ):
        raise device.cannot_run(target)
    if target.instructions and target.wave_size != device.wave_size:
        raise ArgumentError(
            f"{target.name} has waves of {target.wave_size} lanes, and {device.name} has "
            f"{device.wave_size}; set PORTABLE_GEMM_TARGET={simt_target('hip').name} to use SIMT"
        )
    is_other = known and target.architecture != device.architecture
    return replace(
        device.within_limits(target, own if is_other else None), architecture=device.architecture
    )
