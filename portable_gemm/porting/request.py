"""What `port` is asked for, and what a framework reports back."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from portable_gemm.description.elements import ElementType
from portable_gemm.errors import ArgumentError, Error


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


@contextmanager
def model_faults(doing: str) -> Iterator[None]:
    """A model's code and files are input, so their faults are too."""
    try:
        yield
    except Exception as error:
        for each in (error, error.__cause__):  # A framework may wrap an error of ours in its own.
            if isinstance(each, Error):
                raise each from None
        text = str(error).strip()[:2000]
        raise ArgumentError(f"{doing}: {type(error).__name__}: {text}") from error
