"""PyTorch's products of floats with int8 and int4 weights."""

import torch
from torch import Tensor
from torch.nn import functional

from portable_gemm.arrays.quantised import Quantized
from portable_gemm.description.codings import QUARTERS, STEP
from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.torch.products import Reading
from portable_gemm.frameworks.torch.quantised.matrices import (
    FLOATS,
    low_first,
    matrix,
    require,
    stored_nibbles,
)

_TILE_ROWS = 8  # Of the weights, as they are packed for CUDA.
_CPU_ROWS = {"AVX512": 64, "AVX2": 32}  # So many rows are packed together for each kind of CPU.
_MISFIT = "the weights, scales and zeros do not fit the input's shape or each other's"


def read_int8(x: Tensor, weights: Tensor, scales: Tensor) -> Reading:
    _check_input(x, weights, scales)
    require(weights.dtype == torch.int8, f"the weights are {weights.dtype}, not int8")
    require(weights.shape == (scales.numel(), x.shape[1]), _MISFIT)
    return _reading(x, matrix("int8", weights.view(torch.uint8), x.shape[1], scales.reshape(-1, 1)))


def read_int4(x: Tensor, packed: Tensor, group: int, scales_and_zeros: Tensor) -> Reading:
    """A weight is `(code - 8) * scale + zero`, so the zeros multiply each group's sum of `x`."""
    _check_input(x, packed, scales_and_zeros)
    require(scales_and_zeros.shape[2:] == (2,), _MISFIT)
    scales, zeros = scales_and_zeros.unbind(2)
    _check_groups(x, packed, group, scales)
    n, k = scales.shape[1], x.shape[1]
    codes = _from_cuda(packed, n) if x.is_cuda else _from_cpu(packed, n, k)
    weights = matrix("int4", codes, k, scales.T, (1, group))
    sums = x.unflatten(1, (len(scales), group)).sum(2, dtype=torch.float32)
    with torch._C._DisableAutocast():  # This product comes to our kernels like any other.
        return _reading(x, weights, torch.mm(sums, zeros.float()))


def read_int4_with_zeros(
    x: Tensor, packed: Tensor, group: int, scales: Tensor, zeros: Tensor
) -> Reading:
    """A weight is `(code - zero) * scale`. PyTorch has this one only for Intel's GPUs."""
    _check_input(x, packed, scales, zeros)
    _check_groups(x, packed, group, scales)
    require(zeros.dtype == torch.int8, f"the zeros are {zeros.dtype}, not int8")
    require(packed.dim() == 2 and (len(packed),) == scales.shape[1:], _MISFIT)
    require(zeros.shape == scales.shape, _MISFIT)
    codes = stored_nibbles(low_first(packed.view(torch.uint8)))
    return _reading(x, matrix("int4", codes, x.shape[1], scales.T, (1, group), zeros.T))


def _reading(x: Tensor, weights: Quantized, c: Tensor | None = None) -> Reading:
    return Reading(Product("gemm", (x, weights.T, c, None), {}), x.dtype)


def _check_input(x: Tensor, *others: Tensor) -> None:
    require(x.dim() == 2 and x.dtype in FLOATS, "the input must be a matrix of f16, bf16 or f32")
    require(all(each.device == x.device for each in others), "the tensors' devices differ")


def _check_groups(x: Tensor, packed: Tensor, group: int, scales: Tensor) -> None:
    require(scales.dim() == 2 and group > 0 and len(scales) * group == x.shape[1], _MISFIT)
    require(packed.dtype in (torch.int32, torch.uint8), f"the weights are {packed.dtype}")
    require(packed.is_contiguous(), "the packed weights are not contiguous")
    require(2 * packed.numel() * packed.element_size() == scales.numel() * group, _MISFIT)


def _from_cuda(packed: Tensor, n: int) -> Tensor:
    """Its axes are tiles of rows, stretches of k, lanes and words. Only whole words need move."""
    require(not torch.version.hip, "on ROCm, the order of packed weights depends on the card")
    require(packed.dtype == torch.int32 and packed.dim() == 4, _MISFIT)
    tiles, stretches, lanes, words = packed.shape
    require((tiles * _TILE_ROWS, lanes) == (n, _TILE_ROWS * QUARTERS), _MISFIT)
    require(words in (1, 2, 4), _MISFIT)
    in_a_step = STEP // (32 * int(words))
    if missing := -stretches % in_a_step:
        packed = functional.pad(packed, (0, 0, 0, 0, 0, missing))
    steps = packed.view(tiles, -1, in_a_step, _TILE_ROWS, QUARTERS, words)
    return steps.permute(0, 3, 1, 4, 2, 5).reshape(n, -1).view(torch.uint8)


def _from_cpu(packed: Tensor, n: int, k: int) -> Tensor:
    """A block of rows has k as its slow axis, and its first half in the low nibbles.

    Any rows past the last whole block pair up with their neighbours instead.
    """
    kind = torch.backends.cpu.get_cpu_capability()
    require(kind in _CPU_ROWS, f"the order of packed weights is not known for a CPU with {kind}")
    require(n % 2 == 0, _MISFIT)
    rows, data = _CPU_ROWS[kind], packed.flatten().view(torch.uint8)
    whole = n // rows * rows
    blocks = data[: whole * k // 2].view(n // rows, k, rows // 2)
    first = torch.cat([blocks & 15, blocks >> 4], 2).mT.reshape(whole, k)
    rest = low_first(data[whole * k // 2 :].view(k, (n - whole) // 2)).T
    return stored_nibbles(torch.cat([first, rest]))
