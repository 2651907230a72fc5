"""Shared-memory bank conflicts, as the emulator counts them."""

import numpy as np
import pytest
from pickable import pickable_kernels
from planting import planted

import portable_gemm as pg
from portable_gemm.description.kernel import operands
from portable_gemm.description.target import find_target
from portable_gemm.runtime.emulator import watching


def conflicts(kernel):
    m, n, k = kernel.threadblock
    a, b = (
        np.ones(shape, operand.type.dtype, order="C" if operand.row_major else "F")
        for shape, operand in zip([(m, 2 * k), (2 * k, n)], operands(kernel), strict=False)
    )
    with watching(count_conflicts=True) as watch:
        pg.gemm(a, (b, b) if kernel.pair else b, kernel=kernel)
    assert watch.main_loop_accesses > 0
    return watch.bank_conflicts


def defaults(target):
    for index, kernel in enumerate(pickable_kernels(find_target(target))):
        if (
            kernel.kind == "plain"
            and not kernel.alignment
            and kernel.a.startswith(("f16", "f32", "s8"))
        ):
            usual = kernel.a == "f16:row" and kernel.b.endswith("column")
            yield pytest.param(
                target, kernel, id=f"{target}-{index}", marks=[] if usual else pytest.mark.slow
            )


@pytest.mark.parametrize("target, kernel", [*defaults("gfx928"), *defaults("sm75")])
def test_default_kernels_have_none(target, kernel):
    with pg.use(target=target):
        assert conflicts(kernel) == 0, kernel


@pytest.mark.parametrize("target", ["gfx928", "sm75"])
def test_warps_whose_columns_cross_panels_have_none(target):
    kernel = pg.Kernel("f16:column", "f16:row", "f16:row", (96, 192, 32), (48, 48, 32))
    with pg.use(target=target):
        assert conflicts(kernel) == 0


@pytest.mark.parametrize("target", ["gfx928", "sm75"])
def test_without_the_swizzle_there_are_some(target):
    with planted(target, " ^ Op::swizzle(outer)", ""):
        assert conflicts(next(pickable_kernels(find_target(target)))) > 0
