"""Makes the copies of a PyTorch model and its inputs that `port` runs.

A model that is only named is loaded from Hugging Face or from `module:function`.
"""

import copy
import functools
import importlib
import os
import re
import runpy
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map

from portable_gemm.errors import ArgumentError, model_faults, requiring
from portable_gemm.files import note_input
from portable_gemm.frameworks.hf.holder import Holder
from portable_gemm.frameworks.hf.layer import QuantizedLinear
from portable_gemm.frameworks.torch.unknown import tensor_leaves
from portable_gemm.porting.hf_inputs import drawn_inputs
from portable_gemm.porting.model_inputs import identity
from portable_gemm.porting.recorder import tensors_in
from portable_gemm.porting.request import Request, names_a_function

_MODEL_FILES = (".json", ".py", ".safetensors", ".bin", ".txt", ".model")
_MASKED = -1e9  # Or lower: what an additive mask holds.


def prepared(request: Request, device: Any, is_native: bool) -> tuple[Any, Any, str, str]:
    """The copies, and then the hashes of the weights and of the inputs."""
    if not isinstance(request.model, torch.nn.Module):
        model, inputs = _load(request)
    elif request.inputs is None:
        raise ArgumentError("a torch.nn.Module needs its inputs")
    else:
        model, inputs = _copied(request.model), request.inputs
    inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
    # Before any conversion, so that records in different types are of one model.
    hashes = identity(_weights(model)), identity(tensors_in(inputs))
    dtype = request.dtype and getattr(torch, request.dtype.array_name)
    model = model.eval().to(device)
    if dtype:
        _convert(model, dtype)
    if is_native:
        model = _dequantised(model)
    inputs = tree_map(functools.partial(_placed, device=device, dtype=dtype), inputs)
    return model, inputs, *hashes


def _weights(model: Any) -> Iterator[tuple[str, Any]]:
    """Quantised ones by their values, one at a time, since their layout depends on the card."""
    yield from tensors_in(model.state_dict())
    for path, layer in _quantised_layers(model).items():
        yield path, layer.dequantized()


def _quantised_layers(model: Any) -> dict[str, Holder]:
    return {path: x for path, x in model.named_modules() if isinstance(x, Holder)}


def _convert(model: Any, dtype: Any) -> None:
    stays_wide, quantised = _staying_in_f32(model, dtype), _quantised_layers(model)
    for path, layer in quantised.items():
        if not stays_wide.search(f"{path}.weight"):
            layer.to(dtype)  # It leaves its scales as they are.
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        is_plain = name.rpartition(".")[0] not in quantised
        if is_plain and tensor.is_floating_point() and not stays_wide.search(name):
            tensor.data = _converted(tensor.data, dtype)


def _dequantised(module: Any) -> Any:
    """With plain layers, which PyTorch's own kernels can run."""
    if not isinstance(module, QuantizedLinear):
        for name, child in list(module.named_children()):
            if _quantised_layers(child):
                setattr(module, name, _dequantised(child))
        return module
    plain = torch.nn.Linear(module.in_features, module.out_features, device="meta")
    plain.weight = torch.nn.Parameter(module.dequantized().to(module.weight.dtype))
    plain.bias = module.bias
    return plain.eval()


def _load(request: Request) -> tuple[Any, Any]:
    name = os.fspath(request.model)
    if names_a_function(name):
        return _from_function(name, request)
    if os.path.isdir(name):
        note_input(*(path for path in Path(name).iterdir() if path.suffix in _MODEL_FILES))
    forms = "a Hugging Face name or folder (the other forms are FILE.onnx and module:function)"
    with model_faults(f"cannot load {name} as {forms}"):
        model = _from_hub(name, request.trust_remote_code)
    return model, drawn_inputs(model, request) if request.inputs is None else request.inputs


def _from_function(name: str, request: Request) -> tuple[Any, Any]:
    if request.shape:
        raise ArgumentError(f"{name} makes its own inputs, so a shape cannot be given")
    module, _, function = name.rpartition(":")
    sys.path.insert(0, os.getcwd())
    try:
        with model_faults(f"cannot load {name}"):
            is_file = module.endswith(".py")
            names = runpy.run_path(module) if is_file else vars(importlib.import_module(module))
            note_input(names.get("__file__"))
            made: Any = names[function]() if function in names else None
    finally:
        sys.path.remove(os.getcwd())
    is_pair = isinstance(made, (tuple, list)) and len(made) == 2
    if not (is_pair and isinstance(made[0], torch.nn.Module)):
        raise ArgumentError(f"{name} must be a function that returns (a torch.nn.Module, inputs)")
    return made[0], made[1] if request.inputs is None else request.inputs


def _from_hub(name: str, trust: bool) -> Any:
    with requiring("hf"):
        from portable_gemm.frameworks.hf.loading import RemoteCodeError, load_model

    try:
        # Records of plain models with code of their own have always been of their AutoModel.
        return load_model(name, {"trust_remote_code": trust}, keeps_remote_head=False).float()
    except RemoteCodeError:
        raise RemoteCodeError(name, "--trust-remote-code") from None


def _copied(model: Any) -> Any:
    """Weight norm and pruning keep tensors that are computed from parameters, which do not copy."""
    kept = tensor_leaves([vars(module) for module in model.modules()])
    return copy.deepcopy(model, {id(x): x.detach().clone() for x in kept if not x.is_leaf})


def _staying_in_f32(model: Any, dtype: Any) -> re.Pattern[str]:
    """Matches the tensors that transformers leaves in f32 when it loads a model in this type."""
    lists = ["_keep_in_fp32_modules_strict"] * (dtype.itemsize == 2)
    lists += ["_keep_in_fp32_modules"] * (dtype == torch.float16)
    names = {x for each in model.modules() for key in lists for x in getattr(each, key, None) or ()}
    patterns = (rf"(^|\.){re.escape(x)}($|\.)".replace(r"\*", ".*") for x in names)
    return re.compile("|".join(["inv_freq$", *patterns]))  # Rotary frequencies are not loaded.


def _converted(tensor: Any, dtype: Any) -> Any:
    """A finite mask stays finite, or a row that it hides whole would become NaN."""
    converted = tensor.to(dtype, copy=True)
    if tensor.element_size() > converted.element_size():
        is_mask = (tensor <= _MASKED) & tensor.isfinite() & converted.isinf()
        converted.masked_fill_(is_mask, torch.finfo(dtype).min)
    return converted


def _placed(value: Any, device: Any, dtype: Any) -> Any:
    """A copy, since the model may write to its inputs."""
    value = torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value
    if not isinstance(value, torch.Tensor):
        return value
    value = value.to(device, copy=True)
    return _converted(value, dtype) if dtype and value.is_floating_point() else value
