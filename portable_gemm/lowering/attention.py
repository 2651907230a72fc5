"""Attention's kernels, as source."""

import functools

from portable_gemm.description.elements import F32, S32, ElementType
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.signature import SIZE, Argument, Kind, Signature, alike
from portable_gemm.description.target import Target
from portable_gemm.lowering.arguments import COUNT, DIVISOR, MATRIX
from portable_gemm.lowering.attention_layout import Product, Tiles, Variant, layout_of
from portable_gemm.lowering.indexing import index_function, permutation
from portable_gemm.lowering.members import constants, struct, types
from portable_gemm.lowering.source import HELPER_THREADS, WARP_TILES, Program, assemble
from portable_gemm.lowering.traits import inner_product_traits
from portable_gemm.lowering.wrappers import warp_wrapper

MERGED_TOGETHER = 8  # Rows of threads that share out the parts.
MERGED_RUN, MERGED_BYTES = 4, 32  # A thread's columns, and its shared memory.
SHIFTED_ROWS = 64  # In a block.
BAND = 16  # Rows of a mask that share an outline.
OUTLINE_BYTES = 32  # Of shared memory, for each warp that finds one.

SIGNATURE = Signature(
    "Arguments",
    *alike("qkv", MATRIX, "The two batch axes are the batch, or else the page, and the head."),
    *alike(("mask", "sinks", "lengths", "block_table", "result", "log_sums", "ends"), MATRIX),
    *alike(("partials", "partial_ends"), MATRIX, "Where the keys are split: each part's results."),
    *alike(("of_result", "of_log_sums", "of_q", "of_k", "of_v"), MATRIX, "Gradients."),
    *alike(("facts", "outlines"), MATRIX),
    *alike(("first_work", "pages"), SIZE),
    *alike(("queries", "keys", "width", "value_width", "is_causal", "window"), COUNT),
    *alike(("scale", "softcap"), Kind("f32 {}", "f")),
    Argument("group", DIVISOR, "How many heads share one of keys."),
    *alike(("key_heads", "tiles", "parts", "page_length"), DIVISOR),
)
_OTHER_WAY_ROUND = """
static PG_DEVICE void multiply(Register* d, const Native::Right& a, const Native::Left& b) {
  Native::multiply(d, b, a);
}"""
COMMON_TILES = (
    *("arguments", "divisor", "activations", "functions", "ring"),
    *("attention_prelude", "rows", "softmax"),
)
COMMON_STEPS = "attention_rows", "attention_head", "attention_steps"
_TILES = *COMMON_TILES, "simt", *WARP_TILES, "row_reader", "hand_over"


@functools.lru_cache(maxsize=256)
def lower_attention(variant: Variant, tiles: Tiles, target: Target) -> Program:
    layout = layout_of(variant, tiles, target)
    generated = [
        SIGNATURE.declaration(),
        attention_traits(variant, SECOND_STAGE=layout.second_stage),
    ]
    generated += (_product_traits(name, product) for name, product in layout.products.items())
    entry = [*COMMON_STEPS, "attention_tiles"]
    entry += ["attention_facts", "attention_gradient"] if variant.gradients else ["attention"]
    subject = f"attention's gradients for {variant.gradients}" if variant.gradients else "attention"
    source = assemble(target, f"{subject}, {tiles}", _TILES, generated, *entry)
    return Program(source, target, tiles.warps * target.wave_size, SIGNATURE, layout.shared_bytes)


@functools.lru_cache(maxsize=64)
def lower_merging(variant: Variant, target: Target) -> Program:
    threads = variant.value_width // MERGED_RUN * MERGED_TOGETHER
    own = constants(THREADS=threads, MERGED_TOGETHER=MERGED_TOGETHER)
    source = _helper_source(variant, target, own, "attention_merge")
    return Program(source, target, threads, SIGNATURE, threads * MERGED_BYTES)


@functools.lru_cache(maxsize=64)
def lower_shifts(variant: Variant, target: Target) -> Program:
    own = constants(THREADS=HELPER_THREADS, LANES=HELPER_THREADS // SHIFTED_ROWS)
    source = _helper_source(variant, target, own, "attention_facts", "attention_shifts")
    return Program(source, target, HELPER_THREADS, SIGNATURE)


@functools.lru_cache(maxsize=64)
def lower_outlines(mask: ElementType, target: Target) -> Program:
    own = types(Mask=mask) + "\n" + constants(THREADS=HELPER_THREADS, BAND=BAND)
    source = _helper_source(Variant(F32, 0, 0), target, own, "attention_outlines")
    shared_bytes = HELPER_THREADS // target.wave_size * OUTLINE_BYTES
    return Program(source, target, HELPER_THREADS, SIGNATURE, shared_bytes)


def _helper_source(variant: Variant, target: Target, members: str, *entry: str) -> str:
    common = types(Element=variant.element), constants(SCALES_EARLY=variant.scales_early)
    generated = [SIGNATURE.declaration(), struct("Attention", *common, members)]
    subject = "a helper of attention"
    return assemble(target, subject, COMMON_TILES, generated, "attention_rows", *entry)


def attention_traits(variant: Variant, **sizes: int) -> str:
    # Scratch memory has room for a row's last vector.
    run = 1 if variant.is_ragged and not variant.is_split else VECTOR_BYTES // variant.result.size
    found = variant.gradients
    return struct(
        "Attention",
        types(Element=variant.element, Result=variant.result, Mask=variant.mask or F32),
        types(Sink=variant.sink, Length=variant.length, Page=variant.page or S32),
        constants(SCALES_EARLY=variant.scales_early, IS_CAPPED=variant.is_capped),
        constants(IS_MASKED=bool(variant.mask), IS_PAGED=bool(variant.page)),
        constants(IS_SPLIT=variant.is_split, BY_KEYS=variant.is_by_keys),
        *[constants(USES_SLOPES=found != "v", USES_WEIGHTS="v" in found)] * bool(found),
        constants(RESULT_RUN=run, STAGING_PITCH=variant.staging_pitch, BAND=BAND, **sizes),
    )


def _product_traits(name: str, product: Product) -> str:
    multiply, hand_over = warp_wrapper(product.given.instruction), product.hand_over
    if product.seen is not product.given:
        multiply = struct("Native", multiply) + _OTHER_WAY_ROUND
    taking = [constants(TAKES_REGISTERS=bool(hand_over))]
    if hand_over:
        taking.append(index_function("sum_for", ["i"], permutation("i", hand_over.sum_bits)))
    members = inner_product_traits(product.seen, product.starts, product.loads, multiply)
    return struct(name, types(Sums=f"Accumulator<{name}>"), *members, *taking)
