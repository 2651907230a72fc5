"""Times SwiGLU as one kernel against PyTorch's two products, SiLU and multiply, on drawn layers.

An argument is the seed.
"""

import math
import random
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import torch
from torch.nn.functional import linear, silu

import portable_gemm as pg
from portable_gemm.profiler.table import kernel_summary
from portable_gemm.profiler.timing import median_seconds
from portable_gemm.profiler.workloads import Effort
from portable_gemm.runtime.selection import current_choice, locate

SEED = 20261301
LAYERS = 24
WIDTHS = (896, 1152, 1536, 2048, 2304, 2560, 2880, 3072, 3584, 4096, 5120, 5376, 6144, 7168, 8192)

Layer = tuple[torch.Tensor, ...]  # The activations, and the weights of the gate and of up.


@pg.epilogue
def swiglu(gate, up):
    return pg.activate(gate, "silu") * up


def ours(layer: Layer, **settings: object) -> torch.Tensor:
    x, gate, up = layer
    return pg.gemm(x, (gate.T, up.T), epilogue=swiglu, **settings)


def baseline(layer: Layer) -> torch.Tensor:
    x, gate, up = layer
    return silu(linear(x, gate)) * linear(x, up)


def draw(generator: random.Random, index: int) -> tuple[int, int, int, torch.dtype]:
    """The rows are spread evenly from 16 to 4,096, on a logarithmic scale."""
    width = generator.choice(WIDTHS)
    inner = round(width * generator.uniform(2.5, 4) / 128) * 128
    rows = round(16 * 256 ** ((index + generator.random()) / LAYERS))
    return rows, inner, width, (torch.float16, torch.bfloat16)[index % 2]


def layers(rows: int, inner: int, width: int, dtype: torch.dtype) -> list[Layer]:
    """So many that they fill the L2 cache twice."""
    cache = locate(current_choice()).runtime.device.l2_bytes
    count = max(2, math.ceil(cache / ((rows + 2 * inner) * width)))
    shapes = (rows, 1), (inner, width**-0.5), (inner, width**-0.5)
    return [
        tuple(torch.randn(n, width, device="cuda", dtype=dtype) * scale for n, scale in shapes)
        for _ in range(count)
    ]


def main() -> int:
    generator = random.Random(int(sys.argv[1]) if len(sys.argv) > 1 else SEED)
    runtime, ratios = locate(current_choice()).runtime, []
    for index in range(LAYERS):
        sets = layers(*(size := draw(generator, index)))
        x, gate, up = sets[0]
        exact = baseline(tuple(each.double() for each in sets[0]))
        torch.testing.assert_close(
            ours(sets[0]).double(), exact, rtol=torch.finfo(x.dtype).eps, atol=1e-3
        )
        own, theirs = median_seconds([ours, baseline], sets, Effort(), runtime)
        ratios.append(theirs / own)
        kernel = kernel_summary(pg.plan(x, (gate.T, up.T), epilogue=swiglu).kernel)
        print(*size, f"{own * 1e6:.1f} us, {ratios[-1]:.2f}; {kernel}", flush=True)
    print(f"SwiGLU: mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
