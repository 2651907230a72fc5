import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import assert_same, product, python, whole

import portable_gemm as pg
from portable_gemm.description.target import find_target
from portable_gemm.runtime.cuda import adapt_target
from portable_gemm.runtime.interface import Device
from portable_gemm.runtime.selection import current_choice, locate

TWO_CALLS = """
import numpy as np, portable_gemm as pg
for _ in range(2):
    print(pg.gemm(np.ones(8, "f2"), np.ones(8, "f2")))
"""
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}


@pytest.mark.parametrize(
    "text, backend",
    [("", "auto"), ("CUDA", "cuda"), ("rocm", "hip"), ("Hygon", "hip"), ("dcu", "hip")],
)
def test_backend_names(monkeypatch, text, backend):
    monkeypatch.setenv("PORTABLE_GEMM_BACKEND", text)
    assert current_choice().backend == backend


@pytest.mark.parametrize("variable", ["PORTABLE_GEMM_BACKEND", "PORTABLE_GEMM_TARGET"])
def test_a_wrong_variable_is_named(monkeypatch, variable):
    monkeypatch.setenv(variable, "metal")
    with pytest.raises(ValueError, match=variable):
        pg.gemm(whole(8), whole(8))


def test_use_nests_and_stays_in_its_thread(monkeypatch):
    monkeypatch.setenv("PORTABLE_GEMM_TARGET", "sm_70")
    seen = []
    with pg.use(target="sm75"), pg.use(backend="emulator"):
        thread = threading.Thread(target=lambda: seen.append(current_choice().target.name))
        thread.start()
        thread.join()
        assert current_choice().target.name == "sm75"
    assert seen == [current_choice().target.name] == ["sm70"]


def test_the_emulators_own_target():
    assert str(locate(current_choice())) == "gfx928, EMULATED on the CPU"


def test_with_no_gpu_auto_warns_once_and_emulates():
    done = python("-W", "always", "-c", TWO_CALLS, PORTABLE_GEMM_BACKEND=None, **NO_GPU)
    assert done.stdout == "8.0\n8.0\n"
    assert done.stderr.count("EMULATED") == 1


def test_a_missing_backend_is_never_replaced():
    done = python("-c", TWO_CALLS, PORTABLE_GEMM_BACKEND="cuda", **NO_GPU)
    assert not done.stdout
    assert "needs an NVIDIA GPU" in done.stderr and "pip install" in done.stderr


def test_a_missing_compiler_is_named(tmp_path):
    done = python("-c", TWO_CALLS, CXX="no-such-compiler", PORTABLE_GEMM_CACHE_DIR=tmp_path)
    assert "Install g++ or clang++" in done.stderr


def test_importing_loads_no_extra():
    script = """
import sys
before = set(sys.modules)
from portable_gemm import *
print(*{name.split(".")[0] for name in set(sys.modules) - before})
"""
    loaded = set(python("-c", script).stdout.split())
    assert "portable_gemm" in loaded
    assert not loaded & {"torch", "cupy", "cuda", "hip", "typer", "rich", "ml_dtypes"}


def test_calls_from_several_threads():
    pairs = [(whole(40, 72, seed=seed), whole(72, 56, seed=seed)) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        for result, pair in zip(pool.map(lambda pair: pg.gemm(*pair), pairs), pairs, strict=True):
            assert_same(result, product(*pair))


def test_a_call_after_import_and_fork():
    script = f"import os, portable_gemm\nos.wait() if os.fork() else exec({TWO_CALLS!r})"
    assert python("-c", script).stdout == "8.0\n8.0\n"


@pytest.mark.parametrize(
    "card, shared_memory, name",
    [
        ("sm_61", 49152, "sm60"),
        ("sm_72", 98304, "sm70"),
        ("sm_86", 101376, "sm86"),
        ("sm_87", 166912, "sm87"),
        ("sm_89", 101376, "sm89"),
        ("sm_90", 232448, "sm90"),
        ("sm_103", 232448, "sm100"),
        ("sm_121", 101376, "sm120"),
    ],
)
def test_a_card_gets_the_best_target_within_its_limits(card, shared_memory, name):
    target = adapt_target(None, Device("card", 0, card, 50, shared_memory, 32))
    assert (target.name, target.shared_memory, target.processors) == (name, shared_memory, 50)


@pytest.mark.parametrize("name", ["sm80", "gfx928"])
def test_a_target_that_the_card_cannot_run_is_refused(name):
    with pytest.raises(ValueError, match=f"{name} cannot run on T4"):
        adapt_target(find_target(name), Device("T4", 0, "sm_75", 40, 65536, 32))
