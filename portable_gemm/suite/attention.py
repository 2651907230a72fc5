"""The cases that are attention, each checked on random values against the formula in float64."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from portable_gemm.description.elements import BF16, F16, F32, ElementType
from portable_gemm.description.instruction import Instruction
from portable_gemm.description.target import Target
from portable_gemm.lowering.attention_layout import Variant, layout_of
from portable_gemm.ops.attending import GRADIENTS, RESULTS, Request, attend
from portable_gemm.planning.attention import Settings
from portable_gemm.planning.attention_shapes import INPUTS
from portable_gemm.planning.attention_tiles import tile_width, tiles_for
from portable_gemm.runtime.selection import current_choice, locate
from portable_gemm.suite.reference import without_subnormals

Array = np.ndarray[Any, Any]
BATCH, KEY_HEADS, PAGE = 2, 2, 16
ROUNDINGS = 4  # Errors of one rounding each, as a share of the largest element.
SUM_ERROR = 1e-5
_PLAIN, _CAUSAL = Settings(), Settings(causal=True)
_WINDOW = Settings(causal=True, window=70, softcap=5.0)


@dataclass(frozen=True)
class AttentionCase:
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
    file: str = __name__
    line: int = 0

    def instruction(self, target: Target) -> Instruction:
        width = tile_width(self.width)
        variant = Variant(self.element, width, width)
        layout = layout_of(variant, tiles_for(variant, self.queries, target), target)
        return layout.products["Scores"].given.instruction


CASES = (
    AttentionCase("attention.f16_causal_64", F16, 150, 170, 64, _CAUSAL),
    AttentionCase("attention.f16_ragged_128", F16, 70, 133, 123),
    AttentionCase("attention.f16_window_sinks_256", F16, 20, 130, 256, _WINDOW, ("sinks",)),
    AttentionCase("attention.bf16_masked", BF16, 37, 90, 32, arrays=("mask",), group=2),
    AttentionCase("attention.f32_lengths", F32, 37, 90, 32, _CAUSAL, ("lengths",)),
    AttentionCase("attention.f16_paged", F16, 1, 512, 128, _CAUSAL, ("lengths", "block_table"), 4),
    AttentionCase("attention.f16_gradients", F16, 70, 90, 64, _CAUSAL, group=2, has_gradients=True),
)


def failures(case: AttentionCase, seed: int) -> list[str]:
    arrays = _drawn(case, np.random.default_rng([seed, zlib.crc32(case.name.encode())]))
    share = ROUNDINGS * 2.0**-case.element.mantissa_bits + SUM_ERROR
    share += case.instruction(locate(current_choice()).target).tolerance
    found, names = [], ("the result", *(f"the gradient of {name}" for name in "qkv"))
    for got, wanted, name in zip(_run(case, arrays), _formula(case, arrays), names, strict=False):
        wrong = ~(abs(got.astype(float) - wanted) <= (bound := share * abs(wanted).max()))
        if wrong.any():
            first = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            found.append(
                f"In {name}, {wrong.sum():,} of {wrong.size:,} "
                f"elements are wrong. The first is at {first}: expected {wanted[first]} within "
                f"{bound:.3g}, got {got[first]}."
            )
    return found


def _drawn(case: AttentionCase, random: np.random.Generator) -> dict[str, Array]:
    heads, pages = KEY_HEADS * case.group, case.keys // PAGE

    def normal(*shape: int) -> Array:
        return np.asarray(without_subnormals(random.standard_normal(shape)), case.element.dtype)

    optional = {
        "mask": random.random((BATCH, 1, case.queries, case.keys)) < 0.7,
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
