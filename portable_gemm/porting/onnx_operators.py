"""ONNX's Gemm, MatMul, MatMulInteger and Conv as products, within its reference evaluator."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx.inliner
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops import load_op

from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.porting.products import Product
from portable_gemm.porting.scope import Scope

Array = np.ndarray[Any, Any]
# A product, and what turns its result into the node's.
Reading = tuple[Product, Callable[[Array], Array]]


def _gemm(a: Array, b: Array, c: Array | None = None, **given: Any) -> Reading:
    a = a.swapaxes(-1, -2) if given.get("transA") and a.ndim > 1 else a
    b = b.T if given.get("transB") else b
    scalars = {name: float(given.get(name, 1)) for name in ("alpha", "beta")}
    return Product("gemm", (a, b, c, None), scalars), lambda result: result


def _matmul(a: Array, b: Array) -> Reading:
    return Product("gemm", (a, b, None, None), {}), lambda result: result


def _matmul_integer(a: Array, b: Array, a_zero: Any = None, b_zero: Any = None) -> Reading:
    """Zero points are taken out afterwards, so that the product stays one of 8-bit numbers."""
    rows, columns = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
    a_zero, b_zero = (np.asarray(0 if x is None else x, np.int32) for x in (a_zero, b_zero))
    a_zero = a_zero[:, None] if a_zero.ndim == 1 else a_zero  # One for each row.

    def shifted(result: Array) -> Array:
        row_sums = rows.sum(-1, np.int32, keepdims=True)
        column_sums = columns.sum(-2, np.int32, keepdims=True)
        excess = a_zero * (column_sums - a.shape[-1] * b_zero) + b_zero * row_sums
        return np.asarray(result - excess.reshape(result.shape), np.int32)

    return Product("gemm", (a, b, None, None), {}), shifted


def _conv(x: Array, w: Array, bias: Array | None = None, **given: Any) -> Reading:
    axes = x.ndim - 2
    if axes not in (1, 2):
        raise ArgumentError(f"{axes}-D convolution is not supported")
    strides, dilations = (
        [int(n) for n in given.get(key, [1] * axes)] for key in ("strides", "dilations")
    )
    pads, mode = given.get("pads", [0] * 2 * axes), given.get("auto_pad", "NOTSET")
    padding = [[int(pads[i]), int(pads[i + axes])] for i in range(axes)]
    if mode != "NOTSET":
        sizes = zip(x.shape[2:], w.shape[2:], strides, dilations, strict=True)
        padding = [_automatic_padding(mode, *each) for each in sizes]
    if axes == 1:
        x, w = x[:, :, None], w[:, :, None]
        strides, dilations, padding = [1, *strides], [1, *dilations], [[0, 0], *padding]
    groups = int(given.get("group", 1))
    settings = {"stride": strides, "padding": padding, "dilation": dilations, "groups": groups}
    product = Product("conv2d", (x, w, None, bias), settings)
    return product, lambda result: result[:, :, 0] if axes == 1 else result


def _automatic_padding(mode: str, size: int, taps: int, stride: int, dilation: int) -> list[int]:
    reach = (size - 1) // stride * stride + (taps - 1) * dilation + 1
    total = 0 if mode == "VALID" else max(0, reach - size)
    halves = [total // 2, total - total // 2]
    return halves[::-1] if mode == "SAME_LOWER" else halves


_READERS: dict[str, Callable[..., Reading]] = {
    "Gemm": _gemm,
    "MatMul": _matmul,
    "MatMulInteger": _matmul_integer,
    "Conv": _conv,
}


def _einsum_size(inputs: Any, given: dict[str, Any]) -> int:
    terms = given["equation"].replace(" ", "").partition("->")[0].split(",")
    sizes: dict[Any, int] = {}
    for term, array in zip(terms, inputs, strict=True):
        before, _, after = term.partition("...")
        labels = [*before, *range(len(before + after) - array.ndim, 0), *after]
        for label, extent in zip(labels, array.shape, strict=True):
            sizes[label] = max(extent, sizes.get(label, 0))
    return math.prod(sizes.values()) * (len(inputs) > 1)


def _recurrent_size(inputs: Any, *_: Any) -> int:
    return int(math.prod(inputs[0].shape[:2]) * (inputs[1].size + inputs[2].size))


# Multiply-adds, from a node's inputs, its first result and its attributes.
_SIZES: dict[str, Callable[[Any, Array, dict[str, Any]], int]] = {
    **dict.fromkeys(
        ("MatMul", "MatMulInteger", "QLinearMatMul"), lambda x, y, _: y.size * x[0].shape[-1]
    ),
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv"), lambda x, y, _: y.size * x[1][0].size),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrent_size),
    "Gemm": lambda x, y, _: x[0].size * y.shape[-1],
    "QLinearConv": lambda x, y, _: y.size * x[3][0].size,
    "ConvTranspose": lambda x, y, _: x[0].size * x[1][0].size,
    "Einsum": lambda x, y, given: _einsum_size(x, given),
    "Attention": lambda x, y, _: (x[0].size + y.size) * x[1].shape[-2],
}


class _Routed(OpRun):
    """A node with products in it. The evaluator knows each subclass by its name."""

    op_domain = ""
    scope: Scope
    on_start: Callable[[Any], None]

    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
        name, scope = self.onnx_node.op_type, self.scope
        given = {key: value for key, value in attributes.items() if value is not None}
        self.on_start(self.onnx_node)
        reason = "only Gemm, MatMul, MatMulInteger and Conv are supported"
        try:
            if name in _READERS:
                return self._multiply(_READERS[name](*inputs, **given), inputs)
        except (ArgumentError, ArgumentTypeError) as error:
            reason = str(error)
        results = self._native(inputs)
        if multiply_adds := int(_SIZES[name](inputs, results[0], given)):
            scope.refuse_if_strict(name, reason)
            scope.coverage.count_fallback(name, reason, multiply_adds)
        return results

    def _multiply(self, reading: Reading, inputs: Any) -> tuple[Any, ...]:
        (product, finish), scope, name = reading, self.scope, self.onnx_node.op_type
        if scope.choice is None:
            # Zero points are no part of the product, so its own result is asked for too.
            result = self._native(inputs[:2] if name == "MatMulInteger" else inputs)[0]
            as_products = result[:, :, None] if name == "Conv" and result.ndim == 3 else result
            scope.note(name, product, as_products, is_ours=False)
            return self._native(inputs) if name == "MatMulInteger" else (result,)
        product = scope.with_precision(product)
        result = product.run(scope.choice)
        scope.note(name, product, result, is_ours=True)
        return (finish(result),)

    def _native(self, inputs: Any) -> tuple[Any, ...]:
        reference = load_op("", self.onnx_node.op_type, self.run_params["opsets"][""])
        return tuple(reference(self.onnx_node, self.run_params).run(*inputs))


def evaluator(
    model: Any, scope: Scope, on_start: Callable[[Any], None] = lambda node: None
) -> ReferenceEvaluator:
    """`on_start` gets each node that has products in it, before it runs."""
    if getattr(model, "functions", None):  # The evaluator would run them with its own operators.
        model = onnx.inliner.inline_local_functions(model)
    members = {"scope": scope, "on_start": staticmethod(on_start)}
    known = (name for name in _SIZES if onnx.defs.has(name))
    return ReferenceEvaluator(model, new_ops=[type(name, (_Routed,), members) for name in known])
