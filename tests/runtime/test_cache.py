import os

import pytest
from support import python, start_python

from portable_gemm.runtime.cache import by_alias, cached
from portable_gemm.runtime.compiler import Compiled, Compiler

ONE_CALL = "import numpy as np, portable_gemm as pg; x = np.ones(8, 'f2'); print(pg.gemm(x, x))"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PORTABLE_GEMM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Echo(Compiler):
    name = "echo"

    def __init__(self, version="1", flag="-O1"):
        self.version, self.flag, self.runs = version, flag, 0

    def flags(self, architecture):
        return [self.flag]

    def run(self, source, flags):
        self.runs += 1
        return Compiled(source.encode(), "")


@pytest.mark.parametrize(
    "compiler, source, architecture, runs",
    [
        (Echo(), "x", "sm_75", 0),
        (Echo(), "y", "sm_75", 1),
        (Echo(), "x", "sm_80", 1),
        (Echo(version="2"), "x", "sm_75", 1),
        (Echo(flag="-O2"), "x", "sm_75", 1),
    ],
)
def test_the_key_covers_all_that_matters(folder, compiler, source, architecture, runs):
    Echo().binary("x", "sm_75")
    assert compiler.binary(source, architecture) == source.encode()
    assert compiler.runs == runs


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cached(["key"], lambda: b"first")
    (entry,) = (folder / "binaries").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached(["key"], lambda: b"second") == b"second"
    assert cached(["key"], lambda: b"third") == b"second"


@pytest.mark.parametrize("damage", [lambda x: x.write_bytes(b"?"), lambda x: x.unlink()])
def test_a_damaged_alias_is_rebuilt(folder, damage):
    cached(["key"], lambda: b"first", ["alias"])
    damage(*(folder / "binaries").glob("*.alias"))
    cached(["key"], lambda: b"second", ["alias"])
    assert by_alias(["alias"]) == b"first"


def test_a_cache_that_others_can_write_is_not_trusted(folder):
    cached(["key"], lambda: b"first")
    assert folder.stat().st_mode & 0o077 == 0
    folder.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users can write"):
        assert cached(["key"], lambda: b"second") == b"second"


@pytest.mark.parametrize("owner, wanted", [(0, b"first"), (54321, b"second")])
def test_an_entry_of_another_user_is_not_trusted_unless_root(folder, monkeypatch, owner, wanted):
    cached(["key"], lambda: b"first")
    real = os.fstat
    monkeypatch.setattr(
        os, "fstat", lambda file: os.stat_result((*real(file)[:4], owner, *real(file)[5:]))
    )
    assert cached(["key"], lambda: b"second") == wanted


def test_with_no_writable_cache_there_is_one_warning(folder):
    folder.write_text("a file is in the way")
    with pytest.warns(RuntimeWarning, match="not keeping kernels") as caught:
        assert [cached([key], key.encode) for key in "abc"] == [b"a", b"b", b"c"]
    assert len(caught) == 1


@pytest.mark.slow
def test_sixteen_processes_share_an_empty_cache_while_one_is_killed(folder, tmp_path):
    killer = tmp_path / "compiler"
    killer.write_text('#!/bin/sh\n[ "$1" = --version ] && exec c++ --version\nkill -9 $PPID\n')
    killer.chmod(0o755)
    killed = start_python("-c", ONE_CALL, CXX=killer)
    others = [start_python("-c", ONE_CALL) for _ in range(16)]
    assert [process.communicate()[0] for process in others] == ["8.0\n"] * 16
    assert killed.wait() == -9


@pytest.mark.parametrize("target", ["gfx928", "sm90"])
@pytest.mark.toolchain
@pytest.mark.slow
def test_many_sizes_compile_few_kernels_and_a_second_process_none(folder, target):
    script = """
import numpy as np, portable_gemm as pg
a, b = np.empty((2048, 1024), "f2"), np.empty((1024, 1024), "f2").T
for m in range(1, 2049):
    pg.plan(a[:m], b)
"""

    def entries():
        assert python("-c", script, PORTABLE_GEMM_TARGET=target).returncode == 0
        paths = (folder / "binaries").iterdir()
        return {(path.name, path.stat().st_ino) for path in paths if path.suffix != ".alias"}

    first = entries()
    assert len(first) <= 1 + 10  # One of them is the emulator itself.
    assert entries() == first
