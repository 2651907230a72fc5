"""The operator that stands for a model's product in a compiled graph, which has its own gradients.

It is any of our functions. Inside `ported()`, that block's backend, target and precision apply to
it, and its coverage counts the work.
"""

import functools
from typing import Any

import torch

from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.torch.scopes import in_force
from portable_gemm.ops.call import each_result
from portable_gemm.ops.pytorch.arguments import SCHEMA, values_of
from portable_gemm.ops.pytorch.definitions import Definition, defined
from portable_gemm.ops.pytorch.operators import LIBRARY, fake_results
from portable_gemm.ops.pytorch.running import (
    choice_for,
    flushes_subnormals,
    for_backward_pass,
    is_in_backward_pass,
)
from portable_gemm.ops.pytorch.settings import as_text, from_text
from portable_gemm.planning.problem import A, B
from portable_gemm.runtime.selection import Choice

WAS_WIDE = {"precision": "ieee"}  # The setting of a product that the model has in f32.


def _run(name: str, tensors: Any, numbers: Any, slots: str, settings: str) -> list[Any]:
    values, scopes = values_of(tensors, numbers, slots), [x for x in in_force() if x.choice]
    choice = (scopes and scopes[-1].choice) or choice_for(values[A])
    if "ieee" in settings and flushes_subnormals(choice, values[A]):
        values[A], values[B] = values[A].float(), values[B].float()
    if scopes and (precision := scopes[-1].precision_for(values[A].dtype)):
        settings = _with_precision(settings, precision)
    definition = defined(name, settings)
    if is_in_backward_pass():
        _keep_subnormals(choice, definition, values)
    results = each_result(definition.run(choice, values))
    for scope in scopes:
        count = Product(name, tuple(definition.put_together(values)), {}).multiply_adds(results[0])
        scope.coverage.count(count * definition.products)
    return list(results)


@functools.lru_cache(maxsize=1024)
def _with_precision(settings: str, precision: str) -> str:
    return as_text(from_text(settings) | {"precision": precision})


def _keep_subnormals(choice: Choice, definition: Definition, values: list[Any]) -> None:
    a = values[A]
    for slot in definition.operand_slots(values) - {A} if a.dtype == torch.float16 else ():
        values[A], values[slot] = for_backward_pass(choice, a, values[slot])
    if values[A] is not a:  # An addend in f16 no longer has the operands' type.
        for term in definition.terms(values):
            if not term.slots[1:]:
                values[term.slots[0]] = values[term.slots[0]].float()


LIBRARY.define(f"model_product(str name, {SCHEMA}) -> Tensor[]")
LIBRARY.impl("model_product", _run, "CompositeExplicitAutograd")
PRODUCT = torch.ops.portable_gemm.model_product.default
torch.library.register_fake(PRODUCT, fake_results, lib=LIBRARY)

# A quantised product of two matrices, until it is fused. As `mm` is, it is one node.
LIBRARY.define(f"coded_product({SCHEMA}) -> Tensor")
LIBRARY.impl("coded_product", lambda *x: _run("gemm", *x)[0], "CompositeExplicitAutograd")
CODED_PRODUCT = torch.ops.portable_gemm.coded_product.default
torch.library.register_fake(CODED_PRODUCT, lambda *x: fake_results("gemm", *x)[0], lib=LIBRARY)
