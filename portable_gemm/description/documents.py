"""Reads the YAML files that users write, within stated limits, and keeps line numbers for errors.

The tree is built from the parser's events, so no tag is ever acted on, and every scalar stays
text until the field that it belongs to reads it.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import MISSING
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml

from portable_gemm.description.values import parse_count, parse_list, plain_name
from portable_gemm.errors import ArgumentError, Error, shortened, unknown_name
from portable_gemm.files import FileError, read_text

T = TypeVar("T")

FORMAT_VERSION = 1
# In each of these limits, an alias counts as all that it stands for.
MAX_DEPTH = 16
MAX_VALUES = 1_000_000
MAX_CHARACTERS = 64 << 20

_NULLS = ("", "~", "null", "none")
_REQUIRED: Any = MISSING  # So that a dataclass field with no default is required too.


class Section:
    """A mapping in a file. Keys match in any letter case, with or without separators."""

    def __init__(self, path: Path, line: int) -> None:
        self.path = path
        self.line = line
        self.entries: dict[str, tuple[str, int, Any]] = {}  # plain key: (key, line, value)

    def __contains__(self, key: str) -> bool:
        return self.entries.get(plain_name(key), (key, 0, None))[2] is not None

    def __repr__(self) -> str:
        return "a mapping"

    @contextmanager
    def blame(self, key: str = "") -> Iterator[None]:
        """Put the file, and the line of `key` or of this section, in front of errors."""
        try:
            yield
        except FileError:
            raise
        except Error as error:
            _, line, _ = self.entries.get(plain_name(key), (key, self.line, None))
            raise FileError(f"{self.path}:{line}: {shortened(str(error), 1000)}") from None

    def allow_only(self, known: Collection[str]) -> None:
        allowed = {plain_name(key) for key in known}
        for plain, (key, _, _) in self.entries.items():
            if plain not in allowed:
                with self.blame(key):
                    raise unknown_name("key", key, known)

    def read(self, key: str, parse: Callable[[str, Any], T], default: T = _REQUIRED) -> T:
        """`parse(key, value)`, or `default` where the key is absent or null."""
        with self.blame(key):
            if key in self:
                return parse(key, self.entries[plain_name(key)][2])
            if default is _REQUIRED:
                raise ArgumentError(f"the key {key!r} is missing")
            return default


def parse_section(what: str, value: object) -> Section:
    if not isinstance(value, Section):
        raise ArgumentError(f"{what} must be a mapping of keys to values; got {value!r}")
    return value


def parse_sections(what: str, value: object) -> list[Section]:
    return [parse_section(f"each item of {what}", item) for item in parse_list(what, value)]


def read_document(path: Path) -> Section:
    """The mapping that a file holds, less its optional `format` key, which is checked here."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")  # As pasted from a web page.
    try:
        documents = _TreeBuilder(path, yaml.parse(text, loader)).documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        shown = "".join(text.splitlines()[line - 1 : line])[:80]
        hint = "; indent with spaces, not tabs" * shown.lstrip(" ").startswith("\t")
        raise FileError(
            f"{path}:{line}: not valid YAML: {error.problem}, in {shown!r}{hint}"
        ) from None
    except yaml.YAMLError as error:
        raise FileError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
    if not documents:
        raise FileError(f"{path}: the file is empty")
    top = documents[0]
    if len(documents) > 1 or not isinstance(top, Section):
        raise FileError(f"{path}: the file must hold one mapping of keys to values")
    version = top.read("format", parse_count, FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise FileError(
            f"{path}: the file has format {version}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade portable_gemm"
        )
    top.entries.pop("format", None)
    return top


class _Anchored(NamedTuple):
    value: Any
    values: int  # Within it.
    characters: int


class _TreeBuilder:
    """Turns events into sections, lists, text and None."""

    def __init__(self, path: Path, events: Iterator[yaml.Event]) -> None:
        self.path = path
        self.events = events
        self.anchors: dict[str | None, _Anchored] = {}
        self.values = self.characters = 0

    def documents(self) -> list[Any]:
        values = [self._value(e, 0) for e in self.events if isinstance(e, yaml.NodeEvent)]
        return [value for value in values if value is not None]

    def _refuse(self, event: yaml.Event, reason: str) -> FileError:
        return FileError(f"{self.path}:{_line(event)}: {shortened(reason, 1000)}")

    def _count(self, event: yaml.Event, values: int, characters: int) -> None:
        self.values += values
        self.characters += characters
        for what, count, limit in (
            ("values", self.values, MAX_VALUES),
            ("characters", self.characters, MAX_CHARACTERS),
        ):
            if count > limit:
                raise self._refuse(event, f"more than {limit:,} {what}, with aliases expanded")

    def _check_depth(self, event: yaml.Event, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._refuse(event, f"values are nested more than {MAX_DEPTH} deep")

    def _children(self) -> Iterator[yaml.NodeEvent]:
        while isinstance(event := next(self.events), yaml.NodeEvent):
            yield event

    def _alias(self, event: yaml.AliasEvent, depth: int) -> Any:
        if event.anchor not in self.anchors:
            raise self._refuse(event, f"the alias *{event.anchor} has no anchor before it")
        value, values, characters = self.anchors[event.anchor]
        self._count(event, values, characters)
        self._check_depth(event, depth + _height(value))
        return value

    def _value(self, event: yaml.NodeEvent, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        self._check_depth(event, depth)
        if (tag := getattr(event, "tag", None)) and "python" in tag:
            raise self._refuse(event, f"the tag {tag!r} is not allowed")
        values, characters = self.values, self.characters
        self._count(event, 1, len(getattr(event, "value", "")))
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value.lower() in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(child, depth + 1) for child in self._children()]
        else:
            value = self._section(event, depth + 1)
        if event.anchor:
            sizes = self.values - values, self.characters - characters
            self.anchors[event.anchor] = _Anchored(value, *sizes)
        return value

    def _section(self, start: yaml.Event, depth: int) -> Section:
        section = Section(self.path, _line(start))
        merged: list[Any] = []
        children = self._children()
        for event in children:
            key, value = self._value(event, depth), self._value(next(children), depth)
            if not isinstance(key, str):
                raise self._refuse(event, f"a key must be text; got {key!r}")
            if key == "<<":
                merged += value if isinstance(value, list) else [value]
            elif (first := section.entries.get(plain_name(key))) is not None:
                raise self._refuse(event, f"the key {key!r} is repeated; line {first[1]} has it")
            else:
                section.entries[plain_name(key)] = key, _line(event), value
        with section.blame():
            for other in merged:
                section.entries = parse_section("<<", other).entries | section.entries
        return section


def _height(value: Any) -> int:
    if isinstance(value, Section):
        value = [each for _, _, each in value.entries.values()]
    return 1 + max(map(_height, value), default=-1) if isinstance(value, list) else 0


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
