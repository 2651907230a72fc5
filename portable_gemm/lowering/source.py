"""Puts a kernel's source together: the tile templates, what is generated, and the kernel."""

import functools
import operator
import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

from portable_gemm.description.codings import Coding
from portable_gemm.description.elements import F32, ElementType
from portable_gemm.description.fitting import fit
from portable_gemm.description.instruction import Instruction, simt_instruction
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import (
    HALF_VECTOR_BYTES,
    TABLE_BYTES,
    VECTOR_BYTES,
    Run,
    Schedule,
)
from portable_gemm.description.signature import Signature
from portable_gemm.description.target import FEATURES, Target, find_target
from portable_gemm.errors import ArgumentTypeError
from portable_gemm.lowering.arguments import (
    DECODING,
    MESSAGE,
    PROBE,
    PRODUCT,
    SENT_WORDS,
    product_signature,
)
from portable_gemm.lowering.codings import coding_files, coding_traits
from portable_gemm.lowering.epilogue import Accesses, epilogue_source, is_spaced, usual_accesses
from portable_gemm.lowering.members import constants, struct, types
from portable_gemm.lowering.traits import (
    instruction_traits,
    product_traits,
    stored_name,
    total_name,
)
from portable_gemm.resources import PACKAGE, data_folder

ENTRY = "portable_gemm"
HELPER_THREADS = 256  # In a block of any kernel with no main loop.
# The ways to repack: from a row-major source, from a column-major one, and into rows of one vector
# or of half a one.
REPACK_ROWS = {"straight": 8, "transposed": 32, "narrow": HELPER_THREADS, "half": HELPER_THREADS}
DECODED_TILE = 32, 32  # Rows, and vectors of each, that one block decodes.
WARP_TILES = ("copier", "fragments", "accumulator", "main_loop")
_SPECIALISED_TILES = ("specialised_ptx", "specialised_tiles", "specialised_store")


@dataclass(frozen=True)
class Program:
    """Source, and what a runtime must know to launch it."""

    source: str
    target: Target
    threads: int
    signature: Signature = field(compare=False)
    shared_bytes: int = 0
    cluster_blocks: int = 1
    scalar_bytes: int = 0  # What it reads of an alpha or beta that is on the device.


def lower(kernel: Kernel, target: str | os.PathLike[str]) -> str:
    """The kernel's CUDA or HIP source, for a target's name or the path of a target file."""
    if not isinstance(kernel, Kernel):
        raise ArgumentTypeError(f"kernel must be a portable_gemm.Kernel; got {kernel!r}")
    return lower_gemm(fit(kernel, find_target(target))).source


@functools.lru_cache(maxsize=256)
def lower_gemm(
    schedule: Schedule, accesses: Accesses = (), axes: int = 2, cut: str = ""
) -> Program:
    """`axes` are those of a convolution's image. `cut` is the axis that groups share out."""
    kernel, blocks = schedule.kernel, prod(schedule.kernel.cluster)
    axes *= kernel.kind == "convolution"
    has_edge_maps = schedule.a.row_major and not axes, not schedule.b.row_major
    maps = (*map(operator.lshift, schedule.members, has_edge_maps), 1) * schedule.specialised
    signature = product_signature(kernel, axes, is_spaced(accesses), maps, bool(cut))
    tiles = [*_epilogue_tiles(kernel, axes, accesses), "ring", "tile_order", "groups", "slices"]
    generated = [signature.declaration()]
    if schedule.specialised:
        tiles += [*_SPECIALISED_TILES, *["specialised_patches"] * bool(axes)]
        generated.append("#define PG_CLUSTER" + f" __cluster_dims__({blocks}, 1, 1)" * (blocks > 1))
    else:
        tiles += ["simt"] * (schedule.instruction.op_class == "simt") + list(WARP_TILES)
        tiles.append("direct_store" if schedule.direct_run else "warp_store")
        formats = filter(None, map(schedule.format, (schedule.a, schedule.b)))
        tiles += dict.fromkeys(file for x in formats for file in (*x.needs, x.decoder))
    tiles += _coded_tiles(schedule)
    accesses = accesses or usual_accesses(schedule, schedule.run)
    generated += product_traits(schedule, cut=cut), epilogue_source(schedule, accesses)
    on_warps = "quantised_loop" if any(schedule.codings) else "warp_loop"
    entry = "specialised_loop" if schedule.specialised else on_warps
    source = assemble(schedule.target, repr(kernel), tiles, generated, entry)
    sizes = schedule.shared_bytes, blocks, schedule.compute.size
    return Program(source, schedule.target, schedule.threads, signature, *sizes)


def _coded_tiles(schedule: Schedule) -> list[str]:
    if not any(schedule.codings):
        return []
    streamed = (x for is_b, x in enumerate(schedule.codings) if is_b == schedule.streamed)
    tiles = [*coding_files(*streamed), "coded_rows", "weights", "scaling"]
    return tiles + ["specialised_scaling"] * schedule.specialised


@functools.lru_cache(maxsize=256)
def lower_reduction(schedule: Schedule, run: Run | None = None, accesses: Accesses = ()) -> Program:
    """The kernel that adds split-K's partial sums and applies this schedule's epilogue."""
    run = run or Run(1, schedule.result.row_major)
    return lower_helper(
        schedule,
        accesses or usual_accesses(schedule, run),
        ["reduce"],
        "split-K's reduction",
        types(Partial=stored_name(schedule.sums, schedule.planes == 2)),
        constants(RESULT_RUN=run.length),
        constants(RESULT_ROW_MAJOR=run.along_row),
    )


def lower_helper(
    schedule: Schedule,
    accesses: Accesses,
    entry: Sequence[str],
    subject: str,
    *members: str,
    axes: int = 0,
    threads: int = HELPER_THREADS,
) -> Program:
    """A kernel with no main loop that ends in this schedule's epilogue. `entry` names its files."""
    signature = product_signature(schedule.kernel, axes, is_spaced(accesses))
    common = types(Total=total_name(schedule)), constants(THREADS=threads)
    traits = struct("Product", *common, *members)
    generated = [signature.declaration(), traits, epilogue_source(schedule, accesses)]
    tiles = _epilogue_tiles(schedule.kernel, axes, accesses)
    source = assemble(schedule.target, subject, tiles, generated, *entry)
    return Program(source, schedule.target, threads, signature, scalar_bytes=schedule.compute.size)


def _epilogue_tiles(kernel: Kernel, axes: int, accesses: Accesses) -> list[str]:
    functions = ["activations"] * bool(kernel.activation or kernel.epilogue)
    functions += ["functions"] * bool(kernel.epilogue)
    geometry = ["patches"] * bool(axes) + ["spacing"] * is_spaced(accesses)
    return ["arguments", *["divisor"] * bool(geometry), *geometry, *functions, "epilogue"]


def repack_tile(element: ElementType, way: str) -> tuple[int, int]:
    """The rows and columns that one block copies."""
    rows = REPACK_ROWS[way]
    return rows, HELPER_THREADS // rows * _repacked_by_thread(element, way)


def _repacked_by_thread(element: ElementType, way: str) -> int:
    return (HALF_VECTOR_BYTES if way == "half" else VECTOR_BYTES) // element.size


@functools.lru_cache(maxsize=256)
def lower_repack(target: Target, element: ElementType, way: str, splits: bool = False) -> Program:
    traits = struct(
        "Copy",
        types(Element=element),
        constants(THREADS=HELPER_THREADS, ROWS=REPACK_ROWS[way]),
        constants(VECTOR=_repacked_by_thread(element, way)),
        constants(TRANSPOSES=way == "transposed", SPLITS=splits),
    )
    subject, generated = "a copy that realigns an operand", [PRODUCT.declaration(), traits]
    source = assemble(target, subject, ["arguments", "copy_lane"], generated, "repack")
    return Program(source, target, HELPER_THREADS, PRODUCT)


@functools.lru_cache(maxsize=64)
def lower_conversion(target: Target, way: str, alignment: int) -> Program:
    traits = struct(
        "Copy",
        constants(THREADS=HELPER_THREADS, ROWS=REPACK_ROWS[way], ALIGNMENT=alignment),
        constants(TRANSPOSES=way == "transposed"),
    )
    subject, generated = "a copy of bf16 as scaled f16", [PRODUCT.declaration(), traits]
    source = assemble(target, subject, ["arguments", "copy_lane", "scales"], generated, "convert")
    return Program(source, target, HELPER_THREADS, PRODUCT, shared_bytes=4 * HELPER_THREADS)


@functools.lru_cache(maxsize=256)
def lower_decoding(target: Target, coding: Coding, element: ElementType, scales: bool) -> Program:
    """Unless it `scales`, it gives the codes less their zeros."""
    traits = struct(
        "Copy",
        types(Element=element),
        constants(THREADS=HELPER_THREADS, ROWS=DECODED_TILE[0], ACROSS=DECODED_TILE[1]),
        constants(SCALES=scales),
        coding_traits("a", coding, table="0"),
    )
    tiles = ["arguments", "tile_order", *coding_files(coding)]
    source = assemble(
        target, f"{coding} as {element}", tiles, [DECODING.declaration(), traits], "decode"
    )
    return Program(source, target, HELPER_THREADS, DECODING, TABLE_BYTES * coding.codes.is_table)


@functools.lru_cache(maxsize=256)
def lower_probe(target: Target, instruction: Instruction | None) -> Program:
    """A kernel that only runs the instruction. None stands for SIMT."""
    instruction = instruction or simt_instruction(target.wave_size, F32)
    tiles = ["simt"] * (instruction.op_class == "simt")
    tiles += coding_files() * instruction.is_fp8
    generated = [PROBE.declaration(), instruction_traits(instruction)]
    source = assemble(target, f"a probe of {instruction.name}", tiles, generated, "probe")
    return Program(source, target, target.wave_size, PROBE)


@functools.lru_cache(maxsize=16)
def lower_send(target: Target) -> Program:
    source = assemble(target, "a copy from the host", [], [MESSAGE.declaration()], "send")
    return Program(source, target, SENT_WORDS, MESSAGE)


def assemble(
    target: Target, subject: str, tiles: Sequence[str], generated: Sequence[str], *entry: str
) -> str:
    """The tiles come before all that is generated, so that they cannot depend on it."""
    title = f"Generated by portable_gemm for {target.name}: {subject}"
    text = functools.partial(_device_text, target.language)
    parts = [
        textwrap.fill(title, 100, initial_indent="// ", subsequent_indent="// "),
        "\n".join(f"#define PG_{f.upper()} {int(f in target.features)}" for f in FEATURES),
        f"namespace pg {{\n\nconstexpr int WAVE = {target.wave_size};",
        *map(text, ("prelude", "basics", "arithmetic", *tiles)),
        "// What sets this kernel apart.",
        *generated,
        *map(text, entry),
        "}  // namespace pg\n",
    ]
    return "\n\n".join(parts)


@functools.cache
def _device_text(language: str, name: str) -> str:
    folders = PACKAGE / "device", data_folder(f"kernels_{language}")
    (path,) = (path for folder in folders for path in folder.rglob(f"{name}.h"))
    return path.read_text(encoding="utf-8").strip()
