"""Finds a call's device, and the way there: its stream, its scratch memory and any staging."""

import ctypes
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

from portable_gemm.arrays.kinds import kind_of
from portable_gemm.arrays.staging import Staged
from portable_gemm.arrays.views import View, dense_view
from portable_gemm.description.elements import U8
from portable_gemm.errors import ArgumentError
from portable_gemm.ops.recipe import Recipe
from portable_gemm.planning.problem import SCRATCH
from portable_gemm.runtime.selection import Choice, Location, for_hip_arrays, locate

# Takes a binding whose scratch memory is still to be found.
Runner = Callable[[list[Any]], None]


class Route(Protocol):
    views: Sequence[View | None]  # As the device sees them.

    def runner(self, recipe: Recipe) -> Runner: ...


class Place:
    """Where a call's arrays are, and so where it runs. The first array's library leads."""

    def __init__(self, choice: Choice, names: Sequence[str], values: Sequence[Any]) -> None:
        self.kinds = [kind_of(x) for x in values]
        devices, libraries = {}, {}
        for name, array, kind in zip(names, values, self.kinds, strict=True):
            if kind:
                devices[name], libraries[kind.library(array)] = kind.device(array), True
        self.device = _common_device(devices)
        self.library, *self.other_libraries = libraries
        if self.device is not None and any(library.is_for_hip for library in libraries):
            choice = for_hip_arrays(choice)
        self.location: Location = locate(choice, self.device)

    def route(self, views: Sequence[Any], outputs: Collection[int]) -> Route:
        is_reachable = self.device is not None or self.location.runtime.is_emulated
        return InPlace(self, views) if is_reachable else ThroughCopies(views, outputs)

    def result(self, slot: int, view: View) -> tuple[int, Any, Any]:
        """Its slot, and how to mark the given array as written, or else how to make one."""
        if kind := self.kinds[slot]:
            return slot, kind.note_written, None
        return slot, None, self.library.maker(view, self.device)


def _common_device(devices: dict[str, int | None]) -> int | None:
    if len(set(devices.values())) > 1:
        places = (
            f"{n} is on {'the host' if d is None else f'GPU {d}'}" for n, d in devices.items()
        )
        raise ArgumentError(f"the arrays must all be on one device, but {', '.join(places)}")
    return next(iter(devices.values()))


class InPlace:
    """For arrays that the device reaches where they are."""

    def __init__(self, place: Place, views: Sequence[View | None]) -> None:
        self.place, self.views = place, views

    def runner(self, recipe: Recipe) -> Runner:
        library, device, size = self.place.library, self.place.device, recipe.scratch_bytes
        if size or device is None or self.place.other_libraries:
            make_scratch = library.maker(dense_view(U8, (size,)), device) if size else None
            return functools.partial(self._run, recipe, make_scratch)
        stream = library.stream
        return lambda binding: recipe.run(binding, stream(device))  # Most calls need no more.

    def _run(self, recipe: Recipe, make_scratch: Any, binding: list[Any]) -> None:
        # The allocator may reuse the scratch once this returns, but only in stream order.
        _scratch, binding[SCRATCH] = make_scratch() if make_scratch else (None, 0)
        if (device := self.place.device) is None:
            # This is the emulator. With NaN in the scratch, reading it unwritten shows.
            ctypes.memset(binding[SCRATCH], 0xFF, recipe.scratch_bytes)
            return recipe.run(binding, 0)
        # Each library has a current stream of its own, and the work must be in order on all.
        stream = self.place.library.stream(device)
        others = {library.stream(device) for library in self.place.other_libraries} - {stream}
        for other in others:
            recipe.runtime.order_streams(other, stream)
        recipe.run(binding, stream)
        for other in others:
            recipe.runtime.order_streams(stream, other)


class ThroughCopies:
    """For host arrays on a GPU."""

    def __init__(self, views: Sequence[View | None], outputs: Collection[int]) -> None:
        self._staged = {slot: Staged(view) for slot, view in enumerate(views) if view}
        self._outputs = outputs
        # The padding of an interleaved result is not written, so it has to make the round trip.
        self._unread = {i for i in outputs if (view := views[i]) and view.groups == (1, 1)}
        self.views: Sequence[View | None] = [
            view and self._staged[slot].view for slot, view in enumerate(views)
        ]

    def runner(self, recipe: Recipe) -> Runner:
        return lambda binding: self._run(recipe, binding)

    def _run(self, recipe: Recipe, on_host: list[Any]) -> None:
        runtime = recipe.runtime
        stream = runtime.current_stream()
        buffers = {slot: staged.allocate(runtime) for slot, staged in self._staged.items()}
        for slot in buffers.keys() - self._unread:
            self._staged[slot].upload(runtime, on_host[slot], buffers[slot], stream)
        scratch = runtime.allocate(max(1, recipe.scratch_bytes))
        binding = [buffers[i].pointer if i in buffers else x for i, x in enumerate(on_host)]
        recipe.run([*binding[:SCRATCH], scratch.pointer], stream)
        for slot in self._outputs:
            self._staged[slot].download(runtime, on_host[slot], buffers[slot], stream)
