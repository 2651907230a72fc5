"""Traces a compiler's refusal to the place in a user's target file that caused it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from portable_gemm.description.target import Target
from portable_gemm.errors import CompileError
from portable_gemm.lowering.source import Program, lower_probe


@contextmanager
def blaming_file(target: Target, compile_program: Callable[[Program], object]) -> Iterator[None]:
    """After a failure, it compiles a kernel with no instruction, and then one for each row."""
    try:
        yield
    except CompileError:
        rows = (each for each in target.instructions if each.pipeline == "warp")
        for row in (None, *rows) if target.file else ():
            try:
                compile_program(lower_probe(target, row))
            except CompileError as error:
                what = f"the row {row.name}" if row else "a kernel with no matrix instruction"
                place = row.origin if row and row.origin.startswith(target.file) else target.file
                raise CompileError(
                    f"{place}: {what} does not compile for {target.architecture}: "
                    f"{first_error(error)}"
                ) from None
        raise


def first_error(failure: CompileError) -> str:
    lines = str(failure).splitlines()
    return next((line for line in lines[1:] if "error" in line.lower()), " ".join(lines[:2]))
