"""The ONNX operators that multiply 8-bit integers.

Zero points are taken out of the sums afterwards, so that each product stays one of 8-bit numbers.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.onnx.tensors import (
    FLOATS,
    Array,
    MisfitError,
    Multiply,
    one_or_shaped,
    shaped,
    typed,
)
from portable_gemm.frameworks.onnx.windows import convolve, forward_window
from portable_gemm.frameworks.products import Product
from portable_gemm.planning.window import FORWARD

_BYTES = ("int8", "uint8")


def matmul_integer(
    multiply: Multiply, a: Array, b: Array, a_zero: Any = None, b_zero: Any = None
) -> Array:
    rows, columns = _as_matrices(typed("a", a, *_BYTES), typed("b", b, *_BYTES))
    a_zero = _for_rows("a's zero point", _zero("a", a_zero, a), rows)
    b_zero = _for_columns("b's zero point", _zero("b", b_zero, b), columns)
    result = multiply(Product("gemm", (a, b, None, None), {}))
    row_sums = rows.sum(-1, np.int32, keepdims=True)
    column_sums = columns.sum(-2, np.int32, keepdims=True)
    excess = a_zero * (column_sums - np.int32(a.shape[-1]) * b_zero) + b_zero * row_sums
    return np.asarray(result - excess.reshape(result.shape), np.int32)


def qlinear_matmul(
    multiply: Multiply,
    a: Array,
    a_scale: Array,
    a_zero: Any,
    b: Array,
    b_scale: Array,
    b_zero: Any,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    if any(x is not None and x.dtype.name.startswith("float8") for x in (a, b, y_zero)):
        raise ArgumentError("its fp8 forms are not supported")
    rows, columns = _as_matrices(typed("a", a, *_BYTES), typed("b", b, *_BYTES))
    scale = _scale_of_sums(rows, a_scale, columns, b_scale)
    result = _requantised(
        matmul_integer(multiply, rows, columns, a_zero, b_zero), scale, y_scale, y_zero
    )
    return result.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))


def qgemm(
    multiply: Multiply,
    a: Array,
    a_scale: Array,
    a_zero: Any,
    b: Array,
    b_scale: Array,
    b_zero: Any = None,
    c: Any = None,
    y_scale: Any = None,
    y_zero: Any = None,
    **given: Any,
) -> Array:
    """With no scale for it, the result is f32."""
    if (typed("a", a, *_BYTES).ndim, typed("b", b, *_BYTES).ndim) != (2, 2):
        raise MisfitError(f"a and b must be matrices; their shapes are {a.shape} and {b.shape}")
    a, b = a.T if given.get("transA") else a, b.T if given.get("transB") else b
    scale = _scale_of_sums(a, a_scale, b, b_scale, given.get("alpha", 1))
    sums = matmul_integer(multiply, a, b, a_zero, b_zero)
    if c is not None:
        m, n = sums.shape
        why = f"a result of shape {sums.shape}"
        sums += one_or_shaped("c", typed("c", c, "int32"), why, (n,), (1, n), (m, 1), (m, n))
    if y_scale is None:
        return np.asarray(sums.astype(np.float32) * scale)
    return _requantised(sums, scale, y_scale, y_zero)


def conv_integer(
    multiply: Multiply, x: Array, w: Array, x_zero: Any = None, w_zero: Any = None, **given: Any
) -> Array:
    window = forward_window(typed("x", x, *_BYTES), typed("w", w, *_BYTES), given)
    shaped("w", w, "its kernel_shape", (*w.shape[:2], *given.get("kernel_shape", w.shape[2:])))
    x_zero = _single("x's zero point", _zero("x", x_zero, x))
    w_zero = _for_channels("w's zero point", _zero("w", w_zero, w), w)
    if x_zero or w_zero.any():
        x, window = _padded(x, x_zero, window)
    result = convolve(multiply, FORWARD, (x, w, None, None), window, given)
    filter_sums = (w - w_zero[:, None]).sum(tuple(range(1, w.ndim)), np.int32)
    result = result - _for_channels("w's sums", x_zero * filter_sums, w)
    if w_zero.any():
        patch_sums = _patch_sums(x, w, window, groups := given.get("group", 1))
        result -= w_zero * patch_sums.repeat(len(w) // groups, 1)
    return np.asarray(result, np.int32)


def qlinear_conv(
    multiply: Multiply,
    x: Array,
    x_scale: Array,
    x_zero: Any,
    w: Array,
    w_scale: Array,
    w_zero: Any,
    y_scale: Array,
    y_zero: Array,
    bias: Any = None,
    **given: Any,
) -> Array:
    scale = _single("x's scale", _scale("x", x_scale))
    scale = scale * _for_channels("w's scale", _scale("w", w_scale), typed("w", w, *_BYTES))
    if bias is not None:
        shaped("the bias", typed("the bias", bias, "int32"), f"{len(w)} filters", w.shape[:1])
    sums = conv_integer(multiply, x, w, x_zero, w_zero, **given)
    sums = sums if bias is None else sums + _for_channels("the bias", bias, w)
    return _requantised(sums, scale, y_scale, y_zero)


def _requantised(sums: Array, scale: Array, y_scale: Array, y_zero: Any) -> Array:
    """In f32 and in ONNX Runtime's order, since any other would tip some values over a tie."""
    y_scale = _single("y's scale", _scale("y", y_scale))
    y_zero = _single("y's zero point", typed("y's zero point", y_zero, *_BYTES))
    limits = np.iinfo(y_zero.dtype)
    with np.errstate(all="ignore"):
        steps = np.rint(sums.astype(np.float32) * (scale / y_scale)) + y_zero.astype(np.float32)
        return np.asarray(np.clip(steps, limits.min, limits.max).astype(y_zero.dtype))


def _scale_of_sums(a: Array, a_scale: Array, b: Array, b_scale: Array, alpha: float = 1) -> Array:
    of_rows = np.float32(alpha) * _for_rows("a's scale", _scale("a", a_scale), a)
    return np.asarray(of_rows * _for_columns("b's scale", _scale("b", b_scale), b))


def _padded(x: Array, zero: Array, window: dict[str, Any]) -> tuple[Array, dict[str, Any]]:
    """Padding stands for the value 0, and so holds the zero point, which no kernel would read."""
    if np.min(window["padding"]) < 0:
        raise MisfitError("its pads must not be negative")
    padded = np.pad(x, [(0, 0), (0, 0), *window["padding"]], constant_values=int(zero))
    return padded, window | {"padding": [[0, 0] for _ in window["padding"]]}


def _patch_sums(x: Array, w: Array, window: dict[str, Any], groups: int) -> Array:
    """Of all that one filter meets, for each group and each pixel of the result."""
    sums = x.reshape(len(x), groups, w.shape[1], *x.shape[2:]).sum(2, np.int32)
    along = zip(w.shape[2:], window["stride"], window["dilation"], strict=True)
    for axis, (taps, stride, dilation) in enumerate(along, 2):
        reaches = sliding_window_view(sums, (taps - 1) * dilation + 1, axis)
        sums = reaches[(*[slice(None)] * axis, slice(None, None, stride))]
        sums = sums[..., ::dilation].sum(-1, np.int32)
    return np.asarray(sums)


def _as_matrices(a: Array, b: Array) -> tuple[Array, Array]:
    if not (a.ndim and b.ndim):
        raise MisfitError("a and b must each have an axis")
    return np.atleast_2d(a), b[:, None] if b.ndim == 1 else b


def _zero(name: str, zero: Any, codes: Array) -> Array:
    given = np.zeros((), codes.dtype) if zero is None else zero
    return typed(f"{name}'s zero point", given, codes.dtype.name).astype(np.int32)


def _scale(name: str, scale: Any) -> Array:
    return typed(f"{name}'s scale", scale, *FLOATS).astype(np.float32)


def _single(name: str, array: Array) -> Array:
    return one_or_shaped(name, array, "one for the whole tensor")


def _for_rows(name: str, array: Array, a: Array) -> Array:
    *batch, m, _ = a.shape
    array = one_or_shaped(name, array, f"a of shape {a.shape}", (m,), (m, 1), (*batch, m, 1))
    return array[:, None] if array.ndim == 1 else array


def _for_columns(name: str, array: Array, b: Array) -> Array:
    *batch, _, n = b.shape
    return one_or_shaped(name, array, f"b of shape {b.shape}", (n,), (1, n), (*batch, 1, n))


def _for_channels(name: str, array: Array, w: Array) -> Array:
    """Shaped to broadcast over one image of the result."""
    array = one_or_shaped(name, array, f"w of shape {w.shape}", w.shape[:1])
    return array.reshape(-1, *[1] * (w.ndim - 2))
