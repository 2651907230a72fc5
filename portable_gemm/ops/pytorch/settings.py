"""A call's settings as text, which is what an operator's schema and a cached graph can hold."""

import dataclasses
import json
import operator
from collections.abc import Mapping
from typing import Any

from portable_gemm.description.codings import Encoding, read_coding
from portable_gemm.description.elements import parse_type
from portable_gemm.description.expression import Expression, parse_expression
from portable_gemm.description.kernel import Kernel
from portable_gemm.errors import ArgumentTypeError


def as_text(settings: Mapping[str, Any]) -> str:
    given = {name: value for name, value in settings.items() if value is not None}
    if "out_dtype" in given:
        given["out_dtype"] = _type_names(given["out_dtype"])
    if encodings := given.pop("encodings", ()):
        given["encodings"] = [x and (str(x.coding), *x[1:]) for x in encodings]
    return json.dumps(given, default=_as_data, separators=(",", ":"))


def _type_names(types: Any) -> Any:
    if type(types) in (list, tuple):
        return [_type_names(each) for each in types]
    return None if types is None else parse_type("out_dtype", types).name


def _as_data(value: Any) -> Any:
    if isinstance(value, Kernel):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "__index__"):
        return operator.index(value)
    raise ArgumentTypeError(f"a setting must be a name, a whole number or a Kernel; got {value!r}")


def from_text(text: str) -> dict[str, Any]:
    settings: dict[str, Any] = json.loads(text, object_hook=_read_mapping)
    if isinstance(settings.get("kernel"), dict):
        settings["kernel"] = Kernel(**settings["kernel"])
    if encodings := settings.get("encodings"):
        settings["encodings"] = tuple(x and Encoding(read_coding(x[0]), *x[1:]) for x in encodings)
    return settings


def _read_mapping(data: dict[str, Any]) -> dict[str, Any]:
    mapping = {name: _with_tuples(value) for name, value in data.items()}
    if mapping.get("epilogue"):  # It is checked, since a graph may come from a file.
        given = Expression(*mapping["epilogue"])
        mapping["epilogue"] = parse_expression("epilogue", given)._replace(totals=int(given.totals))
    return mapping


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
