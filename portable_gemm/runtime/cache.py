"""Compiled binaries on disk.

An entry is code that gets loaded, so it is believed only if nobody but this user, or root, could
have written it, and if it still matches its checksum.
"""

import contextlib
import functools
import hashlib
import os
import stat
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from portable_gemm.files import replace_file

_HEADER = b"portable_gemm cache entry, format 1\n"
_warned: dict[Path, object] = {}


_as_path = functools.lru_cache(maxsize=16)(Path)  # Every new size of a product asks for the folder.


def cache_folder() -> Path:
    if chosen := os.environ.get("PORTABLE_GEMM_CACHE_DIR"):
        return _as_path(os.path.expanduser(chosen))
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return _as_path(caches, "portable_gemm")


def cached(key: Sequence[str], make: Callable[[], bytes], alias: Sequence[str] = ()) -> bytes:
    """The entry for `key`, which must cover all that `make` depends on.

    A new entry can also be found by its `alias`, until a later one takes that over.
    """
    folder = cache_folder()
    path = _path(key)
    problem = prepare_folder(folder)
    if problem is None and (content := _read(path)) is not None:
        if alias and by_alias(alias) is None:
            with contextlib.suppress(OSError):  # A cache may be read-only.
                _write_alias(alias, path)
        return content
    content = make()
    if problem is None:
        try:
            if alias:  # First, so that no entry is ever left without it.
                _write_alias(alias, path)
            _write(path, content)
        except OSError as error:
            problem = f"it cannot be written ({error.strerror})"
    token = object()
    if problem and _warned.setdefault(folder, token) is token:  # Atomic, so threads warn once too.
        warnings.warn(
            f"portable_gemm is not keeping kernels in {folder}: {problem}. They will be compiled "
            "again in each process; set PORTABLE_GEMM_CACHE_DIR to a folder of your own.",
            RuntimeWarning,
            stacklevel=2,
        )
    return content


def by_alias(alias: Sequence[str]) -> bytes | None:
    path = _path(alias).with_suffix(".alias")
    name = None if prepare_folder(cache_folder()) else _read(path)
    return _read(path.with_name(name.decode())) if name else None


def prepare_folder(folder: Path) -> str | None:
    """Make the cache's folders if need be, and say why they cannot be trusted, if they cannot."""
    # The outer folder keeps the entries private. Opening it to readers is enough to share them.
    for path, mode in ((folder, 0o700), (folder / "binaries", 0o755)):
        try:
            path.mkdir(mode, parents=True, exist_ok=True)
            if not _is_trusted(path.stat()):
                return "other users can write there"
        except OSError as error:
            return f"it cannot be created ({error.strerror})"
    return None


def _is_trusted(status: os.stat_result) -> bool:
    others_may_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (os.geteuid(), 0) and not others_may_write


def _seal(name: str, content: bytes) -> bytes:
    return _HEADER + hashlib.sha256(name.encode() + content).digest()


def _path(key: Sequence[str]) -> Path:
    return cache_folder() / "binaries" / hashlib.sha256(repr(list(key)).encode()).hexdigest()


def _write(path: Path, content: bytes) -> None:
    replace_file(path, _seal(path.name, content) + content, mode=0o644)


def _write_alias(alias: Sequence[str], path: Path) -> None:
    _write(_path(alias).with_suffix(".alias"), path.name.encode())


def _read(path: Path) -> bytes | None:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        seal, content = file.read(len(_seal("", b""))), file.read()
        if _is_trusted(os.fstat(file.fileno())) and seal == _seal(path.name, content):
            return content
    return None
