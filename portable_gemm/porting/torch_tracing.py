"""Follows a PyTorch model, and tells the recorder of its layers and of what lies between."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from portable_gemm.description.values import format_shape
from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.scope import Scope
from portable_gemm.frameworks.torch import scopes
from portable_gemm.frameworks.torch.unknown import tensor_leaves
from portable_gemm.porting.entries import Input
from portable_gemm.porting.recorder import Checked, Recorder
from portable_gemm.porting.torch_state import Noise

MOST_INPUTS = 3  # Of one layer, that are sampled.
MOST_WAITING = 4  # Rankings that are kept until it is seen whether their indices are used.
_COPIES = ("_to_copy", "clone", "_unsafe_view")
_RANKINGS = ("topk", "sort", "argmax", "argmin", "max", "min")


class _Running(NamedTuple):
    """A module that has been called, and has not yet returned."""

    path: str
    products: list[Checked] | None  # None if it is no leaf.
    inputs: list[Input | None]


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.running: list[_Running] = []
        self.started_last: Any = None
        self.products = 0
        self.is_adopted = False


class Tracer(TorchDispatchMode):
    """A product within a leaf module belongs to it. Any other is a layer of its own."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or `torch.compile` would give up on what it meets in here, and for good."""
        return True

    def __init__(self, recorder: Recorder, scope: Scope, noise: Noise) -> None:
        super().__init__()
        self._recorder, self._scope, self._noise = recorder, scope, noise
        self._thread = _ThreadState()
        self._origins: dict[int, str | None] = {}  # By storage: who made what no layer did.
        self._unused_indices: dict[int, tuple[Any, ...]] = {}  # By storage.

    @contextlib.contextmanager
    def attached(self, model: Any) -> Iterator[None]:
        if any(isinstance(each, torch.jit.ScriptModule) for each in model.modules()):
            raise ArgumentError("TorchScript hides a model's layers; give the Python module")
        with contextlib.ExitStack() as stack:
            for path, module in model.named_modules():
                start = functools.partial(self._start, path or "model")
                stack.enter_context(module.register_forward_pre_hook(start))
                stack.enter_context(module.register_forward_hook(self._end))
            with self:
                yield

    def on_product(self, product: Product, result: Any) -> None:
        path, products, _ = self._current
        checked = self._recorder.check(product, result)
        self._thread.products += 1
        if products is None:
            # With the shapes, so that a run with further products still matches the rest.
            shapes = ", ".join(format_shape(each.shape) for each in product.arrays[:2])
            name, inputs = f"{path}:{product.operation}({shapes})", self._sampled(product.arrays)
            self._recorder.add_layer(name, product.operation, result, [checked], inputs)
        else:
            products.append(checked)

    @property
    def _current(self) -> _Running:
        return next(reversed(self._thread.running), _Running("model", None, []))

    @torch.compiler.disable
    def _start(self, path: str, module: Any, inputs: Any) -> None:
        thread = self._thread
        if not (thread.running or scopes.is_own(self._scope)):  # The model has started a thread.
            scopes.add(self._scope, is_shared=False)
            thread.is_adopted = True
        # A weight's parametrisation, such as its norm, does not make a layer any less of a leaf.
        is_leaf = all(name == "parametrizations" for name, _ in module.named_children())
        sampled = self._sampled(inputs) if is_leaf else []
        thread.started_last = module
        thread.running.append(_Running(path, [] if is_leaf else None, sampled))

    @torch.compiler.disable
    def _end(self, module: Any, _inputs: Any, output: Any) -> None:
        thread = self._thread
        path, products, inputs = thread.running.pop()
        self._note_use(output)
        if products is not None or thread.started_last is module:  # Or if no child of it ran.
            self._recorder.add_layer(path, type(module).__name__, output, products or [], inputs)
            self._set_origin(output, None)
        if thread.is_adopted and not thread.running:
            scopes.remove(self._scope, own_only=True)

    def _sampled(self, values: Any) -> list[Input | None]:
        tensors = [x for x in tensor_leaves(values) if x.is_floating_point()][:MOST_INPUTS]
        origins = [self._origins.get(_storage(x)) for x in tensors]
        return [
            self._recorder.sample_input(origin, x) if origin else None
            for origin, x in zip(origins, tensors, strict=True)
        ]

    @torch.compiler.disable
    def __torch_dispatch__(
        self, operator: Any, _types: Any, given: Sequence[Any] = (), named: Any = None
    ) -> Any:
        named, products_before = named or {}, self._thread.products
        self._note_use((given, named))
        if not hasattr(operator, "overloadpacket"):  # Such as torch.cond.
            return operator(*given, **named)
        if Noise.is_drawn_by(operator, named):
            result = self._noise.draw(operator, given, named)
        else:
            result = operator(*given, **named)
        name = operator.overloadpacket.__name__
        origin: str | None = f"{self._current.path}:{name.rstrip('_')}"
        if name in _RANKINGS and operator.namespace == "aten":
            self._note_ranking(str(origin), operator, given, named, result)
        if name in _COPIES:
            origin = self._origins.get(_storage(given[0]))
        elif self._thread.products > products_before and "attention" not in name:
            origin = None
        if not operator.is_view:
            self._set_origin(result, origin)
        return result

    def _set_origin(self, value: Any, origin: str | None) -> None:
        self._origins.update((_storage(x), origin) for x in tensor_leaves(value))

    def _note_ranking(
        self, name: str, operator: Any, given: Sequence[Any], named: Any, result: Any
    ) -> None:
        scores, indices = given[0], result[1] if isinstance(result, tuple) else result
        if not scores.is_floating_point() or indices.is_floating_point():
            return
        schema = operator._schema.arguments
        arguments = {x.name: x.default_value for x in schema} | named
        axis = (arguments | dict(zip((x.name for x in schema), given, strict=False))).get("dim")
        if axis is None:
            scores, indices, axis = scores.flatten(), indices.flatten(), 0
        if name.endswith((":max", ":min", ":sort")):  # Often only its values are wanted.
            self._unused_indices[_storage(indices)] = name, scores.clone(), indices, axis
            if len(self._unused_indices) > MOST_WAITING:
                del self._unused_indices[next(iter(self._unused_indices))]
        else:
            self._recorder.add_ranking(name, scores, indices, axis)

    def _note_use(self, values: Any) -> None:
        for tensor in tensor_leaves(values) if self._unused_indices else ():
            if ranking := self._unused_indices.pop(_storage(tensor), None):
                self._recorder.add_ranking(*ranking)


def _storage(tensor: Any) -> int:
    """All views of a tensor share it. It is 0 for kinds of tensor that have none."""
    try:
        return int(tensor.untyped_storage().data_ptr())
    except (NotImplementedError, RuntimeError):
        return 0
