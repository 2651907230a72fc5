"""The values that a product's kernels are launched with."""

from typing import Any, NamedTuple

from portable_gemm.description.elements import TF32
from portable_gemm.description.schedule import STORE_ROWS, VECTOR_BYTES, Schedule
from portable_gemm.description.signature import Hole
from portable_gemm.description.values import ceil_div
from portable_gemm.lowering.arguments import SCALAR, patch_fields, spacing_fields
from portable_gemm.planning.im2col import im2col_layout
from portable_gemm.planning.launch import TensorMaps, Use
from portable_gemm.planning.problem import ALPHA, BETA, SCRATCH, Problem
from portable_gemm.runtime.interface import TensorLayout


def product_values(problem: Problem, tile: tuple[int, int], slices: int = 1) -> dict[str, Any]:
    """`problem` is as the device sees it, with two batch axes. A piece of work is one `tile`."""
    outer, inner = problem.batch
    tiles_m, tiles_n = ceil_div(problem.m, tile[0]), ceil_div(problem.n, tile[1])
    values: dict[str, Any] = {"m": problem.m, "n": problem.n, "k": problem.k, "slices": slices}
    values |= {"outer_batches": outer, "inner_batches": inner, "tiles_m": tiles_m}
    values |= {"tiles_n": tiles_n, "end_work": tiles_m * tiles_n * outer * inner * slices}
    results = "d", *dict(problem.results)
    operands = {"a": problem.a, "b": problem.b}
    parts = {f"{x}_{y}": z for x, own in operands.items() if own.coded for y, z in own.coded.parts}
    for name, matrix in (operands | parts | problem.ends).items():
        # Under parallel split-K, each slice's partial sums have outer batches of their own.
        batch = outer * (max(1, slices) if matrix.slot == SCRATCH else 1), inner
        values[name] = Use(matrix, batch, name in results)
    for name, slot in (("alpha", ALPHA), *[("beta", BETA)] * bool(problem.c), *problem.inputs):
        if isinstance(slot, int):
            values[name] = Hole(slot, format=f"{SCALAR.packer.size}s")
    if problem.a.patches:
        values["patches"] = patch_fields(problem.a.patches)
    if problem.d.spacing:
        values["spacing"] = spacing_fields(problem.d.spacing)
    return values


def converted_values(values: dict[str, Any]) -> dict[str, Use]:
    """A and B with the vector after each row, which holds its scale."""
    a, b = values["a"], values["b"]
    wider = a.matrix.columns + VECTOR_BYTES // a.matrix.type.size
    return {
        "a": a._replace(matrix=a.matrix._replace(columns=wider)),
        "b": b._replace(matrix=b.matrix._replace(rows=wider)),
    }


class Box(NamedTuple):
    """How the specialised pipeline takes a matrix through TMA."""

    row_major: bool
    rows: int
    k_major: bool = False
    rounds_to_tf32: bool = False


def boxes(schedule: Schedule) -> dict[str, Box]:
    """Blocks of a cluster that share an operand's tile each load a part of its rows."""
    (m, n, k), (cluster_m, cluster_n) = schedule.kernel.threadblock, schedule.kernel.cluster
    a, b, rounds = schedule.a.row_major, schedule.b.row_major, schedule.instruction.a_type is TF32
    found = {
        "a": Box(a, (m if a else k) // cluster_n, a, rounds),
        "b": Box(b, (k if b else n) // cluster_m, not b, rounds),
    }
    return found | ({"d": Box(True, STORE_ROWS)} if schedule.stores_by_tensor_map else {})


def map_values(
    values: dict[str, Any], schedule: Schedule, own: tuple[int, int]
) -> dict[str, TensorMaps]:
    """What the specialised pipeline needs besides. `own` are the m and n of one matrix."""
    (m, n, _), maps = schedule.tile, {}
    is_read_once = {"a": own[1] <= n, "b": own[0] <= m}
    for name, box in boxes(schedule).items():
        use = values[name]
        if name != "d":
            batch = values["outer_batches"], values["inner_batches"]
            use = Use(use.matrix.as_rows(box.row_major), batch)
        plain = maps_of(use, box.rows, box.rounds_to_tf32, box.k_major and is_read_once[name])
        maps[f"{name}_maps"] = plain._replace(with_edges=box.k_major)
        if use.matrix.patches:
            layout = im2col_layout(use.matrix, box.rows * schedule.kernel.cluster[1])
            maps[f"{name}_maps"] = TensorMaps(use.matrix, layout)
    return maps


def maps_of(use: Use, *settings: Any) -> TensorMaps:
    """A tensor map has no zero strides, so a broadcast axis becomes one of a single element."""
    matrix, (outer, inner), _ = use
    extents, strides = [matrix.columns], [matrix.type.size]
    steps = matrix.row_stride, *matrix.batch_strides[::-1]
    for extent, stride in zip((matrix.rows, inner, outer), steps, strict=True):
        extents.append(extent if stride else 1)
        strides.append(stride or VECTOR_BYTES)
    return TensorMaps(matrix, TensorLayout(tuple(extents), tuple(strides), *settings))
