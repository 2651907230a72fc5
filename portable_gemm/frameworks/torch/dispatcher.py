"""What handlers need of PyTorch's dispatcher and of Dynamo, by the ways that cost a call least."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._dynamo import eval_frame

_Function = TypeVar("_Function", bound=Callable[..., Any])

_KEYS = torch.DispatchKey
_BELOW = torch._C._dispatch_keyset_full_after(_KEYS.BackendSelect)
# Other keys are for sparse, nested and meta tensors, and for other devices.
_DENSE = _KEYS.CPU, _KEYS.CUDA, _KEYS.QuantizedCPU
# A set of keys hashes by identity. PyTorch 2.4 does not give its bits.
_spelling: Callable[[Any], Any] = getattr(torch._C.DispatchKeySet, "raw_repr", repr)
_known_keys: dict[Any, tuple[Any, bool]] = {}

# Takes what Dynamo is to do with this thread's new frames, or None, and gives the earlier setting.
set_tracer: Callable[[Any], Any] = torch._C._dynamo.eval_frame.set_eval_frame


def operator_named(name: str) -> Any:
    """`name` is as in `aten::mm.out`."""
    space, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, space), packet), overload or "default")


def keys_below(keys: Any) -> tuple[Any, bool]:
    """Those that pass a call on from a handler, and whether its tensors are dense ones."""
    try:
        return _known_keys[_spelling(keys)]
    except KeyError:
        below = keys & _BELOW
        found = _known_keys[_spelling(keys)] = below, below.highestPriorityTypeId() in _DENSE
        return found


def own_frame_untraced(function: _Function) -> _Function:
    """Dynamo would still trace what it calls, so it must begin with `set_tracer(None)`.

    The two do the work of `torch.compiler.disable`, whose wrapper costs ten times as much.
    """
    eval_frame.skip_code(function.__code__)
    return function
