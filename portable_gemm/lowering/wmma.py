"""Writes the functions through which a kernel reaches PTX's wmma instructions.

Nothing may assume which lane holds which element, so both loads and stores are wmma's own.
"""

from dataclasses import replace

from portable_gemm.description.elements import F16, F32, F64
from portable_gemm.description.schedule import Schedule
from portable_gemm.lowering.fragments import Side
from portable_gemm.lowering.wrappers import register_list, sum_registers, warp_wrapper, wrapped

_LOAD = """\
static PG_DEVICE Pack<Element, {elements}> load(int offset) {{
  Values<{register}, {count}> held;
#ifdef PG_EMULATOR
  PG_EMULATE_LOAD("{name}", '{operand}', held.each, offset, {stride});
#else
  asm volatile("wmma.load.{operand}.sync.aligned.{form} {registers}, [%{count}], {stride};"
      : {outputs}
      : "r"(shared_address(offset)) : "memory");
#endif
  return same_bits<Pack<Element, {elements}>>(held);
}}"""

_STORE = """\
static PG_DEVICE void store(int offset, const Register* d) {{
#ifdef PG_EMULATOR
  PG_EMULATE_STORE("{name}", {by_rows}, d, offset, {stride});
#else
  asm volatile("wmma.store.d.sync.aligned.{form} [%{count}], {registers}, {stride};"
      :: {inputs}, "r"(shared_address(offset)) : "memory");
#endif
}}"""


def wmma_load(side: Side, schedule: Schedule) -> str:
    """For an operand's traits."""
    is_a, instruction = side.axis == "m", schedule.instruction.in_units()
    layout = instruction.a if is_a else instruction.b
    assert layout
    taken = instruction.a_type if is_a else instruction.b_type
    register, constraint, size = ("f64", "d", 8) if side.input is F64 else ("u32", "r", 4)
    count = layout.elements * side.input.size // size
    return _LOAD.format(
        name=schedule.instruction_name,
        operand="a" if is_a else "b",
        form=_form(schedule, side.k_major == is_a, taken.name),
        elements=layout.elements,
        register=register,
        count=count,
        registers=register_list(0, count),
        outputs=wrapped(f'"={constraint}"(held[{i}])' for i in range(count)),
        stride=side.panel_bytes * 8 // side.input.bits,
    )


def wmma_wrappers(schedule: Schedule) -> str:
    """`multiply` and `store`, or nothing for any other kind of instruction."""
    instruction, by_rows = schedule.instruction, schedule.result.row_major
    if not instruction.is_opaque:
        return ""
    sums, count = instruction.accumulator, sum_registers(instruction)
    value = {F16: '"r"(d[{}].bits)', F32: '"f"(d[{}])', F64: '"d"(d[{}])'}.get(sums, '"r"(d[{}])')
    store = _STORE.format(
        name=schedule.instruction_name,
        by_rows=str(by_rows).lower(),
        form=_form(schedule, by_rows, sums.name),
        count=count,
        registers=register_list(0, count),
        inputs=wrapped(map(value.format, range(count))),
        stride=schedule.staging_shape[1] // sums.size,
    )
    return f"{warp_wrapper(replace(instruction, name=schedule.instruction_name))}\n{store}"


def _form(schedule: Schedule, by_rows: bool, element: str) -> str:
    m, n, k = schedule.instruction.shape
    return f"{'row' if by_rows else 'col'}.m{m}n{n}k{k}.shared.{element}"
