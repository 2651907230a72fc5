"""Puts the commands together, and turns the package's errors into one message."""

import sys
import warnings
from typing import Annotated, Any

import typer

from portable_gemm import __version__
from portable_gemm.cli import doctor, kernels, porting, profile, suite
from portable_gemm.cli.common import BAD_INPUT
from portable_gemm.errors import Error

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
_PASS_ON_UNKNOWN = {"allow_extra_args": True, "ignore_unknown_options": True}
app.command(context_settings=_PASS_ON_UNKNOWN)(suite.suite)
app.command()(kernels.emit)
app.command()(kernels.build)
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
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="portable-gemm")
        except Error as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(BAD_INPUT)
