"""One call of `gemm`, a convolution or attention that a model makes, in whichever framework."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from portable_gemm.ops import attending, convolution
from portable_gemm.ops.call import Call
from portable_gemm.ops.coded import taken_apart
from portable_gemm.ops.product import NAMES, dispatch, find_call, made_plain
from portable_gemm.planning.attention import Settings
from portable_gemm.planning.attention_shapes import INPUTS
from portable_gemm.planning.options import Keywords
from portable_gemm.planning.problem import OUT
from portable_gemm.planning.window import FORMS
from portable_gemm.runtime.selection import Choice

ATTENTION = "attention"
ARRAY_NAMES = {"gemm": NAMES[:OUT], ATTENTION: INPUTS, **dict.fromkeys(FORMS, convolution.NAMES)}


class Product(NamedTuple):
    operation: str  # gemm, attention, or a form of convolution.
    arrays: tuple[Any, ...]  # In the order of ARRAY_NAMES; None for one that is absent.
    settings: dict[str, Any]  # The other keywords.

    @staticmethod
    def of(operation: str, arrays: Mapping[str, Any], settings: dict[str, Any]) -> "Product":
        return Product(operation, tuple(map(arrays.get, ARRAY_NAMES[operation])), settings)

    def named_arrays(self) -> dict[str, Any]:
        named = zip(ARRAY_NAMES[self.operation], self.arrays, strict=True)
        return {name: array for name, array in named if array is not None}

    def mapped(self, change: Callable[[Any], Any]) -> "Product":
        """With each array that is present changed. `change` gets a Quantized whole."""
        return self._replace(arrays=tuple(x if x is None else change(x) for x in self.arrays))

    def run(self, choice: Choice) -> Any:
        if self.operation in FORMS:
            return convolution.convolve(choice, self.arrays, self.for_convolution())
        if self.operation == ATTENTION:
            return attending.attend(choice, self.arrays, self.for_attention())
        return dispatch(choice, *self.for_gemm())

    def planned(self, choice: Choice) -> Call:
        """The call, compiled but not run."""
        if self.operation in FORMS:
            return convolution.find_convolution(choice, self.arrays, self.for_convolution())[0]
        if self.operation == ATTENTION:
            return attending.find_attention(choice, self.arrays, self.for_attention())[0]
        values, keywords = self.for_gemm()
        return find_call(choice, made_plain(values, keywords), keywords)[0]

    def multiply_adds(self, result: Any) -> int:
        if self.operation == ATTENTION:
            return attending.multiply_adds(*self.arrays[:3])
        first, second = self.arrays[0].shape, self.arrays[1].shape
        if self.operation in FORMS:
            return convolution.multiply_adds(self.operation, first, second, result.shape)
        return int(math.prod(result.shape) * second[-2:][0])

    def for_convolution(self) -> convolution.Settings:
        return convolution.Settings(**self.settings, form=self.operation)

    def for_attention(self) -> attending.Request:
        return attending.Request(Settings(**self.settings))

    def for_gemm(self) -> tuple[tuple[Any, ...], Keywords]:
        keywords = dict(self.settings)
        scalars = keywords.pop("alpha", 1), keywords.pop("beta", 1)
        return taken_apart((*self.arrays, None, *scalars), Keywords(**keywords))
