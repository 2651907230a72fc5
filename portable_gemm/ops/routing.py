"""Sends a public function's call straight to its Call, or else through PyTorch's dispatcher.

The second way is for calls that PyTorch must see: to trace, transform, autocast or differentiate
them. PyTorch is imported only then.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from portable_gemm.arrays.kinds import is_traced
from portable_gemm.errors import NeedsGradientError
from portable_gemm.runtime.selection import Choice

Function = TypeVar("Function", bound=Callable[..., Any])
# Takes a value for each slot and then alpha and beta, and the function's own settings.
Way = Callable[[Choice, Any, Any], Any]


def traceable(function: Function) -> Function:
    """Makes it one node of the graphs that `torch.compile` captures."""
    name = function.__name__

    @functools.wraps(function)
    def entry(*given: Any, **named: Any) -> Any:
        if is_traced():
            from portable_gemm.ops.pytorch import dynamo

            return dynamo.captured(function, name, given, named)
        return function(*given, **named)

    return cast(Function, entry)


def routed(direct: Way, watched: Way, choice: Choice, values: Sequence[Any], settings: Any) -> Any:
    if not is_watched():
        try:
            return direct(choice, values, settings)
        except NeedsGradientError:
            pass
    return watched(choice, values, settings)


@functools.cache
def as_operator(name: str, autocasts: bool = True) -> Way:
    """The second way, for a function that has a Definition."""

    def watched(choice: Choice, values: Sequence[Any], settings: Any) -> Any:
        from portable_gemm.ops.pytorch import entry

        return entry.call(name, choice, values, settings, autocasts)

    return watched


def is_watched() -> bool:
    """Public tests would cost a call for each kind of device, and there are none for the rest."""
    core = sys.modules.get("torch._C")
    return core is not None and (
        core._is_any_autocast_enabled()
        or core._len_torch_dispatch_stack()
        or core._are_functorch_transforms_active()
    )
