"""A record of one run of a model, and its file: a zip of one JSON text and one array of samples."""

import io
import json
import math
import os
import types
import typing
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.errors import ArgumentError
from portable_gemm.files import write_output
from portable_gemm.porting.coverage import Fallback

FORMAT = 1
MAX_LAYERS = 100_000
MAX_SAMPLES = 1 << 22  # In a whole record.
MAX_TEXT_BYTES = 64 << 20
_TEXT, _SAMPLES = "record.json", "samples.f64"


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


class Layout(NamedTuple):
    """An array without its values. Strides are in bytes."""

    dtype: str
    shape: list[int]
    strides: list[int]
    misalignment: int


class RecordedProduct(NamedTuple):
    operation: str
    layouts: list[Layout | None]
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


class _Text(NamedTuple):
    run: Run
    layers: list[Layer]
    outputs: list[Layer]
    products: list[RecordedProduct]


@dataclass(frozen=True, eq=False)
class Record:
    run: Run
    layers: list[Layer]
    outputs: list[Layer]
    products: list[RecordedProduct]
    samples: np.ndarray[Any, Any]  # Those of each layer in turn, and then of each output.

    def save(self, path: str | os.PathLike[str]) -> None:
        text = _plain(_Text(self.run, self.layers, self.outputs, self.products))
        members = {
            _TEXT: json.dumps({"format": FORMAT, **text}, allow_nan=False).encode(),
            _SAMPLES: self.samples.astype("<f8").tobytes(),
        }
        if len(members[_TEXT]) > MAX_TEXT_BYTES:
            raise ArgumentError(f"the record's text is over the limit of {MAX_TEXT_BYTES:,} bytes")
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, member in members.items():
                archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED)
        write_output(Path(path), content.getvalue())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Record":
        try:
            with open(path, "rb") as file:
                return _read(file, path)
        except OSError as error:
            raise ArgumentError(f"cannot read {path}: {error.strerror}") from None


def is_record(path: Path) -> bool:
    """By its first bytes, so that a damaged record is still reported as one."""
    try:
        with open(path, "rb") as file:
            return path.is_file() and file.read(2) == b"PK"
    except OSError:
        return False


def _read(file: Any, path: object) -> Record:
    try:
        with zipfile.ZipFile(file) as archive:
            content = json.loads(_member(archive, _TEXT, MAX_TEXT_BYTES))
            if content["format"] <= FORMAT:
                samples = np.frombuffer(_member(archive, _SAMPLES, 8 * MAX_SAMPLES), "<f8")
                text = _typed(_Text, content, "the record")
                counts = [layer.samples for layer in text.layers + text.outputs]
                if sum(counts) != len(samples) or min(counts, default=0) < 0:
                    raise ValueError("its samples do not match its layers")
                return Record(text.run, text.layers, text.outputs, text.products, samples)
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
        *(KeyError, TypeError, ValueError, OverflowError),
    ) as error:
        raise ArgumentError(
            f"{path} is damaged, cut off, or not a record from `portable-gemm port` ({error})"
        ) from None
    raise ArgumentError(f"{path} has format {content['format']}; upgrade portable_gemm")


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    entry = archive.getinfo(name)
    if entry.file_size > limit or entry.compress_type > zipfile.ZIP_DEFLATED:
        raise ValueError(f"{name} must be deflated or stored, and at most {limit:,} bytes")
    with archive.open(entry) as member:
        return member.read(limit)


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _plain(each) for name, each in value._asdict().items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _typed(kind: Any, value: Any, what: str) -> Any:
    """`value`, from JSON, as the annotation `kind` describes it."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _typed(parts[0], value, what)
    if hasattr(kind, "_fields") and isinstance(value, dict):
        fields = kind.__annotations__.items()
        return kind(*(_typed(each, value[name], name) for name, each in fields))
    if origin is list and isinstance(value, list):
        return [_typed(parts[0], each, what) for each in value]
    if origin is dict and isinstance(value, dict):
        return {name: _typed(parts[1], each, what) for name, each in value.items()}
    if kind is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if kind is Any or (kind is not float and type(value) is kind):
        return value
    raise ValueError(f"{what} has the wrong form")
