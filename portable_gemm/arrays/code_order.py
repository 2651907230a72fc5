"""The order in which codes are stored, which makes each lane's 16-byte load its own operands.

Each 128 codes of a row take four vectors. Runs of neighbours are dealt out to those in turn, as an
instruction deals k out to its lanes. Within a word, neighbours lie 16 bits apart, so that one mask
puts two of them in the places of two 16-bit floats.
"""

from portable_gemm.arrays.kinds import known_kind
from portable_gemm.arrays.portable import Array, library_of, padded
from portable_gemm.description.codings import QUARTERS, STEP, Coding
from portable_gemm.description.elements import U8, ElementType
from portable_gemm.description.values import ceil_div, round_up
from portable_gemm.runtime.selection import current_choice


def stored(codes: Array, coding: Coding) -> Array:
    """From a byte for each code."""
    size = coding.row_bytes(codes.shape[-1])
    if coding.codes.bits == 8:
        return padded(codes, U8, size)
    dealt = _swapped(
        padded(codes, U8, 2 * size), STEP // (QUARTERS * coding.run), QUARTERS, coding.run
    )
    nibbles = _swapped(dealt, 4, 2, 1)
    return nibbles[..., 0::2] | nibbles[..., 1::2] << 4


def in_order(data: Array, coding: Coding, length: int) -> Array:
    """A byte for each code."""
    if coding.codes.bits == 8:
        return data[..., :length]
    nibbles = library_of(data).stack([data & 15, data >> 4], -1)
    dealt = _swapped(nibbles.reshape(*data.shape[:-1], 2 * data.shape[-1]), 2, 4, 1)
    return _swapped(dealt, QUARTERS, STEP // (QUARTERS * coding.run), coding.run)[..., :length]


def _swapped(codes: Array, rows: int, columns: int, run: int) -> Array:
    """Transposes each small matrix of runs that the codes are made of."""
    *outer, length = codes.shape
    matrices = codes.reshape(*outer, length // (rows * columns * run), rows, columns, run)
    return matrices.swapaxes(-2, -3).reshape(*outer, length)


def best_run(codes: Array, group: int) -> int:
    """Every target takes every run. This one gives the other operand its widest loads.

    A matrix load hands each lane two neighbours, and a plain one up to eight.
    """
    backend, target = current_choice()
    is_for_hip = backend == "hip" or known_kind(codes).is_for_hip
    loads_matrices = "load_matrix" in target.features if target else not is_for_hip
    return 2 if loads_matrices else max(2, min(8, (group or STEP) // QUARTERS))


def stored_by_block(values: Array, element: ElementType, coding: Coding, length: int) -> Array:
    """What a warp reads in one step lies together: all of a row's, or else one from each row."""
    if 0 < coding.block < STEP:
        return padded(values, element, ceil_div(round_up(length, STEP), coding.block))
    return padded(values.swapaxes(-1, -2), element, values.shape[-2]).swapaxes(-1, -2)
