"""Writes files whole or not at all."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from portable_gemm.errors import ArgumentError


def replace_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Give `path` this content in one step: a reader sees the old file or the new one."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def require_writable(path: Path, apart_from: Iterable[Path | None] = ()) -> None:
    """Refuses at once an output that could not be written later, or that would replace an input."""
    if any(each and os.path.realpath(each) == os.path.realpath(path) for each in apart_from):
        raise ArgumentError(f"cannot write {path}: it is also an input")
    folder = next(filter(os.path.exists, path.absolute().parents), path)
    is_device = os.path.exists(path) and not os.path.isfile(path)
    if os.path.isdir(path) or not (is_device or (folder.is_dir() and os.access(folder, os.W_OK))):
        raise ArgumentError(f"cannot write {path}: it is a folder, or its folder cannot be written")


def write_output(path: Path, content: bytes) -> None:
    """Write a file that the user asked for, making its folder if need be."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(content)  # A pipe or a device must not be replaced by a file.
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path.resolve(), content)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None
