"""Reads attention's sizes off its arrays, and refuses those that do not fit together."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from portable_gemm.arrays.views import View
from portable_gemm.description.elements import BF16, F16, F32, F64, S32, S64, U8, ElementType
from portable_gemm.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from portable_gemm.planning.attention_tiles import WIDTHS

INPUTS = ("q", "k", "v", "mask", "sinks", "lengths", "block_table")
MAX_LENGTH = 1 << 29  # The kernel adds a few of them up in 32 bits.
MAX_COUNT = 2**31 - 1  # Blocks are numbered in 32 bits, and so are pages.

_FLOATS, _INDICES = (F16, BF16, F32), (S32, S64)
_TYPES: dict[str, tuple[ElementType, ...]] = {
    **dict.fromkeys("qkv", _FLOATS),
    **dict.fromkeys(("lengths", "block_table"), _INDICES),
    "mask": (U8, *_FLOATS, F64),
    "sinks": (*_FLOATS, F64),
}


class Shapes(NamedTuple):
    batch: int
    heads: int
    queries: int
    width: int
    key_heads: int
    keys: int  # As many as there is room for.
    value_width: int
    pages: int = 0
    page_length: int = 0

    @property
    def rows(self) -> int:
        """Of all the heads that share one of keys."""
        return self.queries * self.heads // max(1, self.key_heads)


def shapes_of(views: Sequence[Any]) -> Shapes:
    _check_types(dict(zip(INPUTS, views, strict=False)))
    q, k, v, mask, sinks, lengths, table = views[: len(INPUTS)]
    _check_operands(q, k, v, is_paged=bool(table))
    (batch, heads, queries, width), (_, key_heads, keys, value_width) = q.shape, v.shape
    shapes = Shapes(batch, heads, queries, width, key_heads, keys, value_width)
    if table:
        shapes = _paged(shapes, table, k, lengths)
    _check_each("sinks", sinks, shapes.heads, "head of q")
    _check_each("lengths", lengths, shapes.batch, "entry of the batch")
    if mask:
        _check_mask(mask, (*q.shape[:3], shapes.keys))
    _check_limits(shapes)
    return shapes


def _check_types(views: dict[str, Any]) -> None:
    for name, view in views.items():
        if view and view.type not in _TYPES[name]:
            accepted = ", ".join("bool" if x is U8 else x.array_name for x in _TYPES[name])
            raise ArgumentTypeError(f"{name} is {view.type.array_name}; accepted: {accepted}")
    q, k, v = (views[name].type for name in "qkv")
    if not q is k is v:
        raise ArgumentTypeError(f"q, k and v must have one type; they are {q}, {k} and {v}")


def _check_operands(q: View, k: View, v: View, is_paged: bool) -> None:
    given = f"q is {q.shape}, k is {k.shape} and v is {v.shape}"
    if any(len(x.shape) != 4 for x in (q, k, v)):
        raise ArgumentError(f"q, k and v must each be (batch, heads, length, width); {given}")
    heads, key_heads = q.shape[1], k.shape[1]
    needs = {
        "k and v may differ only in their width": k.shape[:3] == v.shape[:3],
        "q and k must have one width": q.shape[3] == k.shape[3],
        "q and k must have one batch, unless there is a block_table": is_paged
        or q.shape[0] == k.shape[0],
        "q's heads must be a multiple of k's": not (heads % key_heads if key_heads else heads),
    }
    if unmet := [need for need, holds in needs.items() if not holds]:
        raise ArgumentError(f"{unmet[0]}; {given}")


def _paged(shapes: Shapes, table: View, k: View, lengths: View | None) -> Shapes:
    if not lengths:
        raise ArgumentError("a block_table needs lengths, which say where each entry's keys end")
    if len(table.shape) != 2 or table.shape[0] != shapes.batch:
        raise ArgumentError(
            f"block_table has shape {table.shape}; it needs a row of pages for each of the "
            f"batch's {shapes.batch} entries"
        )
    pages, _, length, _ = k.shape
    return shapes._replace(keys=table.shape[1] * length, pages=pages, page_length=length)


def _check_each(name: str, view: View | None, count: int, what: str) -> None:
    if view and view.shape != (count,):
        raise ArgumentError(
            f"{name} has shape {view.shape}; it needs one value for each {what}: ({count},)"
        )


def _check_mask(mask: View, scores: tuple[int, ...]) -> None:
    sizes = zip(mask.shape[::-1], scores[::-1], strict=False)
    if len(mask.shape) > 4 or any(own not in (1, full) for own, full in sizes):
        raise ArgumentError(
            f"mask has shape {mask.shape}, which does not broadcast to (batch, heads, queries, "
            f"keys) = {scores}"
        )


def _check_limits(shapes: Shapes) -> None:
    own_keys = 0 if shapes.page_length else shapes.keys
    for what, count, least, most in (
        ("a width", shapes.width, 1, WIDTHS[-1]),
        ("a width of values", shapes.value_width, 1, WIDTHS[-1]),
        ("a number of keys", max(shapes.keys, shapes.page_length), 0, MAX_LENGTH),
        ("a number of queries for each head of keys", shapes.rows, 0, MAX_LENGTH),
        ("a number of queries in all", shapes.batch * shapes.heads * shapes.queries, 0, MAX_COUNT),
        ("a number of keys in all", shapes.batch * shapes.key_heads * own_keys, 0, MAX_COUNT),
        ("a number of pages", shapes.pages, 0, MAX_COUNT),
    ):
        if not least <= count <= most:
            raise UnsupportedError(
                f"attention takes {what} from {least} to {most:,}; got {count:,}"
            )
