"""Times quantised products against PyTorch's, on drawn layers of models from 4,096 wide.

The baseline is cuBLAS on 16-bit weights, or for two fp8 operands torch._scaled_mm. An argument is
the seed.
"""

import sys
from collections.abc import Callable
from random import Random
from typing import Any, NamedTuple

import torch
from quantised_layers import SCHEMES, drawn, on_card
from verdicts import verdict

import portable_gemm as pg
from portable_gemm.profiler.table import kernel_summary
from portable_gemm.profiler.timing import median_seconds
from portable_gemm.profiler.workloads import Effort, Workload
from portable_gemm.runtime.selection import current_choice, locate

SEED = 20261501
LAYERS = 8
EFFORT = Effort(rounds=8, round_seconds=0.005)


class Group(NamedTuple):
    schemes: tuple[str, ...]
    rows: tuple[int, int]
    mean: float
    floor: float
    target: str = "sm90"


GROUPS = {
    "int4, 1 to 16 rows": Group(("int4",), (1, 16), 2.6, 1.7),
    "int4, 32 to 64 rows": Group(("int4",), (32, 64), 1.8, 1.2),
    "int4, 256 rows": Group(("int4",), (256, 256), 0.95, 0.8),
    "int4, 2,048 rows": Group(("int4",), (2048, 2048), 0.85, 0.75),
    "int4 on sm75, 1 to 16 rows": Group(("int4",), (1, 16), 2.0, 1.3, "sm75"),
    "mxfp4, 1 to 16 rows": Group(("mxfp4",), (1, 16), 2.4, 1.6),
    "fp8 by fp8": Group(("fp8 by rows", "fp8 by blocks"), (128, 8192), 1.0, 0.9),
}


def values_of(operand: Any) -> torch.Tensor:
    return pg.dequantize(operand) if isinstance(operand, pg.Quantized) else operand.float()


def baseline_for(problem: Workload, sets: list[Any], dtype: Any) -> Callable[[int], Any]:
    if not SCHEMES[problem.name].quantises_a:
        weights = [pg.dequantize(w).to(dtype) for _, w in sets]
        return lambda i: sets[i][0] @ weights[i].T
    arguments = [scaled_mm_arguments(*each) for each in sets]
    return lambda i: torch._scaled_mm(*arguments[i], out_dtype=dtype)


def scaled_mm_arguments(a: pg.Quantized, w: pg.Quantized) -> tuple[Any, ...]:
    (a_codes, a_scales, *_), (w_codes, w_scales, *_) = a.arrays, w.arrays
    codes = (each.view(torch.float8_e4m3fn) for each in (a_codes, w_codes.T))
    return *codes, a_scales, w_scales.contiguous().T


def ratio(problem: Workload) -> float:
    runtime = locate(current_choice()).runtime
    sets = on_card(problem, runtime.device.l2_bytes)
    dtype = getattr(torch, problem.a.type.array_name)

    def ours(i: int) -> torch.Tensor:
        return pg.gemm(sets[i][0], sets[i][1].T, out_dtype=dtype)

    baseline, (a, w) = baseline_for(problem, sets, dtype), sets[0]
    exact, eps = values_of(a) @ values_of(w).T, torch.finfo(dtype).eps
    for call in (ours, baseline):
        torch.testing.assert_close(call(0).float(), exact, rtol=eps, atol=4 * eps)
    own, theirs = median_seconds([ours, baseline], range(len(sets)), EFFORT, runtime)
    kernel = pg.plan(a, w.T, out_dtype=dtype).kernel
    way = kernel_summary(kernel) + " after decoding" * (not kernel.b_coding)
    print(f"{problem.name} {problem}: {own * 1e6:.1f} us, {theirs / own:.2f}; {way}", flush=True)
    return theirs / own


def main() -> None:
    seed, lines = int(sys.argv[1]) if len(sys.argv) > 1 else SEED, []
    for name, (schemes, rows, mean, floor, target) in GROUPS.items():
        random = Random(f"{seed} {name}")
        problems = [x for each in schemes for x in drawn(random, each, target, rows, LAYERS, 4096)]
        with pg.use(target=target):
            ratios = [ratio(problem) for problem in problems]
        lines.append(verdict(name, ratios, mean, floor))
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
