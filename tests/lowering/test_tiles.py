"""The tile templates serve a kernel that the package does not have."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support import CUDA_TARGETS, HIP_TARGETS, kernel, normal

import portable_gemm as pg
from portable_gemm.description.schedule import fit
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
    generated = [
        PRODUCT.declaration(),
        product_traits(scores, "Scores"),
        product_traits(mixing, "Mixing"),
        Path(__file__).with_name("attention.h").read_text(),
    ]
    source = assemble(target, "attention", tiles, generated)
    return Program(source, target, scores.threads, PRODUCT, scores.shared_bytes)


@pytest.mark.parametrize(
    "backend, name",
    [
        *(("emulator", name) for name in ("gfx928", "sm75")),
        *(pytest.param("emulator", x, marks=pytest.mark.slow) for x in CUDA_TARGETS + HIP_TARGETS),
        *(pytest.param("cuda", x, marks=pytest.mark.gpu) for x in ("sm70", "sm75", "sm80")),
    ],
)
def test_two_products_with_a_softmax_between(backend, name):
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
