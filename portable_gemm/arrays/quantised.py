"""`Quantized` and `dequantize`."""

import functools
import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from portable_gemm.arrays import code_order
from portable_gemm.arrays.kinds import Form, Kind, Wrapper, is_traced, known_kind
from portable_gemm.arrays.portable import (
    Array,
    adopted,
    constant,
    converted,
    library_of,
    looked_up,
    on_device_of,
    padded,
    type_name,
    zeros,
)
from portable_gemm.arrays.views import View
from portable_gemm.description.codings import (
    CODE_FORMATS,
    QUARTERS,
    SCALE_TYPES,
    STEP,
    CodeFormat,
    Coding,
    Encoding,
    parse_format,
)
from portable_gemm.description.elements import E4M3, E8M0, F16, F32, S16, S64, U8, ElementType
from portable_gemm.description.values import ceil_div, parse_count, split_counts
from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.runtime.selection import current_choice

# Scales of one byte are kept as such, since not every library has a type for them.
BYTE_SCALES = {
    E4M3: CODE_FORMATS["fp8"].values,
    E8M0: (*(2.0**power for power in range(-127, 128)), math.nan),
}
F16_RANGE = 2.0**-14, 65504.0  # Of its normal numbers.


@functools.cache
def rising_scales(element: ElementType) -> tuple[float, ...]:
    """The values of a byte type's first codes, up to its largest."""
    return tuple(itertools.takewhile(math.isfinite, BYTE_SCALES[element]))


class _QuantizedKind(Kind):
    """`gemm` takes a Quantized apart before it looks at any array, so here it is out of place."""

    def _refuse(self) -> NoReturn:
        raise ArgumentTypeError("a Quantized may only be a or b of gemm or plan; see dequantize")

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
                _checked_scales(form, _for_blocks("scales", scales, codes, shape)),
                _checked_zeros(form, zeros, codes, shape),
                _checked_tensor_scale(tensor_scale, codes),
            )
            made = assembled(form, _checked_codes(form, codes), blocks, *parts).measured()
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
        *batch, rows, _ = self.arrays[0].shape
        length = self.encoding.length
        return (*batch, length, rows) if self.encoding.is_transposed else (*batch, rows, length)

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
        coding, length, is_transposed, fits_f16 = self.encoding
        return self.holding(Encoding(coding, length, not is_transposed, fits_f16), self.arrays)

    def measured(self) -> "Quantized":
        """With `fits_f16` found out, which takes a wait for the device."""
        with on_device_of(self.arrays[0]):
            return self.holding(self.encoding._replace(fits_f16=_fits_f16(self)), self.arrays)


def dequantize(q: Quantized) -> Array:
    """The values that `q` stands for, as an f32 array on its device."""
    if not isinstance(q, Quantized):
        raise ArgumentTypeError(f"dequantize takes a Quantized; got a {type(q).__name__}")
    (coding, length, is_transposed, _), (data, _, own_zeros, tensor_scale) = q.encoding, q.arrays
    with on_device_of(data):
        values = looked_up(coding.codes.values, code_order.in_order(data, coding, length))
        spread = _spreader(values, coding)
        values -= (coding.codes.zero or 0) if own_zeros is None else spread(own_zeros)
        values *= spread(_scale_values(q))
        if tensor_scale is not None:
            values *= tensor_scale
    return values.swapaxes(-1, -2) if is_transposed else values


def _spreader(values: Array, coding: Coding) -> Callable[[Array], Array]:
    """A function that gives each element its block's value."""
    rows, length = values.shape[-2:]

    def spread(of_blocks: Array) -> Array:
        result = converted(of_blocks, F32)
        if result.shape[-2] > 1 and coding.block_rows > 1:
            result = result[..., _blocks_of(values, rows, coding.block_rows), :]
        return result[..., _blocks_of(values, length, coding.block)] if coding.block else result

    return spread


def _blocks_of(like: Array, count: int, block: int) -> Array:
    return ((zeros(like, S64, (count,)) + 1).cumsum(0) - 1) // block


def _scale_values(q: Quantized) -> Array:
    values = BYTE_SCALES.get(SCALE_TYPES[q.encoding.coding.scale])
    return looked_up(values, q.arrays[1]) if values else converted(q.arrays[1], F32)


def _fits_f16(q: Quantized) -> bool:
    """Whether rounding to f16 moves no value more than it would its block's largest."""
    (coding, length, *_), tensor_scale = q.encoding, q.arrays[3]
    form, blocks = coding.codes, ceil_div(length, coding.block) if coding.block else 1
    scales = abs(_scale_values(q))[..., :blocks]
    scales = scales if tensor_scale is None else scales * abs(tensor_scale)
    is_fine = scales * (form.largest - (form.zero or 0)) >= F16_RANGE[0]
    if form.zero is not None:  # A whole multiple of a subnormal is exact, or else normal.
        is_fine |= converted(converted(scales, F16), F32) == scales
    farthest = form.largest if form.zero is None else len(form.values)
    return bool(((is_fine | (scales == 0)) & (scales * farthest <= F16_RANGE[1])).all())


def assembled(
    form: CodeFormat,
    codes: Array,
    block: tuple[int, int],
    scales: tuple[Array, ElementType],
    own_zeros: Array = None,
    tensor_scale: Array = None,
    run: int = 0,
) -> Quantized:
    """From a byte for each code. Nothing is checked, and nothing waits for the device."""
    (rows, length), (values, element) = codes.shape[-2:], scales
    # A block that spans an axis needs no division to find: its stride there is zero.
    block = block[0] if block[0] < rows else 1, block[1] * (block[1] < length)
    coding = Coding(
        form.name, element.name, *block, own_zeros is not None, tensor_scale is not None
    )
    coding = coding._replace(run=run or _run(codes, coding.group)) if form.bits < 8 else coding
    arrays = (
        code_order.stored(codes, coding),
        _as_kernels_read(values, U8 if element in BYTE_SCALES else element, coding, length),
        None if own_zeros is None else _as_kernels_read(own_zeros, form.zero_type, coding, length),
        tensor_scale,
    )
    return Quantized.holding(Encoding(coding, length), arrays)


def _run(codes: Array, group: int) -> int:
    """Every target takes every run. This one gives the other operand its widest loads.

    A matrix load hands each lane two neighbours, and a plain one up to eight.
    """
    backend, target = current_choice()
    is_for_hip = backend == "hip" or known_kind(codes).is_for_hip
    loads_matrices = "load_matrix" in target.features if target else not is_for_hip
    return 2 if loads_matrices else max(2, min(8, (group or STEP) // QUARTERS))


def _as_kernels_read(values: Array, element: ElementType, coding: Coding, length: int) -> Array:
    """What a warp reads in one step lies together: all of a row's, or else one from each row."""
    if 0 < coding.block < STEP:
        return padded(values, element, ceil_div(ceil_div(length, STEP) * STEP, coding.block))
    return padded(values.swapaxes(-1, -2), element, values.shape[-2]).swapaxes(-1, -2)


def as_matrices(name: str, array: Array) -> Array:
    if (array := adopted(name, array)).ndim < 2:
        raise ArgumentError(f"{name} must be (..., n, k); got the shape {tuple(array.shape)}")
    return array


def parse_block(block: Any, form: CodeFormat, shape: Sequence[int]) -> tuple[int, int]:
    """(rows, columns), each no larger than the matrix."""
    sizes = split_counts(form.block or max(1, shape[-1]) if block is None else block)
    if len(sizes) not in (1, 2):
        raise ArgumentError(f"block must be a length, or a pair (rows, columns); got {block!r}")
    rows, columns = [1, *(parse_count("block", size) for size in sizes)][-2:]
    return min(rows, max(1, shape[-2])), min(columns, max(1, shape[-1]))


def blocks_shape(shape: Sequence[int], block: tuple[int, int]) -> tuple[int, ...]:
    """An empty row still has a scale."""
    return *shape[:-2], ceil_div(shape[-2], block[0]), max(1, ceil_div(shape[-1], block[1]))


def _beside(name: str, array: Array, codes: Array) -> Array:
    array = adopted(name, array)
    kind, own = known_kind(array), known_kind(codes)
    if kind is not own or kind.device(array) != own.device(codes):
        raise ArgumentError(f"{name} must be of the codes' library, and on their device")
    return array


def _for_blocks(name: str, array: Array, codes: Array, shape: tuple[int, ...]) -> Array:
    """Axes of one element may be left out, as checkpoints do."""
    array = _beside(name, array, codes)
    if [x for x in array.shape if x != 1] != [x for x in shape if x != 1]:
        raise ArgumentError(
            f"{name} has shape {tuple(array.shape)}; codes of shape {tuple(codes.shape)} need "
            f"one for each block: {shape}"
        )
    return array.reshape(shape)


def _checked_codes(form: CodeFormat, codes: Array) -> Array:
    if form.native and form.native.is_float:
        if type_name(codes) != form.native.array_name:
            wanted = form.native.array_name
            raise ArgumentTypeError(f"codes are {type_name(codes)}; {form.name} needs {wanted}")
        return codes.view(library_of(codes).uint8)
    least = min(form.values) if form.zero is not None else 0
    _check_whole("codes", codes, int(least), int(least) + len(form.values) - 1)
    return converted(converted(codes, S16) & 255, U8) if least else converted(codes, U8)


def _check_whole(name: str, array: Array, least: int, most: int) -> None:
    kind = type_name(array)
    if "int" not in kind and "float" not in kind:
        raise ArgumentTypeError(f"{name} must be whole numbers; got {kind}")
    # PyTorch finds no extremes of its wider unsigned types.
    values = array if kind in ("int8", "uint8", "int32") else converted(array, F32)
    if "float" in kind and not bool((values == values.round()).all()):
        raise ArgumentError(f"{name} must be whole numbers; some of these {kind} are not")
    if 0 not in array.shape and not least <= (low := values.min().item()) <= most:
        raise ArgumentError(f"{name} go down to {low:g}; they must be from {least} to {most}")
    if 0 not in array.shape and (high := values.max().item()) > most:
        raise ArgumentError(f"{name} go up to {high:g}; they must be from {least} to {most}")


def _checked_scales(form: CodeFormat, scales: Array) -> tuple[Array, ElementType]:
    """In the format's own type if that holds them exactly, and else in theirs."""
    name = type_name(scales)
    element = next((x for x in SCALE_TYPES.values() if x.array_name == name), F32)
    if "float" not in name:
        raise ArgumentTypeError(f"scales must be floats; got {name}")
    if element in BYTE_SCALES:
        return scales.view(library_of(scales).uint8), element
    if form.scale:
        values, sizes = converted(scales, F32), rising_scales(form.scale)
        below = library_of(values).searchsorted(constant(values, sizes[:-1]), values.reshape(-1))
        if bool((looked_up(sizes, below) == values.reshape(-1)).all()):
            return below.reshape(scales.shape), form.scale
    return scales, element


def _checked_zeros(form: CodeFormat, given: Array, codes: Array, shape: tuple[int, ...]) -> Array:
    """None if they are all the usual one, which is quicker."""
    if given is None:
        return None
    if form.zero is None:
        raise ArgumentError(f"{form.name} has no zeros")
    given = _for_blocks("zeros", given, codes, shape)
    _check_whole("zeros", given, int(min(form.values)), int(form.largest) + 1)
    given = converted(given, S16)
    return None if bool((given == form.zero).all()) else given


def _checked_tensor_scale(given: Array, codes: Array) -> Array:
    if given is None:
        return None
    result = zeros(codes, F32, (*codes.shape[:-2], 1, 1))
    if isinstance(given, numbers.Real):
        return result + float(given)
    if math.prod((given := _beside("tensor_scale", given, codes)).shape) == 1:
        return result + converted(given, F32).reshape(1, 1)
    return result + converted(_for_blocks("tensor_scale", given, codes, tuple(result.shape)), F32)
