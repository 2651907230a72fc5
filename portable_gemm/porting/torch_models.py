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
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map

from portable_gemm.errors import ArgumentError, model_faults, requiring
from portable_gemm.files import note_input
from portable_gemm.frameworks.torch.unknown import tensor_leaves
from portable_gemm.porting.hf_inputs import drawn_inputs
from portable_gemm.porting.model_inputs import identity
from portable_gemm.porting.recorder import tensors_in
from portable_gemm.porting.request import Request

_MODEL_FILES = (".json", ".py", ".safetensors", ".bin", ".txt", ".model")
_MASKED = -1e9  # Or lower: what an additive mask holds.


def prepared(request: Request, device: Any) -> tuple[Any, Any, str, str]:
    """The copies, and then the hashes of the weights and of the inputs."""
    if not isinstance(request.model, torch.nn.Module):
        model, inputs = _load(request)
    elif request.inputs is None:
        raise ArgumentError("a torch.nn.Module needs its inputs")
    else:
        model, inputs = _copied(request.model), request.inputs
    inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
    # Before any conversion, so that records in different types are of one model.
    hashes = identity(tensors_in(model.state_dict())), identity(tensors_in(inputs))
    dtype = request.dtype and getattr(torch, request.dtype.array_name)
    model = model.eval().to(device)
    if dtype:
        stays_wide = _staying_in_f32(model, dtype)
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            if tensor.is_floating_point() and not stays_wide.search(name):
                tensor.data = _converted(tensor.data, dtype)
    inputs = tree_map(functools.partial(_placed, device=device, dtype=dtype), inputs)
    return model, inputs, *hashes


def _load(request: Request) -> tuple[Any, Any]:
    name = os.fspath(request.model)
    is_function = re.fullmatch(r".+:[A-Za-z_]\w*", name) and not os.path.isdir(name)
    if is_function:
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
        import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=trust)
        # The class that it was saved from has its head, which AutoModel would drop.
        saved_as = getattr(transformers, (config.architectures or [""])[0], None)
        is_model = isinstance(saved_as, type) and issubclass(saved_as, transformers.PreTrainedModel)
        loader: Any = saved_as if is_model else transformers.AutoModel
        return loader.from_pretrained(name, trust_remote_code=trust).float()
    except ValueError as error:
        if "trust_remote_code" in str(error):
            raise ArgumentError(
                f"{name} comes with code of its own, which runs only with --trust-remote-code"
            ) from None
        raise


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
