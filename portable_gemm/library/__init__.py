"""Named operations on raw device pointers, for engines that manage their own memory.

docs/library.md is the manual.
"""

from portable_gemm.library.catalogue import find, operations
from portable_gemm.library.configurations import (
    GemmArguments,
    GemmArrayConfiguration,
    GemmBatchedConfiguration,
    GemmConfiguration,
    GemmPlanarComplexBatchedConfiguration,
    GemmPlanarComplexConfiguration,
)
from portable_gemm.library.names import Layout, NumericType, OpClass
from portable_gemm.library.operation import Operation, Status

__all__ = [
    "GemmArguments",
    "GemmArrayConfiguration",
    "GemmBatchedConfiguration",
    "GemmConfiguration",
    "GemmPlanarComplexBatchedConfiguration",
    "GemmPlanarComplexConfiguration",
    "Layout",
    "NumericType",
    "OpClass",
    "Operation",
    "Status",
    "find",
    "operations",
]
