"""The backend for `torch.compile`."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._dynamo import exc
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx import GraphModule

from portable_gemm.errors import ArgumentError, nearest_hint
from portable_gemm.frameworks.scope import FallbackWarning
from portable_gemm.frameworks.torch import registration
from portable_gemm.frameworks.torch.scopes import in_force
from portable_gemm.runtime.selection import current_choice

_FOR_DYNAMO = exc.RestartAnalysis, exc.SkipFrame, exc.Unsupported


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Products run on our fused kernels, and the rest on Inductor's, or else on eager ones."""
    with registration.compiling():
        return _compiled(module, inputs, _inductor_settings(mode, options or {}))


def _compiled(module: GraphModule, inputs: Sequence[Any], settings: Mapping[str, Any]) -> Any:
    # Importing Inductor takes seconds, which those who only use `ported()` should not pay.
    from portable_gemm.frameworks.torch import eager_graphs, inductor

    values = (node.meta.get("example_value") for node in module.graph.nodes)
    devices = {x.device.type for x in (*inputs, *values) if isinstance(x, torch.Tensor)}
    if not (reason := inductor.what_is_missing(devices, settings)):
        if settings.get("triton.cudagraphs", torch._inductor.config.triton.cudagraphs):
            _guard_surroundings()
        try:
            return inductor.compile_graph(module, inputs, settings)
        except _FOR_DYNAMO:
            raise
        except Exception as error:  # Triton and its compilers fail in many ways on old cards.
            reason = f"it failed with {type(error).__name__}: {str(error).strip()[:400]}"
    compiled = eager_graphs.compile_graph(module, inputs)
    _warn_once(reason)
    return compiled


def _inductor_settings(mode: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    modes = torch._inductor.list_mode_options()
    if mode and mode not in modes:
        raise ArgumentError(f"mode must be one of {', '.join(modes)}; got {mode!r}")
    given = {name.replace("-", "_"): value for name, value in options.items()}
    for name in given.keys() - (known := set(torch._inductor.list_options())):
        raise ArgumentError(f"Inductor has no option {name!r}.{nearest_hint(name, known)}")
    return {**modes[mode or "default"], **given}


_warned: set[None] = set()


def _warn_once(reason: str) -> None:
    if not _warned:
        _warned.add(None)
        warnings.warn(
            f"portable_gemm cannot use Inductor here: {reason}. Products are still fused, but all "
            "else runs on PyTorch's eager kernels, and mode and options have no effect.",
            FallbackWarning,
            stacklevel=1,
        )


class _Surroundings:
    @property
    def summary(self) -> str:
        """All that decides which kernels our operator launches."""
        scopes = [each for each in in_force() if each.choice]
        choice = (scopes and scopes[-1].choice) or current_choice()
        how = scopes and (scopes[-1].precision, scopes[-1].strict)
        return repr((choice.backend, choice.target and hash(choice.target), how))


surroundings = _Surroundings()


def _guard_surroundings() -> None:
    """A replay runs the kernels that were captured, so other surroundings need another graph."""
    here = InstructionTranslator.current_tx().import_source(__name__)
    summary = functools.reduce(AttrSource, ("surroundings", "summary"), here)
    install_guard(summary.make_guard(GuardBuilder.CONSTANT_MATCH))


def _reset() -> None:
    """`torch.compiler.reset` calls this, to free the captured graphs' memory."""
    if torch.cuda.is_initialized():
        from torch._inductor.cudagraph_trees import reset_cudagraph_trees

        reset_cudagraph_trees()


backend.reset = _reset  # type: ignore[attr-defined]
