"""Loads quantised Hugging Face checkpoints onto our kernels. See docs/quantised.md."""

import os
from typing import Any

from portable_gemm.errors import ArgumentTypeError, model_faults, requiring

with requiring("hf"):
    from portable_gemm.frameworks.hf import attention, experts
    from portable_gemm.frameworks.hf.loading import load_model

__all__ = ["load"]

attention.register()
experts.register()


def load(name_or_folder: str | os.PathLike[str], **options: Any) -> Any:
    """What `from_pretrained` gives for the checkpoint's architecture, and with the same options.

    Its quantised layers stay quantised. They, its attention and its experts run on our kernels.
    """
    if not isinstance(name_or_folder, (str, os.PathLike)):
        raise ArgumentTypeError(f"load takes a name or a folder; got {name_or_folder!r}")
    name = os.fspath(name_or_folder)
    named = {
        kind: options.get(f"{kind}_implementation")
        or getattr(options.get("config"), f"_{kind}_implementation", None)
        for kind in ("attn", "experts")
    }
    with model_faults(f"cannot load {name}"):
        loaded = load_model(name, options)
        model = loaded[0] if options.get("output_loading_info") else loaded
        if not named["attn"]:
            attention.adopt(model)
        if named["experts"] in (None, experts.NAME):
            experts.adopt(model)
    return loaded
