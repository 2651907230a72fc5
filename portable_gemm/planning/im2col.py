"""Describes a convolution's patches to TMA, whose im2col mode has narrow limits."""

import math

from portable_gemm.description.schedule import LINE_BYTES, VECTOR_BYTES
from portable_gemm.lowering.arguments import Patches
from portable_gemm.planning.problem import MAX_MAPPED_STRIDE, Matrix
from portable_gemm.runtime.interface import Sweep, TensorLayout

MOST_STEP = 8
BITS = {2: 8, 3: 5}  # Of a corner and of a tap's offset, by the number of the image's axes.


def suits_im2col(matrix: Matrix) -> bool:
    """It must be one group's 16-bit patches, of all the images, with whole lines of channels."""
    assert matrix.patches
    strides, slides, channels, _ = patches = matrix.patches
    limit, size = 1 << BITS[len(slides)], matrix.type.size
    sweeps = _sweeps(patches)
    return (
        size == 2
        and channels * size % LINE_BYTES == 0
        and not any(matrix.batch_strides)
        and all(0 <= stride <= MAX_MAPPED_STRIDE for stride in strides)
        and all(x.size == 1 or stride for x, stride in zip(slides, strides[1:], strict=True))
        and (strides[0] > 0 or _pixels_in(matrix) == math.prod(x.outputs for x in slides))
        and all(x.size > 0 and 0 < x.reach <= limit for x in slides)
        and all(x.step <= MOST_STEP for x in sweeps)
        and all(-limit <= 2 * corner < limit for x in sweeps for corner in (x.lower, x.upper))
    )


def im2col_layout(matrix: Matrix, box_rows: int) -> TensorLayout:
    assert matrix.patches
    steps, slides, channels, _ = matrix.patches
    images = _pixels_in(matrix) // math.prod(x.outputs for x in slides)
    extents = channels, *(x.size for x in slides[::-1]), images
    strides = matrix.type.size, *(step or VECTOR_BYTES for step in steps[::-1])
    return TensorLayout(extents, strides, box_rows, sweeps=_sweeps(matrix.patches))


def _pixels_in(matrix: Matrix) -> int:
    """Their axis is the one with no stride."""
    return matrix.rows if matrix.column_stride else matrix.columns


def _sweeps(patches: Patches) -> tuple[Sweep, ...]:
    return tuple(
        Sweep(-x.before, (x.outputs - 1) * x.stride - x.before - (x.size - 1), x.stride)
        for x in patches.slides[::-1]
    )
