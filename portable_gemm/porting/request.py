"""What `port` is asked for, and what a framework reports back."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from portable_gemm.description.elements import ElementType

MODEL_FAILED = "the model failed on its inputs (others can be given with --inputs)"


class Request(NamedTuple):
    model: Any
    inputs: Any  # None, to take the model's own or to draw them.
    dtype: ElementType | None
    shape: tuple[int, ...] | None
    seed: int
    trust_remote_code: bool


class Facts(NamedTuple):
    framework: str
    weights_hash: str
    inputs_hash: str
    device: str  # Where the framework's own kernels ran.
    flags: Mapping[str, Any]
    versions: Mapping[str, str]


def names_a_function(name: str) -> bool:
    return bool(re.fullmatch(r".+:[A-Za-z_]\w*", name)) and not os.path.isdir(name)
