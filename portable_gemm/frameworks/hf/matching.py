"""Finds a checkpoint's quantised layers by their tensors, and the model's module for each."""

import collections
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.pytorch_utils import Conv1D

from portable_gemm.errors import ArgumentError, printable
from portable_gemm.frameworks.hf.experts import gate_of, is_experts
from portable_gemm.frameworks.hf.stored import Stored, is_quantised_part
from portable_gemm.frameworks.hf.stored_experts import ONE_OF_MANY, STACKED, StoredExperts

# bitsandbytes alone puts a dot within a part's name.
_KEY = re.compile(r"(?s)(.*?)\.?((?<![^.])weight\..*|[^.]*)")


class Match(NamedTuple):
    name: str  # In the checkpoint.
    path: str  # In the model.
    n: int
    k: int
    parts: dict[str, Stored]


def matches(
    model: Any, tensors: Mapping[str, Stored], key_mapping: Any
) -> Iterator[Match | StoredExperts]:
    names, modules = _Names(model, key_mapping), dict(model.named_modules())
    ignored = model._keys_to_ignore_on_load_unexpected or ()  # Such as a head for drafting.
    experts: dict[str, StoredExperts] = {}
    for name, parts in _by_layer(tensors).items():
        if not any(_is_sign(names, name, part, x) for part, x in parts.items()):
            continue
        key, is_converted = names.in_model(f"{name}.weight")
        path = key.removesuffix(".weight")
        if not is_converted and (sizes := _linear_sizes(modules.get(path))):
            yield Match(name, path, *sizes, parts)
        elif found := _experts_of(name, parts, names, modules):
            experts.setdefault(found.path, found).layers[name] = parts
        elif not any(re.search(pattern, key) for pattern in ignored):
            reason = _obstacle(name, modules.get(path), is_converted)
            raise ArgumentError(f"{printable(name)} is quantised, but {reason}")
    yield from experts.values()


def _experts_of(
    name: str, parts: Mapping[str, Stored], names: "_Names", modules: Mapping[str, Any]
) -> StoredExperts | None:
    """The module of experts that these tensors belong to, with none of its layers as yet."""
    if not ((one := ONE_OF_MANY.fullmatch(name)) or STACKED in parts):
        return None
    own = one[1] if one else name
    path = names.in_model(f"{own}.down_proj")[0].rpartition(".")[0]
    module: Any = modules.get(path)
    if not (is_experts(module) and gate_of(module)):
        return None
    down = module.down_proj.mT if module.is_transposed else module.down_proj
    return StoredExperts(own, path, down.shape, {})


class _Names:
    """transformers renames many checkpoints' tensors as it loads them, and merges some."""

    def __init__(self, model: Any, key_mapping: Any) -> None:
        changes = get_model_conversion_mapping(model, key_mapping)
        self._renamings = [x for x in changes if isinstance(x, WeightRenaming)]
        self._converters = [x for x in changes if isinstance(x, WeightConverter)]
        self._prefix, self.state = model.base_model_prefix, model.state_dict()

    def in_model(self, key: str) -> tuple[str, bool]:
        """The name, and whether the tensor's values would be rearranged too."""
        changes = self._renamings, self._converters
        renamed, converter = rename_source_key(key, *changes, self._prefix, self.state)
        if renamed not in self.state and key in self.state:
            return key, False
        return renamed, converter is not None


def _by_layer(tensors: Mapping[str, Stored]) -> dict[str, dict[str, Stored]]:
    layers: dict[str, dict[str, Stored]] = collections.defaultdict(dict)
    for key, tensor in tensors.items():
        name, part = _KEY.fullmatch(key).groups()  # type: ignore[union-attr]
        layers[name][part] = tensor
    return layers


def _is_sign(names: _Names, name: str, part: str, tensor: Stored) -> bool:
    """Codes whose scales are missing count too, or transformers would take them for values."""
    if part == "weight" or part.endswith("_proj"):
        return tensor.bits == 8
    return is_quantised_part(part) and names.in_model(f"{name}.{part}")[0] not in names.state


def _linear_sizes(module: Any) -> tuple[int, int] | None:
    """A subclass with a `forward` of its own may do more than multiply. Falcon's does not."""
    if isinstance(module, Conv1D):  # GPT-2's linear layer, which holds its weight transposed.
        return module.weight.shape[1], module.weight.shape[0]
    is_plain = getattr(type(module), "forward", None) is torch.nn.Linear.forward
    if is_plain or type(module).__name__ == "FalconLinear":
        return module.out_features, module.in_features
    return None


def _obstacle(name: str, module: Any, is_converted: bool) -> str:
    if "expert" in name:
        return "these experts are stored, or gated, in a way that is not supported"
    if is_converted:
        return "transformers would split it or join it with others, which is not supported"
    if module is None:
        return "the model that the config describes has no such layer"
    return f"it is a {type(module).__name__}, and only plain linear layers are supported"
