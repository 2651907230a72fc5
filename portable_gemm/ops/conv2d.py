"""`conv2d`."""

from collections.abc import Sequence
from typing import Any

from portable_gemm.ops.convolution import Settings, convolve
from portable_gemm.ops.extras import with_extras
from portable_gemm.ops.routing import routed, traceable
from portable_gemm.runtime.selection import Choice, current_choice


@traceable
def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    activation: str | None = None,
    residual: Any = None,
    epilogue: Any = None,
    inputs: Sequence[Any] = (),
    precision: str | None = None,
) -> Any:
    """`activation(convolution(x, w) + bias + residual)`, as in `torch.nn.functional.conv2d`.

    NCHW or NHWC is read from the strides. docs/api.md describes each argument.
    """
    given = x, w, residual, bias, None
    arrays, expression, activation = with_extras(given, inputs, epilogue, activation)
    settings = Settings(
        stride, padding, dilation, groups, activation, precision, epilogue=expression
    )
    return routed("conv2d", _convolve, current_choice(), (*arrays, 1, 1), settings)


def _convolve(choice: Choice, values: Sequence[Any], settings: Settings) -> Any:
    return convolve(choice, values[:-2], settings)
