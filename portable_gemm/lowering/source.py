"""Puts a kernel's source together: a vendor prelude, a generated block, and the shared text."""

import functools
import os
import textwrap
from dataclasses import dataclass
from math import prod

from portable_gemm.description.elements import F32, ElementType
from portable_gemm.description.instruction import Instruction, simt_instruction
from portable_gemm.description.kernel import Kernel, compute_type
from portable_gemm.description.lanes import log2
from portable_gemm.description.schedule import (
    STORE_BUFFERS,
    STORE_ROWS,
    VECTOR_BYTES,
    Schedule,
    fit,
)
from portable_gemm.description.target import FEATURES, Target, find_target
from portable_gemm.errors import ArgumentTypeError
from portable_gemm.lowering.fragments import BANK_BYTES, Loads, Side, plan_loads, sides
from portable_gemm.lowering.indexing import coordinate, index_function, move_bits, permutation
from portable_gemm.lowering.wrappers import instruction_wrapper, warp_wrapper
from portable_gemm.resources import PACKAGE, data_folder

ENTRY = "portable_gemm"
HELPER_THREADS = 256  # In a block of the reduction or of the repacking kernel.


@dataclass(frozen=True)
class Program:
    """Source, and what a runtime must know to launch it."""

    source: str
    target: Target
    threads: int
    shared_bytes: int = 0
    cluster_blocks: int = 1


def lower(kernel: Kernel, target: str | os.PathLike[str]) -> str:
    """The kernel's CUDA or HIP source, for a target's name or the path of a target file."""
    if not isinstance(kernel, Kernel):
        raise ArgumentTypeError(f"kernel must be a portable_gemm.Kernel; got {kernel!r}")
    return lower_gemm(fit(kernel, find_target(target))).source


@functools.lru_cache(maxsize=256)
def lower_gemm(schedule: Schedule) -> Program:
    target = schedule.target
    generated = [_common_block(schedule, schedule.threads), _instruction_block(schedule)]
    shared = [_device_text(name) for name in ("arguments", "tile_order", "epilogue")]
    if schedule.specialised:
        generated += _specialised_block(schedule)
        shared += [_vendor_text(target, f"specialised_{part}") for part in ("ptx", "store", "loop")]
    else:
        generated += _warp_block(schedule)
        shared += map(_device_text, ("copier", "fragments", "warp_store", "warp_loop"))
    source = _assemble(
        target, repr(schedule.kernel), [*generated, instruction_wrapper(schedule), *shared]
    )
    blocks = prod(schedule.kernel.cluster)
    return Program(source, target, schedule.threads, schedule.shared_bytes, blocks)


@functools.lru_cache(maxsize=256)
def lower_reduction(schedule: Schedule) -> Program:
    """The kernel that adds split-K's partial sums and applies this schedule's epilogue."""
    parts = [_common_block(schedule, HELPER_THREADS)]
    parts += map(_device_text, ("arguments", "epilogue", "reduce"))
    source = _assemble(schedule.target, "split-K's reduction", parts)
    return Program(source, schedule.target, HELPER_THREADS)


def repack_tile(element: ElementType, turns: bool) -> tuple[int, int]:
    """The rows and columns that one block copies. It `turns` a column-major source."""
    rows = 32 if turns else 8
    return rows, HELPER_THREADS // rows * VECTOR_BYTES // element.size


@functools.lru_cache(maxsize=256)
def lower_repack(target: Target, element: ElementType, turns: bool) -> Program:
    settings = [
        f"using Element = {element};",
        f"using Compute = {compute_type(element)};",
        _constants(THREADS=HELPER_THREADS),
        _constants(TURNS=turns),
        _shape_constants("TILE", repack_tile(element, turns)),
    ]
    parts = ["\n".join(settings), *map(_device_text, ("arguments", "repack"))]
    return Program(
        _assemble(target, "a copy that realigns an operand", parts), target, HELPER_THREADS
    )


@functools.lru_cache(maxsize=256)
def lower_probe(target: Target, instruction: Instruction | None) -> Program:
    """A kernel that only runs the instruction. None stands for SIMT."""
    instruction = instruction or simt_instruction(target.wave_size, F32)
    assert instruction.a and instruction.b, "only instructions that take registers can be probed"
    settings = [
        f"using Sum = {instruction.accumulator};",
        f"using Compute = {compute_type(instruction.accumulator)};",
        _constants(THREADS=target.wave_size, SUMS=instruction.c.elements),
    ]
    for name, element, layout in (
        ("A", instruction.a_type, instruction.a),
        ("B", instruction.b_type, instruction.b),
    ):
        count = _constants("static ", ELEMENTS=layout.elements)
        settings.append(f"struct {name} {{ using Input = {element}; {count} }};")
    parts = [
        "\n".join(settings),
        warp_wrapper(instruction),
        *map(_device_text, ("arguments", "probe")),
    ]
    return Program(
        _assemble(target, f"a probe of {instruction.name}", parts), target, target.wave_size
    )


def _assemble(target: Target, subject: str, parts: list[str]) -> str:
    title = f"Generated by portable_gemm for {target.name}: {subject}"
    return (
        "\n\n".join(
            [
                textwrap.fill(title, 100, initial_indent="// ", subsequent_indent="// "),
                "\n".join(f"#define PG_{f.upper()} {int(f in target.features)}" for f in FEATURES),
                "namespace pg {",
                _vendor_text(target, "prelude"),
                _device_text("basics"),
                *parts,
                "}  // namespace pg",
            ]
        )
        + "\n"
    )


@functools.cache
def _device_text(name: str) -> str:
    return (PACKAGE / "lowering" / "device" / f"{name}.h").read_text(encoding="utf-8").strip()


def _vendor_text(target: Target, name: str) -> str:
    path = data_folder(f"kernels_{target.language}") / f"{name}.h"
    return path.read_text(encoding="utf-8").strip()


def _constants(prefix: str = "", **values: int) -> str:
    """One declaration; the values are all numbers or all flags."""
    kind = "bool" if all(isinstance(value, bool) for value in values.values()) else "int"
    listed = ", ".join(f"{name} = {str(value).lower()}" for name, value in values.items())
    return f"{prefix}constexpr {kind} {listed};"


def _shape_constants(name: str, extents: tuple[int, ...] | list[int]) -> str:
    return _constants("", **{f"{name}_{axis}": e for axis, e in zip("MNK", extents, strict=False)})


def _common_block(schedule: Schedule, threads: int) -> str:
    return "\n".join(
        [
            "// What sets this kernel apart.",
            "",
            f"using Sum = {schedule.instruction.accumulator};",
            f"using Compute = {compute_type(schedule.result.type)};",
            f"using Result = {schedule.result.type};",
            f"using Addend = {schedule.addend_type};",
            f"using Bias = {schedule.bias_type};",
            f"#define PG_ACTIVATION {schedule.kernel.activation or 'no_activation'}",
            _constants(THREADS=threads, WAVE=schedule.target.wave_size),
            _shape_constants("TILE", list(schedule.kernel.threadblock)),
        ]
    )


def _instruction_block(schedule: Schedule) -> str:
    kernel, layout = schedule.kernel, schedule.instruction.c
    sum_functions = [
        index_function(
            f"sum_{axis}",
            ["lane", "i"],
            coordinate("lane", layout.lane, axis) + coordinate("i", layout.element, axis),
        )
        for axis in "mn"
    ]
    return "\n".join(
        [
            _shape_constants("WARP", list(kernel.warp)),
            _shape_constants("WARPS", schedule.warps),
            _shape_constants("CLUSTER", list(kernel.cluster)),
            _shape_constants("INSTRUCTION", schedule.instruction.shape),
            _constants(STAGES=kernel.stages, STAGE_BYTES=schedule.stage_bytes),
            _constants(RESULT_ROW_MAJOR=schedule.result.row_major),
            "",
            f"// Where a lane's sums lie in one instruction's tile: {layout}",
            _constants(SUMS=layout.elements),
            *sum_functions,
        ]
    )


def _specialised_block(schedule: Schedule) -> list[str]:
    blocks = prod(schedule.kernel.cluster)
    settings = [
        _constants(STORE_ROWS=STORE_ROWS, STORE_BUFFERS=STORE_BUFFERS),
        _constants(STORES_BY_TENSOR_MAP=schedule.stores_by_tensor_map),
        "#define PG_CLUSTER" + (f" __cluster_dims__({blocks}, 1, 1)" if blocks > 1 else ""),
    ]
    return ["\n".join(settings), *(_operand_struct(schedule, side, []) for side in sides(schedule))]


def _warp_block(schedule: Schedule) -> list[str]:
    steps, *loads = plan_loads(schedule)
    lines, pitch = schedule.staging_shape
    # Unrolled, a SIMT kernel's loop over k would take the compiler tens of seconds.
    k_loop = "PG_ROLLED" if schedule.instruction.op_class == "simt" else "PG_UNROLL"
    settings = [
        _constants(FRAGMENT_STEPS=steps),
        _constants(
            STAGING_LINES=lines, STAGING_PITCH=pitch, RESULT_ALIGNMENT=schedule.alignment[2]
        ),
        f"#define PG_K_LOOP {k_loop}",
    ]
    structs = [
        _operand_struct(schedule, side, _copy_members(schedule, side) + _load_members(side, each))
        for side, each in zip(sides(schedule), loads, strict=True)
    ]
    return ["\n".join(settings), *structs]


def _operand_struct(schedule: Schedule, side: Side, members: list[str]) -> str:
    is_a = side.axis == "m"
    offset = 0 if is_a else schedule.stage_bytes - prod(side.tile) * side.element.size
    tile_members = [
        f"using Element = {side.element};",
        _constants("static ", K_MAJOR=side.k_major),
        _constants("static ", OUTER=side.outer, INNER=side.inner, OFFSET=offset),
    ]
    body = textwrap.indent("\n".join(tile_members + members), "  ")
    return f"struct {'A' if is_a else 'B'} {{\n{body}\n}};"


def _copy_members(schedule: Schedule, side: Side) -> list[str]:
    alignment = schedule.alignment[side.axis == "n"]
    is_async = (
        "async_copy" in schedule.target.features
        and schedule.kernel.stages > 1  # It writes a stage at once, so another must be in use.
        and alignment * side.element.size >= 4  # The narrowest asynchronous copy.
    )
    return [
        _constants("static ", ALIGNMENT=alignment, PANEL_BYTES=side.panel_bytes),
        _constants("static ", ASYNC=is_async),
    ]


def _load_members(side: Side, loads: Loads) -> list[str]:
    in_word = log2(BANK_BYTES // side.element.size)
    words_stay_whole = loads.loaded_at[:in_word] == tuple(range(in_word)) and not side.converts
    tiles = side.warp[0] // side.instruction[0]
    groups = [f"load / {1 << len(loads.load)} * {loads.group}"] * (loads.group < side.warp[0])
    functions = [
        ("swizzle", "outer", move_bits("outer", loads.swizzle)),
        ("lane_mn", "lane", coordinate("lane", loads.lane, side.axis)),
        ("lane_k", "lane", coordinate("lane", loads.lane, "k")),
        ("load_mn", "load", groups + coordinate("load", loads.load, side.axis)),
        ("load_k", "load", coordinate("load", loads.load, "k")),
        ("loaded_at", "i", permutation("i", loads.loaded_at)),
        ("position", "mn", permutation("mn", loads.position)),
    ]
    return [
        f"// The instruction takes it as: {loads.layout}",
        f"using Rounded = {side.rounded};",
        f"using Input = {side.input};",
        _constants("static ", TILES=tiles, ELEMENTS=loads.layout.elements, VECTOR=loads.vector),
        _constants("static ", BY_MATRIX=loads.by_matrix, WHOLE_WORDS=words_stay_whole),
        *(f"static {index_function(name, [given], terms)}" for name, given, terms in functions),
    ]
