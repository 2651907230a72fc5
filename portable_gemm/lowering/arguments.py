"""The kernels' signatures. device/arguments.h defines the kinds of argument that have methods."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from portable_gemm.description.codings import PARTS
from portable_gemm.description.elements import ElementType
from portable_gemm.description.epilogue import inputs_of, results_of
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.signature import ADDRESS, SIZE, Argument, Kind, Signature, alike

SENT_WORDS = 448  # Of 8 bytes. With the runtime's own, a launch's arguments stay within 4 KiB.


class Slide(NamedTuple):
    """How a convolution's filter moves along one axis of the image."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int  # Padding. Below zero, it passes over some of the image.
    after: int

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    @property
    def reach(self) -> int:
        """How many pixels the filter spans."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.padded - self.reach) // self.stride + 1


class Patches(NamedTuple):
    """As device/tiles/patches.h describes them."""

    strides: tuple[int, ...]  # From image to image, and then along each axis.
    slides: tuple[Slide, ...]
    channels: int
    span: tuple[int, int]  # Of the images' memory, as for a View.

    @property
    def taps(self) -> int:
        return math.prod(each.taps for each in self.slides)


class Spacing(NamedTuple):
    """As device/tiles/spacing.h describes it."""

    sizes: tuple[int, ...]  # Of a phase, along each axis.
    steps: tuple[int, ...]  # In rows: from image to image, and then along each axis.
    is_transposed: bool = False  # Then it is the columns that lie apart.

    def spread(self, row: int) -> int:
        total = 0
        for size, step in zip(self.sizes[::-1], self.steps[::-1], strict=False):
            row, place = divmod(row, size)
            total += place * step
        return total + row * self.steps[0]


class Scalar(NamedTuple):
    """alpha or beta: a number, or the address of one on the device."""

    address: int = 0
    value: complex = 0


SCALAR = Kind("Scalar {}", "Q16s")
MATRIX = Kind("Matrix {}", "Q5q")
COUNT, DIVISOR = Kind("int {}", "i"), Kind("Divisor {}", "3I")
STRIDES = struct.Struct("<4q")  # How a Matrix ends.
TENSOR_MAP_BYTES = 128
PRODUCT = Signature(
    "Arguments",
    *alike(("a", "b", "c", "bias", "d"), MATRIX),
    *alike(("alpha", "beta"), SCALAR),
    Argument("partials", ADDRESS, "Split-K's sums, where the kernel adds the slices itself."),
    Argument("arrivals", Kind("u32* {}", "Q"), "How many slices of each tile are stored there."),
    Argument("table", Kind("const Arguments* {}", "Q"), "For an array: each problem's arguments."),
    *alike(("m", "n", "k", "outer_batches", "inner_batches"), SIZE),
    *alike(("slices", "slice_k"), SIZE, "Split-K: how many slices, and the k that each covers."),
    *alike(("tiles_m", "tiles_n"), SIZE, "In clusters, where there are clusters."),
    *alike(("first_work", "end_work"), SIZE, "This launch's share of the work."),
)
CODED = {  # Each has a row for every block of rows, and a column for every block along those.
    name: alike((f"{name}_{part}" for part in PARTS), MATRIX, f"What goes with {name}'s codes.")
    for name in "ab"
}
DECODING = Signature(PRODUCT.name, *PRODUCT.arguments, *CODED["a"])
PROBE = Signature("Arguments", *alike("abd", ADDRESS))
MESSAGE = Signature(
    "Message",
    Argument("address", ADDRESS),
    Argument("words", SIZE),
    Argument("content", Kind(f"u64 {{}}[{SENT_WORDS}]", f"{8 * SENT_WORDS}s")),
)


def product_signature(
    kernel: Kernel, axes: int, is_spaced: bool, maps: Sequence[int] = (), is_cut: bool = False
) -> Signature:
    """With whatever more its epilogue needs, and so many tensor maps for A, B and the result.

    `axes` are those of the image whose patches A is, if it is such.
    """
    ports = (inputs_of(kernel) | results_of(kernel)).items()
    usual = {argument.name for argument in PRODUCT.arguments}
    return Signature(
        PRODUCT.name,
        *map(Argument, ("a_maps", "b_maps", "d_maps"), map(tensor_maps, maps)),
        *PRODUCT.arguments,
        *[Argument("patches", Kind(f"Patches<{axes}> {{}}", f"q{'q4i6I' * axes}3I4x"))]
        * (axes > 0),
        *[Argument("spacing", Kind("Spacing {}", "13I4x"))] * is_spaced,
        *[Argument("shares", ADDRESS, "Each group's stretch of the axis that is cut.")] * is_cut,
        *CODED["a"] * bool(kernel.a_coding),
        *CODED["b"] * bool(kernel.b_coding),
        *(Argument(name, MATRIX if x else SCALAR) for name, x in ports if name not in usual),
        alignment=64 if maps else 8,
    )


def tensor_maps(count: int) -> Kind:
    return Kind(f"TensorMap {{}}[{count}]", f"{count * TENSOR_MAP_BYTES}s")


def pack_scalar(compute: ElementType, scalar: Scalar) -> bytes:
    parts = [scalar.value.real, scalar.value.imag]
    return SCALAR.packer.pack(scalar.address, np.array(parts, compute.real.dtype).tobytes())


def patch_fields(patches: Patches) -> tuple[int, ...]:
    (image_step, *steps), slides, channels, _ = patches
    fields = [image_step]
    for step, x in zip(steps, slides, strict=True):
        fields += step, x.size, x.stride, x.before, x.dilation
        fields += *divisor_fields(x.outputs), *divisor_fields(x.taps)
    return *fields, *divisor_fields(channels)


def spacing_fields(spacing: Spacing) -> tuple[int, ...]:
    image_step, *steps = spacing.steps
    axes = [(0, 1), *zip(steps, spacing.sizes, strict=True)][-3:]
    # An axis of one pixel takes no step, which may then be too large to pack.
    return *(
        n for step, size in axes for n in (step * (size > 1), *divisor_fields(size))
    ), image_step


def divisor_fields(value: int) -> tuple[int, int, int]:
    """(value, factor, shift), such that `n * factor >> shift` is `n // value` below 2^31."""
    value = max(1, value)  # With 0, there is nothing to divide.
    shift = 31 + (value - 1).bit_length()
    return value, -(-(1 << shift) // value), shift
