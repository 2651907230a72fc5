"""GPTQ: words that run along the inputs, with groups that `g_idx` may scatter."""

from collections.abc import Mapping
from functools import partial

import torch

from portable_gemm.frameworks.hf.readers.common import (
    WORDS,
    Config,
    Reader,
    Weights,
    fields,
    from_unsigned,
    group_size,
    grouped,
    setting,
    sized,
    words_for,
)
from portable_gemm.frameworks.hf.stored import FLOATS, StoredLayer, Tensor

_ONE_IN_EACH_FIELD = {4: 0x11111111, 8: 0x01010101}
_VERSION_KEYS = ("checkpoint_format", "format")


def readers(config: Config) -> list[Reader]:
    """`dynamic` holds other settings for some layers."""
    changes = [x for x in (config.get("dynamic") or {}).values() if isinstance(x, Mapping)]
    return [_reader({**config, **each}) for each in ({}, *changes)]


def _reader(config: Config) -> Reader:
    versions = [setting(config, x, ("gptq", "gptq_v2"), "gptq") for x in _VERSION_KEYS]
    bits, group = setting(config, "bits", (4, 8)), group_size(config.get("group_size", 128))
    return partial(_read, bits, group, "gptq_v2" not in versions, config.get("sym", True))


def _read(
    bits: int, group: int | None, is_v1: bool, is_symmetric: bool, layer: StoredLayer
) -> Weights:
    block, (n, groups) = sized((1, group), layer)
    codes = fields(layer.take("qweight", WORDS, (words_for(layer.k, bits), n)).T, bits, layer.k)
    scales = layer.take("scales", FLOATS, (groups, n))
    words = layer.take("qzeros", WORDS, (groups, words_for(n, bits)))
    zeros = fields(words, bits, n)
    # A symmetric zero is the middle code. If that is what is stored, the label v1 is wrong.
    if is_v1 and not (is_symmetric and bool((zeros == 2 ** (bits - 1)).all())):
        zeros = fields(_raised(words, bits), bits, n)
    codes, order = grouped(layer, "g_idx", codes, block[1])
    return Weights(from_unsigned(bits, codes, scales.T, zeros.T, block), order)


def _raised(words: Tensor, bits: int) -> Tensor:
    """v1 took one from every field at once, so a zero of 0 has borrowed from the next field."""
    return (words.long() + _ONE_IN_EACH_FIELD[bits]).to(torch.int32)
