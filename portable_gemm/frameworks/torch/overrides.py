"""The handlers that take over PyTorch's products, and that count what they leave.

They sit at the dispatcher's BackendSelect key. That is below autograd, autocast and tensor
subclasses, so they see plain tensors from every thread and from backward passes too. It is just
above the CPU and GPU kernels, which therefore stay within reach. Other operators pay nothing.
"""

import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.scope import Scope
from portable_gemm.frameworks.torch import unknown
from portable_gemm.frameworks.torch.fallbacks import RULES, Rule, product_rule
from portable_gemm.frameworks.torch.products import READERS, Reading
from portable_gemm.frameworks.torch.scopes import are_any_open, in_force, is_own
from portable_gemm.ops.autograd import for_backward_pass
from portable_gemm.runtime.selection import Choice

_KEYS = torch.DispatchKey
_BELOW = torch._C._dispatch_keyset_full_after(_KEYS.BackendSelect)
# Other keys are for sparse, nested and meta tensors, and for other devices.
_DENSE = _KEYS.CPU, _KEYS.CUDA, _KEYS.QuantizedCPU


class _ThreadState(threading.local):
    is_handling = False  # The products inside an operator that is being handled are its own.
    handled = 0  # How many operators have been.


_thread = _ThreadState()


def operator_named(name: str) -> Any:
    """`name` is as in `aten::mm.out`."""
    space, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, space), packet), overload or "default")


def handler_for(name: str) -> Callable[..., Any] | None:
    plain = name.removeprefix("aten::").removesuffix(".out").removesuffix("_")
    if plain in READERS or plain in RULES:
        return _Handler(name, plain).handle
    return functools.partial(_handle_unknown, name) if unknown.may_hold_products(name) else None


def _scopes_for(keys: Any) -> Sequence[Scope]:
    is_wanted = are_any_open() and not _thread.is_handling
    return in_force() if is_wanted and keys.highestPriorityTypeId() in _DENSE else ()


def _handle_unknown(name: str, keys: Any, /, *given: Any, **named: Any) -> Any:
    """Any of our products that it calls are still ours."""
    keys, operator = keys & _BELOW, operator_named(name)  # It may have been defined anew.
    scopes, handled_before = _scopes_for(keys), _thread.handled
    result = operator.redispatch(keys, *given, **named)
    # Where one of PyTorch's own is made of other products, it has no more in secret.
    is_seen_through = _thread.handled > handled_before and unknown.is_pytorchs_own(name)
    if scopes and not (is_seen_through or unknown.is_composite(name)):
        reason, multiply_adds = unknown.arithmetic_of(operator, given, named, result)
        if multiply_adds:
            _count_fallback(scopes, _label(name), reason, multiply_adds, may_raise=True)
    return result


def _count_fallback(
    scopes: Sequence[Scope], label: str, reason: str, multiply_adds: int, may_raise: bool
) -> None:
    is_backward = _is_in_backward_pass() or "backward" in label
    scopes[-1].fall_back(label, reason, multiply_adds, may_raise and not is_backward)
    for scope in scopes[:-1]:
        scope.coverage.count_fallback(label, reason, multiply_adds)


def _is_in_backward_pass() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def _label(name: str) -> str:
    return name.replace("::", ".")


class _Handler:
    def __init__(self, name: str, plain: str) -> None:
        self.operator, self.label = operator_named(name), _label(name)
        self.name, self.rule = plain, RULES.get(plain)
        self.is_in_place = name.endswith("_")

    def handle(self, keys: Any, /, *given: Any, **named: Any) -> Any:
        keys, was_handling = keys & _BELOW, _thread.is_handling
        scopes = in_force() if are_any_open() and not was_handling else ()

        def native() -> Any:
            return self.operator.redispatch(keys, *given, **named)

        if scopes and keys.highestPriorityTypeId() not in _DENSE:
            return native()
        try:
            # Even with no scope: one that another thread opens now must not see the inner calls.
            _thread.is_handling = True
            if not scopes:
                return native()
            _thread.handled += 1
            if self.rule:
                return self._fall_back(scopes, self.rule, given, native)
            return self._multiply(scopes, given, dict(named), native)
        finally:
            _thread.is_handling = was_handling

    def _multiply(
        self, scopes: Sequence[Scope], given: Sequence[Any], named: dict[str, Any], native: Any
    ) -> Any:
        out = given[0] if self.is_in_place else named.pop("out", None)
        reading = READERS[self.name](*map(detached, given), **named)
        refusal = "these arguments are not supported"
        if reading and (out is None or (out.dtype, out.device) == (reading.dtype, given[0].device)):
            if scopes[-1].choice is None:
                return self._watch(scopes, reading, native)
            try:
                result = reading.as_operators(run_product(self.label, reading.product, scopes))
            except (ArgumentError, ArgumentTypeError) as error:
                refusal = str(error)
            else:
                if not self.is_in_place or out.shape == result.shape:
                    return result if out is None else _stored(result, out)
        return self._fall_back(scopes, product_rule(self.name, given, refusal), given, native)

    def _watch(self, scopes: Sequence[Scope], reading: Reading, native: Any) -> Any:
        product = reading.product.mapped(torch.clone) if self.is_in_place else reading.product
        result = native()
        for scope in scopes:
            scope.note(self.label, product, reading.as_products(result.detach()), is_ours=False)
        return result

    def _fall_back(
        self, scopes: Sequence[Scope], rule: Rule, given: Sequence[Any], native: Any
    ) -> Any:
        result = native()  # First, so that wrong arguments get PyTorch's own error.
        # PyTorch may have chosen a fused form just before another thread opened its scope.
        may_raise = not rule.is_avoided or is_own(scopes[-1])
        multiply_adds = rule.multiply_adds(given, result)
        _count_fallback(scopes, self.label, rule.reason, multiply_adds, may_raise)
        return result


def run_product(label: str, product: Product, scopes: Sequence[Scope]) -> Any:
    choice = scopes[-1].choice
    assert choice
    product = scopes[-1].with_precision(product)
    result = _guarded(product, choice).run(choice)
    for scope in scopes:
        scope.note(label, product, result, is_ours=True)
    return result


def _guarded(product: Product, choice: Choice) -> Product:
    a, b, *addends = product.arrays
    if product.operation != "gemm" or a.dtype != torch.float16 or not _is_in_backward_pass():
        return product
    arrays = *for_backward_pass(choice, a, b), *addends
    return Product("gemm", arrays, product.settings | {"out_dtype": a.dtype})


def detached(value: Any) -> Any:
    """Autograd has already recorded the operator, so `gemm` must not record it again."""
    return value.detach() if isinstance(value, torch.Tensor) else value


def _stored(result: Any, out: Any) -> Any:
    if out.shape != result.shape:
        if out.numel():
            warnings.warn(
                f"An output with one or more elements was resized since it had shape "
                f"{list(out.shape)}, and the result has shape {list(result.shape)}",
                UserWarning,
                stacklevel=2,
            )
        out.resize_(result.shape)
    return out.copy_(result)
