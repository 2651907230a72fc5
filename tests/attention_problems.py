"""Attention's formula in f64, and drawn problems to hold against it."""

import ml_dtypes
import numpy as np
from support import BF16

import portable_gemm as pg


def formula(q, k, v, **given):
    """The result, each row's log-sum-exp, and the mean size of the values that it weighs."""
    q, k, v = (x.astype(float) for x in (q, k, v))
    (batch, heads, queries, width), table = q.shape, given.get("block_table")
    room = k.shape[2] * (1 if table is None else table.shape[1])
    mask = given.get("mask", np.ones((), bool))
    mask = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(float)
    mask = np.broadcast_to(mask, (batch, heads, queries, room))
    result, sizes = np.zeros((2, batch, heads, queries, v.shape[3]))
    log_sums = np.zeros((batch, heads, queries))
    for b, h in np.ndindex(batch, heads):
        length = np.clip(given["lengths"][b], 0, room) if "lengths" in given else room
        keys, values = (_rows(x[:, h * k.shape[1] // heads], b, table)[:length] for x in (k, v))
        scores = q[b, h] @ keys.T * given.get("scale", width**-0.5)
        if cap := given.get("softcap"):
            scores = cap * np.tanh(scores / cap)
        scores = scores + mask[b, h, :, :length]
        if given.get("causal"):
            back = np.arange(length - queries, length)[:, None] - np.arange(length)
            scores[(back < 0) | (back >= given.get("window", np.inf))] = -np.inf
        sink = float(given["sinks"][h]) if "sinks" in given else -np.inf
        weights, log_sums[b, h] = _softmax(np.c_[scores, np.full(queries, sink)])
        result[b, h], sizes[b, h] = weights[:, :-1] @ values, weights[:, :-1] @ abs(values)
    return result, log_sums, sizes


def _rows(of_head, entry, table):
    if table is None:
        return of_head[entry]
    blank = np.zeros(of_head.shape[1:])
    pages = [of_head[x] if 0 <= x < len(of_head) else blank for x in table[entry]]
    return np.concatenate([blank[:0], *pages])


def _softmax(scores):
    top = np.nan_to_num(scores.max(1, keepdims=True), neginf=0)
    total = (weights := np.exp(scores - top)).sum(1, keepdims=True)
    with np.errstate(divide="ignore"):
        return weights / np.where(total, total, 1), (top + np.log(total))[:, 0]


def assert_right(place, q, k, v, **given):
    """The weights are rounded to the arrays' type, and so is the result."""
    got, log_sums = place.call(pg.attention, q, k, v, **given, return_lse=True)
    wanted, wanted_sums, sizes = formula(q, k, v, **given)
    assert (got.dtype, got.shape, log_sums.dtype) == (q.dtype, wanted.shape, np.float32)
    info = ml_dtypes.finfo(q.dtype)
    bound = (1.1 * float(info.eps) + 1e-5) * sizes + float(info.smallest_subnormal) * (sizes > 0)
    error = abs(got.astype(float) - wanted)
    assert (error <= bound).all(), f"{np.sum(~(error <= bound))} wrong, by up to {error.max()}"
    np.testing.assert_allclose(log_sums, wanted_sums, rtol=2e-6, atol=2e-5)
    return got


def drawn(seed, may_page=True, least_queries=1):
    """(q, k, v), and the keywords."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    dtype, key_heads = pick(np.float16, np.float16, BF16, np.float32), pick(1, 2)
    batch, heads = pick(1, 2), key_heads * pick(1, 1, 3, 4)
    queries, keys = pick(1, 1, 3, random.integers(1, 70)), random.integers(1, 400)
    queries *= least_queries if queries < 4 else 1 + (least_queries > 1) * 3
    width = pick(16, 64, 80, 128, random.integers(1, 257))
    widths = width, width, pick(width, width, random.integers(1, 257))
    shapes = (batch, heads, queries), *[(batch, key_heads, keys)] * 2
    q, k, v = (
        laid_out(random.standard_normal((*shape, x)).astype(dtype), random.integers(6))
        for shape, x in zip(shapes, widths, strict=True)
    )
    added = np.where(random.random((queries, keys)) < 0.2, -np.inf, random.normal(size=keys))
    masks = random.random((batch, 1, queries, keys)) < 0.7, added.astype(pick(dtype, float))
    options = {
        "mask": pick(*masks, random.random((heads, queries, 1)) < 0.5),
        "causal": True,
        "scale": pick(0.02, 0.15, -0.1, 0),
        "softcap": pick(0.7, 30),
        "sinks": random.normal(2, 3, heads).astype(pick(dtype, np.float32)),
        "lengths": random.integers(0, keys + 1, batch).astype(pick(np.int32, np.int64)),
    }
    odds = {"causal": 0.6, "lengths": 0.5}
    given = {name: x for name, x in options.items() if random.random() < odds.get(name, 0.25)}
    if "causal" in given and random.random() < 0.4:
        given["window"] = int(random.integers(1, 200))
    for entry, length in enumerate(given.get("lengths", ())):
        k[entry, :, length:] = v[entry, :, length:] = np.nan
    if may_page and "lengths" in given and "mask" not in given and random.random() < 0.7:
        k, v, given["block_table"] = paged(k, v, pick(1, 16, 24), random)
    return (q, k, v), given


MASKS = "padded", "gap", "band", "of each head", "added", "of rows", "nothing"


def long_mask(kind, heads, queries, keys):
    """For a batch of two. Each has whole tiles that it hides, or that it leaves as they are."""
    place, key = np.linspace(0, 1, queries)[:, None], np.linspace(0, 1, keys)
    band, starts = abs(place - key) < 0.3, np.reshape([0.4, 0], (2, 1, 1, 1))
    return {
        "padded": key >= starts,
        "gap": np.arange(keys) != keys // 2,
        "band": band & (key >= starts),
        "of each head": key < np.linspace(0.2, 1, heads)[:, None, None] + 0 * place,
        "added": np.where(band, (key > 0.7) * 3, -np.inf).astype(np.float16),
        "of rows": place > 0.5,
        "nothing": np.zeros((), bool),
    }[kind]


def laid_out(array, way):
    """The same values with other strides."""
    if way == 0:
        return array.transpose(0, 2, 1, 3).copy().transpose(0, 2, 1, 3)
    if way == 1:
        return array[:, :, ::-1].swapaxes(2, 3).copy().swapaxes(2, 3)[:, :, ::-1]
    if way == 2:
        return np.pad(array, [(0, 0), (0, 0), (1, 1), (8, 8)], constant_values=np.nan)[
            ..., 1:-1, 8:-8
        ]
    return array


def paged(k, v, length, random):
    """In shuffled pages, among others that are full of NaN."""
    batch, heads, keys, _ = k.shape
    count = -(-keys // length)
    table = random.permutation(batch * count + 2)[2:].reshape(batch, count).astype(np.int32)
    caches = [
        np.full((batch * count + 2, heads, length, x.shape[3]), np.nan, x.dtype) for x in (k, v)
    ]
    for cache, x in zip(caches, (k, v), strict=True):
        for entry, page in np.ndindex(table.shape):
            rows = x[entry, :, page * length : (page + 1) * length]
            cache[table[entry, page], :, : rows.shape[1]] = rows
    return *caches, table
