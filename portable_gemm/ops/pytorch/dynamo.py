"""What Dynamo reads in place of a public function.

It sees one opaque call. The tracing that follows it runs that call, and finds our operator there.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import portable_gemm
from portable_gemm.arrays.quantised import Quantized
from portable_gemm.description.codings import Coding, Encoding
from portable_gemm.description.expression import Expression
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.tracing import Epilogue, epilogue_with_key

_HELD_AS_TENSORS = torch.Tensor, np.ndarray, np.generic
_KERNEL_FIELDS = tuple(field.name for field in dataclasses.fields(Kernel))


def captured(
    function: Callable[..., Any], name: str, given: tuple[Any, ...], named: dict[str, Any]
) -> Any:
    """A graph holds only tensors and constants. Dynamo guards each constant that is read here."""
    first = (given or tuple(named.values()))[0]
    first = first[0] if isinstance(first, (list, tuple)) and first else first
    first = first.arrays[0] if isinstance(first, Quantized) else first
    if given and not isinstance(first, torch.Tensor):
        return outside_the_graph(function, *given, **named)
    if any(isinstance(named.get(key), _HELD_AS_TENSORS) for key in ("scale", "softcap")):
        return outside_the_graph(function, *given, **named)  # Attention's must be constants.
    constants = {key: _as_data(value) for key, value in named.items()}
    if (epilogue := named.get("epilogue")) is not None:
        if not isinstance(epilogue, Epilogue):
            return an_epilogue_needs_its_decorator_to_be_compiled(function, *given, **named)
        constants["epilogue"] = epilogue.key
    if isinstance(kernel := named.get("kernel"), Kernel):
        fields = {field: getattr(kernel, field) for field in _KERNEL_FIELDS}
        constants["kernel"] = {**fields, "epilogue": kernel.epilogue and (*kernel.epilogue,)}
    return _in_graph(name, tuple([_as_data(x) for x in given]), constants)


def _as_data(value: Any) -> Any:
    """A Quantized becomes a mapping, also within a pair."""
    if isinstance(value, (list, tuple)) and any(isinstance(x, Quantized) for x in value):
        return {"members": [_as_data(x) for x in value]}
    if not isinstance(value, Quantized):
        return value
    coding, *rest = value.encoding
    return {"coding": [*coding], "encoding": rest, "arrays": [*value.arrays]}


def _from_data(value: Any) -> Any:
    if isinstance(value, dict) and "members" in value:
        return tuple(map(_from_data, value["members"]))
    if not (isinstance(value, dict) and "coding" in value):
        return value
    coding = Coding(*map(_constant, value["coding"]))
    return Quantized.holding(Encoding(coding, *map(_constant, value["encoding"])), value["arrays"])


def _constant(value: Any) -> Any:
    """Dynamo may have made a size symbolic. A kernel needs the number, and this guards it."""
    return int(value) if isinstance(value, torch.SymInt) else value


@torch.compiler.allow_in_graph
def _in_graph(name: str, given: tuple[Any, ...], constants: dict[str, Any]) -> Any:
    return outside_the_graph(_call, name, given, dict(constants))


def _call(name: str, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    if named.get("epilogue") is not None:
        named["epilogue"] = epilogue_with_key(named["epilogue"])
    if isinstance(fields := named.get("kernel"), dict):
        epilogue = fields["epilogue"] and Expression(*fields["epilogue"])
        named["kernel"] = Kernel(**{**fields, "epilogue": epilogue})
    named = {key: _from_data(value) for key, value in named.items()}
    return getattr(portable_gemm, name)(*map(_from_data, given), **named)


@torch.compiler.disable
def outside_the_graph(function: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
    return function(*given, **named)


@torch.compiler.disable
def an_epilogue_needs_its_decorator_to_be_compiled(
    function: Callable[..., Any], /, *given: Any, **named: Any
) -> Any:
    """Without it, it is traced anew on each call. With fullgraph=True, Dynamo shows this name."""
    return function(*given, **named)
