"""A problem's launches, compiled and loaded: the one path by which work reaches a device."""

from typing import Any

from portable_gemm.description.kernel import Kernel
from portable_gemm.ops.launch import Scalar
from portable_gemm.ops.planner import plan_launches
from portable_gemm.ops.probe import require_working
from portable_gemm.ops.problem import Problem
from portable_gemm.runtime.selection import Location

MAX_BOUND_CALLS = 128


class Recipe:
    def __init__(self, location: Location, problem: Problem, kernel: Kernel, slices: int) -> None:
        self.runtime = runtime = location.runtime
        self.launches, self.scratch_bytes = plan_launches(
            problem, kernel, slices, location.target, runtime.device.processors
        )
        for launch in self.launches:
            if launch.instruction:
                require_working(location, launch.instruction)
        self._functions = [runtime.function(launch.program) for launch in self.launches]
        # Allocators hand out the same addresses again, and packing costs more than a launch.
        self._bound: dict[tuple[Any, ...], list[Any]] = {}

    def run(self, addresses: tuple[int, ...], alpha: Scalar, beta: Scalar, stream: int) -> None:
        """`addresses` has one for each Slot."""
        key = addresses, alpha, beta
        bound = self._bound.get(key)
        if bound is None:
            if len(self._bound) >= MAX_BOUND_CALLS:
                self._bound.clear()
            bound = self._bound[key] = self._bind(addresses, alpha, beta)
        for start in bound:
            start(stream)

    def _bind(self, addresses: tuple[int, ...], alpha: Scalar, beta: Scalar) -> list[Any]:
        return [
            self.runtime.bind(
                function,
                launch.extents.blocks,
                launch.arguments(self.runtime, addresses, alpha, beta),
                launch.regions(addresses, alpha, beta),
            )
            for launch, function in zip(self.launches, self._functions, strict=True)
        ]
