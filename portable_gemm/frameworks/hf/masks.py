"""The masks that transformers makes for our attention: the cheapest that a model is safe with.

transformers lets any model name our implementation, and tells what a model does by its source.
"""

import functools
import inspect
import re
import sys
import warnings
from typing import Any

import torch
import transformers

from portable_gemm.planning.select import SlowPathWarning

ADDED, BOOLEAN, IMPLIED = range(3)  # With the last, a plain causal mask is left out.


def source_of(module: str) -> str:
    try:
        return inspect.getsource(sys.modules[module])
    except (KeyError, OSError, TypeError):
        return ""


def make_mask(**given: Any) -> Any:
    kind, makers = _kind_for(type(given.get("config")).__module__), transformers.masking_utils
    if kind != IMPLIED:
        given["allow_is_causal_skip"] = False
    return (makers.eager_mask if kind == ADDED else makers.sdpa_mask)(**given)


@torch.compiler.assume_constant_result
def _kind_for(configs_module: str) -> int:
    return _kind_in(configs_module.replace("configuration_", "modeling_"))


@functools.cache
def _kind_in(module: str) -> int:
    """An attention of the model's own adds its mask, and one that is not marked causal needs it."""
    source = source_of(module)
    if "attention_interface(" not in source:
        if source:
            message = f"{module} has an attention of its own, so ours is not used"
            warnings.warn(message, SlowPathWarning, stacklevel=2)
        return ADDED
    is_all_causal = set(re.findall(r"self\.is_causal = (.*)", source)) == {"True"}
    has_one_kind = len(re.findall(r"(?m)^class \w*Attention\(", source)) == 1
    if is_all_causal and has_one_kind:
        return IMPLIED
    return BOOLEAN if set(re.findall(r"_supports_sdpa = (\w+)", source)) == {"True"} else ADDED
