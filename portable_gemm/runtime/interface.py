"""What the rest of the package needs from a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.description.signature import Binding
from portable_gemm.description.target import CARD_NUMBERS, Target
from portable_gemm.errors import ArgumentError, OutOfMemoryError
from portable_gemm.lowering.source import Program
from portable_gemm.runtime.compiler import Compiler, find_binary
from portable_gemm.runtime.once import Once
from portable_gemm.runtime.target_faults import blaming_file

_CAPTURE_ERRORS = range(900, 909)  # CUDA and HIP number them alike.


def capture_hint(status: int) -> str:
    """What to add to the message of a driver's error."""
    hint = ". A graph is being captured: make this call once beforehand, on arrays on the GPU"
    return hint if status in _CAPTURE_ERRORS else ""


@dataclass(frozen=True)
class Device:
    name: str  # What summaries and reports call it.
    index: int
    architecture: str
    processors: int
    shared_memory: int  # The most that one block can have.
    wave_size: int
    l2_bytes: int = 0

    def within_limits(self, target: Target, own: Target | None = None) -> Target:
        """If the target is another card's, `own` is this one's, which knows its speed."""
        card = own or target
        lacking = max(0, card.shared_memory - self.shared_memory)
        return replace(
            replace(target, **{name: getattr(card, name) for name in CARD_NUMBERS}),
            # Cards that share a file differ in size, and their bandwidth roughly follows.
            bandwidth=card.bandwidth * self.processors / card.processors,
            l2_bytes=self.l2_bytes or card.l2_bytes,
            processor_shared_memory=card.processor_shared_memory - lacking,
            shared_memory=min(target.shared_memory, self.shared_memory),
            processors=self.processors,
            wave_size=self.wave_size,
        )

    def cannot_run(self, target: Target) -> ArgumentError:
        return ArgumentError(
            f"the target {target.name} cannot run on {self.name} ({self.architecture}). Leave "
            "the target unset to use the card's own, or use the emulator backend."
        )


class Buffer(NamedTuple):
    """Device memory, which lasts as long as `owner` does."""

    pointer: int
    owner: Any


class Region(NamedTuple):
    """Addresses that a launch may touch."""

    start: int
    end: int
    writable: bool


Start = Callable[[Binding, int], None]  # Puts a step on a stream, with one call's addresses.
Fill = Callable[[Binding], bytes]
Regions = Callable[[Binding], Iterable[Region]]


class Sweep(NamedTuple):
    """Where a filter's corner goes along one axis of an image, in TMA's im2col mode."""

    lower: int  # Its first place, from the first pixel.
    upper: int  # Its last, from the last pixel.
    step: int


class TensorLayout(NamedTuple):
    """What a tensor map holds besides its address. Axes run innermost first; strides are in bytes.

    A box is `box_rows` rows of 128 bytes, and is swizzled over 128 bytes in shared memory.
    """

    extents: tuple[int, ...]
    strides: tuple[int, ...]
    box_rows: int
    rounds_to_tf32: bool = False
    is_streamed: bool = False  # Each row is read once, from end to end, so L2 should fetch ahead.
    sweeps: tuple[Sweep, ...] = ()  # With these, a box's rows are the pixels under one tap.


class Runtime(ABC):
    """One device of one backend. Streams are raw handles, and 0 is the default stream.

    Methods work from any thread, and leave the thread's current device as it was.
    """

    backend: str
    device: Device
    is_emulated = False  # If so, its memory is the host's, and its times mean nothing.

    def __init__(self) -> None:
        self._functions: Once[Program, Any] = Once()

    def function(self, program: Program) -> Any:
        """The program, compiled and loaded. It stays loaded, since a captured graph may use it."""
        return self._functions.get(program, lambda: self.load(self.binary(program), program))

    def binary(self, program: Program) -> bytes:
        with blaming_file(program.target, self.compile):
            return self.compile(program)

    @abstractmethod
    def adapt(self, target: Target | None) -> Target:
        """`target`, or else the device's own, within the device's limits."""

    @abstractmethod
    def compiler(self, target: Target) -> Compiler: ...

    def driver_version(self) -> str:
        return ""

    def compile(self, program: Program) -> bytes:
        """The program's binary for this device, from the cache if it is there."""
        target = program.target
        architecture = self._architecture_for(target)
        return find_binary(lambda: self.compiler(target), program.source, architecture)

    def _architecture_for(self, target: Target) -> str:
        return target.architecture

    @abstractmethod
    def load(self, binary: bytes, program: Program) -> Any: ...

    @abstractmethod
    def launcher(self, function: Any, blocks: int, arguments: Fill, regions: Regions) -> Start:
        """Only a runtime that checks accesses asks for the regions."""

    def launch(
        self, function: Any, blocks: int, arguments: bytes, regions: Iterable[Region], stream: int
    ) -> None:
        """For a launch that will not be repeated."""
        self.launcher(function, blocks, lambda _: arguments, lambda _: regions)([], stream)

    def tensor_map(self, pointer: int, layout: TensorLayout) -> bytes:
        """All of the map that follows its address. It serves any other address as well."""
        raise NotImplementedError(f"the {self.backend} backend has no tensor maps")

    @abstractmethod
    def allocate(self, size: int) -> Buffer:
        """Memory for use on the current stream, aligned to at least 16 bytes."""

    def out_of_memory(self, size: int) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"{self.device.name} is out of memory: cannot allocate {size:,} bytes"
        )

    @abstractmethod
    def upload(self, pointer: int, source: np.ndarray[Any, Any], stream: int) -> None:
        """Copy a contiguous array to the device. It may be changed once this returns."""

    @abstractmethod
    def download(self, target: np.ndarray[Any, Any], pointer: int, stream: int) -> None:
        """Fill a contiguous array from the device, after the stream's work so far."""

    @abstractmethod
    def send(self, pointer: int, content: bytes, stream: int) -> None:
        """Copy a table of 8-byte words to the device in stream order, as a graph can capture."""

    @abstractmethod
    def clear(self, pointer: int, size: int, stream: int) -> None: ...

    def current_stream(self) -> int:
        """The stream for work on host arrays."""
        return 0

    @contextmanager
    def outside_capture(self) -> Iterator[int]:
        """A stream for work that must run now, even if the caller is capturing a graph."""
        yield self.current_stream()

    def order_streams(self, first: int, second: int) -> None:  # noqa: B027
        """Make later work on `second` wait for the work that is now on `first`."""

    @abstractmethod
    def record_event(self, stream: int) -> Any: ...

    @abstractmethod
    def seconds_between(self, start: Any, end: Any) -> float:
        """Waits for `end`. Both events are used up."""
