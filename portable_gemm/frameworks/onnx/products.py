"""The ONNX operators that are ours, in terms of products.

Each takes `multiply`, which runs a Product, and then the node's inputs and attributes.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.onnx.einsum import Array, einsum
from portable_gemm.frameworks.onnx.runtime import run_operator
from portable_gemm.frameworks.products import Product
from portable_gemm.planning.window import FORMS, FORWARD, TRANSPOSED

Multiply = Callable[[Product], Array]

# What ONNX Runtime's optimiser fuses after a product: an opset that has it, and its attributes.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign"), (10, ())),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), (10, ("alpha",))),
    "HardSigmoid": (10, ("alpha", "beta")),
    "Selu": (10, ("alpha", "gamma")),
    "Clip": (10, ("min", "max")),
    "HardSwish": (14, ()),
}


def _matmul(multiply: Multiply, a: Array, b: Array) -> Array:
    return multiply(Product("gemm", (a, b, None, None), {}))


def _gemm(multiply: Multiply, a: Array, b: Array, c: Array | None = None, **given: Any) -> Array:
    activate = _activation(given)
    a = a.swapaxes(-1, -2) if given.get("transA") and a.ndim > 1 else a
    b = b.T if given.get("transB") else b
    scalars = {name: float(given.get(name, 1)) for name in ("alpha", "beta")}
    return activate(multiply(Product("gemm", (a, b, c, None), scalars)))


def _fused_matmul(multiply: Multiply, a: Array, b: Array, **given: Any) -> Array:
    def arranged(x: Array, side: str) -> Array:
        if given.get(f"transBatch{side}") and x.ndim > 2:
            x = np.moveaxis(x, 0, -2)
        return x.swapaxes(-1, -2) if given.get(f"trans{side}") and x.ndim > 1 else x

    arrays = arranged(a, "A"), arranged(b, "B"), None, None
    return multiply(Product("gemm", arrays, {"alpha": float(given.get("alpha", 1))}))


def _einsum(multiply: Multiply, *arrays: Array, equation: str) -> Array:
    return einsum(functools.partial(_matmul, multiply), equation, *arrays)


def _matmul_integer(
    multiply: Multiply, a: Array, b: Array, a_zero: Any = None, b_zero: Any = None
) -> Array:
    """Zero points are taken out afterwards, so that the product stays one of 8-bit numbers."""
    result = _matmul(multiply, a, b)
    rows, columns = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
    a_zero, b_zero = (np.asarray(0 if x is None else x, np.int32) for x in (a_zero, b_zero))
    a_zero = a_zero[:, None] if a_zero.ndim == 1 else a_zero  # One for each row.
    row_sums = rows.sum(-1, np.int32, keepdims=True)
    column_sums = columns.sum(-2, np.int32, keepdims=True)
    excess = a_zero * (column_sums - a.shape[-1] * b_zero) + b_zero * row_sums
    return np.asarray(result - excess.reshape(result.shape), np.int32)


def _conv(
    multiply: Multiply, x: Array, w: Array, bias: Any = None, residual: Any = None, **given: Any
) -> Array:
    activate, settings = _activation(given), _window(x, w, given)
    if (mode := given.get("auto_pad") or "NOTSET") != "NOTSET":
        sizes = zip(x.shape[2:], w.shape[2:], settings["stride"], settings["dilation"], strict=True)
        settings["padding"] = [_automatic_padding(mode, *each) for each in sizes]
    return activate(_convolve(multiply, FORWARD, (x, w, residual, bias), settings, given))


def _conv_transpose(
    multiply: Multiply, x: Array, w: Array, bias: Any = None, **given: Any
) -> Array:
    settings, axes = _window(x, w, given), x.ndim - 2
    extra = settings["output_padding"] = list(given.get("output_padding") or [0] * axes)
    mode, wanted = given.get("auto_pad") or "NOTSET", list(given.get("output_shape", ()))[-axes:]
    if len(extra) != axes or len(wanted) not in (0, axes):
        raise ArgumentError("its attributes do not suit its inputs")
    along = zip(x.shape[2:], w.shape[2:], settings["stride"], settings["dilation"], strict=True)
    for i, (size, taps, stride, dilation) in enumerate(along if wanted or mode != "NOTSET" else ()):
        whole = (size - 1) * stride + (taps - 1) * dilation + 1 + extra[i]
        kept = wanted[i] if wanted else whole if mode == "VALID" else min(whole, size * stride)
        total, extra[i] = max(0, whole - kept), extra[i] + max(0, kept - whole)
        halves = [total // 2, total - total // 2]
        settings["padding"][i] = halves if mode == "SAME_UPPER" else halves[::-1]
    return _convolve(multiply, TRANSPOSED, (x, w, None, bias), settings, given)


def _window(x: Array, w: Array, given: dict[str, Any]) -> dict[str, list[Any]]:
    """The settings that have an item for each axis."""
    if (axes := x.ndim - 2) not in (1, 2, 3):
        raise ArgumentError(f"{axes}-D convolution is not supported")
    strides, dilations = (list(given.get(key, [1] * axes)) for key in ("strides", "dilations"))
    pads = given.get("pads", [0] * 2 * axes)
    if (len(strides), len(dilations), len(pads), w.ndim) != (axes, axes, 2 * axes, x.ndim):
        raise ArgumentError("its attributes do not suit its inputs")
    padding = [[pads[i], pads[i + axes]] for i in range(axes)]
    return {"stride": strides, "padding": padding, "dilation": dilations}


def _convolve(
    multiply: Multiply, role: str, arrays: Any, window: dict[str, Any], given: dict[str, Any]
) -> Array:
    """One axis becomes two, with a height of 1."""
    *images, bias = arrays
    if is_1d := images[0].ndim == 3:
        images = [each if each is None else each[:, :, None] for each in images]
        neutral = {"stride": 1, "padding": [0, 0], "dilation": 1, "output_padding": 0}
        window = {name: [neutral[name], *values] for name, values in window.items()}
    settings = window | {"groups": given.get("group", 1)}
    result = multiply(Product(role.format(images[0].ndim - 2), (*images, bias), settings))
    return result[:, :, 0] if is_1d else result


def _automatic_padding(mode: str, size: int, taps: int, stride: int, dilation: int) -> list[int]:
    reach = (size - 1) // stride * stride + (taps - 1) * dilation + 1
    total = 0 if mode == "VALID" else max(0, reach - size)
    halves = [total // 2, total - total // 2]
    return halves[::-1] if mode == "SAME_LOWER" else halves


def _activation(given: dict[str, Any]) -> Callable[[Array], Array]:
    """FusedConv lists its activation's parameters, and FusedGemm names them."""
    name = given.get("activation")
    if not name:
        return lambda result: result
    if name not in _ACTIVATIONS:
        raise ArgumentError(f"the activation {name} is not supported")
    opset, keys = _ACTIVATIONS[name]
    attributes = dict(zip(keys, given.get("activation_params", ()), strict=False))
    attributes |= {key: given[f"activation_{key}"] for key in keys if f"activation_{key}" in given}
    return functools.partial(run_operator, name, opset, **attributes)


# By domain and name.
OURS: dict[tuple[str, str], Callable[..., Array]] = {
    ("", "Gemm"): _gemm,
    ("", "MatMul"): _matmul,
    ("", "MatMulInteger"): _matmul_integer,
    ("", "Conv"): _conv,
    ("", "ConvTranspose"): _conv_transpose,
    ("", "Einsum"): _einsum,
    ("com.microsoft", "FusedGemm"): _gemm,
    ("com.microsoft", "FusedMatMul"): _fused_matmul,
    ("com.microsoft", "TransposeMatMul"): _fused_matmul,
    ("com.microsoft", "FusedConv"): _conv,
}


def on_onnx_runtime(product: Product) -> Array:
    """The same product on ONNX Runtime's kernel, so that a native run has own errors too."""
    (a, b, addend, bias), settings = product.arrays, product.settings
    if product.operation in FORMS:
        pads = [axis[side] for side in (0, 1) for axis in settings["padding"]]
        window = {"strides": settings["stride"], "dilations": settings["dilation"], "pads": pads}
        if "output_padding" in settings:
            window["output_padding"] = settings["output_padding"]
        name = "Conv" if FORMS[product.operation][0] == FORWARD else "ConvTranspose"
        result = run_operator(name, 14, a, b, bias, group=settings["groups"], **window)
        return np.asarray(result if addend is None else result + addend)
    if addend is not None:
        return np.asarray(run_operator("Gemm", 14, a, b, addend, **settings))
    result = run_operator("MatMulInteger" if a.itemsize == 1 else "MatMul", 14, a, b)
    return np.asarray(result * settings.get("alpha", 1)).astype(result.dtype)
