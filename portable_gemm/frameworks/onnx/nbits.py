"""ONNX Runtime's MatMulNBits: a product with weights of a few bits, in blocks along k."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.arrays.quantised import Quantized
from portable_gemm.description.values import ceil_div
from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.onnx.tensors import (
    FLOATS,
    Array,
    MisfitError,
    Multiply,
    shaped,
    signed,
    typed,
)
from portable_gemm.frameworks.products import Product


class Blocks(NamedTuple):
    """A node's weights, as our kernels take them."""

    matrix: Quantized  # (k, n)
    block: int
    dtype: str  # Of the scales, and so of A.
    places: Array | None  # With g_idx: where each of A's columns goes along the matrix's k.
    # (blocks, n). A Quantized has whole zeros, so a fraction adds this to each weight of its block.
    offsets: Array | None


class _Sizes(NamedTuple):
    n: int
    k: int
    bits: int
    block: int

    @property
    def blocks(self) -> int:
        return ceil_div(self.k, self.block)

    def __str__(self) -> str:
        return f"N={self.n}, K={self.k}, bits={self.bits} and block_size={self.block}"

    def rows(self, name: str, array: Array, length: int) -> Array:
        """Older files have such a tensor flat."""
        flat = (self.n * length,)
        return shaped(name, array, str(self), (self.n, length), flat).reshape(self.n, length)


def matmul_nbits(
    multiply: Multiply,
    a: Array,
    b: Array | Blocks,
    scales: Array,
    zeros: Any = None,
    g_idx: Any = None,
    bias: Any = None,
    **given: Any,
) -> Array:
    """`accuracy_level` only permits rounding A, so it is ignored."""
    weights = b if isinstance(b, Blocks) else blocks_of(given, b, scales, zeros, g_idx)
    sizes = _sizes(given)
    shaped("A", typed("A", a, weights.dtype), str(sizes), (*a.shape[:-1], sizes.k))
    if bias is not None:
        shaped("bias", typed("bias", bias, weights.dtype), str(sizes), (sizes.n,))
    rows = _placed(a.reshape(math.prod(a.shape[:-1]), sizes.k), weights.places)
    addend = None
    if weights.offsets is not None:
        starts = np.arange(0, rows.shape[1], weights.block)
        sums = np.add.reduceat(rows.astype(np.float32), starts, 1)
        addend = multiply(Product("gemm", (sums, weights.offsets, None, None), {}))
    result = multiply(Product("gemm", (rows, weights.matrix, addend, bias), {}))
    return result.reshape(*a.shape[:-1], sizes.n)


def blocks_of(
    given: Mapping[str, Any], b: Any, scales: Any, zeros: Any = None, g_idx: Any = None
) -> Blocks:
    """From a node's attributes and its inputs after A."""
    sizes = _sizes(given)
    codes = _codes(sizes, typed("B", b, "uint8"))
    scales = sizes.rows("scales", typed("scales", scales, *FLOATS), sizes.blocks)
    zeros, places = _zeros(sizes, zeros, scales.dtype.name), None
    if g_idx is not None:
        places, groups = _regrouped(sizes, typed("g_idx", g_idx, "int32"))
        codes, scales, zeros = _placed(codes, places), scales[:, groups], zeros[:, groups]
    whole = np.rint(np.nan_to_num(zeros)).clip(0, 2**sizes.bits - 1)
    offsets = None if (whole == zeros).all() else ((whole - zeros) * scales.astype(np.float32)).T
    if sizes.bits == 8:
        matrix = Quantized("int8", signed(codes), scales, whole - 128, block=sizes.block)
    else:
        matrix = Quantized("int4", codes, scales, whole, block=sizes.block)
    return Blocks(matrix.T, sizes.block, scales.dtype.name, places, offsets)


def _sizes(given: Mapping[str, Any]) -> _Sizes:
    named = {name: given.get(name) for name in ("N", "K", "bits", "block_size")}
    named["bits"] = given.get("bits", 4)
    for name, value in named.items():
        if not isinstance(value, int) or value < (name not in ("N", "K")):
            raise MisfitError(f"its attribute {name} must be a size; got {value!r}")
    sizes = _Sizes._make(named.values())
    if sizes.bits not in (2, 4, 8):
        raise ArgumentError(f"weights may have 2, 4 or 8 bits; these have {sizes.bits}")
    if given.get("weight_prepacked"):
        raise ArgumentError("its weights are prepacked for another library's kernel")
    return sizes


def _codes(sizes: _Sizes, b: Array) -> Array:
    """(n, k), without the padding of the last block."""
    if not b.size:
        raise ArgumentError("its weights are empty")
    size = ceil_div(sizes.block * sizes.bits, 8)
    shaped("B", b, str(sizes), (sizes.n, sizes.blocks, size), (sizes.n, sizes.blocks * size))
    fields = _fields(b.reshape(sizes.n, sizes.blocks, size), sizes.bits, sizes.block)
    return fields.reshape(sizes.n, -1)[:, : sizes.k]


def _zeros(sizes: _Sizes, zeros: Any, float_type: str) -> Array:
    """One f32 for each block."""
    if zeros is None:
        return np.full((sizes.n, sizes.blocks), 2 ** (sizes.bits - 1), np.float32)
    if typed("zero_points", zeros, "uint8", float_type).dtype.name == float_type:
        return sizes.rows("zero_points", zeros, sizes.blocks).astype(np.float32)
    packed = sizes.rows("zero_points", zeros, ceil_div(sizes.blocks * sizes.bits, 8))
    return _fields(packed, sizes.bits, sizes.blocks).astype(np.float32)


def _fields(packed: Array, bits: int, count: int) -> Array:
    """The first `count` along the last axis. Each byte is filled from its low bits."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8(2**bits - 1)
    return np.asarray(fields.reshape(*packed.shape[:-1], -1)[..., :count])


def _regrouped(sizes: _Sizes, g_idx: Array) -> tuple[Array, Array]:
    """A place for each k such that no block mixes groups, and the group of each block.

    Groups are usually of a block's size. Any other is padded to whole blocks.
    """
    padded = (sizes.blocks * sizes.block,)
    groups = shaped("g_idx", g_idx, str(sizes), (sizes.k,), padded)[: sizes.k]
    if groups.min() < 0 or groups.max() >= sizes.blocks:
        raise MisfitError(
            f"g_idx goes from {groups.min()} to {groups.max()}; with {sizes} it must be from 0 to "
            f"{sizes.blocks - 1}"
        )
    counts = np.bincount(groups)
    padding = -counts % sizes.block
    ranks = groups.argsort(kind="stable").argsort()
    owners = np.arange(len(counts)).repeat((counts + padding) // sizes.block)
    return ranks + (padding.cumsum() - padding)[groups], owners


def _placed(rows: Array, places: Array | None) -> Array:
    """With each column moved to its place, and zeros in any gaps."""
    if places is None:
        return rows
    moved = np.zeros((len(rows), places.max() + 1), rows.dtype)
    moved[:, places] = rows
    return moved
