"""The quantised layers that are timed: how they are drawn, and their operands on a card."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np

import portable_gemm as pg
from portable_gemm.description.elements import BF16, F16, Operand
from portable_gemm.profiler.draws import between, layer
from portable_gemm.profiler.workloads import Workload


class Scheme(NamedTuple):
    format: str
    block: Any = None
    a_block: Any = None
    quantises_a: bool = False


SCHEMES = {
    "int4": Scheme("int4", 128),
    "mxfp4": Scheme("mxfp4"),
    "fp8 weights": Scheme("fp8"),
    "fp8 by rows": Scheme("fp8", quantises_a=True),
    "fp8 by blocks": Scheme("fp8", (128, 128), 128, quantises_a=True),
}


def problem_of(scheme: str, target: str, size: tuple[int, int, int], is_bf16: bool) -> Workload:
    by_rows = Operand(BF16 if is_bf16 else F16, True)
    return Workload(size, by_rows, by_rows.transposed(), by_rows, target=target, name=scheme)


def drawn(
    random: Random, scheme: str, target: str, rows: tuple[int, int], count: int, narrowest: int
) -> Iterator[Workload]:
    """f16 and bf16 take turns where the target has both. Products of fp8 give bf16."""
    for index in range(count):
        step = 8 if rows[0] > 64 else 1
        m, (n, k) = between(random, *rows, step), layer(random, narrowest)
        # PyTorch takes scales by blocks only if a row has a multiple of four.
        size = m, n, round(k / 512) * 512 if SCHEMES[scheme].a_block else k
        is_bf16 = SCHEMES[scheme].quantises_a or (index % 2 == 1 and target != "sm75")
        yield problem_of(scheme, target, size, is_bf16)


def quantised(problem: Workload, x: Any, w: Any) -> tuple[Any, pg.Quantized]:
    scheme = SCHEMES[problem.name]
    a = pg.quantize(x, scheme.format, block=scheme.a_block) if scheme.quantises_a else x
    return a, pg.quantize(w, scheme.format, block=scheme.block)


def on_host(problem: Workload) -> tuple[Any, pg.Quantized]:
    """Small ones, which get the same kernels."""
    return quantised(problem, *(np.ones((256, 4096), problem.a.type.dtype) for _ in "xw"))


def on_card(problem: Workload, cache_bytes: int) -> list[tuple[Any, pg.Quantized]]:
    """So many sets that they fill the L2 cache twice."""
    import torch

    (m, n, k), dtype = problem.size, getattr(torch, problem.a.type.array_name)

    def one() -> tuple[Any, pg.Quantized]:
        x, w = (torch.randn(rows, k, device="cuda", dtype=dtype) for rows in (m, n))
        return quantised(problem, x, w * k**-0.5)

    first = one()
    count = math.ceil(2 * cache_bytes / sum(each.nbytes for each in first))
    return [first, *(one() for _ in range(max(1, count - 1)))]
