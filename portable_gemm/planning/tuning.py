"""The kernels that `tune` found best, in one file for each kind of device."""

import fcntl
import functools
import json
import re
import secrets
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from portable_gemm.description.fitting import fit
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.target import Target
from portable_gemm.description.values import format_shape
from portable_gemm.errors import ArgumentError, Error
from portable_gemm.files import replace_file
from portable_gemm.planning.cost import Size
from portable_gemm.runtime.cache import cache_folder, prepare_folder
from portable_gemm.runtime.interface import Device

FORMAT = 1
# Types and layouts come from the call, so no entry can change what the call computes.
TUNED_FIELDS = (
    *("threadblock", "warp", "stages", "pipeline"),
    *("cluster", "ping_pong", "swap_operands", "split_k_mode"),
)
LATER_FIELDS = ("converts_first",)  # Stored only where they are set.


class _DamagedError(ArgumentError):
    pass


def tuning_file(device: Device) -> Path:
    return _file_in(cache_folder(), device)


@functools.lru_cache(maxsize=16)
def _file_in(folder: Path, device: Device) -> Path:
    name = re.sub(r"[^a-z0-9]+", "_", f"{device.name} {device.architecture}".lower()).strip("_")
    return folder / f"tuning_{name}.json"


def problem_key(kernel: Kernel, size: Size, target: Target) -> str:
    sizes, matrices = format_shape(size[:4]), (kernel.a, kernel.b, kernel.c)
    settings = kernel.precision, kernel.activation, kernel.kind, "pair" * kernel.pair
    words = target.name, sizes, *matrices, *settings
    return " ".join(word for word in words if word and word not in ("ieee", "plain"))


def tuned_kernel(
    tuned: Mapping[str, Any], base: Kernel, size: Size, target: Target
) -> Kernel | None:
    key = problem_key(base, size, target)
    if key not in tuned and target.tuned_as:
        key = key.replace(target.name, target.tuned_as, 1)
    if key not in tuned:
        return None
    try:
        names = *TUNED_FIELDS, *(name for name in LATER_FIELDS if name in tuned[key])
        fit(kernel := replace(base, **{name: tuned[key][name] for name in names}), target)
    except (Error, KeyError, TypeError) as error:
        warnings.warn(
            f"portable_gemm ignores the tuning result for {key}: {error}", RuntimeWarning, 2
        )
        return None
    return kernel


def load_tuning(device: Device) -> Mapping[str, Any]:
    path = tuning_file(device)
    try:
        status = path.stat()
    except OSError:
        return {}
    return _load(path, status.st_ino, status.st_mtime_ns)


@functools.lru_cache(maxsize=16)
def _load(path: Path, *_version: int) -> Mapping[str, Any]:
    try:
        return {} if prepare_folder(path.parent) else _read(path)
    except ArgumentError as error:
        warnings.warn(f"portable_gemm is not using its tuning results: {error}", RuntimeWarning, 2)
        return {}


def _read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        if content["format"] <= FORMAT:
            return dict(content["kernels"])
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise _DamagedError(f"{path} is damaged; run portable-gemm tune again") from None
    raise ArgumentError(f"{path} has format {content['format']}; upgrade portable_gemm")


def save_tuning(device: Device, key: str, kernel: Kernel) -> Path:
    """Adds one result. The lock lets several tuners work at once."""
    path = tuning_file(device)
    if problem := prepare_folder(path.parent):
        raise ArgumentError(f"cannot keep tuning results in {path.parent}: {problem}")
    try:
        with open(path.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            kernels = _read_or_set_aside(path)
            names = *TUNED_FIELDS, *(name for name in LATER_FIELDS if getattr(kernel, name))
            kernels[key] = {name: getattr(kernel, name) for name in names}
            content = {"format": FORMAT, "device": device.name, "kernels": kernels}
            replace_file(path, json.dumps(content, indent=1).encode(), mode=0o644)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None
    return path


def _read_or_set_aside(path: Path) -> dict[str, Any]:
    try:
        return _read(path) if path.exists() else {}
    except _DamagedError:
        kept = path.rename(path.with_suffix(f".damaged-{secrets.token_hex(4)}"))
        warnings.warn(f"{path} was damaged, and is kept as {kept}", RuntimeWarning, 2)
        return {}
