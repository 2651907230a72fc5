"""`Quantized` and `dequantize`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from portable_gemm.arrays import code_order
from portable_gemm.arrays.code_inputs import (
    as_matrices,
    blocks_shape,
    checked_codes,
    checked_scales,
    checked_tensor_scale,
    checked_zeros,
    for_blocks,
    parse_block,
)
from portable_gemm.arrays.code_values import (
    BYTE_SCALES,
    fits_f16,
    scale_values,
    values_of,
)
from portable_gemm.arrays.kinds import Form, Kind, Wrapper, is_traced
from portable_gemm.arrays.portable import (
    Array,
    on_device_of,
    zeros,
)
from portable_gemm.arrays.views import View
from portable_gemm.description.codings import (
    SCALE_TYPES,
    CodeFormat,
    Coding,
    Encoding,
    parse_format,
)
from portable_gemm.description.elements import F32, S16, U8, ElementType
from portable_gemm.errors import ArgumentTypeError


class _QuantizedKind(Kind):
    """`gemm` takes a Quantized apart before it looks at any array, so here it is out of place."""

    def _refuse(self) -> NoReturn:
        raise ArgumentTypeError("a Quantized may only be an operand of a product; see dequantize")

    def inspect(self, array: Any) -> tuple[int, Form]:
        self._refuse()

    def view(self, name: str, array: Any) -> View:
        self._refuse()

    def maker(self, view: View, device: int | None) -> Callable[[], tuple[Any, int]]:
        self._refuse()

    def converted(self, array: Any, element: ElementType) -> Any:
        self._refuse()


class Quantized(Wrapper):
    """An immutable matrix, or batch of them: `(code - zero) * scale * tensor_scale`.

    `codes` is (..., n, k), with one for each element. `scales` and `zeros` have one for each
    `block`, which is a length along k or a pair (rows, columns). docs/quantised.md has the formats.
    """

    kind = _QuantizedKind()
    encoding: Encoding
    arrays: tuple[Array, ...]  # The codes, and then an array or None for each of PARTS.

    def __init__(
        self,
        format: str,
        codes: Array,
        scales: Array,
        zeros: Array = None,
        *,
        block: int | Sequence[int] | None = None,
        tensor_scale: Array = None,
    ) -> None:
        form, codes = parse_format("format", format), as_matrices("codes", codes)
        with on_device_of(codes):
            blocks = parse_block(block, form, codes.shape)
            shape = blocks_shape(codes.shape, blocks)
            parts = (
                checked_scales(form, for_blocks("scales", scales, codes, shape)),
                checked_zeros(form, zeros, codes, shape),
                checked_tensor_scale(tensor_scale, codes),
            )
            made = measured(assembled(form, checked_codes(form, codes), blocks, *parts))
        vars(self).update(vars(made))

    @staticmethod
    def holding(encoding: Encoding, arrays: Sequence[Array]) -> "Quantized":
        """From another's own, or from copies of those. Nothing is checked."""
        made = object.__new__(Quantized)
        object.__setattr__(made, "encoding", encoding)
        object.__setattr__(made, "arrays", tuple(arrays))
        return made

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a Quantized is immutable")

    def __repr__(self) -> str:
        return f"Quantized({self.format!r}, shape={self.shape})"

    @property
    def format(self) -> str:
        return self.encoding.coding.format

    @property
    def shape(self) -> tuple[int, ...]:
        return self.encoding.shape_for(self.arrays[0].shape)

    @property
    def nbytes(self) -> int:
        return sum(int(each.nbytes) for each in self.arrays if each is not None)

    @property
    def T(self) -> "Quantized":
        """With the last two axes swapped. It shares this one's memory."""
        # Dynamo cannot read a cached property.
        return self._transposed() if is_traced() else self._kept_transposed

    @functools.cached_property
    def _kept_transposed(self) -> "Quantized":
        return self._transposed()

    def _transposed(self) -> "Quantized":
        return self.holding(self.encoding.transposed(), self.arrays)


def measured(q: Quantized, fits: bool | None = None) -> Quantized:
    """With its `fits_f16` set. Finding that out takes a wait for the device."""
    with on_device_of(q.arrays[0]):
        fits = fits_f16(q.encoding, q.arrays) if fits is None else fits
    return q.holding(q.encoding._replace(fits_f16=fits), q.arrays)


def dequantize(q: Quantized) -> Array:
    """The values that `q` stands for, as an f32 array on its device."""
    if not isinstance(q, Quantized):
        raise ArgumentTypeError(f"dequantize takes a Quantized; got a {type(q).__name__}")
    with on_device_of(q.arrays[0]):
        values = values_of(q.encoding, q.arrays)
    return values.swapaxes(-1, -2) if q.encoding.is_transposed else values


def assembled(
    form: CodeFormat,
    codes: Array,
    block: tuple[int, int],
    scales: tuple[Array, ElementType],
    own_zeros: Array = None,
    tensor_scale: Array = None,
) -> Quantized:
    """From a byte for each code. Nothing is checked, and nothing waits for the device."""
    (rows, length), (values, element) = codes.shape[-2:], scales
    # A block that spans an axis needs no division to find: its stride there is zero.
    block = block[0] if block[0] < rows else 1, block[1] * (block[1] < length)
    coding = Coding(
        form.name, element.name, *block, own_zeros is not None, tensor_scale is not None
    )
    if form.bits < 8:
        coding = coding._replace(run=code_order.best_run(codes, coding.group))
    return in_coding(coding, codes, values, own_zeros, tensor_scale)


def in_coding(coding: Coding, codes: Array, *parts: Array) -> Quantized:
    """Likewise, with an array or None for each of PARTS."""
    length = codes.shape[-1]
    arrays = code_order.stored(codes, coding), *_stored_parts(coding, length, *parts)
    return Quantized.holding(Encoding(coding, length), arrays)


def _stored_parts(
    coding: Coding, length: int, scales: Array, own_zeros: Array, tensor_scale: Array
) -> list[Array]:
    element = SCALE_TYPES[coding.scale]
    typed = (scales, U8 if element in BYTE_SCALES else element), (own_zeros, coding.codes.zero_type)
    stored = (
        x if x is None else code_order.stored_by_block(x, y, coding, length) for x, y in typed
    )
    return [*stored, tensor_scale]


def with_all_parts(q: Quantized) -> Quantized:
    """The same codes and values, with scales in f32 and with nothing left out."""
    (coding, length, *_), (data, stored, own_zeros, tensor_scale) = q.encoding, q.arrays
    usual = coding.codes.zero
    coding_with_all = coding._replace(
        scale=F32.name, has_zeros=usual is not None, has_tensor_scale=True
    )
    with on_device_of(data):
        scales = scale_values(coding, stored)
        if own_zeros is None and usual is not None:
            own_zeros = zeros(data, S16, tuple(scales.shape)) + usual
        if tensor_scale is None:
            tensor_scale = zeros(data, F32, (*data.shape[:-2], 1, 1)) + 1
        parts = _stored_parts(coding_with_all, length, scales, own_zeros, tensor_scale)
    return q.holding(q.encoding._replace(coding=coding_with_all), (data, *parts))
