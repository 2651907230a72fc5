"""Makes launches of a problem and a kernel: the product, and split-K's reduction."""

from collections.abc import Sequence

from portable_gemm.description.elements import Operand
from portable_gemm.description.epilogue import result_names
from portable_gemm.description.fitting import deepest, fit
from portable_gemm.description.kernel import Kernel, changed, expression_of, operands
from portable_gemm.description.schedule import VECTOR_BYTES, Run, Schedule
from portable_gemm.description.values import ceil_div
from portable_gemm.errors import UnsupportedError
from portable_gemm.lowering.arguments import PRODUCT, Scalar, pack_scalar
from portable_gemm.lowering.epilogue import Accesses
from portable_gemm.lowering.groups import SHARE_BYTES
from portable_gemm.lowering.source import HELPER_THREADS, lower_gemm, lower_reduction
from portable_gemm.planning.alignment import epilogue_accesses, with_alignment
from portable_gemm.planning.arguments import converted_values, map_values, product_values
from portable_gemm.planning.copies import converted, mappable
from portable_gemm.planning.cost import best_slices
from portable_gemm.planning.im2col import suits_im2col
from portable_gemm.planning.launch import Area, Clear, Launch, Listed
from portable_gemm.planning.problem import MAX_MAPPED_EXTENT, AtMost, Groups, Problem
from portable_gemm.planning.shares import listing, most_shares
from portable_gemm.planning.step_list import StepList
from portable_gemm.runtime.selection import Location

COUNTER_BYTES = 4


class Planner(StepList):
    """Adds the steps of products. If it `is_general`, its kernels serve calls with other inputs."""

    def __init__(self, location: Location, is_general: bool = False) -> None:
        super().__init__(location)
        self.is_general = is_general
        self._shares: dict[tuple[Groups, int], Area] = {}  # Products of the same groups share one.

    def add_product(self, problem: Problem, kernel: Kernel, slices: int | None) -> "Planner":
        fit(kernel, self.target)  # A kernel that cannot run is refused even with nothing to do.
        problem = problem.simplified()
        if slices is None and kernel.split_k_mode == "parallel" and not problem.is_empty:
            slices = best_slices(problem.size, kernel, self.target)
        in_use = self.scratch_used
        for piece in [] if problem.is_empty else problem.pieces():
            self.scratch_used = in_use  # The pieces run one after the other.
            self._add_piece(piece, kernel, slices or 1)
        return self

    def add_array(
        self, problems: Sequence[Problem], kernel: Kernel, slices: int, are_listed: bool
    ) -> None:
        """If they `are_listed`, the first one's slots hold device arrays of all their addresses."""
        kernel = changed(kernel, split_k_mode="parallel_serial") if slices > 1 else kernel
        pieces = [piece for problem in problems for piece in problem.simplified().pieces()]
        schedule = fit(with_alignment(kernel, pieces), self.target)
        entries, work = [], 0
        for entry in self._with_counters(self._products(pieces, schedule, slices), schedule):
            entries.append(entry.given(first_work=work))
            work += entry.values["end_work"]
        if work:
            first = entries[0]
            uses = {x: first.values[x] for x in "abcd" if are_listed and x in first.values}
            lists = {name: Listed(use.matrix.slot) for name, use in uses.items()}
            whole = Launch(first.program, lists, schedule, tuple(entries))
            table = self.area(len(entries) * PRODUCT.size)
            self.add_launch(whole.given(table=table, outer_batches=len(entries)), 0, work)

    def _add_piece(self, problem: Problem, kernel: Kernel, slices: int) -> None:
        schedule = fit(kernel, self.target)
        if problem.k == 0 and not problem.groups:
            self.add_reduction(_as_seen(problem, schedule), kernel, slices=0)
            return
        if schedule.specialised:
            problem = self._with_mappable_operands(problem, schedule)
        if schedule.kernel.converts_first:
            along_k = problem.a, problem.b.transposed()
            a, b = (converted(self, x, problem.batch) for x in along_k)
            problem = problem._replace(a=a, b=b.transposed())
        schedule = fit(with_alignment(kernel, [problem]), self.target)
        (launch,) = self._products([problem], schedule, slices)
        slices, work = launch.values["slices"], launch.values["end_work"]
        if problem.groups:
            self._add_grouped(launch, problem, schedule)
        elif slices == 1:
            self.add_launch(launch, 0, work)
        elif kernel.split_k_mode == "serial":
            launch = launch.given(partials=self.area(_tiles(launch) * schedule.partial_bytes))
            for first in range(0, work, work // slices):
                self.add_launch(launch, first, first + work // slices)
        elif kernel.split_k_mode == "parallel_serial":
            (launch,) = self._with_counters([launch], schedule)
            self.add_launch(launch, 0, work)
        else:
            self._add_in_two_halves(problem, kernel, slices)

    def _products(self, problems: list[Problem], schedule: Schedule, slices: int) -> list[Launch]:
        """Slices are whole tiles of k, so there may be fewer than were asked for."""
        problems = [_as_seen(problem, schedule) for problem in problems]
        axes = max((len(x.a.patches.slides) for x in problems if x.a.patches), default=0)
        accesses = self._accesses(schedule, problems, schedule.run)
        program = lower_gemm(schedule, accesses, axes, problems[0].cut if problems else "")
        (tile_m, tile_n, tile_k), (cluster_m, cluster_n) = schedule.tile, schedule.kernel.cluster
        tile, launches = (tile_m * cluster_m, tile_n * cluster_n), []
        for problem in problems:
            slice_k = max(1, ceil_div(ceil_div(problem.k, tile_k), slices)) * tile_k
            values = product_values(problem, tile, max(1, ceil_div(problem.k, slice_k)))
            values |= (
                map_values(values, schedule, _own_sides(problem)) if schedule.specialised else {}
            )
            values |= converted_values(values) if schedule.kernel.converts_first else {}
            launches.append(Launch(program, values | {"slice_k": slice_k}, schedule))
        return launches

    def _add_grouped(self, launch: Launch, problem: Problem, schedule: Schedule) -> None:
        height, work = 0, launch.values["end_work"]
        if problem.cut == "m":
            side = int(schedule.swapped)
            height = schedule.tile[side] * schedule.kernel.cluster[side]
            work = most_shares(problem, height) * launch.values[f"tiles_{'nm'[side]}"]
        self.add_launch(launch.given(shares=self.shares(problem, height)), 0, work)

    def shares(self, problem: Problem, height: int) -> Area:
        """Lists them for tiles of this height, and clears the rows that no group has."""
        assert problem.groups
        key = problem.groups, height
        if key not in self._shares:
            self._shares[key] = self.area((1 + most_shares(problem, height)) * SHARE_BYTES)
            for launch in listing(problem, height, self._shares[key], self.target):
                self.add_launch(launch, launch.values["first_work"], launch.blocks)
        return self._shares[key]

    def _accesses(self, schedule: Schedule, problems: list[Problem], run: Run) -> Accesses:
        serves_any = self.is_general and not any(x.d.spacing for x in problems)
        return () if serves_any else epilogue_accesses(schedule, problems, run)

    def _with_counters(self, launches: list[Launch], schedule: Schedule) -> list[Launch]:
        """Gives the split ones room for each slice's sums, and counters that start at zero."""
        split = [i for i, launch in enumerate(launches) if launch.values["slices"] > 1]
        sizes = [_tiles(launches[i]) * schedule.teams * COUNTER_BYTES for i in split]
        offset, total = counters = self.area(sum(sizes))
        if total:
            self.steps.append(Clear(counters))
        for i, size in zip(split, sizes, strict=True):
            tiles = _tiles(launches[i]) * launches[i].values["slices"]
            partials = self.area(tiles * schedule.partial_bytes)
            launches[i] = launches[i].given(partials=partials, arrivals=Area(offset, size))
            offset += size
        return launches

    def _add_in_two_halves(self, problem: Problem, kernel: Kernel, slices: int) -> None:
        """Parallel split-K: each slice's bare sums go to scratch, and a second kernel adds them."""
        schedule = fit(kernel, self.target)
        by_rows, (outer, inner) = operands(kernel)[2].row_major, problem.batch
        lines = problem.d.as_rows(by_rows)
        shape = schedule.sums, lines.rows, lines.columns, (slices * outer, inner)
        planes = [self.scratch(*shape) for _ in range(schedule.planes)]
        planes = [plane.as_rows(by_rows) for plane in planes]
        partial = planes[0].joined(planes[1]) if planes[1:] else planes[0]
        # A pair's sums leave as two results.
        bare = bare_kernel(kernel, schedule)
        d, *others = planes if bare.pair else [partial]
        results = tuple(zip(result_names(expression_of(bare)), others, strict=True))
        first_half = Problem(problem.batch, problem.a, problem.b, None, None, d, (), results)
        schedule = fit(with_alignment(bare, [first_half]), self.target)
        (launch,) = self._products([first_half], schedule, slices)
        one = pack_scalar(schedule.compute, Scalar(value=1))
        self.add_launch(launch.given(alpha=one), 0, launch.values["end_work"])
        seen = _as_seen(problem, schedule)._replace(a=partial.as_rows(not schedule.swapped))
        self.add_reduction(seen, kernel, slices)

    def add_reduction(self, seen: Problem, kernel: Kernel, slices: int) -> None:
        """Its A has each slice's sums, in the layout of the kernel's result."""
        seen = seen._replace(a=seen.a._replace(patches=None))
        schedule = fit(kernel, self.target)
        by_rows, length = (
            schedule.result.row_major,
            VECTOR_BYTES // schedule.instruction.accumulator.size,
        )
        line = seen.d.as_rows(by_rows).columns
        is_even = line % length == 0 and type(line) is not AtMost and seen.d.groups == (1, 1)
        run = Run(length if is_even and not self.is_general else 1, by_rows)
        program = lower_reduction(schedule, run, self._accesses(schedule, [seen], run))
        tile = (1, run.length) if by_rows else (run.length, 1)
        launch = Launch(program, product_values(seen, tile, slices))
        if not slices:  # With no k there is no product, whatever alpha is.
            launch = launch.given(alpha=pack_scalar(schedule.compute, Scalar()))
        self.add_launch(
            launch, 0, ceil_div(seen.batches * seen.m * seen.n, HELPER_THREADS * run.length)
        )

    def _with_mappable_operands(self, problem: Problem, schedule: Schedule) -> Problem:
        if not problem.fits_tensor_maps:
            raise UnsupportedError(
                f"the specialised pipeline takes sizes up to {MAX_MAPPED_EXTENT:,}; "
                f"got {problem.m}x{problem.n}x{problem.k}"
            )
        if problem.a.patches and not suits_im2col(problem.a):
            raise UnsupportedError("this convolution is beyond the limits of TMA's im2col mode")
        seen, splits = _as_seen(problem, schedule), schedule.three_passes
        a, b = (
            mappable(self, matrix.as_rows(by_rows), problem.batch, splits).as_rows(by_rows)
            for matrix, by_rows in ((seen.a, schedule.a.row_major), (seen.b, schedule.b.row_major))
        )
        return _as_seen(seen._replace(a=a, b=b), schedule)


def _tiles(launch: Launch) -> int:
    """How many blocks' tiles one slice has."""
    return int(launch.values["end_work"] // launch.values["slices"] * launch.program.cluster_blocks)


def _own_sides(problem: Problem) -> tuple[int, int]:
    """Where one is cut, that of a usual group."""
    if problem.cut == "n":
        return problem.m, problem.transposed().size.m
    return problem.size.m, problem.n


def _as_seen(problem: Problem, schedule: Schedule) -> Problem:
    return problem.transposed() if schedule.swapped else problem


def bare_kernel(kernel: Kernel, schedule: Schedule) -> Kernel:
    """The kernel that writes its sums as they are, laid out like the result."""
    sums, (a, b, _) = schedule.sums, kernel.alignment or (VECTOR_BYTES,) * 3
    unset = "activation", "addend_type", "bias_type", "epilogue", "input_types", "result_types"
    bare = changed(
        kernel,
        c=str(Operand(sums, operands(kernel)[2].row_major)),
        accumulator=sums.name,
        scaled=False,
        alignment=(a, b, VECTOR_BYTES),
        **dict.fromkeys(unset),
    )
    # Wider results can need more shared memory on their way out.
    return next(iter(deepest(bare, bare.stages, schedule.target)), bare)
