"""Measures an instruction's lane layouts.

A slot is one element of one lane. With a single 1 in a slot of A and another in a slot of B, the
result has a 1 only if the two share their k, and its place tells their m and n. Since each bit of a
slot's number selects one coordinate bit, trying slot 0 and the powers of two is enough.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from portable_gemm.description.instruction import Instruction
from portable_gemm.description.lanes import Bit, LaneLayout, log2
from portable_gemm.errors import ArgumentError
from portable_gemm.ops.probe import computes_exactly, execute
from portable_gemm.runtime.selection import Location

# Which of the result's slots was set, for the slot bits of A and B. None stands for slot 0.
Outcomes = dict[tuple[int | None, int | None], int | None]


def measure_layouts(location: Location, instruction: Instruction) -> Instruction | None:
    """The instruction with the layouts that it has here, or None if no layouts explain it."""
    assert instruction.a and instruction.b
    outcomes = _try_single_ones(location, instruction, instruction.a, instruction.b)
    a_bits, b_bits = _used_bits(instruction.a), _used_bits(instruction.b)
    m_bits = [i for i in a_bits if outcomes[i, None]]
    n_bits = [j for j in b_bits if outcomes[None, j]]
    a = _named(instruction.a, m_bits, "m")
    a |= _named(instruction.a, [i for i in a_bits if i not in m_bits], "k")
    b = _named(instruction.b, n_bits, "n")
    b |= {j: a[i] for i in a_bits for j in b_bits if outcomes[i, j] == 0}
    c = {log2(outcomes[i, None] or 0): a[i] for i in m_bits}
    c |= {log2(outcomes[None, j] or 0): b[j] for j in n_bits}
    m, n, k = instruction.shape
    try:
        measured = replace(
            instruction,
            a=_layout(instruction.a, a, m=m, k=k),
            b=_layout(instruction.b, b, n=n, k=k),
            c=_layout(instruction.c, c, m=m, n=n),
        )
    except ArgumentError:
        return None
    return measured if computes_exactly(location, measured) else None


def _used_bits(layout: LaneLayout) -> list[int]:
    return [position for position, bit in enumerate(layout.slot_bits) if bit]


def _single_one(layout: LaneLayout, position: int | None) -> np.ndarray[Any, Any]:
    """Lanes that differ only in an ignored bit must hold the same values."""
    used = sum(1 << each for each in _used_bits(layout))
    slots = np.arange(1 << len(layout.slot_bits))
    return np.asarray(slots & used == (0 if position is None else 1 << position))


def _try_single_ones(
    location: Location, instruction: Instruction, a: LaneLayout, b: LaneLayout
) -> Outcomes:
    pairs = [(i, j) for i in (None, *_used_bits(a)) for j in (None, *_used_bits(b))]
    left = np.array([_single_one(a, i) for i, _ in pairs])
    right = np.array([_single_one(b, j) for _, j in pairs])
    zeros = np.zeros((len(pairs), 1 << len(instruction.c.slot_bits)))
    results = execute(location, instruction, left, right, zeros)
    if instruction.a_type.bits == 1:  # x XOR y is x + y - 2xy, which holds the product.
        results = execute(location, instruction, left, right & False, zeros) - results
        results += execute(location, instruction, left & False, right, zeros)
    set_slots = [np.flatnonzero(result) for result in results]
    return {pair: int(s[0]) if len(s) else None for pair, s in zip(pairs, set_slots, strict=True)}


def _named(layout: LaneLayout, positions: list[int], axis: str) -> dict[int, Bit]:
    """Any order of an axis's bits is as good as another, so the row's is kept where it fits."""
    known = {at: bit for at, bit in enumerate(layout.slot_bits) if bit and bit.axis == axis}
    if sorted(known) == positions:
        return known
    return {position: Bit(axis, place) for place, position in enumerate(positions)}


def _layout(like: LaneLayout, named: dict[int, Bit], **extents: int) -> LaneLayout:
    bits = [named.get(position) for position in range(len(like.slot_bits))]
    element, lane = bits[: len(like.element)], bits[len(like.element) :]
    if None in element:
        raise ArgumentError("an element's bit selects nothing")
    layout = LaneLayout(tuple(lane), tuple(bit for bit in element if bit))
    layout.check("the measured layout", 1 << len(lane), extents)
    return layout
