"""Operators that may hold products which we cannot see: custom ones, and PyTorch's newest."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from portable_gemm.frameworks.coverage import UNKNOWN_REASON, largest_product, suggests_a_product

# Of operators in these namespaces, the name tells whether they hold products.
_PYTORCHS_OWN = re.compile(
    r"aten|_?quantized|quantized_decomposed|quantization|sparse|mkl|mkldnn(_prepacked)?|onednn"
    r"|prepacked|(inductor_|rng|debug)?prims?|_?inductor(_test)?|static_runtime|profiler|streams"
    r"|_?c10d(_functional)?(_autograd)?|symm_mem|fsdp|_dtensor|export|onnx(_symbolic)?|_native"
    r"|flex_lib|debug_mode_ops"
)
_ONLY_REARRANGES = re.compile("pack($|_)|pack_gemm|reorder|flatten_weight|_search|_thnn_fused")


def is_pytorchs_own(name: str) -> bool:
    return bool(_PYTORCHS_OWN.fullmatch(name.partition("::")[0]))


def may_hold_products(name: str) -> bool:
    """`name` is as in `aten::mm.out`."""
    space, _, rest = name.partition("::")
    packet = rest.partition(".")[0]
    if is_pytorchs_own(name):
        is_product = suggests_a_product(packet) and not _ONLY_REARRANGES.search(packet)
        return is_product and not is_composite(name)
    return space != "portable_gemm"


def is_composite(name: str) -> bool:
    """Such an operator promises to consist of other operators, which we do see."""
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    return bool(has("CompositeImplicitAutograd")) and not (has("CPU") or has("CUDA"))


def tensor_leaves(value: Any) -> list[Any]:
    return [x for x in tree_leaves(value) if isinstance(x, torch.Tensor)]


def arithmetic_of(
    operator: Any, given: Sequence[Any], named: Mapping[str, Any], result: Any
) -> tuple[str, int]:
    """The reason why it is a fallback, and its multiply-adds."""
    # PyTorch 2.4 files a user's formula under each overload.
    if formula := flop_registry.get(operator.overloadpacket) or flop_registry.get(operator):
        flops = formula(*given, **named, out_val=result)
        return "it does its products in a kernel of its own", int(flops) // 2
    arrays = tensor_leaves((given, named, result))
    remedy = "; torch.utils.flop_counter.register_flop_formula can give its true count"
    return UNKNOWN_REASON + remedy, largest_product(x.numel() for x in arrays)


def on_new_operators(notice: Callable[[str], None]) -> None:
    """Calls `notice` with each operator's name when Python first asks for it.

    PyTorch has no hook for definitions, and a library may be imported inside a scope.
    """
    namespace = type(torch.ops.aten)
    look_up = namespace.__getattr__

    def look_up_and_notice(space: Any, name: str) -> Any:
        packet = look_up(space, name)
        for overload in packet.overloads():
            notice(f"{space.name}::{name}.{overload}".removesuffix(".default"))
        return packet

    namespace.__getattr__ = look_up_and_notice
