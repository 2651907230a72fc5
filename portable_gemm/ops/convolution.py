"""Every form of convolution as an operation, and the way to its Call."""

import math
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
    Forward,
    W,
    X,
    has_even_pixels,
)
from portable_gemm.planning.extras import PAIRED_BIAS, extra_slots, is_pair, result_slots
from portable_gemm.planning.filter_gradient import plan_filter_gradient
from portable_gemm.planning.options import Options, parse_options
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.problem import BIAS, OUT
from portable_gemm.planning.product import Planned
from portable_gemm.planning.window import (
    FORMS,
    FORWARD,
    OPERANDS,
    TRANSPOSED,
    WEIGHT,
    Geometry,
    Shape,
    Window,
)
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
    form: str = "conv2d"  # One of FORMS. For a filter's gradient, `w` is that of the output.
    output_padding: Any = 0
    taps: Any = None

    def shapes(self, x: Shape, w: Shape) -> tuple[Window, Shape]:
        """The window, and the result's shape."""
        return Geometry(*(getattr(self, name) for name in Geometry._fields)).shapes(x, w)

    def options(self) -> Options:
        types = self.out_dtype or (self.epilogue and (None,) * len(self.epilogue.results))
        return parse_options(
            self.activation, types, self.precision, None, self.kernel, self.epilogue
        )


def multiply_adds(form: str, x: Shape, w: Shape, result: Shape) -> int:
    """Each element of the forward convolution's output meets one filter."""
    roles = {FORWARD: (result, w), TRANSPOSED: (x, w), WEIGHT: (w, result)}
    output, weight = roles[FORMS[form][0]]
    return int(math.prod(output) * math.prod(weight[1:]))


def gradient_call(
    settings: Settings, index: int, first: Any, second: Any, of_result: Any
) -> tuple[tuple[Any, Any], Settings]:
    """The operands and settings that give the gradient of a call's first or second operand."""
    role, axes = FORMS[settings.form]
    window, shape = settings.shapes(first.shape, second.shape)
    if of_result.shape != shape:
        raise ArgumentError(f"the gradient has shape {of_result.shape}; the result has {shape}")
    # Each of the three arrays goes by the role that finds it.
    known = dict(zip((*OPERANDS[role], role), (first, second, of_result), strict=True))
    wanted, slides = OPERANDS[role][index], window.slides
    strides, dilations = [x.stride for x in slides], [x.dilation for x in slides]
    # Pixels past the last patch have a gradient too, so they must not be left to rounding.
    spare = [(x.padded - x.reach) % x.stride if wanted == TRANSPOSED else 0 for x in slides]
    changed = Settings(
        strides,
        [(x.before, max(0, x.after)) for x in slides],
        dilations,
        window.groups,
        precision=settings.precision,
        form=wanted.format(axes),
        output_padding=[rest + max(0, -x.after) for rest, x in zip(spare, slides, strict=True)],
        taps=[x.taps for x in slides] if wanted == WEIGHT else None,
    )
    return (known[OPERANDS[wanted][0]], known[OPERANDS[wanted][1]]), changed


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
        plain[slot] = _with_even_pixels(plain[slot], FORMS[settings.form][1])
    return *call_for(choice, plain, _hashable(settings), lambda: Convolution(settings)), plain


def _hashable(value: Any) -> Any:
    is_sequence = isinstance(value, (list, tuple)) and not isinstance(value, Expression)
    return tuple(map(_hashable, value)) if is_sequence else value


def _with_even_pixels(residual: Any, axes: int) -> Any:
    """The epilogue steps from pixel to pixel with one stride, so a cropped residual is copied."""
    view = view_of("residual", residual)
    is_cropped = view and not has_even_pixels(view, axes)
    return dense_copy(residual) if is_cropped else residual


class Convolution(Operation):
    def __init__(self, settings: Settings) -> None:
        self.settings, (self.role, self.axes) = settings, FORMS[settings.form]
        self.names = (*NAMES, "out", *extra_slots(settings.epilogue, "w"))
        self.outputs = dict.fromkeys(result_slots(settings.epilogue), RESIDUAL)

    def result_view(self, views: Sequence[Any], slot: int = OUT) -> View:
        x, w, settings = views[X], views[W], self.settings
        _, shape = settings.shapes(x.shape, w.shape)
        options = settings.options()
        typing_rules.check_operands(x.type, w.type, options.precision)
        asked = options.result if slot == OUT else options.further_results[slot - len(self.names)]
        channels_last = settings.channels_last
        if channels_last is None:
            channels_last = any(
                is_channels_last(each.shape, each.strides, self.axes) for each in (x, w)
            )
        element = asked or typing_rules.default_result(x.type)
        return dense_view(element, shape, innermost=-self.axes - 1 if channels_last else None)

    def plan(self, views: Sequence[Any], location: Location) -> Planned:
        settings = self.settings
        wanted = (views[OUT].shape[-self.axes - 1],)
        for slot in (BIAS, PAIRED_BIAS)[: 1 + is_pair(settings.epilogue)]:
            if views[slot] and views[slot].shape != wanted:
                raise ArgumentError(
                    f"{self.names[slot]} has shape {views[slot].shape}; it needs one value per "
                    f"output channel: {wanted}"
                )
        return self._plan(views, Planner(location))

    def general_plan(self, views: Sequence[Any], location: Location) -> Planned | None:
        if self.role == WEIGHT:  # No record of inference has one.
            return None
        return self._plan(views, Planner(location, is_general=True))

    def _plan(self, views: Sequence[Any], planner: Planner) -> Planned:
        window, _ = self.settings.shapes(views[X].shape, views[W].shape)
        given = views, window, self.settings.options(), planner
        if self.role == WEIGHT:
            return plan_filter_gradient(*given)
        return Forward(*given).plan(self.role == TRANSPOSED)


def is_channels_last(shape: Shape, strides: Shape, axes: int) -> bool:
    """An array of one channel or one pixel is both, and counts as having its channels first."""
    channel, *others = (
        abs(stride) if extent > 1 else 0
        for extent, stride in zip(shape[-axes - 1 :], strides[-axes - 1 :], strict=True)
    )
    return bool(0 < channel < min(filter(None, others), default=0))
