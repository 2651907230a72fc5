"""`_scaled_mm` in its forms: both operands are fp8 or fp4, and each has its scales."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from portable_gemm.arrays.portable import type_name
from portable_gemm.arrays.quantised import Quantized
from portable_gemm.description.values import ceil_div, round_up
from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.torch.products import Reading
from portable_gemm.frameworks.torch.quantised.matrices import (
    FLOATS,
    as_bytes,
    low_first,
    matrix,
    require,
    stored_nibbles,
)
from portable_gemm.ops.pytorch.bilinear import FP8

HAS_PLAIN_RESULT = len(torch.ops.aten._scaled_mm.default._schema.returns) == 1

# The numbers of PyTorch's ScalingType, and of its SwizzleType.
_TENSOR, _ROW, _1X16, _1X32, _1X128, _128X128 = range(6)
_UNSWIZZLED, _SWIZZLED = range(2)
_FP4 = "float4_e2m1fn_x2"
_FORMATS = {"float8_e4m3fn": "fp8", "float8_e5m2": "fp8_e5m2", _FP4: "mxfp4"}
_SHORT_BLOCKS = {"float8_e4m3fn": 16, "float8_e8m0fnu": 32}  # By the type of their scales.
_MISFIT = "the scales' shapes or types do not fit the operands"


class _Operand(NamedTuple):
    """With k as its last axis."""

    type: str
    data: Tensor  # As bytes.

    @property
    def rows(self) -> Any:
        return self.data.shape[0]

    @property
    def length(self) -> Any:
        return self.data.shape[1] * (2 if self.type == _FP4 else 1)

    def scaled(self, scales: Tensor, block: tuple[int, int] = (1, 0), **more: Any) -> Quantized:
        name, codes = _FORMATS[self.type], self.data
        if self.type == _FP4:
            name, codes = "nvfp4" if block[1] == 16 else name, stored_nibbles(low_first(codes))
        return matrix(name, codes, self.length, scales, block, **more)


def refuse_amax(*_given: Any, **_named: Any) -> NoReturn:
    raise ArgumentError(
        "the form that also gives the largest value, before PyTorch 2.5, is not ours"
    )


def read_scaled(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
    *,
    default_type: Any = None,
) -> Reading:
    """The scales' types and shapes tell what they are for. Sums always have f32's accuracy."""
    rows, columns = _operands(a, b, scale_a, scale_b, bias, scale_result)
    if type_name(scale_a) in _SHORT_BLOCKS:
        x, y = _in_short_blocks(rows, scale_a), _in_short_blocks(columns, scale_b)
    else:
        x = _by_shape(rows, scale_a)
        y = _by_shape(columns, scale_b.T if scale_b.dim() == 2 else scale_b)
    return _reading(x, y, bias, out_dtype or default_type or a.dtype, scale_result)


def read_recipes(
    a: Tensor,
    b: Tensor,
    scales_a: Sequence[Tensor],
    recipes_a: Sequence[int],
    swizzles_a: Sequence[int],
    scales_b: Sequence[Tensor],
    recipes_b: Sequence[int],
    swizzles_b: Sequence[int],
    bias: Tensor | None,
    out_dtype: Any,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
    *,
    default_type: Any = None,
) -> Reading:
    rows, columns = _operands(a, b, *scales_a, *scales_b, bias)
    is_usual = [axis % 2 for axis in contraction_dim] in ([], [1, 0])
    require(is_usual, "only the usual contraction_dim is supported")
    x = _by_recipe(rows, scales_a, recipes_a, swizzles_a)
    y = _by_recipe(columns, scales_b, recipes_b, swizzles_b)
    return _reading(x, y, bias, out_dtype or default_type or a.dtype)


def _operands(a: Tensor, b: Tensor, *others: Tensor | None) -> tuple[_Operand, _Operand]:
    require(a.dim() == b.dim() == 2, "the operands must be matrices")
    for each in (a, b):
        require(type_name(each) in _FORMATS, f"operands of {each.dtype} are not supported")
    are_together = all(x is None or x.device == a.device for x in (b, *others))
    require(are_together, "the tensors' devices differ")
    rows = _Operand(type_name(a), as_bytes(a))
    columns = _Operand(type_name(b), as_bytes(b).T)
    require(rows.length == columns.length, "the operands' k differ")
    return rows, columns


def _by_shape(operand: _Operand, scales: Tensor) -> Quantized:
    """`scales` has k as its last axis too."""
    require(scales.dtype == torch.float32, _MISFIT)
    rows, blocks = operand.rows, ceil_div(operand.length, 128)
    if scales.numel() == 1:
        return operand.scaled(scales.reshape(1, 1))
    if scales.shape == (rows, 1):
        return operand.scaled(scales)
    if scales.shape == (rows, blocks):
        return operand.scaled(scales, (1, 128))
    require(scales.shape == (ceil_div(rows, 128), blocks), _MISFIT)
    return operand.scaled(scales, (128 if rows > 128 else 1, 128))


def _by_recipe(
    operand: _Operand, scales: Sequence[Tensor], recipes: Sequence[int], swizzles: Sequence[int]
) -> Quantized:
    is_known = [*recipes] == [_1X16, _TENSOR] or (len(recipes) == 1 and 0 <= recipes[0] <= _128X128)
    require(is_known and len(scales) == len(recipes), f"the recipe {[*recipes]} is not supported")
    (own, *overall), recipe, swizzle = scales, recipes[0], (*swizzles, _UNSWIZZLED)[0]
    if recipe in (_1X16, _1X32):
        require(_SHORT_BLOCKS.get(type_name(own)) == (16 if recipe == _1X16 else 32), _MISFIT)
        return _in_short_blocks(operand, own, swizzle, *map(_one_scale, overall))
    require(swizzle == _UNSWIZZLED, "only the scales of blocks of 16 or 32 may be swizzled")
    rows, blocks = operand.rows, ceil_div(operand.length, 128)
    if recipe == _128X128:  # k comes first there, and is padded.
        require(own.shape == (round_up(blocks, 4), ceil_div(rows, 128)), _MISFIT)
        return _by_shape(operand, own[:blocks].T)
    if recipe == _1X128:
        require(own.shape == (rows, blocks), _MISFIT)
        return _by_shape(operand, own)
    require(own.numel() == (rows if recipe == _ROW else 1), _MISFIT)
    return _by_shape(operand, own.reshape(own.numel(), 1))


def _one_scale(scale: Tensor) -> Tensor:
    require(scale.numel() == 1 and scale.dtype == torch.float32, _MISFIT)
    return scale.reshape(1, 1)


def _in_short_blocks(
    operand: _Operand, scales: Tensor, swizzle: int = _SWIZZLED, overall: Tensor | None = None
) -> Quantized:
    require(type_name(scales) in _SHORT_BLOCKS and scales.is_contiguous(), _MISFIT)
    scale_type, scales = type_name(scales), as_bytes(scales)
    block = _SHORT_BLOCKS[scale_type]
    shape = operand.rows, ceil_div(operand.length, block)
    if swizzle != _UNSWIZZLED:
        require(swizzle == _SWIZZLED, f"the swizzle {swizzle} is not supported")
        scales = _unswizzled(scales, *shape)
    require(scales.shape == shape, _MISFIT)
    return operand.scaled(scales, (1, block), tensor_scale=overall, scale_type=scale_type)


def _unswizzled(scales: Tensor, rows: int, blocks: int) -> Tensor:
    """They lie in tiles of 128 rows by 4 blocks, in which rows that are 32 apart are adjacent."""
    require(not torch.version.hip, "on ROCm, the order of these scales depends on its version")
    down, across = ceil_div(rows, 128), ceil_div(blocks, 4)
    require(scales.numel() == down * across * 512, _MISFIT)
    tiles = scales.view(down, across, 32, 4, 4).permute(0, 3, 2, 1, 4)
    return tiles.reshape(down * 128, across * 4)[:rows, :blocks]


def _reading(
    a: Quantized, b: Quantized, bias: Tensor | None, dtype: Any, scale: Tensor | None = None
) -> Reading:
    require(dtype in (*FLOATS, *FP8), f"a result of {dtype} is not supported")
    if bias is not None:
        is_right = bias.numel() == b.shape[0] and bias.dtype in FLOATS
        require(is_right, "the bias must have an f16, bf16 or f32 for each column")
        bias = bias.reshape(b.shape[0])
    own_type = str(torch.float32 if dtype in FP8 else dtype).removeprefix("torch.")
    product = Product("gemm", (a, b.T, None, bias), {"out_dtype": own_type})
    if dtype not in FP8:  # PyTorch then ignores the result's scale.
        return Reading(product, dtype)
    scale = scale if scale is None else _one_scale(scale)
    return Reading(product, dtype, before_rounding=functools.partial(_for_fp8, dtype, scale))


def _for_fp8(dtype: Any, scale: Tensor | None, result: Tensor) -> Tensor:
    """As PyTorch's kernels differ: the CPU's divides by the scale, and lets e5m2 overflow."""
    if scale is not None:
        result = result * scale if result.is_cuda else result / scale
    if dtype == torch.float8_e5m2 and not result.is_cuda:
        return result
    return result.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
