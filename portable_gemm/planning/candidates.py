"""The kernels that `gemm` chooses among, each with a base kernel's types, layouts and epilogue."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from portable_gemm.description.elements import B1, BF16, CF32, F16, F32, S32, U32, Operand
from portable_gemm.description.fitting import deepest, fit, gains_from_f16
from portable_gemm.description.kernel import Kernel, may_convert_first, operand_type, operands
from portable_gemm.description.schedule import least_lean_access
from portable_gemm.description.target import Target
from portable_gemm.description.values import round_up
from portable_gemm.errors import UnsupportedError
from portable_gemm.lowering.traits import MAX_UNROLLED_BYTES
from portable_gemm.planning.extras import is_pair
from portable_gemm.planning.options import Options
from portable_gemm.planning.tiles import lean_kernels

# (threadblock m, n; warp m, n), largest first.
WARP_TILES = (
    (128, 128, 64, 64),
    (128, 128, 64, 32),
    (128, 64, 32, 32),
    (64, 64, 32, 32),
    (64, 32, 32, 16),
    (32, 32, 16, 16),
)
THIN_WIDTHS = (32, 64, 96)
LEAST_CONVERTING_SIDE = 96  # Problems that suit smaller tiles cannot pay for a further pass.


def base_kernel(matrices: Sequence[Operand], options: Options) -> Kernel:
    """A kernel whose tiles are still to be chosen."""
    return _base_kernel(tuple(matrices), options)


@functools.lru_cache(maxsize=256)
def _base_kernel(matrices: tuple[Operand, ...], options: Options) -> Kernel:
    a, b, c = map(str, matrices)
    tile = 64, 64, 32
    shared = ("kind", "conjugate", "precision", "activation", "epilogue")
    fields = {name: getattr(options, name) for name in shared}
    return Kernel(a, b, c, tile, tile, pair=is_pair(options.epilogue), **fields)


def thin_kernels(base: Kernel, target: Target, n: int = 0) -> list[Kernel]:
    """For a k of a few elements and a narrow result, where the work is all in the epilogue.

    Each warp has whole rows. With `n`, only the narrowest that spans it.
    """
    is_usual = base.kind == "plain" and not (base.alignment or base.pair)
    if not (is_usual and base.a.startswith(("f16:row", "bf16:row")) and base.precision != "f16"):
        return []
    widths = [width for width in THIN_WIDTHS if not n or width == round_up(n, 32)]
    # Without matrix loads, rows of 16 would be read in half vectors, which conflict on banks.
    k = 16 if "load_matrix" in target.features else 32
    kernels = (replace(base, threadblock=(64, width, k), warp=(16, width, k)) for width in widths)
    return [each for kernel in kernels for each in deepest(kernel, 2, target)]


def warp_kernels(base: Kernel, target: Target, every: bool = False) -> list[Kernel]:
    """With `every`, also those that seldom win."""
    few = few_warp_kernels(base, target)
    is_lean = fit(few[-1], target).is_lean
    kernels = (is_lean and lean_kernels(base, target, every)) or few
    if may_convert_first(base) and gains_from_f16(base, target):
        converting = lean_kernels(replace(base, converts_first=True), target, every)
        return kernels + [x for x in converting if min(x.threadblock[:2]) >= LEAST_CONVERTING_SIDE]
    return kernels


def few_warp_kernels(base: Kernel, target: Target) -> list[Kernel]:
    """Large tiles and then a small one, each with sums that leave registers for the rest."""
    a = operand_type(base)
    is_narrow = base.alignment and min(base.alignment[:2]) * a.size < least_lean_access(base)
    interleave = max(each.interleave for each in operands(base))
    # Rows of 64 bytes keep two stages of a large tile within every target's shared memory.
    k = max(min(64 // a.size, 32 if is_narrow else 64), 8, interleave) * a.per_unit
    stages = 4 if "async_copy" in target.features else 2
    tiles = [_for_members(tile, base) for tile in WARP_TILES]
    kernels = [x for tile in tiles for x in _tiled(base, tile, k, stages, target)]
    if not kernels:
        _refuse(_with_tile(base, tiles[-1], k), target)
    large = [] if is_narrow else _large_kernels(kernels, stages, target)
    is_decoding = a in (F16, BF16, F32) and base.kind == "plain" and not is_narrow
    short = _tiled(base, (16, 64, 16, 16), max(k, 32), stages, target) if is_decoding else []
    return list(dict.fromkeys([*large, *short, _largest(kernels, 32, 64, target)]))


def _for_members(tile: Sequence[int], base: Kernel) -> tuple[int, ...]:
    """A pair has twice the sums and weights for each column, so it gets half the columns."""
    return tile[0], tile[1] >> base.pair, tile[2], tile[3] >> base.pair


def _tiled(base: Kernel, tile: Sequence[int], k: int, stages: int, target: Target) -> list[Kernel]:
    return [*deepest(_with_tile(base, tile, k), stages, target)]


def _with_tile(base: Kernel, tile: Sequence[int], k: int) -> Kernel:
    m, n, *warp = tile
    return replace(base, threadblock=(m, n, k), warp=(*warp, k))


def _refuse(smallest: Kernel, target: Target) -> None:
    try:
        fit(replace(smallest, stages=1), target)
    except UnsupportedError as error:
        raise UnsupportedError(
            f"{target.name} has room for no kernel of {smallest.a} by {smallest.b}. "
            f"With the smallest tile, {error}"
        ) from None


def _largest(kernels: list[Kernel], registers: int, rows: int, target: Target) -> Kernel:
    fitting = (
        x for x in kernels if _sum_registers(x, target) <= registers and x.threadblock[0] <= rows
    )
    return next(fitting, kernels[-1])


def _large_kernels(kernels: list[Kernel], stages: int, target: Target) -> list[Kernel]:
    base = kernels[0]
    a, _, _ = matrices = operands(base)
    is_simt, is_async = fit(base, target).instruction.op_class == "simt", stages > 2
    if (
        base.kind != "plain"
        or base.precision == "tf32x3"
        or any(x.interleave > 1 for x in matrices)
    ):
        return [_largest(kernels, 64, 128, target)]  # These need more registers.
    # LLVM gives each such sum a 64-bit register, and with 32 lanes it overrates b1's room too.
    is_costly = a.type in (S32, U32) or (a.type is B1 and target.wave_size < 64)
    if is_costly and target.language == "hip" and target.registers <= 256:
        return [_largest(kernels, 32, 128, target)]
    # SIMT's fragments are large, except in complex types, where each value is used four times.
    is_roomy = not is_simt or (a.type is CF32 and is_async)
    is_roomy &= a.row_major or not base.pair  # Else its addresses take too many registers.
    return [_with_longer_k(_largest(kernels, 128 if is_roomy else 64, 128, target), target)]


def _with_longer_k(kernel: Kernel, target: Target) -> Kernel:
    """Where copies need no registers, a longer k spares a wide float type many of its barriers."""
    schedule = fit(kernel, target)
    a, k, stages = schedule.a, 32, 3
    if schedule.instruction.op_class == "simt":  # Only as much of k as can be unrolled.
        k = min(
            k,
            MAX_UNROLLED_BYTES // (schedule.sums_per_lane * schedule.instruction.accumulator.size),
        )
    if a.type is CF32:
        stages = kernel.stages
    would_spill = a.type.size == 8 and not a.row_major  # It needs an address for each k.
    # Compiled for a card with both pipelines, tf32 would spill too, and seldom takes this loop.
    would_spill |= any(
        x.pipeline == "specialised" and x.a_type is schedule.instruction.a_type
        for x in target.instructions
    )
    is_wide = a.type.is_float and kernel.precision != "f16" and kernel.threadblock[2] < k
    if not is_wide or would_spill or kernel.stages < 3:
        return kernel
    longer = _tiled(kernel, (*kernel.threadblock[:2], *kernel.warp[:2]), k, stages, target)
    return next((each for each in longer if each.stages >= 3), kernel)


def _sum_registers(kernel: Kernel, target: Target) -> int:
    """As on a card with 32 lanes, so that every target gets the same tiles."""
    return kernel.warp[0] * kernel.warp[1] * max(4, fit(kernel, target).total_bytes) // (4 * 32)
