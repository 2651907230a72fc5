"""Each of the emulator's checks, shown on the fault that it is for."""

import numpy as np
import pytest
from planting import planted
from support import kernel, product, python, whole

import portable_gemm as pg


@pytest.mark.parametrize(
    "right, wrong, message",
    [
        ("mn < mn_left &&", "", "read of 16 bytes .* outside the memory"),
        ("place.m >= args.m ||", "", "write of 16 bytes .* outside the memory"),
        ("return {origin + outer", "return {origin + 2 + outer", "misaligned read"),
        ("return stage * STAGE_BYTES", "return 65536 + stage * STAGE_BYTES", "outside the block's"),
        (
            "  WarpSums sums = {};",
            "  WarpSums sums = {}; if (thread_index() == 5) return;",
            "deadlock",
        ),
    ],
)
def test_a_bad_access_stops_the_kernel(right, wrong, message):
    with planted("gfx928", right, wrong), pytest.raises(pg.Error, match=message):
        pg.gemm(whole(24, 32), whole(24, 32).T, kernel=kernel())


@pytest.mark.parametrize(
    "target, right, wrong",
    [
        ("gfx928", "    a.finish(stage);", ""),
        ("sm80", "wait_for_copies<AHEAD - 1>();", ""),
        ("sm90", "wait_for_multiplies<0>();", ""),
        ("sm90", "wait_for_stores<STORE_BUFFERS - 1>();", "{}"),
    ],
)
def test_memory_that_is_not_ready_gives_a_wrong_result(target, right, wrong):
    a, b = whole(256, 128, seed=1), whole(512, 128).T
    hopper = {"threadblock": (64, 128, 64), "warp": (64, 128, 64), "pipeline": "specialised"}
    chosen = kernel(c="f32:row", **hopper if target == "sm90" else {})
    with planted(target, right, wrong):
        assert not np.array_equal(pg.gemm(a, b, kernel=chosen), product(a, b))


@pytest.mark.slow
def test_the_portable_fibers():
    script = "import numpy as np, portable_gemm as pg; x = np.ones(8, 'f2'); print(pg.gemm(x, x))"
    assert python("-c", script, CXX="c++ -DPG_PORTABLE_FIBERS").stdout == "8.0\n"
