"""`port`."""

import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from portable_gemm import __version__
from portable_gemm.description.elements import BF16, F16, F32, F64, ElementType, parse_type
from portable_gemm.description.values import parse_count, parse_counts, split_counts
from portable_gemm.errors import ArgumentError, ArgumentTypeError, requiring
from portable_gemm.frameworks.scope import Scope
from portable_gemm.porting.entries import Run
from portable_gemm.porting.model_inputs import read_inputs
from portable_gemm.porting.recorder import Recorder
from portable_gemm.porting.records import Record
from portable_gemm.porting.request import Facts, Request, names_a_function
from portable_gemm.runtime.selection import current_choice, locate, use

_FLOATS = (BF16, F16, F32, F64)  # The coarsest first.


def port(
    model: Any,
    inputs: Any = None,
    *,
    backend: str | None = None,
    target: str | os.PathLike[str] | None = None,
    dtype: Any = None,
    precision: str = "ieee",
    shape: Any = None,
    strict: bool = False,
    seed: int = 0,
    trust_remote_code: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Record:
    """Run a model once, in eval mode, and record every layer. docs/porting.md has the arguments."""
    is_native = isinstance(backend, str) and backend.strip().lower() == "native"
    with use(None if is_native else backend, target):
        scope = Scope(None if is_native else current_choice(), strict, precision)
    if is_native and (target or scope.precision not in ("ieee", "tf32")):
        raise ArgumentError("the native backend takes no target, and a precision of ieee or tf32")
    if shape is not None and inputs is not None:
        raise ArgumentError("a shape is for inputs that are drawn, so it cannot go with given ones")
    location = scope.choice and locate(scope.choice)
    request = Request(
        model,
        read_inputs(Path(inputs)) if isinstance(inputs, (str, os.PathLike)) else inputs,
        None if dtype is None else _parse_dtype(dtype),
        None if shape is None else parse_counts("shape", shape, "n" * len(split_counts(shape))),
        parse_count("seed", seed, lowest=0, highest=2**32 - 1),
        trust_remote_code,
    )
    recorder = Recorder(scope.choice, progress)
    facts = _framework(model)(request, scope, recorder)
    versions = {"portable_gemm": __version__, "python": platform.python_version()}
    versions |= {"numpy": np.__version__, **facts.versions}
    if location and (driver := location.runtime.driver_version()):
        versions["driver"] = driver
    run = Run(
        model=os.fspath(model) if isinstance(model, (str, os.PathLike)) else type(model).__name__,
        framework=facts.framework,
        weights_hash=facts.weights_hash,
        inputs_hash=facts.inputs_hash,
        backend=location.runtime.backend if location else "native",
        device=str(location or f"{facts.framework}'s own kernels, on {facts.device}"),
        precision=_coarsest(recorder.dtypes(), scope.precision),
        flags={"precision": scope.precision, "strict": bool(strict), **facts.flags},
        versions=versions,
        coverage=scope.coverage.fraction,
        fallbacks=scope.coverage.fallbacks,
    )
    return recorder.finished(run)


def _parse_dtype(dtype: Any) -> ElementType:
    element = parse_type("dtype", dtype)
    if element not in _FLOATS:
        raise ArgumentError(f"dtype may be {', '.join(map(str, _FLOATS))}; got {element}")
    return element


def _framework(model: Any) -> Callable[[Request, Scope, Recorder], Facts]:
    is_named = isinstance(model, (str, os.PathLike))
    if not (is_named or hasattr(model, "named_modules")):
        raise ArgumentTypeError(f"model must be a name, a path or a torch.nn.Module; got {model!r}")
    if is_named and os.fspath(model).lower().endswith(".onnx"):
        with requiring("onnx"):
            from portable_gemm.porting.onnx_recording import record_onnx
        return record_onnx
    with requiring("hf" if is_named and not names_a_function(os.fspath(model)) else "torch"):
        from portable_gemm.porting.torch_recording import record_torch
    return record_torch


def _coarsest(dtypes: set[str], precision: str) -> str:
    found = next((each for each in _FLOATS if each.array_name in dtypes), F32)
    return precision if found is F32 and precision != "ieee" else found.name
