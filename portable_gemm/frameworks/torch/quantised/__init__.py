"""Reads PyTorch's scaled and quantised operators as products.

A reader raises an ArgumentError, with the reason, for what it must leave to PyTorch. It looks at no
value and changes nothing in place, so the compile backend can trace it.
"""

from collections.abc import Callable

from portable_gemm.frameworks.torch.products import Reading
from portable_gemm.frameworks.torch.quantised import scaled, weights

READERS: dict[str, Callable[..., Reading]] = {
    "_scaled_mm": scaled.read_scaled if scaled.HAS_PLAIN_RESULT else scaled.refuse_amax,
    "_scaled_mm_v2": scaled.read_recipes,
    "_weight_int8pack_mm": weights.read_int8,
    "_weight_int4pack_mm": weights.read_int4,
    "_weight_int4pack_mm_for_cpu": weights.read_int4,
    "_weight_int4pack_mm_with_scales_and_zeros": weights.read_int4_with_zeros,
}
