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


def device_name(element: ElementType) -> str:
    return f"Complex<{element.part}>" if element.part else element.name


def warp_wrapper(instruction: Instruction) -> str:
    if instruction.op_class == "simt":
        body = "  lane_product(d[0], a, b);"
    elif instruction.builtins:
        body = _builtin_ladder(instruction)
    else:
        body = _warp_ptx(instruction)
    a, b = map(device_name, (instruction.a_type, instruction.b_type))
    in_units = instruction.in_units()
    assert in_units.a and in_units.b, "only a warp's instructions take registers"
    counts = {"a_elements": in_units.a.elements, "b_elements": in_units.b.elements}
    return _WARP_WRAPPER.format(a=a, b=b, body=body, **counts)


def _builtin_ladder(instruction: Instruction) -> str:
    """Tries each spelling in turn. Inline assembly would lack the wait states that these need."""
    vector = f"{instruction.accumulator}x{instruction.c.elements}"
    sums = ", ".join(f"d[{i}]" for i in range(instruction.c.elements))
    lines = [f"  {vector} sums = {{{sums}}};"]
    for index, (name, operand) in enumerate(instruction.builtins):
        arguments = [f"same_bits<{operand}>(a)", f"same_bits<{operand}>(b)", "sums"]
        arguments += ["0"] * instruction.trailing_zeros
        lines.append(f"#{'elif' if index else 'if'} PG_HAS_BUILTIN({name})")
        lines.append(f"  sums = {name}({', '.join(arguments)});")
    lines += [
        "#elif defined(__HIP_DEVICE_COMPILE__) || defined(PG_EMULATOR)",
        f'#error "This compiler has no builtin for {instruction.name}. Name one that has in '
        'PORTABLE_GEMM_HIP_COMPILER (on Hygon, dcc/bin/clang++ in DTK), or use a SIMT kernel."',
        "#endif",
        "  PG_UNROLL for (int i = 0; i < SUMS; ++i) d[i] = sums[i];",
    ]
    return "\n".join(lines)


def _warp_ptx(instruction: Instruction) -> str:
    assert instruction.a and instruction.b
    sums = sum_registers(instruction)
    a_inputs = _inputs("a", instruction.a.elements, instruction.a_type)
    b_inputs = _inputs("b", instruction.b.elements, instruction.b_type)
    d, a = _registers(0, sums), _registers(sums, len(a_inputs))
    b, inputs = _registers(sums + len(a_inputs), len(b_inputs)), a_inputs + b_inputs
    return f"""\
#ifdef PG_EMULATOR
  PG_EMULATE("{instruction.name}", d, a.words, b.words);
#else
  asm("{instruction.name} "
      "{d}, {a}, {b}, {d};"
      : {_wrapped(_sum_operands(instruction, sums))}
      : {_wrapped(inputs)});
#endif"""


def sum_registers(instruction: Instruction) -> int:
    """f16 sums lie two to a register."""
    return max(1, instruction.c.elements // (2 if instruction.accumulator is F16 else 1))


def _inputs(name: str, elements: int, element: ElementType) -> list[str]:
    if element is F64:
        return [f'"d"({name}.get({i}))' for i in range(elements)]
    return [f'"r"({name}.words[{i}])' for i in range(elements * element.bits // 32)]


def warpgroup_wrapper(schedule: Schedule) -> str:
    sums = schedule.instruction_n // schedule.instruction.shape[1] * schedule.instruction.c.elements
    transposes = f"{int(not schedule.a.row_major)}, {int(schedule.b.row_major)}"
    operand = schedule.instruction.a_type
    # Floats take a sign for A and for B, and 16-bit ones also whether each is transposed.
    settings = ", 1, 1" * operand.is_float + f", {transposes}" * (operand.size == 2)
    registers = "\n      ".join(f'"{line} "' for line in textwrap.wrap(_registers(0, sums), 88))
    return f"""\
static PG_DEVICE void multiply(Sum* d, u64 a, u64 b, bool accumulate) {{
#ifdef PG_EMULATOR
  PG_EMULATE_WARPGROUP("{schedule.instruction_name}", d, a, b, accumulate, {transposes});
#else
  asm volatile(
      "{{ .reg .pred accumulate; setp.ne.b32 accumulate, %{sums + 2}, 0; "
      "{schedule.instruction_name} "
      {registers}
      ", %{sums}, %{sums + 1}, accumulate{settings}; }}"
      : {_wrapped(_sum_operands(schedule.instruction, sums))}
      : "l"(a), "l"(b), "r"(int(accumulate)));
#endif
}}"""


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def _sum_operands(instruction: Instruction, count: int) -> list[str]:
    forms = {F16: '"+r"(d[{}].bits)', F32: '"+f"(d[{}])', F64: '"+d"(d[{}])'}
    return [forms.get(instruction.accumulator, '"+r"(d[{}])').format(i) for i in range(count)]


def _wrapped(operands: Iterable[str]) -> str:
    return "\n        ".join(textwrap.wrap(", ".join(operands), 90))
