"""Recurrent layers run on our products inside a scope, and agree with PyTorch's own."""

import pytest

import portable_gemm as pg
from portable_gemm import porting

LAYERS = {
    "lstm": ("LSTM", {}),
    "projected": ("LSTM", {"proj_size": 3}),
    "gru": ("GRU", {}),
    "tanh": ("RNN", {}),
    "relu": ("RNN", {"nonlinearity": "relu"}),
}
DEEP = {"num_layers": 2, "bidirectional": True, "batch_first": True}


@pytest.fixture
def ported(torch):
    from portable_gemm.torch import ported

    return ported


@pytest.fixture(params=LAYERS)
def make(request, torch):
    name, own = LAYERS[request.param]
    return lambda **settings: getattr(torch.nn, name)(4, 8, **own, **settings)


def results(torch, layer, x, state=None, lengths=None):
    if lengths:
        x = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, layer.batch_first, False)
    output, final = layer(x, state)
    return [output.data if lengths else output, *(final if type(final) is tuple else [final])]


@pytest.mark.parametrize("lengths", [None, [2, 3, 1]], ids=["padded", "packed"])
@pytest.mark.parametrize("settings", [{"bias": False}, DEEP], ids=["bare", "deep"])
def test_results_gradients_and_coverage(torch, device, ported, make, settings, lengths):
    layer, x = make(**settings).to(device), torch.randn(3, 3, 4, device=device, requires_grad=True)
    parts = [torch.randn_like(each, requires_grad=True) for each in results(torch, layer, x)[1:]]
    state = tuple(parts) if parts[1:] else parts[0]

    def gradients(found):
        loss = sum(each.sin().sum() for each in found)
        return torch.autograd.grad(loss, [x, *parts, *layer.parameters()])

    wanted = results(torch, layer, x, state, lengths)
    with ported(strict=True) as coverage:
        got = results(torch, layer, x, state, lengths)
        forward, got_gradients = coverage.multiply_adds, gradients(got)
    torch.testing.assert_close(got, wanted, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(got_gradients, gradients(wanted), atol=1e-4, rtol=1e-4)
    matrices = sum(each.numel() for each in layer.parameters() if each.dim() == 2)
    assert forward == (6 if lengths else 9) * matrices and coverage.fraction == 1
    assert [each.stride() for each in got] == [each.stride() for each in wanted]


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_a_lenient_scope_and_afterwards(torch, device, ported, make, launches, mode):
    layer, x = make().to(device), torch.randn(3, 4, device=device)
    with getattr(torch, mode)():
        with ported() as coverage:
            got = layer(x)
        launches.clear()
        torch.testing.assert_close(got, layer(x), atol=1e-5, rtol=1e-4)
    assert coverage.fraction == 1 and not launches


def test_dropout_is_between_layers_and_only_in_training(torch, ported, make):
    layer, x = make(num_layers=3, dropout=0.5), torch.randn(3, 3, 4)

    def seeded():
        torch.manual_seed(1)
        return results(torch, layer.train(), x), results(torch, layer.eval(), x)

    with ported(strict=True):
        got = seeded()
    torch.testing.assert_close(got, seeded())
    assert not torch.allclose(got[0][0], got[1][0])


def test_autocast(torch, device, ported, make):
    layer, x = make().to(device), torch.randn(3, 3, 4, device=device)
    exact = results(torch, layer, x)
    with torch.autocast(device):
        with ported(strict=True) as coverage:
            got = results(torch, layer, x)
        if device == "cuda" or layer.mode != "LSTM":  # oneDNN's needs a processor with bf16.
            assert [each.dtype for each in got] == [y.dtype for y in results(torch, layer, x)]
    torch.testing.assert_close(got, exact, atol=0.03, rtol=0.03, check_dtype=False)
    assert coverage.fraction == 1 and not torch.equal(got[0].float(), exact[0])


@pytest.mark.parametrize("fault", ["width", "type", "no steps", "few weights", "layers"])
def test_wrong_arguments_get_pytorchs_errors(torch, ported, fault):
    weights = list(torch.nn.GRU(4, 8).parameters())
    x, state = torch.ones(3, 2, 4), torch.ones(1, 2, 8)
    given = {
        "width": (x[..., :3], state, weights),
        "type": (x.double(), state, weights),
        "no steps": (x[:0], state, weights),
        "few weights": (x, state, weights[:3]),
        "layers": (x, torch.ones(2, 2, 8), weights),
    }[fault] + (True, 1, 0.0, False, False, False)
    with pytest.raises(RuntimeError) as wanted:
        torch.gru(*given)
    with pytest.raises(RuntimeError) as got, ported(strict=True):
        torch.gru(*given)
    assert str(got.value) == str(wanted.value)


def test_a_layer_that_was_fused_beforehand_is_a_fallback(torch, ported):
    from torch.fx.experimental.proxy_tensor import make_fx

    layer, x = torch.nn.LSTM(4, 8), torch.randn(3, 2, 4)
    graph = make_fx(layer)(x)
    with ported() as coverage:
        torch.testing.assert_close(graph(x), layer(x))
    assert coverage.fraction == 0.5 and "recurrent" in coverage.fallbacks[0].reason
    with pytest.raises(pg.Error, match="recurrent"), ported(strict=True):
        graph(x)


def test_a_record_agrees_with_pytorchs(torch):
    layer, x = torch.nn.LSTM(4, 8), torch.randn(3, 2, 4)
    ours, native = porting.port(layer, (x,)), porting.port(layer, (x,), backend="native")
    assert ours.run.coverage == 1 and porting.compare(native, ours).passed
    assert porting.port(layer, (x,), backend="native", strict=True).products == ours.products
