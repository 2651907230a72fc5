"""Loads a PyTorch model, with its inputs, from Hugging Face or from `module:function`."""

import importlib
import inspect
import os
import re
import runpy
import sys
from typing import Any

import numpy as np
import torch

from portable_gemm.errors import ArgumentError, requiring
from portable_gemm.porting.model_inputs import TOKENS, drawn
from portable_gemm.porting.request import Request, model_faults


def load_model(request: Request) -> tuple[Any, Any]:
    name = os.fspath(request.model)
    is_function = re.fullmatch(r".+:[A-Za-z_]\w*", name) and not os.path.isdir(name)
    if is_function:
        return _from_function(name, request)
    forms = "a Hugging Face name or folder (the other forms are FILE.onnx and module:function)"
    with model_faults(f"cannot load {name} as {forms}"):
        model = _from_hub(name, request.trust_remote_code)
    return model, _drawn_inputs(model, request) if request.inputs is None else request.inputs


def _from_function(name: str, request: Request) -> tuple[Any, Any]:
    if request.shape:
        raise ArgumentError(f"{name} makes its own inputs, so a shape cannot be given")
    module, _, function = name.rpartition(":")
    sys.path.insert(0, os.getcwd())
    try:
        with model_faults(f"cannot load {name}"):
            is_file = module.endswith(".py")
            names = runpy.run_path(module) if is_file else vars(importlib.import_module(module))
            made = names[function]() if function in names else None
    finally:
        sys.path.remove(os.getcwd())
    if not (isinstance(made, (tuple, list)) and len(made) == 2) or not isinstance(
        made[0], torch.nn.Module
    ):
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


def _drawn_inputs(model: Any, request: Request) -> dict[str, Any]:
    config, main = model.config, model.main_input_name
    takes = inspect.signature(model.forward).parameters
    usual = _usual_shape(config, main)
    shape = request.shape or usual
    if len(shape) != len(usual):
        raise ArgumentError(f"{main} needs a shape like {'x'.join(map(str, usual))}; got {shape}")
    vocabulary = getattr(config, "vocab_size", 0)
    if main != "input_ids":
        inputs = {main: drawn(main, shape, np.float32, request.seed, 0)}
    elif shape[1] > (most := getattr(config, "max_position_embeddings", shape[1])):
        raise ArgumentError(f"the model takes at most {most} tokens; got {shape[1]}")
    else:
        # GPT-2 takes token types too, but as further tokens, and so has no count of them.
        types = getattr(config, "type_vocab_size", 0)
        limits = {main: vocabulary, "attention_mask": 2, "token_type_ids": types}
        inputs = {
            name: drawn(name, shape, np.int64, request.seed, limit)
            for name, limit in limits.items()
            if limit and name in takes
        }
    if config.is_encoder_decoder and "decoder_input_ids" in takes:
        vocabulary = vocabulary or config.decoder.vocab_size
        name = "decoder_input_ids"
        inputs[name] = drawn(name, (shape[0], TOKENS), np.int64, request.seed, vocabulary)
    return inputs


def _usual_shape(config: Any, name: str) -> tuple[int, ...]:
    if name == "input_ids":
        return 2, TOKENS
    if name == "pixel_values":
        config = getattr(config, "encoder", config)
        size = getattr(config, "image_size", 224)
        sides = (size, size) if isinstance(size, int) else size
        return 1, getattr(config, "num_channels", 3), *sides
    if name == "input_values":
        return 1, 16_000  # A second of speech.
    if name == "input_features" and hasattr(config, "max_source_positions"):
        return 1, config.num_mel_bins, 2 * config.max_source_positions
    raise ArgumentError(f"cannot draw this model's {name}; give it with --inputs FILE.npz")
