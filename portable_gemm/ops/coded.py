"""Takes a call's Quantized operands apart, into arrays that each have a slot like any other."""

from collections.abc import Sequence
from typing import Any

from portable_gemm.arrays.quantised import Quantized, with_all_parts
from portable_gemm.errors import ArgumentError
from portable_gemm.planning.coded import OPERANDS
from portable_gemm.planning.extras import PAIRED_B, is_pair
from portable_gemm.planning.options import Keywords
from portable_gemm.planning.problem import A, B

_new_tuple = tuple.__new__
_SINGLE, _PAIR = (A, B), tuple(OPERANDS.values())


def taken_apart(values: Sequence[Any], keywords: Keywords) -> tuple[tuple[Any, ...], Keywords]:
    """Each operand's slot gets its codes. Its other arrays come last, before alpha and beta."""
    *arrays, alpha, beta = values
    slots = _PAIR if is_pair(keywords.epilogue) else _SINGLE
    if slots is _PAIR:
        arrays[B], arrays[PAIRED_B] = coded_alike(values[B], values[PAIRED_B])
    encodings: list[Any] = [None] * len(slots)
    for i, slot in enumerate(slots):
        if type(operand := arrays[slot]) is Quantized:
            arrays[slot], encodings[i] = operand.arrays[0], operand.encoding
            arrays += operand.arrays[1:]
    if not any(encodings):
        return tuple(values), keywords
    *others, _ = keywords  # Its encodings come last, and `_replace` would cost a microsecond.
    return (*arrays, alpha, beta), _new_tuple(Keywords, (*others, tuple(encodings)))


def coded_alike(*members: Any) -> tuple[Any, ...]:
    """One may have left out its zeros, say, since they were all the usual one."""
    _check_pair(*members)
    if type(members[0]) is Quantized and members[0].encoding.coding != members[1].encoding.coding:
        return tuple(map(with_all_parts, members))
    return members


def _check_pair(*members: Any) -> None:
    """Their arrays' shapes would hide a difference, or show one in the wrong terms."""
    first, second = (
        (x.shape, x.encoding.is_transposed) if type(x) is Quantized else None for x in members
    )
    if first != second:
        a, b = (repr(x) if type(x) is Quantized else "an ordinary array" for x in members)
        raise ArgumentError(
            "the two matrices of b must both be quantised along the same axis, and have one "
            f"shape; they are {a} and {b}"
        )
