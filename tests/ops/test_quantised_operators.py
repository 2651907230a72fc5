"""Quantised operands in our operator, against PyTorch's own work on the dequantised weights."""

import pytest

import portable_gemm as pg

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.toolchain
functional = torch.nn.functional
slow = pytest.mark.slow
N, K = 24, 256
reads_holding = pytest.mark.skipif(torch.__version__ < "2.7", reason="its Dynamo breaks the graph")


@pg.epilogue
def gated(gate, up, scale):
    return pg.activate(gate, "silu") * up * scale


def weights(device, name="int4", n=N, k=K, **how):
    how = {"block": 128} | how if name == "int4" else how
    q = pg.quantize(torch.randn(n, k, device=device) / k**0.5, name, **how)
    return q, pg.dequantize(q)


def leaves(device, *shapes):
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


def assert_close(got, wanted, tolerance=1e-4):
    torch.testing.assert_close(got, wanted, atol=tolerance, rtol=tolerance, check_dtype=False)


def assert_same_gradients(ours, theirs, inputs, tolerance=1e-4):
    got, wanted = ours(*inputs), theirs(*inputs)
    seed = torch.randn_like(got)
    assert_close(got, wanted, tolerance)
    found = (torch.autograd.grad(y, inputs, seed.to(y.dtype)) for y in (got, wanted))
    assert_close(*found, tolerance)


def test_lora_has_pytorchs_gradients_and_learns(device):
    (first, first_values), (second, second_values) = weights(device, n=K), weights(device)
    x, target = torch.randn(6, K, device=device), torch.randn(6, N, device=device)
    adapters = [(x / 8).detach().requires_grad_() for x in leaves(device, (K, 4), (4, K))]

    def loss(multiply, w1, w2, down, up):
        hidden = (multiply(x, w1.T) + x @ down @ up).tanh()
        return functional.mse_loss(multiply(hidden, w2.T), target)

    def ours(*adapters):
        return loss(pg.gemm, first, second, *adapters)

    assert_same_gradients(
        ours, lambda *x: loss(torch.mm, first_values, second_values, *x), adapters, 1e-5
    )
    optimiser, before = torch.optim.SGD(adapters, 0.5), ours(*adapters).item()
    for _ in range(4):
        optimiser.zero_grad()
        ours(*adapters).backward()
        optimiser.step()
    assert ours(*adapters).item() < 0.8 * before


def test_the_backward_pass_keeps_only_the_codes(device):
    (q, _), (x,), saved = weights(device), leaves(device, (6, K)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        pg.gemm(x, q.T).sum().backward()
    own = {each.data_ptr() for each in (x, *q.arrays) if each is not None}
    assert {each.data_ptr() for each in saved} == own


@slow
@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("int4", {"block": 32, "symmetric": False}),
        ("int8", {}),
        ("fp8", {"block": (16, 128)}),
        ("nvfp4", {}),
        ("nf4", {}),
    ],
)
def test_gradients_reach_x_c_and_the_bias(device, name, how):
    q, w = weights(device, name, **how)
    assert_same_gradients(
        lambda x, c, bias: pg.gemm(x, q.T, c, alpha=0.5, beta=2, bias=bias, activation="gelu"),
        lambda x, c, bias: functional.gelu(0.5 * x @ w.T + 2 * c + bias),
        leaves(device, (2, 3, K), (3, 1), (N,)),
    )


@slow
def test_gradients_of_a_pair_and_its_epilogue(device):
    (gate, g), (up, u) = weights(device), weights(device)
    assert_same_gradients(
        lambda x, bias, s: pg.gemm(
            x, (gate.T, up.T), bias=(None, bias), epilogue=gated, inputs=[s]
        ),
        lambda x, bias, s: functional.silu(x @ g.T) * (x @ u.T + bias) * s,
        leaves(device, (6, K), (N,), (6, 1)),
    )


@slow
def test_gradients_with_the_weights_in_any_place(device):
    q, w = weights(device)
    for shape, ours, theirs in [
        ((K,), lambda x: pg.gemm(x, q.T), lambda x: w @ x),
        ((5, N), lambda x: pg.gemm(x, q), lambda x: x @ w),
        ((2, K, 3), lambda x: pg.gemm(q, x), lambda x: w @ x),
        ((3, K), lambda x: pg.gemm(q, x.T), lambda x: w @ x.T),
    ]:
        assert_same_gradients(ours, theirs, leaves(device, shape))


@slow
def test_autocast_casts_x_and_leaves_codes_and_scales(device):
    """f16 cannot hold these scales."""
    q = pg.quantize(torch.randn(N, K, device=device) * 1e-9, "int4", block=128)
    (x,), w = leaves(device, (6, K)), pg.dequantize(q) * 1e8
    eight = torch.randn(N, K, device=device).to(torch.float8_e4m3fn)

    def ours(x):
        with torch.autocast(device, torch.float16):
            results = pg.gemm(x, q.T, alpha=1e8), pg.gemm(x, eight.T, alpha=0.1)
        assert [y.dtype for y in results] == [torch.float16] * 2
        return torch.stack(results)

    assert_same_gradients(
        ours, lambda x: torch.stack([x @ w.T, x @ eight.float().T / 10]), [x], 1e-2
    )


@slow
def test_small_f16_gradients_survive_where_the_card_flushes_them():
    with pg.use("emulator", "gfx90a"):
        q, w = weights("cpu")
        x = torch.randn(6, K).half().requires_grad_()
        seed = torch.full((6, N), 2.0**-16).half()
        (got,) = torch.autograd.grad(pg.gemm(x, q.T, alpha=2.0**16), x, seed)
    assert_close(got, torch.ones(6, N) @ w, 1e-2)


@slow
def test_tangents_and_vmap_over_x(device):
    (q, w), (x, change) = weights(device), torch.randn(2, 3, 5, K, device=device)
    _, tangent = torch.func.jvp(lambda x: pg.gemm(x, q.T), (x,), (change,))
    assert_close(tangent, change @ w.T)
    assert_close(torch.vmap(lambda x: pg.gemm(x, q.T), 1, 1)(x), x @ w.T)
    of_each = torch.vmap(torch.func.grad(lambda row: pg.gemm(row, q.T).square().sum()))(x[0])
    assert_close(of_each, 2 * x[0] @ w.T @ w)


def test_scales_have_no_gradient_or_tangent(device):
    (q, _), x = weights(device), torch.randn(6, K, device=device)

    def product(scales):
        return pg.gemm(x, pg.Quantized.holding(q.encoding, (q.arrays[0], scales, None, None)).T)

    with pytest.raises(pg.Error, match="no gradient for b's scales"):
        product(q.arrays[1].clone().requires_grad_())
    with pytest.raises(pg.Error, match="b's scales cannot have a tangent"):
        torch.func.jvp(product, (q.arrays[1],), (q.arrays[1],))


@slow
def test_plain_fp8_passes_through_the_operator(device):
    from torch.utils.flop_counter import FlopCounterMode

    a, b = (torch.randn(rows, K, device=device).to(torch.float8_e4m3fn) for rows in (6, N))
    wanted = a.float() @ b.float().T
    torch.compiler.reset()
    fast = torch.compile(lambda a, b: pg.gemm(a, b.T) + 1, backend="aot_eager", fullgraph=True)
    assert_close(fast(a, b), wanted + 1, 2e-2)
    with FlopCounterMode(display=False):
        assert_close(pg.gemm(a, b.T), wanted, 2e-2)
    assert_same_gradients(
        lambda x: pg.gemm(x, b.T), lambda x: x @ b.float().T, leaves(device, (6, K))
    )
    (of_b,) = torch.autograd.grad(pg.gemm(a.float(), b.requires_grad_().T)[0].sum(), b)
    assert torch.equal(of_b.float(), a[:1].float().expand(N, K))


class Layer(torch.nn.Module):
    def __init__(self, q):
        super().__init__()
        self.encoding = q.encoding
        for name, array in zip(("codes", "scales", "zeros", "overall"), q.arrays, strict=True):
            self.register_buffer(name, array)

    def forward(self, x):
        arrays = self.codes, self.scales, self.zeros, self.overall
        return pg.gemm(x, pg.Quantized.holding(self.encoding, arrays).T)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda q: lambda x, t=q.T: pg.gemm(x, t), id="transposed"),
        pytest.param(lambda q: lambda x: pg.gemm(x, b=q.T), id="closure", marks=reads_holding),
        pytest.param(Layer, id="buffers", marks=reads_holding),
    ],
)
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=slow)])
def test_it_compiles_whole_for_any_number_of_rows(device, make, backend):
    q, w = weights(device)
    torch.compiler.reset()
    fast = torch.compile(make(q), backend=backend, fullgraph=True, dynamic=True)
    assert_same_gradients(fast, lambda x: x @ w.T, leaves(device, (6, K)))
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_same_gradients(fast, lambda x: x @ w.T, leaves(device, (7, K)))


@slow
@reads_holding
def test_a_compiled_function_follows_its_quantised_arguments(device):
    torch.compiler.reset()
    fast = torch.compile(
        lambda x, p, q: pg.gemm(x, (p.T, q.T), epilogue=gated, inputs=[2]),
        backend="aot_eager",
        fullgraph=True,
    )
    for k, how in [(K, {}), (K, {}), (K, {"block": 64}), (K - 8, {"block": 64})]:
        (p, g), (q, u) = (weights(device, k=k, **how) for _ in range(2))
        x = torch.randn(6, k, device=device)
        assert_close(fast(x, p, q), functional.silu(x @ g.T) * (x @ u.T) * 2)


@slow
def test_a_quantized_outlives_a_break_in_the_graph(device):
    def broken(x, q):
        transposed = q.T
        torch._dynamo.graph_break()
        return pg.gemm(x, transposed), transposed

    (q, w), x = weights(device), torch.randn(6, K, device=device)
    torch.compiler.reset()
    got, transposed = torch.compile(broken, backend="eager")(x, q)
    assert_close(got, x @ w.T)
    assert torch.equal(pg.dequantize(transposed), w.T)


@slow
def test_it_is_exported(device):
    q, w = weights(device)
    x = torch.randn(6, K, device=device).half()
    assert_close(
        torch.export.export(Layer(q), (x,), strict=False).module()(x),
        x.float() @ w.T,
        1e-2,
    )
