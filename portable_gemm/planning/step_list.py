"""Collects the steps of one call, and shares its scratch memory out among them."""

import math

from portable_gemm.description.elements import ElementType
from portable_gemm.description.schedule import LINE_BYTES
from portable_gemm.description.values import round_up
from portable_gemm.planning.launch import Area, Launch, Step, Steps
from portable_gemm.planning.occupancy import resident_blocks
from portable_gemm.planning.problem import SCRATCH, SECTOR_BYTES, Matrix
from portable_gemm.runtime.selection import Location


class StepList:
    def __init__(self, location: Location) -> None:
        self.location, self.target = location, location.target
        self.device = location.runtime.device
        self.steps: list[Step] = []
        self.scratch_used = 0
        self.scratch_bytes = 0

    def finished(self) -> Steps:
        return Steps(self.steps, self.scratch_bytes)

    def scratch(
        self, element: ElementType, rows: int, columns: int, batch: tuple[int, ...]
    ) -> Matrix:
        # Long rows start on cache lines, so that a tile's row never straddles two.
        row_bytes = columns * element.size
        pitch = round_up(row_bytes, LINE_BYTES if row_bytes > 4 * LINE_BYTES else SECTOR_BYTES)
        outer, inner = batch
        strides = (inner * rows * pitch * (outer > 1), rows * pitch * (inner > 1))
        offset, _ = self.area(math.prod(batch) * rows * pitch)
        return Matrix(element, SCRATCH, rows, columns, pitch, element.size, strides, offset)

    def area(self, size: int) -> Area:
        area = Area(round_up(self.scratch_used, LINE_BYTES), size)
        self.scratch_used = sum(area)
        self.scratch_bytes = max(self.scratch_bytes, self.scratch_used)
        return area

    def add_launch(self, launch: Launch, first: int, end: int) -> None:
        """Resident blocks share the work. Others take a piece each, in as many grids as need be."""
        cluster, most = launch.program.cluster_blocks, self.target.max_blocks
        if launch.schedule and launch.schedule.specialised:
            room = self.device.processors * resident_blocks(launch.schedule)
            blocks = min(end - first, max(1, room // cluster)) * cluster
            self.steps.append(launch.given(first_work=first, end_work=end)._replace(blocks=blocks))
            return
        for start in range(first, end, most):
            blocks = min(most, end - start)
            self.steps.append(launch.given(first_work=start)._replace(blocks=blocks))
