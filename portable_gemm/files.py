"""Reads files within limits, and writes them whole or not at all, never over an input."""

import codecs
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from portable_gemm.errors import ArgumentError

MAX_TEXT_BYTES = 8 << 20

AnyPath = str | os.PathLike[str]
_inputs: ContextVar[list[AnyPath] | None] = ContextVar("inputs", default=None)


class FileError(ArgumentError):
    """An error that already names its file, and its line if it has one."""


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within it, no file that has been read can be replaced by an output."""
    token = _inputs.set([])
    try:
        yield
    finally:
        _inputs.reset(token)


def note_input(*paths: AnyPath | None) -> None:
    """For files that are read by other means than `opened`, or that will be read later."""
    if (inputs := _inputs.get()) is not None:
        inputs += filter(None, paths)


@contextmanager
def _accessing(verb: str, path: AnyPath) -> Iterator[None]:
    if "\0" in os.fspath(path):
        raise FileError(f"cannot {verb} {os.fspath(path)!r}: a path cannot hold a NUL character")
    try:
        yield
    except (OSError, UnicodeEncodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FileError(f"cannot {verb} {path}: {cause}") from None


@contextmanager
def opened(path: AnyPath, seekable: bool = False) -> Iterator[BinaryIO]:
    """An archive must be `seekable`: looking for the end of a device might never stop."""
    note_input(path)
    with _accessing("read", path):
        if seekable and os.path.exists(path) and not os.path.isfile(path):
            raise FileError(f"cannot read {path}: it is not an ordinary file")
        with open(path, "rb") as file:
            yield file


def read_text(path: AnyPath) -> str:
    with opened(path) as file:
        content = file.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise FileError(f"{path}: the file is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB")
    try:
        return content.decode(_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FileError(f"{path}:{line}: the text is not UTF-8 or UTF-16; save it so") from None


def _encoding(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if 0 in content[:2]:  # No mark, but a file starts with an ASCII character.
        return "utf-16-be" if content[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def replace_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Give `path` this content in one step: a reader sees the old file or the new one."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def is_device(path: Path) -> bool:
    """Or a pipe: what is written there cannot be replaced."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def require_writable(*paths: Path | None) -> None:
    """Refuses at once outputs that could not be written later, or that would replace each other."""
    seen = set()
    for path in filter(None, paths):
        with _accessing("write", path):
            if is_device(path):
                continue
            _refuse_if_input(path)
            folder = next(filter(os.path.exists, path.absolute().parents), path)
            if path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise FileError(
                    f"cannot write {path}: it is a folder, or its folder cannot be written"
                )
            if os.path.realpath(path) in seen:
                raise FileError(f"cannot write {path}: two outputs have that name")
            seen.add(os.path.realpath(path))


def write_output(path: Path, content: bytes) -> None:
    """Write a file that the user asked for, making its folder if need be."""
    with _accessing("write", path):
        if is_device(path):
            path.write_bytes(content)
        else:
            _refuse_if_input(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(Path(os.path.realpath(path)), content)


def _refuse_if_input(path: Path) -> None:
    real = os.path.realpath(path)
    for each in _inputs.get() or []:
        is_same = False
        with suppress(OSError, ValueError):
            is_same = os.path.realpath(each) == real or os.path.samefile(each, path)
        if is_same:
            raise FileError(f"cannot write {path}: it is also an input")
