"""PyTorch's scaled and quantised products, and ours, in `ported()` and in the compile backend.

The oracle is f64 arithmetic on the values that were packed. PyTorch's own kernel must agree with it
too wherever there is one, which checks that the tests' layouts are PyTorch's.
"""

import itertools
import json
import os

import pytest
from fused import operations_in
from support import python

import portable_gemm as pg

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.toolchain,
    pytest.mark.filterwarnings("error:portable_gemm cannot use Inductor"),
]
aten, functional, slow = torch.ops.aten, torch.nn.functional, pytest.mark.slow
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
E2M1_VALUES = [0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6]
TENSOR, ROW, B1X16, B1X32, B1X128, B128X128 = range(6)
has_scaled_mm = pytest.mark.skipif(torch.__version__ < "2.5", reason="its _scaled_mm gives amax")
has_v2 = pytest.mark.skipif(not hasattr(aten, "_scaled_mm_v2"), reason="it has no _scaled_mm_v2")


def ported(**how):
    from portable_gemm.torch import ported

    return ported(**how)


def ours(work):
    with ported(strict=True) as coverage:
        result = work()
    assert coverage.fraction == 1
    return result


def assert_near(got, wanted, tolerance=5e-3):
    assert got.shape == wanted.shape
    error = (got.cpu().double() - wanted.cpu().double()).abs().max() / wanted.double().abs().max()
    assert error < tolerance


def assert_pytorch_agrees(work, wanted, must_run, tolerance=2e-2):
    try:
        got = work()
    except (RuntimeError, ValueError):  # It lacks this form here.
        if must_run:
            raise
    else:
        assert_near(got, wanted, tolerance)


def spread(scales, block, shape):
    for axis, size in enumerate(block):
        scales = scales.double().repeat_interleave(size or shape[axis], axis)
    return scales[: shape[0], : shape[1]]


def fp8_matrix(device, shape, block, dtype=E4M3):
    """Codes, scales and values, each with k last. A 0 in `block` is the whole axis."""
    codes = torch.randn(shape, device=device).to(dtype)
    counts = [-(-size // (each or size)) for size, each in zip(shape, block, strict=True)]
    scales = torch.rand(counts, device=device) + 0.25
    return codes, scales, codes.double() * spread(scales, block, shape)


def column_major(x):
    return x.T.contiguous().T


def scaled_call(device, form, blocks, m=256, n=384, k=512):
    """The call, and its exact result."""
    (a, scale_a, x), (b, scale_b, w) = (
        fp8_matrix(device, (rows, k), block) for rows, block in zip((m, n), blocks, strict=True)
    )
    scales = [
        column_major(s) if block == (1, 128) else s
        for s, block in zip((scale_a, scale_b), blocks, strict=True)
    ]
    if form == "v1":
        return lambda: torch._scaled_mm(
            a, b.T, scales[0], scales[1].T, out_dtype=torch.bfloat16
        ), x @ w.T
    recipes = [{(0, 0): TENSOR, (1, 0): ROW, (1, 128): B1X128}.get(x, B128X128) for x in blocks]
    for i, recipe in enumerate(recipes):
        if recipe == B128X128:
            scales[i] = functional.pad(scales[i], (0, -scales[i].shape[1] % 4), value=torch.nan).T
    scales[1] = scales[1].reshape(1, n) if recipes[1] == ROW else scales[1]
    given = scales[:1], recipes[:1], [0], scales[1:], recipes[1:], [0]
    return lambda: aten._scaled_mm_v2(a, b.T, *given, None, torch.bfloat16), x @ w.T


@has_scaled_mm
@pytest.mark.parametrize("form", ["v1", pytest.param("v2", marks=has_v2)])
@pytest.mark.parametrize(
    "blocks",
    [
        pytest.param([(0, 0), (0, 0)], id="tensor", marks=slow),
        pytest.param([(1, 0), (1, 0)], id="row"),
        pytest.param([(1, 128), (128, 128)], id="1x128-128x128", marks=slow),
        pytest.param([(128, 128), (1, 128)], id="128x128-1x128", marks=slow),
        pytest.param([(1, 128), (1, 128)], id="1x128-1x128", marks=slow),
    ],
)
def test_scaled_mm(device, form, blocks):
    has_blocks = blocks[0][1] > 0
    sizes = (256, 384, 512) if has_blocks else (16, 32, 256)
    work, wanted = scaled_call(device, form, blocks, *sizes)
    assert_pytorch_agrees(work, wanted, must_run=not has_blocks)
    assert_near(got := ours(work), wanted)
    assert got.dtype == torch.bfloat16 and got.is_contiguous()


@slow
@has_scaled_mm
@pytest.mark.parametrize("form", ["v1", pytest.param("v2", marks=has_v2)])
@pytest.mark.parametrize("sizes", [(5, 144, 272), (1, 16, 128), (3, 16, 48)])
def test_partial_blocks(device, form, sizes):
    work, wanted = scaled_call(device, form, [(1, 128), (128, 128)], *sizes)
    assert_near(ours(work), wanted)


@slow
@has_scaled_mm
def test_bias_out_and_mixed_operands(device):
    a, scale_a, x = fp8_matrix(device, (16, 256), (0, 0), E5M2)
    b, scale_b, w = fp8_matrix(device, (32, 256), (0, 0))
    bias, out = torch.randn(32, device=device).half() * 9, torch.empty(0, device=device).half()
    ignored = torch.tensor(4.0, device=device)
    given = a, b.T, scale_a[0, 0], scale_b[0], bias, ignored
    wanted = x @ w.T + bias
    assert_near(torch._scaled_mm(*given, torch.float16), wanted)
    assert ours(lambda: torch._scaled_mm(*given, out=out)) is out
    assert_near(out, wanted, 1e-3)


@slow
@has_scaled_mm
def test_an_fp8_result_is_scaled_and_saturates(device):
    a, b = torch.ones(16, 32, device=device), torch.ones(16, 32, device=device)
    a[1], a[2] = 448, -448
    one, four = torch.ones((), device=device), torch.full((), 4.0, device=device)

    def first_column(scale):
        y = torch._scaled_mm(a.to(E4M3), b.to(E4M3).T, one, one, None, scale, E4M3)
        assert y.dtype == E4M3
        return y.float()[:3, 0].tolist()

    wanted = [128 if device == "cuda" else 8, 448, -448]
    assert ours(lambda: first_column(four)) == wanted
    assert ours(lambda: first_column(None)) == first_column(None) == [32, 448, -448]
    # Some versions of PyTorch drop the scale on a GPU.
    assert first_column(four) in (wanted, first_column(None) if device == "cuda" else wanted)


def swizzled(scales):
    """As PyTorch's SWIZZLE_32_4_4. What it leaves over is NaN in both types."""
    rows, blocks = scales.shape
    across = -(-blocks // 4)
    result = torch.full((-(-rows // 128) * across * 512,), 255, dtype=torch.uint8)
    i, j = torch.arange(rows)[:, None], torch.arange(blocks)
    places = (i // 128 * across + j // 4) * 512 + i % 32 * 16 + i % 128 // 32 * 4 + j % 4
    result[places] = scales.view(torch.uint8)
    return result.view(scales.dtype)


def short_blocks(name, rows, k):
    """Codes, scales and values."""
    block = 16 if name == "nvfp4" else 32
    scales = 2.0 ** torch.randint(-3, 3, (rows, k // block))
    scales = (scales * 1.5).to(E4M3) if name == "nvfp4" else scales.to(torch.float8_e8m0fnu)
    if name == "mxfp8":
        values = codes = torch.randn(rows, k).to(E4M3)
    else:
        nibbles = torch.randint(16, (rows, k))
        values = torch.tensor(E2M1_VALUES)[nibbles]
        codes = (nibbles[:, ::2] + 16 * nibbles[:, 1::2]).byte().view(torch.float4_e2m1fn_x2)
    return codes, scales, values.double() * spread(scales.float(), (1, block), (rows, k))


@slow
@has_v2
@pytest.mark.parametrize("name", ["mxfp8", "mxfp4", "nvfp4"])
def test_mx_and_nvfp4(device, name):
    (a, plain_a, x), (b, plain_b, w) = short_blocks(name, 40, 160), short_blocks(name, 144, 160)
    a, b, plain_a, plain_b, scale_a, scale_b = (
        each.view(torch.uint8).to(device).view(each.dtype)
        for each in (a, b, plain_a, plain_b, swizzled(plain_a), swizzled(plain_b))
    )
    recipe, wanted = [B1X16 if name == "nvfp4" else B1X32], x @ w.T

    def v2(of_a, of_b, recipes, swizzle):
        given = of_a, recipes, [swizzle], of_b, recipes, [swizzle]
        return aten._scaled_mm_v2(a, b.T, *given, None, torch.float32)

    with ported(strict=True) as coverage:
        got = torch._scaled_mm(a, b.T, scale_a, scale_b, out_dtype=torch.float32)
    assert coverage.multiply_adds == 40 * 144 * 160
    assert_near(got, wanted, 1e-3)
    assert_near(ours(lambda: v2([scale_a], [scale_b], recipe, 1)), wanted, 1e-3)
    assert_near(ours(lambda: v2([plain_a], [plain_b], recipe, 0)), wanted, 1e-3)
    assert_pytorch_agrees(lambda: v2([plain_a], [plain_b], recipe, 0), wanted, must_run=False)
    if name == "nvfp4":
        two, three = torch.tensor([2.0, 3.0], device=device)
        got = ours(lambda: v2([scale_a, two], [scale_b, three], [B1X16, TENSOR], 1))
        assert_near(got, 6 * wanted, 1e-3)


def int8_call(device, dtype=torch.bfloat16):
    x, scales = torch.randn(5, 256, device=device), torch.rand(32, device=device) / 64
    codes = torch.randint(-128, 128, (32, 256), dtype=torch.int8, device=device)
    x, scales = x.to(dtype), scales.to(dtype)
    wanted = x.double() @ (codes * scales.double()[:, None]).T
    return torch._weight_int8pack_mm, (x, codes, scales), wanted


def int4_call(device, n=80, k=256, group=128, tiles=8, dtype=torch.bfloat16):
    x, codes = torch.randn(5, k, device=device).to(dtype), torch.randint(16, (n, k), device=device)
    both = (torch.randn(k // group, n, 2, device=device) / 8).to(dtype)
    scales, zeros = (spread(each.T, (1, group), (n, k)) for each in both.unbind(2))
    wanted = x.double() @ ((codes - 8) * scales + zeros).T
    if device == "cpu" and hasattr(aten, "_weight_int4pack_mm_for_cpu"):
        packed = torch._convert_weight_to_int4pack_for_cpu(codes.int(), tiles)
        return torch._weight_int4pack_mm_for_cpu, (x, packed, group, both), wanted
    given = (
        codes.int() if torch.__version__ < "2.5" else (codes[:, ::2] * 16 + codes[:, 1::2]).byte()
    )
    packed = torch._convert_weight_to_int4pack(given, tiles)
    return torch._weight_int4pack_mm, (x, packed, group, both), wanted


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, pytest.param(torch.float16, marks=slow)], ids=str
)
def test_int8_weights(device, dtype):
    function, given, wanted = int8_call(device, dtype)
    assert_pytorch_agrees(lambda: function(*given), wanted, must_run=device == "cpu")
    assert_near(got := ours(lambda: function(*given)), wanted)
    assert got.dtype == dtype
    given[1].data.zero_()  # Not even its version tells of this.
    assert not ours(lambda: function(*given)).any()


@pytest.mark.parametrize(
    "sizes",
    [
        (80, 256, 128, 8),
        pytest.param((64, 192, 64, 4), marks=slow),
        pytest.param((16, 160, 32, 2), marks=slow),
        pytest.param((128, 512, 256, 2), marks=slow),
    ],
    ids=str,
)
def test_int4_weights(device, sizes):
    function, given, wanted = int4_call(device, *sizes)
    assert_pytorch_agrees(lambda: function(*given), wanted, must_run=True)
    with torch.autocast(device, torch.bfloat16):
        assert_near(got := ours(lambda: function(*given)), wanted)
    assert got.dtype == torch.bfloat16


@slow
@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="it is the default")
def test_int4_weights_as_packed_for_avx2(request):
    cache = f"--kernel-cache={os.environ['PORTABLE_GEMM_CACHE_DIR']}"
    chosen = f"{request.path}::test_int4_weights", "-m", "not gpu"
    done = python("-m", "pytest", cache, *chosen, ATEN_CPU_CAPABILITY="avx2")
    assert "4 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("tiles", [2, 4, 8])
def test_cudas_order_of_int4_weights(tiles):
    """Each lane has its fragments of B for `mma.m16n8k16`, with a word for two instructions."""
    from portable_gemm.frameworks.torch.quantised import matrices, weights

    n, k = 16, 3 * 16 * tiles
    codes, packed = torch.randint(16, (n, k)), torch.zeros(2, 3, 32, tiles // 2, dtype=torch.int64)
    for tile, stretch, lane, word in itertools.product(*map(range, packed.shape)):
        row, first = codes[8 * tile + lane // 4], 16 * tiles * stretch + 32 * word + lane % 4 * 2
        own = row[first + torch.tensor([0, 8, 16, 24, 1, 9, 17, 25])]
        packed[tile, stretch, lane, word] = (own << torch.arange(0, 32, 4)).sum()
    q = matrices.matrix("int4", weights._from_cuda(packed.int(), n), k, torch.ones(1, 1))
    assert torch.equal(pg.dequantize(q), codes - 8.0)


@slow
@pytest.mark.skipif(
    not hasattr(aten, "_weight_int4pack_mm_with_scales_and_zeros"), reason="too old"
)
def test_int4_weights_with_whole_zeros(device):
    x, codes = (
        torch.randn(5, 192, device=device).half(),
        torch.randint(16, (24, 192), device=device),
    )
    scales, zeros = (
        torch.rand(3, 24, device=device).half(),
        torch.randint(16, (3, 24), device=device),
    )
    packed = (codes.view(24, 24, 8) << torch.arange(0, 32, 4, device=device)).sum(2).int()
    w = (codes - spread(zeros.T, (1, 64), codes.shape)) * spread(scales.T, (1, 64), codes.shape)
    function = aten._weight_int4pack_mm_with_scales_and_zeros
    assert_near(ours(lambda: function(x, packed, 64, scales, zeros.char())), x.double() @ w.T, 1e-3)


@has_scaled_mm
def test_what_is_not_ours_is_counted_with_its_reason():
    a, one = torch.ones(16, 32).to(torch.float8_e4m3fnuz), torch.ones(())
    with pytest.warns(RuntimeWarning, match="fnuz"), ported() as coverage:
        assert torch._scaled_mm(a, a.T, one, one, out_dtype=torch.float32)[0, 0] == 32
    (fallback,) = coverage.fallbacks
    assert (fallback.operator, fallback.multiply_adds) == ("aten._scaled_mm", 16 * 16 * 32)
    with ported(), pytest.raises((RuntimeError, ValueError), match="Invalid scaling"):
        torch._scaled_mm(a.to(E4M3), a.to(E4M3).T, torch.ones(3, 1), one, out_dtype=torch.float32)


@pytest.mark.gpu
@has_scaled_mm
def test_a_warm_call_never_waits_for_the_card():
    calls = int4_call("cuda"), int8_call("cuda", torch.float16)
    works = [(lambda f=f, given=given: f(*given), wanted) for f, given, wanted in calls]
    works.append(scaled_call("cuda", "v1", [(1, 128), (128, 128)]))
    with pg.use("cuda"), ported(strict=True):
        for work, wanted in works:
            work()
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # A wait would end this.
                got = work()
            graph.replay()
            assert_near(got, wanted)


def kernels_of(work):
    """What it gave, its multiply-adds, and the epilogue of each quantised product that it ran."""
    from portable_gemm.frameworks.torch.graphs import operators

    calls, defined = [], operators.defined
    work()
    with pytest.MonkeyPatch.context() as patch, ported(strict=True) as coverage:
        patch.setattr(
            operators, "defined", lambda *x: calls.append(json.loads(x[1])) or defined(*x)
        )
        got = work()
    return got, coverage.multiply_adds, [operations_in(x) for x in calls if "encodings" in x]


def feed_forward(device, blocks=(128, 128, 128)):
    """With our weights, and with their values."""
    shapes = (128, 256), (128, 256), (256, 128)
    weights = [
        pg.quantize(torch.randn(shape, device=device) / 16, "int4", block=block).T
        for shape, block in zip(shapes, blocks, strict=True)
    ]

    def with_weights(multiply, gate, up, down):
        return lambda x: x + multiply(functional.silu(multiply(x, gate)) * multiply(x, up), down)

    return with_weights(pg.gemm, *weights), with_weights(torch.matmul, *map(pg.dequantize, weights))


@slow
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("rows", [(1, 1), (2, 3), (5,)], ids=str)
def test_swiglu_and_a_residual_are_two_kernels(device, compile_model, rows, dynamic):
    (model, exact), x = feed_forward(device), torch.randn(*rows, 256, device=device)
    fast = compile_model(model, dynamic=dynamic)
    got, multiply_adds, epilogues = kernels_of(lambda: fast(x))
    assert_near(got, exact(x), 1e-5)
    assert epilogues == ["silu multiply", "add"]
    assert multiply_adds == 3 * 128 * x.numel()


@slow
def test_weights_that_are_coded_apart_are_no_pair(device, compile_model):
    (model, exact), x = feed_forward(device, (128, 64, 128)), torch.randn(5, 256, device=device)
    fast = compile_model(model)
    got, _, epilogues = kernels_of(lambda: fast(x))
    assert_near(got, exact(x), 1e-5)
    assert len(epilogues) == 3


@slow
def test_compiled_training_is_counted(device, compile_model):
    (model, exact), x = feed_forward(device), torch.randn(2, 3, 256, device=device)
    fast = compile_model(model)

    def gradient(function):
        return torch.autograd.grad(function(x.requires_grad_()).square().sum(), x)[0]

    got, multiply_adds, _ = kernels_of(lambda: gradient(fast))
    assert_near(got, gradient(exact), 1e-5)
    assert multiply_adds == 6 * 128 * x.numel()


@slow
def test_other_forms_of_our_call_are_counted(device, compile_model):
    q, batch = (pg.quantize(torch.randn(x, device=device), "int8") for x in [(8, 128), (2, 8, 128)])
    x, transposed, batch = torch.randn(2, 4, 128, device=device), q.T, batch.T

    def model(multiply, x, w, transposed, batch):
        paired = multiply(w, x[0].T) * multiply(w, x[1].T)
        return multiply(x, batch) + multiply(x[0, 0], transposed) + paired.T

    fast = compile_model(lambda x: model(pg.gemm, x, q, transposed, batch))
    got, multiply_adds, _ = kernels_of(lambda: fast(x))
    assert_near(got, model(torch.matmul, x, *map(pg.dequantize, (q, transposed, batch))), 1e-5)
    assert multiply_adds == (4 + 4 + 8 + 1) * 8 * 128


@slow
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("call", [int8_call, int4_call])
def test_pytorchs_weights_are_compiled(device, compile_model, call, dynamic):
    function, (x, *rest), wanted = call(device)
    fast = compile_model(lambda x: function(x, *rest).relu(), dynamic=dynamic)
    got, _, epilogues = kernels_of(lambda: fast(x))
    assert_near(got, wanted.relu())
    assert epilogues == ["relu"]


@slow
@pytest.mark.parametrize("sizes", [(16, 256, 32, 8), (16, 160, 32, 2)], ids=str)
def test_short_groups_are_still_decoded_in_registers(compile_model, launches, sizes):
    function, given, _ = int4_call("cpu", *sizes)
    fast = compile_model(lambda *x: function(*x))
    with pg.use("emulator", "gfx928"):
        ours(lambda: function(*given))
        uncompiled = len(launches)
        fast(*given)
    assert len(launches) == 2 * uncompiled


@slow
@has_scaled_mm
@pytest.mark.parametrize("form", ["v1", pytest.param("v2", marks=has_v2)])
@pytest.mark.parametrize("blocks", [[(0, 0)] * 2, [(1, 0)] * 2, [(1, 128), (128, 128)]], ids=str)
def test_scaled_mm_is_compiled(device, compile_model, form, blocks):
    work, wanted = scaled_call(device, form, blocks, 16, 256, 512)
    fast = compile_model(lambda: work().relu().view(2, 8, 256).neg())
    got, _, epilogues = kernels_of(fast)
    assert_near(got, -wanted.relu().view(2, 8, 256))
    assert epilogues == ["relu"]


@slow
@has_v2
@pytest.mark.parametrize("name", ["mxfp8", "nvfp4"])
def test_swizzled_scales_are_compiled(device, compile_model, name):
    (a, scale_a, x), (b, scale_b, w) = short_blocks(name, 40, 160), short_blocks(name, 144, 160)
    given = (a, b, swizzled(scale_a), swizzled(scale_b))
    given = [each.view(torch.uint8).to(device).view(each.dtype) for each in given]
    fast = compile_model(lambda a, b, *x: torch._scaled_mm(a, b.T, *x, out_dtype=torch.float32))
    got, _, epilogues = kernels_of(lambda: fast(*given))
    assert_near(got, x @ w.T, 1e-3)
    assert epilogues == [""]


@pytest.mark.gpu
def test_cuda_graphs_replay_quantised_products():
    import portable_gemm.torch  # noqa: F401

    torch.compiler.reset()
    with pg.use("cuda"), torch.no_grad():
        model, exact = feed_forward("cuda")
        fast = torch.compile(model, backend="portable_gemm", mode="reduce-overhead", fullgraph=True)
        for x in torch.randn(4, 1, 1, 256, device="cuda"):
            assert_near(fast(x), exact(x), 1e-5)


@slow
@has_scaled_mm
def test_port_records_them(tmp_path):
    from portable_gemm import porting

    function, (x, *rest), _ = int4_call("cpu")
    eight, one = torch.randn(16, 32).to(E4M3), torch.ones(())

    class Model(torch.nn.Module):
        def forward(self, x):
            narrow = torch._scaled_mm(eight, eight.T, one, one, None, 2 * one, E4M3)
            return function(x, *rest), narrow.bfloat16()

    native = porting.port(Model(), x, backend="native")
    porting.port(Model(), x, target="gfx928", strict=True).save(tmp_path / "record")
    record = porting.Record.load(tmp_path / "record")
    assert porting.compare(native, record).passed
    formats = {each.layouts["b"].dtype.split(" scales")[0] for each in record.products}
    assert formats == {"quantised fp8", "quantised int4", "f32"}
