"""The cases that are attention, each checked on random values against the formula in float64."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from portable_gemm.description.elements import BF16, F16, F32, ElementType
from portable_gemm.description.instruction import Instruction
from portable_gemm.description.target import Target
from portable_gemm.lowering.attention_layout import Variant, layout_of
from portable_gemm.ops.attending import GRADIENTS, RESULTS, Request, attend
from portable_gemm.planning.attention import Settings
from portable_gemm.planning.attention_shapes import INPUTS
from portable_gemm.planning.attention_tiles import tile_width, tiles_for
from portable_gemm.runtime.selection import current_choice
from portable_gemm.suite.operations import Array, OperationCase

BATCH, KEY_HEADS, PAGE = 2, 2, 16
_PLAIN, _CAUSAL = Settings(), Settings(causal=True)
_WINDOW = Settings(causal=True, window=70, softcap=5.0)


@dataclass(frozen=True)
class AttentionCase(OperationCase):
    """`arrays` names the optional ones that it has, and `group` heads share each head of keys."""

    name: str
    element: ElementType
    queries: int
    keys: int
    width: int
    settings: Settings = _PLAIN
    arrays: tuple[str, ...] = ()
    group: int = 1
    has_gradients: bool = False
    padding: int = 0  # The keys at the start that its mask hides.

    def instruction(self, target: Target) -> Instruction:
        width = tile_width(self.width)
        variant = Variant(self.element, width, width)
        layout = layout_of(variant, tiles_for(variant, self.queries, target), target)
        return layout.products["Scores"].given.instruction

    def outcomes(self, random: np.random.Generator) -> Iterator[tuple[str, Array, Array]]:
        arrays = _drawn(self, random)
        names = "the result", *(f"the gradient of {x}" for x in "qkv")
        return zip(names, _run(self, arrays), _formula(self, arrays), strict=False)


CASES = (
    AttentionCase("attention.f16_causal_64", F16, 150, 170, 64, _CAUSAL),
    AttentionCase("attention.f16_ragged_128", F16, 70, 133, 123),
    AttentionCase("attention.f16_window_sinks_256", F16, 20, 130, 256, _WINDOW, ("sinks",)),
    AttentionCase("attention.bf16_masked", BF16, 37, 90, 32, arrays=("mask",), group=2),
    AttentionCase("attention.f16_long_mask", F16, 70, 600, 64, arrays=("mask",), padding=200),
    AttentionCase("attention.f32_lengths", F32, 37, 90, 32, _CAUSAL, ("lengths",)),
    AttentionCase("attention.f16_paged", F16, 1, 512, 128, _CAUSAL, ("lengths", "block_table"), 4),
    AttentionCase("attention.f16_gradients", F16, 70, 90, 64, _CAUSAL, group=2, has_gradients=True),
)


def _drawn(case: AttentionCase, random: np.random.Generator) -> dict[str, Array]:
    heads, pages = KEY_HEADS * case.group, case.keys // PAGE
    normal = functools.partial(case.normal, random)
    optional = {
        "mask": random.random((BATCH, 1, case.queries, case.keys))
        < 0.7 * (np.arange(case.keys) >= case.padding),
        "sinks": normal(heads) + 3,
        "lengths": random.integers(case.keys // 2, case.keys, BATCH, np.int32),
        "block_table": random.permutation(BATCH * pages).reshape(BATCH, pages),
    }
    return {
        **{name: normal(BATCH, heads, case.queries, case.width) for name in ("q", "of_result")},
        **{name: normal(BATCH, KEY_HEADS, case.keys, case.width) for name in "kv"},
        **{name: optional[name] for name in case.arrays},
    }


def _run(case: AttentionCase, arrays: dict[str, Array]) -> Iterator[Array]:
    if "block_table" in arrays:
        arrays = arrays | {name: _in_pages(arrays[name], arrays["block_table"]) for name in "kv"}
    given = [*map(arrays.get, INPUTS)]
    result, _, ends = attend(current_choice(), given, Request(case.settings, RESULTS))
    yield result
    if case.has_gradients:
        given += result, ends, arrays["of_result"], None
        yield from attend(current_choice(), given, Request(case.settings, GRADIENTS))


def _in_pages(cache: Array, table: Array) -> Array:
    pages = cache.reshape(BATCH, KEY_HEADS, -1, PAGE, cache.shape[3]).swapaxes(1, 2)
    return pages.reshape(-1, *pages.shape[2:])[table.ravel().argsort()]


def _formula(case: AttentionCase, arrays: dict[str, Array]) -> Iterator[Array]:
    """The result, and then the gradients that it has if there is no softcap."""
    q, of_result = (arrays[name].astype(float) for name in ("q", "of_result"))
    k, v = (arrays[name].astype(float).repeat(case.group, 1) for name in "kv")
    weights = _weights(case, arrays, q @ k.swapaxes(2, 3) * case.width**-0.5)
    yield (result := weights @ v)
    slopes = of_result @ v.swapaxes(2, 3) - (of_result * result).sum(3, keepdims=True)
    slopes *= weights * case.width**-0.5
    yield slopes @ k
    for left, right in ((slopes, q), (weights, of_result)):
        of_heads = left.swapaxes(2, 3) @ right
        yield of_heads.reshape(BATCH, KEY_HEADS, case.group, case.keys, -1).sum(2)


def _weights(case: AttentionCase, arrays: dict[str, Array], scores: Array) -> Array:
    """The scores are small, and every query sees some key."""
    causal, _, window, softcap = case.settings
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    last = np.reshape(arrays.get("lengths", case.keys), (-1, 1, 1, 1)) - 1
    back = last - causal * np.arange(case.queries)[::-1, None] - np.arange(case.keys)
    powers = np.exp(scores) * (back >= 0) * (back < (window or case.keys)) * arrays.get("mask", 1)
    sinks = np.exp(np.reshape(arrays.get("sinks", -np.inf), (-1, 1, 1)).astype(float))
    return np.asarray(powers / (powers.sum(3, keepdims=True) + sinks))
