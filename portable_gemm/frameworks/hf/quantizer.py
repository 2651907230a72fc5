"""Our part in `from_pretrained`: it puts in the quantised layers, then fills them one by one."""

import contextlib
import functools
import re
import uuid
from collections.abc import Iterator
from typing import Any

from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING
from transformers.quantizers.base import HfQuantizer
from transformers.utils.logging import tqdm
from transformers.utils.quantization_config import QuantizationConfigMixin

from portable_gemm.errors import ArgumentError, ArgumentTypeError, printable
from portable_gemm.frameworks.hf.experts import QuantizedExperts
from portable_gemm.frameworks.hf.layer import QuantizedLinear
from portable_gemm.frameworks.hf.matching import Match, matches
from portable_gemm.frameworks.hf.readers import read_layer, readers_for
from portable_gemm.frameworks.hf.readers.common import Config, Reader
from portable_gemm.frameworks.hf.stored import StoredLayer, stored_tensors
from portable_gemm.frameworks.hf.stored_experts import StoredExperts

METHOD = "portable_gemm"


class LoadedConfig(QuantizationConfigMixin):
    """Under the checkpoint's own method, other libraries would look for its package's layers."""

    def __init__(self, quant_method: str, checkpoint: Config) -> None:
        self.quant_method, self.checkpoint = quant_method, dict(checkpoint)


@contextlib.contextmanager
def quantizing(config: Config, key_mapping: Any) -> Iterator[LoadedConfig]:
    """What to give `from_pretrained`. Each load has a name of its own, so threads do not meet."""
    readers_for(config)  # A refusal should come before the download.
    name = f"{METHOD}-{uuid.uuid4()}"
    AUTO_QUANTIZER_MAPPING[name] = functools.partial(Quantizer, key_mapping=key_mapping)
    try:
        yield LoadedConfig(name, config)
    finally:
        del AUTO_QUANTIZER_MAPPING[name]


class Quantizer(HfQuantizer):
    is_trainable = is_compileable = True

    def __init__(self, config: LoadedConfig, key_mapping: Any, **_others: Any) -> None:
        super().__init__(LoadedConfig(METHOD, config.checkpoint), pre_quantized=True)
        self._key_mapping = key_mapping
        self._waiting: list[Match | StoredExperts] = []
        self._shapes: dict[str, Any] = {}

    def is_serializable(self, *_given: Any, **_named: Any) -> bool:
        return False

    def misshapen(self, model: Any) -> list[tuple[str, Any, Any]]:
        """Given a quantiser, early versions of transformers 5 load a tensor of any shape."""
        shapes = ((key, x.shape, self._shapes.get(key)) for key, x in model.named_parameters())
        return [(key, own, wanted) for key, own, wanted in shapes if wanted not in (None, own)]

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str], **_others: Any
    ) -> None:
        """The model is still on the meta device."""
        self._waiting = list(matches(model, stored_tensors(checkpoint_files), self._key_mapping))
        for match in self._waiting:
            _replace(model, match) if isinstance(match, Match) else _replace_experts(model, match)
        self._shapes = {key: x.shape for key, x in model.named_parameters()}
        others = model._keys_to_ignore_on_load_unexpected
        own = (pattern for match in self._waiting for pattern in _patterns(match))
        kind = set if isinstance(others, set) else list  # It differs between versions.
        model._keys_to_ignore_on_load_unexpected = kind({*(others or ()), *own})

    def _process_model_after_weight_loading(self, model: Any, **_others: Any) -> None:
        places = set(map(str, getattr(model, "hf_device_map", {}).values()))
        if "disk" in places or ("cpu" in places and len(places) > 1):
            raise ArgumentError("the device_map offloads layers; quantised ones must stay in place")
        waiting, self._waiting = self._waiting, []  # The model keeps us, and must not keep files.
        readers = readers_for(self.quantization_config.checkpoint)
        for match in tqdm(waiting, desc="Loading quantised layers"):
            layer = model.get_submodule(match.path)
            try:
                _fill(layer, match, readers)
            except (ArgumentError, ArgumentTypeError) as error:
                raise ArgumentError(f"layer {printable(match.name)}: {error}") from None
        model.is_quantized = False  # Or transformers would refuse `half` and `float`.


def _fill(layer: Any, match: Match | StoredExperts, readers: list[Reader]) -> None:
    if isinstance(match, StoredExperts):
        matrices = match.read(readers, layer.gate.codes.device)
        for holder, matrix in zip(layer.children(), matrices, strict=True):
            holder.fill(matrix)
        return
    parts = {part: x for part, x in match.parts.items() if part != "bias"}
    fresh = functools.partial(StoredLayer, parts, match.n, match.k, layer.codes.device)
    layer.fill(*read_layer(readers, fresh))


def _replace_experts(model: Any, match: StoredExperts) -> None:
    _put(model, match.path, QuantizedExperts(model.get_submodule(match.path), match.nbytes))


def _put(model: Any, path: str, layer: Any) -> None:
    parent, _, name = path.rpartition(".")
    setattr(model.get_submodule(parent), name, layer)


def _replace(model: Any, match: Match) -> None:
    plain = model.get_submodule(match.path)
    # Some packages give every layer a bias, of zeros if it had none.
    if plain.bias is None and "bias" in match.parts and match.parts["bias"].read().any():
        raise ArgumentError(f"layer {printable(match.name)} has a bias, but by the config has none")
    nbytes = sum(x.nbytes for x in match.parts.values())
    _put(
        model, match.path, QuantizedLinear(match.n, match.k, plain.bias, plain.weight.dtype, nbytes)
    )
    if model.all_tied_weights_keys.pop(f"{match.path}.weight", None):  # It now has its own.
        model.config.tie_word_embeddings = False


def _patterns(match: Match | StoredExperts) -> Iterator[str]:
    """For the tensors that we read, by the ends of their names: transformers may rename them."""
    if isinstance(match, StoredExperts):
        yield r"(^|\.)experts\.(\d+\.|gate_up_proj|down_proj)"
        return
    for name in (match.name, match.path):
        for part in match.parts:
            yield rf"(^|\.){re.escape(name.rpartition('.')[2])}\.{re.escape(part)}$"
