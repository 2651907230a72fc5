"""A graph that holds a fused attention operator runs on our kernel in a scope."""

import math

import pytest

import portable_gemm as pg

FORMS = ["plain", "causal", "scaled", "masked", "grouped"]


@pytest.fixture
def ported(torch):
    from portable_gemm.torch import ported

    return ported


def arguments(torch, device, form, dtype, keys=16):
    """With the heads inside the positions, as a model has them."""
    if form == "grouped" and torch.__version__ < "2.9":
        pytest.skip("PyTorch's fused kernels take no grouped heads")
    heads = 2 if form == "grouped" else 4
    shapes = (2, 5, 4, 8), (2, keys, heads, 8), (2, keys, heads, 8)
    tensors = [torch.randn(x, device=device, dtype=dtype).transpose(1, 2) for x in shapes]
    mask = torch.randn(2, 1, 5, keys, device=device, dtype=dtype)
    mask[0, 0, 1], mask[1, 0, :, 2] = -math.inf, -math.inf
    if torch.__version__ < "2.5":  # Its own gives NaN for a query that sees no key.
        mask[0, 0, 1, 0] = 0
    settings = {
        "causal": {"is_causal": True},
        "scaled": {"scale": 0.7},
        "masked": {"attn_mask": mask},
        "grouped": {"enable_gqa": True},
    }
    return [x.requires_grad_() for x in tensors], settings.get(form, {})


def check_compiled(torch, ported, tensors, settings, backend, tolerance):
    def attend(*given):
        return torch.nn.functional.scaled_dot_product_attention(*given, **settings).sin()

    def with_gradients(output):
        return output, *torch.autograd.grad(output.sum(), tensors)

    torch.compiler.reset()
    compiled = torch.compile(attend, backend=backend, fullgraph=True)
    wanted = with_gradients(compiled(*tensors))
    theirs = compiled(*tensors)
    with ported() as coverage:
        ours = compiled(*tensors)
        found = [with_gradients(compiled(*tensors)), with_gradients(theirs)]
    for got in (*found, with_gradients(ours)):  # Either side may have either pass.
        torch.testing.assert_close(got, wanted, atol=tolerance, rtol=tolerance)
    assert coverage.multiply_adds == 2 * (2 + 5) * tensors[0].numel() * tensors[1].shape[2]
    assert not coverage.fallbacks


@pytest.mark.parametrize("form", FORMS)
def test_on_the_cpu(torch, ported, form):
    check_compiled(torch, ported, *arguments(torch, "cpu", form, torch.float32), "aot_eager", 1e-5)


@pytest.mark.slow
def test_under_inductor(torch, device, ported):
    given = arguments(torch, device, "causal", torch.float32)
    check_compiled(torch, ported, *given, "inductor", 1e-4)


@pytest.mark.filterwarnings("ignore:An attention runs as separate products")
def test_what_our_kernel_does_not_take(torch, ported):
    attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    given = arguments(torch, "cpu", "plain", torch.float64)[0]
    with pytest.warns(RuntimeWarning, match="float64"), ported() as coverage:
        wanted = attend(*given, is_causal=True)
    assert coverage.fraction == 0
    with ported(strict=True) as coverage:
        result, log_sums = attend(*given, is_causal=True)
    torch.testing.assert_close(result, wanted[0])
    # PyTorch 2.4 promises a compiler these in f32, and we keep its promise.
    torch.testing.assert_close(log_sums, wanted[1].to(log_sums.dtype))
    assert coverage.fraction == 1


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize(
    "kernel, form",
    [
        *(("FLASH", x) for x in FORMS if x != "masked"),
        *(("EFFICIENT", x) for x in FORMS if x != "grouped"),
        *(("CUDNN", x) for x in FORMS),
    ],
)
def test_on_the_card(torch, ported, kernel, form, backend):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    keys = 5 if (kernel, form) == ("FLASH", "causal") else 16  # It is offered no other.
    tensors, settings = arguments(torch, "cuda", form, torch.float16, keys)
    with pg.use("cuda"), sdpa_kernel(getattr(SDPBackend, f"{kernel}_ATTENTION")):
        check_compiled(torch, ported, tensors, settings, backend, 1e-2)


@pytest.mark.parametrize("kernel", ["flash", "efficient", "cudnn"])
def test_a_gpus_operator_keeps_its_promises(torch, device, ported, kernel):
    from torch._subclasses.fake_tensor import FakeTensorMode

    if kernel == "cudnn" and torch.__version__ < "2.5":
        pytest.skip("it has no fake rule, so no graph holds it")
    operator = getattr(torch.ops.aten, f"_scaled_dot_product_{kernel}_attention").default
    given = [x.detach() for x in arguments(torch, device, "plain", torch.float16)[0]]
    rest = (None, True) * any(x.name == "attn_bias" for x in operator._schema.arguments)
    with FakeTensorMode() as mode:
        promised = operator(*map(mode.from_tensor, given), *rest, is_causal=True)
    with ported(strict=True):
        got = operator(*given, *rest, is_causal=True)

    def layout(x):
        return (x.shape, x.stride(), x.dtype, x.device) if torch.is_tensor(x) else x

    assert not any(x.is_meta for x in got if torch.is_tensor(x))
    assert list(map(layout, got)) == list(map(layout, promised))
    query, key, value = (x.double() for x in given)
    is_seen = torch.ones(5, 16, device=device).tril(11 * (kernel == "flash"))
    weights = (query @ key.mT / 8**0.5).exp() * is_seen
    wanted = weights @ value / weights.sum(3, keepdim=True), weights.sum(3).log()
    found = got[0], got[1].flatten(2)[..., :5]
    torch.testing.assert_close(found, wanted, atol=2e-3, rtol=2e-3, check_dtype=False)
    assert got[1].flatten(2)[..., 5:].isinf().all()


@pytest.mark.gpu
def test_flash_attentions_last_query_meets_the_last_key(torch, ported):
    attend = torch.ops.aten._scaled_dot_product_flash_attention
    given = arguments(torch, "cuda", "plain", torch.float16)[0]
    with pg.use("cuda"), ported(strict=True):
        got = attend(*given, is_causal=True)
    torch.testing.assert_close(got[:2], attend(*given, is_causal=True)[:2], atol=5e-3, rtol=5e-3)


def test_autocast_does_not_reach_the_products(torch, ported):
    attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    given = arguments(torch, "cpu", "plain", torch.float32)[0]
    with torch.inference_mode(), torch.autocast("cpu"), ported(strict=True):
        got = attend(*given)
    torch.testing.assert_close(got, attend(*given))


def test_under_a_dispatch_mode(torch, ported):
    from torch.utils.flop_counter import FlopCounterMode

    attend, x = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu, torch.randn(1, 3, 7, 8)
    with ported(strict=True) as coverage, FlopCounterMode(display=False):
        got = attend(x, x, x)
    torch.testing.assert_close(got, attend(x, x, x))
    assert coverage.fraction == 1


def test_wrong_arguments_get_pytorchs_errors(torch, ported):
    x = torch.ones(1, 2, 4, 8)
    with pytest.raises(RuntimeError, match="same head size"), ported(strict=True):
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(x, x[..., :4], x)


def test_dropout_is_refused_with_advice(torch, device, ported):
    x = torch.ones(1, 2, 16, 8, device=device, dtype=torch.float16)
    operator = torch.ops.aten._scaled_dot_product_efficient_attention
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(operator.default, lambda query, *_: (query,) * 4, "CPU")  # It has none.
        with pytest.raises(pg.Error, match="uncompiled, or without dropout"), ported(strict=True):
            operator(x, x, x, None, True, 0.5)
