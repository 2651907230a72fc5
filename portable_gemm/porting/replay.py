"""Makes a record's products again, on data of their own."""

from typing import Any

import numpy as np

from portable_gemm.description.elements import parse_type
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.typing_rules import multiplied_type
from portable_gemm.errors import ArgumentError, OutOfMemoryError
from portable_gemm.ops.views import View
from portable_gemm.porting.comparison import OWN_SHARE, TOLERANCES
from portable_gemm.porting.products import ARRAY_NAMES, Product
from portable_gemm.porting.records import Layout, RecordedProduct
from portable_gemm.porting.sampling import own_error
from portable_gemm.runtime.selection import current_choice

_SETTINGS = {
    "gemm": {"alpha", "beta", "precision"},
    "conv2d": {"stride", "padding", "dilation", "groups", "precision", "channels_last"},
}


def view_of_layout(layout: Layout) -> View:
    element = parse_type("a record's type", layout.dtype)
    offsets = layout.misalignment, *layout.strides
    if (
        not element.array_name
        or len(layout.shape) != len(layout.strides)
        or len(layout.shape) > 32
        or not all(0 <= extent < 2**48 for extent in layout.shape)
        or any(abs(offset) >= 2**48 for offset in offsets)
    ):
        raise ArgumentError(f"the record is damaged: no array has the layout {layout}")
    return View(
        element, tuple(layout.shape), tuple(layout.strides), layout.misalignment % VECTOR_BYTES
    )


def host_array(view: View, filled: bool = False) -> Any:
    """Unless it is filled, its memory is never touched."""
    low, high = view.span()
    try:
        memory = np.empty(high - low + VECTOR_BYTES, np.uint8)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(f"an array of shape {view.shape} does not fit in memory") from None
    start = (view.misalignment + low - memory.ctypes.data) % VECTOR_BYTES
    if filled:
        values = memory[start : start + high - low].view(view.type.dtype)
        drawn = np.random.default_rng(len(values)).standard_normal(len(values))
        values[...] = drawn if view.type.is_float else np.abs(4 * drawn)
    return np.ndarray(view.shape, view.type.dtype, memory.data, start - low, view.strides)


def made_again(recorded: RecordedProduct, make: Any = host_array) -> Product:
    """`make` gives an array for a View."""
    operation, layouts, settings, _ = recorded
    is_known = operation in ARRAY_NAMES and len(layouts) == len(ARRAY_NAMES[operation])
    if not (is_known and all(layouts[:2]) and set(settings) <= _SETTINGS[operation]):
        raise ArgumentError(f"the record is damaged: it has an unknown kind of {operation!r}")
    return Product(operation, tuple(x and make(view_of_layout(x)) for x in layouts), settings)


def failure_of(product: Product) -> str | None:
    """Runs it, and holds a sample of the result against float64."""
    operand = parse_type("an operand", product.arrays[0].dtype)
    precision = multiplied_type(operand, product.settings.get("precision")).real.name
    error = own_error(product, product.run(current_choice()))
    is_wrong = error > TOLERANCES.get(precision, 0) * OWN_SHARE
    return f"its relative error is {error:.1e}" if is_wrong else None
