"""The named operations. A name that has been released stays, and keeps its kernel."""

import fnmatch
import functools
import itertools
import os
from collections.abc import Iterator
from dataclasses import replace

from portable_gemm.description.elements import (
    B1,
    BF16,
    F16,
    F32,
    F64,
    OPERAND_TYPES,
    S4,
    S8,
    TF32,
    U4,
    U8,
    ElementType,
    Operand,
)
from portable_gemm.description.kernel import SPLIT_K_MODES, Kernel, accumulator_type, operands
from portable_gemm.description.target import find_target
from portable_gemm.description.typing_rules import default_result
from portable_gemm.description.values import format_shape, parse_text
from portable_gemm.errors import ArgumentError, nearest_hint
from portable_gemm.library.description import runs_on
from portable_gemm.library.names import Layout
from portable_gemm.library.operation import Operation
from portable_gemm.library.tiles import with_hopper_tiles, with_warp_tiles

_LAYOUTS = ("row", "column"), ("row", "row"), ("column", "column"), ("column", "row")


def operations(target: str | os.PathLike[str] | None = None, pattern: str = "*") -> list[Operation]:
    """Those whose names match the wildcards, in any letter case, and that `target` can run."""
    chosen = None if target is None else find_target(target)
    wanted = parse_text("pattern", pattern).lower()
    return [
        Operation(name, kernel, chosen)
        for name, kernel in _catalogue().items()
        if fnmatch.fnmatchcase(name.lower(), wanted) and (chosen is None or runs_on(kernel, chosen))
    ]


def find(name: str) -> Operation:
    plain = parse_text("an operation's name", name)
    kernel = _mnn_kernels().get(plain) or _catalogue().get(plain)
    if kernel is None:
        raise ArgumentError(f"there is no operation {name!r}.{nearest_hint(name, _catalogue())}")
    return Operation(plain, kernel)


@functools.cache
def _catalogue() -> dict[str, Kernel]:
    return _mnn_kernels() | {_name(kernel): kernel for kernel in _own_kernels()}


@functools.cache
def _mnn_kernels() -> dict[str, Kernel]:
    """The configurations of MNN's CUDA backend, under its names."""
    kernels = {}
    types = ("f16", "f16"), ("f16", "f32"), ("f32", "f32")
    for (operand, result), epilogue in itertools.product(types, ("Linear", "Relu", "Relu6")):
        stem = f"{operand}_{result}".upper() + f"_{epilogue}"
        matrices = f"{operand}:row", f"{operand}:column", f"{result}:row"
        wide = Kernel(*matrices, (64, 64, 64), (32, 32, 64), accumulator="f32", activation=epilogue)
        narrow = replace(wide, alignment=(8 if operand == "f16" else 4,) * 2 + (1,))
        kernels[f"GemmCuda_{stem}_AlignCuda"] = replace(narrow, op_class="simt")
        for (align, stores), (chip, shape, mode) in itertools.product(
            (("AlignCuda", narrow), ("AlignTensor", wide)),
            (("Sm70", (8, 8, 4), None), ("Sm75", (16, 8, 8), "serial")),
        ):
            kernels[f"GemmTensor_{stem}_{align}_{chip}"] = replace(
                stores,
                precision="f16" if operand == "f32" else None,
                preferred_instruction=shape,
                split_k_mode=mode,
            )
    return kernels


def _own_kernels() -> Iterator[Kernel]:
    for element, kind in itertools.product(OPERAND_TYPES, ("plain", "array", "planar")):
        if kind == "plain" or (element.per_unit == 1 and not (kind == "planar" and element.part)):
            for layouts in _LAYOUTS[: 1 if element.per_unit > 1 else None]:
                for variant in _variants(_base(element, layouts, kind)):
                    yield from with_warp_tiles(variant)
    for element, layouts in itertools.product((F16, BF16), _LAYOUTS):
        yield from with_hopper_tiles(_base(element, layouts))
    # Hopper's kernels copy these types' operands as need be, so one layout stands for all.
    for element in (TF32, S8, U8):
        yield from with_hopper_tiles(_base(element, ("column", "row")))
    yield from with_hopper_tiles(replace(_base(F32, ("column", "row")), precision="tf32x3"))
    for element in (F16, BF16, TF32, F64, S8, U8, S4, U4, B1):
        for layouts in _LAYOUTS[: 1 if element.per_unit > 1 else None]:
            for variant in _wmma_variants(replace(_base(element, layouts), op_class="wmma")):
                yield from with_warp_tiles(variant)


def _base(element: ElementType, layouts: tuple[str, str], kind: str = "plain") -> Kernel:
    """Its tiles are still to be given."""
    a, b = (f"{element.stored}:{layout}" for layout in layouts)
    c = f"{default_result(element)}:row"
    tile, precision = (64, 64, 32), "tf32" if element is TF32 else None
    return Kernel(a, b, c, tile, tile, kind=kind, precision=precision)


def _variants(base: Kernel) -> Iterator[Kernel]:
    a, b, result = operands(base)
    yield base
    yield replace(base, c=str(result.transposed()))
    if base.kind == "planar" or a.type.part:
        for conjugate in ((True, False), (False, True), (True, True)):
            yield replace(base, conjugate=conjugate)
    if a.type.is_float and a.type.bits == 16:
        yield replace(base, c="f32:row")
    if base.kind != "plain":
        return
    if a.type is F16:
        for layout, op_class in itertools.product(("row", "column"), (None, "simt")):
            yield replace(base, c=f"f16:{layout}", accumulator="f16", op_class=op_class)
    if other := {S8: U8, U8: S8, S4: U4, U4: S4}.get(a.type):
        yield replace(base, b=str(b._replace(type=other)))
    if a.row_major and not b.row_major:
        yield from (replace(base, split_k_mode=mode) for mode in SPLIT_K_MODES[1:])
        for group in (4, 16) if a.type in (S8, U8, F16) else ():
            left, right = Operand(a.type, True, group), Operand(b.type, False, group)
            yield replace(base, a=str(left), b=str(right))


def _wmma_variants(base: Kernel) -> Iterator[Kernel]:
    a, _, result = operands(base)
    for layout in ("row", "column"):
        yield replace(base, c=f"{result.type}:{layout}")
        if a.type is F16:
            yield replace(base, c=f"f32:{layout}")
            yield replace(base, c=f"f16:{layout}", accumulator="f16")


def _name(kernel: Kernel) -> str:
    a, b, result = operands(kernel)
    letters = {"row": "t", "column": "n"}
    layouts = [letters.get(x.layout) or Layout(x.layout) for x in (a, b, result)]
    words = [
        {"plain": "gemm", "array": "gemm_array", "planar": "gemm_planar_complex"}[kernel.kind],
        kernel.precision or "_".join(dict.fromkeys((a.type.name, b.type.name))),
        f"to_{result.type}",
        kernel.accumulator and f"sum_{accumulator_type(kernel)}",
        "".join(layouts),
        any(kernel.conjugate) and "conj_" + "a" * kernel.conjugate[0] + "b" * kernel.conjugate[1],
        format_shape(kernel.threadblock),
        kernel.op_class,
        kernel.pipeline != "warp"
        and f"{kernel.pipeline}_{format_shape(kernel.warp[:2])}_{format_shape(kernel.cluster)}",
        kernel.ping_pong and "ping_pong",
        kernel.swap_operands and "swapped",
        kernel.split_k_mode,
    ]
    return "_".join(word for word in words if word)
