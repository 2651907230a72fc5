"""Every format's codes and values, worked out apart from the package."""

import ml_dtypes
import numpy as np

import portable_gemm as pg

E4M3, E5M2, E8M0 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu
BYTES, NIBBLES = np.arange(256, dtype=np.uint8), np.arange(16, dtype=np.uint8)
E2M1 = NIBBLES.view(ml_dtypes.float4_e2m1fn).astype(float)
NF4 = np.float32(  # As bitsandbytes stores them.
    [
        *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
        *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
        *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
        *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
    ]
)
with np.errstate(invalid="ignore"):
    EVERY_CODE = {  # And its value.
        "int4": (NIBBLES, NIBBLES - 8.0),
        "int8": (BYTES.view(np.int8), BYTES.view(np.int8).astype(float)),
        "fp8": (BYTES.view(E4M3), BYTES.view(E4M3).astype(float)),
        "fp8_e5m2": (BYTES.view(E5M2), BYTES.view(E5M2).astype(float)),
        "mxfp4": (NIBBLES, E2M1),
        "nvfp4": (NIBBLES, E2M1),
        "nf4": (NIBBLES, NF4.astype(float)),
    }
BLOCKS = {"mxfp4": 32, "nvfp4": 16, "nf4": 64}


def spread(of_blocks, block, shape):
    rows, columns = block if isinstance(block, tuple) else (1, block)
    return of_blocks.repeat(rows, -2).repeat(columns, -1)[..., : shape[-2], : shape[-1]]


def drawn(name, *shape, block=None, has_zeros=False, seed=0):
    """A Quantized whose products with small whole numbers are exact, and its values."""
    random, (codes, values) = np.random.default_rng([seed, *shape]), EVERY_CODE[name]
    small = np.flatnonzero((abs(values) <= 8) & (values * 2 == (values * 2).round()))
    size = block or BLOCKS.get(name) or max(1, shape[-1])
    rows, columns = size if isinstance(size, tuple) else (1, size)
    blocks = *shape[:-2], -(-shape[-2] // rows), max(1, -(-shape[-1] // columns))
    picked, scales = random.choice(small, shape), 2.0 ** random.integers(-1, 2, blocks)
    zeros = random.choice(small, blocks) if has_zeros else None
    q = pg.Quantized(
        name, codes[picked], scales, None if zeros is None else codes[zeros], block=block
    )
    offsets = 0 if zeros is None else spread(values[zeros], size, shape)
    return q, (values[picked] - offsets) * spread(scales, size, shape)
