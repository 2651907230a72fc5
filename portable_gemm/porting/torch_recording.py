"""Records one run of a PyTorch model."""

import sys
from collections.abc import Mapping
from typing import Any

import torch

from portable_gemm.errors import model_faults
from portable_gemm.frameworks.scope import Scope
from portable_gemm.frameworks.torch.registration import within
from portable_gemm.porting.recorder import Recorder
from portable_gemm.porting.request import MODEL_FAILED, Facts, Request
from portable_gemm.porting.torch_models import prepared
from portable_gemm.porting.torch_state import Noise, settings
from portable_gemm.porting.torch_tracing import Tracer
from portable_gemm.runtime.selection import locate, use


def record_torch(request: Request, scope: Scope, recorder: Recorder) -> Facts:
    device, noise = _device(scope), Noise(request.seed)
    allows_tf32 = scope.choice is None and scope.precision == "tf32"
    tracer = Tracer(recorder, scope, noise)
    scope.observer = tracer.on_product
    with settings.held(allows_tf32, device), torch.no_grad():
        place = use(*scope.choice or ())  # Quantised weights are laid out for their target.
        with place, noise.as_default(device), model_faults("cannot prepare the model"):
            model, inputs, weights_hash, inputs_hash = prepared(request, device, not scope.choice)
        with within(scope, is_shared=False), tracer.attached(model), model_faults(MODEL_FAILED):
            outputs = _called(model, inputs)
        with model_faults(MODEL_FAILED):
            recorder.add_outputs(outputs)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    return Facts("torch", weights_hash, inputs_hash, name, _flags(allows_tf32), _versions())


def _device(scope: Scope) -> Any:
    runtime = scope.choice and locate(scope.choice).runtime
    if not torch.cuda.is_available() or (runtime and runtime.is_emulated):
        return torch.device("cpu")
    return torch.device("cuda", runtime.device.index if runtime else torch.cuda.current_device())


def _called(model: Any, inputs: Any) -> Any:
    if not isinstance(inputs, Mapping):
        return model(*inputs) if isinstance(inputs, (list, tuple)) else model(inputs)
    is_positional = list(inputs) == [f"arr_{i}" for i in range(len(inputs))]  # As numpy.savez has.
    return model(*inputs.values()) if is_positional else model(**inputs)


def _flags(allows_tf32: bool) -> dict[str, Any]:
    names = (f"allow_{each}_reduced_precision_reduction" for each in ("fp16", "bf16"))
    flags = {name: bool(getattr(torch.backends.cuda.matmul, name)) for name in names}
    return {"allow_tf32": allows_tf32, **flags}


def _versions() -> dict[str, str]:
    versions = {
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "hip": torch.version.hip,
        "transformers": getattr(sys.modules.get("transformers"), "__version__", None),
    }
    return {name: str(version) for name, version in versions.items() if version}
