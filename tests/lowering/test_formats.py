"""A format that the package does not have takes one row and one decoder."""

from dataclasses import replace

import numpy as np
import pytest
from support import kernel, normal

import portable_gemm as pg
from portable_gemm.description import codings, formats
from portable_gemm.description.elements import F16, S8, U4
from portable_gemm.description.target import find_target
from portable_gemm.lowering import source
from portable_gemm.ops.calls import forget_calls

DECODER = """
template <class Op>
struct Centred {
  static PG_DEVICE int code(u4 pair, int i) { return (pair.bits >> i % 2 * 4 & 15) - 8; }
  static PG_DEVICE int code(s8 value, int) { return value; }

  template <class Stored, int UNITS>
  static PG_DEVICE auto decode(const Pack<Stored, UNITS>& stored, int, u32) {
    f32 values[8];
    for (int i = 0; i < 8; ++i) values[i] = code(stored.get(i / Op::PER_UNIT), i);
    return convert_all<f16, 8>(values);
  }
};"""


@pytest.fixture
def centred(monkeypatch):
    rows = [formats.Format(stored, F16, "centred") for stored in (U4, S8)]
    monkeypatch.setattr(formats, "FORMATS", formats.FORMATS + rows)
    usual = source._device_text
    monkeypatch.setattr(source, "_device_text", lambda *x: DECODER if "centred" in x else usual(*x))
    yield
    forget_calls()


@pytest.mark.parametrize(
    "target, settings",
    [
        ("gfx928", {}),
        ("sm75", {"split_k": 3}),
        ("sm80", {"kernel": {"b": "u4:column", "swap_operands": True}}),
        ("sm90", {}),
        ("sm60", {}),
    ],
)
def test_four_bit_weights(centred, target, settings):
    x, codes = normal(21, 200), np.random.default_rng(0).integers(0, 16, (200, 70))
    settings = {name: kernel(**y) if name == "kernel" else y for name, y in settings.items()}
    with pg.use(target=replace(find_target(target))):
        got = pg.gemm(x, pg.pack(codes, "u4:column"), **settings)
    np.testing.assert_allclose(got, x.astype(float) @ (codes - 8), rtol=2e-3, atol=1e-3)


def test_eight_bit_weights_by_rows(centred):
    x, codes = normal(21, 72), np.random.default_rng(0).integers(-128, 128, (72, 48), np.int8)
    with pg.use(target="sm75"):
        got = pg.gemm(x, codes)
    np.testing.assert_allclose(got, x.astype(float) @ codes, rtol=2e-3, atol=1e-2)


SQUARES = """
template <class Coding>
struct Squares {
  static constexpr int BITS = 4;

  template <class T>
  static PG_DEVICE Pack<T, 2> two(u32 word, int pair, int) {
    const u32 low = word >> 4 * pair & 15, high = word >> 4 * pair + 16 & 15;
    const f32 values[] = {f32(low * low), f32(high * high)};
    return convert_all<T, 2>(values);
  }
};"""


@pytest.mark.parametrize("decoder, target", [("squares", "sm75"), ("lookup", "gfx928")])
def test_a_quantised_format(monkeypatch, decoder, target):
    row = codings.CodeFormat(decoder, decoder, tuple(code**2 for code in range(16)), cost=3)
    monkeypatch.setitem(codings.CODE_FORMATS, decoder, row)
    usual = source._device_text
    monkeypatch.setattr(source, "_device_text", lambda *x: SQUARES if "squares" in x else usual(*x))
    x, w = normal(5, 200), np.random.default_rng(0).integers(0, 16, (70, 200)) ** 2 / 4
    with pg.use(target=target):
        got = pg.gemm(x, pg.quantize(w, decoder).T, out_dtype="f32")
    np.testing.assert_allclose(got, x.astype(float) @ w.T, atol=1e-3)


def test_without_the_row_it_is_refused():
    with pytest.raises(pg.Error, match="must have the same type"):
        pg.gemm(normal(8, 32), pg.pack(np.zeros((32, 8), int), "u4:column"))
