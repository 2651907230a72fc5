"""What only a long run, or a tool that watches a real card, can show."""

import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, python

import portable_gemm as pg
from portable_gemm.ops import calls

CALLS = Path(__file__).with_name("sanitized_calls.py")


def sanitized(tool, *arguments):
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", "--print-limit", "8"]
    # The bindings ask the driver for functions that it may lack, and we for a context that may not
    # be there. Both expect the error.
    command += ["--report-api-errors", "no"]
    return subprocess.run(
        [*command, sys.executable, CALLS, *arguments],
        env=os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
        check=False,
    )


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_sanitizer_is_clean(tool):
    assert python(CALLS, "--compile").returncode == 0
    done = sanitized(tool)
    assert done.returncode == 0 and " cases" in done.stdout, done.stdout[-6000:]
    assert " 0 errors" in done.stdout.replace("(", " ")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "tool, finding", [("memcheck", "Invalid __global__"), ("racecheck", "Race")]
)
def test_the_sanitizer_sees_a_planted_fault(tool, finding):
    assert finding in sanitized(tool, "--planted", tool).stdout


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.gpu
def test_memory_stays_flat_over_100_000_calls(torch):
    """Shapes and addresses do not repeat for long, so a cache with no bound would keep growing."""
    pool, generator = torch.ones(1 << 24, device="cuda").half(), random.Random(0)
    host, device = [], []
    with pg.use("cuda", "sm80"):
        for _ in range(10_000):
            m, n, k = (8 * generator.randint(1, 48) for _ in range(3))
            for _ in range(10):
                a, b = (
                    pool.as_strided((x, k), (k, 1), 8 * generator.randrange(1 << 20))
                    for x in (m, n)
                )
                result = pg.gemm(a, b.T)
            host.append(resident_bytes())
            device.append(torch.cuda.memory_reserved())
    assert (result == k).all()
    print(f"peak bytes in each half: host {max(host[:5000])}, {max(host)}; device {device[5000]}")
    assert max(host) < max(host[:5000]) + (16 << 20) and max(device) == device[5000]


def test_the_cache_of_calls_has_a_bound_and_knows_no_addresses(monkeypatch):
    monkeypatch.setattr(calls, "MAX_SLOTS", 56)
    pool = np.ones(1 << 14, np.float16)
    b = pool[:64].reshape(8, 8)
    for m in range(1, 30):
        pg.gemm(pool[: 8 * m].reshape(m, 8), b)
        assert len(calls._calls) <= 8
    calls.forget_calls()
    for start in range(0, 8 * 300, 8):
        pg.gemm(pool[start : start + 8].reshape(1, 8), b)
    assert len(calls._calls) == 1
    pg.gemm_array([b] * 10, [b] * 10)  # It counts for as much as all its arrays.
    assert len(calls._calls) == 1


@pytest.mark.gpu
def test_an_arrays_table_is_freed_with_its_graph(torch):
    a = [torch.ones(8, 8, device="cuda", dtype=torch.float16)] * 1000

    def capture(times):
        for _ in range(times):
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                results = pg.gemm_array(a, a)
            graph.replay()
            assert (results[-1] == 8).all()
        return resident_bytes()

    with pg.use(backend="cuda"):
        pg.gemm_array(a, a)
        before = capture(5)
        assert capture(60) < before + (12 << 20)  # The tables come to 24 MB.
