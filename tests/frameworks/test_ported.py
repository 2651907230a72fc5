import threading

import pytest
from support import python

import portable_gemm as pg


@pytest.fixture
def ported(torch):
    from portable_gemm.torch import ported

    return ported


def small_model(torch):
    nn = torch.nn
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8), nn.Flatten(2)),
        *(nn.Conv1d(8, 4, 2, padding="same"), nn.Linear(16, 16)),
        nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True),
    )


def flops(torch, work):
    """PyTorch's own count. It knows no fused attention on the CPU, so that is decomposed."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        work()
    return counter.get_total_flops()


@pytest.mark.parametrize("mode", ["enable_grad", "no_grad", "inference_mode"])
@pytest.mark.parametrize("strict", [False, True])
def test_results_and_coverage(torch, device, ported, mode, strict):
    model, x = small_model(torch).to(device).eval(), torch.randn(2, 3, 6, 6, device=device)
    wanted, total = model(x), flops(torch, lambda: model(x)) // 2
    with getattr(torch, mode)(), ported(strict=strict) as coverage:
        got = model(x)
    torch.testing.assert_close(got, wanted, atol=1e-4, rtol=1e-4)
    assert (coverage.multiply_adds, coverage.fallbacks) == (total, [])


@pytest.mark.parametrize("checkpointed", [False, True])
@pytest.mark.parametrize("strict", [False, True])
def test_gradients(torch, device, ported, checkpointed, strict):
    from torch.utils.checkpoint import checkpoint

    model, x = small_model(torch).to(device), torch.randn(2, 3, 6, 6, device=device)

    def gradients():
        y = checkpoint(model, x, use_reentrant=False) if checkpointed else model(x)
        return torch.autograd.grad(y[..., 0].square().sum(), list(model.parameters()))

    wanted = gradients()
    with ported(strict=strict) as coverage:
        torch.testing.assert_close(gradients(), wanted, atol=2e-4, rtol=1e-3)
    assert coverage.fraction == 1


def test_a_backward_pass_is_counted_as_pytorch_counts_it(torch, device, ported):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ConvTranspose2d(4, 2, 2), nn.Linear(5, 7))
    model, x = model.to(device), torch.randn(2, 3, 6, 6, device=device)
    with ported() as coverage:
        model(x).sum().backward()
    assert 2 * coverage.multiply_adds == flops(torch, lambda: model(x).sum().backward())
    assert coverage.fraction == 1


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_u_net_trains_as_it_does_on_stock(torch, device, ported, channels_last):
    from small_models import u_net

    layout = torch.channels_last if channels_last else torch.contiguous_format
    x = torch.randn(2, 3, 12, 10, device=device).contiguous(memory_format=layout)

    def losses():
        torch.manual_seed(0)
        model = u_net().to(device, memory_format=layout)
        optimiser = torch.optim.SGD(model.parameters(), 0.1, 0.9)
        for _ in range(10):
            optimiser.zero_grad()
            (loss := torch.nn.functional.cross_entropy(model(x), (x[:, 0] > 0).long())).backward()
            optimiser.step()
            yield loss.item()

    wanted = list(losses())
    with ported(strict=True) as coverage:
        assert list(losses()) == pytest.approx(wanted, rel=1e-3)
    assert coverage.fraction == 1 and wanted[-1] < wanted[0] / 2


def test_autocast_and_precision(torch, device, ported):
    a, b = torch.eye(8, device=device), torch.full((8, 8), 2049.0, device=device)
    with ported() as coverage:
        assert (a @ b)[0, 0] == 2049
        with torch.autocast(device, torch.bfloat16):
            assert (a @ b).dtype == torch.bfloat16
        with ported(precision="tf32"):
            assert (a @ b)[0, 0] == 2048
    assert coverage.multiply_adds == 3 * 8**3


def test_a_fallback(torch, device, ported):
    given = [torch.randn(shape, device=device) for shape in ((5, 2, 3), (2, 3, 4), (4,))]
    with ported() as coverage:
        got = torch.conv_tbc(*given)
    torch.testing.assert_close(got, torch.conv_tbc(*given))
    (fallback,) = coverage.fallbacks
    assert "layout" in fallback.reason and coverage.fraction == 0
    with pytest.raises(pg.Error, match="layout"), ported(strict=True):
        torch.conv_tbc(*given)


def test_all_is_restored_after_an_exception(torch, ported, launches):
    a = torch.ones(4, 4)
    with pytest.raises(RuntimeError, match="cannot be multiplied"), ported(strict=True) as coverage:
        a @ a[:3]
    a @ a
    assert (launches, coverage.fraction) == ([], None)
    assert torch.backends.mha.get_fastpath_enabled() and torch.backends.cuda.flash_sdp_enabled()


def test_it_keeps_its_target_in_every_thread(torch, launches):
    from portable_gemm.torch import disable, enable

    a = torch.ones(4, 4)
    with pg.use(target="sm75"):
        coverage = enable()
    try:
        thread = threading.Thread(target=lambda: torch.einsum("ij,jk", a, a))
        thread.start(), thread.join()
        a.clone().addmm_(a, a)
    finally:
        disable()
    a @ a
    assert [each.target.name for each in launches] == ["sm75"] * 2 and coverage.fraction == 1


def test_other_kinds_of_tensor_are_left_alone(torch, ported, launches):
    a = torch.eye(4)
    with ported(strict=True):
        assert torch.equal(a.to_sparse() @ a, a)
        assert (a.to("meta") @ a.to("meta")).is_meta
    assert not launches


def test_forward_mode(torch, ported):
    a = torch.randn(4, 4)
    with ported(strict=True):
        _, tangent = torch.func.jvp(lambda x: x @ x, (a,), (a,))
    torch.testing.assert_close(tangent, 2 * a @ a)


@pytest.mark.filterwarnings("ignore")
def test_quantised_layers_are_fallbacks(torch, ported):
    quantised = torch.ao.nn.quantized
    x = torch.quantize_per_tensor(torch.ones(1, 2, 3, 3), 1, 0, torch.quint8)
    with ported() as coverage:
        quantised.Conv2d(2, 4, 3)(x), quantised.dynamic.Linear(8, 2)(torch.ones(3, 8))
    assert [each.multiply_adds for each in coverage.fallbacks] == [4 * 18, 3 * 8 * 2]


def test_integers(torch, ported, launches):
    a = torch.randint(-128, 128, (24, 16), dtype=torch.int8)
    wanted = a.int() @ a.T.int(), a @ a.T, a.long() @ a.T.long()
    with ported(strict=True):
        torch.testing.assert_close((torch._int_mm(a, a.T), a @ a.T, a.long() @ a.T.long()), wanted)
    assert len(launches) == 3


@pytest.mark.toolchain
@pytest.mark.slow
@pytest.mark.parametrize("way", ["ddp", "dtensor"])
def test_two_processes(tmp_path, way, request):
    done = python(request.path.with_name("distributed.py"), way, tmp_path / "store")
    assert done.stdout.count("agrees") == 2, done.stderr


@pytest.mark.toolchain
@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64"])
def test_pytorchs_own_samples(request, dtype):
    done = python(request.path.with_name("opinfo_samples.py"), dtype)
    assert done.returncode == 0 and "einsum" in done.stdout, done.stderr
