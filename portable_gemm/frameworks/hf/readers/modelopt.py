"""NVIDIA's Model Optimizer: NVFP4, and fp8 with a scale for the whole weight."""

from functools import partial

from portable_gemm.frameworks.hf.readers.common import (
    Config,
    Reader,
    Weights,
    group_size,
    read_bytes,
    read_nvfp4,
    setting,
)
from portable_gemm.frameworks.hf.stored import FLOATS, StoredLayer


def readers(config: Config) -> list[Reader]:
    if setting(config, "quant_algo", ("NVFP4", "FP8")) == "FP8":
        return [partial(read_bytes, scale_part="weight_scale", block=(None, None))]
    return [partial(_read_nvfp4, group_size(config.get("group_size") or 16))]


def _read_nvfp4(group: int | None, layer: StoredLayer) -> Weights:
    return read_nvfp4(layer, "weight", group, layer.take("weight_scale_2", FLOATS, ()).float())
