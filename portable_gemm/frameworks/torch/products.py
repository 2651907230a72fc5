"""Reads PyTorch's operators as products.

A reader returns None for arguments that PyTorch would refuse, so that it gives its own error.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from portable_gemm.frameworks.products import Product
from portable_gemm.ops.convolution import gradient_call
from portable_gemm.planning.window import FORWARD, TRANSPOSED

Tensor = Any


class Reading(NamedTuple):
    product: Product
    dtype: Any  # Of the operator's result.
    is_1d: bool = False  # A convolution that was given a height of 1.
    before_rounding: Callable[[Tensor], Tensor] | None = None  # To a type that `gemm` cannot give.
    is_transposed: bool = False
    arranged: Callable[[Tensor], Tensor] | None = None  # Gives it the operator's strides.

    def as_operators(self, result: Tensor) -> Tensor:
        result = self.before_rounding(result) if self.before_rounding else result
        # Narrow integers wrap around in PyTorch, as they do in this conversion.
        result = result if result.dtype == self.dtype else result.to(self.dtype)
        result = result.squeeze(2) if self.is_1d else result.mT if self.is_transposed else result
        return self.arranged(result) if self.arranged else result

    def as_products(self, result: Tensor) -> Tensor:
        return result.unsqueeze(2) if self.is_1d else result.mT if self.is_transposed else result


def _product(a: Tensor, b: Tensor, axes: tuple[int, int]) -> Reading | None:
    if (a.dim(), b.dim()) != axes or a.dtype != b.dtype or a.shape[:-2] != b.shape[:-2]:
        return None
    return Reading(Product("gemm", (a, b, None, None), {}), a.dtype)


def _with_addend(reading: Reading | None, c: Tensor, beta: Any, alpha: Any) -> Reading | None:
    if reading is None or c.dtype not in (reading.dtype, reading.product.arrays[0].dtype):
        return None
    (a, b, _, _), settings = reading.product.arrays, reading.product.settings
    if beta == 1 and b.dim() > 1 and c.shape == b.shape[-1:]:  # A bias is the quicker to read.
        product = Product("gemm", (a, b, None, c), settings | {"alpha": alpha})
    else:
        product = Product("gemm", (a, b, c, None), settings | {"alpha": alpha, "beta": beta})
    return Reading(product, reading.dtype)


def _adding(axes: tuple[int, int]) -> Callable[..., Reading | None]:
    def read(c: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Reading | None:
        return _with_addend(_product(a, b, axes), c, beta, alpha)

    return read


def _typed(a: Tensor, b: Tensor, dtype: Any, axes: tuple[int, int]) -> Reading | None:
    """With `out_dtype`, which may be the operands' own, or f32 for 16-bit ones."""
    reading = _product(a, b, axes)
    if reading is None or not (a.is_floating_point() or a.is_complex()):
        return None
    if dtype == torch.float32 and a.dtype in (torch.float16, torch.bfloat16):
        return Reading(reading.product._replace(settings={"out_dtype": "float32"}), dtype)
    return reading if dtype == a.dtype else None


def _adding_typed(axes: tuple[int, int]) -> Callable[..., Reading | None]:
    def read(
        c: Tensor, a: Tensor, b: Tensor, dtype: Any, beta: Any = 1, alpha: Any = 1
    ) -> Reading | None:
        return _with_addend(_typed(a, b, dtype, axes), c, beta, alpha)

    return read


def _addbmm(c: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Reading | None:
    """A sum of products is one product with a longer k."""
    if _product(a, b, (3, 3)) is None or a.shape[2] != b.shape[1]:
        return None
    joined = _product(a.transpose(0, 1).flatten(1), b.flatten(0, 1), (2, 2))
    return _with_addend(joined, c, beta, alpha)


def _int_mm(a: Tensor, b: Tensor) -> Reading | None:
    if (a.dim(), b.dim(), b.dtype) != (2, 2, torch.int8) or a.element_size() != 1:
        return None
    return Reading(Product("gemm", (a, b, None, None), {}), torch.int32)


def convolution_settings(
    axes: int, window: Sequence[Any], is_transposed: bool, groups: int
) -> tuple[str, dict[str, Any]]:
    """The form and the settings for PyTorch's stride, padding, dilation and output padding.

    One axis becomes two, with a height of 1.
    """
    names = {"stride": 1, "padding": 0, "dilation": 1, "output_padding": 0}
    settings: dict[str, Any] = {
        name: (neutral, *given) if axes == 1 else tuple(given) * (axes if len(given) == 1 else 1)
        for (name, neutral), given in zip(names.items(), window[: 3 + is_transposed], strict=False)
    }
    form = (TRANSPOSED if is_transposed else FORWARD).format(max(2, axes))
    return form, settings | {"groups": groups}


def read_convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    *_library_flags: bool,
) -> Reading | None:
    same_types = all(each is None or each.dtype == x.dtype for each in (w, bias))
    if x.dim() not in (3, 4, 5) or x.dim() != w.dim() or not same_types:
        return None
    window, is_1d = (stride, padding, dilation, output_padding), x.dim() == 3
    form, settings = convolution_settings(x.dim() - 2, window, transposed, groups)
    if is_1d:
        x, w = x.unsqueeze(2), w.unsqueeze(2)
    settings["channels_last"] = _gives_channels_last(x, w, bias, settings, is_1d)
    return Reading(Product(form, (x, w, None, bias), settings), x.dtype, is_1d)


def read_gradient(forward: Reading, index: int, of_output: Tensor) -> Reading:
    """That of a convolution's input or its weight."""
    (x, w, _, _), settings = forward.product.arrays, forward.product.for_convolution()
    operands, own = gradient_call(settings, index, x, w, forward.as_products(of_output))
    named = own._replace(channels_last=settings.channels_last)._asdict()
    form = named.pop("form")
    given = {name: value for name, value in named.items() if value is not None}
    return forward._replace(product=Product(form, (*operands, None, None), given))


def _gives_channels_last(
    x: Tensor, w: Tensor, bias: Tensor, settings: dict[str, Any], is_1d: bool
) -> bool:
    """As PyTorch's own result would have, since a model may go on to take a view of it.

    That depends on the library that it would use: MIOpen ignores the operands' formats unless it is
    asked not to, and so does cuDNN in f64. So PyTorch is asked, unless the strides rule it out.
    """
    is_copied = is_1d and not x.is_contiguous()  # PyTorch makes such an input contiguous first.
    if all(each.stride(1) > each.stride(-1) for each in ((w,) if is_copied else (x, w))):
        return False
    if is_copied:
        x = x.new_empty(x.shape)
    window = [settings[name] for name in ("stride", "padding", "dilation")]
    transposition = "output_padding" in settings, settings.get("output_padding", (0,))
    backend = torch._C._select_conv_backend(x, w, bias, *window, *transposition, settings["groups"])
    chosen = torch._C._conv_determine_backend_memory_format(x, w, backend)
    return bool(chosen != torch.contiguous_format)


READERS: dict[str, Callable[..., Reading | None]] = {
    "mm": lambda a, b: _product(a, b, (2, 2)),
    "bmm": lambda a, b: _product(a, b, (3, 3)),
    "mv": lambda a, b: _product(a, b, (2, 1)),
    "dot": lambda a, b: _product(a, b, (1, 1)),
    "vdot": lambda a, b: _product(a.conj(), b, (1, 1)),
    "addmm": _adding((2, 2)),
    "baddbmm": _adding((3, 3)),
    "mm.dtype": lambda a, b, dtype: _typed(a, b, dtype, (2, 2)),
    "bmm.dtype": lambda a, b, dtype: _typed(a, b, dtype, (3, 3)),
    "addmm.dtype": _adding_typed((2, 2)),
    "baddbmm.dtype": _adding_typed((3, 3)),
    "addmv": _adding((2, 1)),
    "addbmm": _addbmm,
    "_int_mm": _int_mm,
    "convolution": read_convolution,
    "_convolution": read_convolution,  # What TorchScript's traces call.
}
