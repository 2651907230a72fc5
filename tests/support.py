"""Helpers that tests share."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import portable_gemm as pg

ROOT = Path(__file__).resolve().parent.parent
BF16 = ml_dtypes.bfloat16
CUDA_TARGETS = ("sm60", "sm70", "sm75", "sm80", "sm90")
HIP_TARGETS = ("gfx906", "gfx928", "gfx936", "gfx90a", "gfx942", "gfx1100")
# These differ from the ones above only in their rows and numbers, so fewer tests take them.
_LIKE_TARGETS = (
    *("sm86", "sm89", "sm100", "sm120"),
    *("gfx908", "gfx950", "gfx938", "gfx1030", "gfx1151", "gfx1201"),
)
ALL_TARGETS = CUDA_TARGETS + HIP_TARGETS + _LIKE_TARGETS
ON_HOPPER = (*CUDA_TARGETS, "sm86", "sm89")


def whole(*shape, dtype=np.float16, seed=0):
    """Whole numbers so small that their products and sums are exact in every type."""
    random = np.random.default_rng([seed, *shape])
    return random.integers(0 if np.dtype(dtype).kind == "u" else -3, 4, shape).astype(dtype)


def normal(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def assert_same(got, wanted):
    assert got.shape == np.shape(wanted)
    np.testing.assert_array_equal(got.astype(np.float64), np.asarray(wanted, np.float64))


def kernel(**changes):
    fields = {"a": "f16:row", "b": "f16:column", "c": "f16:row"}
    return pg.Kernel(**fields | {"threadblock": (64, 64, 32), "warp": (32, 32, 32)} | changes)


def start_python(*arguments, **variables):
    """A fresh interpreter on this checkout. A variable that is None is removed."""
    paths = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    merged = os.environ | {"PYTHONPATH": paths} | variables
    environment = {name: str(value) for name, value in merged.items() if value is not None}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], env=environment, text=True, **pipes
    )


def python(*arguments, **variables):
    process = start_python(*arguments, **variables)
    output, errors = process.communicate(timeout=600)
    return subprocess.CompletedProcess(arguments, process.returncode, output, errors)


class Place:
    """Calls `gemm` on NumPy arrays. For a card, it first mirrors their memory there, byte for byte,
    so that the kernel meets the same strides, alignment and surroundings."""

    def __init__(self, backend):
        self.backend = backend

    def gemm(self, *arrays, **keywords):
        return self.call(pg.gemm, *arrays, **keywords)

    def call(self, function, *arrays, **keywords):
        if self.backend == "emulator":
            return function(*arrays, **keywords)
        mirrors = {}
        arrays = [_mirror(x, mirrors) for x in arrays]
        result = function(*arrays, **{name: _mirror(x, mirrors) for name, x in keywords.items()})
        for host, device in mirrors.values():
            host[...] = device.get()
        if isinstance(result, tuple) and "out" not in keywords:
            return tuple(each.get(order="A") for each in result)
        return keywords["out"] if "out" in keywords else result.get(order="A")


def _mirror(array, mirrors):
    import cupy

    if isinstance(array, (tuple, list)):
        return tuple(_mirror(x, mirrors) for x in array)
    if isinstance(array, pg.Quantized):
        return array.holding(array.encoding, _mirror(array.arrays, mirrors))
    if not isinstance(array, np.ndarray):
        return array
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    host = owner.ravel(order="K").view(np.uint8)
    _, device = mirrors.setdefault(id(owner), (host, cupy.asarray(host)))
    start = device.data + (array.ctypes.data - owner.ctypes.data if array.size else 0)
    return cupy.ndarray(array.shape, array.dtype, start, array.strides)
