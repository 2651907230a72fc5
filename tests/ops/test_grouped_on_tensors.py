"""`gemm_grouped` and `moe` in PyTorch: gradients against a loop's in f64, and graphs."""

import pytest
from grouped_problems import stretches

import portable_gemm as pg

slow = pytest.mark.slow
ENDS = [3, 3, 40, 50]  # Of 60 rows.


def looped(torch, a, b, ends, bias=None):
    parts = [
        a[rows] @ b[i] + (0 if bias is None else bias[i])
        for i, rows in enumerate(stretches(ends, len(a)))
    ]
    return torch.nn.functional.pad(torch.cat(parts), (0, 0, 0, len(a) - ends[-1]))


def mixed(torch, x, gate, up, down, experts, weights, biases=None):
    def total(rows, which, e):
        return rows @ (gate, up, down)[which][e] + (biases[which][e] if biases else 0)

    silu = torch.nn.functional.silu
    each = (total(silu(total(x, 0, e)) * total(x, 1, e), 2, e) for e in range(len(gate)))
    return sum(y * weights.where(experts == e, 0).sum(1, keepdim=True) for e, y in enumerate(each))


def leaves(torch, device, *shapes):
    return [(torch.randn(x, device=device) / 2).requires_grad_() for x in shapes]


def assert_alike(torch, ours, theirs, tensors):
    def with_gradients(function, given):
        result = function(*given)
        return result, *torch.autograd.grad(result.sin().sum(), given)

    wanted = with_gradients(theirs, [x.detach().double().requires_grad_() for x in tensors])
    got = with_gradients(ours, tensors)
    torch.testing.assert_close(got, wanted, atol=2e-4, rtol=1e-4, check_dtype=False)
    return got


@pytest.mark.parametrize("as_a_layer", [True, pytest.param(False, marks=slow)])
def test_gradients(torch, device, as_a_layer):
    """An empty group's are zeros, and so are those of the rows past the last end."""
    a, b, bias = leaves(torch, device, (60, 16), (4, 16, 24), (4, 24))
    b, ends = b.mT.contiguous().mT if as_a_layer else b, torch.tensor(ENDS, device=device)
    _, of_a, of_b, _ = assert_alike(
        torch,
        lambda a, b, bias: pg.gemm_grouped(a, b, ends, bias=bias),
        lambda a, b, bias: looped(torch, a, b, ENDS, bias),
        [a, b, bias],
    )
    assert not of_a[50:].any() and not of_b[1].any()


@slow
def test_gradients_through_a_pair_and_an_input(torch, device):
    ends = torch.tensor(ENDS, device=device)
    tensors = leaves(torch, device, (60, 16), *[(4, 16, 24)] * 2, (4, 24), (60, 1))

    def ours(a, gate, up, bias, shift):
        own = {"epilogue": lambda x, y, z: pg.activate(x, "silu") * y + z, "inputs": [shift]}
        return pg.gemm_grouped(a, (gate, up), ends, bias=(None, bias), **own)

    def theirs(a, gate, up, bias, shift):
        gated = torch.nn.functional.silu(looped(torch, a, gate, ENDS)) * looped(
            torch, a, up, ENDS, bias
        )
        return (gated + shift) * (torch.arange(60, device=device) < 50)[:, None]

    assert_alike(torch, ours, theirs, tensors)


@slow
def test_what_lies_past_the_last_end_reaches_no_gradient(torch, device):
    a, b = leaves(torch, device, (60, 16), (4, 16, 24))
    a.data[50:] = torch.nan
    result = pg.gemm_grouped(a, b, torch.tensor(ENDS, device=device), activation="gelu")
    given = torch.ones_like(result).index_fill(0, torch.arange(50, 60, device=device), torch.nan)
    assert all(x.isfinite().all() for x in torch.autograd.grad(result, (a, b), given))


@slow
def test_second_derivatives_and_tangents(torch):
    ends, tensors = torch.tensor([2, 2, 4]), leaves(torch, "cpu", (5, 2), (3, 2, 2), (3, 2))

    def product(a, b, bias):
        return pg.gemm_grouped(a, b, ends, bias=bias)

    wide = [x.double() for x in tensors]
    assert torch.autograd.gradcheck(product, wide, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(product, wide, fast_mode=True)


@slow
def test_quantised_weights_pass_gradients_on(torch, device):
    (a, w), ends = leaves(torch, device, (60, 128), (4, 32, 128)), torch.tensor(ENDS, device=device)
    q = pg.quantize(w.detach() / 4, "int4").T
    values = pg.dequantize(q).double()
    assert_alike(
        torch, lambda a: pg.gemm_grouped(a, q, ends), lambda a: looped(torch, a, values, ENDS), [a]
    )


def layer(torch, device, tokens=12):
    tensors = leaves(torch, device, (tokens, 16), *[(4, 16, 8)] * 2, (4, 8, 16), (tokens, 2))
    return tensors, torch.randint(-1, 5, (tokens, 2), device=device)


def test_a_mixtures_gradients(torch, device):
    (tensors, experts), biases = (
        layer(torch, device),
        leaves(torch, device, (4, 8), (4, 8), (4, 16)),
    )
    assert_alike(
        torch,
        lambda *x: pg.moe(*x[:4], experts, x[4], biases=x[5:]),
        lambda *x: mixed(torch, *x[:4], experts, x[4], x[5:]),
        [*tensors, *biases],
    )


@slow
@pytest.mark.parametrize("backend", ["aot_eager", "portable_gemm"])
@pytest.mark.parametrize("trains", [False, True])
def test_a_mixture_is_compiled_whole(torch, device, backend, trains):
    import portable_gemm.torch  # noqa: F401

    torch.compiler.reset()
    fast = torch.compile(lambda *x: pg.moe(*x) * 2, backend=backend, fullgraph=True, dynamic=True)
    for tokens in (12, 7):
        tensors, experts = layer(torch, device, tokens)
        own = [
            lambda *x, f=f, e=experts: f(*x[:4], e, x[4])
            for f in (fast, lambda *x: mixed(torch, *x) * 2)
        ]
        if trains:
            assert_alike(torch, *own, tensors)
        else:
            with torch.no_grad():
                torch.testing.assert_close(*(f(*tensors) for f in own), atol=1e-4, rtol=1e-4)


def test_autocast(torch, device):
    tensors, experts = layer(torch, device)
    with torch.no_grad(), torch.autocast(device, torch.float16):
        got = pg.moe(*tensors[:4], experts, tensors[4])
    wanted = mixed(torch, *tensors[:4], experts, tensors[4]).half()
    torch.testing.assert_close(got, wanted, atol=1e-2, rtol=1e-2)


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["sm75", "sm90"])
@pytest.mark.parametrize("form", [None, "mxfp4"])
def test_a_captured_graph_follows_the_routing(torch, target, form):
    x, *stored = (
        torch.randn(y, device="cuda").half() / 8 for y in ((200, 256), *[(16, 256, 256)] * 3)
    )
    experts, weights = torch.zeros(200, 4, device="cuda").long(), torch.rand(200, 4, device="cuda")
    ends, graph = torch.zeros(16, device="cuda").int(), torch.cuda.CUDAGraph()
    with pg.use("cuda", target):
        matrices = [pg.quantize(w, form).T if form else w.mT for w in stored]

        def both():
            return pg.moe(x, *matrices, experts, weights), pg.gemm_grouped(x, matrices[0], ends)

        both()
        with torch.cuda.graph(graph):
            got = both()
    wide = [(pg.dequantize(w) if form else w).double() for w in matrices]
    for least, most in ((0, 16), (5, 6), (-3, 20), (16, 17)):
        experts.random_(least, most)
        ends.copy_(torch.randint(12 * most, (16,)).clamp(max=200).sort().values)
        graph.replay()
        wanted = (
            mixed(torch, x.double(), *wide, experts, weights),
            looped(torch, x.double(), wide[0], ends.tolist()),
        )
        torch.testing.assert_close(got, wanted, atol=2e-3, rtol=2e-3, check_dtype=False)
