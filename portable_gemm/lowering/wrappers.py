"""Writes `multiply`, the function through which a main loop reaches its instruction."""

import textwrap
from collections.abc import Iterable

from portable_gemm.description.elements import F16, F32, F64, ElementType
from portable_gemm.description.instruction import Instruction
from portable_gemm.description.schedule import Schedule

_WARP_WRAPPER = """\
using Left = Pack<{a}, {a_elements}>;
using Right = Pack<{b}, {b_elements}>;
static PG_DEVICE void multiply(Register* d, const Left& a, const Right& b) {{
{body}
}}"""

# Where builtins take another type than the one that device code has under that name.
_BUILTIN_SCALARS = {"f16": "_Float16", "bf16": "__bf16", "s64": "long", "u64": "unsigned long"}


def device_name(element: ElementType) -> str:
    return f"Complex<{element.part}>" if element.part else element.name


def warp_wrapper(instruction: Instruction) -> str:
    if instruction.builtins:
        body = _builtin_ladder(instruction)
    elif instruction.op_class == "simt":
        body = "  lane_product(d[0], a, b);"
    else:
        body = _warp_ptx(instruction)
    a, b = map(device_name, (instruction.a_type, instruction.b_type))
    in_units = instruction.in_units()
    assert in_units.a and in_units.b, "only a warp's instructions take registers"
    counts = {"a_elements": in_units.a.elements, "b_elements": in_units.b.elements}
    return _WARP_WRAPPER.format(a=a, b=b, body=body, **counts)


def _builtin_ladder(instruction: Instruction) -> str:
    """Tries each spelling in turn. Inline assembly would lack the wait states that these need."""
    count = instruction.c.elements
    values = {"a": "same_bits<Operand>(a)", "b": "same_bits<Operand>(b)", "c": "sums"}
    for side, element in (("a", instruction.a_type), ("b", instruction.b_type)):
        values[f"{side}_is_signed"] = str(element.is_signed).lower()
    names = *instruction.arguments, *"0" * instruction.trailing_zeros
    arguments = ", ".join(values.get(name, name) for name in names)
    lines = [
        f"  using Sums = {_vector(instruction.accumulator, count)};",
        f"  Sums sums = {{{', '.join(f'd[{i}]' for i in range(count))}}};",
    ]
    for index, builtin in enumerate(instruction.builtins):
        lines.append(f"#{'elif' if index else 'if'} PG_HAS_BUILTIN({builtin.name})")
        lines.append(f"  using Operand = {_vector(*builtin.vector)};")
        lines.append(f"  sums = {builtin.name}({arguments});")
    lines += [
        "#elif defined(__HIP_DEVICE_COMPILE__) || defined(PG_EMULATOR)",
        f'#error "This compiler has no builtin for {instruction.name}. Name one that has in '
        'PORTABLE_GEMM_HIP_COMPILER (on Hygon, dcc/bin/clang++ in DTK), or use a SIMT kernel."',
        "#endif",
        f"  PG_UNROLL for (int i = 0; i < SUMS; ++i) d[i] = sums{'[i]' * (count > 1)};",
    ]
    return "\n".join(lines)


def _vector(element: ElementType, count: int) -> str:
    scalar = _BUILTIN_SCALARS.get(element.name, element.name)
    return scalar + f" __attribute__((vector_size({count * element.size})))" * (count > 1)


def _warp_ptx(instruction: Instruction) -> str:
    assert instruction.a and instruction.b
    sums = sum_registers(instruction)
    a_inputs = _inputs("a", instruction.a.elements, instruction.a_type)
    b_inputs = _inputs("b", instruction.b.elements, instruction.b_type)
    d, a = register_list(0, sums), register_list(sums, len(a_inputs))
    b, inputs = register_list(sums + len(a_inputs), len(b_inputs)), a_inputs + b_inputs
    return f"""\
#ifdef PG_EMULATOR
  PG_EMULATE("{instruction.name}", d, a.words, b.words);
#else
  asm("{instruction.name} "
      "{d}, {a}, {b}, {d};"
      : {wrapped(sum_operands(instruction, sums))}
      : {wrapped(inputs)});
#endif"""


def sum_registers(instruction: Instruction) -> int:
    """f16 sums lie two to a register."""
    return max(1, instruction.c.elements // (2 if instruction.accumulator is F16 else 1))


def _inputs(name: str, elements: int, element: ElementType) -> list[str]:
    if element is F64:
        return [f'"d"({name}.get({i}))' for i in range(elements)]
    return [f'"r"({name}.words[{i}])' for i in range(elements * element.bits // 32)]


def warpgroup_wrapper(schedule: Schedule, in_registers: bool) -> str:
    """Its A may be `in_registers`."""
    sums = schedule.instruction_n // schedule.instruction.shape[1] * schedule.instruction.c.elements
    transposes = f"{int(not schedule.a.row_major)}, {int(schedule.b.row_major)}"
    operand = schedule.instruction.a_type
    # Floats take a sign for A and for B, and 16-bit ones also whether each tile is transposed.
    of_tiles = transposes[-1] if in_registers else transposes
    settings = ", 1, 1" * operand.is_float + f", {of_tiles}" * (operand.size == 2)
    left, emulated, inputs, a = "u64", "a", ['"l"(a)'], f"%{sums}"
    if in_registers:
        elements = schedule.streamed_layout.elements
        left, emulated = f"Pack<{operand}, {elements}>", "u64(a.words)"
        a = register_list(sums, len(inputs := _inputs("a", elements, operand)))
    b = sums + len(inputs)
    registers = "\n      ".join(f'"{line} "' for line in textwrap.wrap(register_list(0, sums), 88))
    return f"""\
using Left = {left};
static PG_DEVICE void multiply(Sum* d, const Left& a, u64 b, bool accumulate) {{
#ifdef PG_EMULATOR
  PG_EMULATE_WARPGROUP("{schedule.instruction_name}", d, {emulated}, b, accumulate, {transposes});
#else
  asm volatile(
      "{{ .reg .pred accumulate; setp.ne.b32 accumulate, %{b + 1}, 0; "
      "{schedule.instruction_name} "
      {registers}
      ", {a}, %{b}, accumulate{settings}; }}"
      : {wrapped(sum_operands(schedule.instruction, sums))}
      : {", ".join(inputs)}, "l"(b), "r"(int(accumulate)));
#endif
}}"""


def register_list(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def sum_operands(instruction: Instruction, count: int) -> list[str]:
    forms = {F16: '"+r"(d[{}].bits)', F32: '"+f"(d[{}])', F64: '"+d"(d[{}])'}
    return [forms.get(instruction.accumulator, '"+r"(d[{}])').format(i) for i in range(count)]


def wrapped(operands: Iterable[str]) -> str:
    return "\n        ".join(textwrap.wrap(", ".join(operands), 90))
