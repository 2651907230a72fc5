"""Finds the kernels that a command's arguments name, and the C names that they get."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from portable_gemm.description.kernel import Kernel, read_kernel_file
from portable_gemm.errors import ArgumentError, nearest_hint, printable
from portable_gemm.export.source import FUNCTIONS
from portable_gemm.library.catalogue import operations

MAX_NAME = 200  # With its prefix and suffix, it must still be a file's name.


class Named(NamedTuple):
    name: str  # An operation's, or a file's stem.
    kernel: Kernel
    origin: str  # That name, or the file's real path.
    is_one_of_many: bool = False  # Then it is left out if it does not suit.


def named_by(argument: str) -> list[Named]:
    """It is a kernel file, or an operation's name with wildcards. No such name has a dot."""
    is_file = os.path.lexists(argument) and not os.path.isdir(argument)
    if is_file or re.search(r"[./\0]", argument):
        kernel = read_kernel_file(path := Path(argument))
        return [Named(path.stem, kernel, os.path.realpath(path))]
    if not (found := argument.strip() and operations(pattern=argument)):
        hint = nearest_hint(argument, [each.name for each in operations()])
        shown = printable(argument)
        raise ArgumentError(f"there is no kernel file and no operation {shown!r}.{hint}")
    return [Named(each.name, each.kernel, each.name, len(found) > 1) for each in found]


def one_kernel(argument: str) -> Kernel:
    first, *others = named_by(argument)
    if others:
        raise ArgumentError(
            f"{printable(argument)!r} matches {1 + len(others):,} operations, such as {first.name} "
            f"and {others[0].name}; name one"
        )
    return first.kernel


def c_name(name: str) -> str:
    """All that C would not take for part of a name becomes an underscore."""
    if not 0 < len(name) <= MAX_NAME:
        raise ArgumentError(f"the name {printable(name)!r} must have 1 to {MAX_NAME} characters")
    return "pg_" + re.sub(r"\W", "_", name, flags=re.ASCII)


def refuse_clashes(kernels: Sequence[Named]) -> None:
    """Letter case does not tell names apart, since on some systems it does not tell files apart."""
    owners: dict[str, str] = {}
    for each in kernels:
        for symbol in (c_name(each.name) + suffix for suffix in FUNCTIONS):
            if symbol.startswith("pg_emu_"):
                raise ArgumentError(
                    f"{printable(each.origin)}: names that start with emu_ are the emulator's"
                )
            if owner := owners.get(symbol.lower()):
                raise ArgumentError(
                    f"{printable(owner)} and {printable(each.origin)} would both be named "
                    f"{symbol}; rename a file"
                )
            owners[symbol.lower()] = each.origin
