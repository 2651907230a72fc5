"""The package's errors. Only `Error` is public; the others add the matching built-in type."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of every error that portable_gemm raises."""


class ArgumentError(Error, ValueError):
    """A value that the caller gave, or a file's content, is wrong."""


class ArgumentTypeError(Error, TypeError):
    """An argument is of a kind or element type that is not accepted."""


class NeedsGradientError(ArgumentError):
    """A Call records none. A public function that meets this goes through its operator instead."""

    def __init__(self) -> None:
        super().__init__("to record gradients, every array must be a tensor, and none packed")


class UnsupportedError(ArgumentError):
    """A kernel is well formed, but the target cannot run it."""


class BackendError(Error, RuntimeError):
    """A driver, library or compiler is missing, or has failed."""


class CompileError(BackendError):
    """A compiler refused a kernel. The message ends with its log."""


class NoCompilerError(BackendError):
    """A kernel is not in the cache, and there is no compiler to make it."""


class OutOfMemoryError(Error, MemoryError):
    """Memory for an operand, a result or scratch could not be had."""


class MissingExtraError(BackendError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def requiring(extra: str) -> Iterator[None]:
    """For imports of what an extra installs."""
    try:
        yield
    except ImportError as error:
        if isinstance(error, Error):
            raise
        raise MissingExtraError(
            f"this needs the {extra} extra ({error}); pip install 'portable_gemm[{extra}]'"
        ) from None


@contextmanager
def model_faults(doing: str) -> Iterator[None]:
    """A model's code and files are input, so their faults are too."""
    try:
        yield
    except Warning:  # The user has asked for it to be raised.
        raise
    except Exception as error:
        for each in (error, error.__cause__):  # A framework may wrap an error of ours in its own.
            if isinstance(each, Error):
                raise each from None
        text = str(error).strip()[:2000]
        raise ArgumentError(f"{doing}: {type(error).__name__}: {text}") from error


def shortened(text: str, most: int) -> str:
    """Without its middle, if it is too long to show."""
    return text if len(text) <= most else f"{text[: most // 2]}...{text[-(most // 2 - 3) :]}"


def printable(text: str, most: int = 200) -> str:
    """A user's name for something must not move the cursor, forge a line, or flood a report."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shortened(text, most))


def unknown_name(what: str, given: object, accepted: Iterable[str]) -> ArgumentError:
    """The error for a name that is none of `accepted`, with the nearest one as a hint."""
    names = list(accepted)
    hint = nearest_hint(str(given).lower(), names)
    shown = shortened(repr(given), 200)
    return ArgumentError(f"unknown {what} {shown}; accepted: {', '.join(names)}.{hint}")


def nearest_hint(given: str, names: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(given[:200], list(names), n=1, cutoff=0.4)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
