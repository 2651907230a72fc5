"""Grouped products and mixtures of experts as loops in f64, and drawn routings to try them on."""

import ml_dtypes
import numpy as np
from support import BF16

import portable_gemm as pg

FORMATS = "int4", "int8", "fp8", "mxfp4", "nvfp4", "nf4"
ROUTINGS = "even", "skewed", "one takes all", "out of range"


def values(x):
    return (pg.dequantize(x) if isinstance(x, pg.Quantized) else x).astype(float)


def stretches(offsets, rows):
    """An end never falls, nor passes the last row."""
    ends = np.maximum.accumulate(np.clip(offsets, 0, rows))
    return [slice(*x) for x in zip([0, *ends], ends, strict=False)]


def grouped(a, b, offsets, bias=None):
    a, b = values(a), values(b)
    result = np.zeros((len(a), b.shape[2]))
    for group, rows in enumerate(stretches(offsets, len(a))):
        result[rows] = a[rows] @ b[group] + (0 if bias is None else values(bias[group]))
    return result


def swiglu(gate, up):
    return gate / (1 + np.exp(-gate)) * up


def mixture(x, w_gate, w_up, w_down, experts, weights, epilogue=swiglu, biases=None):
    x, gate, up, down, weights = map(values, (x, w_gate, w_up, w_down, weights))
    added = [np.zeros(len(gate)) if y is None else values(y) for y in biases or [None] * 3]
    result = np.zeros(x.shape)
    for (token, slot), e in np.ndenumerate(experts):
        if 0 <= e < len(gate):
            inner = epilogue(x[token] @ gate[e] + added[0][e], x[token] @ up[e] + added[1][e])
            result[token] += weights[token, slot] * (inner @ down[e] + added[2][e])
    return result


def assert_near(got, wanted, dtype, roundings=2):
    """Each rounding may lose half an epsilon of the largest element."""
    assert (got.dtype, got.shape) == (dtype, wanted.shape)
    share = roundings * float(ml_dtypes.finfo(dtype).eps) + 2e-6
    np.testing.assert_allclose(got.astype(float), wanted, 0, share * abs(wanted).max(initial=0))


class Draws:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype = self.pick(np.float16, np.float16, BF16, np.float32)
        self.routing = ROUTINGS[seed % len(ROUTINGS)]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def normal(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(self.dtype)

    def weights(self, count, k, n, form, is_along_k):
        if form:
            return pg.quantize(self.normal(count, n, k, scale=k**-0.5), form).T
        w = self.normal(count, k, n, scale=k**-0.5)
        return w.swapaxes(1, 2).copy().swapaxes(1, 2) if is_along_k else w

    def form(self):
        """As `weights` takes it."""
        return self.pick(None, None, self.pick(*FORMATS)), self.pick(True, True, False)

    def choices(self, count, *shape):
        """Some experts get none."""
        odds = {"even": np.ones(count), "one takes all": np.eye(count)[-1]}.get(self.routing)
        odds = self.random.random(count) ** 4 * (np.arange(count) != 1) if odds is None else odds
        chosen = self.random.choice(count, shape, p=odds / odds.sum())
        chosen = chosen.astype(index := self.pick(np.int32, np.int64))
        if self.routing == "out of range":
            limits, is_lost = np.iinfo(index), self.random.random(shape) < 0.3
            chosen[is_lost] = self.random.choice([-1, count, limits.min, limits.max], is_lost.sum())
        return chosen


def drawn_product(seed):
    """(a, b, offsets), and a bias or None."""
    draws = Draws(seed)
    count, rows = draws.pick(1, 3, 8, 20), draws.pick(1, 7, 60, 300, 700)
    k, n = draws.pick(64, 128, 200, 37), draws.pick(64, 72, 160, 33)
    chosen = draws.choices(count, rows)
    offsets = np.array([np.sum((chosen >= 0) & (chosen <= x)) for x in range(count)], chosen.dtype)
    b, bias = draws.weights(count, k, n, *draws.form()), draws.pick(None, draws.normal(count, n))
    return (draws.normal(rows, k), b, offsets), bias


def drawn_mixture(seed):
    """The six arrays, and the keywords."""
    draws = Draws(seed)
    count, tokens, chosen = draws.pick(2, 5, 16), draws.pick(1, 3, 40, 150), draws.pick(1, 2, 5)
    hidden, inner, form = draws.pick(64, 128, 50), draws.pick(32, 136), draws.form()
    sides = (hidden, inner), (hidden, inner), (inner, hidden)
    matrices = [draws.weights(count, *x, *form) for x in sides]
    weights = draws.random.random((tokens, chosen)).astype(draws.pick(draws.dtype, np.float32))
    experts = draws.choices(count, tokens, chosen)
    weights[(experts < 0) | (experts >= count)] = np.nan
    biases = draws.pick(None, [draws.normal(count, x) for _, x in sides])
    return (draws.normal(tokens, hidden), *matrices, experts, weights), {"biases": biases}
