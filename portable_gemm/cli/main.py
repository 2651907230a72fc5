"""Puts the commands together, and turns the package's errors into one message."""

import os
import sys
import warnings
from typing import Annotated, Any, NoReturn

import typer

from portable_gemm import __version__
from portable_gemm.cli import doctor, kernels, porting, profile, suite
from portable_gemm.cli.common import BAD_INPUT
from portable_gemm.errors import Error
from portable_gemm.files import note_input, protecting_inputs
from portable_gemm.runtime.selection import TARGET_VARIABLE

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
_PASS_ON_UNKNOWN = {"allow_extra_args": True, "ignore_unknown_options": True}
app.command(context_settings=_PASS_ON_UNKNOWN)(suite.suite)
app.command()(kernels.emit)
app.command()(kernels.build)
app.command()(kernels.export)
app.command()(doctor.doctor)
app.command(context_settings=_PASS_ON_UNKNOWN)(profile.profile)
app.command()(profile.tune)
app.command()(porting.port)
app.command()(porting.compare)
app.command()(porting.warm)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"portable-gemm {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Matrix-multiply kernels for CUDA and HIP, from one description."""


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    with warnings.catch_warnings(), protecting_inputs():
        warnings.showwarning = _show_warning
        note_input(os.path.expanduser(os.environ.get(TARGET_VARIABLE, "").strip()))
        try:
            _run(arguments)
        except (Error, OSError) as error:
            _fail(str(error))
        except MemoryError as error:
            _fail(f"out of memory: {error}")


def _run(arguments: list[str] | None) -> None:
    try:
        app(arguments, prog_name="portable-gemm")
    finally:
        _flush_output()


def _flush_output() -> None:
    """Left to the interpreter's exit, a failure would be a traceback."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Drops what is unwritten.
        if not isinstance(error, BrokenPipeError):  # As after `| head`, which is no fault.
            _fail(f"cannot write the output: {error.strerror}")


def _fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(BAD_INPUT)
