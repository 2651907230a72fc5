"""Takes over PyTorch's products, for the whole process.

The handlers sit at the dispatcher's BackendSelect key. That is below autograd, autocast and tensor
subclasses, so they see plain tensors from every thread and from backward passes too. It is just
above the CPU and GPU kernels, which therefore stay within reach. Other operators pay nothing.
"""

import contextlib
import functools
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.porting.aten_fallbacks import RULES, Rule, product_rule
from portable_gemm.porting.aten_products import READERS, Reading
from portable_gemm.porting.products import Product
from portable_gemm.porting.scope import Scope

_KEYS = torch._C.DispatchKey
_BELOW = torch._C._dispatch_keyset_full_after(_KEYS.BackendSelect)

_lock = threading.Lock()
_scopes: tuple[Scope, ...] = ()  # The last one decides, and all of them count.
_installed = contextlib.ExitStack()
_attention = contextlib.ExitStack()


class _ThreadState(threading.local):
    is_handling = False  # The products inside an operator that is being handled are its own.


_thread = _ThreadState()


def active_scopes() -> tuple[Scope, ...]:
    return _scopes


def enter(scope: Scope) -> None:
    with _lock:
        _change_scopes((*_scopes, scope))


def leave(scope: Scope) -> None:
    with _lock:
        _change_scopes(tuple(each for each in _scopes if each is not scope))


@contextlib.contextmanager
def within(scope: Scope) -> Iterator[None]:
    enter(scope)
    try:
        yield
    finally:
        leave(scope)


def _change_scopes(scopes: tuple[Scope, ...]) -> None:
    """Scopes of different threads may end in any order, so no scope restores anything itself."""
    global _scopes
    if scopes and not _scopes:
        _install()
    _scopes = scopes
    _attention.close()
    if not scopes:
        _installed.close()
    elif scopes[-1].strict:
        # Done here, above autograd, since a decomposition below it would lose the gradients.
        _attention.enter_context(sdpa_kernel(SDPBackend.MATH))


def _install() -> None:
    # In eval mode, the fast path of attention modules hides their products in one operator.
    attention = torch.backends.mha
    _installed.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
    attention.set_fastpath_enabled(False)
    libraries = {space: torch.library.Library(space, "IMPL") for space in ("aten", "quantized")}
    for library in libraries.values():
        _installed.callback(library._destroy)
    for operator, handler in _handlers().items():
        libraries[operator.namespace].impl(operator, handler, "BackendSelect", with_keyset=True)


@functools.cache
def _handlers() -> dict[Any, Any]:
    """For those of the operators that this version of PyTorch has."""
    forms = [f"{name}{form}" for name in READERS for form in ("", "_", ".out")]
    handlers = {}
    for name in (*forms, *RULES):
        space, _, rest = name.rpartition("::")
        packet, _, overload = rest.partition(".")
        operator = getattr(
            getattr(getattr(torch.ops, space or "aten"), packet, None), overload or "default", None
        )
        if operator is not None:
            # Dynamo must not trace a handler that runs between the graphs of a compiled model.
            handlers[operator] = torch.compiler.disable(_Handler(name, operator).handle)
    return handlers


class _Handler:
    def __init__(self, name: str, operator: Any) -> None:
        self.operator, self.label = operator, str(operator).removesuffix(".default")
        self.rule = RULES.get(name)
        self.name = name.removesuffix(".out").removesuffix("_")
        self.is_in_place = name.endswith("_")

    def handle(self, keys: Any, *given: Any, **named: Any) -> Any:
        keys, scopes = keys & _BELOW, _scopes

        def native() -> Any:
            return self.operator.redispatch(keys, *given, **named)

        # Other keys are for sparse, nested and meta tensors, and for other devices.
        is_dense = keys.highestPriorityTypeId() in (_KEYS.CPU, _KEYS.CUDA, _KEYS.QuantizedCPU)
        if not (scopes and is_dense) or _thread.is_handling:
            return native()
        _thread.is_handling = True
        try:
            if self.rule:
                return self._fall_back(scopes, self.rule, given, native)
            return self._multiply(scopes, given, dict(named), native)
        finally:
            _thread.is_handling = False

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
        product = reading.product
        if self.is_in_place:
            product = product._replace(
                arrays=tuple(x if x is None else x.clone() for x in product.arrays)
            )
        result = native()
        for scope in scopes:
            scope.note(self.label, product, reading.as_products(result.detach()), is_ours=False)
        return result

    def _fall_back(
        self, scopes: Sequence[Scope], rule: Rule, given: Sequence[Any], native: Any
    ) -> Any:
        result = native()  # First, so that wrong arguments get PyTorch's own error.
        multiply_adds = rule.multiply_adds(given, result)
        is_backward = torch._C._current_graph_task_id() != -1 or "backward" in self.name
        if not is_backward:
            scopes[-1].refuse_if_strict(self.label, rule.reason)
        for scope in scopes:
            scope.coverage.count_fallback(self.label, rule.reason, multiply_adds)
        return result


def run_product(label: str, product: Product, scopes: Sequence[Scope]) -> Any:
    choice = scopes[-1].choice
    assert choice
    product = scopes[-1].with_precision(product)
    result = product.run(choice)
    for scope in scopes:
        scope.note(label, product, result, is_ours=True)
    return result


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
