"""A kernel on a target: its instruction, and all the sizes that follow."""

import functools
from dataclasses import dataclass
from math import gcd, prod
from typing import NamedTuple

from portable_gemm.description.codings import STEP, Coding
from portable_gemm.description.elements import TF32, ElementType, Operand
from portable_gemm.description.formats import Format, format_of
from portable_gemm.description.instruction import WARPGROUP_THREADS, Instruction
from portable_gemm.description.kernel import (
    Kernel,
    accumulator_type,
    codings,
    compute_type,
    operand_type,
    operands,
)
from portable_gemm.description.lanes import Bit, LaneLayout, bits
from portable_gemm.description.target import Target
from portable_gemm.description.values import power_of_two_factor

VECTOR_BYTES = 16  # The widest access that one lane can make.
HALF_VECTOR_BYTES = 8  # What a pixel of a stem's image takes.
LINE_BYTES = 128  # One pass over the shared-memory banks, and the span of a swizzle.

# The specialised pipeline's epilogue: each warp stores its rows through two buffers, in turn.
STORE_ROWS = 16
STORE_BUFFERS = 2
BARRIER_BYTES = 8
TABLE_BYTES = 64  # For a decoder that looks its codes up.


class Run(NamedTuple):
    """The neighbours that a thread takes through the epilogue together."""

    length: int
    along_row: bool


@dataclass(frozen=True)
class Schedule:
    """`kernel` is as the device sees it, so its operands are already swapped if that was asked."""

    kernel: Kernel
    target: Target
    instruction: Instruction
    swapped: bool = False

    def __hash__(self) -> int:
        return hash(self.kernel)  # An instruction's layouts are slow to hash.

    @property
    def a(self) -> Operand:
        return operands(self.kernel)[0]

    @property
    def b(self) -> Operand:
        return operands(self.kernel)[1]

    @property
    def result(self) -> Operand:
        return operands(self.kernel)[2]

    @functools.cached_property
    def compute(self) -> ElementType:
        return compute_type(self.kernel)

    @property
    def planar(self) -> bool:
        return self.kernel.kind == "planar"

    @property
    def members(self) -> tuple[int, int]:
        """How many matrices A and B each are."""
        return (1 + self.kernel.pair, 1) if self.swapped else (1, 1 + self.kernel.pair)

    @property
    def planes(self) -> int:
        """How many sums each element of the result has."""
        return 1 + (self.planar or self.kernel.pair)

    @property
    def sums(self) -> ElementType:
        return accumulator_type(self.kernel)

    @property
    def total_bytes(self) -> int:
        return self.planes * self.instruction.accumulator.size

    @functools.cached_property
    def codings(self) -> tuple[Coding | None, Coding | None]:
        return codings(self.kernel)

    @functools.cached_property
    def streamed(self) -> int | None:
        """The operand, 0 or 1, whose codes go from global memory straight to registers."""
        is_b = int(not self.swapped)
        is_staged = self.specialised and self.element.bits == 8
        return is_b if self.codings[is_b] and not is_staged else None

    @property
    def streamed_layout(self) -> LaneLayout:
        if layout := self.instruction.b if self.streamed else self.instruction.a:
            return layout
        # wgmma takes A from registers just as it leaves the sums of two tiles there.
        sums = self.instruction.c
        lane, element = (
            tuple(Bit(bit.axis.replace("n", "k"), bit.place) for bit in each if bit)
            for each in (sums.lane, sums.element)
        )
        return LaneLayout(lane, (*element, Bit("k", 3)))

    @property
    def group(self) -> int:
        """How much of k is summed before it is scaled, or 0 if all of it is."""
        is_in_steps = self.specialised or self.instruction.is_fp8
        return gcd(STEP * is_in_steps, *(each.group for each in self.codings if each))

    @functools.cached_property
    def tile(self) -> tuple[int, int, int]:
        """The block's tile, with k in units of storage, as device code counts it."""
        m, n, k = self.kernel.threadblock
        return m, n, k // self.element.per_unit

    @property
    def warp(self) -> tuple[int, int, int]:
        m, n, k = self.kernel.warp
        return m, n, k // self.element.per_unit

    @property
    def element(self) -> ElementType:
        return operand_type(self.kernel)

    def format(self, operand: Operand) -> Format | None:
        return format_of(operand.type, self.element, self.kernel.precision)

    def shared_type(self, operand: Operand) -> ElementType:
        return x.decoded if (x := self.format(operand)) else operand.type.stored

    @functools.cached_property
    def specialised(self) -> bool:
        return self.kernel.pipeline == "specialised"

    @property
    def instruction_n(self) -> int:
        """In the specialised pipeline, one instruction spans a consumer's columns."""
        return self.kernel.warp[1] * self.members[1]

    @property
    def instruction_name(self) -> str:
        name = self.instruction.name.replace("{n}", str(self.instruction_n))
        layouts = ".".join("row" if x.row_major else "col" for x in (self.a, self.b))
        return name.replace("row.col", layouts) if self.instruction.is_opaque else name

    @property
    def warps(self) -> tuple[int, ...]:
        """How many warps (in the specialised pipeline, consumers) lie along m, n and k."""
        return tuple(b // w for b, w in zip(self.kernel.threadblock, self.kernel.warp, strict=True))

    @property
    def consumers(self) -> int:
        return 2 if self.kernel.ping_pong else prod(self.warps)

    @property
    def three_passes(self) -> bool:
        """Whether each operand is split into a high and a low tf32, for three products."""
        return self.kernel.precision == "tf32x3" and self.instruction.a_type is TF32

    @property
    def threads(self) -> int:
        if self.specialised:
            return (self.consumers + 1) * WARPGROUP_THREADS  # One more for the producer.
        return prod(self.warps) * self.target.wave_size

    @property
    def sums_per_lane(self) -> int:
        """Of one product, or both of a pair."""
        return prod((*self.kernel.warp[:2], *self.members)) >> len(self.instruction.c.lane)

    @property
    def alignment(self) -> tuple[int, ...]:
        """Elements in one access to A, B and the result."""
        widest = [VECTOR_BYTES // operand.type.size for operand in operands(self.kernel)]
        widest = [
            min(w, x.interleave if x.interleave > 1 else w)
            for w, x in zip(widest, operands(self.kernel), strict=True)
        ]
        # One store must not reach into the next warp's tile.
        widest[2] = min(widest[2], power_of_two_factor(self.kernel.warp[self.result.row_major]))
        return tuple(map(min, widest, self.kernel.alignment or widest))

    @property
    def run(self) -> Run:
        if self.stages_columns:
            return Run(min(self.alignment[2], STORE_ROWS // 2), False)
        if self.specialised:
            return Run(2, True)
        return Run(self.direct_run or self.alignment[2], self.result.row_major)

    @property
    def has_lean_ending(self) -> bool:
        """Whether a lane can take many sums at once. A user's epilogue may need the registers."""
        is_simple = not (self.kernel.epilogue or self.kernel.pair or self.result.interleave > 1)
        return self.is_lean and is_simple

    @functools.cached_property
    def direct_run(self) -> int:
        """The run that device/tiles/direct_store.h can store, or 0 if it does not suit."""
        sums, (_, n, _) = self.instruction.c, self.instruction.shape
        suits = (
            self.has_lean_ending
            and not any(self.codings)
            and (sums.element, sums.lane[:2]) == ((Bit("n", 0), Bit("m", 3)), bits("n", 2, 8))
            and self.warps[2] == 1
            and self.result.row_major
            and not self.b.row_major
        )
        length = min(self.alignment[2], 2 * power_of_two_factor(self.warp[1]) // n)
        return length if suits and length >= 4 else 0

    @functools.cached_property
    def stages_result(self) -> bool:
        """Whether the specialised pipeline's result goes through shared memory, in lines."""
        size = self.result.type.size
        lines, rest = divmod(self.warp[1] * size, LINE_BYTES)
        has_room = self._barrier_offset(True) + self._barrier_bytes <= self.target.shared_memory
        suits = size in (2, 4) and lines > 0 and (has_room or not rest)
        return self.specialised and self.result.row_major and suits

    @property
    def stages_columns(self) -> bool:
        """Likewise for a column-major one. Weights that wgmma takes from registers must be A."""
        return self.specialised and any(self.codings) and not self.result.row_major

    @functools.cached_property
    def stores_by_tensor_map(self) -> bool:
        return self.stages_result and self.alignment[2] * self.result.type.size == VECTOR_BYTES

    def tile_bytes(self, is_b: int) -> int:
        """Of one member of A or B, in shared memory."""
        if self.streamed == is_b:
            return 0
        operand, mn = (self.a, self.b)[is_b], self.tile[is_b]
        k = self.kernel.threadblock[2] * self.groups_along_k(is_b)
        rows = mn if operand.row_major != bool(is_b) else k
        return mn * k * self.shared_type(operand).bits // 8 + rows * self.row_padding

    @property
    def row_padding(self) -> int:
        """In bytes. wmma's loads allow no swizzle, and need rows aligned to a lane's fragment."""
        layout, element = self.instruction.a, self.instruction.a_type
        if not (layout and self.instruction.is_opaque):
            return 0
        return max(VECTOR_BYTES, layout.elements * element.bits // 8)

    def groups_along_k(self, is_b: int) -> int:
        """A's tile has each group's k in turn. In B's, the groups follow each other along n."""
        return 1 if is_b else self.kernel.groups

    @property
    def stage_bytes(self) -> int:
        return sum(count * self.tile_bytes(is_b) for is_b, count in enumerate(self.members))

    @property
    def partial_bytes(self) -> int:
        """The sums of one tile and one slice, where split-K adds them within the kernel."""
        return prod(self.tile[:2]) * self.warps[2] * self.total_bytes

    @property
    def teams(self) -> int:
        """Groups of threads in a block that each count a tile's arriving slices for themselves."""
        warps = prod(self.warps) * WARPGROUP_THREADS // self.target.wave_size
        return warps if self.specialised else 1

    @property
    def copies_asynchronously(self) -> bool:
        """Whether the warp loop's aligned operands reach shared memory without registers."""
        is_decoded = self.format(self.a) or self.format(self.b)
        return "async_copy" in self.target.features and self.kernel.stages > 1 and not is_decoded

    @property
    def is_lean(self) -> bool:
        """Whether its operands take so few registers that it can afford to work ahead."""
        operands = zip(self.alignment, (self.a, self.b), strict=False)
        least = least_lean_access(self.kernel)
        return (
            self.instruction.op_class != "simt"
            and self.kernel.kind != "planar"
            and self.element.size == 2
            and all(count * operand.type.size >= least for count, operand in operands)
        )

    @property
    def is_bulky(self) -> bool:
        """Where lanes repeat each other's operands, there are registers for only one set."""
        layout = self.instruction.a
        return bool(self.is_lean and layout and layout.elements * self.element.size > VECTOR_BYTES)

    @property
    def staging_shape(self) -> tuple[int, int]:
        """(lines, bytes from line to line) of the sums that one warp stages for the epilogue.

        A line runs along the result's contiguous axis; a vector's padding spreads the banks.
        """
        along = int(self.result.row_major)
        line_bytes = self.kernel.warp[along] * self.total_bytes
        padding = VECTOR_BYTES << self.instruction.is_opaque  # wmma aligns rows to 32 bytes.
        return self.instruction.shape[1 - along], line_bytes + padding

    @property
    def barrier_offset(self) -> int:
        """In the specialised pipeline's shared memory, after the stages and the buffers."""
        return self._barrier_offset(self.stages_result or self.stages_columns)

    def _barrier_offset(self, with_buffers: bool) -> int:
        warps = with_buffers * self.consumers * WARPGROUP_THREADS // self.target.wave_size
        buffers = warps * STORE_BUFFERS * STORE_ROWS * LINE_BYTES
        return self.kernel.stages * self.stage_bytes + buffers

    @property
    def _barrier_bytes(self) -> int:
        turns = self.consumers if any(self.codings) else 2
        return (2 * self.kernel.stages + turns) * BARRIER_BYTES

    @functools.cached_property
    def table_offsets(self) -> tuple[int, int, int]:
        """In the warp loop's shared memory: where A's and B's decoders keep what they need for
        each row, and where that ends. It lies after the stages, which the epilogue reuses."""
        stages = self.kernel.stages * self.stage_bytes
        start = max(stages, prod(self.warps) * prod(self.staging_shape))
        a, b = (
            x.row_bytes * rows * members if (x := self.format(operand)) else 0
            for operand, rows, members in zip(
                (self.a, self.b), self.tile, self.members, strict=False
            )
        )
        return start, start + a, start + a + b

    @property
    def shared_bytes(self) -> int:
        if self.specialised:
            return self.barrier_offset + self._barrier_bytes
        start, _, end = self.table_offsets
        if any(each and each.codes.is_table for each in self.codings):
            return start + TABLE_BYTES
        return end + VECTOR_BYTES * (end > start)  # Decoders' tables end in a flag.


def least_lean_access(kernel: Kernel) -> int:
    """In bytes. Narrower accesses to an operand take too many registers for large tiles."""
    return HALF_VECTOR_BYTES if kernel.kind == "convolution" else VECTOR_BYTES
