"""The handlers that take over PyTorch's products, and that count what they leave.

They sit at the dispatcher's BackendSelect key. That is below autograd, autocast and tensor
subclasses, so they see plain tensors from every thread and from backward passes too. It is just
above the CPU and GPU kernels, which therefore stay within reach. Other operators pay nothing.
"""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.scope import NATIVE_REASON, Scope
from portable_gemm.frameworks.torch import (
    convolutions,
    grouped,
    products,
    quantised,
    shortcuts,
    unknown,
)
from portable_gemm.frameworks.torch.attention import fused
from portable_gemm.frameworks.torch.dispatcher import (
    keys_below,
    operator_named,
    own_frame_untraced,
    set_tracer,
)
from portable_gemm.frameworks.torch.fallbacks import ATTENTIONS, RULES, Rule, product_rule
from portable_gemm.frameworks.torch.products import Reading
from portable_gemm.frameworks.torch.scopes import in_force, is_own
from portable_gemm.ops.pytorch.running import for_backward_pass
from portable_gemm.runtime.selection import Choice

READERS: dict[str, Callable[..., Reading | None]] = (
    products.READERS | quantised.READERS | grouped.READERS
)
_CONVOLUTIONS = {"convolution": convolutions.forward, "convolution_backward": convolutions.backward}


class _ThreadState(threading.local):
    is_handling = False  # The products inside an operator that is being handled are its own.
    handled = 0  # How many operators have been.


_thread = _ThreadState()


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """PyTorch runs this thread's operators, and no scope hears of them."""
    was_handling, _thread.is_handling = _thread.is_handling, True
    try:
        yield
    finally:
        _thread.is_handling = was_handling


def handler_for(name: str) -> Callable[..., Any] | None:
    """Dynamo does not trace it, though it may run between the graphs of a compiled model."""
    plain = name.removeprefix("aten::").removesuffix(".out").removesuffix("_")
    plain = plain.replace(".dtype_out", ".dtype")
    if plain in READERS or plain in RULES:
        return _Handler(name, plain).handle
    return functools.partial(_handle_unknown, name) if unknown.may_hold_products(name) else None


@own_frame_untraced
def _handle_unknown(name: str, keys: Any, /, *given: Any, **named: Any) -> Any:
    tracer = set_tracer(None)
    try:
        keys, is_dense = keys_below(keys)
        if is_dense and not _thread.is_handling and (scopes := in_force()):
            return _count_unknown(scopes, name, keys, given, named)
        # It may be defined anew, so it is looked up each time.
        return operator_named(name)._handle.redispatch_boxed(keys, *given, **named)
    finally:
        set_tracer(tracer)


def _count_unknown(
    scopes: Sequence[Scope], name: str, keys: Any, given: Sequence[Any], named: dict[str, Any]
) -> Any:
    """Any of our products that it calls are still ours."""
    operator, handled_before = operator_named(name), _thread.handled
    result = operator.redispatch(keys, *given, **named)
    # Where one of PyTorch's own is made of other products, it has no more in secret.
    is_seen_through = _thread.handled > handled_before and unknown.is_pytorchs_own(name)
    if not (is_seen_through or unknown.is_composite(name)):
        reason, multiply_adds = unknown.arithmetic_of(operator, given, named, result)
        if multiply_adds:
            _count_fallback(scopes, _label(name), reason, multiply_adds, may_raise=True)
    return result


def _count_fallback(
    scopes: Sequence[Scope], label: str, reason: str, multiply_adds: int, may_raise: bool
) -> None:
    may_raise = may_raise and not (_is_in_backward_pass() or "backward" in label)
    scopes[-1].fall_back(label, reason, multiply_adds, may_raise)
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
        self.is_in_place, self.has_shortcuts = name.endswith("_"), name in shortcuts.OPERATORS
        self.resizes_out = name.endswith((".out", "::addmm.dtype_out"))  # As PyTorch's does.
        self.redispatch = self.operator._handle.redispatch_boxed

    @own_frame_untraced
    def handle(self, keys: Any, /, *given: Any, **named: Any) -> Any:
        tracer = set_tracer(None)
        try:
            keys, is_dense = keys_below(keys)
            if not (scopes := in_force()) or _thread.is_handling:
                return self._native(keys, given, named)
            if not is_dense:  # Any dense products within it are ours.
                return self.redispatch(keys, *given, **named)
            _thread.handled += 1
            if self.has_shortcuts and not named:
                result = shortcuts.take(self.label, given, scopes)
                if result is not None:
                    return result
            if self.name in _CONVOLUTIONS and scopes[-1].choice and not named:
                return self._convolve(scopes, keys, given)
            if not self.rule:
                return self._multiply(scopes, keys, given, named)
            if scopes[-1].choice and self.name.removesuffix("_backward") in ATTENTIONS:
                return self._attend(scopes, keys, given, named)
            return self._fall_back(scopes, self.rule, given, self._native(keys, given, named))
        finally:
            set_tracer(tracer)

    def _native(self, keys: Any, given: Sequence[Any], named: dict[str, Any]) -> Any:
        # Even with no scope: one that another thread opens now must not see the inner calls.
        was_handling = _thread.is_handling
        try:
            _thread.is_handling = True
            return self.redispatch(keys, *given, **named)
        finally:
            _thread.is_handling = was_handling

    def _multiply(
        self, scopes: Sequence[Scope], keys: Any, given: Sequence[Any], named: dict[str, Any]
    ) -> Any:
        native, scalars = functools.partial(self._native, keys, given, named), dict(named)
        out = given[0] if self.is_in_place else scalars.pop("out", None)
        if out is not None and self.name.startswith("_scaled_mm"):
            scalars["default_type"] = out.dtype
        reading, refusal = self._read(given, scalars)
        if reading and (out is None or (out.dtype, out.device) == (reading.dtype, given[0].device)):
            if scopes[-1].choice is None:
                return self._watch(scopes, reading, native)
            try:
                raw, ran = _run(self.label, scopes, reading.product)
            except (ArgumentError, ArgumentTypeError) as error:
                refusal = str(error)
            else:
                result = reading.as_operators(raw)
                if self.has_shortcuts and not named and result is raw:
                    shortcuts.make(self.label, given, scopes, ran)
                if out is None or self.resizes_out or out.shape == result.shape:
                    return result if out is None else _stored(result, out)
        result = native()  # First, so that wrong arguments get PyTorch's own error.
        return self._fall_back(scopes, product_rule(self.name, given, refusal), given, result)

    def _read(self, given: Sequence[Any], named: dict[str, Any]) -> tuple[Reading | None, str]:
        """With the reason to give if it does not run on our kernels."""
        try:
            reading = READERS[self.name](*map(detached, given), **named)
        except ArgumentError as error:
            return None, str(error)
        return reading, "these arguments are not supported"

    def _convolve(self, scopes: Sequence[Scope], keys: Any, given: Sequence[Any]) -> Any:
        refusal, run = (
            "these arguments are not supported",
            functools.partial(_run, self.label, scopes),
        )
        try:
            if (result := _CONVOLUTIONS[self.name](given, scopes, run)) is not None:
                return result
        except (ArgumentError, ArgumentTypeError) as error:
            refusal = str(error)
        rule = (
            self.rule._replace(reason=refusal)
            if self.rule
            else product_rule(self.name, given, refusal)
        )
        return self._fall_back(scopes, rule, given, self._native(keys, given, {}))

    def _attend(
        self, scopes: Sequence[Scope], keys: Any, given: Sequence[Any], named: dict[str, Any]
    ) -> Any:
        try:
            return fused.results_of(self.operator, given, named, scopes[-1].strict)
        except fused.NotServedError as error:
            rule = RULES[self.name]._replace(reason=str(error))
        return self._fall_back(scopes, rule, given, self._native(keys, given, named))

    def _watch(self, scopes: Sequence[Scope], reading: Reading, native: Any) -> Any:
        product = reading.product.mapped(torch.clone) if self.is_in_place else reading.product
        result = native()
        for scope in scopes:
            if reading.before_rounding:  # An observer would take the result for the product's.
                count = product.multiply_adds(result)
                scope.coverage.count_fallback(self.label, NATIVE_REASON, count)
            else:
                scope.note(self.label, product, reading.as_products(result.detach()), is_ours=False)
        return result

    def _fall_back(
        self, scopes: Sequence[Scope], rule: Rule, given: Sequence[Any], result: Any
    ) -> Any:
        # PyTorch may have chosen a fused form just before another thread opened its scope.
        may_raise = scopes[-1].strict and (not rule.is_avoided or is_own(scopes[-1]))
        multiply_adds = rule.multiply_adds(given, result)
        _count_fallback(scopes, self.label, rule.reason, multiply_adds, may_raise)
        return result


def _run(label: str, scopes: Sequence[Scope], product: Product) -> tuple[Any, Product]:
    """Gives the result, and the product as it ran."""
    choice = scopes[-1].choice
    assert choice
    product = scopes[-1].with_precision(product)
    result = (ran := _guarded(product, choice)).run(choice)
    for scope in scopes:
        scope.note(label, product, result, is_ours=True)
    return result, ran


def _guarded(product: Product, choice: Choice) -> Product:
    a, b, *addends = product.arrays
    if not _is_in_backward_pass() or getattr(a, "dtype", None) != torch.float16:
        return product
    arrays = *for_backward_pass(choice, a, b), *addends
    if arrays[0] is a:
        return product
    return Product(product.operation, arrays, {"out_dtype": a.dtype} | product.settings)


def detached(value: Any) -> Any:
    """Autograd has already recorded the operator, so `gemm` must not record it again."""
    if isinstance(value, list):
        return [*map(detached, value)]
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
