"""A model's attention runs on our fused kernel, in `ported()` and in the compile backend."""

import warnings

import pytest

import portable_gemm as pg

slow = pytest.mark.slow
# The shapes of q, k and v, and the settings. A tuple among those is the shape of a mask.
FORMS = {
    "boolean": ((2, 4, 5, 8), (2, 4, 6, 8), (2, 4, 6, 8), {"boolean": (5, 6)}),
    "added": ((2, 4, 5, 8), (2, 4, 6, 8), (2, 4, 6, 3), {"added": (2, 1, 1, 6), "scale": 0.3}),
    "causal": ((2, 4, 5, 8), (2, 4, 5, 8), (2, 4, 5, 8), {"is_causal": True}),
    "more keys": ((2, 4, 5, 8), (2, 4, 9, 8), (2, 4, 9, 8), {"is_causal": True}),
    "more queries": ((2, 4, 9, 8), (2, 4, 5, 8), (2, 4, 5, 8), {"is_causal": True}),
    "grouped": ((2, 4, 5, 8), (2, 2, 6, 8), (2, 2, 6, 8), {"enable_gqa": True}),
    "two axes": ((5, 8), (6, 8), (6, 8), {}),
    "three axes": ((3, 5, 8), (3, 6, 8), (3, 6, 8), {"boolean": (3, 1, 6)}),
    "five axes": ((2, 3, 2, 5, 8), (2, 1, 2, 6, 8), (3, 2, 6, 8), {"added": (3, 1, 5, 6)}),
    "broadcast": ((1, 1, 5, 8), (2, 4, 6, 8), (2, 1, 6, 8), {}),
}


@pytest.fixture
def ported(torch):
    from portable_gemm.frameworks.torch.attention.running import warn_of_decomposing
    from portable_gemm.torch import ported

    warn_of_decomposing.cache_clear()
    return ported


@pytest.fixture
def sdpa(torch):
    return torch.nn.functional.scaled_dot_product_attention


def arguments(torch, device, form):
    if form == "grouped" and torch.__version__ < "2.5":
        pytest.skip("this PyTorch has no enable_gqa")
    *shapes, settings = FORMS[form]
    settings = dict(settings)
    if shape := settings.pop("boolean", None):
        settings["attn_mask"] = torch.rand(shape, device=device) < 0.7
        settings["attn_mask"][..., 0] = True
    if shape := settings.pop("added", None):
        settings["attn_mask"] = torch.randn(shape, device=device)
    return [torch.randn(x, device=device, requires_grad=True) for x in shapes], settings


def with_gradients(torch, result, tensors):
    return result, *torch.autograd.grad(result.sin().sum(), tensors)


def only_attention(launches):
    return all("struct Attention" in x.source or "realigns" in x.source for x in launches)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_and_its_gradients(torch, device, ported, sdpa, launches, form):
    tensors, settings = arguments(torch, device, form)
    wanted = with_gradients(torch, sdpa(*tensors, **settings), tensors)
    with ported() as coverage:
        got = with_gradients(torch, sdpa(*tensors, **settings), tensors)
        with torch.inference_mode():
            assert torch.equal(sdpa(*tensors, **settings), got[0])
    torch.testing.assert_close(got, wanted, atol=2e-5, rtol=1e-4)
    assert coverage.fraction == 1 and only_attention(launches)


@pytest.mark.parametrize("strict", [False, True])
def test_wrong_arguments_get_pytorchs_errors(torch, ported, sdpa, strict):
    q, k = torch.randn(2, 4, 5, 8), torch.randn(2, 4, 6, 8)
    for message, *given in (
        ("same dtype", q, k.double(), k),
        ("attn_mask", q, q, q, torch.ones(5, 5).long()),
        ("size", q, k[:, :2], k[:, :2]),
        ("size", q, k[..., :4], k),
        ("size", q, k, k, torch.ones(5, 5)),
    ):
        with pytest.raises(RuntimeError, match=message), ported(strict):
            sdpa(*given)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("cause", ["dropout", "float64", "wider than 256", "needs a gradient"])
def test_what_it_cannot_serve_is_explained_once(torch, device, ported, sdpa, cause, strict):
    x = torch.randn(1, 2, 16, 264 if "256" in cause else 8, device=device)
    x = x.double() if cause == "float64" else x
    mask = x.new_zeros(16, 16).requires_grad_() if "gradient" in cause else None
    given = x, x, x, mask, 0.5 * (cause == "dropout")
    with warnings.catch_warnings(record=True) as heard, ported(strict) as coverage:
        warnings.simplefilter("always")
        got = [sdpa(*given) for _ in range(2)]
    if cause == "dropout":
        assert not torch.equal(*got)
    else:
        torch.testing.assert_close(got[0], sdpa(*given), atol=1e-4, rtol=1e-4)
    # A GPU's fused operator takes a mask that needs a gradient, and its forward pass is then ours.
    assert len(heard) == 1 or (mask is not None and device == "cuda" and not heard)
    assert all(cause in str(x.message) for x in heard)
    assert all(cause in x.reason and not strict for x in coverage.fallbacks)
    counted = coverage.multiply_adds + sum(x.multiply_adds for x in coverage.fallbacks)
    assert counted == 2 * 2 * x.numel() * 16


def test_without_a_compiler_pytorch_serves(torch, ported, sdpa, monkeypatch):
    """As on a machine whose cache was warmed from a record that has no attention."""
    from portable_gemm.errors import NoCompilerError
    from portable_gemm.runtime.emulator import EmulatorRuntime

    def missing(*_):
        raise NoCompilerError("there is no compiler")

    monkeypatch.setattr(EmulatorRuntime, "function", missing)
    x = torch.randn(1, 3, 7, 24)
    with pytest.warns(RuntimeWarning, match="there is no compiler"), ported() as coverage:
        got = sdpa(x, x, x)
    assert torch.equal(got, sdpa(x, x, x)) and coverage.fraction == 0


@pytest.mark.filterwarnings("ignore")
def test_what_the_formula_alone_can_do_still_works(torch, ported, sdpa):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    x, mask = torch.randn(2, 2, 5, 8, requires_grad=True), torch.rand(5, 5) < 0.7
    mask[:, 0] = True

    def attend(x):
        return sdpa(x, x, x, mask)

    def results():
        (slope,) = torch.autograd.grad(attend(x).square().sum(), x, create_graph=True)
        second = torch.autograd.grad(slope.square().sum(), x)
        return slope, second, torch.func.jvp(attend, (x,), (x,)), torch.vmap(attend)(x)

    with sdpa_kernel(SDPBackend.MATH):
        wanted = results()
    with ported(strict=True):
        torch.testing.assert_close(results(), wanted, atol=1e-3, rtol=1e-4)


def test_autocast(torch, device, ported, sdpa):
    x = torch.randn(1, 2, 5, 8, device=device)
    with torch.autocast(device, torch.float16), ported() as coverage:
        got = sdpa(x, x, x)
    torch.testing.assert_close(got, sdpa(x, x, x).half(), atol=4e-3, rtol=4e-3)
    assert coverage.fraction == 1


def test_multihead_attention(torch, device, ported, launches):
    layer = torch.nn.MultiheadAttention(16, 2, batch_first=True).to(device).eval()
    x, padding = torch.randn(2, 5, 16, device=device), torch.eye(2, 5, device=device).bool()
    for weights in (False, True):  # It returns those by default, and then has to hold them.
        launches.clear()
        with torch.no_grad(), ported(strict=True) as coverage:
            got = layer(x, x, x, padding, need_weights=weights)
        torch.testing.assert_close(got, layer(x, x, x, padding, need_weights=weights))
        is_fused = any("struct Attention" in each.source for each in launches)
        assert coverage.fraction == 1 and (device == "cuda" or is_fused != weights)


@pytest.mark.parametrize(
    "form", [pytest.param(x, marks=[slow] * (x != "more keys")) for x in FORMS if x != "two axes"]
)
def test_the_compile_backend(torch, device, ported, sdpa, launches, form):
    tensors, settings = arguments(torch, device, form)
    torch.compiler.reset()
    fast = torch.compile(lambda *x: sdpa(*x, **settings), backend="portable_gemm", fullgraph=True)
    got = with_gradients(torch, fast(*tensors), tensors)
    assert (launches and only_attention(launches)) or device == "cuda"
    wanted = with_gradients(torch, sdpa(*tensors, **settings), tensors)
    torch.testing.assert_close(got, wanted, atol=2e-5, rtol=1e-4)
    launches.clear()
    with pg.use(target="sm75"), ported() as coverage:
        fast(*tensors)
    assert coverage.fraction == 1 and all(x.target.name == "sm75" for x in launches)


@slow
@pytest.mark.parametrize("mask", [None, "src_mask", "src_key_padding_mask"])
def test_a_compiled_encoder_layer(torch, device, ported, launches, mask):
    """In eval mode, Dynamo records one operator for all of it."""
    own = {"norm_first": True, "activation": "gelu"} if mask == "src_mask" else {}
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, **own).to(device).eval()
    x = torch.randn(2, 5, 16, device=device)
    hidden = torch.eye(5 if mask == "src_mask" else 2, 5, device=device).bool()
    given = {mask: hidden} if mask else {}
    torch.compiler.reset()
    with torch.no_grad():
        got = torch.compile(layer, backend="portable_gemm")(x, **given)
    # With gradients it leaves its fused path, whose GELU on a GPU is only the tanh form.
    torch.testing.assert_close(got, layer(x, **given), atol=1e-4, rtol=1e-4)
    assert any("struct Attention" in each.source for each in launches) or device == "cuda"


def test_another_backends_graph_holds_nothing_of_ours(torch, ported, sdpa, launches):
    x = torch.randn(1, 2, 5, 8)
    torch.compiler.reset()
    fast = torch.compile(lambda x: sdpa(x, x, x), backend="aot_eager", fullgraph=True)
    with ported(strict=True) as coverage:
        got = fast(x)
    assert coverage.fraction == 1 and launches and only_attention(launches)
    launches.clear()
    torch.testing.assert_close(fast(x), got)
    assert not launches
