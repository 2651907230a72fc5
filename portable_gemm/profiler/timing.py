"""Times calls as replays of captured graphs, so that the host's cost is left out."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from portable_gemm.profiler.workloads import Effort
from portable_gemm.runtime.interface import Runtime


def median_seconds(
    contenders: Sequence[Callable[[Any], Any]],
    input_sets: Sequence[Any],
    effort: Effort,
    runtime: Runtime,
) -> list[float]:
    """Each contender's time for one call. They take turns, since a card slows as it warms."""
    graphs = [_Graph(call, input_sets, effort, runtime) for call in contenders]
    samples: list[list[float]] = [[] for _ in graphs]
    for number in range(effort.rounds):
        order = list(zip(graphs, samples, strict=True))
        for graph, times in reversed(order) if number % 2 else order:
            times.append(graph.seconds_per_call())
    return [statistics.median(times) for times in samples]


class _Graph:
    """A contender's calls on each of the input sets in turn."""

    def __init__(
        self,
        call: Callable[[Any], Any],
        input_sets: Sequence[Any],
        effort: Effort,
        runtime: Runtime,
    ) -> None:
        self.runtime = runtime
        sets = list(input_sets) * math.ceil(8 / len(input_sets))
        self.calls = len(sets)
        self.graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            call(sets[0])  # Libraries set themselves up on first use, which cannot be captured.
            stream.synchronize()
            self.graph.capture_begin()
            for inputs in sets:
                call(inputs)
            self.graph.capture_end()
        self.replays = max(1, math.ceil(effort.warmup_calls / self.calls))
        calls_in_round = effort.round_seconds / self.seconds_per_call()
        if effort.timed_calls:
            calls_in_round = effort.timed_calls / effort.rounds
        self.replays = math.ceil(calls_in_round / self.calls)

    def seconds_per_call(self) -> float:
        stream = torch.cuda.current_stream().cuda_stream
        self.graph.replay()  # The card is then busy while the timed replays are queued.
        start = self.runtime.record_event(stream)
        for _ in range(self.replays):
            self.graph.replay()
        end = self.runtime.record_event(stream)
        return self.runtime.seconds_between(start, end) / (self.replays * self.calls)


def host_seconds(
    calls: Sequence[Callable[[], Any]], rounds: int = 15, repeats: int = 300
) -> list[float]:
    """How long each takes to return. The repeats are too few to fill the card's queue."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, samples, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            times.append((time.perf_counter() - start) / repeats)
    return [statistics.median(times) for times in samples]
