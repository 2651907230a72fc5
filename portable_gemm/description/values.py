"""Reads names, numbers and shapes as people spell them, in Python or in a file."""

import contextlib
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from portable_gemm.errors import ArgumentError, ArgumentTypeError, unknown_name

T = TypeVar("T")


def plain_name(text: str) -> str:
    """`text` without letter case and separators, so that `ColumnMajor` equals `column_major`."""
    return re.sub(r"[\s_-]", "", text.lower())


def parse_name(what: str, value: object, spellings: Mapping[str, Sequence[str]]) -> str:
    """The key of `spellings` that `value` names, itself or by one of its other spellings."""
    if not isinstance(value, str):
        raise ArgumentTypeError(f"{what} must be one of {', '.join(spellings)}; got {value!r}")
    given = plain_name(value)
    for name, others in spellings.items():
        if given == plain_name(name) or given in others:
            return name
    raise unknown_name(what, value, spellings)


def parse_count(what: str, value: Any, lowest: int = 1, highest: int = 2**62) -> int:
    """A whole number within bounds."""
    if isinstance(value, str) and re.fullmatch(r"\s*[+-]?[0-9][0-9_]{0,30}(\.0*)?\s*", value):
        value = int(value.split(".")[0].replace("_", ""))
    try:
        number = operator.index(None if isinstance(value, bool) else value)  # type: ignore[arg-type]
    except TypeError:
        raise ArgumentTypeError(f"{what} must be a whole number; got {value!r}") from None
    if not lowest <= number <= highest:
        limit = f"at least {lowest}" if number < lowest else f"at most {highest:,}"
        raise ArgumentError(f"{what} must be {limit}; got {number:,}")
    return number


def split_counts(value: object) -> Sequence[Any]:
    """The items of a sequence, or of text such as `128x128x32`."""
    if isinstance(value, str):
        return re.split(r"\s*[xX×,]\s*|\s+", value.strip(" ()[]"))
    return value if isinstance(value, (list, tuple)) else [value]


def parse_counts(
    what: str, value: object, axes: str, lowest: int = 1, highest: int = 2**62
) -> tuple[int, ...]:
    """One whole number for each letter of `axes`, from a sequence or text such as `128x128x32`."""
    parts = split_counts(value)
    if len(parts) != len(axes):
        raise ArgumentError(
            f"{what} must be {len(axes)} whole numbers, ({', '.join(axes)}); got {value!r}"
        )
    return tuple(
        parse_count(f"{what}'s {axis}", part, lowest, highest)
        for axis, part in zip(axes, parts, strict=True)
    )


def parse_shape(
    what: str, value: object, lowest: int = 1, highest: int = 2**62
) -> tuple[int, int, int]:
    """Sizes along (m, n, k)."""
    m, n, k = parse_counts(what, value, "mnk", lowest, highest)
    return m, n, k


def parse_number(what: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise ArgumentError(f"{what} must be a number; got {value!r}") from None


def parse_complex(what: str, value: object) -> Any:
    """An int, a float or a complex. `1+2i`, `1+2j` and `1+i2` are the same."""
    text = re.sub(r"\s", "", str(value).lower())
    text = re.sub(r"\+i(?=[-+\d.])([-+]?)(.*)", lambda m: f"{m[1] or '+'}{m[2]}j", text)
    for kind in (int, float, complex):
        with contextlib.suppress(ValueError):
            return kind(re.sub("i$", "j", text))
    raise ArgumentError(f"{what} must be a number; got {value!r}")


def parse_flag(what: str, value: object) -> bool:
    if isinstance(value, bool):
        return value
    spellings = {"true": ("yes", "on", "1"), "false": ("no", "off", "0")}
    return parse_name(f"value of {what}", str(value), spellings) == "true"


def parse_text(what: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ArgumentError(f"{what} must be text; got {value!r}")
    return value.strip()


def parse_list(what: str, value: object) -> list[Any]:
    if not isinstance(value, (list, tuple)):
        raise ArgumentError(f"{what} must be a list; got {value!r}")
    return list(value)


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def power_of_two_factor(number: int) -> int:
    """The largest power of two that divides a positive number."""
    return number & -number


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
