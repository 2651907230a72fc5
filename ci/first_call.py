"""Prints how long the first call of a new kernel takes, from an empty cache."""

import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import torch

import portable_gemm as pg

with tempfile.TemporaryDirectory() as cache:
    os.environ["PORTABLE_GEMM_CACHE_DIR"] = cache
    for dtype, size, activation in (
        (torch.float16, 4096, None),
        (torch.bfloat16, 4096, "gelu"),
        (torch.float16, 4095, None),
        (torch.float32, 4096, None),
    ):
        a = torch.randn(size, size, device="cuda", dtype=dtype)
        torch.cuda.synchronize()
        start = time.perf_counter()
        pg.gemm(a, a.T, activation=activation)
        torch.cuda.synchronize()
        print(
            f"first call, {dtype} {size}^3 {activation or ''}: {time.perf_counter() - start:.2f} s"
        )
