"""Writes index functions, which only move bits about, as C++."""

from collections.abc import Mapping, Sequence

from portable_gemm.description.lanes import Bit


def move_bits(variable: str, moves: Mapping[int, int]) -> list[str]:
    """Terms whose sum has bit `moves[i]` equal to bit `i` of the variable."""
    fields: list[list[int]] = []  # [first source bit, first target bit, width]
    for source, target in sorted(moves.items()):
        if fields and (source - fields[-1][0] == target - fields[-1][1] == fields[-1][2]):
            fields[-1][2] += 1
        else:
            fields.append([source, target, 1])
    return [
        variable
        + (f" / {1 << source}" if source else "")
        + f" % {1 << width}"
        + (f" * {1 << target}" if target else "")
        for source, target, width in fields
    ]


def coordinate(variable: str, selected: Sequence[Bit | None], axis: str) -> list[str]:
    """Terms of the coordinate along `axis`, where bit `i` of the variable selects `selected[i]`."""
    moves = {index: bit.place for index, bit in enumerate(selected) if bit and bit.axis == axis}
    return move_bits(variable, moves)


def permutation(variable: str, places: Sequence[int]) -> list[str]:
    """Terms of the variable with its low bits moved to `places`, and the others left alone."""
    if list(places) == sorted(places):
        return [variable]
    span = 1 << len(places)
    return [f"{variable} / {span} * {span}", *move_bits(variable, dict(enumerate(places)))]


def index_function(name: str, parameters: Sequence[str], terms: Sequence[str]) -> str:
    declared = ", ".join(f"u32 {parameter}" for parameter in parameters)
    return f"static PG_CONSTEXPR u32 {name}({declared}) {{ return {' + '.join(terms) or 0}; }}"
