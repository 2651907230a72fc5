"""Times grouped products and mixtures of experts, at drawn numbers of tokens.

An argument is the seed. The baselines are `torch._grouped_mm`, and transformers' layer on it.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from itertools import product
from random import Random
from typing import Any

import torch
import transformers
from transformers.integrations.moe import grouped_mm_experts_forward
from verdicts import verdict

import portable_gemm as pg
from portable_gemm.frameworks.hf import experts as ours
from portable_gemm.profiler.draws import between
from portable_gemm.profiler.timing import median_seconds
from portable_gemm.profiler.workloads import Effort
from portable_gemm.runtime.selection import current_choice, locate

SEED = 20261701
EFFORT = Effort(rounds=6, round_seconds=0.002)
ROUTINGS = 8  # They take turns, so that the L2 cache does not hold the few experts of one.
TOKENS = (1, 4), (5, 16), (17, 256), (257, 4096)
# Each has its published sizes, and the class of its experts.
MODELS = {
    "mixtral": ("MixtralExperts", {}),
    "qwen3_moe": ("Qwen3MoeExperts", {}),
    "gpt_oss": ("GptOssExperts", {"num_local_experts": 32}),
}
TARGETS = {
    "gemm_grouped against _grouped_mm": (1.1, 0.9),
    "moe against transformers' layer": (1.3, 1.0),
    "moe in mxfp4 against ours in bf16": (2.0, 1.4),
}


def layer_of(kind: str) -> Any:
    name, sizes = MODELS[kind]
    config = transformers.AutoConfig.for_model(kind, **sizes)
    home = sys.modules[transformers.MODEL_MAPPING[type(config)].__module__]
    with torch.device("meta"):
        layer = getattr(home, name)(config).bfloat16()
    for weight in layer.to_empty(device="cuda").parameters():
        weight.normal_(std=0.02)
    return layer


def routing(layer: Any, tokens: int, is_skewed: bool) -> list[Any]:
    """Skewed, the r-th expert is chosen about 1 / r as often as the first."""
    config, count = layer.config, len(layer.down_proj)
    odds = torch.arange(1, count + 1, device="cuda") ** -float(is_skewed)
    chosen = odds[torch.randperm(count)].expand(tokens, -1).multinomial(config.num_experts_per_tok)
    x = torch.randn(tokens, config.hidden_size, device="cuda").bfloat16()
    return [x, chosen, torch.rand(chosen.shape, device="cuda").softmax(1).bfloat16()]


def ratio(
    own: Callable[..., Any], theirs: Callable[..., Any], sets: list[Any], error: float
) -> float:
    got, wanted = (each(sets[0]).float() for each in (own, theirs))
    assert (got - wanted).norm() < error * wanted.norm()
    times = median_seconds([own, theirs], sets, EFFORT, locate(current_choice()).runtime)
    print(f" {times[0] * 1e6:7.1f} us {times[1] / times[0]:.2f}", end="", flush=True)
    return times[1] / times[0]


def grouped_ratios(layer: Any, sets: list[Any]) -> Iterator[float]:
    for stored in (layer.gate_up_proj, layer.down_proj):
        w, given = stored if layer.is_transposed else stored.mT, []
        for _, chosen, _ in sets:
            ends = chosen.flatten().bincount(minlength=len(w)).cumsum(0).int()
            given.append(
                (torch.randn(chosen.numel(), w.shape[1], device="cuda").bfloat16(), w, ends)
            )
        yield ratio(lambda x: pg.gemm_grouped(*x), lambda x: torch._grouped_mm(*x), given, 4e-3)


def mixtures(layer: Any) -> list[Callable[..., Any]]:
    """In bf16 and in mxfp4, with the weights laid out as `hf.load` leaves them."""
    both, down = (x.mT if layer.is_transposed else x for x in (layer.gate_up_proj, layer.down_proj))
    both, is_interleaved = both.contiguous().mT, not layer.is_concatenated
    matrices = [*ours.halves(both, is_interleaved), down.mT]
    coded = [pg.quantize(x.mT, "mxfp4").T for x in matrices]
    biases = layer.has_bias and [*ours.halves(layer.gate_up_proj_bias, True), layer.down_proj_bias]
    keywords = {"epilogue": ours.gate_of(layer), "biases": biases or None}
    return [
        lambda given, own=own: pg.moe(given[0], *own, *given[1:], **keywords)
        for own in (matrices, coded)
    ]


@torch.no_grad()
def main() -> None:
    seed = int(sys.argv[1]) if len(sys.argv) > 1 else SEED
    found: list[list[float]] = [[] for _ in TARGETS]
    random, (grouped, plain, coded) = Random(seed), found
    torch.manual_seed(seed)
    for kind in MODELS:
        in_bf16, in_mxfp4 = mixtures(layer := layer_of(kind))
        theirs = functools.partial(
            lambda own, given: grouped_mm_experts_forward(own, *given), layer
        )
        for bounds, is_skewed in product(TOKENS, (False, True)):
            tokens = between(random, *bounds)
            print(f"{kind:9} {tokens:4} tokens, {'skewed' if is_skewed else 'even':6}", end="")
            sets = [routing(layer, tokens, is_skewed) for _ in range(ROUTINGS)]
            grouped += grouped_ratios(layer, sets)
            plain.append(ratio(in_bf16, theirs, sets, 1.5e-2))
            if tokens <= 16:  # Four bits lose about a fifth of the result.
                coded.append(ratio(in_mxfp4, in_bf16, sets, 0.3))
            print()
    for (name, (mean, floor)), ratios in zip(TARGETS.items(), found, strict=True):
        print(verdict(name, ratios, mean, floor))


if __name__ == "__main__":
    main()
