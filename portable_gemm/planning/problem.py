"""A batch of matrix products as strides and sizes, with no arrays and no addresses."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from portable_gemm.arrays.views import View
from portable_gemm.description.codings import Coding
from portable_gemm.description.elements import ElementType, Operand
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.values import ceil_div, round_up
from portable_gemm.lowering.arguments import Patches, Spacing
from portable_gemm.planning.cost import Size

MAX_MAPPED_EXTENT = 2**31 - 1024  # A tile's coordinates, past the edge too, must fit in an s32.
MAX_MAPPED_STRIDE = 2**40 - 1
SECTOR_BYTES = 32
A, B, C, BIAS, OUT, FIRST_EXTRA = range(6)  # A call's first slots.
ALPHA, BETA, SCRATCH = -3, -2, -1  # A binding's last slots. The others are a call's arrays.


class AtMost(int):
    """A number of rows that a plan is made for. Each use of the plan says how many there are.

    Arithmetic on it gives a plain number, so compute only what may be too large, as a count of
    tiles or a size of scratch memory may.
    """


def planned_alike(rows: int) -> range:
    """The numbers of rows that share a plan with this one."""
    step = 8 if rows <= 16 else 16 if rows <= 512 else 64
    most = round_up(rows, step)
    return range(max(2, most - step + 1), most + 1) if rows > 1 else range(rows, rows + 1)


class Plane(NamedTuple):
    """Where a matrix's imaginary plane is, or the second of a pair. It has the same strides."""

    slot: int
    offset: int = 0  # Beyond the matrix's own.
    misalignment: int = 0


class Coded(NamedTuple):
    """What a matrix of codes stands for. Transposing the problem changes none of it."""

    coding: Coding
    length: int  # Of a row as it is stored, in codes.
    is_along_k: bool = True  # Whether those rows are.
    fits_f16: bool = True
    parts: tuple[tuple[str, "Matrix"], ...] = ()  # Its scales and so on, by name.

    def changed(self, change: Callable[["Matrix"], "Matrix"]) -> "Coded":
        return self._replace(parts=tuple((name, change(x)) for name, x in self.parts))


class Matrix(NamedTuple):
    """A batch of matrices, `offset` bytes from a slot's address. Strides are in bytes.

    The stride of an axis of one element is 0.
    """

    type: ElementType
    slot: int
    rows: int
    columns: int
    row_stride: int
    column_stride: int
    batch_strides: tuple[int, ...] = ()
    offset: int = 0
    misalignment: int = 0  # The slot's address modulo 16.
    groups: tuple[int, int] = (1, 1)  # As for a View.
    second: Plane | None = None
    patches: Patches | None = None  # If its rows are patches of images; then row_stride is unused.
    spacing: Spacing | None = None  # If it is only some of the rows that row_stride leads through.
    coded: Coded | None = None

    def transposed(self) -> "Matrix":
        element, slot, rows, columns, down, along, batch, offset, low = self[:9]
        shape, (groups, plane, patches, spacing, coded) = (columns, rows, along, down), self[9:]
        spacing = spacing and spacing._replace(is_transposed=not spacing.is_transposed)
        return Matrix(
            element, slot, *shape, batch, offset, low, groups[::-1], plane, patches, spacing, coded
        )

    def with_parts(self, change: Callable[["Matrix"], "Matrix"]) -> "Matrix":
        """Changed, along with all that goes with its codes."""
        return (
            change(self)._replace(coded=self.coded.changed(change)) if self.coded else change(self)
        )

    @property
    def parts(self) -> list["Matrix"]:
        return [matrix for _, matrix in self.coded.parts] if self.coded else []

    def as_rows(self, row_major: bool) -> "Matrix":
        """Transposed if need be, so that what this layout holds contiguously is a row."""
        return self if row_major else self.transposed()

    def joined(self, second: "Matrix") -> "Matrix":
        plane = Plane(second.slot, second.offset - self.offset, second.misalignment)
        if not (self.coded and second.coded):
            return self._replace(second=plane)
        pairs = zip(self.coded.parts, second.parts, strict=True)
        parts = tuple((name, x.joined(y)) for (name, x), y in pairs)
        fits_f16 = self.coded.fits_f16 and second.coded.fits_f16
        return self._replace(
            second=plane, coded=self.coded._replace(parts=parts, fits_f16=fits_f16)
        )

    def planes(self) -> list["Matrix"]:
        if not self.second:
            return [self]
        return [self.with_parts(lambda x: x._replace(second=None)), self.with_parts(_second_plane)]

    @property
    def has_dense_rows(self) -> bool:
        if self.groups != (1, 1):
            return self.groups[1] > 1
        if self.spacing and self.spacing.is_transposed:
            return False
        return self.columns <= 1 or self.column_stride == self.type.size

    def operand(self, row_major_if_either: bool) -> Operand:
        """Its type, and the layout that is nearest to its strides."""
        if self.groups != (1, 1):
            return Operand(self.type, self.has_dense_rows, max(self.groups))
        steps = [abs(stride) or math.inf for stride in (self.column_stride, self.row_stride)]
        either = steps[0] == steps[1] or (
            1 in (self.rows, self.columns) and min(steps) != self.type.size
        )
        return Operand(self.type, row_major_if_either if either else steps[0] < steps[1])

    @property
    def row_start_alignment(self) -> int:
        """The power of two, up to 16, that divides the address of every row."""
        starts = [self.misalignment + self.offset, self.row_stride, *self.batch_strides]
        if self.second:
            starts.append(self.second.misalignment + self.second.offset + self.offset)
        if (group := self.groups[1]) > 1:
            starts += [group * self.type.size, group * self.column_stride]
        return math.gcd(VECTOR_BYTES, *starts)

    @property
    def run_length(self) -> int:
        """How many elements of a row one aligned access may take."""
        if not self.has_dense_rows:
            return 1
        whole = math.gcd(self.row_start_alignment, self.columns * self.type.size)
        if self.patches:  # A run must stay within one tap.
            whole = math.gcd(whole, self.patches.channels * self.type.size, *self.patches.strides)
        return max(1, whole // self.type.size)

    @property
    def suits_tensor_map(self) -> bool:
        steps = self.row_stride, *self.batch_strides
        return (
            self.has_dense_rows
            and self.groups == (1, 1)
            and not self.spacing
            and self.row_start_alignment == VECTOR_BYTES
            and (self.row_stride > 0 or self.rows == 1)
            and 0 <= min(steps) <= max(steps) <= MAX_MAPPED_STRIDE
        )

    def span(self, batch: tuple[int, ...]) -> tuple[int, int]:
        """The lowest offset from the slot's address that it touches, and one past the highest."""
        if self.patches:
            return self.offset + self.patches.span[0], self.offset + self.patches.span[1]
        strides = (*self.batch_strides, self.row_stride, self.column_stride)
        rows = self.spacing.spread(self.rows - 1) + 1 if self.spacing else self.rows
        low, high = View(self.type, (*batch, rows, self.columns), strides, 0, self.groups).span()
        return self.offset + low, self.offset + high


class Groups(NamedTuple):
    """The inner batch, where its entries share out one axis of the product between them."""

    ends: Matrix  # One row, which only the device reads.
    axis: str = "m"  # Or k. It is n in a problem that has been transposed.
    clears: bool = True  # Whether the rows past the last end must be zeros.

    def transposed(self) -> "Groups":
        return self._replace(axis={"m": "n", "n": "m", "k": "k"}[self.axis])

    def used(self, rows: int) -> int:
        """How many have any, if the rows fall to them at random."""
        count = max(1, self.ends.columns)
        return max(1, round(count * (1 - (1 - 1 / count) ** rows)))


class Problem(NamedTuple):
    """d = epilogue(alpha * a @ b + beta * c + bias). All but a and b have d's rows and columns."""

    batch: tuple[int, ...]
    a: Matrix
    b: Matrix
    c: Matrix | None
    bias: Matrix | None
    d: Matrix
    # The epilogue's others, by name. For a number there is its slot.
    inputs: tuple[tuple[str, Matrix | int], ...] = ()
    results: tuple[tuple[str, Matrix], ...] = ()
    groups: Groups | None = None

    @property
    def m(self) -> int:
        return self.d.rows

    @property
    def n(self) -> int:
        return self.d.columns

    @property
    def k(self) -> int:
        """In units of the wider operand's storage. A packed one beside it has fewer."""
        if self.a.coded and self.a.coded.is_along_k:
            return self.a.coded.length
        return self.b.rows if self.b.type.bits > self.a.type.bits else self.a.columns

    @property
    def batches(self) -> int:
        return math.prod(self.batch)

    @property
    def size(self) -> Size:
        a, b = (x.as_rows(x.operand(True).row_major) for x in (self.a, self.b))
        a_straddles, b_straddles = (
            x.suits_tensor_map and x.row_stride % SECTOR_BYTES > 0 for x in (a, b)
        )
        size = Size(int(self.m), self.n, self.k, self.batches, (a_straddles, b_straddles))
        if self.cut == "m":  # That of a usual group.
            assert self.groups
            used = self.groups.used(self.m)
            return size._replace(m=ceil_div(self.m, used), batches=used)
        return size._replace(k=ceil_div(self.k, max(1, self.batches))) if self.cut == "k" else size

    @property
    def cut(self) -> str:
        return self.groups.axis if self.groups else ""

    @property
    def ends(self) -> dict[str, Matrix]:
        """The matrices that the epilogue reads and writes."""
        named = ("c", self.c), ("bias", self.bias), *self.inputs, ("d", self.d), *self.results
        return {name: x for name, x in named if isinstance(x, Matrix)}

    @property
    def is_empty(self) -> bool:
        return 0 in (self.m, self.n, *self.batch)

    @property
    def fits_tensor_maps(self) -> bool:
        return self.k > 0 and max(self.m, self.n, self.k, self.batches) <= MAX_MAPPED_EXTENT

    def changed(self, batch: tuple[int, ...], change: Callable[[Matrix], Matrix]) -> "Problem":
        c, bias = self.c and change(self.c), self.bias and change(self.bias)
        further: list[Any] = [
            named and tuple((name, change(x) if type(x) is Matrix else x) for name, x in named)
            for named in (self.inputs, self.results)
        ]
        a, b, d = change(self.a), change(self.b), change(self.d)
        return Problem(batch, a, b, c, bias, d, further[0], further[1], self.groups)

    def transposed(self) -> "Problem":
        each = self.changed(self.batch, Matrix.transposed)
        return each._replace(a=each.b, b=each.a, groups=self.groups and self.groups.transposed())

    @property
    def may_round_rows(self) -> bool:
        """The strides of a batch follow its rows, as do those of a column-major matrix's copy."""
        a, d = self.a, self.d
        by_columns = a.row_stride == a.type.size or d.row_stride == d.type.size
        for matrix in (a, *self.ends.values()):
            by_columns |= 0 < abs(matrix.row_stride) < abs(matrix.column_stride)
        return self.m > 1 and not (
            self.batch or a.coded or by_columns or max(a.groups + d.groups) > 1
        )

    def with_rows(self, rows: int) -> "Problem":
        return self.changed(self.batch, lambda x: x if x is self.b else x._replace(rows=rows))

    def simplified(self) -> "Problem":
        """The same work with as few batch axes as the strides allow."""
        if self.a.patches or self.groups or not self.batch:
            return self
        problem = self
        for axis in reversed(range(len(self.batch))):
            problem = problem._without_axis(axis) or problem
        return problem._with_batch_in_rows() or problem

    def _without_axis(self, axis: int) -> "Problem | None":
        """Drops an axis of one, or merges the axis with the next."""
        batch = list(self.batch)
        extent = batch.pop(axis)
        if extent != 1:
            matrices = self.a, self.b, *self.a.parts, *self.b.parts, *self.ends.values()
            strides = [matrix.batch_strides for matrix in matrices]
            if axis == len(batch) or any(s[axis] != s[axis + 1] * batch[axis] for s in strides):
                return None
            batch[axis] *= extent
        return self.rebatched(tuple(batch), lambda matrix: _drop_axis(matrix, axis))

    def rebatched(self, batch: tuple[int, ...], change: Callable[[Matrix], Matrix]) -> "Problem":
        is_coded = self.a.coded or self.b.coded
        return self.changed(batch, (lambda x: x.with_parts(change)) if is_coded else change)

    def _with_batch_in_rows(self) -> "Problem | None":
        """Products that share B are one taller product, which fills its tiles better."""
        if not self.batch or self.b.batch_strides[-1]:
            return None
        if (coded := self.a.coded) and not (coded.is_along_k and coded.coding.block_rows == 1):
            return None
        stacked = [self.a, *self.a.parts, *self.ends.values()]
        if any(matrix.groups != (1, 1) for matrix in stacked):
            return None
        if self.m != 1 and any(x.batch_strides[-1] != x.row_stride * self.m for x in stacked):
            return None

        def stack(matrix: Matrix) -> Matrix:
            step = matrix.batch_strides[-1] if self.m == 1 else matrix.row_stride
            return _drop_axis(matrix, -1)._replace(rows=self.m * self.batch[-1], row_stride=step)

        b = self.b.with_parts(lambda matrix: _drop_axis(matrix, -1))
        return self.rebatched(self.batch[:-1], stack)._replace(b=b)

    def pieces(self) -> Iterator["Problem"]:
        """Problems with exactly two batch axes, as a kernel has, that together make up this one."""
        missing = 2 - len(self.batch)
        batch, zeros = (1,) * missing + self.batch, (0,) * missing
        if len(batch) == 2:
            yield self.rebatched(batch, lambda x: x._replace(batch_strides=zeros + x.batch_strides))
            return
        kept = sorted(sorted(range(len(batch)), key=batch.__getitem__)[-2:])
        ranges = [range(1 if axis in kept else extent) for axis, extent in enumerate(batch)]
        for index in itertools.product(*ranges):

            def piece(matrix: Matrix, index: tuple[int, ...] = index) -> Matrix:
                strides = matrix.batch_strides
                offset = matrix.offset + sum(i * s for i, s in zip(index, strides, strict=True))
                return matrix._replace(batch_strides=tuple(strides[a] for a in kept), offset=offset)

            yield self.rebatched(tuple(batch[axis] for axis in kept), piece)


def _second_plane(matrix: Matrix) -> Matrix:
    assert matrix.second
    slot, distance, low = matrix.second
    return matrix._replace(
        slot=slot, offset=matrix.offset + distance, misalignment=low, second=None
    )


def _drop_axis(matrix: Matrix, axis: int) -> Matrix:
    strides = list(matrix.batch_strides)
    del strides[axis]
    return matrix._replace(batch_strides=tuple(strides))
