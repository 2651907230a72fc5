"""Makes a Quantized of an operator's arguments, for one call and with no wait for the device."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from portable_gemm.arrays import code_order
from portable_gemm.arrays.portable import type_name
from portable_gemm.arrays.quantised import Quantized
from portable_gemm.description.codings import SCALE_TYPES, STEP, Coding, Encoding
from portable_gemm.description.values import ceil_div, round_up
from portable_gemm.errors import ArgumentError
from portable_gemm.ops.pytorch.bilinear import FP8
from portable_gemm.ops.pytorch.operators import LIBRARY

FLOATS = torch.float16, torch.bfloat16, torch.float32
_NIBBLES = Coding("int4", run=2)  # The order in which PyTorch packs for CUDA, too.
_SCALE_TYPES = {each.array_name: each for each in SCALE_TYPES.values()}


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise ArgumentError(reason)


def matrix(
    name: str,
    codes: Tensor,
    length: int,
    scales: Tensor,
    block: tuple[int, int] = (1, 0),
    zeros: Tensor | None = None,
    tensor_scale: Tensor | None = None,
    scale_type: str = "",
) -> Quantized:
    """`codes` are bytes, as our kernels read them. `scales` and `zeros` are (rows, blocks).

    Scales of one byte are given as bytes too, with the name of their type.
    """
    require(scale_type or scales.dtype in FLOATS, f"scales of {scales.dtype} are not supported")
    element, length = _SCALE_TYPES[scale_type or type_name(scales)], int(length)
    columns = int(block[1]) if block[1] < length else 0
    coding = Coding(
        name, element.name, block[0], columns, zeros is not None, tensor_scale is not None
    )
    coding = coding._replace(run=_NIBBLES.run) if coding.codes.bits < 8 else coding
    parts = [x if x is None else _in_steps(x, columns, length) for x in (scales, zeros)]
    return Quantized.holding(Encoding(coding, length), (codes, *parts, tensor_scale))


def _in_steps(of_blocks: Tensor, block: int, length: int) -> Tensor:
    """Where a step has several blocks, a lane takes theirs in one load."""
    if not 0 < block < STEP:
        return of_blocks
    missing = ceil_div(round_up(length, STEP), block) - of_blocks.shape[1]
    return (functional.pad(of_blocks, (0, missing)) if missing else of_blocks).contiguous()


def low_first(pairs: Tensor) -> Tensor:
    """A byte for each code, from bytes that have two neighbours."""
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


def as_bytes(tensor: Tensor) -> Tensor:
    """A view, but for a traced tensor that Inductor's kernels could not read even through one."""
    is_readable = type(tensor) is Tensor or tensor.dtype in FP8
    return tensor.view(torch.uint8) if is_readable else torch.ops.portable_gemm.copy_bytes(tensor)


def _copy_bytes(tensor: Tensor) -> Tensor:
    return tensor.view(torch.uint8).clone()


LIBRARY.define("copy_bytes(Tensor tensor) -> Tensor")
LIBRARY.impl("copy_bytes", _copy_bytes, "CompositeExplicitAutograd")
torch.library.register_fake("portable_gemm::copy_bytes", _copy_bytes, lib=LIBRARY)


def _fake_stored(codes: Tensor) -> Tensor:
    return codes.new_empty(codes.shape[0], _NIBBLES.row_bytes(codes.shape[1]))


# An operator, since packing writes in place, which a decomposition may not.
LIBRARY.define("stored_nibbles(Tensor codes) -> Tensor")
LIBRARY.impl(
    "stored_nibbles", lambda x: code_order.stored(x, _NIBBLES), "CompositeExplicitAutograd"
)
stored_nibbles = torch.ops.portable_gemm.stored_nibbles.default
torch.library.register_fake(stored_nibbles, _fake_stored, lib=LIBRARY)
