"""Times whole models: compiled, against torch.compile's default, and in `ported()`, against stock.

Arguments name the ones to run. Each has a process, so that they compile side by side; they are
timed one at a time, once all have compiled.
"""

import copy
import multiprocessing
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import torch
from models import NETWORKS, int4_decode, prepared

from portable_gemm.profiler.timing import host_seconds, median_seconds
from portable_gemm.profiler.workloads import Effort
from portable_gemm.runtime.selection import current_choice, locate
from portable_gemm.torch import ported

EAGER, INT4 = "eager", "Llama-int4-decode"
MOST_ERROR = 1.5  # Against f32, as a multiple of the baseline's error.
STEPS = 32  # Of decoding, in one timing.
Timing = Callable[[], str]  # What is left to do once all is compiled. It gives a report.


def error_of(got: Any, exact: Any) -> float:
    return float((got - exact).norm() / exact.norm())


def check(name: str, ours: float, theirs: float) -> str:
    if not ours <= MOST_ERROR * theirs:
        raise SystemExit(f"{name} is wrong: its error is {ours:.1e}, the baseline's {theirs:.1e}")
    return f"error {ours:.1e} against {theirs:.1e}"


def peak_bytes(work: Callable[[], Any]) -> int:
    torch.cuda.reset_peak_memory_stats()
    work()
    return int(torch.cuda.max_memory_allocated())


def coverage_of(work: Callable[[], Any]) -> str:
    with ported() as coverage:
        work()
    return f"coverage {coverage.fraction:.3f}"


@torch.no_grad()
def compiled(name: str) -> Timing:
    model, x = prepared(name)
    exact = copy.deepcopy(model).float()(x.float() if x.is_floating_point() else x)
    model(x)
    contenders = torch.compile(model, backend="portable_gemm"), torch.compile(model), model
    errors = check(name, *(error_of(each(x), exact) for each in contenders[:2]))
    del exact
    ours, theirs = (peak_bytes(lambda each=each: each(x)) for each in contenders[:2])

    @torch.no_grad()
    def timing() -> str:
        effort, runtime = Effort(rounds=7, warmup_calls=1), locate(current_choice()).runtime
        own, default, eager = median_seconds(contenders, [x], effort, runtime)
        return (
            f"{name}: {own * 1e3:.3f} ms, {default / own:.3f} of the default's speed, "
            f"{eager / own:.2f} of eager's; memory {ours / theirs:.2f}; {errors}; "
            f"{coverage_of(lambda: contenders[0](x))}"
        )

    return timing


def seconds_of(work: Callable[[], Any], rounds: int = 7) -> float:
    times = []
    for _ in range(rounds):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@torch.no_grad()
def in_int4() -> Timing:
    """Against the default on the same values in f16: as called, and as CUDA graphs."""
    quantised, plain, x, exact = int4_decode()
    quantised(x), plain(x)  # These fill the caches.
    contenders = (
        torch.compile(quantised, backend="portable_gemm", fullgraph=True),
        torch.compile(plain),
    )
    errors = check(INT4, *(error_of(each(x), exact) for each in contenders))

    @torch.no_grad()
    def timing() -> str:
        calls = [partial(each, x) for each in contenders]
        lines = []
        for how, works in (("called", calls), ("as a CUDA graph", map(replay_of, calls))):
            own, default = (seconds_of(partial(repeat, each)) / STEPS for each in works)
            lines.append(
                f"{INT4}, {how}: {own * 1e3:.3f} ms, {default / own:.3f} of the default's speed "
                "in f16"
            )
        return "\n".join([*lines, f"{INT4}: {errors}; {coverage_of(calls[0])}"])

    return timing


def repeat(work: Callable[[], Any]) -> None:
    for _ in range(STEPS):
        work()


def replay_of(work: Callable[[], Any]) -> Callable[[], None]:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return graph.replay


def gradient_of(model: Any, x: Any) -> Any:
    """One training step, but for the optimiser's. It gives one of the first layer's gradients."""
    model.inner(x, labels=x).loss.backward()
    gradient = model.inner.model.layers[0].mlp.up_proj.weight.grad
    model.zero_grad()  # Or they would count towards the next work's memory.
    return gradient


def eager_work() -> tuple[dict[str, Callable[[], Any]], dict[str, Any]]:
    """Each piece of work, and its result in f32."""
    model, x = prepared("Llama-prefill")
    wide, prompt = copy.deepcopy(model).float(), x[:1, :128]
    how = {"do_sample": False, "use_cache": True, "pad_token_id": 0}
    wanted = {"output_logits": True, "return_dict_in_generate": True}

    def generate(each: Any, tokens: int = 32) -> Any:
        """The first token's logits. With random weights, rounding decides which token is next."""
        lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        return each.inner.generate(prompt, **how, **wanted, **lengths).logits[0]

    work, exact = {"generate": lambda: generate(model)}, {"generate": generate(wide, 1)}
    # On an H100, the host sets the pace of the first, and the card that of the second.
    for batch in (x, torch.randint_like(x.repeat(3, 1), 30000)):
        name = f"training step on {batch.numel()} tokens"
        parts = torch.stack([gradient_of(wide, part) for part in batch.split(2)])  # For memory.
        work[name], exact[name] = partial(gradient_of, model, batch), parts.mean(0)
    return work, exact


def linear_seconds() -> float:
    """Its inputs take turns, and its results are kept for a while, so addresses are always new."""
    inputs = [torch.randn(2, 64, 64, device="cuda", dtype=torch.float16) for _ in range(2048)]
    pairs, results, count = [each.unbind() for each in inputs], [None] * 1024, iter(range(10**9))

    def call() -> None:
        i = next(count)
        results[i % 1024] = torch.nn.functional.linear(*pairs[i % 2048])

    return host_seconds([call])[0]


def in_ported() -> Timing:
    """Stock PyTorch is timed first: it is slower once a process has used `ported()`."""
    work, exact = eager_work()

    def figures(name: str) -> tuple[float, int, float]:
        error = error_of(work[name](), exact[name])
        return error, peak_bytes(work[name]), seconds_of(work[name])

    def timing() -> str:
        a = torch.randn(64, 64, device="cuda", dtype=torch.float16)
        stock, linear = {name: figures(name) for name in work}, linear_seconds()
        (before,) = host_seconds([lambda: torch.mm(a, a)])
        with ported():
            ours, own_linear = {name: figures(name) for name in work}, linear_seconds()
        (after,) = host_seconds([lambda: torch.mm(a, a)])
        lines = []
        for name in work:
            errors, (own_bytes, their_bytes), (own, theirs) = zip(
                ours[name], stock[name], strict=True
            )
            lines.append(
                f"{name}: {own * 1e3:.1f} ms, {theirs / own:.3f} of stock's speed; memory "
                f"{own_bytes / their_bytes:.2f}; {check(name, *errors)}; {coverage_of(work[name])}"
            )
        lines.append(
            f"F.linear: {own_linear * 1e6:.1f} us, {linear / own_linear:.3f} of stock's speed"
        )
        lines.append(
            f"torch.mm outside a scope: {after * 1e6:.1f} us, {before * 1e6:.1f} before any"
        )
        return "\n".join(lines)

    return timing


def run(name: str, all_compiled: Any, turn: Any) -> None:
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    warnings.filterwarnings("error", "portable_gemm cannot use Inductor")
    try:
        timing = {EAGER: in_ported, INT4: in_int4}.get(name, partial(compiled, name))()
    finally:
        torch.cuda.empty_cache()
        all_compiled.wait()
    with turn:
        print(timing(), flush=True)
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


def main() -> int:
    names, context = sys.argv[1:] or [*NETWORKS, INT4, EAGER], multiprocessing.get_context("spawn")
    shared = context.Barrier(len(names)), context.Lock()
    processes = [context.Process(target=run, args=(name, *shared)) for name in names]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return any(process.exitcode for process in processes)


if __name__ == "__main__":
    sys.exit(main())
