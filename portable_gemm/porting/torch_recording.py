"""Runs a PyTorch model once, and tells the recorder of every leaf module and every product."""

import contextlib
import copy
import functools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map

from portable_gemm.description.values import format_shape
from portable_gemm.errors import ArgumentError
from portable_gemm.porting.aten_overrides import within
from portable_gemm.porting.model_inputs import identity
from portable_gemm.porting.products import Product
from portable_gemm.porting.recorder import Checked, Recorder, tensors_in
from portable_gemm.porting.request import Facts, Request, model_faults
from portable_gemm.porting.scope import Scope
from portable_gemm.porting.torch_models import load_model
from portable_gemm.profiler.trial import tf32_allowed
from portable_gemm.runtime.selection import locate

_FAILED = "the model failed on its inputs (others can be given with --inputs)"


def record_torch(request: Request, scope: Scope, recorder: Recorder) -> Facts:
    device = _device(scope)
    allows_tf32 = scope.choice is None and scope.precision == "tf32"
    hooks = _Hooks(recorder)
    scope.observer = hooks.on_product
    # What a model draws at random, as weights or as it runs, comes from the seed.
    with torch.random.fork_rng([device] * (device.type == "cuda")), torch.no_grad():
        torch.manual_seed(request.seed)
        with model_faults("cannot prepare the model"):
            model, inputs, hashes = _prepared(request, device)
        with tf32_allowed(allows_tf32), hooks.attached(model), within(scope), model_faults(_FAILED):
            recorder.add_outputs(_called(model, inputs))
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    return Facts("torch", *hashes, name, _flags(allows_tf32), _versions())


def _prepared(request: Request, device: Any) -> tuple[Any, Any, tuple[str, str]]:
    if not isinstance(request.model, torch.nn.Module):
        model, inputs = load_model(request)
    elif request.inputs is None:
        raise ArgumentError("a torch.nn.Module needs its inputs")
    else:
        model, inputs = copy.deepcopy(request.model), request.inputs
    inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
    # Before any conversion, so that records in different types are of one model.
    hashes = identity(tensors_in(model.state_dict())), identity(tensors_in(inputs))
    dtype = request.dtype and getattr(torch, request.dtype.array_name)
    model = model.eval().to(device)
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        # Rotary frequencies stay in f32, as they do when Hugging Face loads a model in a type.
        if dtype and tensor.is_floating_point() and not name.endswith("inv_freq"):
            tensor.data = tensor.data.to(dtype)
    return model, tree_map(functools.partial(_placed, device=device, dtype=dtype), inputs), hashes


def _device(scope: Scope) -> Any:
    runtime = scope.choice and locate(scope.choice).runtime
    if not torch.cuda.is_available() or (runtime and runtime.is_emulated):
        return torch.device("cpu")
    return torch.device("cuda", runtime.device.index if runtime else torch.cuda.current_device())


def _placed(value: Any, device: Any, dtype: Any) -> Any:
    """A copy, since the model may write to its inputs."""
    value = torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value
    if not isinstance(value, torch.Tensor):
        return value
    return value.to(device, dtype if value.is_floating_point() else None, copy=True)


def _called(model: Any, inputs: Any) -> Any:
    if not isinstance(inputs, Mapping):
        return model(*inputs) if isinstance(inputs, (list, tuple)) else model(inputs)
    is_positional = list(inputs) == [f"arr_{i}" for i in range(len(inputs))]  # As numpy.savez has.
    return model(*inputs.values()) if is_positional else model(**inputs)


def _flags(allows_tf32: bool) -> dict[str, Any]:
    names = (f"allow_{each}_reduced_precision_reduction" for each in ("fp16", "bf16"))
    flags = {name: bool(getattr(torch.backends.cuda.matmul, name)) for name in names}
    return {"allow_tf32": allows_tf32, **flags}


def _versions() -> dict[str, str]:
    versions = {
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "hip": torch.version.hip,
        "transformers": getattr(sys.modules.get("transformers"), "__version__", None),
    }
    return {name: str(version) for name, version in versions.items() if version}


class _Hooks:
    """A product within a leaf module belongs to it. Any other is a layer of its own."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._running: list[tuple[str, list[Checked] | None]] = []  # None if it is no leaf.
        self._started_last: Any = None

    @contextlib.contextmanager
    def attached(self, model: Any) -> Iterator[None]:
        if any(isinstance(each, torch.jit.ScriptModule) for each in model.modules()):
            raise ArgumentError("TorchScript hides a model's layers; give the Python module")
        with contextlib.ExitStack() as stack:
            for path, module in model.named_modules():
                start = functools.partial(self._start, path or "model")
                stack.enter_context(module.register_forward_pre_hook(start))
                stack.enter_context(module.register_forward_hook(self._end))
            yield

    def on_product(self, product: Product, result: Any) -> None:
        path, products = self._running[-1] if self._running else ("model", None)
        checked = self._recorder.check(product, result)
        if products is None:
            # With the shapes, so that a run with further products still matches the rest.
            shapes = ", ".join(format_shape(each.shape) for each in product.arrays[:2])
            name = f"{path}:{product.operation}({shapes})"
            self._recorder.add_layer(name, product.operation, result, [checked])
        else:
            products.append(checked)

    def _start(self, path: str, module: Any, _inputs: Any) -> None:
        # A weight's parametrisation, such as its norm, does not make a layer any less of a leaf.
        self._started_last = module
        names = (name for name, _ in module.named_children() if name != "parametrizations")
        self._running.append((path, None if any(names) else []))

    def _end(self, module: Any, _inputs: Any, output: Any) -> None:
        path, products = self._running.pop()
        if products is not None or self._started_last is module:  # Or if no child of it ran.
            self._recorder.add_layer(path, type(module).__name__, output, products or [])
