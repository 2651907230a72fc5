"""Draws inputs for a Hugging Face model, from its configuration and the arguments that it takes."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from portable_gemm.errors import ArgumentError
from portable_gemm.porting.model_inputs import TOKENS, drawn
from portable_gemm.porting.request import Request
from portable_gemm.porting.sampling import Array

_PARTS = ("text_config", "vision_config", "audio_config", "encoder", "decoder")
_CHOICES = 2  # For each question, in a model that picks one.


def drawn_inputs(model: Any, request: Request) -> dict[str, Array]:
    config, takes = model.config, inspect.signature(model.forward).parameters
    main, *others = _needed(model, takes)
    usual = _usual_shape(model, main)
    shape = request.shape or usual
    if len(shape) != len(usual):
        raise ArgumentError(f"{main} needs a shape like {'x'.join(map(str, usual))}; got {shape}")
    inputs: dict[str, Array] = {}
    for name in (main, *others):
        own = shape if name == main else (shape[0], *_usual_shape(model, name)[1:])
        if name == "input_ids":
            inputs |= _tokens(model, own, takes, request.seed)
        else:
            inputs[name] = drawn(name, own, np.float32, request.seed, 0)
    if config.is_encoder_decoder and (name := "decoder_input_ids") in takes:
        sizes = _setting(config, "vocab_size", 0), _setting(config, "decoder_vocab_size", 0)
        vocabulary = min(filter(None, sizes), default=2)
        inputs[name] = drawn(name, (shape[0], TOKENS), np.int64, request.seed, vocabulary)
    return inputs


def _needed(model: Any, takes: Mapping[str, inspect.Parameter]) -> list[str]:
    """The main input first. A model with two towers, as CLIP has, needs one for each."""
    known = "input_ids", "pixel_values", "input_features", "input_values", "pixel_values_videos"
    main = model.main_input_name
    main = main[0] if isinstance(main, list) else main
    needed = [main if main in takes else next((x for x in known if x in takes), main)]
    needed += (x for x in known if x in takes and takes[x].default is inspect.Parameter.empty)
    is_not_only_text = "return_loss" in takes or main != known[0]
    has_towers = hasattr(model.config, "text_config") and is_not_only_text
    if has_towers or hasattr(model.config, "max_image_length"):
        needed += (x for x in known if x in takes)
    return list(dict.fromkeys(needed))


def _setting(config: Any, name: str, default: Any = None, parts: tuple[str, ...] = _PARTS) -> Any:
    """The model's own, or else that of a part of it."""
    owners = config, *(getattr(config, part, None) for part in parts)
    return next(filter(None, (getattr(owner, name, None) for owner in owners)), default)


def _tokens(model: Any, shape: tuple[int, ...], takes: Any, seed: int) -> dict[str, Array]:
    config = model.config
    if shape[-1] > (most := _setting(config, "max_position_embeddings", shape[-1])) > 0:
        raise ArgumentError(f"the model takes at most {most} tokens; got {shape[-1]}")
    # GPT-2 takes token types too, but as further tokens, and so has no count of them.
    types = getattr(config, "type_vocab_size", 0)
    limits = {"input_ids": _setting(config, "vocab_size", 2), "attention_mask": 2}
    inputs = {
        name: drawn(name, shape, np.int64, seed, limit)
        for name, limit in (limits | {"token_type_ids": types}).items()
        if limit and (name in takes or name == "input_ids")
    }
    end = getattr(config, "eos_token_id", None)
    if _is_for(model, "SequenceClassification") and config.is_encoder_decoder and end is not None:
        tokens = inputs["input_ids"]  # Such a model reads its answer at each row's one end token.
        tokens[tokens == end] = (end + 1) % limits["input_ids"]
        tokens[..., -1] = end
    return inputs


def _is_for(model: Any, task: str) -> bool:
    return type(model).__name__.endswith(f"For{task}")


def _usual_shape(model: Any, name: str) -> tuple[int, ...]:
    config = model.config
    if name == "input_ids":
        if _is_for(model, "MultipleChoice"):
            return 2, _CHOICES, TOKENS
        # A decoder that classifies finds each row's end by its padding token.
        classifies = _is_for(model, "SequenceClassification") and hasattr(model, "score")
        cannot_pad = getattr(config.get_text_config(), "pad_token_id", None) is None
        return 1 if classifies and cannot_pad else 2, TOKENS
    if name.startswith("pixel_values"):
        return _image_shape(config)
    bins = _setting(config, "num_mel_bins")
    if name == "input_values":
        # A spectrogram, or a second of sound.
        if bins and (frames := vars(config).get("max_length")):
            return 1, frames, bins
        channels = getattr(config, "audio_channels", None)
        return (1, channels, 16_000) if channels else (1, 16_000)
    if name == "input_features":
        if bins and (positions := _setting(config, "max_source_positions")):
            return 1, bins, 2 * positions
        for key in ("input_feat_per_channel", "feature_projection_input_dim", "num_mel_bins"):
            if width := _setting(config, key, parts=(*_PARTS, "encoder_config")):
                return 1, 100, width
    raise ArgumentError(f"cannot draw this model's {name}; give it with --inputs FILE.npz")


def _image_shape(config: Any) -> tuple[int, ...]:
    if size := (getattr(config, "pretrained_cfg", None) or {}).get("input_size"):  # From timm.
        return 1, *size
    config = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
    size = getattr(config, "image_size", None) or getattr(config, "crop_size", 224)
    sides = (size, size) if isinstance(size, int) else size
    frames = _setting(config, "num_frames") or _setting(config, "frames_per_clip")
    return 1, *[frames] * bool(frames), getattr(config, "num_channels", 3), *sides
