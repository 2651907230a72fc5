"""What the compile backend fuses, with Inductor and without, against eager PyTorch."""

import math

import pytest
from fused import kernels_of

import portable_gemm as pg

pytestmark = pytest.mark.filterwarnings("error:portable_gemm cannot use Inductor")


@pytest.fixture
def compiled(torch, compile_model):
    """Compiles a model, checks it against eager PyTorch, and gives the epilogues that it ran."""

    def run(model, *inputs, tolerance=1e-4, **settings):
        fast = compile_model(model, **settings)
        with torch.no_grad():
            wanted = model(*inputs)
            got, epilogues = kernels_of(torch, lambda: fast(*inputs))
        torch.testing.assert_close(got, wanted, atol=tolerance, rtol=tolerance, check_stride=True)
        return epilogues

    return run


def norm(torch, kind, channels, **settings):
    layer = kind(channels, **settings).eval()
    for tensor in (*layer.parameters(), layer.running_mean, layer.running_var):
        torch.nn.init.uniform_(tensor, 0.5, 2)
    return layer


def test_a_residual_block_is_one_kernel_for_each_convolution(torch, device, compiled):
    nn = torch.nn
    body = nn.Sequential(
        *(nn.Conv2d(8, 16, 1), norm(torch, nn.BatchNorm2d, 16), nn.ReLU6(inplace=True)),
        nn.Conv2d(16, 16, 3, padding=1, groups=16, bias=False),
        *(norm(torch, nn.BatchNorm2d, 16, affine=False), nn.SiLU()),
        *(nn.Conv2d(16, 8, 3, padding=1, bias=False), norm(torch, nn.BatchNorm2d, 8, eps=0.1)),
    ).to(device)

    def block(x):
        y = torch.relu(body(x) + x)
        return y, nn.functional.max_pool2d(y, 2).view(2, -1)

    first, *rest = compiled(block, torch.randn(2, 8, 6, 6, device=device))
    assert first in ("multiply add relu6", "multiply add maximum minimum")
    assert rest == ["multiply add silu", "multiply add add relu"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_transformers_mlp(torch, device, compiled, dynamic):
    up, down = torch.nn.Linear(16, 32).to(device), torch.nn.Linear(32, 16).to(device)

    def mlp(x):
        h = up(x)
        inner = 0.7978845608 * (h + 0.044715 * torch.pow(h, 3.0))
        h = 0.5 * h * (1.0 + torch.tanh(inner))
        return x + torch.nn.functional.dropout(down(h), training=False)

    x = torch.randn(2, 5, 16, device=device)
    assert compiled(mlp, x, dynamic=dynamic) == ["gelu_tanh", "add"]


@pytest.mark.parametrize("form", ["two layers", "one layer", "glu", "autocast"])
def test_a_gated_pair_is_one_kernel(torch, device, compiled, form):
    functional, dtype = torch.nn.functional, torch.float32 if form == "autocast" else torch.float16
    gate, up, both = (torch.nn.Linear(16, n, device=device, dtype=dtype) for n in (24, 24, 48))

    def gated(x):
        if form == "glu":
            return functional.glu(both(x))
        with torch.autocast(device, torch.float16, enabled=form == "autocast"):
            first, second = both(x).chunk(2, -1) if form == "one layer" else (gate(x), up(x))
            return functional.gelu(first) * second

    (epilogue,) = compiled(gated, torch.randn(2, 5, 16, device=device, dtype=dtype), tolerance=4e-3)
    assert epilogue.endswith("multiply") and (form == "glu" or epilogue == "gelu multiply")


@pytest.mark.parametrize("dynamic", [False, True])
def test_small_products_of_one_input_share_a_kernel(torch, device, compiled, dynamic):
    query, key, value = (torch.nn.Linear(16, n, device=device) for n in (32, 8, 8))
    x = torch.randn(2, 5, 16, device=device)
    epilogues = compiled(lambda x: query(x).sum() + key(x).relu() @ value(x).mT, x, dynamic=dynamic)
    assert len(epilogues) == (4 if dynamic else 3)  # A size that may grow is not known to be small.


def scores_of(q, k):
    return (q.float().transpose(1, 2) * 0.5) @ (k.float().permute(0, 2, 3, 1) * -3)


WIDENED = {
    "scores": (scores_of, True),
    "router": (lambda q, k: (q.float() @ k[0, 0].float().t()).sigmoid(), True),
    "addend": (lambda q, k: q[0, 0, 0, 0].float().addmm(q[0, 0].float(), k[0, 1].float().T), True),
    "one side": (lambda q, k: q.float() @ k.float().exp().mT, False),
    "two types": (lambda q, k: q.float() @ k.bfloat16().sign().float().mT, False),
    "no scale": (lambda q, k: (q.float() * 0) @ (k / 0).float().mT, False),
}


@pytest.mark.parametrize("dynamic", [False, True])
def test_operands_that_were_widened_are_read_as_they_are(
    torch, device, compile_model, monkeypatch, dynamic
):
    from portable_gemm.frameworks.torch.graphs import operators

    def model(inputs):
        return [each(*x) for (each, _), x in zip(WIDENED.values(), inputs, strict=True)]

    seen, values_of = [], operators.values_of
    monkeypatch.setattr(operators, "values_of", lambda *x: seen.append(x[0][0]) or values_of(*x))
    inputs = [[torch.randn(3, 5, 2, 8, device=device).half() for _ in "qk"] for _ in WIDENED]
    got = compile_model(model, dynamic=dynamic)(inputs)
    torch.testing.assert_close(got, model(inputs), atol=1e-4, rtol=1e-5, equal_nan=True)
    narrow = {a.data_ptr() for a in seen if a.dtype == torch.float16}
    assert [q.data_ptr() in narrow for q, _ in inputs] == [x for _, x in WIDENED.values()]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("target, dtype", [("gfx90a", "float16"), ("sm75", "bfloat16")])
def test_widened_operands_lose_nothing_on_any_card(torch, compile_model, target, dtype):
    """One card flushes f16's subnormals, and the other would warn that bf16 is slow."""
    x = torch.full((32, 32), 2.0**-20, dtype=getattr(torch, dtype))
    with pg.use(target=target):
        got = compile_model(lambda x: x.float() @ x.float())(x)
    assert (got == 32 * 2.0**-40).all()


def test_inductors_softmax_keeps_its_mask(torch, device, compiled, request):
    x, mask = torch.randn(2, 2, 8, 8, device=device)
    epilogues = compiled(lambda x, mask: (x @ x / 4 + mask).softmax(-1), x, mask)
    assert epilogues == [
        "" if request.node.callspec.params["compile_model"] == "inductor" else "divide add"
    ]


def test_convnexts_block(torch, device, compiled):
    nn = torch.nn
    layers = nn.LayerNorm(8), nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8)
    mix, mlp = nn.Conv2d(8, 8, 3, padding=1, groups=8).to(device), nn.Sequential(*layers).to(device)
    scale = torch.randn(8, device=device)

    def block(x):
        return x + (scale * mlp(mix(x).permute(0, 2, 3, 1))).permute(0, 3, 1, 2)

    assert compiled(block, torch.randn(2, 8, 4, 6, device=device))[1:] == ["gelu", "multiply add"]


def test_a_linear_layer_and_a_1d_convolution_take_their_norms(torch, device, compiled):
    nn = torch.nn
    model = nn.Sequential(
        *(nn.Conv1d(3, 6, 3, padding=1), norm(torch, nn.BatchNorm1d, 6), nn.GELU(), nn.Flatten()),
        *(nn.Linear(30, 8), norm(torch, nn.BatchNorm1d, 8), nn.ReLU()),
    )
    epilogues = compiled(model.to(device), torch.randn(4, 3, 5, device=device))
    assert epilogues == ["multiply add gelu", "multiply add relu"]


def convolved(torch, y, x):
    return torch.conv2d(y.view(2, 2, 4, 4), x.view(4, 2, 2, 4)[..., :2])


AWKWARD = [
    lambda torch, y, x: (y.relu(), y),
    lambda torch, y, x: (y + y, y.view(2, 4, 8), y.clone()),
    lambda torch, y, x: torch.sub(1 - y, x, alpha=2) / 3,
    lambda torch, y, x: y + x[None].expand(3, 8, 8),
    lambda torch, y, x: (x.T + y).relu().T.view(-1),
    lambda torch, y, x: y + y.T,
    lambda torch, y, x: (y.T + x[:, :1]) * x[0],
    lambda torch, y, x: y.view(4, 16) + x.view(4, 16)[0],
    lambda torch, y, x: (y + x[:, :1]).view(2, 4, 8) * x[:2, None] + x[:4],
    lambda torch, y, x: (y.view(2, 4, 8) * x[:4]).view(8, 8) + x,
    lambda torch, y, x: (y.view(2, 4, 8).permute(2, 0, 1) + x[0, :4]).contiguous(),
    lambda torch, y, x: y + x.double(),
    lambda torch, y, x: y + x.long(),
    lambda torch, y, x: y - y.mean(-1, keepdim=True),
    lambda torch, y, x: y.sum() * (y + 1).relu(),
    lambda torch, y, x: (y * (gate := y.sigmoid()), gate),
    lambda torch, y, x: y * (1.702 * y).sigmoid(),
    lambda torch, y, x: y.erf() + 1,
    lambda torch, y, x: (y > 0).float() + (y > 1).float(),
    lambda torch, y, x: ((y > 0) + (y > 1), y < x),
    lambda torch, y, x: torch.where(x > 0, y, -y.abs().sqrt()).masked_fill(y > 2, -math.inf),
    lambda torch, y, x: torch.div(y, 0.7, rounding_mode="floor") + y.abs() ** 0.3,
    lambda torch, y, x: torch.nn.functional.hardswish(y).clamp(-x.abs(), x[0, 0] + 9),
    lambda torch, y, x: y.round(decimals=1),
    lambda torch, y, x: torch.nn.functional.leaky_relu(y, 0.2).clamp(max=5),
    lambda torch, y, x: torch.addmm(x[0], y, x, beta=2, alpha=3) + x[0] + x,
    lambda torch, y, x: y * (x @ y).tanh(),
    lambda torch, y, x: y * (x @ x.T) + x @ x.flip(0),
    lambda torch, y, x: y.chunk(2, -1),
    lambda torch, y, x: y[:, :4] * y[:, 2:6] + y[:, ::2],
    lambda torch, y, x: (
        (y.view(4, 2, 8) @ x.view(4, 8, 2)).view(2, 2, 2, 2) * x[:2, None, None, :2]
    ),
    lambda torch, y, x: convolved(torch, y, x) + x[0, :3],
    lambda torch, y, x: convolved(torch, y, x).permute(0, 2, 3, 1) * x[0, :4] + x[:3, :3, None],
    lambda torch, y, x: convolved(torch, y, x).relu().as_strided((3,), (2,)),
]


@pytest.mark.parametrize("part", [0, *(pytest.param(x, marks=pytest.mark.slow) for x in (1, 2))])
def test_awkward_work_after_a_product(torch, compiled, part):
    def model(inputs):
        return [after(torch, x @ x, x) for after, x in zip(AWKWARD[part::3], inputs, strict=True)]

    torch.manual_seed(part)
    compiled(model, [torch.randn(8, 8) for _ in AWKWARD[part::3]])


def test_results_are_apart_and_changes_in_place_keep_their_order(torch, compile_model):
    def model(x, state):
        y = x @ x + state
        state.mul_(2)
        return y, y.clone(), (y @ x) * state

    x, state = torch.randn(8, 8), torch.randn(8, 8)
    wanted, got = (f(x, state.clone()) for f in (model, compile_model(model)))
    torch.testing.assert_close(got, wanted, atol=1e-4, rtol=1e-4)
    assert got[0].data_ptr() != got[1].data_ptr()


def test_a_copy_that_is_changed_in_place_is_a_copy(torch, compiled):
    def model(x, w, index):
        y = torch.nn.functional.conv2d(x, w)
        changed = y.clone()
        changed[index] = 100.0
        return changed - y, x.as_strided((2,), (1,)) + 1

    compiled(model, torch.randn(2, 8, 4, 4), torch.randn(8, 8, 4, 4), torch.tensor([0]))


@pytest.mark.filterwarnings("ignore:.*complex operators")
def test_views_that_depend_on_memory(torch, compiled):
    def model(x, w, image, weight):
        first, second = (x @ w).chunk(2, -1)
        pairs = torch.nn.functional.conv2d(image, weight).view(2, 8, 4, 2, 2)
        seen = second.unsqueeze(0).as_strided((2, 2), (8, 1)) + first[:2, :2]
        return seen, torch.view_as_real(torch.view_as_complex(pairs) * 1j)

    shapes = (4, 8), (8, 8), (2, 8, 4, 4), (8, 8, 1, 1)
    if torch.__version__ >= "2.6":  # PyTorch 2.4's Inductor gets it wrong by itself.
        compiled(model, *map(torch.randn, shapes))
    torch.compiler.reset()  # Without as_strided, Inductor may lay values out as it likes.
    compiled(lambda *x: model(*x)[1] * 2, *map(torch.randn, shapes))


@pytest.mark.parametrize("compile_model", ["eager"], indirect=True)
def test_random_draws_keep_their_order(torch, compile_model):
    def model(x, w, v):
        return torch.nn.functional.dropout(x @ w), torch.rand(4, 8), x @ v

    inputs, results = torch.randn(3, 8, 8).unbind(), []
    for each in (model, compile_model(model)):
        torch.manual_seed(0)
        results.append(each(*inputs))
    torch.testing.assert_close(*results)


def test_a_batch_whose_size_depends_on_data(torch, compiled):
    def model(x, w, kept):
        rows = x[kept]
        return (rows @ w).relu().sum(0), (rows @ rows.mT).sum(0)

    if torch.__version__ < "2.6":
        pytest.skip("this version's own compiler cannot")
    compiled(model, torch.randn(4, 2, 8), torch.randn(8, 8), torch.tensor([1, 0, 1, 1]).bool())


def test_a_graph_that_was_compiled_before_comes_from_inductors_cache(torch, tmp_path, monkeypatch):
    import portable_gemm.torch  # noqa: F401

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    # Inductor puts a new counter in the place of its own, the first time that it compiles.
    x, counters = torch.randn(8, 8), torch._dynamo.utils.counters
    before = counters["inductor"]["fxgraph_cache_hit"]
    for _ in range(2):
        torch.compiler.reset()
        got = torch.compile(lambda x: (x @ x).relu(), backend="portable_gemm")(x)
        torch.testing.assert_close(got, (x @ x).relu())
    assert counters["inductor"]["fxgraph_cache_hit"] - before == (torch.__version__ >= "2.6")


def test_the_strides_of_a_single_pixel_are_restored(torch, compiled):
    first, second = torch.nn.Conv2d(1, 8, 7), torch.nn.PixelShuffle(2)
    compiled(lambda x: second(first(x).relu()).view(2, -1), torch.randn(2, 1, 7, 7))
