"""What every command shares."""

from typing import Annotated

import typer

from portable_gemm.description.target import Target
from portable_gemm.runtime.selection import current_choice, locate

CHECK_FAILED = 1
BAD_INPUT = 2

BackendOption = Annotated[
    str | None,
    typer.Option("--backend", help="auto, cuda, hip or emulator. Overrides PORTABLE_GEMM_BACKEND."),
]
TargetOption = Annotated[
    str | None,
    typer.Option(
        "--target", help="A name such as sm75 or gfx928, or a file. Overrides PORTABLE_GEMM_TARGET."
    ),
]


def source_target() -> Target:
    """For commands that run nothing, a named target needs no device."""
    choice = current_choice()
    return choice.target or locate(choice).target
