"""Hypothesis's strategies for kernels, and for problems that a given kernel can be asked to run."""

from typing import NamedTuple

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from portable_gemm.description.elements import parse_type
from portable_gemm.description.kernel import SPLIT_K_MODES, operands
from portable_gemm.description.typing_rules import ACTIVATIONS
from portable_gemm.suite.cases import Case

SEEDED = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
# Operands, and the results that they may have.
TYPES = [
    *[(x, ("f16", "bf16", "f32")) for x in ("f16", "f16", "bf16", "f32", "f32")],
    *[(x, ("s32", "s8", "f32")) for x in ("s8", "u8", "s16", "s4")],
    *[(x, (x,)) for x in ("f64", "cf32", "s64")],
]
VIEWS = ("dense", "padded", "shifted", "stepped", "reversed", "broadcast")


def one_of(*values):
    return st.sampled_from(values)


@st.composite
def kernel_fields(draw, target):
    """Most can run on the target, and the rest must be refused."""
    element, results = draw(one_of(*TYPES))
    result, operand = draw(one_of(*results)), parse_type("", element)
    a, b, c = (draw(one_of("row", "column")) for _ in range(3))
    a, b = ("row", "column") if operand.per_unit > 1 else (a, b)
    fields = {"a": f"{element}:{a}", "b": f"{element}:{b}", "c": f"{result}:{c}"}
    if not operand.part:
        usable = ACTIVATIONS if parse_type("", result).is_float else ("relu", "relu6")
        fields["activation"] = draw(one_of(None, *usable))
    if element == "f32":
        fields["precision"] = draw(one_of("ieee", "tf32", "tf32x3", "f16"))
    fields["swap_operands"] = draw(st.booleans())
    fields["split_k_mode"] = draw(one_of(None, *SPLIT_K_MODES))
    has_wgmma = element in ("f16", "bf16", "s8", "u8") or "tf32" in fields.get("precision", "")
    tiles = _specialised_tiles if target == "sm90" and has_wgmma and draw(st.booleans()) else _tiles
    return fields | tiles(draw, operand, fields)


def _tiles(draw, operand, fields):
    k = max(16, 32 // operand.size) * operand.per_unit * draw(one_of(1, 2))
    warp = draw(one_of(16, 32, 48)), draw(one_of(16, 32, 64)), k
    warps = draw(one_of((1, 1, 1), (2, 1, 1), (1, 2, 1), (2, 2, 1), (1, 1, 2), (3, 1, 1)))
    tiles = {
        "threadblock": tuple(x * y for x, y in zip(warp, warps, strict=True)),
        "warp": warp,
        "stages": draw(st.integers(1, 4)),
        "op_class": draw(one_of(None, None, None, "simt")),
    }
    if operand.per_unit == 1:
        tiles["alignment"] = draw(one_of(None, 1, 1))
    if operand.name == "f16":
        tiles["accumulator"] = draw(one_of(None, None, "f16"))
    if operand.per_unit == 1 and not (operand.part or fields["activation"]):
        serial = fields["split_k_mode"] in ("parallel", "serial")
        tiles["kind"] = draw(one_of("plain", "planar", "plain" if serial else "array"))
    return tiles


def _specialised_tiles(draw, operand, fields):
    k, n = 128 // operand.size, draw(one_of(64, 128))
    consumers = draw(st.integers(1, 3))
    return {
        "pipeline": "specialised",
        "threadblock": (64 * consumers, n, k),
        "warp": (64, n, k),
        "stages": draw(st.integers(2, 4)),
        "cluster": draw(one_of((1, 1), (2, 1), (1, 2))),
        "ping_pong": consumers == 1 and draw(st.booleans()),
    }


class Problem(NamedTuple):
    case: Case
    views: dict[str, str]  # How each array lies in memory.


@st.composite
def problems(draw, kernel):
    """Those for an aligned kernel are aligned too, so that each needs no compiling of its own."""
    is_free = bool(kernel.alignment) or kernel.pipeline == "specialised"
    is_packed = operands(kernel)[0].type.per_unit > 1
    step = 1 if is_free else 16
    size = tuple(
        step * draw(st.integers(0, (2 * tile + 20) // step) | st.integers(1, 3))
        for tile in kernel.threadblock
    )
    is_whole = not operands(kernel)[2].type.is_float
    scalars = one_of(1, -2, 0) if is_whole else one_of(1, -2, 0, 0.5, 0.3)
    case = Case(
        "drawn",
        size,
        kernel,
        batch=draw(st.integers(1, 3)) if is_free or kernel.kind != "array" else 1,
        alpha=draw(scalars),
        beta=draw(scalars),
        bias=draw(st.booleans()),
        split_k=draw(st.integers(1, 4)) if kernel.split_k_mode else 1,
    )
    if is_packed or kernel.kind != "plain":
        return Problem(case, {})
    views = one_of(*VIEWS) if is_free else one_of("dense", "padded")
    return Problem(case, {name: draw(views) for name in ("a", "b", "c", "bias", "out")})


def examples(strategy, count, number=0):
    """Draws from a strategy outside a test, so that the draws can be run in parallel."""
    found = []

    @seed(number)
    @settings(SEEDED, derandomize=False, max_examples=count, phases=[Phase.generate])
    @given(strategy)
    def gather(value):
        found.append(value)

    gather()
    return found
