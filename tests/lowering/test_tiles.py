"""The tile templates serve a kernel that the package does not have."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import CUDA_TARGETS, HIP_TARGETS, kernel, normal

import portable_gemm as pg
from portable_gemm.description.fitting import fit
from portable_gemm.description.target import find_target
from portable_gemm.lowering.arguments import PRODUCT
from portable_gemm.lowering.source import WARP_TILES, Program, assemble
from portable_gemm.lowering.traits import product_traits
from portable_gemm.runtime.interface import Region
from portable_gemm.runtime.selection import current_choice, locate, vendor_compiler


def attention(target):
    scores = fit(kernel(threadblock=(64, 64, 32), warp=(32, 64, 32)), target)
    mixing = fit(kernel(b="f16:row", threadblock=(64, 32, 64), warp=(32, 32, 64)), target)
    tiles = ["arguments", "epilogue", "ring", "tile_order", "simt", *WARP_TILES, "rows"]
    tiles += ["warp_store", "direct_store"]
    generated = [
        PRODUCT.declaration(),
        product_traits(scores, "Scores"),
        product_traits(mixing, "Mixing", offset=scores.shared_bytes),
        Path(__file__).with_name("attention.h").read_text(),
    ]
    source = assemble(target, "attention", tiles, generated)
    return Program(
        source, target, scores.threads, PRODUCT, scores.shared_bytes + mixing.shared_bytes
    )


@pytest.mark.parametrize(
    "backend, name",
    [
        *(("emulator", name) for name in ("gfx928", "sm75")),
        *(pytest.param("emulator", x, marks=pytest.mark.slow) for x in CUDA_TARGETS + HIP_TARGETS),
        *(pytest.param("cuda", x, marks=pytest.mark.gpu) for x in ("sm70", "sm75", "sm80")),
    ],
)
def test_two_products_with_a_softmax_between(torch, backend, name):
    with pg.use(backend, name):
        runtime, target = locate(current_choice())
    q, k, v = (torch.tensor(normal(*shape)) for shape in ((50, 72), (41, 72), (41, 32)))
    device = "cpu" if backend == "emulator" else "cuda"
    arrays = [x.to(device) for x in (q, k.T, v, torch.zeros(50, 32))]
    matrices = {
        name: (x.data_ptr(), 0, 0, 0, *(stride * x.element_size() for stride in x.stride()))
        for name, x in zip("abcd", arrays, strict=True)
    }
    regions = [Region(x.data_ptr(), x.data_ptr() + x.nbytes, True) for x in arrays]
    arguments = PRODUCT.pack(**matrices, m=50, n=41, k=72)
    runtime.launch(runtime.function(attention(target)), 1, arguments, regions, 0)
    wanted = torch.softmax(q.double() @ k.double().T * np.log(2), -1) @ v.double()
    np.testing.assert_allclose(arrays[3].cpu(), wanted, atol=2e-3)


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
    names = "arguments ring tile_order copier fragments specialised_ptx specialised_tiles rows"
    generated = [PRODUCT.declaration(), product_traits(fit(kernel(**tiles), target)), ROW_SUMS]
    program = Program(assemble(target, "rows", names.split(), generated), target, 128, PRODUCT)
    got, values = np.zeros((128, 32), np.float32), np.outer(range(128), range(32))
    arguments = PRODUCT.pack(d=(got.ctypes.data, 0, 0, 0, *got.strides))
    regions = [Region(got.ctypes.data, got.ctypes.data + got.nbytes, True)]
    runtime.launch(runtime.function(program), 1, arguments, regions, 0)
    np.testing.assert_array_equal(got, values - values.sum(1, keepdims=True))


@pytest.mark.toolchain
@pytest.mark.parametrize("name", ["sm70", "gfx90a"])
def test_the_vendors_compilers_keep_it_in_registers(name):
    compiler = vendor_compiler(target := find_target(name))
    compiled = compiler.run(attention(target).source, compiler.flags(target.architecture))
    assert compiler.resources(compiled)[1:] == (0, 0)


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
