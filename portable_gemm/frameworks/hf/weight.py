"""What a quantised layer gives to code that asks for its `weight`.

Most such code wants only the type or the device, and must not pay for the values.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_map_only

from portable_gemm.errors import UnsupportedError
from portable_gemm.frameworks.scope import FallbackWarning


class LazyWeight(torch.Tensor):
    """It is dequantised for each operator that reads it, and refuses any that would write to it."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    layer: Any

    @staticmethod
    def __new__(cls: Any, layer: Any, dtype: Any, device: Any) -> Any:
        shape = layer.out_features, layer.in_features
        made = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        made.layer = layer
        return made

    def __repr__(self) -> str:
        return f"LazyWeight({self.layer})"

    @property
    def data(self) -> "LazyWeight":
        return self

    @data.setter
    def data(self, _value: Any) -> None:
        _refuse()

    def __setitem__(self, _place: Any, _value: Any) -> None:
        _refuse()

    @classmethod
    def __torch_dispatch__(
        cls, operator: Any, _types: Any, given: Sequence[Any] = (), named: Any = None
    ) -> Any:
        named, schema = named or {}, operator._schema.arguments
        values = dict(zip((x.name for x in schema), given, strict=False)) | named
        written = (values.get(x.name) for x in schema if x.alias_info and x.alias_info.is_write)
        if any(isinstance(each, cls) for each in written):
            _refuse()
        if operator is torch.ops.aten.detach.default:
            return cls(given[0].layer, given[0].dtype, given[0].device)
        given, named = tree_map_only(cls, _values, (given, named))
        return operator(*given, **named)


def _values(weight: LazyWeight) -> Any:
    warnings.warn(
        "A quantised layer's weight was read, so it was dequantised, which is slow. Call the layer "
        "instead, where the model's code allows.",
        FallbackWarning,
        stacklevel=1,  # One place, so that Python shows it once.
    )
    return weight.layer.dequantized().to(weight.dtype)


def _refuse() -> NoReturn:
    raise UnsupportedError(
        "a quantised layer's weight cannot be changed; keep an adapter beside it, unmerged"
    )
