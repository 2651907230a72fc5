"""Prints a kernel's epilogue: one device function, and what it reads and writes."""

import math
import struct
from typing import NamedTuple

from portable_gemm.description.elements import ElementType
from portable_gemm.description.epilogue import PER_COLUMN, inputs_of, results_of, whole_expression
from portable_gemm.description.expression import OPERATIONS, Expression
from portable_gemm.description.schedule import VECTOR_BYTES, Run, Schedule
from portable_gemm.description.signature import identifier
from portable_gemm.lowering.traits import stored_name, total_name
from portable_gemm.lowering.wrappers import device_name


class Access(NamedTuple):
    """How the epilogue reaches one of its matrices, as device/tiles/epilogue.h has it."""

    width: int
    repeats: str = "NOTHING"
    is_spaced: bool = False


Accesses = tuple[tuple[str, Access], ...]  # By name. An input that is not there is left out.

_EPILOGUE = """\
struct Epilogue {{
  using Compute = {compute};
  using Result = {result};
  static constexpr int RESULTS = {results}, RESULT_WIDTH = {width};

  const Arguments& args;
  {numbers}

  PG_DEVICE Values<Compute, RESULTS> apply({parameters}) const {{
    {steps}
  }}

  // Stores any further results, and gives the first.
  template <class Site, class Sums>
  PG_DEVICE auto compute(const Site& site, const Sums& sums) const {{
    const auto results = site.apply({given});
    {stores}
  }}

  PG_DEVICE auto result() const {{ return {d}; }}

  template <class Site, class First>
  PG_DEVICE void write(const Site& site, const First& values) const {{
    site.template write<Result, RESULT_WIDTH, /*INTERLEAVE=*/{interleave}>(result(), values);
  }}

  // Those with a row of their own for each row in turn, each with the size of its elements.
  template <class Visit>
  PG_DEVICE void visit_whole_inputs(const Visit& visit) const {{{visits}}}
}};"""


def widest(element: ElementType, run: int) -> int:
    return min(run, VECTOR_BYTES // element.size)


def per_column(schedule: Schedule) -> str:
    """How a bias repeats."""
    return "A_COLUMN" if schedule.swapped else "A_ROW"


def usual_accesses(schedule: Schedule, run: Run) -> Accesses:
    """Every input is there, and is aligned as the result is. A run of 1 serves any call."""
    is_along = run.along_row
    length = min(run.length, schedule.alignment[2]) if is_along == schedule.result.row_major else 1
    accesses = {}
    for name, element in (inputs_of(schedule.kernel) | results_of(schedule.kernel)).items():
        if element and name in PER_COLUMN:
            width = widest(element, length) if is_along != schedule.swapped else 1
            accesses[name] = Access(width, per_column(schedule))
        elif element and not (name == "c" and schedule.kernel.pair):
            accesses[name] = Access(widest(element, length))
    return tuple(accesses.items())


def epilogue_source(schedule: Schedule, accesses: Accesses) -> str:
    kernel, access = schedule.kernel, dict(accesses)
    inputs = {name: x for name, x in inputs_of(kernel).items() if not x or name in access}
    expression = whole_expression(kernel, inputs)
    names = map(identifier, expression.arguments[expression.totals :])
    numbers, parameters, given = [], [f"{total_name(schedule)} sums"], ["*this, sums"]
    for name, (port, element) in zip(names, inputs.items(), strict=True):
        if element:
            parameters.append(f"Compute {name}")
            given.append(_read(port, stored_name(element, schedule.planar), access[port]))
        else:
            numbers.append(f"const Compute {name} = args.{identifier(port)}.get<Compute>();")
    stores = [
        f"site.template write<{x}, {access[port].width}>({_matrix(port, access[port])}, "
        f"results[{i}]);"
        for i, (port, x) in enumerate(results_of(kernel).items())
    ]
    whole = {x: y for x, y in inputs.items() if y and access[x] == Access(access[x].width)}
    return _EPILOGUE.format(
        compute=device_name(schedule.compute),
        result=stored_name(schedule.result.type, schedule.planar),
        results=len(expression.results),
        width=access["d"].width,
        interleave=schedule.result.interleave,
        numbers="\n  ".join(numbers),
        parameters=", ".join(parameters),
        steps="\n    ".join(_statements(expression)),
        given=",".join(given),
        visits="".join(f" visit(args.{identifier(x)}, {y.size}); " for x, y in whole.items()),
        d=_matrix("d", access["d"]),
        stores="\n    ".join([*stores[1:], "return results[0];"]),
    )


def is_spaced(accesses: Accesses) -> bool:
    return any(access.is_spaced for _, access in accesses)


def _matrix(port: str, access: Access) -> str:
    plain = f"args.{identifier(port)}"
    return f"SpacedMatrix{{{plain}, args.spacing}}" if access.is_spaced else plain


def _read(port: str, stored: str, access: Access) -> str:
    # With beta = 0, c may hold anything, NaN included, so it must not be read.
    arguments = _matrix(port, access) + ", !is_zero(beta)" * (port == "c")
    settings = f"Compute, {stored}, {access.width}, {access.repeats}"
    return f"\n        site.template read<{settings}>({arguments})"


def _statements(expression: Expression) -> list[str]:
    names = {*expression.arguments, *(step[0] for step in expression.steps)}

    def spelt(operand: str) -> str:
        return identifier(operand) if operand in names else _literal(operand)

    sums = ["sums.first", "sums.second"] if expression.totals == 2 else ["sums"]
    values = {x: f"widen<Compute>({y})" for x, y in zip(expression.arguments, sums, strict=False)}
    for name, operation, *operands in expression.steps:
        values[name] = OPERATIONS[operation].in_source.format(*map(spelt, operands))
    results = ", ".join(map(spelt, expression.results))
    return [*(f"const Compute {x} = {y};" for x, y in values.items()), f"return {{{results}}};"]


def _literal(text: str) -> str:
    if text == "0.0":  # A complex number has this one too.
        return "Compute{}"
    if math.isfinite(float(text)):
        return f"Compute({text})"
    (bits,) = struct.unpack("<I", struct.pack("<f", float(text)))
    return f"Compute(same_bits<f32>({bits:#x}u) /* {text} */)"
