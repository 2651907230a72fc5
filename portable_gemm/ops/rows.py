"""Finds which calls of `gemm` differ only in their number of rows, and so can share a plan."""

import itertools
import math
from collections.abc import Sequence

from portable_gemm.description.expression import Expression
from portable_gemm.ops.calls import Forms
from portable_gemm.planning.coded import Encodings, part_names
from portable_gemm.planning.extras import PAIRED_B, is_pair
from portable_gemm.planning.problem import A, B, planned_alike


def rows_of(forms: Forms) -> int:
    return int(math.prod(forms[A][1][:-1]))


def family_of(forms: Forms, expression: Expression | None, encodings: Encodings) -> Forms | None:
    """The forms with their rows rounded, if `b` is one matrix and the call is in effect 2-D.

    Each other array must have one row, or else `a`'s rows, evenly spaced.
    """
    if not (forms[A] and forms[B] and len(forms[B][1]) == 2):
        return None
    leading, fixed = forms[A][1][:-1], (B, PAIRED_B) if is_pair(expression) else (B,)
    if encodings and encodings[A]:
        return None
    family = list(forms)
    for slot, form in enumerate(forms[: len(forms) - len(part_names(encodings)) - 2]):
        if form and slot not in fixed and math.prod(form[1][:-1]) != 1:
            device, shape, strides, *rest = form
            if shape[:-1] != leading or (step := _row_step(leading, strides)) is None:
                return None
            family[slot] = device, shape[-1], step, strides[-1], *rest
    return *family, len(leading), planned_alike(rows_of(forms))


def _row_step(leading: Sequence[int], strides: Sequence[int]) -> int | None:
    """The one stride that leads through all the rows, if there is one."""
    axes = [(n, stride) for n, stride in zip(leading, strides, strict=False) if n != 1]
    pairs = itertools.pairwise(axes)
    return axes[-1][1] if all(outer == n * inner for (_, outer), (n, inner) in pairs) else None
