"""Tries a matrix instruction on the device before trusting it.

A row of a target file may be wrong for a card or a compiler that it was never tried on, and a wrong
lane layout gives wrong numbers with no error.
"""

import hashlib
from typing import Any

import numpy as np

from portable_gemm.description.elements import F16, ElementType
from portable_gemm.description.instruction import Instruction
from portable_gemm.description.lanes import LaneLayout
from portable_gemm.description.target import simt_target
from portable_gemm.errors import BackendError
from portable_gemm.lowering.arguments import PROBE
from portable_gemm.lowering.source import lower_probe
from portable_gemm.runtime.cache import cached
from portable_gemm.runtime.interface import Region, Runtime
from portable_gemm.runtime.once import Once
from portable_gemm.runtime.selection import Location

Array = np.ndarray[Any, Any]

_verdicts: Once[tuple[Location, Instruction], bool] = Once()


def require_working(location: Location, instruction: Instruction) -> None:
    """The emulator needs no probe, nor does plain arithmetic."""
    is_plain = instruction.op_class == "simt" and not instruction.builtins
    if location.runtime.is_emulated or is_plain or not instruction.has_known_lanes:
        return
    key = location, instruction
    if not _verdicts.get(key, lambda: _remembered_verdict(*key)):
        target = location.target
        raise BackendError(
            f"{instruction.name} gives wrong results on {location.runtime.device.name}: it does "
            f"not behave as the target {target.name} says. To go on with SIMT kernels, which "
            f"are slower, set PORTABLE_GEMM_TARGET={simt_target(target.language).name}. "
            "`portable-gemm doctor` measures the instruction and prints a mended target file."
        )


class _WrongTileError(Exception):
    pass


def _remembered_verdict(location: Location, instruction: Instruction) -> bool:
    """Only a pass goes to disk, so that a mended installation is tried again."""
    runtime = location.runtime
    binary = runtime.binary(lower_probe(location.target, instruction))
    card = runtime.device.name, runtime.device.architecture, runtime.driver_version()

    def try_tile() -> bytes:
        if not computes_exactly(location, instruction):
            raise _WrongTileError
        return b"passed"

    try:
        cached(["verdict", *card, repr(instruction), hashlib.sha256(binary).hexdigest()], try_tile)
    except _WrongTileError:
        return False
    return True


def computes_exactly(location: Location, instruction: Instruction) -> bool:
    """Whether one tile of whole numbers, laid out as the row says, is within its tolerance."""
    assert instruction.a and instruction.b
    m, n, k = instruction.shape
    random = np.random.default_rng(0)
    a, b, start = (
        random.integers(*_trial_range(element, instruction), shape, endpoint=True)
        for element, shape in (
            (instruction.a_type, (m, k)),
            (instruction.b_type, (k, n)),
            (instruction.accumulator, (m, n)),
        )
    )
    held = (
        _held(a, instruction.a, "mk"),
        _held(b, instruction.b, "kn"),
        _held(start, instruction.c, "mn"),
    )
    (sums,) = execute(location, instruction, *(each[np.newaxis] for each in held))
    product = a @ (1 - b) + (1 - a) @ b if instruction.a_type.bits == 1 else a @ b
    errors = abs(sums.astype(float) - _held(product + start, instruction.c, "mn"))
    magnitudes = _held(abs(a) @ abs(b) + abs(start), instruction.c, "mn")
    return bool((errors <= instruction.tolerance * magnitudes).all())


def _trial_range(element: ElementType, instruction: Instruction) -> tuple[int, int]:
    """A narrow integer's whole range tells signed from unsigned. Floats must stay exact."""
    if element.bits <= 8 and not element.is_float:
        return element.limits
    most = 7 if instruction.accumulator is F16 or instruction.is_fp8 else 100
    return -most * element.is_signed, most


def _as_stored(values: Array, element: ElementType) -> Array:
    if element.per_unit == 1:
        return np.ascontiguousarray(values, element.dtype)
    grouped = values.astype(np.int64).reshape(len(values), -1, element.per_unit) % 2**element.bits
    return np.asarray(grouped @ 2 ** (element.bits * np.arange(element.per_unit)), np.uint8)


def _held(matrix: Array, layout: LaneLayout, axes: str) -> Array:
    """The matrix as the lanes hold it: all of lane 0's elements, then lane 1's, and so on."""
    slots = np.arange(1 << len(layout.slot_bits))
    index = {axis: np.zeros_like(slots) for axis in axes}
    for position, bit in enumerate(layout.slot_bits):
        if bit:
            index[bit.axis] |= (slots >> position & 1) << bit.place
    held: Array = matrix[index[axes[0]], index[axes[1]]]
    return held


def execute(location: Location, instruction: Instruction, a: Array, b: Array, sums: Array) -> Array:
    """Runs the instruction once for each row of these arrays, which list what the lanes hold."""
    types = instruction.a_type, instruction.b_type, instruction.accumulator
    arrays = [_as_stored(x, t) for x, t in zip((a, b, sums), types, strict=True)]
    function = location.runtime.function(lower_probe(location.target, instruction))
    with location.runtime.outside_capture() as stream:
        return _run_on(arrays, function, location.runtime, stream)


def _run_on(arrays: list[Array], function: Any, runtime: Runtime, stream: int) -> Array:
    buffers = [runtime.allocate(array.nbytes) for array in arrays]
    regions = []
    for (pointer, _), array in zip(buffers, arrays, strict=True):
        runtime.upload(pointer, array, stream)
        regions.append(Region(pointer, pointer + array.nbytes, writable=True))
    a_at, b_at, d_at = (buffer.pointer for buffer in buffers)
    runtime.launch(function, len(arrays[0]), PROBE.pack(a=a_at, b=b_at, d=d_at), regions, stream)
    result = np.empty_like(arrays[2])
    runtime.download(result, d_at, stream)
    return result
