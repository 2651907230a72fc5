"""fp8, with a scale for each block or for the whole weight."""

from functools import partial

from portable_gemm.frameworks.hf.readers.common import (
    Block,
    Config,
    Reader,
    Weights,
    block_size,
    read_bytes,
)
from portable_gemm.frameworks.hf.stored import StoredLayer


def readers(config: Config) -> list[Reader]:
    given = config.get("weight_block_size")
    return [partial(_read, block_size("weight_block_size", given) if given else (None, None))]


def _read(block: Block, layer: StoredLayer) -> Weights:
    # Despite its name, weight_scale_inv is a factor too.
    part = "weight_scale" if "weight_scale" in layer else "weight_scale_inv"
    return read_bytes(layer, part, block)
