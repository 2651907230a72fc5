"""ONNX models with quantised weights, with ONNX Runtime as the oracle."""

import ml_dtypes
import numpy as np
import pytest
from onnx_models import on_onnx_runtime
from onnx_nodes import agreed, f32, model_of, one_node
from quantised_nodes import codes, nbits, scales
from support import normal

import portable_gemm as pg

pytestmark = pytest.mark.toolchain
slow = pytest.mark.slow
INT4, UINT4 = ml_dtypes.int4, ml_dtypes.uint4
FP8 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


NBITS = [
    *({"bits": bits, "zeros": zeros} for bits in (2, 4, 8) for zeros in (None, "packed")),
    *({"zeros": zeros} for zeros in ("whole", "fractions")),
    *({"groups": x, "zeros": y} for x in ("even", "uneven") for y in (None, "fractions")),
    {"block": 16, "k": 48, "n": 1, "zeros": "packed"},
    {"block": 256},
]


@pytest.mark.parametrize("form", NBITS, ids=str)
def test_matmul_nbits(either_way, form):
    inputs, attributes, _ = nbits(**form)
    x, bias = f32(2, 3, attributes["K"]), f32(attributes["N"])
    assert agreed(*one_node("MatMulNBits", x, *inputs, bias, **attributes)).fraction == 1


def test_g_idx_with_packed_zeros(either_way):
    """ONNX Runtime 1.32 ignores them there, so it is given the same zeros as floats."""
    from portable_gemm.onnx import run_model

    ours, theirs = (
        one_node("MatMulNBits", f32(3, 150), *inputs, **attributes)
        for inputs, attributes, _ in (nbits(zeros=x, groups="even") for x in ("packed", "whole"))
    )
    np.testing.assert_allclose(run_model(*ours)[0], on_onnx_runtime(*theirs)[0], 0, 1e-4)


@pytest.mark.parametrize("shape", [(150,), (0, 150), (2, 1, 2, 150)])
def test_matmul_nbits_with_flat_tensors_that_are_inputs(on_numpy, shape):
    (b, scale, zeros, _), attributes, _ = nbits(zeros="packed")
    given = f32(*shape), b, scale.ravel(), zeros.ravel()
    agreed(*one_node("MatMulNBits", *given, are_stored=False, **attributes))


def test_matmul_nbits_on_a_kernel(launches, delegated):
    inputs, attributes, _ = nbits(zeros="packed", dtype=np.float16)
    case = one_node("MatMulNBits", normal(3, 150), *inputs, normal(10), **attributes)
    assert agreed(*case, slack=2e-3).multiply_adds == 3 * 150 * 10
    assert launches and not delegated


@slow
@pytest.mark.parametrize("precision", ["tf32", "tf32x3", "f16"])
def test_a_precision(precision):
    inputs, attributes, _ = nbits(zeros="fractions")
    with pg.use(target="gfx942"):
        agreed(
            *one_node("MatMulNBits", f32(3, 150), *inputs, **attributes), 4e-3, precision=precision
        )


def dequantised(product, shape, x_shape, dtype, scale_shape, attributes="", has_zero=True):
    """A model in which `product` uses x, and w from a DequantizeLinear."""
    if dtype in FP8:
        q, zero = normal(*shape, dtype=dtype), np.zeros(scale_shape, dtype)
    else:
        bits = 4 if dtype in (INT4, UINT4) else 8
        q, zero = (codes(*x, dtype=dtype, bits=bits) for x in (shape, scale_shape))
    stored = {"q": q, "s": scales(*scale_shape)} | ({"z": zero} if has_zero else {})
    text = f"w = DequantizeLinear{attributes}({', '.join(stored)}) {product}"
    inputs = {"x": f32(*x_shape)}
    return model_of(text, inputs, **stored, **({"c": f32(1)} if ", c" in product else {})), inputs


GRAINS = {
    "": (),
    "<axis=1>": (6,),
    "<axis=-2>": (40,),
    "<axis=0, block_size=16>": (3, 6),
    "<axis=0, block_size=7>": (6, 6),
    "<axis=1, block_size=4>": (40, 2),
}
TYPES = [INT4, UINT4, np.int8, np.uint8, *FP8]


@pytest.mark.parametrize("grain", GRAINS)
@pytest.mark.parametrize("dtype", TYPES)
def test_dequantize_into_a_product(on_numpy, delegated, dtype, grain):
    for has_zero in (False, True):
        given = (40, 6), (2, 3, 40), dtype, GRAINS[grain], grain, has_zero
        assert agreed(*dequantised("y = MatMul(x, w)", *given)).multiply_adds == 6 * 40 * 6
    assert len(on_numpy) == 2 and not delegated


@slow
@pytest.mark.parametrize("dtype, grain", [*zip(TYPES, GRAINS, strict=True), (INT4, "<axis=1>")])
def test_dequantize_into_a_kernel(launches, dtype, grain):
    agreed(*dequantised("y = MatMul(x, w)", (40, 6), (3, 40), dtype, GRAINS[grain], grain))
    assert launches


@pytest.mark.parametrize(
    "product, shape, x_shape",
    [
        ("y = MatMul(x, w)", (40, 6), (40,)),
        ("y = MatMul(w, x)", (6, 40), (2, 40, 3)),
        ("y = MatMul(w, x)", (6, 40), (40,)),
        ("y = MatMul(x, w)", (5, 40, 6), (2, 1, 3, 40)),
        ("y = Gemm<alpha=0.5, beta=2.0>(x, w, c)", (40, 6), (3, 40)),
        ("y = Gemm<transA=1, transB=1>(x, w)", (6, 40), (40, 3)),
        ("y = Gemm<transA=1>(w, x, c)", (40, 6), (40, 3)),
        ("t = Transpose(w) y = MatMul(x, t)", (6, 40), (3, 40)),
        ("t = Transpose<perm=[1,0]>(w) y = Gemm<transB=1>(x, t)", (40, 6), (3, 40)),
    ],
)
def test_where_the_weight_stands(either_way, delegated, product, shape, x_shape):
    blocks = (-(-shape[0] // 2), *shape[1:])
    agreed(*dequantised(product, shape, x_shape, np.uint8, blocks, "<axis=0, block_size=2>"))
    assert not delegated


@pytest.mark.parametrize(
    "product, shape, is_transposed",
    [
        ("y = MatMul(x, w)", (40, 6), True),
        ("y = Gemm<transB=1>(x, w)", (6, 40), True),
        ("t = Transpose(w) y = MatMul(x, t)", (6, 40), True),
        ("y = Gemm<transA=1>(w, x)", (40, 6), False),
    ],
)
def test_a_weight_is_made_once_and_lies_along_k(on_numpy, product, shape, is_transposed):
    from portable_gemm.onnx import prepare

    model, inputs = dequantised(product, shape, (40, 40), INT4, ())
    prepared = prepare(model)
    prepared.run(inputs), prepared.run(inputs)
    first, second = on_numpy
    assert first.arrays[0] is second.arrays[0]
    assert (first.encoding.length, first.encoding.is_transposed) == (40, is_transposed)


def test_other_users_of_a_dequantised_weight(on_numpy):
    import onnx

    for text, output in (("n = Neg(w)", "n"), ("", "w")):
        model, inputs = dequantised(f"y = MatMul(x, w) {text}", (40, 6), (3, 40), INT4, ())
        model.graph.output.append(onnx.ValueInfoProto(name=output))
        agreed(model, inputs)
    assert len(on_numpy) == 2


def test_weights_in_constant_nodes_and_outside_a_branch(on_numpy, delegated):
    text = """s = Constant<value=float{0.5}>()
        y = If<then_branch = yes () => (float[3,6] p) {
                   w = DequantizeLinear(q, s) p = MatMul(x, w) },
               else_branch = no () => (float[3,40] n) { n = Neg(x) }>(flag)"""
    inputs = {"x": f32(3, 40), "flag": np.array(True)}
    agreed(model_of(text, inputs, q=codes(40, 6, dtype="i1")), inputs)
    assert on_numpy and not delegated


def test_a_stored_weight_that_an_input_replaces(on_numpy):
    inputs = {"x": f32(3, 40), "s": np.array(3, "f4")}
    stored = {"q": codes(40, 6, dtype="i1"), "s": np.array(1, "f4")}
    agreed(model_of("w = DequantizeLinear(q, s) y = MatMul(x, w)", inputs, **stored), inputs)


def test_codes_with_no_format_are_dequantised_first(on_numpy, delegated):
    case = dequantised("y = MatMul(x, w)", (40, 6), (3, 40), np.int16, ())
    assert agreed(*case).fraction == 1 and delegated == ["DequantizeLinear"]


def changed_nbits(index=None, value=None, x=(3, 150), **changes):
    inputs, attributes, _ = nbits()
    inputs = [value if i == index else each for i, each in enumerate([*inputs, None])]
    return one_node("MatMulNBits", f32(*x), *inputs, **attributes | changes)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: changed_nbits(K=200), r"B has shape \(10, 5, 16\); with N=10, K=200.*\(10, 7, 16"),
        (lambda: changed_nbits(bits=8), "B has shape"),
        (lambda: changed_nbits(block_size=0), "block_size must be a size; got 0"),
        (lambda: changed_nbits(N=None), "N must be a size"),
        (lambda: changed_nbits(x=(3, 160)), r"A has shape \(3, 160\)"),
        (lambda: changed_nbits(1, scales(5, 10)), r"scales has shape \(5, 10\)"),
        (lambda: changed_nbits(1, scales(10, 5, dtype="f2")), "A is float32; it must be float16"),
        (lambda: changed_nbits(1, None), "scales is missing"),
        (lambda: changed_nbits(2, codes(10, 5, dtype="u1")), r"zero_points .* \(10, 3\)"),
        (lambda: changed_nbits(3, np.full(150, 5, "i4")), "g_idx .* from 0 to 4"),
        (lambda: changed_nbits(3, np.full(150, -1, "i4")), "g_idx goes from -1"),
        (lambda: changed_nbits(4, f32(9)), "bias has shape"),
    ],
)
def test_tensors_that_do_not_fit(on_numpy, make, message):
    from portable_gemm.onnx import run_model

    with pytest.raises(pg.Error, match=rf"the node \w+ \(layer\) is invalid: .*{message}"):
        run_model(*make())


@pytest.mark.parametrize(
    "grain, shape, message",
    [
        ("<axis=0, block_size=16>", (2, 6), r"x_scale has shape \(2, 6\).*must have \(3, 6\)"),
        ("<axis=0>", (6,), r"x_scale has shape \(6,\).*must have \(40,\)"),
        ("<axis=2>", (6,), "axis=2"),
    ],
)
def test_scales_that_do_not_fit_are_refused_before_a_run(grain, shape, message):
    from portable_gemm.onnx import prepare

    model, _ = dequantised("y = MatMul(x, w)", (40, 6), (3, 40), INT4, shape, grain)
    with pytest.raises(pg.Error, match=rf"MatMul \(y\).*DequantizeLinear \(w\), {message}"):
        prepare(model)


@pytest.mark.filterwarnings("ignore:ONNX Runtime has no kernel")
def test_what_nothing_can_run_gives_our_reason_too():
    from portable_gemm.onnx import run_model

    inputs, attributes, _ = nbits(bits=3)
    with pytest.raises(pg.Error, match=r"(?s)\(layer\) failed.*2, 4 or 8 bits; these have 3"):
        run_model(*one_node("MatMulNBits", f32(3, 150), *inputs, **attributes))
