"""Decides which of the kernels that were named go into a library."""

import collections
import warnings
from collections.abc import Sequence

from portable_gemm.description.kernel import Kernel, changed, parse_alignment
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.target import Target
from portable_gemm.errors import ArgumentError, UnsupportedError, printable
from portable_gemm.export.naming import Named, c_name, named_by, refuse_clashes
from portable_gemm.export.programs import Exported


def exported_kernels(
    arguments: Sequence[str], target: Target, alignment: int | None, prefix: str
) -> dict[str, Exported]:
    """By their C names. One that is named twice is there once."""
    found: dict[str, tuple[Named, Exported]] = {}
    for argument in arguments:
        for each, exported in _suitable(argument, target, alignment):
            found[each.origin] = each._replace(name=prefix + each.name), exported
    refuse_clashes([each for each, _ in found.values()])
    return {c_name(each.name): exported for each, exported in found.values()}


def _suitable(argument: str, target: Target, alignment: int | None) -> list[tuple[Named, Exported]]:
    suitable, left_out = [], collections.defaultdict(list)
    for each in named_by(argument):
        kernel = each.kernel if alignment is None else _narrowed(each.kernel, alignment)
        try:
            suitable.append((each, Exported(kernel, target)))
        except UnsupportedError as error:
            if not each.is_one_of_many:
                raise UnsupportedError(f"{printable(argument)}: {error}") from None
            left_out[str(error)].append(each.name)
    reasons = [
        f"{first}{f' and {len(others):,} more' * bool(others)}: {reason}"
        for reason, (first, *others) in left_out.items()
    ]
    if not suitable:
        raise ArgumentError(f"nothing that {printable(argument)!r} matches suits. {reasons[0]}")
    for reason in reasons:
        warnings.warn(f"left out {reason}", RuntimeWarning, stacklevel=2)
    return suitable


def _narrowed(kernel: Kernel, most: int) -> Kernel:
    asked = parse_alignment("--alignment", most)
    if kernel.pipeline == "specialised":  # TMA takes its operands, of any size but always aligned.
        asked = VECTOR_BYTES, VECTOR_BYTES, most
    return changed(kernel, alignment=tuple(map(min, asked, kernel.alignment or asked)))
