"""Reads a checkpoint's config: the model's class, and how its weights are quantised."""

import copy
import json
from collections.abc import Mapping
from typing import Any

import transformers
from transformers.utils import cached_file

from portable_gemm.errors import ArgumentError, printable
from portable_gemm.files import read_text
from portable_gemm.frameworks.hf.readers.common import Config

_HUB_OPTIONS = (
    *("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder"),
    "token",
)
# Older versions of these methods' packages wrote their settings only here.
_SIDE_FILES = {"hf_quant_config.json": "modelopt", "quantize_config.json": "gptq"}


def read_config(name: str, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A config that is ours to change, and the options that it has not taken."""
    others = dict(options)
    config = others.pop("config", None)
    if isinstance(config, transformers.PretrainedConfig):
        return copy.deepcopy(config), others
    # A config would swallow these, and they are for `from_pretrained`.
    kept: dict[str, Any] = {x: others.pop(x) for x in ("dtype", "torch_dtype") if x in others}
    kept |= hub_options(options) | {"trust_remote_code": options["trust_remote_code"]}
    read = transformers.AutoConfig.from_pretrained
    config, unused = read(config or name, return_unused_kwargs=True, **others)
    unused.pop("name_or_path", None)
    return config, unused | kept


def hub_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: options[key] for key in _HUB_OPTIONS if key in options}


def file_of(name: str, file: str, options: Mapping[str, Any]) -> str | None:
    """Its path on this machine, if the checkpoint has it."""
    quietly = {
        f"_raise_exceptions_for_{x}": False for x in ("missing_entries", "connection_errors")
    }
    path: str | None = cached_file(name, file, **quietly, **hub_options(options))
    return path


def model_class(config: Any, keeps_remote_head: bool) -> Any:
    """The class that it was saved from has its head, which AutoModel would drop."""
    name = (config.architectures or [""])[0]
    saved_as = getattr(transformers, name, None)
    if isinstance(saved_as, type) and issubclass(saved_as, transformers.PreTrainedModel):
        return saved_as
    remote = getattr(config, "auto_map", {}) if keeps_remote_head else {}
    fitting = (auto for auto, own in remote.items() if str(own).endswith(f".{name}"))
    autos = (auto for auto in fitting if auto.startswith("AutoModel"))
    return getattr(transformers, next(autos, "AutoModel"))


def take_quantization(config: Any, name: str, options: Mapping[str, Any]) -> Config | None:
    """Takes it out of the config, or transformers would ask for the method's own package."""
    holders = (vars(each) for each in (config, getattr(config, "text_config", None) or config))
    keys = ("quantization_config", "compression_config")
    found = [holder.pop(key, None) for holder in holders for key in keys]
    if (given := next(filter(None, found), None)) is None:
        return _from_side_file(name, options)
    settings = _mapping("the config's quantization_config", getattr(given, "__dict__", given))
    # bitsandbytes came first, when there was no need to name a method.
    is_oldest = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    return {"quant_method": "bitsandbytes" if is_oldest else None, **settings}


def _from_side_file(name: str, options: Mapping[str, Any]) -> Config | None:
    for file, method in _SIDE_FILES.items():
        if path := file_of(name, file, options):
            try:
                settings = _mapping(path, json.loads(read_text(path)))
            except json.JSONDecodeError as error:
                raise ArgumentError(f"{path} is cut off, or is not JSON ({error})") from None
            return {"quant_method": method, **settings.get("quantization", settings)}
    return None


def _mapping(what: str, value: Any) -> Config:
    if not isinstance(value, Mapping):
        raise ArgumentError(f"{what} must be a mapping; got {printable(repr(value))}")
    return value
