"""The ONNX operators that are ours, in terms of products.

Each takes `multiply`, which runs a Product, and then the node's inputs and attributes.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from portable_gemm.arrays.quantised import Quantized, dequantize
from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.onnx.attention import attention, attention_on_onnx_runtime
from portable_gemm.frameworks.onnx.einsum import einsum
from portable_gemm.frameworks.onnx.integers import (
    conv_integer,
    matmul_integer,
    qgemm,
    qlinear_conv,
    qlinear_matmul,
)
from portable_gemm.frameworks.onnx.nbits import matmul_nbits
from portable_gemm.frameworks.onnx.runtime import run_operator
from portable_gemm.frameworks.onnx.tensors import Array, Multiply
from portable_gemm.frameworks.onnx.windows import convolve, forward_window, window_of
from portable_gemm.frameworks.products import ATTENTION, Product
from portable_gemm.planning.window import FORMS, FORWARD, TRANSPOSED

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
    if given.get("transA"):
        a = a.swapaxes(-1, -2) if len(a.shape) > 2 else a.T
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


def _conv(
    multiply: Multiply, x: Array, w: Array, bias: Any = None, residual: Any = None, **given: Any
) -> Array:
    activate, settings = _activation(given), forward_window(x, w, given)
    return activate(convolve(multiply, FORWARD, (x, w, residual, bias), settings, given))


def _conv_transpose(
    multiply: Multiply, x: Array, w: Array, bias: Any = None, **given: Any
) -> Array:
    settings, axes = window_of(x, w, given), x.ndim - 2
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
    return convolve(multiply, TRANSPOSED, (x, w, None, bias), settings, given)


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


# By domain and name. Each gives its result, or a tuple of them.
OURS: dict[tuple[str, str], Callable[..., Any]] = {
    ("", "Attention"): attention,
    ("", "Gemm"): _gemm,
    ("", "MatMul"): _matmul,
    ("", "Conv"): _conv,
    ("", "ConvTranspose"): _conv_transpose,
    ("", "Einsum"): _einsum,
    ("", "MatMulInteger"): matmul_integer,
    ("", "QLinearMatMul"): qlinear_matmul,
    ("", "ConvInteger"): conv_integer,
    ("", "QLinearConv"): qlinear_conv,
    ("com.microsoft", "QGemm"): qgemm,
    ("com.microsoft", "MatMulNBits"): matmul_nbits,
    ("com.microsoft", "FusedGemm"): _gemm,
    ("com.microsoft", "FusedMatMul"): _fused_matmul,
    ("com.microsoft", "TransposeMatMul"): _fused_matmul,
    ("com.microsoft", "FusedConv"): _conv,
}


def on_onnx_runtime(product: Product) -> Array:
    """The same product on ONNX Runtime's kernel, so that a native run has own errors too."""
    if product.operation == ATTENTION:
        return attention_on_onnx_runtime(product)
    (a, b, addend, bias), settings = product.arrays, product.settings
    if product.operation in FORMS:
        pads = [axis[side] for side in (0, 1) for axis in settings["padding"]]
        window = {"strides": settings["stride"], "dilations": settings["dilation"], "pads": pads}
        if "output_padding" in settings:
            window["output_padding"] = settings["output_padding"]
        name = "Conv" if FORMS[product.operation][0] == FORWARD else "ConvTranspose"
        name = "ConvInteger" if a.itemsize == 1 else name
        result = run_operator(name, 14, a, b, bias, group=settings["groups"], **window)
        return np.asarray(result if addend is None else result + addend)
    if isinstance(a, Quantized) or isinstance(b, Quantized):
        return _dequantised_on_onnx_runtime(product)
    if addend is not None:
        return np.asarray(run_operator("Gemm", 14, a, b, addend, **settings))
    result = run_operator("MatMulInteger" if a.itemsize == 1 else "MatMul", 14, a, b)
    return np.asarray(result * settings.get("alpha", 1)).astype(result.dtype)


def _dequantised_on_onnx_runtime(product: Product) -> Array:
    """In f32, which alone holds the weights' values."""
    dtype = next(x.dtype for x in product.arrays if not isinstance(x, Quantized))
    values = (dequantize(x) if isinstance(x, Quantized) else x for x in product.arrays)
    *arrays, bias = (x if x is None else x.astype(np.float32, copy=False) for x in values)
    result = on_onnx_runtime(product._replace(arrays=(*arrays, None)))
    return np.asarray(result if bias is None else result + bias).astype(dtype)
