"""Netlib's level-3 BLAS tester, from Debian's libblas-test, with `gemm` as its SGEMM."""

import os
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import portable_gemm as pg
from portable_gemm.runtime.emulator import host_compiler

pytestmark = pytest.mark.toolchain
HEADER = struct.Struct("8i2f")


def report(folder, gemm, sizes=None):
    """The tester exits with 0 whatever happens, so this gives its text, and the calls that came."""
    (tester,) = Path("/usr/lib").glob("*/blas/xblat3s")
    settings = tester.with_name("sblat3.in").read_text()
    # The other routines are not ours, and nor is Fortran's way of reporting a bad argument.
    settings = re.sub(r"(?m)^(?!SGEMM)(S.{6})T", r"\1F", settings)
    settings = re.sub(r"(?m)^T(.*ERROR EXITS)", r"F\1", settings)
    if sizes:
        listed = f"{len(sizes)}\n{' '.join(map(str, sizes))}\n"
        settings = re.sub(r".*NUMBER OF VALUES OF N\n.*\n", listed, settings)
    (folder / "settings").write_text(settings)
    source = Path(__file__).with_name("sgemm.cpp").read_text()
    (folder / "sgemm.so").write_bytes(host_compiler().binary(source, "machine shim"))

    (calls, their_calls), (their_results, results) = os.pipe(), os.pipe()
    variables = {"LD_PRELOAD": folder / "sgemm.so", "CALLS": their_calls, "RESULTS": their_results}
    with (folder / "settings").open() as given:
        process = subprocess.Popen(
            [tester],
            stdin=given,
            cwd=folder,
            env={name: str(value) for name, value in variables.items()},
            pass_fds=(their_calls, their_results),
        )
    os.close(their_calls), os.close(their_results)
    with process, open(calls, "rb") as reader, open(results, "wb", buffering=0) as writer:
        count = serve(reader, writer, gemm)
    return (folder / "sblat3.out").read_text(), count


def serve(reader, writer, gemm):
    def matrix(rows, columns, leading, turned=False):
        """A view within its padding, which the tester also checks."""
        rows, columns = (columns, rows) if turned else (rows, columns)
        stored = np.frombuffer(reader.read(4 * leading * columns), np.float32).copy()
        view = stored.reshape(columns, leading)[:, :rows]
        return stored, view if turned else view.T

    count = 0
    while header := reader.read(HEADER.size):
        a_turned, b_turned, m, n, k, lda, ldb, ldc, alpha, beta = HEADER.unpack(header)
        (_, a), (_, b) = matrix(m, k, lda, a_turned), matrix(k, n, ldb, b_turned)
        stored, c = matrix(m, n, ldc)
        gemm(a, b, c, alpha=alpha, beta=beta, out=c)
        writer.write(stored.tobytes())
        count += 1
    return count


@pytest.mark.parametrize(
    "target, sizes, calls",
    [
        ("gfx928", (0, 3), 648),
        *(pytest.param(x, None, 17496, marks=pytest.mark.slow) for x in ("gfx928", "sm75")),
    ],
)
def test_sgemm(tmp_path, target, sizes, calls):
    with pg.use(target=target):
        text, served = report(tmp_path, pg.gemm, sizes)
    assert re.search(rf"SGEMM +PASSED THE COMPUTATIONAL TESTS \( *{calls} CALLS\)", text), text
    assert served == calls


def test_an_error_of_a_thousandth_is_seen(tmp_path):
    def wrong(*arrays, alpha, **others):
        pg.gemm(*arrays, alpha=alpha * 1.001, **others)

    assert "FAILED" in report(tmp_path, wrong, (3,))[0]
