"""One description of a matrix-multiply kernel, lowered to CUDA or HIP. See docs/api.md."""

from portable_gemm.description.kernel import Kernel
from portable_gemm.errors import Error
from portable_gemm.lowering.source import lower
from portable_gemm.ops.gemm import gemm, plan
from portable_gemm.ops.kinds import gemm_array, gemm_planar
from portable_gemm.ops.packed import pack, unpack
from portable_gemm.runtime.selection import use

__all__ = [
    "Error",
    "Kernel",
    "gemm",
    "gemm_array",
    "gemm_planar",
    "lower",
    "pack",
    "plan",
    "unpack",
    "use",
]
__version__ = "0.1.0"
