"""The depthwise convolution's kernels, the share that a thread takes, and their launches.

The forward one also takes groups of a few channels, which would leave a product's tiles empty.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from portable_gemm.description.elements import Operand
from portable_gemm.description.epilogue import PER_COLUMN
from portable_gemm.description.fitting import fit, unchecked_schedule
from portable_gemm.description.kernel import Kernel, changed
from portable_gemm.description.schedule import VECTOR_BYTES, Run, Schedule
from portable_gemm.description.target import Target
from portable_gemm.description.typing_rules import default_accumulator
from portable_gemm.description.values import ceil_div, round_up
from portable_gemm.lowering.arguments import Patches, Slide
from portable_gemm.lowering.epilogue import Accesses, usual_accesses
from portable_gemm.lowering.members import constants, types
from portable_gemm.lowering.source import Program, lower_helper
from portable_gemm.lowering.traits import stored_name
from portable_gemm.planning.alignment import epilogue_accesses
from portable_gemm.planning.arguments import product_values
from portable_gemm.planning.candidates import base_kernel
from portable_gemm.planning.launch import Launch
from portable_gemm.planning.options import Options
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.problem import Matrix, Problem

BLOCK_THREADS = 128  # A thread takes many registers, and a processor should hold several blocks.
BUSY_THREADS = 384  # On each processor. With fewer, it idles while they wait for their loads.
MAX_HELD_WORDS = 112  # Of sums and loaded values. Compilers take about half as many more.
GRADIENT_BLOCKS = 4  # For each processor. Each writes sums, which another kernel must add.
BUNDLES = 16  # So few sums have so many slices that one thread for each would take too long.
MOST_TASKS = 32  # In a block of the gradient's kernel.
MAX_SPAN = 63  # The kernel has a bit for each pixel that a step reads.
PIXEL_LIMITS = (1, 2, 4, 8, 16)  # A row is cut evenly into strips of at most so many.
FEW_PIXELS = 4  # The most where long strips do harm, or where the row's length must not count.
# The most inputs and outputs in a small group, by whether its product would be on matrix units.
SMALL_GROUP = {True: 8, False: 32}
# About how many instructions each takes, as the machine code has them. A step also has to wait.
THREAD_COST, PIXEL_COST, STEP_COST, LOAD_COST = 200, 12, 60, 4


class Strip(NamedTuple):
    """What a thread computes: a run of channels, for neighbouring pixels in a row of the result."""

    run: int = 1
    pixels: int = 1
    taps: int = 1  # That one step takes. They divide the filter's width.
    stride: int = 1
    dilation: int = 1
    # If the run lies within one group: how many of that group's input channels a step takes.
    # With 0, each of its outputs has an input channel of its own.
    channels: int = 1

    @property
    def span(self) -> int:
        """From the first pixel that a step reads to the last."""
        return (self.pixels - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def reads(self) -> int:
        """How many of those pixels lie under a tap."""
        pairs = itertools.product(range(self.pixels), range(self.taps))
        return len({pixel * self.stride + tap * self.dilation for pixel, tap in pairs})

    @property
    def input_run(self) -> int:
        return self.channels or self.run

    @property
    def weight_rows(self) -> int:
        """That one step reads."""
        return self.taps * max(1, self.channels)


def is_small_group(channels: int, outputs: int, kernel: Kernel, target: Target) -> bool:
    """Only the kernel's types count."""
    has_matrix_units = unchecked_schedule(kernel, target).instruction.op_class != "simt"
    return max(channels, outputs) <= SMALL_GROUP[has_matrix_units]


def add_depthwise(planner: Planner, problem: Problem, kernel: Kernel) -> None:
    """Only the kernel's types and epilogue count."""
    schedule = fit(with_any_tile(kernel), planner.target)
    strip = Strip() if planner.is_general else choose_strip(problem, schedule)
    slides = _patches(problem).slides
    width = slides[-1].outputs
    accesses = epilogue_accesses(schedule, [problem], Run(strip.run, along_row=True))
    values = product_values(problem, (1, strip.run))
    values["tiles_m"] = problem.m // width * ceil_div(width, strip.pixels)
    threads = values["end_work"] = problem.batches * values["tiles_m"] * values["tiles_n"]
    launch = Launch(lower_depthwise(schedule, strip, accesses, len(slides)), values)
    planner.add_launch(launch, 0, ceil_div(threads, launch.program.threads))


def with_any_tile(kernel: Kernel) -> Kernel:
    """For one that has no main loop. This tile fits every target."""
    return changed(kernel, threadblock=(32, 32, 32), warp=(32, 32, 32))


def add_depthwise_gradient(planner: Planner, a: Matrix, b: Matrix) -> tuple[Matrix, int]:
    """Gives the sums, with a row for each tap, and how many slices they are in.

    Both operands must have their channels in whole vectors.
    """
    assert a.patches
    sums_type, slides, taps = default_accumulator(a.type), a.patches.slides, a.columns
    base = base_kernel([Operand(x, True) for x in (a.type, b.type, sums_type)], Options())
    schedule = fit(with_any_tile(base), planner.target)
    strip, width = _gradient_strip(a.patches, schedule), slides[-1].outputs
    strips = b.rows // width * ceil_div(width, strip.pixels)
    tasks = taps // strip.taps * b.columns // strip.run
    blocks = ceil_div(tasks, MOST_TASKS)
    in_block = ceil_div(tasks, blocks)
    wanted = max(1, GRADIENT_BLOCKS * planner.target.processors // blocks)
    in_slice = max(ceil_div(strips, wanted), 4 * BLOCK_THREADS // in_block)
    slices = max(1, ceil_div(strips, in_slice))
    bundles = BUNDLES if slices > 2 * BUNDLES else 1
    slices = round_up(slices, bundles)  # A slice with no strips gives zeros.
    sums = planner.scratch(sums_type, taps, b.columns, (slices, 1))
    problem = Problem((1, 1), a, b, None, None, sums)
    accesses = epilogue_accesses(schedule, [problem], Run(strip.run, along_row=True))
    program = lower_depthwise(schedule, strip, accesses, len(slides), is_gradient=True)
    launch = Launch(program, product_values(problem, (1, 1), slices))
    launch = launch.given(k=strips, slice_k=in_slice, tiles_m=blocks, tiles_n=in_block)
    planner.add_launch(launch, 0, blocks * slices)
    if bundles == 1:
        return sums, slices
    fewer = planner.scratch(sums_type, taps, b.columns, (bundles, 1))
    adding = Problem((bundles, 1), sums, sums, None, None, fewer)
    planner.add_reduction(adding, schedule.kernel, slices // bundles)
    return fewer, bundles


def _gradient_strip(patches: Patches, schedule: Schedule) -> Strip:
    """Of those that fit in registers, the one that takes the fewest instructions."""
    size, x = schedule.a.type.size, patches.slides[-1]
    width = x.outputs if patches.slides[-2].size > 1 else FEW_PIXELS
    runs = _halvings(VECTOR_BYTES // size, size)[:2] if patches.channels == 1 else [1]
    shares = [_share(run) for run in runs]

    def fits(strip: Strip) -> bool:
        loaded = (strip.reads + strip.pixels) * ceil_div(strip.run * size, 4)
        sums = strip.taps * strip.run * schedule.instruction.accumulator.size // 4
        return sums + loaded + strip.span * strip.run // 2 <= MAX_HELD_WORDS

    def cost(strip: Strip) -> float:
        loads = strip.reads + strip.pixels
        step = 2 * STEP_COST + loads * (LOAD_COST + strip.run) + math.prod(strip[:3])
        return ceil_div(width, strip.pixels) * step / (strip.run * strip.taps)

    strips = _strips(x, shares, _lengths(width, PIXEL_LIMITS))
    return min(filter(fits, strips), key=cost, default=shares[-1])


def _lengths(width: int, limits: Sequence[int]) -> list[int]:
    return sorted({ceil_div(width, ceil_div(width, limit)) for limit in limits})


def choose_strip(problem: Problem, schedule: Schedule) -> Strip:
    """Of those that fit in registers, the one that takes the fewest instructions.

    Pixels past the end of a row count, and so do the threads that are lacking to fill the card.

    `warm` tries only some numbers of images, or some lengths of an image of one row, and must meet
    every kernel that the others need. So the number counts only by its power of two, and for an
    image of one row no size counts.
    """
    *_, y, x = _patches(problem).slides
    images = problem.batches * problem.m // (y.outputs * x.outputs)
    rows = y.outputs << images.bit_length() >> 1
    width, busy = x.outputs, BUSY_THREADS * schedule.target.processors
    if y.size == 1:
        rows, width, busy = 1, FEW_PIXELS, 0

    def cost(strip: Strip) -> int:
        threads = rows * ceil_div(width, strip.pixels) * problem.n // strip.run
        return max(threads, busy) * _instructions(strip, problem.k, schedule.planes)

    # Where threads follow each other along a row, longer strips would scatter their accesses.
    limits = [n for n in PIXEL_LIMITS if schedule.result.row_major or n <= FEW_PIXELS]
    shares = _shares(problem)
    strips = _strips(x, shares, _lengths(width, limits))
    fitting = (each for each in strips if _held_words(each, problem, schedule) <= MAX_HELD_WORDS)
    return min(fitting, key=cost, default=shares[-1])


def _patches(problem: Problem) -> Patches:
    assert problem.a.patches
    return problem.a.patches


def _shares(problem: Problem) -> list[Strip]:
    """The runs of outputs and of inputs that the layouts allow, longest first."""
    a, patches, size = problem.a, _patches(problem), problem.a.type.size
    aligned = max(1, math.gcd(a.row_start_alignment, *patches.strides) // size)
    aligned = aligned if a.column_stride == size else 1
    outputs, depth = patches.channels, problem.k // max(1, patches.taps)
    if outputs == 1 and depth <= 1:
        return [_share(run) for run in _halvings(min(aligned, problem.d.run_length), size)]
    runs = _halvings(math.gcd(outputs, VECTOR_BYTES // size), size)
    steps = _halvings(math.gcd(depth, aligned), size)
    return [Strip(run, channels=channels) for run in runs for channels in steps]


def _share(run: int) -> Strip:
    """For groups of one input channel. A single output lies within its group."""
    return Strip(run, channels=int(run == 1))


def _halvings(longest: int, element_bytes: int) -> list[int]:
    """An access of less than a word is the last resort."""
    shorter = (longest >> halvings for halvings in range(1, VECTOR_BYTES.bit_length()))
    return [longest, *(run for run in shorter if run * element_bytes >= 4)]


def _strips(x: Slide, shares: list[Strip], lengths: list[int]) -> Iterator[Strip]:
    divisors = [taps for taps in range(1, MAX_SPAN + 1) if x.taps % taps == 0]
    for share, pixels, taps in itertools.product(shares, lengths, divisors):
        # A distance that the kernel never goes must not set it apart from another.
        stride, dilation = x.stride if pixels > 1 else 1, x.dilation if taps > 1 else 1
        strip = Strip(share.run, pixels, taps, stride, dilation, share.channels)
        if strip.span <= MAX_SPAN:
            yield strip


def _held_words(strip: Strip, problem: Problem, schedule: Schedule) -> int:
    """The sums, and either what a step loads or what the epilogue holds for each of them."""

    def words(element_bytes: int, run: int = strip.run) -> int:
        return ceil_div(run * element_bytes, 4)

    sums = strip.pixels * schedule.planes * words(schedule.instruction.accumulator.size)
    step = strip.reads * words(problem.a.type.size, strip.input_run)
    step += strip.weight_rows * schedule.planes * words(problem.b.type.size)
    ends = [x for name, x in problem.ends.items() if name not in PER_COLUMN]
    return sums + max(step, strip.pixels * sum(words(x.type.size) for x in ends))


def _instructions(strip: Strip, k: int, planes: int) -> int:
    """Of one thread. Each value that it loads is converted once."""
    inputs = strip.reads * (LOAD_COST + strip.input_run)
    weights = strip.weight_rows * planes * (LOAD_COST + strip.run * (1 + strip.pixels))
    steps = k // strip.weight_rows * (STEP_COST + inputs + weights)
    return THREAD_COST + strip.pixels * (PIXEL_COST + 3 * strip.run) + steps


@functools.lru_cache(maxsize=256)
def lower_depthwise(
    schedule: Schedule,
    strip: Strip,
    accesses: Accesses = (),
    axes: int = 2,
    is_gradient: bool = False,
) -> Program:
    """With this schedule's types and epilogue."""
    weight = stored_name(schedule.b.type, schedule.kernel.pair)
    sums = schedule.instruction.accumulator
    program = lower_helper(
        schedule,
        accesses or usual_accesses(schedule, Run(strip.run, along_row=True)),
        ["strips", "depthwise_gradient" if is_gradient else "depthwise"],
        "a depthwise filter's gradient" if is_gradient else "a depthwise convolution",
        types(Element=schedule.a.type, Weight=weight, Sum=sums),
        constants(RUN=strip.run, PIXELS=strip.pixels, CHANNELS=max(1, strip.channels)),
        constants(IN_ONE_GROUP=strip.channels > 0),
        constants(TAPS=strip.taps, STRIDE=strip.stride, DILATION=strip.dilation),
        constants(RESULT_ROW_MAJOR=schedule.result.row_major),
        axes=axes,
        threads=BLOCK_THREADS,
    )
    return replace(program, shared_bytes=is_gradient * BLOCK_THREADS * strip.run * sums.size)
