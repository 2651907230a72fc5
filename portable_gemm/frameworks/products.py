"""One call of a function of ours that a model makes, whichever framework it comes from."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from portable_gemm.ops import attending, convolution, grouped_product, mixing
from portable_gemm.ops.call import Call
from portable_gemm.ops.coded import taken_apart
from portable_gemm.ops.product import NAMES, dispatch, find_call, made_plain
from portable_gemm.planning import attention_shapes
from portable_gemm.planning.attention import Settings
from portable_gemm.planning.experts import INPUTS
from portable_gemm.planning.options import Keywords
from portable_gemm.planning.problem import OUT
from portable_gemm.planning.window import FORMS
from portable_gemm.runtime.selection import Choice

ATTENTION, MOE = "attention", "moe"
GROUPED, GROUPED_ALONG_K = grouped_product.OPERATORS.values()


class Product(NamedTuple):
    operation: str  # One of OPERATIONS.
    arrays: tuple[Any, ...]  # In the order of its names; None for one that is absent.
    settings: dict[str, Any]  # The other keywords.

    @staticmethod
    def of(operation: str, arrays: Mapping[str, Any], settings: dict[str, Any]) -> "Product":
        return Product(operation, tuple(map(arrays.get, OPERATIONS[operation].names)), settings)

    def named_arrays(self) -> dict[str, Any]:
        named = zip(OPERATIONS[self.operation].names, self.arrays, strict=True)
        return {name: array for name, array in named if array is not None}

    def mapped(self, change: Callable[[Any], Any]) -> "Product":
        """With each array that is present changed. `change` gets a Quantized whole."""
        return self._replace(arrays=tuple(x if x is None else change(x) for x in self.arrays))

    def run(self, choice: Choice) -> Any:
        operation = OPERATIONS[self.operation]
        return operation.run(choice, *operation.arguments(self))

    def planned(self, choice: Choice) -> Call:
        """The call, compiled but not run."""
        operation = OPERATIONS[self.operation]
        return operation.find(choice, *operation.arguments(self))[0]  # type: ignore[no-any-return]

    def multiply_adds(self, result: Any) -> int:
        return int(OPERATIONS[self.operation].multiply_adds(self.arrays, result))

    def for_convolution(self) -> convolution.Settings:
        return convolution.Settings(**self.settings, form=self.operation)

    def for_attention(self) -> attending.Request:
        return attending.Request(Settings(**self.settings))

    def for_gemm(self) -> tuple[tuple[Any, ...], Keywords]:
        keywords = dict(self.settings)
        scalars = keywords.pop("alpha", 1), keywords.pop("beta", 1)
        return taken_apart((*self.arrays, None, *scalars), Keywords(**keywords))


class Operation(NamedTuple):
    names: Sequence[str]  # Of its arrays.
    needed: int  # So many of the first must be there.
    arguments: Callable[[Product], Any]  # Those that the next two take after the Choice.
    run: Callable[..., Any]
    find: Callable[..., Any]  # Its first result is the Call.
    multiply_adds: Callable[[Sequence[Any], Any], int]  # From the arrays and the result.


def _convolution(form: str) -> Operation:
    return Operation(
        convolution.NAMES,
        2,
        lambda product: (product.arrays, product.for_convolution()),
        convolution.convolve,
        convolution.find_convolution,
        lambda x, result: convolution.multiply_adds(form, x[0].shape, x[1].shape, result.shape),
    )


def _grouped(axis: str) -> Operation:
    return Operation(
        grouped_product.NAMES[:OUT],
        3,
        Product.for_gemm,
        functools.partial(grouped_product.multiply_groups, axis),
        functools.partial(grouped_product.find_grouped, axis),
        lambda x, _: math.prod(x[0].shape) * x[1].shape[-1],
    )


OPERATIONS = {
    "gemm": Operation(
        NAMES[:OUT],
        2,
        Product.for_gemm,
        dispatch,
        lambda choice, values, keywords: find_call(choice, made_plain(values, keywords), keywords),
        lambda x, result: math.prod(result.shape) * x[1].shape[-2:][0],
    ),
    **{form: _convolution(form) for form in FORMS},
    **{name: _grouped(axis) for axis, name in grouped_product.OPERATORS.items()},
    ATTENTION: Operation(
        attention_shapes.INPUTS,
        3,
        lambda product: (product.arrays, product.for_attention()),
        attending.attend,
        attending.find_attention,
        lambda x, _: attending.multiply_adds(x[0], x[1], x[2]),
    ),
    MOE: Operation(
        INPUTS,
        6,
        lambda product: mixing.as_request(product.arrays, **product.settings),
        mixing.mix,
        mixing.find_mixture,
        lambda x, _: mixing.multiply_adds(x[0], x[1], x[4]),
    ),
}
