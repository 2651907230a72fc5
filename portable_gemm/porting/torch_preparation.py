"""Makes the copies of a PyTorch model and its inputs that `port` runs."""

import copy
import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_map

from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.torch.unknown import tensor_leaves
from portable_gemm.porting.model_inputs import identity
from portable_gemm.porting.recorder import tensors_in
from portable_gemm.porting.request import Request
from portable_gemm.porting.torch_models import load_model

_MASKED = -1e9  # Or lower: what an additive mask holds.


class Prepared(NamedTuple):
    model: Any
    inputs: Any
    weights_hash: str
    inputs_hash: str


def prepared(request: Request, device: Any) -> Prepared:
    if not isinstance(request.model, torch.nn.Module):
        model, inputs = load_model(request)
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
    return Prepared(model, inputs, *hashes)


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
