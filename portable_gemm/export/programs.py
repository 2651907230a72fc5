"""The programs that an exported kernel may launch, and what they ask of its matrices."""

from math import prod
from typing import NamedTuple

from portable_gemm.description.elements import ElementType, Operand
from portable_gemm.description.epilogue import (
    SECOND_BIAS,
    input_names,
    inputs_of,
    result_names,
    results_of,
)
from portable_gemm.description.fitting import fit
from portable_gemm.description.kernel import Kernel, changed, codings, expression_of, operands
from portable_gemm.description.schedule import VECTOR_BYTES, Run, Schedule
from portable_gemm.description.target import Target
from portable_gemm.errors import UnsupportedError
from portable_gemm.lowering.epilogue import Access, Accesses, usual_accesses
from portable_gemm.lowering.source import (
    HELPER_THREADS,
    Program,
    lower_gemm,
    lower_reduction,
    lower_repack,
    repack_tile,
)
from portable_gemm.planning.planner import bare_kernel

MAX_FURTHER = 16  # A call's struct has room for so many inputs, and so many further results.
FIRST_MATRICES = "a", "b", "c", "bias", "d"


class Port(NamedTuple):
    """As host/values.h describes it."""

    name: str
    role: str
    place: int
    form: Operand
    planes: int
    alignment: int
    line_length: int

    @property
    def shown(self) -> str:
        """Its name in a C call."""
        names = {"FURTHER_RESULT": f"results[{self.place}]", "SECOND_BIAS": "bias.second"}
        return names.get(self.role, self.name)


class Part(NamedTuple):
    """A program, and what host/steps.h must know of it."""

    program: Program
    constants: dict[str, int]
    matrices: tuple[str, ...] = FIRST_MATRICES  # As the host's Problem holds them.
    schedule: Schedule | None = None  # If it is a product.


class Exported:
    """`parts` go by their names in host/steps.h. An UnsupportedError says why there can be none."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel, self.schedule = kernel, fit(kernel, target)
        _refuse_others(self.schedule)
        self.inputs = input_names(expression_of(kernel))
        self.results = result_names(expression_of(kernel))
        self.numbers = [name for name, element in inputs_of(kernel).items() if not element]
        self.accesses = usual_accesses(self.schedule, self.schedule.run)
        self.takes_c = not kernel.pair and self.schedule.result.interleave == 1
        self.copies = self._copies()
        self.ports = [self._operand(0), self._operand(1), *self._ends()]
        self.parts = {"Product": self._product(self.schedule, self.accesses), **self.copies}
        if (loose := self._loose(self.accesses)) != self.accesses:
            self.parts["Loose"] = self._product(self.schedule, loose)
        if kernel.split_k_mode == "parallel":
            self.parts |= {"Partial": self._partial(), "Reduction": self._reduction()}

    @property
    def has_short_form(self) -> bool:
        is_usual = len(self.ports) == len(FIRST_MATRICES) and not self.inputs
        return is_usual and not (self.copies or self.schedule.planar)

    def _copies(self) -> dict[str, Part]:
        """Hopper's pipeline takes some types only along k, and tf32x3 only in two parts."""
        schedule, found = self.schedule, {}
        for side, seen in enumerate((schedule.a, schedule.b)):
            is_b = side != schedule.swapped
            given = operands(self.kernel)[is_b]
            is_along_k = given.row_major != is_b
            is_as_seen = is_along_k == (seen.row_major != side)
            if schedule.specialised and (schedule.three_passes or not is_as_seen):
                copy = _copy(schedule, seen.type.stored, "straight" if is_along_k else "transposed")
                found[f"Copy{'AB'[side]}"] = copy
        return found

    def _operand(self, is_b: int) -> Port:
        schedule, form = self.schedule, operands(self.kernel)[is_b]
        side = is_b != schedule.swapped
        alignment = line_length = schedule.alignment[side]
        if schedule.specialised:  # TMA fills up the ends of rows.
            is_copied = f"Copy{'AB'[side]}" in self.copies
            alignment, line_length = 1 if is_copied else VECTOR_BYTES // form.type.size, 1
        planes = 1 + (schedule.planar or (self.kernel.pair and is_b))
        return Port("ab"[is_b], "AB"[is_b], 0, form, planes, alignment, line_length)

    def _ends(self) -> list[Port]:
        """Further results follow d, as a pair's second sums must in `_partial`."""
        roles = {"c": ("C", 0), "bias": ("BIAS", 0), "d": ("D", 0)}
        roles |= {name: ("FURTHER_RESULT", i) for i, name in enumerate(self.results)}
        roles |= {SECOND_BIAS: ("SECOND_BIAS", 0)}
        roles |= {name: ("INPUT", i) for i, name in enumerate(self.inputs)}
        types = inputs_of(self.kernel) | results_of(self.kernel)
        return [self._end(name, *roles[name], x) for name in roles if (x := types.get(name))]

    def _end(self, name: str, role: str, place: int, element: ElementType) -> Port:
        result, planes = operands(self.kernel)[2], 1 + self.schedule.planar
        if name == "d":
            return Port(name, role, place, result, planes, *self.schedule.alignment[2:] * 2)
        width = dict(self.accesses).get(name, Access(1)).width
        return Port(name, role, place, Operand(element, result.row_major), planes, width, 1)

    def _loose(self, accesses: Accesses) -> Accesses:
        """With the epilogue's inputs read element by element, so that they may have any strides."""
        return tuple((name, Access(1) if name in self.inputs else x) for name, x in accesses)

    def _product(self, schedule: Schedule, accesses: Accesses) -> Part:
        tile = map(prod, zip(schedule.tile, (*schedule.kernel.cluster, 1), strict=True))
        constants = dict(zip(("TILE_M", "TILE_N", "TILE_K"), tile, strict=True))
        constants |= {"TEAMS": schedule.teams, "PARTIAL_BYTES": schedule.partial_bytes}
        matrices = tuple(port.name for port in self.ports)
        return Part(lower_gemm(schedule, accesses), constants, matrices, schedule)

    def _partial(self) -> Part:
        own, bare = self.schedule, bare_kernel(self.kernel, self.schedule)
        assert bare.alignment
        schedule = fit(changed(bare, alignment=(*bare.alignment[:2], own.alignment[2])), own.target)
        results = results_of(schedule.kernel)
        accesses = tuple(x for x in usual_accesses(schedule, schedule.run) if x[0] in results)
        part = self._product(schedule, accesses)
        constants = part.constants | {"SUM_BYTES": own.sums.size, "PLANES": own.planes}
        return part._replace(constants=constants, matrices=(*FIRST_MATRICES[:-1], *results))

    def _reduction(self) -> Part:
        """Its runs ask no more of the matrices than the product's do."""
        schedule, widest = self.schedule, VECTOR_BYTES // self.schedule.instruction.accumulator.size
        length = dict(self.accesses)["d"].width if schedule.result.interleave == 1 else 1
        run = Run(min(widest, length), schedule.result.row_major)
        program = lower_reduction(schedule, run, self._loose(usual_accesses(schedule, run)))
        matrices = tuple(port.name for port in self.ports)
        return Part(program, {"ELEMENTS": HELPER_THREADS * run.length}, matrices)


def _copy(schedule: Schedule, element: ElementType, way: str) -> Part:
    rows, columns = repack_tile(element, way)
    constants = {"TILE_M": rows, "TILE_N": columns, "TILE_K": 1, "SPLITS": schedule.three_passes}
    return Part(lower_repack(schedule.target, element, way, schedule.three_passes), constants)


def _refuse_others(schedule: Schedule) -> None:
    kernel = schedule.kernel
    reasons = {
        f"is of kind {kernel.kind!r}": kernel.kind in ("array", "convolution"),
        "has quantised operands": any(codings(kernel)),
        "is scaled; give it an epilogue instead": kernel.scaled,
        "converts first; without converts_first it converts as it loads": kernel.converts_first,
        f"has over {MAX_FURTHER} inputs": expression_of(kernel).inputs > MAX_FURTHER,
    }
    for reason in filter(reasons.get, reasons):
        raise UnsupportedError(f"a kernel cannot be exported if it {reason}")
