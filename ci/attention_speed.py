"""Times attention against PyTorch's fused kernels, at drawn lengths. An argument is the seed."""

import contextlib
import functools
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from random import Random
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from verdicts import verdict

import portable_gemm as pg
from portable_gemm.profiler.draws import between
from portable_gemm.profiler.timing import median_seconds
from portable_gemm.profiler.workloads import Effort
from portable_gemm.runtime.selection import current_choice, locate

SEED = 20261601
EFFORT = Effort(rounds=6, round_seconds=0.003)
TOKENS = 8192  # About so many in a batch of whole sequences.
EFFICIENT, FLASH = SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION
CUDNN = SDPBackend.CUDNN_ATTENTION


class Group(NamedTuple):
    target: str
    baselines: tuple[Any, ...]
    mean: float
    floor: float
    decodes: bool = False
    trains: bool = False


class Problem(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    width: int
    causal: bool


GROUPS = {
    "sm75 against the memory-efficient kernel": Group("sm75", (EFFICIENT,), 1.3, 1.0),
    "sm80 against FlashAttention-2": Group("sm80", (FLASH,), 0.95, 0.85),
    "sm90 against cuDNN": Group("sm90", (CUDNN,), 0.8, 0.7),
    "decoding against the fastest": Group("sm90", (EFFICIENT, FLASH, CUDNN), 1.0, 0.85, True),
    "both passes against FlashAttention-2": Group("sm90", (FLASH,), 0.7, 0.5, trains=True),
}


def drawn(random: Random, decodes: bool) -> Iterator[Problem]:
    for width, causal, _ in product((64, 128), (False, True), range(3)):
        length = between(random, 1024, 8192)
        if decodes:
            heads = random.choice((32, 64)), random.choice((4, 8))
            yield Problem(between(random, 1, 64), *heads, 1, length, width, False)
        else:
            count = random.choice((12, 16, 32))
            yield Problem(round(TOKENS / length), count, count, length, length, width, causal)


def inputs_for(problem: Problem, cache_bytes: int) -> list[list[Any]]:
    """So many sets that they fill the L2 cache twice."""
    batch, heads, key_heads, queries, keys, width, _ = problem
    shapes = (batch, heads, queries, width), *[(batch, key_heads, keys, width)] * 2
    count = math.ceil(cache_bytes / sum(map(math.prod, shapes)))
    return [[torch.randn(x, device="cuda").half() for x in shapes] for _ in range(count)]


def pytorchs(backend: Any, causal: bool, folds: bool, arrays: list[Any]) -> Any:
    """For one query, a user may also pass each group's heads as that many queries."""
    q, k, v = arrays
    rows = q.view(*k.shape[:2], -1, q.shape[3]) if folds else q
    with sdpa_kernel(backend):
        is_grouped = rows.shape[1] != k.shape[1]
        result = scaled_dot_product_attention(rows, k, v, is_causal=causal, enable_gqa=is_grouped)
    return result.reshape(q.shape)


def baselines_for(
    problem: Problem, group: Group, arrays: list[Any]
) -> Iterator[Callable[..., Any]]:
    for backend, folds in product(group.baselines, {False, group.decodes}):
        call = functools.partial(pytorchs, backend, problem.causal, folds)
        with contextlib.suppress(RuntimeError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            call(arrays)  # Not each takes grouped heads.
            yield call


def check(ours: Callable[..., Any], problem: Problem, arrays: list[Any]) -> None:
    """The last head against f64, and all against PyTorch's own."""
    q, k, v = (x[-1, -1].double() for x in arrays)
    scores = q @ k.T / math.sqrt(problem.width)
    if problem.causal:
        scores += torch.full_like(scores, -math.inf).triu(1)
    got, limits = ours(arrays), {"rtol": 2e-3, "atol": 2e-3}
    torch.testing.assert_close(got[-1, -1].double(), scores.softmax(1) @ v, **limits)
    torch.testing.assert_close(got, pytorchs(FLASH, problem.causal, False, arrays), **limits)


def gradients(forward: Callable[..., Any], arrays: list[Any]) -> tuple[Any, ...]:
    leaves = [x.detach().requires_grad_() for x in arrays]
    return torch.autograd.grad(forward(leaves), leaves, arrays[0])


def ratio(problem: Problem, group: Group) -> float:
    runtime = locate(current_choice()).runtime
    sets = inputs_for(problem, runtime.device.l2_bytes)

    def ours(arrays: list[Any]) -> Any:
        return pg.attention(*arrays, causal=problem.causal)

    check(ours, problem, sets[0])
    contenders = [ours, *baselines_for(problem, group, sets[0])]
    if group.trains:
        contenders = [functools.partial(gradients, each) for each in contenders]
        for got, wanted in zip(*(each(sets[0]) for each in contenders), strict=True):
            assert (got - wanted).float().norm() < 2e-3 * wanted.float().norm()
    own, *theirs = median_seconds(contenders, sets, EFFORT, runtime)
    print(f"{group.target} {problem}: {own * 1e6:.1f} us, {min(theirs) / own:.2f}", flush=True)
    return min(theirs) / own


def main() -> None:
    seed, lines = int(sys.argv[1]) if len(sys.argv) > 1 else SEED, []
    for name, group in GROUPS.items():
        with pg.use(target=group.target):
            ratios = [ratio(x, group) for x in drawn(Random(f"{seed} {name}"), group.decodes)]
        lines.append(verdict(name, ratios, group.mean, group.floor))
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
