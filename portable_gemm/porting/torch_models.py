"""Loads a PyTorch model, with its inputs, from Hugging Face or from `module:function`."""

import importlib
import os
import re
import runpy
import sys
from pathlib import Path
from typing import Any

import torch

from portable_gemm.errors import ArgumentError, model_faults, requiring
from portable_gemm.files import note_input
from portable_gemm.porting.hf_inputs import drawn_inputs
from portable_gemm.porting.request import Request

_MODEL_FILES = (".json", ".py", ".safetensors", ".bin", ".txt", ".model")


def load_model(request: Request) -> tuple[Any, Any]:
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
