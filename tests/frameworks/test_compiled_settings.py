"""The compile backend in training, with its settings and scopes, and where Inductor fails."""

import operator
import warnings

import pytest
from fused import kernels_of
from support import python

import portable_gemm as pg

pytestmark = pytest.mark.filterwarnings("error:portable_gemm cannot use Inductor")


@pytest.mark.parametrize(
    "compile_model", ["eager", pytest.param("inductor", marks=pytest.mark.slow)], indirect=True
)
def test_it_follows_changed_statistics_and_trains(torch, device, compile_model):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Linear(4, 3))
    model, x = model.to(device), torch.randn(2, 4, 6, 6, device=device)
    fast = compile_model(model)
    for is_training in (True, False, True, False):
        model.train(is_training)
        got, wanted = (
            torch.autograd.grad(each(x).square().sum(), list(model.parameters()))
            for each in (fast, model)
        )
        torch.testing.assert_close(got, wanted, atol=1e-3, rtol=1e-3)
        with torch.no_grad():
            torch.testing.assert_close(fast(x), model(x), atol=1e-4, rtol=1e-4)


def language_model(torch):
    nn, functional = torch.nn, torch.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.qkv, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)
            self.gate, self.up = (nn.Linear(16, 24, bias=False) for _ in range(2))
            self.down = nn.Linear(24, 16)

        def forward(self, x):
            q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(mixed.transpose(1, 2).flatten(2))
            return x + self.down(functional.silu(self.gate(x)) * self.up(x))

    return nn.Sequential(nn.Embedding(11, 16), Block(), nn.Linear(16, 11))


@pytest.mark.parametrize(
    "backend, target",
    [
        ("emulator", "gfx928"),
        pytest.param("emulator", "sm75", marks=pytest.mark.slow),
        pytest.param("cuda", None, marks=pytest.mark.gpu),
    ],
)
def test_training_with_changing_sizes_and_weights(torch, compile_model, backend, target):
    from portable_gemm.torch import ported

    torch.manual_seed(0)
    device = "cuda" if backend == "cuda" else "cpu"
    model = language_model(torch).to(device)
    fast, weights = compile_model(model, dynamic=True), list(model.parameters())

    def step(function, tokens):
        logits = function(tokens)
        return logits, torch.autograd.grad(logits.log_softmax(-1)[..., 0].mean(), weights)

    for shape in ((2, 5), (3, 7), (4, 3)):
        tokens = torch.randint(11, shape, device=device)
        with pg.use(backend, target), ported(strict=True) as coverage:
            got = step(fast, tokens)
        torch.testing.assert_close(got, step(model, tokens), atol=1e-4, rtol=1e-4)
        assert coverage.fraction == 1
        for weight, gradient in zip(weights, got[1], strict=True):
            weight.detach().sub_(gradient / 10)


@pytest.mark.slow
def test_every_convolution_trains_on_our_kernels(request, torch, device, compile_model):
    """The strides divide some of these sizes and not others."""
    from small_models import u_net

    from portable_gemm.torch import ported

    if torch.__version__ < "2.5" and request.node.callspec.params["compile_model"] == "inductor":
        pytest.skip("this version's own compiler cannot take a group norm whose size changes")
    nn = torch.nn
    model = nn.Sequential(
        *(
            u_net(),
            nn.Conv2d(2, 8, 3, 3),
            nn.Unflatten(1, (2, 4)),
            nn.Conv3d(2, 4, 2, (2, 1, 1)),
        ),
        *(
            nn.ConvTranspose3d(4, 2, 2, 2),
            nn.Flatten(2),
            nn.ConvTranspose1d(2, 3, 3, 2),
            nn.Conv1d(3, 2, 2, 3),
        ),
    ).to(device)
    fast = compile_model(model)
    for shape in ((2, 3, 10, 14), (3, 3, 12, 18), (2, 3, 14, 12)):
        x = torch.randn(shape, device=device, requires_grad=True)
        wanted = torch.autograd.grad(model(x).sin().sum(), [x, *model.parameters()])
        with ported(strict=True) as coverage, pytest.MonkeyPatch.context() as patch:
            patch.setattr("portable_gemm.frameworks.torch.convolutions._Shortcuts", None)
            got = torch.autograd.grad(fast(x).sin().sum(), [x, *model.parameters()])
        torch.testing.assert_close(got, wanted, atol=1e-3, rtol=1e-3)
        assert coverage.fraction == 1


@pytest.mark.parametrize("backend", ["portable_gemm", "aot_eager"])
def test_compiling_inside_ported(torch, launches, backend):
    from portable_gemm.torch import ported

    torch.compiler.reset()
    a = torch.ones(8, 8)
    with pg.use(target="sm75"), ported(strict=True) as coverage:
        got = torch.compile(lambda x: (x @ x).relu(), backend=backend, fullgraph=True)(a)
    assert torch.equal(got, 8 * a) and len(launches) == 1 and coverage.multiply_adds == 8**3


@pytest.mark.parametrize("mode", [None, "reduce-overhead", "max-autotune"])
def test_a_mode_and_a_scopes_precision(torch, device, compile_model, mode):
    """With graphs on a card, each set of surroundings is captured on its second call."""
    from portable_gemm.torch import ported

    fast = compile_model(lambda x, y: (x @ y).cumsum(-1), mode=mode)
    a, b = torch.eye(1, 8, device=device), torch.full((8, 8), 2049.0, device=device)
    for _ in range(2):
        assert [fast(a, b)[0, 0].item() for _ in range(3)] == [2049] * 3
        with ported(precision="tf32"):
            assert [fast(a, b)[0, 0].item() for _ in range(3)] == [2048] * 3


def test_graphs_are_compiled_for_their_surroundings(torch, monkeypatch):
    from portable_gemm.frameworks.torch import inductor
    from portable_gemm.torch import ported

    settings = []
    monkeypatch.setattr(inductor, "compile_graph", lambda x, _, y: settings.append(y) or x.forward)
    torch.compiler.reset()
    fast = torch.compile(lambda x: x @ x, backend="portable_gemm", mode="reduce-overhead")
    for precision in ("ieee", "tf32", "ieee"):
        with ported(precision=precision):
            fast(torch.ones(8, 8))
    assert settings == [{"triton.cudagraphs": True}] * 2


@pytest.mark.gpu
def test_reduce_overhead_replays_with_no_call_of_ours(torch, monkeypatch):
    import portable_gemm.torch  # noqa: F401
    from portable_gemm.frameworks.torch.graphs import operators

    model, tokens = language_model(torch).cuda(), torch.randint(11, (4, 2, 5), device="cuda")
    torch.compiler.reset()
    fast = torch.compile(model, backend="portable_gemm", mode="reduce-overhead")
    with pg.use("cuda"), torch.no_grad():
        for index, each in enumerate(tokens):
            if index == 3:
                monkeypatch.setattr(operators, "defined", None)
            torch.testing.assert_close(fast(each), model(each), atol=1e-4, rtol=1e-4)


def test_options_are_inductors(torch):
    import portable_gemm.torch  # noqa: F401

    def run(**settings):
        torch.compiler.reset()
        return torch.compile(lambda x: x @ x, backend="portable_gemm", **settings)(torch.ones(8, 8))

    seen = []
    assert run(options={"post_grad_custom_post_pass": seen.append})[0, 0] == 8 and seen
    with pytest.raises(RuntimeError, match="Did you mean 'max_autotune'"):
        run(options={"max_autotun": True})
    with pytest.raises(RuntimeError, match="mode must be one of default, "):
        run(mode="fastest")


WITHOUT_A_COMPILER = """
import os, torch, warnings
import portable_gemm.torch
torch._inductor.config.cpp.cxx = ("no-such-compiler",)
warnings.simplefilter("always", RuntimeWarning)
x = torch.ones(8, 8, requires_grad=True)
for function in (lambda x: (x @ x).sum(), lambda x: (x @ x).softmax(0).sum()):
    torch.compile(function, backend="portable_gemm", mode="reduce-overhead")(x).backward()
print(x.grad[0, 0].item())
"""


@pytest.mark.toolchain
@pytest.mark.slow
def test_with_no_compiler_for_inductor_it_warns_once():
    done = python(
        "-c", "import torch._inductor.config" + WITHOUT_A_COMPILER, PORTABLE_GEMM_BACKEND="emulator"
    )
    assert done.stdout == "16.0\n", done.stderr
    assert done.stderr.count("cannot use Inductor here: there is no C++ compiler") == 1


def test_where_inductor_fails_the_products_are_still_fused(torch, monkeypatch):
    from portable_gemm.frameworks.torch import compiled

    def fail(graph):
        raise RuntimeError("this card is too old")

    monkeypatch.setattr(compiled, "_warned", set())
    torch.compiler.reset()
    options, x = {"post_grad_custom_post_pass": fail}, torch.randn(8, 8)
    fast = torch.compile(lambda x: (x @ x).relu(), backend=compiled.backend, options=options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        got, epilogues = kernels_of(torch, lambda: fast(x))
    torch.testing.assert_close(got, (x @ x).relu())
    assert epilogues == ["relu"] and sum("too old" in str(x.message) for x in caught) == 1


def test_opcheck(torch, device):
    from portable_gemm.frameworks.torch.graphs.operators import PRODUCT
    from portable_gemm.frameworks.torch.inductor import IN_ORDER

    a, x, w = (torch.randn(*shape, device=device) for shape in ((8, 8), (2, 8, 5, 5), (8, 4, 3, 3)))
    window = '{"stride": [2, 1], "groups": 2, "channels_last": true}'
    torch.library.opcheck(PRODUCT, ("gemm", [a, a.T, a], [2.0, 1], "ttt--nn", "{}"))
    torch.library.opcheck(PRODUCT, ("conv2d", [x, w, a[0]], [1, 1], "tt-t-nn", window))
    torch.library.opcheck(IN_ORDER, (x, [0, 2, 3, 1], False))


@pytest.mark.parametrize("training", [False, True])
def test_miopens_batch_norm_is_folded(torch, training):
    from torch._subclasses import FakeTensorMode
    from torch.fx import Graph

    from portable_gemm.frameworks.torch.graphs.norms import fold_norms

    aten, graph = torch.ops.aten, Graph()
    with FakeTensorMode():
        image, channel = torch.empty(1, 4, 5, 5), torch.empty(4)

    def traced(node, value):
        node.meta["val"] = value
        return node

    x, w = (traced(graph.placeholder(name), image) for name in "xw")
    statistics = [traced(graph.placeholder(name), channel) for name in "abcd"]
    window = [1, 1], [0, 0], [1, 1], False, [0, 0], 1
    y = traced(graph.call_function(aten.convolution.default, (x, w, None, *window)), image)
    y = graph.call_function(aten.miopen_batch_norm.default, (y, *statistics, training, 0.1, 1e-5))
    graph.output(traced(graph.call_function(operator.getitem, (y, 0)), image))
    fold_norms(graph)
    assert ("miopen_batch_norm" in str(graph)) == training
