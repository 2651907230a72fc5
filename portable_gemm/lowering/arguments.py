"""Packs a launch's arguments as device/arguments.h declares them."""

import struct
from typing import NamedTuple

from portable_gemm.description.elements import ElementType


class Strides(NamedTuple):
    """In bytes; the runs are in elements."""

    outer_batch: int = 0
    inner_batch: int = 0
    row: int = 0
    column: int = 0
    run_down: int = 1
    run_along: int = 1


class Extents(NamedTuple):
    m: int
    n: int
    k: int
    outer_batches: int
    inner_batches: int
    slices: int
    slice_k: int
    tiles_m: int
    tiles_n: int
    first_work: int
    end_work: int
    blocks: int


_STRIDES = struct.Struct("<4q2i")
_EXTENTS = struct.Struct(f"<{len(Extents._fields)}q")
_STRUCT_ALIGNMENT = 64  # Tensor maps may come first, and then the driver reads whole 64-byte lines.


def call_format(compute: ElementType) -> struct.Struct:
    """The part that changes from call to call: a, b, c, bias, d, then (address, value) twice."""
    scalar = f"Q{compute.dtype.char}4x"
    return struct.Struct(f"<5Q{scalar}{scalar}")


def pack_fixed(compute: ElementType, strides: list[Strides], extents: Extents) -> bytes:
    """The rest, which a plan fixes. `strides` are for a, b, c, bias and d."""
    fixed = b"".join(_STRIDES.pack(*each) for each in strides) + _EXTENTS.pack(*extents)
    return fixed + bytes(-(call_format(compute).size + len(fixed)) % _STRUCT_ALIGNMENT)
