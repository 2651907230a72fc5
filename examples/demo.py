"""Multiplies two matrices, and runs a part of the suite, for a CUDA and a HIP target."""

import subprocess
import sys

import numpy as np
from places import one_place_per_vendor

import portable_gemm as pg


def main() -> int:
    random = np.random.default_rng(0)
    a = random.standard_normal((200, 320)).astype(np.float16)
    b = random.standard_normal((320, 168)).astype(np.float16)
    wanted = np.maximum(a.astype(np.float64) @ b, 0)
    passed = True
    for description, place in one_place_per_vendor():
        with pg.use(**place):
            got = pg.gemm(a, b, activation="relu")
        error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
        print(f"\n{description}: relu(a @ b) is within {error:.1e} of float64\n", flush=True)
        options = [f"--{name}={value}" for name, value in place.items()]
        suite = [sys.executable, "-m", "portable_gemm", "suite", *options]
        status = subprocess.call([*suite, "--gtest_filter=*crosswise.tensor_op_128x128x*"])
        passed = passed and status == 0 and error < 1e-3
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
