"""Lists the kernels that `gemm` can pick, for the suite to run."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from portable_gemm.description.codings import CODE_FORMATS, Coding
from portable_gemm.description.elements import BF16, CF32, F16, F32, F64, TF32, ElementType, Operand
from portable_gemm.description.fitting import fit
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.target import Target
from portable_gemm.description.typing_rules import default_result
from portable_gemm.errors import UnsupportedError
from portable_gemm.planning.candidates import (
    base_kernel,
    thin_kernels,
    warp_kernels,
)
from portable_gemm.planning.coded_tiles import coded_kernels
from portable_gemm.planning.options import Options
from portable_gemm.planning.tiles import specialised_kernels


def base_kernels(
    element: ElementType, kind: str = "plain", precision: str | None = None
) -> Iterator[Kernel]:
    """One for each layout of A and B, with the default result."""
    stored, result = element.stored, Operand(default_result(element), row_major=True)
    options = Options(
        precision=precision or (None if stored is element else element.name), kind=kind
    )
    layouts = list(itertools.product((True, False), (False, True)))
    for a_by_rows, b_by_rows in layouts[: 1 if element.per_unit > 1 else None]:
        yield base_kernel((Operand(stored, a_by_rows), Operand(stored, b_by_rows), result), options)


def each_tile_once(kernels: Iterable[Kernel]) -> Iterator[Kernel]:
    """Tiles take their types and layouts in turn, since there are thousands of combinations."""
    variants = defaultdict(list)
    for x in kernels:
        forms = x.cluster, x.ping_pong, x.swap_operands, x.converts_first, x.groups
        variants[x.threadblock[:2], x.warp[:2], forms].append(x)
    return (each[turn % len(each)] for turn, each in enumerate(variants.values()))


def pickable_specialised_kernels(target: Target) -> Iterator[Kernel]:
    rows = (i for i in target.instructions if i.pipeline == "specialised" and not i.is_fp8)
    types = dict.fromkeys(row.a_type for row in rows)
    bases = [base for element in types for base in base_kernels(element)]
    bases += base_kernels(F32, precision="tf32x3") if TF32 in types else []
    kernels = (kernel for base in bases for kernel in specialised_kernels(base, target))
    # Layouts that are repacked first share one compiled kernel. The last of them stands for all.
    yield from {fit(kernel, target): kernel for kernel in kernels}.values()


def tuned_warp_kernels(target: Target) -> Iterator[Kernel]:
    """Each tile of the float types that the warp loop has tiles of their own for."""
    families = [list(base_kernels(element)) for element in (F16, F32, F64, CF32)]
    families[0] += base_kernels(BF16, precision="f16")
    for bases in (*families, list(base_kernels(F32, precision="tf32x3"))):
        kernels = (x for base in bases for x in warp_kernels(base, target))
        large = (x for x in kernels if x.threadblock[0] > 64 or fit(x, target).is_lean)
        with contextlib.suppress(UnsupportedError):  # A small card may have no room for a type.
            yield from each_tile_once((*large, *thin_kernels(bases[0], target)))


def coded_bases(target: Target) -> Iterator[Kernel]:
    """Each format as checkpoints have it, by f16, another float, and each 8-bit instruction."""
    run, tile = 2 if "load_matrix" in target.features else 8, (64, 64, 64)
    weights = (
        Coding("int4", "f16", block=128, has_zeros=True, run=run),
        Coding("int4", "f32", block=32, run=run),
        Coding("int8", "bf16", has_zeros=True),
        Coding("fp8", "f32", 128, 128),
        Coding("fp8_e5m2", "f32"),
        Coding("mxfp4", "e8m0", block=32, run=run),
        Coding("nvfp4", "e4m3", block=16, has_tensor_scale=True, run=min(run, 4)),
        Coding("nf4", "f32", block=64, run=run),
    )
    others = zip(itertools.cycle((BF16, F32, BF16)), weights)
    for element, coding in (*((F16, coding) for coding in weights), *others):
        yield Kernel(
            f"{element}:row", f"{element}:column", "f32:row", tile, tile, b_coding=str(coding)
        )
    formats = {element: x.name for x in CODE_FORMATS.values() for element in x.instruction_types}
    pairs = dict.fromkeys((each.a_type, each.b_type) for each in target.instructions)
    for a, b in [*(pair for pair in pairs if set(pair) <= formats.keys()), (F16, F16)]:
        for rows, block in ((1, 0), (128, 128)):
            named = {
                "a_coding": str(Coding(formats.get(a, "f16"), "f32", 1, block)),
                "b_coding": str(Coding(formats.get(b, "fp8"), "f32", rows, block)),
            }
            yield Kernel(f"{a}:row", f"{b}:column", "f32:row", tile, tile, **named)  # type: ignore[arg-type]


def quantised_kernels(target: Target) -> Iterator[Kernel]:
    """A tile for each of those, and then each other tile with one of them."""
    families = [kernels for base in coded_bases(target) if (kernels := coded_kernels(base, target))]
    firsts = [each[turn * 7 % len(each)] for turn, each in enumerate(families)]
    yield from dict.fromkeys([*firsts, *each_tile_once(itertools.chain(*families))])
