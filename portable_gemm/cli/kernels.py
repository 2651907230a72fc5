"""Commands that work on one kernel file."""

from pathlib import Path
from typing import Annotated

import typer

from portable_gemm.cli.common import BackendOption, TargetOption, source_target
from portable_gemm.description.kernel import read_kernel_file
from portable_gemm.description.schedule import fit
from portable_gemm.lowering.source import lower_gemm
from portable_gemm.runtime.selection import use

KernelFile = Annotated[
    Path, typer.Argument(metavar="KERNEL.yaml", help="A Kernel's fields, as YAML.")
]


def emit(file: KernelFile, backend: BackendOption = None, target: TargetOption = None) -> None:
    """Print a kernel's CUDA or HIP source."""
    with use(backend, target):
        print(lower_gemm(fit(read_kernel_file(file), source_target())).source, end="")
