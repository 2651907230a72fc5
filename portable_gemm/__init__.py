"""One description of a matrix-multiply kernel, lowered to CUDA or HIP. See docs/api.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from portable_gemm.arrays.packed import pack, unpack
    from portable_gemm.arrays.quantised import Quantized, dequantize
    from portable_gemm.arrays.quantising import quantize
    from portable_gemm.description.kernel import Kernel
    from portable_gemm.description.tracing import activate, epilogue
    from portable_gemm.errors import Error
    from portable_gemm.lowering.source import lower
    from portable_gemm.ops.attention import attention
    from portable_gemm.ops.conv import conv2d, conv3d, conv_transpose2d
    from portable_gemm.ops.experts import moe
    from portable_gemm.ops.gemm import gemm, plan
    from portable_gemm.ops.grouped import gemm_grouped
    from portable_gemm.ops.kinds import gemm_array, gemm_planar
    from portable_gemm.runtime.selection import use

__all__ = [
    "Error",
    "Kernel",
    "Quantized",
    "activate",
    "attention",
    "conv2d",
    "conv3d",
    "conv_transpose2d",
    "dequantize",
    "epilogue",
    "gemm",
    "gemm_array",
    "gemm_grouped",
    "gemm_planar",
    "lower",
    "moe",
    "pack",
    "plan",
    "quantize",
    "unpack",
    "use",
]
__version__ = "0.1.0"

# Each is loaded on first use, so a program that only might multiply pays nothing for the import.
_HOMES = {
    "Error": "errors",
    "Kernel": "description.kernel",
    "attention": "ops.attention",
    "gemm_grouped": "ops.grouped",
    "lower": "lowering.source",
    "moe": "ops.experts",
    "quantize": "arrays.quantising",
    "use": "runtime.selection",
    **dict.fromkeys(("Quantized", "dequantize"), "arrays.quantised"),
    **dict.fromkeys(("conv2d", "conv3d", "conv_transpose2d"), "ops.conv"),
    **dict.fromkeys(("activate", "epilogue"), "description.tracing"),
    **dict.fromkeys(("gemm", "plan"), "ops.gemm"),
    **dict.fromkeys(("gemm_array", "gemm_planar"), "ops.kinds"),
    **dict.fromkeys(("pack", "unpack"), "arrays.packed"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
