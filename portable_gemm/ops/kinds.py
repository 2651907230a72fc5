"""`gemm_array` and `gemm_planar`."""

import itertools
from collections.abc import Sequence
from typing import Any

from portable_gemm.description.kernel import Kernel
from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.ops.call import each_result
from portable_gemm.ops.product import NAMES
from portable_gemm.ops.product_sets import Settings, multiply_sets
from portable_gemm.ops.routing import as_operator, routed, traceable
from portable_gemm.runtime.selection import current_choice


@traceable
def gemm_array(
    a_list: Sequence[Any],
    b_list: Sequence[Any],
    c_list: Sequence[Any] | None = None,
    *,
    alpha: Any = 1,
    beta: Any = 1,
    bias: Sequence[Any] | None = None,
    activation: str | None = None,
    out: Sequence[Any] | None = None,
    out_dtype: Any = None,
    precision: str | None = None,
    split_k: int | None = None,
    kernel: Kernel | None = None,
) -> list[Any]:
    """`gemm` for each position of the lists, in one launch. Sizes may differ; types may not."""
    settings = Settings("array", activation, out_dtype, precision, split_k, kernel)
    count = len(_as_list("a_list", a_list, None))
    names = "a_list", "b_list", "c_list", "bias", "out"
    given = a_list, b_list, c_list, bias, out
    lists = [_as_list(name, items, count) for name, items in zip(names, given, strict=True)]
    if not count:
        settings.options()  # Wrong ones are refused all the same.
        return []
    return list(_run(lists, alpha, beta, settings))


@traceable
def gemm_planar(
    a: Sequence[Any],
    b: Sequence[Any],
    c: Sequence[Any] | None = None,
    *,
    alpha: Any = 1,
    beta: Any = 1,
    bias: Sequence[Any] | None = None,
    conjugate: Any = None,
    out: Sequence[Any] | None = None,
    out_dtype: Any = None,
    precision: str | None = None,
    split_k: int | None = None,
    kernel: Kernel | None = None,
) -> tuple[Any, Any]:
    """`gemm` for complex matrices, each given as its (real, imaginary) planes."""
    settings = Settings("planar", None, out_dtype, precision, split_k, kernel, conjugate)
    pairs = [_as_list(name, x, 2) for name, x in zip(NAMES, (a, b, c, bias, out), strict=False)]
    for name, (real, imaginary) in zip(NAMES, pairs, strict=False):
        if (real is None) != (imaginary is None):
            raise ArgumentTypeError(f"{name} needs both of its planes")
    real, imaginary = _run(pairs, alpha, beta, settings)
    return real, imaginary


def _as_list(name: str, items: Any, count: int | None) -> list[Any]:
    if items is None and count is not None:
        return [None] * count
    if not isinstance(items, (list, tuple)):
        raise ArgumentTypeError(
            f"{name} must be a list or tuple of arrays; got a {type(items).__name__}"
        )
    if count not in (None, len(items)):
        raise ArgumentError(f"{name} has {len(items)} items, and needs {count}")
    return list(items)


def _run(lists: list[list[Any]], alpha: Any, beta: Any, settings: Settings) -> tuple[Any, ...]:
    values = *itertools.chain(*zip(*lists, strict=True)), alpha, beta
    name = f"gemm_{settings.kind}"
    return each_result(routed(multiply_sets, as_operator(name), current_choice(), values, settings))
