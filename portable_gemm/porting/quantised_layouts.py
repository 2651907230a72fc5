"""A quantised operand in a record: its coding takes the place of a type, and it has no strides."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from portable_gemm.arrays.code_inputs import blocks_shape, parse_block
from portable_gemm.arrays.inputs import view_of
from portable_gemm.arrays.quantised import Quantized, assembled
from portable_gemm.arrays.views import View
from portable_gemm.description.codings import SCALE_TYPES, Encoding, read_coding
from portable_gemm.errors import ArgumentError
from portable_gemm.porting.entries import Layout
from portable_gemm.suite.memory import require_memory

_PREFIX, _WIDE, _TRANSPOSED = "quantised ", " beyond f16", " transposed"


def is_quantised(layout: Layout) -> bool:
    return layout.dtype.startswith(_PREFIX)


def quantised_layout(q: Quantized) -> Layout:
    coding, _, is_transposed, fits_f16 = q.encoding
    text = f"{_PREFIX}{coding}{_WIDE * (not fits_f16)}{_TRANSPOSED * is_transposed}"
    return Layout(text, list(q.shape), [], 0)


def quantised_views(layout: Layout) -> Quantized:
    """With a View for each array. They are those of a blank matrix, so they fit each other."""
    text = layout.dtype.removeprefix(_PREFIX)
    coding = read_coding(text.removesuffix(_TRANSPOSED).removesuffix(_WIDE))
    if not (2 <= len(layout.shape) <= 32 and coding.scale):
        raise ArgumentError(f"the record is damaged: no matrix has the layout {layout}")
    require_memory(f"a quantised matrix of shape {layout.shape}", math.prod(layout.shape))
    codes, is_transposed = np.zeros(layout.shape, np.uint8), text.endswith(_TRANSPOSED)
    codes = codes.swapaxes(-1, -2) if is_transposed else codes
    columns = coding.block or max(1, codes.shape[-1])
    block = parse_block((coding.block_rows, columns), coding.codes, codes.shape)
    blank = np.zeros(blocks_shape(codes.shape, block), np.float32)
    overall = np.zeros((*codes.shape[:-2], 1, 1), np.float32) if coding.has_tensor_scale else None
    scales, zeros = (blank, SCALE_TYPES[coding.scale]), blank if coding.has_zeros else None
    made = assembled(coding.codes, codes, block, scales, zeros, overall)
    own = made.encoding.coding._replace(run=coding.run)
    encoding = Encoding(own, codes.shape[-1], is_transposed, _WIDE not in text)
    return Quantized.holding(encoding, [view_of("an operand", x) for x in made.arrays])


def made_with(make: Callable[[View], Any], views: Any) -> Any:
    """An array from a View, or else a Quantized from one that holds Views."""
    if not isinstance(views, Quantized):
        return make(views)
    return Quantized.holding(views.encoding, [x and make(x) for x in views.arrays])
