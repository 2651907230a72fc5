"""The tile templates serve a kernel that the package does not have."""

import re

import numpy as np
import pytest
from support import kernel

import portable_gemm as pg
from portable_gemm.description.fitting import fit
from portable_gemm.description.target import find_target
from portable_gemm.lowering.arguments import PRODUCT
from portable_gemm.lowering.source import Program, assemble
from portable_gemm.lowering.traits import product_traits
from portable_gemm.runtime.interface import Region
from portable_gemm.runtime.selection import current_choice, locate

ROW_SUMS = """
PG_KERNEL(128) void portable_gemm(const Arguments args) {
  wait_for_earlier_kernels();
  GroupAccumulator<Product> sums;
  for_each(sums, thread_index(), [](f32& x, Cell at) { x = at.row * at.column; });
  const auto rows = reduce_rows(sums, thread_index(), 0, [](f32 x, f32 y) { return x + y; });
  for_each(sums, thread_index(), [&](f32 x, Cell at) {
    store_global(args.d.at({0, 0, at.row, at.column}), pack_of(x - rows[at.own_row]));
  });
}"""


def test_rows_of_hoppers_accumulator():
    runtime, target = locate(current_choice()._replace(target=find_target("sm90")))
    tiles = {"threadblock": (128, 32, 64), "warp": (128, 32, 64), "pipeline": "specialised"}
    names = "arguments ring tile_order groups copier fragments"
    names += " specialised_ptx specialised_tiles rows"
    generated = [PRODUCT.declaration(), product_traits(fit(kernel(**tiles), target)), ROW_SUMS]
    program = Program(assemble(target, "rows", names.split(), generated), target, 128, PRODUCT)
    got, values = np.zeros((128, 32), np.float32), np.outer(range(128), range(32))
    arguments = PRODUCT.pack(d=(got.ctypes.data, 0, 0, 0, *got.strides))
    regions = [Region(got.ctypes.data, got.ctypes.data + got.nbytes, True)]
    runtime.launch(runtime.function(program), 1, arguments, regions, 0)
    np.testing.assert_array_equal(got, values - values.sum(1, keepdims=True))


@pytest.mark.parametrize(
    "name, fields",
    [
        ("gfx928", {"kind": "convolution"}),
        ("sm90", {"threadblock": (64, 64, 64), "warp": (64, 64, 64), "pipeline": "specialised"}),
    ],
)
def test_no_global_names_an_operand_or_a_tile(name, fields):
    source = pg.lower(kernel(**fields), name)
    declared = re.findall(r"^(?:struct|using|constexpr \w+|PG_DEVICE \w+) (\w+)", source, re.M)
    assert {"Product", "Epilogue", "WAVE"} <= set(declared)
    assert not [x for x in declared if re.fullmatch(r"[AB]|multiply|(TILE|WARPS?)_\w+|Sum", x)]
