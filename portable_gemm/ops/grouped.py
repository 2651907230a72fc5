"""`gemm_grouped`. docs/experts.md describes each argument."""

import functools
from collections.abc import Sequence
from typing import Any

from portable_gemm.ops.coded import taken_apart
from portable_gemm.ops.gemm import with_epilogue
from portable_gemm.ops.grouped_product import OPERATORS, multiply_groups
from portable_gemm.ops.routing import as_operator, routed, traceable
from portable_gemm.planning.grouped import ENDS
from portable_gemm.planning.options import Keywords
from portable_gemm.runtime.selection import current_choice

_ALONG_M = functools.partial(multiply_groups, "m")


@traceable
def gemm_grouped(
    a: Any,
    b: Any,
    offsets: Any,
    *,
    bias: Any = None,
    activation: str | None = None,
    epilogue: Any = None,
    inputs: Sequence[Any] = (),
    out: Any = None,
    out_dtype: Any = None,
    precision: str | None = None,
) -> Any:
    """Each group of `a`'s rows times its own matrix of `b`, which is (groups, k, n).

    `offsets` holds each group's end, and is read on the device. Rows past the last give zeros.
    """
    keywords = Keywords(activation, out_dtype, precision, epilogue=epilogue)
    values, keywords = with_epilogue((a, b, None, bias, out, 1, 1), keywords, inputs)
    values, keywords = taken_apart((*values[:ENDS], offsets, *values[ENDS + 1 :]), keywords)
    return routed(_ALONG_M, as_operator(OPERATORS["m"]), current_choice(), values, keywords)
