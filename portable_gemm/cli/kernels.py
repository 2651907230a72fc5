"""Commands that turn kernels into source, binaries or a library. They run nothing."""

from pathlib import Path
from typing import Annotated

import typer

from portable_gemm.cli.common import BackendOption, TargetOption
from portable_gemm.description.fitting import fit
from portable_gemm.description.schedule import Schedule
from portable_gemm.description.target import Target
from portable_gemm.errors import ArgumentError
from portable_gemm.export.choice import exported_kernels
from portable_gemm.export.naming import c_name, one_kernel
from portable_gemm.export.project import library_files, write_files
from portable_gemm.files import require_writable, write_output
from portable_gemm.lowering.source import ENTRY, lower_gemm
from portable_gemm.runtime.selection import current_choice, locate, use, vendor_compiler
from portable_gemm.runtime.target_faults import blaming_file

OneKernel = Annotated[str, typer.Argument(help="A kernel file, or an operation's name.")]
Kernels = Annotated[
    list[str], typer.Argument(help="Kernel files, or operations' names with wildcards.")
]
Alignment = Annotated[
    int | None, typer.Option(help="The most elements in one access. With 1, any size works.")
]


def _target(backend: str | None, target: str | None) -> Target:
    """One that is named needs no device."""
    with use(backend, target):
        return (choice := current_choice()).target or locate(choice).target


def _schedule(kernel: str, backend: str | None, target: str | None) -> Schedule:
    return fit(one_kernel(kernel), _target(backend, target))


def emit(kernel: OneKernel, backend: BackendOption = None, target: TargetOption = None) -> None:
    """Print a kernel's CUDA or HIP source."""
    print(lower_gemm(_schedule(kernel, backend, target)).source, end="")


def build(
    kernel: OneKernel,
    output: Annotated[Path, typer.Option("-o", "--output", help="The cubin or code object.")],
    backend: BackendOption = None,
    target: TargetOption = None,
) -> None:
    """Compile a kernel with the vendor's compiler. This needs no GPU."""
    schedule = _schedule(kernel, backend, target)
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


def export(
    kernels: Kernels,
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder for the files.")],
    name: Annotated[str, typer.Option(help="The library is pg_NAME.")] = "kernels",
    prefix: Annotated[str, typer.Option(help="Goes between pg_ and each kernel's name.")] = "",
    alignment: Alignment = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace other files of the same names.")
    ] = False,
    backend: Annotated[
        str | None, typer.Option(help="With emulator, C++ that runs on the CPU.")
    ] = None,
    target: TargetOption = None,
) -> None:
    """Write kernels out as a C library with a CMake project. This needs no GPU."""
    with use(backend or "auto", target):  # Only the flag counts: the variable is for running here.
        (asked, chosen), library = current_choice(), c_name(name)
    if not (chosen or asked == "emulator"):
        raise ArgumentError("name the card that the library is for, as in --target sm75")
    chosen = chosen or _target(backend, target)
    if asked not in ("auto", "emulator", chosen.language):
        raise ArgumentError(f"{chosen.name} is a target for {chosen.language}, not for {asked}")
    runs_on = "emulator" if asked == "emulator" else chosen.language
    found = exported_kernels(kernels, chosen, alignment, prefix)
    write_files(output, library_files(library, found, chosen, runs_on), overwrite)
    count = f"{len(found):,} kernel{'s' * (len(found) > 1)}"
    print(f"{output / library}.h: {count} for {chosen.name} ({runs_on})")
