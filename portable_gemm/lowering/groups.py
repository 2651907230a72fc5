"""The small kernels round a grouped product, and round a mixture of experts' two."""

import functools

from portable_gemm.description.elements import ElementType
from portable_gemm.description.signature import ADDRESS, SIZE, Argument, Signature, alike
from portable_gemm.description.target import Target
from portable_gemm.lowering.arguments import COUNT, DIVISOR, MATRIX
from portable_gemm.lowering.members import constants, struct, types
from portable_gemm.lowering.source import HELPER_THREADS, Program, assemble

SHARE_BYTES = 16
SCAN_BYTES = 4  # Of shared memory, for each warp.
_SHARES = Signature(
    "Arguments",
    *alike(("ends", "result"), MATRIX),
    Argument("shares", ADDRESS),
    *alike(("first_work", "columns"), SIZE),
    *alike(("groups", "rows", "height"), COUNT),
    Argument("clearers", COUNT, "How many blocks share out the rows past the last end."),
)
_EXPERTS = Signature(
    "Arguments",
    *alike(("experts", "weights", "by_tokens"), MATRIX, "These have a row for each token."),
    Argument("by_rows", MATRIX, "This has one for each choice, in the order of the experts."),
    Argument("rows", MATRIX, "Which of those each choice has."),
    Argument("ends", MATRIX, "Where each expert's end."),
    Argument("first_work", SIZE),
    *alike(("tokens", "width", "count"), COUNT),
    Argument("chosen", DIVISOR),
    Argument("pieces", DIVISOR, "How many blocks share a token's columns."),
)


@functools.lru_cache(maxsize=64)
def lower_shares(end: ElementType, result: ElementType, target: Target) -> Program:
    traits = struct("Shares", types(End=end, Result=result), constants(THREADS=HELPER_THREADS))
    tiles, generated = (
        ["arguments", "tile_order", "groups", "scan"],
        [_SHARES.declaration(), traits],
    )
    source = assemble(target, "the list of a product's groups", tiles, generated, "shares")
    return _scanning(source, target, _SHARES)


@functools.lru_cache(maxsize=64)
def lower_experts(step: str, target: Target, run: int = 1, **named: ElementType) -> Program:
    """`step` is sort, gather or mix. A thread of the last two takes a `run` of columns."""
    traits = struct("Experts", types(**named), constants(THREADS=HELPER_THREADS, RUN=run))
    tiles, generated = ["arguments", "divisor", "scan"], [_EXPERTS.declaration(), traits]
    entry = "experts_rows", f"experts_{step}"
    source = assemble(target, f"the experts' {step}", tiles, generated, *entry)
    return _scanning(source, target, _EXPERTS)


def _scanning(source: str, target: Target, signature: Signature) -> Program:
    shared_bytes = HELPER_THREADS // target.wave_size * SCAN_BYTES
    return Program(source, target, HELPER_THREADS, signature, shared_bytes)
