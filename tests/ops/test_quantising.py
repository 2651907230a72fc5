"""`quantize`, and what a `Quantized` holds and refuses."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
from codes import BLOCKS, E4M3, E5M2, EVERY_CODE
from support import assert_same, kernel, normal, whole

import portable_gemm as pg

slow, gpu = pytest.mark.slow, pytest.mark.gpu


@pytest.mark.parametrize("name", EVERY_CODE)
@pytest.mark.parametrize("block", [None, 24, (5, 32)])
def test_quantize_takes_the_nearest_code(name, block):
    w = normal(2, 11, 100, dtype=np.float32) * np.float32(10.0) ** np.arange(-5, 6)[:, None] ** (
        name != "nvfp4"
    )
    q = pg.quantize(w, name, block=block)
    values = EVERY_CODE[name][1][np.isfinite(EVERY_CODE[name][1])]
    size = block or BLOCKS.get(name, 100)
    got = pg.dequantize(q)
    # A block's largest magnitude is kept, to within the step of the scale's own type.
    rows, columns = size if isinstance(size, tuple) else (1, size)
    for i, j, batch in np.ndindex(-(-11 // rows), -(-100 // columns), 2):
        part = np.s_[batch, i * rows : (i + 1) * rows, j * columns : (j + 1) * columns]
        largest, limit = abs(w[part]).max(), values.max()
        scale = {"mxfp4": 2 ** np.ceil(np.log2(largest / limit))}.get(name, largest / limit)
        if name == "nvfp4":
            whole_scale = abs(w[batch]).max() / limit / 448
            scale = float(np.float32(scale / whole_scale).astype(E4M3)) * whole_scale
        least = abs(w[part][..., None] - values * scale).min(-1)
        np.testing.assert_allclose(abs(got[part] - w[part]), least, atol=1e-6 * largest)
    assert (q.shape, q.T.shape, q.format, got.dtype) == (w.shape, (2, 100, 11), name, np.float32)


@pytest.mark.parametrize(
    "name, element", [("fp8", E4M3), ("fp8_e5m2", E5M2), ("mxfp4", ml_dtypes.float4_e2m1fn)]
)
def test_ties_go_to_the_even_code(name, element):
    sizes = np.unique(abs(EVERY_CODE[name][1][np.isfinite(EVERY_CODE[name][1])]))
    middles = (sizes[1:] + sizes[:-1]) / 2
    w = np.float32([[sizes[-1], *middles, *-middles]])
    assert_same(pg.dequantize(pg.quantize(w, name)), w.astype(element))


@pytest.mark.parametrize("name, steps", [("int4", 15), ("int8", 255)])
def test_asymmetric_codes_span_a_block_and_zero(name, steps):
    """A group with no negative value has the least zero, which GPTQ's first format cannot hold."""
    w = np.float32([np.arange(steps + 1), -np.arange(steps + 1), np.arange(steps + 1) - 3]) / 4
    assert_same(pg.dequantize(q := pg.quantize(w, name, symmetric=False)), w)
    assert_same(pg.gemm(np.ones((1, steps + 1), np.float16), q.T, out_dtype="f32")[0], w.sum(1))


@pytest.mark.parametrize("name", EVERY_CODE)
def test_a_block_that_is_not_finite_is_nan_and_one_of_zeros_stays_so(name):
    w = np.ones((4, 64), np.float32)
    w[0, 3], w[1, 40], w[2] = np.nan, -np.inf, 0
    got = pg.dequantize(pg.quantize(w, name, block=32))
    assert_same(np.isnan(got[:, ::32]), [[1, 0], [0, 1], [0, 0], [0, 0]])
    np.testing.assert_allclose(got[2:], w[2:], rtol=1e-6)


@pytest.mark.parametrize(
    "name, bits, scale_bytes", [("int4", 4, 4), ("fp8", 8, 4), ("mxfp4", 4, 1), ("nvfp4", 4, 1)]
)
def test_it_takes_little_more_than_its_codes_and_scales(name, bits, scale_bytes):
    q = pg.quantize(normal(16, 2880), name, block=BLOCKS.get(name, 128))
    least = 16 * (2880 * bits / 8 + -(-2880 // BLOCKS.get(name, 128)) * scale_bytes)
    assert least <= q.nbytes <= 1.03 * least and q.T.nbytes == q.nbytes


def test_it_is_immutable_and_keeps_none_of_its_sources():
    codes, scales, zeros = np.ones((2, 16), np.int8), np.ones((2, 1), np.float32), np.int16([3, 4])
    q = pg.Quantized("int8", codes, scales, zeros)
    codes[...], scales[...], zeros[...] = 0, 0, 0
    for each in (q, q.T.T, copy.deepcopy(q), pickle.loads(pickle.dumps(q))):
        assert_same(pg.dequantize(each)[:, 0], [-2, -3])
    with pytest.raises(AttributeError, match="immutable"):
        q.encoding = None


@pytest.mark.parametrize("name", EVERY_CODE)
def test_each_library_gives_the_same(name, device, torch):
    w = normal(3, 40, 200, dtype=np.float32)
    wanted = pg.dequantize(pg.quantize(w, name, symmetric=name != "int4"))
    q = pg.quantize(
        torch.tensor(w, device=device, requires_grad=True), name, symmetric=name != "int4"
    )
    assert pg.dequantize(q).device.type == device
    np.testing.assert_allclose(pg.dequantize(q).cpu(), wanted, rtol=1e-6)
    if device == "cuda":
        import cupy

        q = pg.quantize(cupy.asarray(w), name, symmetric=name != "int4")
        np.testing.assert_allclose(pg.dequantize(q).get(), wanted, rtol=1e-6)
        got = pg.gemm(cupy.asarray(w[0]), q.T).get()
        np.testing.assert_allclose(got, w[0] @ wanted.swapaxes(1, 2), atol=1e-3)


@gpu
def test_activations_are_quantised_within_a_graph(torch):
    x, w = (torch.randn(rows, 512, device="cuda").bfloat16() for rows in (20, 72))
    with pg.use("cuda"):
        q, graph = pg.quantize(w, "fp8"), torch.cuda.CUDAGraph()
        wanted = pg.gemm(pg.quantize(-x, "fp8", block=128), q.T)
        with torch.cuda.graph(graph):
            got = pg.gemm(pg.quantize(x, "fp8", block=128), q.T)
    x.neg_()
    graph.replay()
    assert torch.equal(got, wanted)


CODES, SCALES, X = np.zeros((4, 32), int), np.ones((4, 1)), whole(2, 32)


def made(name="int4", **changes):
    return pg.Quantized(name, **{"codes": CODES, "scales": SCALES} | changes)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: made("int3"), "unknown format 'int3'; accepted: int4, int8, fp8"),
        (lambda: made(codes=CODES + 16), "codes go down to 16; they must be from 0 to 15"),
        (lambda: made("int8", codes=CODES + np.arange(32) * 5), "codes go up to 155"),
        (lambda: made(codes=CODES + 0.5), "codes must be whole numbers"),
        (lambda: made("fp8"), "codes are int64; fp8 needs float8_e4m3fn"),
        (lambda: made(codes=CODES[0]), r"codes must be \(..., n, k\)"),
        (lambda: made(codes=[[1]]), "codes is of type list"),
        (lambda: made(block=16), r"scales has shape \(4, 1\);.* each block: \(4, 2\)"),
        (lambda: made(scales=np.ones((2, 4)), block=16), r"scales has shape \(2, 4\)"),
        (lambda: made(scales=CODES[:, :1]), "scales must be floats; got int64"),
        (lambda: made(zeros=SCALES * 17), "zeros go down to 17; they must be from 0 to 16"),
        (lambda: made(zeros=SCALES / 2), "zeros must be whole numbers"),
        (lambda: made("nf4", zeros=SCALES), "nf4 has no zeros"),
        (lambda: made(block=0), "block must be at least 1"),
        (lambda: made(block=(1, 2, 3)), "block must be a length, or a pair"),
        (lambda: pg.quantize(CODES, "int4"), "w must hold real floats; got int64"),
        (lambda: pg.quantize(X, "fp8", symmetric=False), "fp8 has no zeros"),
        (lambda: pg.quantize(made(), "int8"), "w must be an ordinary array"),
        (lambda: made(tensor_scale=10**400), "tensor_scale is too large"),
        (lambda: made(tensor_scale=np.array(1j)), "tensor_scale must be a number or floats"),
        (lambda: made("mxfp4", codes=CODES.astype(ml_dtypes.float4_e2m1fn)), "an ordinary type"),
        (lambda: pg.pack(made(), "s4:row"), "not yet packed"),
        (
            lambda: pg.gemm(X, pg.pack(X.T.astype(E4M3), "e4m3:column_interleaved16")),
            "b cannot be packed",
        ),
        (lambda: kernel(b_coding="fp8", kind="array"), "with codings has kind 'plain'"),
        (lambda: kernel(b_coding="fp8", accumulator="f16"), "sums in f32"),
        (lambda: kernel(b_coding="int4 blocks=3"), "a coding is written as"),
        (lambda: pg.dequantize(X), "dequantize takes a Quantized"),
        (lambda: pg.gemm(X[:, :31], made().T), "a's 31 columns must equal b's 32 rows"),
        (lambda: pg.gemm(X, made()), "a's 32 columns must equal b's 4 rows"),
        (lambda: pg.gemm(X.astype(float), made().T), "a is f64; beside a quantised"),
        (lambda: pg.gemm(X.astype(np.int8), made().T), "a is s8; beside a quantised"),
        (lambda: pg.gemm(X, X.T, made()), "may only be an operand of a product"),
        (lambda: pg.gemm_array([X], [made().T]), "may only be an operand of a product"),
        (lambda: pg.conv2d(X[None, None], made()), "may only be an operand of a product"),
        (lambda: pg.gemm(X, (made().T, X.T)), "must both be quantised"),
        (lambda: pg.gemm(X, (made().T, made("nf4").T)), "must be quantised alike"),
        (lambda: pg.gemm(made(), made().T, precision="tf32"), "not for two quantised"),
        (lambda: pg.gemm(X, made().T, out_dtype="s32"), "may be f16, bf16, f32; got s32"),
        (lambda: pg.gemm(X, X.T, out_dtype=E4M3), "may be f16, bf16, f32; got e4m3"),
        (lambda: pg.gemm(X, X.T, bias=X[0, :2].astype(E4M3)), "bias is e4m3"),
        (lambda: pg.gemm_array([X.astype(E4M3)], [X.T.astype(E4M3)]), "a is e4m3; operands may be"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(pg.Error, match=message):
        call()
