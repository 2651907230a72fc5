"""`conv2d` as an operation, and the way to its Call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from portable_gemm.arrays.inputs import dense_copy, needs_gradient, view_of
from portable_gemm.arrays.packed import refuse_packed
from portable_gemm.arrays.views import View, dense_view
from portable_gemm.description import typing_rules
from portable_gemm.description.epilogue import input_names
from portable_gemm.description.expression import Expression
from portable_gemm.description.kernel import Kernel
from portable_gemm.errors import ArgumentError, NeedsGradientError
from portable_gemm.ops.call import Call, Operation
from portable_gemm.ops.calls import call_for, inspect, known_call
from portable_gemm.ops.extras import plain_arrays
from portable_gemm.ops.product import as_expected
from portable_gemm.planning.convolution import (
    RESIDUAL,
    W,
    X,
    has_even_pixels,
    is_depthwise,
    plan_convolution,
)
from portable_gemm.planning.extras import PAIRED_BIAS, extra_slots, is_pair, result_slots
from portable_gemm.planning.options import Options, parse_options
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.problem import BIAS, OUT
from portable_gemm.planning.product import Planned
from portable_gemm.planning.window import Window, parse_window
from portable_gemm.runtime.selection import Choice, Location

NAMES = ("x", "w", "residual", "bias")


class Settings(NamedTuple):
    """As the caller spelt them. Those after `precision` are for this package's own callers."""

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: Any = 1
    activation: Any = None
    precision: str | None = None
    channels_last: bool | None = None  # The result's layout, if it is not to follow the operands'.
    out_dtype: Any = None  # With an epilogue, one for each result.
    kernel: Kernel | None = None
    epilogue: Expression | None = None

    def window(self, image: tuple[int, ...], weight: tuple[int, ...]) -> Window:
        return parse_window(image, weight, self.stride, self.padding, self.dilation, self.groups)

    def options(self) -> Options:
        types = self.out_dtype or (self.epilogue and (None,) * len(self.epilogue.results))
        return parse_options(
            self.activation, types, self.precision, None, self.kernel, self.epilogue
        )


def convolve(choice: Choice, arrays: Sequence[Any], settings: Settings) -> Any:
    """`arrays` has one for each slot, or else just those of NAMES."""
    values = _values(arrays)
    pointers, forms = inspect(values)
    if call := known_call(choice, forms, _hashable(settings)):
        return call.run(pointers, values)
    call, pointers, values = find_convolution(choice, arrays, settings)
    return as_expected(call.run(pointers, values), arrays[X], [None] * len(call.result_types))


def _values(arrays: Sequence[Any]) -> list[Any]:
    return [*arrays[:OUT], None, *arrays[OUT + 1 :], 1, 1]


def find_convolution(
    choice: Choice, arrays: Sequence[Any], settings: Settings
) -> tuple[Call, list[int], list[Any]]:
    """The call, its addresses, and its values, among which may be copies."""
    refuse_packed(arrays)
    expression = settings.epilogue
    plain = [*plain_arrays(NAMES, _values(arrays)[:-2], expression), 1, 1]
    if needs_gradient(plain):
        raise NeedsGradientError
    inputs = [extra_slots(expression)[x] for x in input_names(expression)] if expression else []
    for slot in (RESIDUAL, *inputs):
        plain[slot] = _with_even_pixels(plain[slot])
    return *call_for(choice, plain, _hashable(settings), lambda: Convolution(settings)), plain


def _hashable(value: Any) -> Any:
    is_sequence = isinstance(value, (list, tuple)) and not isinstance(value, Expression)
    return tuple(map(_hashable, value)) if is_sequence else value


def _with_even_pixels(residual: Any) -> Any:
    """The epilogue steps from pixel to pixel with one stride, so a cropped residual is copied."""
    view = view_of("residual", residual)
    is_cropped = view and len(view.shape) > 1 and not has_even_pixels(view)
    return dense_copy(residual) if is_cropped else residual


class Convolution(Operation):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.names = (*NAMES, "out", *extra_slots(settings.epilogue, "w"))
        self.outputs = dict.fromkeys(result_slots(settings.epilogue), RESIDUAL)

    def result_view(self, views: Sequence[Any], slot: int = OUT) -> View:
        x, w, settings = views[X], views[W], self.settings
        window = settings.window(x.shape, w.shape)
        options = settings.options()
        typing_rules.check_operands(x.type, w.type, options.precision)
        asked = options.result if slot == OUT else options.further_results[slot - len(self.names)]
        shape = (*x.shape[:-3], w.shape[0], window.y.outputs, window.x.outputs)
        channels_last = settings.channels_last
        if channels_last is None:
            channels_last = any(map(_is_channels_last, (x, w)))
        element = asked or typing_rules.default_result(x.type)
        return dense_view(element, shape, channels_last=channels_last)

    def plan(self, views: Sequence[Any], location: Location) -> Planned:
        x, w, settings = views[X], views[W], self.settings
        wanted = w.shape[:1]
        for slot in (BIAS, PAIRED_BIAS)[: 1 + is_pair(settings.epilogue)]:
            if views[slot] and views[slot].shape != wanted:
                raise ArgumentError(
                    f"{self.names[slot]} has shape {views[slot].shape}; it needs one value per "
                    f"output channel: {wanted}"
                )
        window = settings.window(x.shape, w.shape)
        return plan_convolution(views, window, settings.options(), Planner(location))

    def general_plan(self, views: Sequence[Any], location: Location) -> Planned | None:
        """Only a depthwise kernel is chosen by the image's size."""
        window = self.settings.window(views[X].shape, views[W].shape)
        if not is_depthwise(views[W], window):
            return None
        planner = Planner(location, is_general=True)
        return plan_convolution(views, window, self.settings.options(), planner)


def _is_channels_last(view: View) -> bool:
    """An array of one channel or one pixel is both, and counts as NCHW."""
    channel, *others = (
        abs(stride) if extent > 1 else 0
        for extent, stride in zip(view.shape[-3:], view.strides[-3:], strict=True)
    )
    return 0 < channel < min(filter(None, others), default=0)
