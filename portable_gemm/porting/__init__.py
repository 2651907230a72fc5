"""Records a model layer by layer, and holds two records against each other. See docs/porting.md."""

from portable_gemm.porting.comparison import Comparison, compare
from portable_gemm.porting.recording import port
from portable_gemm.porting.records import Record

__all__ = ["Comparison", "Record", "compare", "port"]
