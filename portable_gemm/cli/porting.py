"""The `port`, `compare` and `warm` commands."""

import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from portable_gemm import porting
from portable_gemm.cli.common import CHECK_FAILED, BackendOption, TargetOption
from portable_gemm.errors import ArgumentError, printable
from portable_gemm.files import note_input, require_writable, write_output
from portable_gemm.porting import page, reports, warming
from portable_gemm.runtime.cache import cache_folder, prepare_folder
from portable_gemm.runtime.selection import current_choice, locate, use

PROGRESS_SECONDS = 5  # Between lines, where there is no terminal.

RecordFile = Annotated[Path, typer.Argument(help="A file that `port` wrote.")]


def port(
    model: Annotated[
        str, typer.Argument(help="A Hugging Face name or folder, FILE.onnx, or module:function.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The record to write.")],
    dtype: Annotated[str | None, typer.Option(help="f16, bf16, f32 or f64.")] = None,
    precision: Annotated[
        str, typer.Option(help="ieee, tf32x3, tf32 or f16, as for gemm.")
    ] = "ieee",
    shape: Annotated[str | None, typer.Option(help="Of the main input, such as 2x128.")] = None,
    inputs: Annotated[Path | None, typer.Option(help="An .npz file of named inputs.")] = None,
    seed: Annotated[int, typer.Option(help="For inputs that are drawn.")] = 0,
    strict: Annotated[bool, typer.Option("--strict", help="Refuse fallbacks.")] = False,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Run code that comes with the model.")
    ] = False,
    backend: Annotated[
        str | None, typer.Option(help="auto, cuda, hip, emulator, or native: the framework's own.")
    ] = None,
    target: TargetOption = None,
) -> None:
    """Run a model once, and record it layer by layer."""
    note_input(model, model.rpartition(":")[0], inputs, target)
    require_writable(output)
    settings: dict[str, Any] = {"dtype": dtype, "precision": precision, "shape": shape}
    settings |= {"seed": seed, "strict": strict, "trust_remote_code": trust_remote_code}
    with _progress() as progress:
        record = porting.port(
            model, inputs, backend=backend, target=target, progress=progress, **settings
        )
    record.save(output)
    print(*reports.run_lines(record.run), sep="\n")
    print(f"{len(record.layers):,} layers are recorded in {output}; large tensors are sampled")


def compare(
    a: RecordFile,
    b: RecordFile,
    tolerance: Annotated[
        float | None, typer.Option(help="Relative L2. By default it follows from the precisions.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    html: Annotated[Path | None, typer.Option(help="Also write a page with a plot.")] = None,
    backend: BackendOption = None,
    target: TargetOption = None,
) -> None:
    """Hold two records against each other, and name the first layer that goes wrong.

    It runs nothing, so the backend and the target make no difference.
    """
    comparison = porting.compare(a, b, tolerance)
    if html:
        write_output(html, page.as_html(comparison).encode())
    print(reports.as_json(comparison) if json else reports.as_table(comparison))
    if not comparison.passed:
        raise typer.Exit(CHECK_FAILED)


def warm(record: RecordFile, backend: BackendOption = None, target: TargetOption = None) -> None:
    """Compile what a recorded model needs, into a cache that can be copied to like machines."""
    loaded = porting.Record.load(record)
    if problem := prepare_folder(cache_folder()):
        raise ArgumentError(f"cannot keep kernels in {cache_folder()}: {problem}")
    require_writable(cache_folder() / "binaries" / "entry")
    with use(backend, target):
        print(f"Target and device: {locate(current_choice())}", flush=True)
        kernels = warming.warm(loaded)
    print(f"{kernels} kernels for {len(loaded.products)} products are in {cache_folder()}")


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    console, numbers, shown_at = Console(stderr=True), itertools.count(1), time.monotonic()

    def show(name: str) -> None:
        nonlocal shown_at
        text = f"layer {next(numbers)}: {printable(name)}"
        status.update(Text(text))
        if not console.is_terminal and time.monotonic() - shown_at > PROGRESS_SECONDS:
            print(text, file=sys.stderr, flush=True)
            shown_at = time.monotonic()

    with console.status("Loading the model") as status:
        yield show
