"""Makes a record's products again, on data of their own."""

import math
from typing import Any

import numpy as np

from portable_gemm.arrays.views import View, untouched_array
from portable_gemm.description.elements import parse_type
from portable_gemm.description.expression import Expression, parse_expression
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.typing_rules import multiplied_type
from portable_gemm.errors import ArgumentError, printable
from portable_gemm.frameworks.products import (
    ATTENTION,
    GROUPED,
    GROUPED_ALONG_K,
    MOE,
    OPERATIONS,
    Product,
)
from portable_gemm.ops.attention import checked_settings
from portable_gemm.planning.attention import Settings
from portable_gemm.planning.experts import MATRICES
from portable_gemm.planning.window import FORMS, Geometry
from portable_gemm.porting.comparison import OWN_SHARE, TOLERANCES
from portable_gemm.porting.entries import Layout, RecordedProduct
from portable_gemm.porting.quantised_layouts import is_quantised, quantised_views
from portable_gemm.porting.sampling import own_error
from portable_gemm.runtime.selection import current_choice
from portable_gemm.suite.memory import require_memory

MAX_PIECES = 1 << 16  # A batch with more than two axes may take a launch for each further index.
_CODED = "a", "b", *MATRICES
_SETTINGS = {
    "gemm": ("alpha", "beta", "precision", "out_dtype"),
    ATTENTION: Settings._fields,
    MOE: ("epilogue", "precision"),
    **dict.fromkeys((GROUPED, GROUPED_ALONG_K), ("precision", "out_dtype")),
    **dict.fromkeys(FORMS, (*Geometry._fields[1:], "precision", "channels_last", "out_dtype")),
}


def view_of_layout(layout: Layout) -> View:
    element = parse_type("a record's type", layout.dtype)
    offsets = layout.misalignment, *layout.strides
    if (
        not element.array_name
        or len(layout.shape) != len(layout.strides)
        or len(layout.shape) > 32
        or any(abs(offset) >= 2**48 or offset % element.size for offset in offsets)
        or math.prod(sorted(layout.shape[:-2])[:-2]) > MAX_PIECES
    ):
        raise ArgumentError(f"the record is damaged: no array has the layout {layout}")
    misalignment = layout.misalignment % VECTOR_BYTES
    return View(element, tuple(layout.shape), tuple(layout.strides), misalignment)


def host_array(view: View) -> Any:
    """With random values."""
    low, high = view.span()
    count = (high - low) // view.type.size
    require_memory(f"an array of shape {view.shape}", count)
    values = untouched_array(View(view.type, (count,), (view.type.size,), view.misalignment + low))
    drawn = np.random.default_rng(count).standard_normal(count)
    values[...] = drawn if view.type.is_float else np.abs(4 * drawn)
    return np.ndarray(view.shape, view.type.dtype, values.view(np.uint8).data, -low, view.strides)


def views_of(recorded: RecordedProduct) -> Product:
    """With a View in place of each array."""
    operation, layouts, settings, _ = recorded
    known = OPERATIONS.get(operation)
    is_whole = known and set(known.names[: known.needed]) <= set(layouts)
    if not (is_whole and set(settings) <= set(_SETTINGS[operation])):
        raise ArgumentError(
            f"the record is damaged: it has an unknown kind of {printable(operation)!r}"
        )
    views = {
        name: quantised_views(x) if name in _CODED and is_quantised(x) else view_of_layout(x)
        for name, x in layouts.items()
    }
    try:
        return Product.of(operation, views, _read_settings(operation, settings))
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"the record is damaged: {error}") from None


def _read_settings(operation: str, settings: dict[str, Any]) -> dict[str, Any]:
    if operation == ATTENTION:
        return checked_settings(**settings)._asdict()
    if "epilogue" in settings:
        given = Expression(*settings["epilogue"])
        return settings | {"epilogue": parse_expression("epilogue", given)._replace(totals=2)}
    return settings


def failure_of(product: Product) -> str | None:
    """Runs it, and holds a sample of the result against float64."""
    operand = parse_type("an operand", product.arrays[0].dtype)
    precision = multiplied_type(operand, product.settings.get("precision")).real.name
    error = own_error(product, product.run(current_choice())) or 0
    is_wrong = error > TOLERANCES.get(precision, 0) * OWN_SHARE
    return f"its relative error is {error:.1e}" if is_wrong else None
