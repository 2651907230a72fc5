from portable_gemm.description.kernel import Kernel
from portable_gemm.description.target import Target
from portable_gemm.description.values import ceil_div

MIN_STEPS_IN_SLICE = 4


def filling_slices(m: int, n: int, k: int, batches: int, kernel: Kernel, target: Target) -> int:
    """As many slices of k as give each processor one block."""
    (tile_m, tile_n, tile_k), (cluster_m, cluster_n) = kernel.threadblock, kernel.cluster
    clusters = ceil_div(m, tile_m * cluster_m) * ceil_div(n, tile_n * cluster_n) * batches
    idle = target.processors // (clusters * cluster_m * cluster_n)
    return max(1, min(idle, k // (tile_k * MIN_STEPS_IN_SLICE)))
