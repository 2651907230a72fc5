"""AWQ: words that run along the outputs, with their nibbles shuffled."""

from functools import partial

from portable_gemm.frameworks.hf.readers.common import (
    WORDS,
    Config,
    Reader,
    Weights,
    fields,
    from_unsigned,
    group_size,
    setting,
    sized,
    words_for,
)
from portable_gemm.frameworks.hf.stored import FLOATS, StoredLayer, Tensor


def readers(config: Config) -> list[Reader]:
    setting(config, "version", ("gemm",), "gemm")
    setting(config, "format", ("gemm",), "gemm")
    setting(config, "bits", (4,), 4)
    return [partial(_read, group_size(config.get("group_size", 128)))]


def _read(group: int | None, layer: StoredLayer) -> Weights:
    block, (n, groups) = sized((1, group), layer)
    codes = _by_output(layer, "qweight", layer.k)
    scales = layer.take("scales", FLOATS, (groups, n))
    return Weights(from_unsigned(4, codes, scales.T, _by_output(layer, "qzeros", groups), block))


def _by_output(layer: StoredLayer, part: str, rows: int) -> Tensor:
    """A word holds its four even outputs, and then its four odd ones."""
    words = words_for(layer.n, 4)
    shuffled = fields(layer.take(part, WORDS, (rows, words)), 4, 8 * words)
    return shuffled.reshape(rows, words, 2, 4).mT.reshape(rows, -1)[:, : layer.n].T
