"""Makes a case's call on given values: through `gemm`, one of its relatives, or the library."""

from collections.abc import Callable
from typing import Any

import numpy as np

from portable_gemm.arrays.packed import Packed, pack, unpack
from portable_gemm.description.elements import ElementType, Operand, parse_type
from portable_gemm.description.kernel import compute_type, operands
from portable_gemm.library import GemmArguments, GemmBatchedConfiguration, Operation
from portable_gemm.ops.gemm import gemm
from portable_gemm.ops.kinds import gemm_array, gemm_planar
from portable_gemm.runtime.selection import current_choice, locate
from portable_gemm.suite import convolutions
from portable_gemm.suite.cases import Case

Array = np.ndarray[Any, Any]
Inputs = dict[str, Array]  # a, b, and c and bias if the case has them.
Draw = Callable[[ElementType, tuple[int, ...]], Array]


def input_sets(case: Case, draw: Draw) -> list[Inputs]:
    """One set; or two, for the planes; or one for each problem of an array."""
    if case.convolution:
        return [convolutions.draw_arrays(case.convolution, case.kernel, draw)]
    if case.kernel.kind == "array":  # Each problem is smaller than the one before.
        shares = range(case.batch, 0, -1)
        sizes = [[size * share // case.batch for size in case.problem] for share in shares]
        return [_inputs(case, draw, (), *size) for size in sizes]
    batch = (case.batch,) * (case.batch > 1)
    planes = 2 if case.kernel.kind == "planar" else 1
    return [_inputs(case, draw, batch, *case.problem) for _ in range(planes)]


def _inputs(case: Case, draw: Draw, batch: tuple[int, ...], m: int, n: int, k: int) -> Inputs:
    a, b, result = operands(case.kernel)

    def matrix(operand: Operand, rows: int, columns: int) -> Array:
        shape = (rows, columns) if operand.row_major else (columns, rows)
        stored = draw(operand.type, (*batch, *shape))
        return stored if operand.row_major else stored.swapaxes(-1, -2)

    inputs = {"a": matrix(a, m, k), "b": matrix(b, k, n)}
    if case.beta:
        element = parse_type("c", case.kernel.addend_type or result.type)
        inputs["c"] = matrix(result._replace(type=element), m, n)
    if case.bias:
        inputs["bias"] = draw(parse_type("bias", case.kernel.bias_type or result.type), (n,))
    return inputs


def call(case: Case, sets: list[Inputs]) -> list[Array]:
    """A result for each set."""
    kernel = case.kernel
    if case.convolution:
        return [convolutions.run(case.convolution, kernel, sets[0])]
    settings: Any = dict(alpha=case.alpha, beta=case.beta, split_k=case.split_k, kernel=kernel)
    if kernel.kind != "plain":
        lists = {name: [each[name] for each in sets] for name in sets[0]}
        several: Any = gemm_array if kernel.kind == "array" else gemm_planar
        a, b, c, bias = map(lists.get, ("a", "b", "c", "bias"))
        return list(several(a, b, c, bias=bias, **settings))
    if case.pointer_mode:
        return [_through_library(case, sets[0])]
    arrays: dict[str, Any] = dict(sets[0])
    arrays = {x: arrays.get(f"coded {x}", y) for x, y in arrays.items() if " " not in x}
    for name, operand in zip("ab", operands(kernel), strict=False):
        if operand.type.per_unit > 1 or operand.interleave > 1:
            arrays[name] = pack(arrays[name], str(operand))
    result = gemm(**arrays, **settings)
    return [unpack(result) if isinstance(result, Packed) else result]


def _through_library(case: Case, inputs: Inputs) -> Array:
    """On raw addresses, with exactly the workspace that the operation asks for."""
    runtime, operation = locate(current_choice()).runtime, Operation(case.name, case.kernel)
    (m, n, k), (a, b, result) = case.problem, operands(case.kernel)
    shapes: dict[str, Any] = dict(a=(a, m, k), b=(b, k, n), c=(result, m, n), d=(result, m, n))
    configuration = GemmBatchedConfiguration(
        case.problem,
        **{f"ld{name}": shape[2 if shape[0].row_major else 1] for name, shape in shapes.items()},
        split_k_slices=case.split_k,
        batch_count=case.batch,
        **{f"batch_stride_{name}": rows * columns for name, (_, rows, columns) in shapes.items()},
    )
    kept = []

    def on_device(array: Array) -> int:
        stored = np.ascontiguousarray(array.ravel("K"))
        kept.append(runtime.allocate(max(1, stored.nbytes)))
        runtime.upload(kept[-1].pointer, stored, 0)
        return kept[-1].pointer

    scalars: list[Any] = [case.alpha, case.beta]
    if case.pointer_mode == "device":
        scalars = [on_device(np.array([x], compute_type(case.kernel).dtype)) for x in scalars]
    shape = (*inputs["a"].shape[:-2], *((m, n) if result.row_major else (n, m)))
    stored = np.zeros(shape, result.type.dtype)
    pointers: list[Any] = [on_device(inputs[name]) if name in inputs else 0 for name in "abc"]
    pointers.append(on_device(stored))
    scratch = on_device(np.full(operation.device_workspace_size(configuration), 0xFF, np.uint8))
    arguments = GemmArguments(*pointers, *scalars, pointer_mode=str(case.pointer_mode))  # type: ignore[misc]
    operation.run(arguments, operation.initialize(configuration), scratch)
    runtime.download(stored, pointers[-1], 0)
    return stored if result.row_major else stored.swapaxes(-1, -2)
