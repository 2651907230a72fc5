"""Kernel choice follows the problem's shape and the target's numbers."""

from dataclasses import replace

import pytest

from portable_gemm.arrays.views import dense_view
from portable_gemm.description.elements import F16
from portable_gemm.description.target import find_target
from portable_gemm.planning.options import Options
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.select import kernel_for
from portable_gemm.planning.shapes import make_problem
from portable_gemm.runtime.selection import Choice, locate

SM90 = find_target("sm90")


def problem(m, n, k):
    a, b = dense_view(F16, (m, k)), dense_view(F16, (k, n), column_major=True)
    return make_problem(a, b, None, None, dense_view(F16, (m, n)))


def chosen(m, n, k, target=SM90, **options):
    return kernel_for([problem(m, n, k)], Options(**options), target)


def test_the_shape_decides():
    assert chosen(6000, 5120, 4160).threadblock[:2] in ((128, 192), (128, 256), (192, 192))
    assert chosen(5929, 712, 1016).threadblock[:2] == (192, 192)  # The others need a second wave.
    assert chosen(11, 5120, 4160).swap_operands
    assert chosen(192, 320, 20480).split_k_mode == "parallel"
    assert chosen(192, 320, 20480, split_k=1).split_k_mode is None
    assert chosen(4000, 4096, 2056).cluster == (2, 1)  # Its rows straddle sectors.
    assert chosen(33, 35, 37).pipeline == "warp"


@pytest.mark.parametrize("name", ["sm90", "gfx928"])
def test_fewer_processors_get_larger_tiles(name):
    few, many = (chosen(512, 512, 256, replace(find_target(name), processors=n)) for n in (2, 128))
    assert few.threadblock[0] * few.threadblock[1] > many.threadblock[0] * many.threadblock[1]


@pytest.mark.parametrize("size", [(4096, 4096, 4096), (1000, 1001, 1002), (4095, 4095, 4095)])
def test_scratch_is_at_most_a_padded_copy_of_the_operands(size):
    m, n, k = size
    planner = Planner(locate(Choice("emulator", SM90)))
    steps = planner.add_product(problem(*size), chosen(*size), None).finished()
    assert steps.scratch_bytes <= (0 if k % 8 == 0 else (m + n) * (k + 64) * 2)
