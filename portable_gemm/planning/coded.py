"""Makes a Problem's operands quantised ones, from the arrays that a call has for them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from portable_gemm.arrays.views import View
from portable_gemm.description.codings import CODE_FORMATS, PARTS, Coding, Encoding
from portable_gemm.description.elements import F32, FP8_TYPES, U8
from portable_gemm.planning.extras import PAIRED_B
from portable_gemm.planning.problem import A, B, Coded, Matrix
from portable_gemm.planning.shapes import as_matrix

OPERANDS = {"a": A, "b": B, "b[1]": PAIRED_B}
Encodings = tuple[Encoding | None, ...]  # For each of OPERANDS that the call has.
_OF_TYPE = {each.native: each.name for each in CODE_FORMATS.values()}


class CodedArrays(NamedTuple):
    """One operand's."""

    encoding: Encoding
    slots: tuple[int, ...]  # Of the codes, and then of any PARTS.


def part_names(encodings: Encodings) -> list[str]:
    """Of the slots that follow all others."""
    coded = (name for name, encoding in zip(OPERANDS, encodings, strict=False) if encoding)
    return [f"{name}'s {part}" for name in coded for part in PARTS] if encodings else []


def coded_operands(
    views: Sequence[Any], encodings: Encodings, count: int
) -> dict[int, CodedArrays]:
    """By slot, among the first `count` of OPERANDS. A plain fp8 array is codes with no scales."""
    found, first = {}, len(views) - len(part_names(encodings))
    for i, slot in enumerate(list(OPERANDS.values())[:count]):
        if encodings and (encoding := encodings[i]):
            found[slot] = CodedArrays(encoding, (slot, *range(first, first + len(PARTS))))
            first += len(PARTS)
        elif (view := views[slot]).type in FP8_TYPES:
            shape = view.shape or (0,)  # With no axes, it is refused later.
            length = shape[-1] if slot == A else shape[-2:][0]
            encoding = Encoding(Coding(_OF_TYPE[view.type]), length, slot != A, True)
            found[slot] = CodedArrays(encoding, (slot,))
    return found


def as_plain(views: Sequence[Any], coded: dict[int, CodedArrays]) -> list[Any]:
    """With each quantised operand as the matrix that it stands for, in the other's type."""
    element = next((views[slot].type for slot in (A, B) if slot not in coded), F32)
    plain = list(views)
    for slot, (encoding, (_, *parts)) in coded.items():
        view = plain[slot] = views[slot]._replace(type=element)
        if parts:
            plain[slot] = view._replace(shape=(*view.shape[:-1], encoding.length))
            plain[slot] = _transposed(plain[slot]) if encoding.is_transposed else plain[slot]
    return plain


def coded_matrix(
    plain: Matrix, arrays: CodedArrays, views: Sequence[Any], batch: tuple[int, ...]
) -> Matrix:
    """In place of the operand that as_plain gave. Its rows are counted in bytes."""
    (coding, length, is_transposed, fits_f16), (slot, *slots) = arrays

    def matrix(at: int) -> Matrix:
        return as_matrix(views[at], at, (*batch, *views[at].shape[-2:]))

    parts = tuple((name, matrix(at)) for name, at in zip(PARTS, slots, strict=False) if views[at])
    coded = Coded(coding, length, is_transposed == (slot != A), fits_f16, parts)
    codes = matrix(slot).as_rows(not is_transposed) if slots else plain
    return codes._replace(type=U8, slot=slot, coded=coded)


def _transposed(view: View) -> View:
    shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (view.shape, view.strides))
    return view._replace(shape=shape, strides=strides)
