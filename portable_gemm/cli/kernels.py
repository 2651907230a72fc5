"""Commands that work on one kernel file."""

from pathlib import Path
from typing import Annotated

import typer

from portable_gemm.cli.common import BackendOption, TargetOption
from portable_gemm.description.fitting import fit
from portable_gemm.description.kernel import read_kernel_file
from portable_gemm.description.schedule import Schedule
from portable_gemm.files import require_writable, write_output
from portable_gemm.lowering.source import ENTRY, lower_gemm
from portable_gemm.runtime.selection import current_choice, locate, use, vendor_compiler
from portable_gemm.runtime.target_faults import blaming_file

KernelFile = Annotated[
    Path, typer.Argument(metavar="KERNEL.yaml", help="A Kernel's fields, as YAML.")
]


def _schedule(file: Path, backend: str | None, target: str | None) -> Schedule:
    """These commands run nothing, so a named target needs no device."""
    with use(backend, target):
        kernel, choice = read_kernel_file(file), current_choice()
        return fit(kernel, choice.target or locate(choice).target)


def emit(file: KernelFile, backend: BackendOption = None, target: TargetOption = None) -> None:
    """Print a kernel's CUDA or HIP source."""
    print(lower_gemm(_schedule(file, backend, target)).source, end="")


def build(
    file: KernelFile,
    output: Annotated[Path, typer.Option("-o", "--output", help="The cubin or code object.")],
    backend: BackendOption = None,
    target: TargetOption = None,
) -> None:
    """Compile a kernel with the vendor's compiler. This needs no GPU."""
    schedule = _schedule(file, backend, target)
    require_writable(output)
    program = lower_gemm(schedule)
    compiler = vendor_compiler(schedule.target)
    flags = compiler.flags(schedule.target.architecture)
    with blaming_file(schedule.target, lambda probe: compiler.run(probe.source, flags)):
        compiled = compiler.run(program.source, flags)
    resources = compiler.resources(compiled)
    write_output(output, compiled.binary)
    print(
        f"{output}: {schedule.target.architecture}, by {compiler.title}; the entry is {ENTRY}",
        f"instruction: {schedule.instruction_name}",
        f"threads: {program.threads}",
        f"registers: {resources.registers}",
        f"shared memory: {program.shared_bytes} bytes",
        f"spills: {resources.spilled_bytes} bytes",
        f"stack: {resources.stack_bytes} bytes",
        sep="\n",
    )
