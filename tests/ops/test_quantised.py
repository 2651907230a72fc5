"""Quantised products, against values that the tests work out themselves."""

import pickle
import warnings

import numpy as np
import pytest
from codes import BLOCKS, BYTES, E4M3, E5M2, E8M0, EVERY_CODE, drawn
from support import ALL_TARGETS, BF16, assert_same, normal, product, whole

import portable_gemm as pg
from portable_gemm.description.fitting import fit
from portable_gemm.description.target import find_target
from portable_gemm.ops.call import views_of
from portable_gemm.ops.coded import taken_apart
from portable_gemm.ops.product import Product
from portable_gemm.planning.options import Keywords, parse_options
from portable_gemm.planning.portfolio import ladder
from portable_gemm.planning.problem import OUT
from portable_gemm.runtime.emulator import EmulatorRuntime, watching
from portable_gemm.runtime.selection import Location

slow, gpu = pytest.mark.slow, pytest.mark.gpu
pytestmark = pytest.mark.filterwarnings("ignore:.*has no bf16 instruction")


def everywhere(*quick):
    places = [
        pytest.param(("emulator", x), id=x, marks=[slow] * (x not in quick)) for x in ALL_TARGETS
    ]
    cards = [
        pytest.param(("cuda", x), id=f"{x}-on-card", marks=gpu) for x in ("sm70", "sm75", "sm90")
    ]
    return pytest.mark.parametrize("where", places + cards)


def on(*targets):
    """The first is quick."""
    places = [
        pytest.param(("emulator", x), id=x, marks=[slow] * (i > 0)) for i, x in enumerate(targets)
    ]
    cards = [pytest.param(("cuda", x), id=f"{x}-on-card", marks=gpu) for x in ("sm75", "sm90")]
    return pytest.mark.parametrize("where", places + cards)


@pytest.fixture
def there(where):
    with pg.use(*where):
        yield where[1]


def each_code_in_a_row(name, k=256):
    """Row i has code i at a place of its own, and zeros elsewhere."""
    codes, values = EVERY_CODE[name]
    rows = np.tile(np.arange(len(codes)), 256 // len(codes))
    matrix = np.full((256, k), codes[np.flatnonzero(values == 0)[0]])
    matrix[np.arange(256), np.arange(256) * 37 % k] = codes[rows]
    return pg.Quantized(name, matrix, np.ones((256, k // BLOCKS.get(name, k)))), values[rows]


@everywhere("gfx928")
@pytest.mark.parametrize("name", EVERY_CODE)
@pytest.mark.parametrize(
    "dtype", [np.float16, pytest.param(BF16, marks=slow), pytest.param(np.float32, marks=slow)]
)
def test_every_code_decodes_exactly(there, name, dtype):
    """nf4's values are the only ones that 16 bits round, unless a lane multiplies on its own."""
    q, values = each_code_in_a_row(name)
    x = np.ones((1, 256), dtype)
    got = pg.gemm(x, q.T, out_dtype="f32")[0]
    chosen = pg.plan(x, q.T).kernel
    # A lane that multiplies on its own may have too few registers for the codes.
    assert chosen.b_coding or fit(chosen, find_target(there)).instruction.op_class == "simt"
    if name != "nf4" or not np.array_equal(got, values):
        assert_same(got, values.astype(dtype))
    assert_same(pg.dequantize(q).sum(1), values)


@everywhere("gfx942")
@pytest.mark.parametrize("name", ["int8", "fp8", "fp8_e5m2"])
def test_every_code_of_two_quantised_operands(there, name):
    q, values = each_code_in_a_row(name)
    ones = pg.Quantized(name, np.ones((1, 256), EVERY_CODE[name][0].dtype), np.ones(1))
    assert_same(pg.gemm(ones, q.T)[0], values)
    assert_same(pg.gemm(q, ones.T)[:, 0], values)


@on("sm75", "gfx928")
@pytest.mark.parametrize("name", EVERY_CODE)
def test_every_code_through_scratch_memory(there, name):
    q, values = each_code_in_a_row(name)
    with np.errstate(invalid="ignore"):
        assert_same(pg.gemm(q, np.ones((256, 1), np.float32))[:, 0], values)


def test_an_empty_batch_is_not_read(launches):
    """On a card its address is null. With strides of zero, it looks like one repeated matrix."""
    q, x = pg.quantize(np.ones((0, 40, 200), "f2"), "int4", block=10), np.ones((200, 3), "f2")
    assert pg.gemm(x.T, q.T).shape == (0, 3, 40) and pg.gemm(q, x).shape == (0, 40, 3)
    assert not launches


@on("gfx928", "sm90")
@pytest.mark.parametrize("element", [E4M3, E8M0])
def test_every_scale_of_one_byte(there, element):
    scales, codes = np.ones((256, 4), element), np.zeros((256, 128), np.uint8)
    scales[:, 1], codes[:, 40] = BYTES.view(element), 2
    q = pg.Quantized("mxfp4", codes, scales)
    with np.errstate(invalid="ignore"):
        wanted = BYTES.view(element).astype(float)
    assert_same(pg.gemm(np.ones((1, 128), np.float16), q.T, out_dtype="f32")[0], wanted)
    assert_same(pg.dequantize(q)[:, 40], wanted)


@on("sm70", "gfx928", "sm90")
@pytest.mark.parametrize("rows", [2, pytest.param(1100, marks=slow)])
def test_scales_that_f16_cannot_hold(there, rows):
    """Each row of x meets one of two blocks, which lie 2^60 apart."""
    q = pg.Quantized("mxfp4", np.full((8, 64), 3), np.tile([2.0**-30, 2.0**30], (8, 1)))
    x = np.eye(2, dtype=np.float16).repeat(32, 1)[np.arange(rows) % 2]
    wanted = np.resize([48 * 2.0**-30, 48 * 2.0**30], rows)
    assert_same(pg.gemm(x, q.T, out_dtype="f32")[:, 5], wanted)
    back = pg.gemm(np.ones((rows, 8), np.float16), q, out_dtype="f32")
    assert_same(back[0, [0, 63]], [12 * 2.0**-30, 12 * 2.0**30])


@on("sm75", "gfx928")
def test_nvfp4s_scales_neither_overflow_nor_vanish_before_the_tensors(there):
    scales = np.uint8([[0x7E, 0x7E], [0x01, 0x01]]).view(E4M3)  # 448, and 2^-9.
    q = pg.Quantized("nvfp4", np.full((2, 32), 7), scales, tensor_scale=2.0**-4)
    assert_same(pg.gemm(np.ones((1, 32), np.float16), q.T)[0], [32 * 6 * 28, 32 * 6 * 2.0**-13])


@on("sm75", "gfx928", "sm90")
def test_each_of_a_pair_has_its_own_scales(there):
    (gate, values), x = drawn("nvfp4", 40, 96), whole(70, 96)
    codes, scales = np.full((40, 96), 2), np.full((40, 6), 0.5)
    first, second = (pg.Quantized("nvfp4", codes, scales * s, tensor_scale=s) for s in (1, 2))
    got = pg.gemm(x, (first.T, second.T), out_dtype="f32")
    assert_same(got[0], x.sum(1, float)[:, None].repeat(40, 1) / 2)
    assert_same(got[1], 4 * got[0])
    (up, others), bias = drawn("nvfp4", 40, 96, seed=1), whole(40)
    for split_k in (1, 2):
        y = pg.gemm(
            x,
            (gate.T, up.T),
            bias=(bias, None),
            epilogue=lambda g, u: g - u,
            out_dtype="f32",
            split_k=split_k,
        )
        assert_same(y, product(x, values.T - others.T) + bias)


@on("gfx928", "sm75", "sm90", "sm70", "gfx1100", "sm60")
@pytest.mark.parametrize(
    "name, block, has_zeros",
    [
        ("int4", 128, True),
        ("int4", 10, True),  # No kernel decodes these in registers.
        *(
            pytest.param(*each, marks=slow)
            for each in (
                *(("int4", x, x != 64) for x in (None, 8, 16, 32, 64, 256, 96, (3, 32))),
                *(("int8", x, True) for x in (None, 32, 64)),
                *(("fp8", x, False) for x in ((128, 128), (576, 1000), 1)),
            )
        ),
    ],
)
def test_blocks_and_ragged_sizes(there, name, block, has_zeros):
    for m, n, k in ((1, 1, 1), (3, 576 if name == "fp8" else 37, 391), (37, 70, 130)):
        (q, values), x = drawn(name, n, k, block=block, has_zeros=has_zeros), whole(m, k)
        assert_same(pg.dequantize(q), values)
        assert_same(pg.gemm(x, q.T, out_dtype="f32"), product(x, values.T))


@on("gfx928", "sm75", "sm90")
def test_batches_views_and_the_epilogue(there):
    (q, values), (one, of_one) = (
        drawn("int4", 2, 1, 24, 200, block=32),
        drawn("int4", 24, 200, block=32),
    )
    x = np.full((3, 200, 12), np.nan, np.float16)[:, :, 1::2].swapaxes(1, 2)
    x[...], c, bias = whole(3, 6, 200), whole(6, 24), whole(24)
    got = pg.gemm(x, q.T, c, alpha=2, beta=-1, bias=bias, activation="relu", out_dtype="f32")
    assert_same(got, np.maximum(2 * product(x, values.swapaxes(-1, -2)) - c + bias, 0))
    assert_same(pg.gemm(x[0, 0], one.T, out_dtype="f32"), product(x[0, 0], of_one.T))
    around = np.full((26, 8), 7, np.float32)
    pg.gemm(x[0], one.T, out=around[1:25, 1:7].T)
    assert_same(around, np.pad(product(of_one, x[0].T), 1, constant_values=7))


@slow
@on("sm75", "gfx928", "sm90")
def test_many_axes_of_batches(there):
    (q, values), x = drawn("int4", 2, 1, 2, 16, 128, block=64), whole(1, 3, 1, 4, 128)
    assert_same(pg.gemm(x, q.T, out_dtype="f32"), product(x, values.swapaxes(-1, -2)))
    for shape in ((3, 1, 256), (2, 5, 256)):
        for block in (None, 128, (2, 128)):
            (a, rows), (b, columns) = drawn("int8", *shape, block=block), drawn("int8", 9, 256)
            assert_same(pg.gemm(a, b.T), product(rows, columns.T))


@on("sm75", "gfx928")
def test_either_operand_either_way_round(there):
    (q, values), x, y = drawn("int4", 40, 72, block=32, has_zeros=True), whole(5, 40), whole(72, 5)
    assert_same(pg.gemm(x, q, out_dtype="f32"), product(x, values))
    assert_same(pg.gemm(q, y, out_dtype="f32"), product(values, y))
    assert_same(pg.gemm(q.T, x.T, out_dtype="f32"), product(values.T, x.T))
    assert_same(pg.gemm(q.T, q), product(values.T, values))
    assert_same(pg.gemm(q, q.T), product(values, values.T))
    assert pg.gemm(q, y).dtype == np.float16 and pg.gemm(q, q.T).dtype == np.float32


@on("sm89", "gfx942", "sm90", "sm75")
def test_plain_fp8_arrays(there):
    a, b, x = whole(9, 70).astype(E4M3), whole(70, 20).astype(E5M2), whole(9, 70, dtype=BF16)
    assert_same(pg.gemm(a, b), product(a, b))
    assert_same(pg.gemm(a[::-1], b.T.copy().T, alpha=np.float32([2]))[::-1], 2 * product(a, b))
    assert_same(pg.gemm(a[0], b[:, 0]), product(a[0], b[:, 0]))
    assert_same(got := pg.gemm(x, b), product(x, b))
    assert got.dtype == BF16


@on("sm89", "sm90")
def test_long_sums_of_fp8_keep_f32s_accuracy(there):
    """An instruction with 14 bits would drop each small term once the sum is large."""
    a, b = np.full((1, 8192), 2.0**-6), np.ones((8192, 8))
    a[0, :128] = 448
    assert_same(pg.gemm(a.astype(E4M3), b.astype(E4M3))[0], [a.sum()] * 8)


@slow
@on("sm75", "gfx928", "sm90")
def test_long_sums_of_int8_do_not_wrap_around(there):
    q = pg.Quantized("int8", np.full((2, 140_032), -128), np.ones(2))
    assert_same(pg.gemm(q, q.T, split_k=1), np.full((2, 2), 2.0**14 * 140_032))


@pytest.mark.parametrize(
    "target, dtype, precision",
    [
        ("sm75", BF16, "f16"),
        ("sm80", np.float32, "tf32"),
        *(
            pytest.param(x, np.float32, y, marks=slow)
            for x in ("sm90", "gfx928", "sm75")
            for y in ("tf32", "tf32x3", "f16")
        ),
    ],
)
def test_precisions(target, dtype, precision):
    (q, values), x = drawn("int4", 20, 264, block=128, has_zeros=True), whole(3, 264, dtype=dtype)
    x[1] *= 2.0**40 if dtype is BF16 else 1
    with pg.use(target=target), warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same(pg.gemm(x, q.T, precision=precision, out_dtype="f32"), product(x, values.T))
        assert pg.plan(x, q.T, precision=precision).kernel.b_coding


def test_weights_that_were_made_for_another_target():
    x = whole(3, 256)
    for made_for, run_on in (("sm75", "gfx928"), ("gfx928", "sm75")):
        with pg.use(target=made_for):
            q, values = drawn("int4", 20, 256, block=128, has_zeros=True)
        with pg.use(target=run_on):
            assert_same(pg.gemm(x, q.T, out_dtype="f32"), product(x, values.T))


@slow
@on("sm75", "gfx928", "sm90")
def test_a_rows_bits_depend_on_no_other_row(there):
    q, x = pg.quantize(normal(72, 512), "int4", block=128), normal(1100, 512)
    firsts = [pg.gemm(x[:rows], q.T, split_k=1, out_dtype="f32")[0] for rows in (1, 17, 300, 1100)]
    assert all(np.array_equal(firsts[0], each) for each in firsts)


@pytest.mark.filterwarnings("ignore:.*f16 might not hold")
@pytest.mark.parametrize("rows", [2, pytest.param(1100, marks=slow)])
def test_small_values_do_not_vanish_on_any_way_through_f16(rows):
    tiny, x = 2.0**-30, np.ones((rows, 64), np.float16)
    of_bytes = pg.Quantized("fp8_e5m2", np.ones((64, 64), E5M2), np.full(64, 2.0**-27))
    of_nibbles = pg.Quantized("mxfp4", np.full((64, 64), 2), np.full((64, 2), tiny))
    calls = [(x, of_bytes, None, 8), (x.astype(np.float32), of_nibbles, "f16", 1)]
    with pg.use(target="sm75"):
        for a, q, precision, factor in calls:
            for b in (q.T, q):
                got = pg.gemm(a, b, precision=precision, out_dtype="f32")
                assert_same(got[-1], [64 * factor * tiny] * 64)


@pytest.mark.filterwarnings("ignore:.*f16 might not hold")
def test_the_types_of_addends_depend_on_neither_the_way_nor_the_values():
    x, c, bias = whole(3, 8), whole(3, 32), whole(32)
    wide = pg.Quantized("int4", np.full((8, 32), 9), np.full(8, 2.0**17))
    got = pg.gemm(x, wide, c, bias=bias, out_dtype="f32")
    assert_same(got, x.sum(1, float)[:, None] * 2**17 + c + bias)
    (q, values), y = drawn("int8", 32, 128), whole(3, 128, dtype=BF16)
    with pg.use(target="sm75"):
        run = pg.plan(y, q.T, bias=bias.astype(BF16), precision="f16", out_dtype="f32")
        got = pg.gemm(y, q.T, bias=bias.astype(BF16), kernel=run.kernel)
    assert_same(got, product(y, values.T) + bias)
    for target in ("sm70", "sm75"):
        with pg.use(target=target), pytest.raises(pg.Error, match="bias is f16"):
            pg.plan(q, q.T, bias=bias)


def test_a_pair_of_which_one_has_the_usual_zeros_and_no_tensor_scale():
    codes, scales, x = (
        np.full((8, 64), 9),
        np.ones((8, 2), np.float16),
        np.ones((1, 64), np.float16),
    )
    first = pg.Quantized("int4", codes, scales, np.full((8, 2), 8), block=32)
    second = pg.Quantized("int4", codes, scales, np.full((8, 2), 7), block=32, tensor_scale=3)
    assert_same(np.array(pg.gemm(x, (first.T, second.T)))[:, 0, 0], [64, 384])


def test_nothing_to_multiply():
    q, bias = pg.Quantized("mxfp4", np.ones((3, 32), int), np.full(3, np.nan)), whole(3)
    assert_same(pg.gemm(whole(2, 32), q.T, alpha=0, bias=bias), [bias] * 2)
    assert_same(pg.gemm(whole(2, 0), drawn("int4", 3, 0)[0].T, bias=bias), [bias] * 2)
    assert pg.gemm(whole(0, 32), q.T).shape == (0, 3)
    assert pg.gemm(whole(2, 32), drawn("int8", 0, 32)[0].T).shape == (2, 0)
    assert pg.gemm(whole(0, 2, 1, 2, 32), drawn("int4", 2, 3, 32)[0].T).shape == (0, 2, 2, 2, 3)


@pytest.mark.parametrize("target", ["sm75", "sm90", "gfx928"])
def test_few_kernels_serve_every_number_of_rows_and_many_rows_decode_once(target):
    (q, _), location = (
        drawn("int4", 512, 1024, block=128),
        Location(EmulatorRuntime(), find_target(target)),
    )
    kernels = {}
    for rows in (*ladder(is_tall=False)[::3], 2048):
        values, keywords = taken_apart(
            (np.empty((rows, 1024), np.float16), q.T, None, None, None, 1, 1), Keywords()
        )
        operation = Product(parse_options(*keywords))
        views = views_of(operation, values)
        views[OUT] = operation.result_view(views, OUT)
        kernels[rows] = operation.plan(views, location).kernel
    assert len({each for each in kernels.values() if each.b_coding}) <= 9
    assert all(each.b_coding for rows, each in kernels.items() if rows <= 128)
    assert not kernels[2048].b_coding


def test_a_plan_takes_like_matrices_and_its_own_kernel():
    (q, _), (other, values), x = (
        drawn("mxfp4", 24, 64),
        drawn("mxfp4", 24, 64, seed=1),
        whole(4, 64),
    )
    run = pg.plan(x, q.T, out_dtype="f32")
    for got in (run(x, other.T), run(x, other.T), pg.gemm(x, other.T, kernel=run.kernel)):
        assert_same(got, product(x, values.T))
    assert pickle.loads(pickle.dumps(run.kernel)) == run.kernel
    assert "Fp4E2M1" in pg.lower(run.kernel, "gfx928")
    with pytest.raises(
        pg.Error, match=r"b is nf4 codes of shape \(64, 24\), but in the plan it is mxfp4"
    ):
        run(x, drawn("nf4", 24, 64)[0].T)
    with pytest.raises(pg.Error, match="codings or layouts are not those of"):
        pg.gemm(x, drawn("nvfp4", 24, 64)[0].T, kernel=run.kernel)
    with pytest.raises(pg.Error, match="is for quantised operands"):
        pg.gemm(x, x.T, kernel=run.kernel)


@pytest.mark.parametrize(
    "target",
    ["sm75", "gfx928", pytest.param("sm70", marks=slow), pytest.param("gfx1100", marks=slow)],
)
def test_the_other_operands_loads_do_not_conflict_on_banks(target):
    with pg.use(target=target), watching(count_conflicts=True) as watch:
        pg.gemm(whole(16, 1024), drawn("int4", 64, 1024, block=128)[0].T)
    assert watch.main_loop_accesses and not watch.bank_conflicts


# Making them
