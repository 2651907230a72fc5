"""Tensors for ONNX's quantised operators, and what the operators' definitions make of them."""

import itertools

import numpy as np
from support import normal


def codes(*shape, dtype, seed=0, bits=8):
    """Over all that so many bits can hold."""
    least = 0 if np.dtype(dtype).name.startswith("u") else -(2 ** (bits - 1))
    drawn = np.random.default_rng([seed, *shape]).integers(least, least + 2**bits, shape)
    return np.asarray(drawn).astype(np.int16).astype(dtype)


def scales(*shape, dtype=np.float32, size=0.02, seed=0):
    drawn = np.random.default_rng([seed, *shape]).uniform(size / 2, size, shape)
    return np.asarray(drawn).astype(dtype)


def packed(fields, bits):
    """Along the last axis, lowest bits first."""
    spelt = np.unpackbits(fields[..., None], -1, count=bits, bitorder="little")
    return np.packbits(spelt.reshape(*fields.shape[:-1], -1), -1, bitorder="little")


def nbits(bits=4, block=32, zeros=None, groups=None, n=10, k=150, dtype=np.float32):
    """MatMulNBits' inputs after A, its attributes, and the (k, n) matrix that they stand for."""
    count = -(-k // block)
    q, scale = codes(n, count, block, dtype="u1", bits=bits), scales(n, count, dtype=dtype)
    zero, given = np.full((n, count), 2 ** (bits - 1)), None
    if zeros:
        zero = codes(n, count, dtype="u1", bits=bits, seed=1)
        zero = (zero + 3 * normal(n, count)).astype(dtype) if zeros == "fractions" else zero
        given = packed(zero, bits) if zeros == "packed" else zero.astype(dtype)
    random, group = np.random.default_rng(0), np.arange(k) // block
    group = {"even": random.permutation(group), "uneven": random.integers(count > 1, count, k)}.get(
        groups, group
    )
    values = (q.reshape(n, -1)[:, :k] - zero[:, group].astype(float)) * scale[:, group]
    inputs = [packed(q, bits), scale, given, group.astype("i4") if groups else None]
    return inputs, {"N": n, "K": k, "bits": bits, "block_size": block}, values.T


def integer_convolution(x, w, x_zero, w_zero, pads=None, strides=None, dilations=None, group=1):
    """In 64 bits, with the zero points taken out first, and one tap at a time."""
    axes = x.ndim - 2
    pads, strides = pads or [0] * 2 * axes, strides or [1] * axes
    x = np.pad(
        x.astype(int) - x_zero, [(0, 0), (0, 0), *zip(pads[:axes], pads[axes:], strict=True)]
    )
    w = w.astype(int) - np.reshape(w_zero, (-1, *[1] * (axes + 1)))
    along = list(zip(x.shape[2:], w.shape[2:], strides, dilations or [1] * axes, strict=True))
    total = 0
    for tap in itertools.product(*map(range, w.shape[2:])):
        met = [
            slice(i * apart, size - (taps - 1 - i) * apart, stride)
            for i, (size, taps, stride, apart) in zip(tap, along, strict=True)
        ]
        images = np.stack(np.split(x[(..., *met)], group, 1))
        filters = np.stack(np.split(w[(..., *tap)], group))
        total = total + np.einsum("gnc...,goc->ngo...", images, filters)
    return total.reshape(len(x), len(w), *total.shape[3:])
