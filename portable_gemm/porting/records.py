"""A record of one run of a model, and its file: a zip of one JSON text and one array of samples.

This module spells the format out, so that no name or order elsewhere can change it. A key that is
added must be optional, so that the records of every release still open.
"""

import base64
import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.errors import ArgumentError, printable
from portable_gemm.files import opened, write_output
from portable_gemm.frameworks.coverage import Fallback
from portable_gemm.planning.window import FORMS
from portable_gemm.porting.entries import (
    MAX_LAYERS,
    MAX_SAMPLES,
    Input,
    Layer,
    Layout,
    Ranking,
    RecordedProduct,
    Run,
)
from portable_gemm.porting.sampling import Array

FORMAT = 1
MAX_TEXT_BYTES = 64 << 20
MAX_AXES = 64
MAX_ELEMENTS = 1 << 48
_TEXT, _SAMPLES = "record.json", "samples.f64"
# The order in which a product's arrays are listed.
_ARRAYS: dict[str, tuple[str, ...]] = {"gemm": ("a", "b", "c", "bias")}
_ARRAYS |= dict.fromkeys(FORMS, ("x", "w", "residual", "bias"))
_ARRAYS["attention"] = "q", "k", "v", "mask", "sinks", "lengths"
_ARRAYS |= dict.fromkeys(("gemm_grouped", "gemm_grouped_along_k"), ("a", "b", "offsets", "bias"))
_ARRAYS["moe"] = (
    "x",
    "w_gate",
    "w_up",
    "w_down",
    "experts",
    "weights",
    *(f"biases[{i}]" for i in range(3)),
)


@dataclass(frozen=True, eq=False)
class Record:
    run: Run
    layers: list[Layer]
    outputs: list[Layer]
    products: list[RecordedProduct]
    samples: Array  # Those of each layer in turn, and then of each output.
    rankings: list[Ranking] = field(default_factory=list)

    def save(self, path: str | os.PathLike[str]) -> None:
        text = json.dumps({"format": FORMAT, **_RECORD.write(self)}, allow_nan=False).encode()
        if len(text) > MAX_TEXT_BYTES:
            raise ArgumentError(f"the record's text is over the limit of {MAX_TEXT_BYTES:,} bytes")
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, member in ((_TEXT, text), (_SAMPLES, self.samples.astype("<f8").tobytes())):
                archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED)
        write_output(Path(path), content.getvalue())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Record":
        with opened(path, seekable=True) as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    content = json.loads(_member(archive, _TEXT, MAX_TEXT_BYTES))
                    if (version := _COUNT.read(content["format"])) <= FORMAT:
                        samples = np.frombuffer(_member(archive, _SAMPLES, 8 * MAX_SAMPLES), "<f8")
                        return _consistent(Record(**_RECORD.read(content), samples=samples))
            except (
                *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
                *(KeyError, TypeError, ValueError, OverflowError),
            ) as error:
                raise ArgumentError(
                    f"{path} is damaged, cut off, or not a record from `portable-gemm port` "
                    f"({printable(str(error))})"
                ) from None
        raise ArgumentError(f"{path} has format {version}; upgrade portable_gemm")


class _Form(NamedTuple):
    """How one kind of value goes to JSON and back. Reading raises on what is not of this kind."""

    read: Callable[[Any], Any]
    write: Callable[[Any], Any] = lambda value: value
    is_optional: bool = False  # Then its key may be absent, and is left out if it is empty.


class _WrongFormError(ValueError):
    pass


def _checked(is_valid: Callable[[Any], bool]) -> _Form:
    def read(value: Any) -> Any:
        if not is_valid(value):
            raise TypeError
        return value

    return _Form(read)


def _or_none(form: _Form) -> _Form:
    return _Form(
        lambda value: None if value is None else form.read(value),
        lambda value: None if value is None else form.write(value),
    )


def _listed(form: _Form, container: type = list) -> _Form:
    return _Form(
        lambda items: container(map(form.read, _LIST.read(items))),
        lambda items: list(map(form.write, items)),
    )


def _optional(form: _Form) -> _Form:
    return form._replace(is_optional=True)


def _packed(dtype: str) -> _Form:
    return _Form(
        lambda text: np.frombuffer(base64.b64decode(_STRING.read(text)), dtype),
        lambda array: base64.b64encode(array.astype(dtype).tobytes()).decode(),
    )


def _mapping(make: Callable[..., Any], **forms: _Form) -> _Form:
    def read_key(content: dict[str, Any], key: str) -> Any:
        try:
            return forms[key].read(content[key])
        except _WrongFormError:
            raise
        except (KeyError, TypeError, ValueError):
            raise _WrongFormError(f"{key} has the wrong form") from None

    def read(content: Any) -> Any:
        present = (key for key in forms if key in _DICT.read(content) or not forms[key].is_optional)
        return make(**{key: read_key(content, key) for key in present})

    def write(value: Any) -> dict[str, Any]:
        written = {key: form.write(getattr(value, key)) for key, form in forms.items()}
        return {key: each for key, each in written.items() if each or not forms[key].is_optional}

    return _Form(read, write)


def _is_shape(shape: Any) -> bool:
    are_sizes = len(_LIST.read(shape)) <= MAX_AXES and list(map(_COUNT.read, shape)) == shape
    return are_sizes and math.prod(max(size, 1) for size in shape) < MAX_ELEMENTS


_LIST, _DICT, _STRING = (_checked(lambda x, t=t: type(x) is t) for t in (list, dict, str))  # type: ignore[misc]
_INTEGER = _checked(lambda x: type(x) is int and abs(x) < 2**63)
_COUNT = _checked(lambda x: type(x) is int and 0 <= x < 2**100)
_NUMBER = _or_none(_checked(lambda x: type(x) in (int, float) and math.isfinite(x)))
_SHAPE = _checked(_is_shape)
_TENSOR = {"shape": _SHAPE, "dtype": _STRING, "nans": _COUNT, "infinities": _COUNT}
_INPUT = _mapping(Input, origin=_STRING, **_TENSOR, values=_packed("<f8"))
_LAYER = _mapping(
    Layer,
    name=_STRING,
    call=_COUNT,
    kind=_STRING,
    **_TENSOR,
    samples=_COUNT,
    kernels=_listed(_STRING),
    own_error=_NUMBER,
    top=_or_none(_listed(_COUNT)),
    inputs=_optional(_listed(_or_none(_INPUT), tuple)),
)
_RANKING = _mapping(
    Ranking,
    name=_STRING,
    call=_COUNT,
    position=_COUNT,
    shape=_SHAPE,
    indices=_packed("<i4"),
    scores=_packed("<f4"),
)
_LAYOUT = _mapping(
    Layout, dtype=_STRING, shape=_SHAPE, strides=_listed(_INTEGER), misalignment=_COUNT
)
_LISTED_PRODUCT = _mapping(
    RecordedProduct,
    operation=_STRING,
    layouts=_listed(_or_none(_LAYOUT)),
    settings=_DICT,
    calls=_COUNT,
)


def _read_product(content: Any) -> RecordedProduct:
    """One of an unknown kind has no arrays. It is refused only if it is to be run."""
    product: RecordedProduct = _LISTED_PRODUCT.read(content)
    named = zip(_ARRAYS.get(product.operation, ()), product.layouts, strict=False)
    return product._replace(layouts={name: x for name, x in named if x})  # type: ignore[misc]


def _write_product(product: RecordedProduct) -> Any:
    listed: Any = list(map(product.layouts.get, _ARRAYS.get(product.operation, ())))
    return _LISTED_PRODUCT.write(product._replace(layouts=listed))


RUN = _mapping(
    Run,
    **dict.fromkeys(("model", "framework", "weights_hash", "inputs_hash"), _STRING),
    **dict.fromkeys(("backend", "device", "precision"), _STRING),
    flags=_DICT,
    versions=_checked(lambda x: all(type(each) is str for each in _DICT.read(x).values())),
    coverage=_NUMBER,
    fallbacks=_listed(
        _mapping(Fallback, operator=_STRING, reason=_STRING, calls=_COUNT, multiply_adds=_COUNT)
    ),
)
_RECORD = _mapping(
    dict,
    run=RUN,
    layers=_listed(_LAYER),
    outputs=_listed(_LAYER),
    products=_listed(_Form(_read_product, _write_product)),
    rankings=_optional(_listed(_RANKING)),
)


def is_record(path: Path) -> bool:
    """By its first bytes, so that a damaged record is still reported as one."""
    if not os.path.isfile(path):  # Looking into a pipe would use it up.
        return False
    with opened(path) as file:
        return file.read(2) == b"PK"


def _consistent(record: Record) -> Record:
    layers = record.layers + record.outputs
    counts = [(x.samples, x.shape) for x in layers]
    counts += [(len(y.values), y.shape) for x in layers for y in x.inputs if y]
    # A complex element is two samples.
    is_possible = all(count <= 2 * math.prod(shape) for count, shape in counts)
    if sum(x.samples for x in layers) != len(record.samples) or not is_possible:
        raise ValueError("its samples do not match its layers")
    if len(record.layers) > MAX_LAYERS:
        raise ValueError(f"it has over {MAX_LAYERS:,} layers")
    for each in record.rankings:
        is_matrix = len(each.shape) == 2 and all(each.shape)
        is_whole = is_matrix and len(each.scores) % each.shape[1] == 0
        if not (is_whole and len(each.indices) == len(each.scores) <= math.prod(each.shape)):
            raise ValueError("a ranking does not match its shape")
    return record


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    entry = archive.getinfo(name)
    if entry.file_size > limit or entry.compress_type > zipfile.ZIP_DEFLATED:
        raise ValueError(f"{name} must be deflated or stored, and at most {limit:,} bytes")
    with archive.open(entry) as member:
        return member.read(limit)
