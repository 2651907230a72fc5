"""Each of the emulator's checks, shown on the fault that it is for."""

import sys
from pathlib import Path

import numpy as np
import pytest
from planting import planted
from support import kernel, product, python, whole

import portable_gemm as pg
from portable_gemm.runtime.emulator import EmulatorRuntime


@pytest.mark.parametrize(
    "right, wrong, message",
    [
        ("mn < mn_left &&", "", "read of 16 bytes .* outside the memory"),
        ("if (rows <= 0 || columns <= 0) continue;", "", "write of 16 bytes .* outside the memory"),
        ("return {origin + member", "return {origin + 2 + member", "misaligned read"),
        ("return stage + Op::start", "return 65536 + stage + Op::start", "outside the block's"),
        ("const Warp warp;", "const Warp warp; if (thread_index() == 5) return;", "deadlock"),
    ],
)
def test_a_bad_access_stops_the_kernel(right, wrong, message):
    with planted("gfx928", right, wrong), pytest.raises(pg.Error, match=message):
        pg.gemm(whole(24, 32), whole(24, 32).T, kernel=kernel())


@pytest.mark.parametrize("target, row", [("gfx928", "work.m + warp.m"), ("sm90", "work.m + first")])
def test_two_blocks_may_not_write_the_same_place(target, row):
    wrong, a, b = row.replace("work.m", "0"), whole(1024, 64), whole(128, 64).T
    with (
        planted(target, row, wrong),
        pytest.raises(pg.Error, match=r"wrote at .* as block \d+ did"),
    ):
        pg.gemm(a, b)


def test_memory_that_is_never_written_gives_a_wrong_result():
    a, b = whole(64, 128, seed=1), whole(64, 128).T
    with planted("gfx928", "    finish_copies(stage);", ""):
        assert not np.array_equal(pg.gemm(a, b, kernel=kernel()), product(a, b))


def test_scratch_memory_that_is_never_written_gives_nan():
    x, w = whole(1, 3, 8, 8), whole(8, 3, 3, 3)  # Both are copied first, to pad their channels.
    with planted("gfx928", "store_global(args.d.at({outer, inner, row, column}), vector);", ""):
        assert np.isnan(pg.conv2d(x, w)).all()


@pytest.mark.slow
def test_the_portable_fibers():
    script = "import numpy as np, portable_gemm as pg; x = np.ones(8, 'f2'); print(pg.gemm(x, x))"
    assert python("-c", script, CXX="c++ -DPG_PORTABLE_FIBERS").stdout == "8.0\n"


def test_subnormals_are_kept_though_the_host_flushes_them(torch):
    a, tiny = np.full((8, 32), 2.0**-20, np.float16), torch.tensor(1e-40)
    assert torch.set_flush_denormal(True)
    try:
        got = pg.gemm(a, np.ones((32, 8), np.float16), out_dtype="f32")
        assert tiny * 2 == 0  # The host's own setting is as it was.
    finally:
        torch.set_flush_denormal(False)
    assert (got == 2.0**-15).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_kernels_do_not_use_up_the_mappings_of_a_process(launches):
    a, b = whole(24, 32, seed=1), whole(24, 32).T
    pg.gemm(a, b)
    runtime, program = EmulatorRuntime(), launches[0]
    binary, maps = runtime.binary(program), Path("/proc/self/maps")
    before = len(maps.read_text().splitlines())
    # The loader ignores what follows a library's end.
    kept = [runtime.load(binary + str(number).encode(), program) for number in range(2000)]
    assert len(maps.read_text().splitlines()) - before < len(kept)
    assert np.array_equal(pg.gemm(a, b), product(a, b))  # Its kernel was the first to be unloaded.
