"""`conv2d`, `conv3d` and `conv_transpose2d`. docs/convolution.md describes each argument."""

from collections.abc import Sequence
from typing import Any

from portable_gemm.ops.convolution import Settings, convolve
from portable_gemm.ops.extras import with_extras
from portable_gemm.ops.routing import as_operator, routed, traceable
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

    NCHW or NHWC is read from the strides.
    """
    settings = Settings(stride, padding, dilation, groups, activation, precision)
    return _call((x, w, residual, bias, None), inputs, epilogue, settings)


@traceable
def conv3d(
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
    """As `conv2d`, with the shapes of `torch.nn.functional.conv3d`."""
    settings = Settings(stride, padding, dilation, groups, activation, precision, form="conv3d")
    return _call((x, w, residual, bias, None), inputs, epilogue, settings)


@traceable
def conv_transpose2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    activation: str | None = None,
    residual: Any = None,
    epilogue: Any = None,
    inputs: Sequence[Any] = (),
    precision: str | None = None,
) -> Any:
    """As `conv2d`, with the shapes of `torch.nn.functional.conv_transpose2d`."""
    settings = Settings(stride, padding, dilation, groups, activation, precision)
    settings = settings._replace(form="conv_transpose2d", output_padding=output_padding)
    return _call((x, w, residual, bias, None), inputs, epilogue, settings)


def _call(given: Sequence[Any], inputs: Any, epilogue: Any, settings: Settings) -> Any:
    arrays, expression, activation = with_extras(given, inputs, epilogue, settings.activation)
    if expression:
        settings = settings._replace(activation=activation, epilogue=expression)
    return routed(
        _convolve, as_operator(settings.form), current_choice(), (*arrays, 1, 1), settings
    )


def _convolve(choice: Choice, values: Sequence[Any], settings: Settings) -> Any:
    return convolve(choice, values[:-2], settings)
