"""Prints an exported kernel's file: its programs, their traits for the host, and its functions."""

import re
import textwrap
from collections.abc import Iterator

from portable_gemm.description.elements import ElementType
from portable_gemm.description.schedule import Schedule
from portable_gemm.description.signature import identifier
from portable_gemm.export.programs import Exported, Part, Port
from portable_gemm.lowering.arguments import MATRIX, SCALAR
from portable_gemm.lowering.members import constants, struct
from portable_gemm.lowering.source import ENTRY
from portable_gemm.planning.arguments import boxes
from portable_gemm.planning.occupancy import resident_blocks
from portable_gemm.planning.problem import MAX_MAPPED_EXTENT, MAX_MAPPED_STRIDE
from portable_gemm.runtime.emulator import kernel_prelude

HOST_HEADER = "portable_gemm_host.hpp"
MAX_SIZE = 1 << 48
SHORT_PARAMETERS = (
    "int64_t m, int64_t n, int64_t k, double alpha, const void *a, int64_t lda, const void *b, "
    "int64_t ldb, double beta, const void *c, int64_t ldc, const void *bias, void *d, int64_t ldd, "
    "void *stream"
)
# By the suffix of its name: each function's parameters, and what does its work in host/calls.h.
FUNCTIONS = {
    "": (SHORT_PARAMETERS, "run_short"),
    "_run": ("const portable_gemm_call *call, void *stream", "run"),
    "_workspace": ("const portable_gemm_call *call, size_t *bytes", "size_workspace"),
}
_NOT_FILLED = "table", "padding"


def wrapped(code: str, indent: str = "    ") -> str:
    """Broken only after commas."""
    kept = re.sub(r"(?<!,) ", "\0", code)
    lines = textwrap.wrap(kept, 98, subsequent_indent=indent, break_long_words=False)
    return "\n".join(lines).replace("\0", " ")


def kernel_file(name: str, exported: Exported, is_emulated: bool) -> str:
    """Its own namespace holds all but its functions, so that any number link together."""
    own = f"portable_gemm_{name.removeprefix('pg_')}_kernel"
    programs = [_program(own, role, part) for role, part in exported.parts.items()]
    if is_emulated:
        prelude = kernel_prelude(exported.schedule.target.language).strip()
        programs = [prelude, *programs, "#pragma GCC visibility pop"]
    traits = [_part_traits(own, role, part, exported) for role, part in exported.parts.items()]
    sections = [
        f'#include "{HOST_HEADER}"',
        f"namespace {own} {{",
        *programs,
        "// What the host knows of those.",
        _kernel_traits(exported, traits),
        f"}}  // namespace {own}",
        *(_function(name + suffix, *each, f"{own}::Kernel") for suffix, each in FUNCTIONS.items()),
    ]
    return "\n\n".join(sections) + "\n"


def _program(own: str, role: str, part: Part) -> str:
    source = part.program.source.replace(f"void {ENTRY}(", f"void {own}_{role.lower()}(")
    return f"namespace {role.lower()} {{\n\n{source}\n}}  // namespace {role.lower()}"


def _function(name: str, parameters: str, worker: str, kernel: str) -> str:
    arguments = ", ".join(re.findall(r"(\w+)(?:,|$)", parameters))
    head = wrapped(f'extern "C" PORTABLE_GEMM_API int {name}({parameters}) {{')
    return f"{head}\n{wrapped(f'  return host::{worker}<{kernel}>({arguments});', ' ' * 6)}\n}}"


def _kernel_traits(exported: Exported, parts: list[str]) -> str:
    schedule, mode = exported.schedule, exported.kernel.split_k_mode or "unsplit"
    size, stride = (
        (MAX_MAPPED_EXTENT, MAX_MAPPED_STRIDE) if schedule.specialised else (MAX_SIZE,) * 2
    )
    numbers = (
        f'{{"{name}", {exported.inputs.index(name) if name in exported.inputs else -1}}}'
        for name in exported.numbers
    )
    return struct(
        "Kernel",
        _compute(schedule),
        constants(IS_COMPLEX=bool(schedule.compute.part), IS_SWAPPED=schedule.swapped),
        constants(TAKES_C=exported.takes_c, HAS_SHORT_FORM=exported.has_short_form),
        constants(COPIES_A="CopyA" in exported.parts, COPIES_B="CopyB" in exported.parts),
        constants(INPUTS=len(exported.inputs), FURTHER_RESULTS=len(exported.results)),
        constants(HAS_LOOSE_PRODUCT="Loose" in exported.parts),
        f"static constexpr host::SplitK SPLIT_K = host::{mode.upper()};",
        f"static constexpr host::s64 MAX_SIZE = {size}, MAX_STRIDE = {stride};",
        "static constexpr host::Port PORTS[] = {",
        *(f"    {_port(port)}," for port in exported.ports),
        "};",
        wrapped(f"static constexpr host::NumberPort NUMBERS[] = {{{', '.join(numbers)}}};"),
        *parts,
    )


def _compute(schedule: Schedule) -> str:
    return f"using Compute = {_c_type(schedule.compute.real)};"


def _c_type(element: ElementType) -> str:
    if element.is_float:
        return {32: "float", 64: "double"}[element.bits]
    return f"{'u' * (not element.is_signed)}int{element.bits}_t"


def _braced(*values: object) -> str:
    return "{" + ", ".join(str(x).lower() if type(x) is bool else str(x) for x in values) + "}"


def _port(port: Port) -> str:
    element, row_major, interleave = port.form
    named = f'"{port.shown}"', f"host::{port.role}", port.place
    sizes = element.size, element.per_unit, port.planes
    return _braced(*named, *sizes, row_major, interleave, port.alignment, port.line_length)


def _part_traits(own: str, role: str, part: Part, exported: Exported) -> str:
    program, schedule, space = part.program, part.schedule, f"{role.lower()}::pg"
    target = program.target
    resident = resident_blocks(schedule) if schedule and schedule.specialised else 0
    blocks = program.threads, target.wave_size, program.shared_bytes, program.cluster_blocks
    grid = _braced(*blocks, resident, target.max_blocks, "dependent_launch" in target.features)
    return struct(
        role,
        f"using Arguments = {space}::Arguments;",
        *([_compute(schedule)] if schedule else []),
        f"static constexpr host::Grid GRID = {grid};",
        *(constants(**{name: value}) for name, value in part.constants.items()),
        f"static auto entry() {{ return {space}::{own}_{role.lower()}; }}",
        "template <class Problem>",
        "static int fill(Arguments& args, const Problem& problem, const host::Sizes& sizes) {",
        *(f"  {line}" for line in _filling(part, exported.numbers)),
        "  return PORTABLE_GEMM_OK;",
        "}",
    )


def _filling(part: Part, numbers: list[str]) -> Iterator[str]:
    """A statement for each argument in the program's signature."""
    for name, kind, _ in part.program.signature.arguments:
        field = f"args.{identifier(name)}"
        if name.endswith("_maps"):
            yield from _mapping(name, part)
        elif kind is MATRIX and name in part.matrices:
            yield f"host::put({field}, problem.matrices[{part.matrices.index(name)}]);"
        elif kind is SCALAR:
            yield f"host::put({field}, problem.numbers[{numbers.index(name)}]);"
        elif kind is not MATRIX and name not in _NOT_FILLED:
            yield f"host::put({field}, sizes.{name});"


def _mapping(argument: str, part: Part) -> Iterator[str]:
    assert part.schedule
    if not (box := boxes(part.schedule).get(name := argument[0])):
        return
    planes = dict(zip("ab", part.schedule.members, strict=True)).get(name, 1)
    other, (tile_m, tile_n, _) = "m" if name == "b" else "n", part.schedule.tile
    is_streamed = (
        f"sizes.{other} <= {tile_m if name == 'b' else tile_n}" if box.k_major else "false"
    )
    fields = _braced(box.row_major, box.rows, planes, box.k_major, box.rounds_to_tf32)
    yield f"PG_TRY(host::put_maps(args.{argument}, problem.matrices[host::{name.upper()}],"
    yield f"                      {fields}, sizes, {is_streamed}));"
