"""Prints the table of instructions for docs/targets.md, from the target files."""

import re

from portable_gemm.description.elements import OPERAND_TYPES
from portable_gemm.description.fitting import fit
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.target import Target, builtin_targets, find_target
from portable_gemm.description.typing_rules import default_result
from portable_gemm.description.values import format_shape


def cell(a: str, b: str, result: str, accumulator: str | None, target: Target) -> str:
    tile = 16, 16, 256 if a == "b1" else 64
    kernel = Kernel(f"{a}:row", f"{b}:column", f"{result}:row", tile, tile, 1, accumulator)
    warp = fit(kernel, target).instruction
    if warp.op_class == "simt" and warp.builtins:
        return warp.name.partition("_")[0]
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


def fp8_cell(target: Target) -> str:
    rows = [each for each in target.instructions if each.is_fp8]
    if not rows:
        return "as f16"
    family = re.split(r"[._]", rows[0].name)[0]
    return f"{family} {format_shape(rows[0].shape)}" * bool(rows[0].a) or family


def table() -> str:
    """Targets that fare alike share a line, and types that do a column."""
    types = [(x.name, x.name, x.name, default_result(x).name, None) for x in OPERAND_TYPES]
    types += [(f"{a} by {b}", a, b, "s32", None) for a, b in (("s8", "u8"), ("s4", "u4"))]
    types += [("f16, f16 sums", "f16", "f16", "f16", "f16")]
    targets = [find_target(name) for name in sorted(builtin_targets(), key=in_order)]
    cells = {label: [cell(*each, x) for x in targets] for label, *each in types}
    columns = alike(cells | {"fp8": [fp8_cell(x) for x in targets]})
    rows = alike({x.name: [each[i] for each in columns.values()] for i, x in enumerate(targets)})
    lines = [["Target", *columns], ["---"] * (len(columns) + 1)]
    lines += [[names, *cells] for names, cells in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def in_order(name: str) -> tuple[bool, int, str]:
    return name.startswith("gfx"), len(name), name


def alike(lines: dict[str, list[str]]) -> dict[str, tuple[str, ...]]:
    labels: dict[tuple[str, ...], list[str]] = {}
    for label, cells in lines.items():
        labels.setdefault(tuple(cells), []).append(label)
    return {", ".join(names): cells for cells, names in labels.items()}


if __name__ == "__main__":
    print(table())
