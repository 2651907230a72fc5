"""Exported kernels against exact arithmetic, and against the Python call's bits."""

import random

import numpy as np
import pytest
from exported import Drawn, Input, Library, Matrix, kernel_file
from support import normal, product

import portable_gemm as pg
from portable_gemm import library
from portable_gemm.description.elements import F16, F32, Operand
from portable_gemm.description.kernel import operands, read_kernel_file

SLOW, GPU = pytest.mark.slow, pytest.mark.gpu
HOPPER = {"threadblock": "64x64x64", "warp": "64x64x64", "pipeline": "specialised"}
TF32 = HOPPER | {"a": "f32:column", "b": "f32:row", "c": "f32:row", "precision": "tf32"}
TF32 |= {"threadblock": "64x64x32", "warp": "64x64x32"}
HALVES = {"split_k_mode": "parallel"}
COLUMNS = {"a": "f16:column", "b": "f16:row", "c": "f16:column"}
NIBBLES = {"a": "s4:row", "b": "s4:column", "c": "s32:row"}
NIBBLES |= {"threadblock": "64x64x128", "warp": "32x32x128"}
ON_WARPS = {
    "parallel": HALVES,
    "serial": {"split_k_mode": "serial", "activation": "relu"},
    "counted": {"split_k_mode": "parallel_serial", "warp": "32x32x16"},
    "ragged": HALVES | {"alignment": 1},
    "columns": HALVES | COLUMNS,
    "swapped": HALVES | {"swap_operands": True, "threadblock": "128x64x32"},
    "nibbles": HALVES | NIBBLES,
    "planar": HALVES | {"kind": "planar", "conjugate": "a"},
    "complex": HALVES | {"a": "cf32:row", "b": "cf32:row", "c": "cf32:row"},
    "interleaved": {"a": "f16:column_interleaved4", "c": "f16:column_interleaved16"} | HALVES,
    "bf16": {"a": "bf16:row", "b": "bf16:column", "c": "bf16:row", "precision": "f16"} | HALVES,
}
ON_HOPPER = {
    "parallel": HOPPER | HALVES,
    "cluster": HOPPER | {"cluster": [2, 1], "split_k_mode": "parallel_serial"},
    "turns": HOPPER | {"ping_pong": True, "split_k_mode": "serial"},
    "ragged": HOPPER | HALVES | {"alignment": [8, 8, 1]},
    "columns": HOPPER | HALVES | COLUMNS,
    "swapped": HOPPER | HALVES | {"swap_operands": True, "cluster": [1, 2]},
    "copied": TF32 | HALVES,
    "copied_swapped": TF32 | {"a": "f32:row", "swap_operands": True},
    "three_passes": TF32 | {"precision": "tf32x3", "b": "f32:column", "split_k_mode": "serial"},
}
SWIGLU = {"arguments": ["gate", "up"], "results": ["y"]}
SWIGLU["steps"] = [["s", "silu", "gate"], ["y", "multiply", "s", "up"]]
SCALED = {"arguments": ["total", "scale", "residual", "most"], "results": ["y", "capped"]}
SCALED["steps"] = [
    ["y", "multiply_add", "total", "scale", "residual"],
    ["capped", "minimum", "y", "most"],
]


def places(*quick):
    """Each kernel on the emulator, for a target of each kind, and on the card."""
    groups = {"gfx928": ON_WARPS, "sm75": ON_WARPS, "sm90": ON_HOPPER}
    for target, kernels in groups.items():
        for name, fields in kernels.items():
            marks = [SLOW] * (f"{target}-{name}" not in quick)
            yield pytest.param(target, fields, False, id=f"{target}-{name}", marks=marks)
            if target != "gfx928":
                yield pytest.param(target, fields, True, id=f"{target}-{name}-card", marks=GPU)


def built(folder, target, fields, on_card):
    file = kernel_file(folder / "k.yaml", **fields)
    return Library(folder, file, "--target", target, on_card=on_card), read_kernel_file(file)


@pytest.mark.parametrize(
    "target, fields, on_card", list(places("gfx928-parallel", "sm90-parallel"))
)
def test_sizes_batches_and_slices(tmp_path, target, fields, on_card):
    own, kernel = built(tmp_path, target, fields, on_card)
    is_by_rows = all(x.row_major for x in operands(kernel)[::2])
    for sizes in (
        (70 if is_by_rows else 72, 144, 352),
        (1 if is_by_rows else 8, 16, 32),
        (8, 16, 0),
    ):
        for batches, split_k in ((1, 1), (2, 1), *[(1, 2), (2, 4)] * bool(kernel.split_k_mode)):
            Drawn(kernel, sizes, batches).check(own, "k", split_k)
    if kernel.alignment:
        for sizes in ((67, 13, 131), (3, 1, 1), (1, 1, 70)):
            Drawn(kernel, sizes).check(own, "k", 2)
    if (
        kernel.kind == "plain"
        and operands(kernel)[0].type in (F16, F32)
        and "interleaved" not in kernel.a
    ):
        assert_same_bits(own, "k", kernel, target, (72, 80, 200), 3 if kernel.split_k_mode else 1)


def in_layout(values, form):
    return values if form.row_major else np.asfortranarray(values)


def python_call(own, target, *arrays, **keywords):
    with pg.use("cuda" if own.on_card else "emulator", target):
        return pg.gemm(*arrays, **keywords)


def assert_same_bits(own, name, kernel, target, sizes, split_k):
    (m, n, k), (*forms, result) = sizes, operands(kernel)
    forms += [result, result._replace(row_major=True)]
    shapes = (m, k), (k, n), (m, n), (1, n)
    values = [
        in_layout(normal(*x, dtype=y.type.dtype), y) for x, y in zip(shapes, forms, strict=True)
    ]
    held = [*map(own.stored, values, forms)]
    a, b, c, bias = (x.matrix for x in held)
    settings = {"alpha": 0.3, "kernel": kernel, "split_k": split_k}
    fields = {
        "m": m,
        "n": n,
        "k": k,
        "alpha": 0.3,
        "beta": -1.7,
        "a": a,
        "b": b,
        "split_k": split_k,
    }
    d = own.stored(values[2], result)
    own.run(name, **fields, c=c, bias=bias, d=d.matrix)
    wanted = python_call(own, target, *values[:3], beta=-1.7, bias=values[3][0], **settings)
    assert d.holds(wanted), name
    if split_k == 1 and own.short(name, 0, 0, 0, 1, a, b, 0, c, bias, d.matrix) == 0:
        assert own.short(name, m, n, k, 0.3, a, b, np.inf, Matrix(), Matrix(), d.matrix) == 0
        assert d.holds(python_call(own, target, *values[:2], **settings)), name


@GPU
@pytest.mark.parametrize("pattern", ["GemmCuda_*", "GemmTensor_*Sm70", "GemmTensor_*Sm75"])
def test_mnns_kernels_give_the_python_calls_bits(tmp_path, pattern):
    own = Library(tmp_path, pattern, "--target=sm75", on_card=True)
    for each in library.operations(pattern=pattern):
        for split_k in (1, *[3] * bool(each.kernel.split_k_mode)):
            assert_same_bits(own, each.name, each.kernel, "sm75", (333, 200, 1096), split_k)


def each_loop():
    loops = {"gfx928": {}, "sm90": HOPPER, "sm90 swapped": HOPPER | {"swap_operands": True}}
    for name, fields in loops.items():
        yield pytest.param(name.split()[0], fields, False, id=name, marks=SLOW)
    for target, fields in (("sm75", {}), ("sm90", HOPPER)):
        yield pytest.param(target, fields, True, id=f"{target}-card", marks=GPU)


@pytest.mark.parametrize("target, fields, on_card", list(each_loop()))
def test_an_epilogues_inputs_and_results(tmp_path, target, fields, on_card):
    types = {"input_types": ["f32", "f16", "number"], "result_types": ["f32"]}
    own, kernel = built(tmp_path, target, fields | HALVES | types | {"epilogue": SCALED}, on_card)
    rows, wide = Operand(F16, True), Operand(F32, True)
    a, b, residual = normal(70, 200), normal(72, 200).T, normal(70, 72)
    held = own.stored(a, rows), own.stored(b, rows.transposed()), own.stored(residual, rows)
    for shape, split_k in (((70, 72), 1), ((70, 1), 1), ((1, 72), 1), ((70, 1), 3)):
        scale = own.stored(values := normal(*shape, dtype=np.float32), wide)
        inputs = [Input(scale.address, scale.matrix.ld * (shape[0] > 1), shape[1] > 1)]
        inputs += [Input(held[2].address, held[2].matrix.ld, 1), Input(number=1.5)]
        y, capped = own.stored(residual, rows), own.stored(residual, wide)
        arrays = {
            "a": held[0].matrix,
            "b": held[1].matrix,
            "d": y.matrix,
            "results": [capped.matrix],
        }
        own.run("k", m=70, n=72, k=200, split_k=split_k, inputs=inputs, **arrays)
        settings = {"kernel": kernel, "split_k": split_k, "inputs": (values, residual, 1.5)}
        first, second = python_call(own, target, a, b, **settings)
        assert y.holds(first) and capped.holds(second)
        np.testing.assert_allclose(
            second, np.minimum(product(a, b) * values + residual, 1.5), atol=1e-3
        )


@pytest.mark.parametrize("target, fields, on_card", list(each_loop()))
def test_a_pair(tmp_path, target, fields, on_card):
    own, kernel = built(
        tmp_path, target, fields | HALVES | {"pair": True, "epilogue": SWIGLU}, on_card
    )
    rows, a, pair = Operand(F16, True), normal(70, 200) / 8, normal(2, 1, 72, 200).swapaxes(2, 3)
    bias = normal(72)
    held = own.stored(a, rows), own.stored(pair, rows.transposed()), own.stored(bias, rows)
    gate, up = product(a, pair[0, 0]), product(a, pair[1, 0]) + bias
    for split_k in (1, 3):
        d = own.stored(gate, rows)
        arrays = {"a": held[0].matrix, "b": held[1].matrix, "bias": Matrix(second=held[2].address)}
        own.run("k", m=70, n=72, k=200, split_k=split_k, d=d.matrix, **arrays)
        settings = {"kernel": kernel, "split_k": split_k, "bias": (None, bias)}
        wanted = python_call(own, target, a, (*pair[:, 0],), **settings)
        assert d.holds(wanted)
        np.testing.assert_allclose(wanted, gate / (1 + np.exp(-gate)) * up, rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize(
    "target, pattern, on_card",
    [
        *(pytest.param(x, "*", False, marks=SLOW) for x in ("sm80", "gfx942")),
        pytest.param("sm90", "*specialised*", False, marks=SLOW),
        *(pytest.param("sm90", x, True, marks=GPU) for x in ("*", "*specialised*")),
    ],
)
def test_drawn_operations(tmp_path, target, pattern, on_card):
    listed = [x for x in library.operations(target, pattern) if x.kernel.kind != "array"]
    drawn = random.Random(target + pattern).sample(listed, 16)
    own = Library(tmp_path, *(x.name for x in drawn), "--target", target, on_card=on_card)
    for each in drawn:
        sizes = (2064, 1040, 384) if on_card else (144, 80, 384)
        Drawn(each.kernel, sizes).check(own, each.name, 2 if each.kernel.split_k_mode else 1)


@SLOW
def test_more_blocks_than_a_grid_has(tmp_path):
    (target := tmp_path / "t.yaml").write_text("{extends: gfx928, name: tiny, max_blocks: 3}")
    own, kernel = built(tmp_path, target, HALVES, False)
    Drawn(kernel, (130, 136, 96)).check(own, "k", 2)
