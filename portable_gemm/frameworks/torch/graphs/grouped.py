"""Makes a graph's grouped products and mixtures of experts the model's products."""

from typing import Any

import torch
from torch.fx import Graph

from portable_gemm.frameworks.products import GROUPED, GROUPED_ALONG_K, MOE
from portable_gemm.frameworks.torch.graphs.nodes import aten
from portable_gemm.frameworks.torch.graphs.operators import PRODUCT
from portable_gemm.frameworks.torch.grouped import READERS
from portable_gemm.ops.pytorch.arguments import as_arguments
from portable_gemm.ops.pytorch.operators import OPERATORS
from portable_gemm.ops.pytorch.settings import as_text

_OURS = {OPERATORS[name]: name for name in (GROUPED, GROUPED_ALONG_K, MOE)}


def _as_ours(*given: Any, **named: Any) -> Any:
    """A decomposition, so it serves the backward pass too."""
    reading = given[0].device.type in ("cpu", "cuda") and READERS["_grouped_mm"](*given, **named)
    if not reading:
        return NotImplemented
    values, keywords = reading.product.for_gemm()
    arguments = as_arguments(values, as_text(keywords._asdict()))
    with torch._C._AutoDispatchBelowAutograd():
        return reading.as_operators(PRODUCT(reading.product.operation, *arguments)[0])


DECOMPOSITIONS = {aten._grouped_mm.default: _as_ours} if hasattr(aten, "_grouped_mm") else {}


def adopt_grouped(graph: Graph) -> None:
    """A scope then counts them, and decides where they run."""
    for node in [x for x in graph.nodes if x.op == "call_function" and x.target in _OURS]:
        node.target, node.args = PRODUCT, (_OURS[node.target], *node.args[:-1])
        node.meta.pop("eager_input_vals", None)  # Inductor matches these to the arguments.
