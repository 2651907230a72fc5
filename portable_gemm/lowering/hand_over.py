"""Works out whether one product's sums can be the next one's A without leaving their lanes.

The order of the second product's k is free, as long as its B is loaded to match. So it is enough
that each lane bit selects the same row in both layouts, or else some column in both.
"""

from dataclasses import replace
from typing import NamedTuple

from portable_gemm.description.instruction import Instruction
from portable_gemm.description.lanes import Bit, LaneLayout, bits


class HandOver(NamedTuple):
    steps: int  # Of the second instruction, in one fragment.
    k_order: dict[Bit, Bit]  # Which bit of the column each bit of its k stands for.
    sum_bits: tuple[int, ...]  # Where each bit of an element's number goes in that of its sum.


def in_registers(first: Instruction, second: Instruction) -> HandOver | None:
    sums, wanted = _renamed(first.c, {"n": "k"}), second.a
    assert wanted
    lanes = list(zip(wanted.lane, sums.lane, strict=True))
    if not all(x and y and (x == y or x.axis == y.axis == "k") for x, y in lanes):
        return None
    n, k = first.shape[1], second.shape[2]
    held, taken = sums.element + bits("k", n, k), wanted.element + bits("k", k, n)
    along_k = ([bit for bit in each if bit.axis == "k"] for each in (taken, held))
    order = {x: y for x, y in (*lanes, *zip(*along_k, strict=True)) if x and y and x.axis == "k"}
    return HandOver(max(1, n // k), order, tuple(held.index(order.get(x, x)) for x in taken))


def transposed(instruction: Instruction) -> Instruction:
    """The layouts that it has when it is given its operands the other way round."""
    (m, n, k), a, b, c = instruction.shape, instruction.a, instruction.b, instruction.c
    assert a and b
    a, b, c = (_renamed(layout, {"m": "n", "n": "m"}) for layout in (b, a, c))
    return replace(instruction, shape=(n, m, k), a=a, b=b, c=c)


def is_better_transposed(instruction: Instruction) -> bool:
    """The fewer lanes a row spans, the less it costs to reduce."""
    axes = [bit.axis for bit in instruction.c.lane if bit]
    return axes.count("m") < axes.count("n")


def _renamed(layout: LaneLayout, names: dict[str, str]) -> LaneLayout:
    def renamed(bit: Bit) -> Bit:
        return bit._replace(axis=names.get(bit.axis, bit.axis))

    lane = tuple(bit and renamed(bit) for bit in layout.lane)
    return LaneLayout(lane, tuple(map(renamed, layout.element)))
