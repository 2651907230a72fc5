"""What every command shares."""

from typing import Annotated

import typer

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
