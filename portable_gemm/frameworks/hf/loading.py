"""Loads a model through transformers, and refuses what that would only warn of."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors
import transformers
from huggingface_hub.utils import HFValidationError, validate_repo_id

from portable_gemm.errors import ArgumentError, MissingExtraError, printable
from portable_gemm.frameworks.hf.configs import file_of, model_class, read_config, take_quantization
from portable_gemm.frameworks.hf.readers.common import Config
from portable_gemm.frameworks.hf.stored import is_quantised_part, stored_tensors

Options = dict[str, Any]


class RemoteCodeError(ArgumentError):
    def __init__(self, name: str, consent: str = "trust_remote_code=True") -> None:
        super().__init__(f"{name} comes with code of its own, which runs only with {consent}")


def load_model(name: str, options: Options, keeps_remote_head: bool = True) -> Any:
    if "quantization_config" in options:
        raise ArgumentError("load takes no quantization_config: it goes by the checkpoint's own")
    _check_name(name)
    # Given None, transformers would ask at the terminal.
    options = {**options, "trust_remote_code": options.get("trust_remote_code") or False}
    with _explained(name, options):
        config, others = read_config(name, options)
        quantization = take_quantization(config, name, options)
        loader = model_class(config, keeps_remote_head or quantization is not None)
        if quantization is None:
            model, report = _load_plain(loader, name, options)
        else:
            model, report = _load_quantised(loader, name, quantization, others | {"config": config})
    return (model, report) if options.get("output_loading_info") else model


def _check_name(name: str) -> None:
    """transformers would take a mistyped path for a name, and complain of its characters."""
    if os.path.exists(name):
        return
    try:
        validate_repo_id(name)
    except HFValidationError:
        raise ArgumentError(
            f"there is no folder {printable(name)!r}, nor can that be a Hugging Face name"
        ) from None


def _load_plain(loader: Any, name: str, options: Options) -> tuple[Any, Any]:
    model, report = loader.from_pretrained(name, **options | {"output_loading_info": True})
    for key in sorted(report["unexpected_keys"]):
        # A plain model may have had scales of its own, and quantised ones never come alone.
        if (part := key.rpartition(".")[2]) != "scales" and is_quantised_part(part):
            raise ArgumentError(
                f"{name} has {printable(key)}, which is quantised, but no quantization_config"
            )
    return model, report


def _load_quantised(loader: Any, name: str, quantization: Config, options: Options) -> Any:
    if int((version := transformers.__version__).partition(".")[0]) < 5:
        raise MissingExtraError(f"{name} is quantised, which needs transformers 5; got {version}")
    from portable_gemm.frameworks.hf.quantizer import quantizing

    # transformers' own refusal of a wrong shape does not name the tensor.
    reporting = {"output_loading_info": True, "ignore_mismatched_sizes": True}
    try:
        with quantizing(quantization, options.get("key_mapping")) as own:
            model, report = loader.from_pretrained(
                name, quantization_config=own, **options | reporting
            )
        if not options.get("ignore_mismatched_sizes"):
            _check_complete(model, report)
    except ArgumentError as error:
        raise ArgumentError(f"cannot load {name}: {error}") from None
    return model, report


def _check_complete(model: Any, report: Mapping[str, Any]) -> None:
    """transformers would go on, with random numbers for a tensor that it could not load."""
    misshapen = *report["mismatched_keys"], *model.hf_quantizer.misshapen(model)
    for key, stored, wanted in sorted(misshapen):
        shapes = f"{tuple(stored)}, but by the config it should have {tuple(wanted)}"
        raise ArgumentError(f"{key} has shape {shapes}")
    if missing := sorted(report["missing_keys"]):
        raise ArgumentError(f"the config calls for {printable(', '.join(missing))}, which it lacks")


@contextlib.contextmanager
def _explained(name: str, options: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "trust_remote_code" in str(error) and not isinstance(error, ArgumentError):
            raise RemoteCodeError(name) from None
        raise
    except safetensors.SafetensorError:  # It does not say which file, so each is opened again.
        if config := file_of(name, "config.json", options):
            stored_tensors(map(str, sorted(Path(config).parent.glob("*.safetensors"))))
        raise
