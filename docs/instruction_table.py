"""Prints the table of instructions for docs/targets.md, from the target files."""

import re

from portable_gemm.description.elements import OPERAND_TYPES
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import fit
from portable_gemm.description.target import Target, builtin_targets, find_target
from portable_gemm.description.typing_rules import default_result
from portable_gemm.description.values import format_shape


def cell(a: str, b: str, result: str, accumulator: str | None, target: Target) -> str:
    tile = 16, 16, 256 if a == "b1" else 64
    kernel = Kernel(f"{a}:row", f"{b}:column", f"{result}:row", tile, tile, 1, accumulator)
    warp = fit(kernel, target).instruction
    if warp.op_class == "simt":
        return "packed SIMT" if accumulator else "SIMT"
    types = warp.a_type, warp.b_type, warp.accumulator
    more = [
        i
        for i in target.instructions
        if i.a is None and (i.a_type, i.b_type, i.accumulator) == types
    ]
    family = re.split(r"[._]", warp.name)[0]
    return f"{family} {format_shape(warp.nominal_shape or warp.shape)}" + ", wgmma" * bool(more)


def table() -> str:
    targets = [find_target(name) for name in builtin_targets()]
    rows = [(x.name, x.name, x.name, default_result(x).name, None) for x in OPERAND_TYPES]
    rows += [(f"{a} by {b}", a, b, "s32", None) for a, b in (("s8", "u8"), ("s4", "u4"))]
    rows += [("f16, f16 sums", "f16", "f16", "f16", "f16")]
    labels: dict[tuple[str, ...], list[str]] = {}  # Types that fare alike share a line.
    for label, *types in rows:
        labels.setdefault(tuple(cell(*types, target) for target in targets), []).append(label)
    lines = [["Type", *(target.name for target in targets)], ["---"] * (len(targets) + 1)]
    lines += [[", ".join(names), *cells] for cells, names in labels.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    print(table())
