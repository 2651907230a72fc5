"""What a record consists of."""

from typing import Any, NamedTuple

from portable_gemm.frameworks.coverage import Fallback
from portable_gemm.porting.sampling import Array

MAX_LAYERS = 100_000
MAX_SAMPLES = 1 << 22  # In a whole record.


class Input(NamedTuple):
    """What a layer was given, if no layer made it: a residual sum, say."""

    origin: str  # The module and the operator that did make it.
    shape: list[int]
    dtype: str
    nans: int
    infinities: int
    values: Array  # A sample.


class Layer(NamedTuple):
    """One tensor that a module, a node or the whole model gave."""

    name: str
    call: int  # How many times it had been called before.
    kind: str
    shape: list[int]
    dtype: str
    nans: int
    infinities: int
    samples: int
    kernels: list[str]
    own_error: float | None  # The largest of its products', if it has any.
    top: list[int] | None = None  # For an output of the model: the first rows' largest places.
    inputs: tuple[Input | None, ...] = ()


class Ranking(NamedTuple):
    """What a top-k, an argmax or a sort picked, with a row for each list that it picked from."""

    name: str
    call: int
    position: int  # How many layers came before it.
    shape: list[int]  # (rows, picks). Of very many rows, only the first are kept.
    indices: Array
    scores: Array


class Layout(NamedTuple):
    """An array without its values. Strides are in bytes."""

    dtype: str
    shape: list[int]
    strides: list[int]
    misalignment: int


class RecordedProduct(NamedTuple):
    operation: str
    layouts: dict[str, Layout]  # By the names of the function's arguments.
    settings: dict[str, Any]
    calls: int


class Run(NamedTuple):
    """What was run, and where."""

    model: str
    framework: str
    weights_hash: str
    inputs_hash: str
    backend: str
    device: str
    precision: str  # The coarsest type that it multiplied in.
    flags: dict[str, Any]
    versions: dict[str, str]
    coverage: float | None
    fallbacks: list[Fallback]
