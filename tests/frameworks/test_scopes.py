"""Scopes disturb nothing, and their coverage never flatters."""

import threading
import uuid
import warnings

import pytest
from planting import planted
from support import python

import portable_gemm as pg
from portable_gemm.ops.calls import forget_calls


@pytest.fixture
def ported(torch):
    from portable_gemm.torch import ported

    return ported


@pytest.mark.parametrize(
    "seconds, device",
    [
        pytest.param(8, "cpu", marks=pytest.mark.toolchain),
        pytest.param(60, "cpu", marks=[pytest.mark.toolchain, pytest.mark.slow]),
        pytest.param(60, "cuda", marks=pytest.mark.gpu),
    ],
)
def test_eight_threads(request, seconds, device):
    backend = "cuda" if device == "cuda" else "emulator"
    done = python(
        request.path.with_name("threads.py"), seconds, device, PORTABLE_GEMM_BACKEND=backend
    )
    assert done.returncode == 0 and int(done.stdout.split()[1]) > 0, done.stderr


def test_pytorchs_settings_stay_the_users(torch, ported):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    from portable_gemm.torch import disable, enable

    mha, q = torch.backends.mha, torch.randn(1, 2, 8, 8)
    with sdpa_kernel(SDPBackend.MATH):
        coverage = enable(strict=True)
    try:
        torch.nn.functional.scaled_dot_product_attention(q, q, q)
        assert coverage.fraction == 1 and mha.get_fastpath_enabled()
        mha.set_fastpath_enabled(False)
        disable()
        assert torch.backends.cuda.flash_sdp_enabled() and not mha.get_fastpath_enabled()
    finally:
        disable(), mha.set_fastpath_enabled(True)


@pytest.mark.filterwarnings("ignore")
def test_other_tools_work_afterwards(torch, ported):
    layer, x = (
        torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval(),
        torch.randn(1, 4, 8),
    )
    wanted = layer(x)
    with ported(strict=True):
        torch.testing.assert_close(
            torch.compile(layer, backend="aot_eager", fullgraph=True)(x), wanted
        )
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(layer, backend="aot_eager", fullgraph=True)(x), wanted)
    torch.testing.assert_close(torch.jit.script(layer)(x), wanted)
    assert "scaled_dot_product_attention" in str(torch.export.export(layer, (x,)).graph)


@pytest.mark.parametrize("way", ["ported", "enable"])
def test_an_interrupt_while_entering(torch, launches, monkeypatch, way):
    import portable_gemm.torch as ours
    from portable_gemm.frameworks.torch import scopes

    def interrupted(*given, add=scopes.add):
        add(*given)
        raise KeyboardInterrupt

    monkeypatch.setattr(scopes, "add", interrupted)
    with pytest.raises(KeyboardInterrupt), getattr(ours, way)(strict=True):
        pass
    torch.ones(4, 4) @ torch.ones(4, 4)
    assert not launches


def test_a_threads_own_scope_decides_and_all_count(torch, ported, launches):
    entered, done, a = threading.Event(), threading.Event(), torch.ones(4, 4)

    def other():
        with ported(strict=True):
            entered.set(), done.wait()

    with pg.use(target="sm75"), ported() as coverage:
        (thread := threading.Thread(target=other)).start(), entered.wait()
        try:
            a @ a, torch.conv_tbc(a[0].view(4, 1, 1), a[:1, :1, None], a[0, :1])
        finally:
            done.set(), thread.join()
    assert [each.target.name for each in launches] == ["sm75"] and coverage.fraction == 64 / 68


def opaque_product(torch):
    @torch.library.custom_op(f"mine_{uuid.uuid4().hex}::blend", mutates_args=())
    def blend(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(a.numpy() @ b.numpy())

    return blend


@pytest.mark.parametrize("is_defined_inside", [False, True])
def test_a_custom_operator_is_unknown(torch, ported, is_defined_inside):
    blend = None if is_defined_inside else opaque_product(torch)
    small, large = torch.ones(2, 2), torch.ones(64, 64)
    with pytest.warns(RuntimeWarning, match="blend did not run.*unknown"), ported() as coverage:
        blend = blend or opaque_product(torch)
        small @ small
        assert blend(large, large)[0, 0] == 64
    assert coverage.fraction == 8 / (8 + 262_144) and "blend" in coverage.fallbacks[0].operator
    with pytest.raises(pg.Error, match="blend would not run"), ported(strict=True):
        blend(large, large)
    assert blend(large, large)[0, 0] == 64


@pytest.mark.parametrize("flops", [0, 14])
def test_a_flop_formula_makes_an_operator_known(torch, ported, flops):
    from torch.utils.flop_counter import register_flop_formula

    blend = opaque_product(torch)
    register_flop_formula(blend._opoverload.overloadpacket)(lambda *_, **__: flops)
    with ported(strict=not flops) as coverage:
        blend(torch.ones(2, 2), torch.ones(2, 2))
    assert [each.multiply_adds for each in coverage.fallbacks] == [7] * bool(flops)


def test_pytorchs_rarer_products(torch, ported):
    aten, x = torch.ops.aten, torch.ones(16, 32)
    if not hasattr(aten, "_scaled_mm_v2"):
        pytest.skip("this PyTorch has no _scaled_mm_v2")
    eight, one = x.to(torch.float8_e4m3fnuz), torch.ones(())
    with ported() as coverage:
        aten._scaled_mm_v2(eight, eight.T, [one], [0], [0], [one], [0], [0], None, torch.float32)
        aten.mkldnn_convolution(x[None, None], x[None, None], None, [0, 0], [1, 1], [1, 1], 1)
        torch.nn.Bilinear(32, 32, 1)(x, x)  # This one consists of products that are ours.
    found = {each.operator: each for each in coverage.fallbacks}
    assert (
        set(found) == {"aten._scaled_mm_v2", "aten.mkldnn_convolution"} and coverage.multiply_adds
    )
    assert found["aten._scaled_mm_v2"].multiply_adds == 16 * 16 * 32


def test_a_fallback_warns_once(torch, ported):
    x = torch.ones(1, 1, 1)
    with warnings.catch_warnings(record=True) as caught, ported():
        warnings.simplefilter("always")
        torch.conv_tbc(x, x, x[0, 0]), torch.conv_tbc(x, x, x[0, 0])
    assert len(caught) == 1 and "layout of convolution" in str(caught[0].message)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("library", [True, False])
def test_a_convolution_has_pytorchs_memory_format(torch, device, ported, dtype, library):
    def last(x):
        return x.movedim(1, -1).contiguous().movedim(-1, 1)

    for shape, filters, groups in (
        ((2, 8, 6, 6), (8, 8, 3, 3), 1),
        ((2, 8, 6, 6), (8, 1, 3, 3), 8),
        ((2, 8, 6, 6), (8, 8, 1, 1), 1),
        ((2, 8, 6), (8, 8, 3), 1),
    ):
        x, w = (torch.ones(s, device=device, dtype=getattr(torch, dtype)) for s in (shape, filters))
        convolve = torch.conv2d if len(shape) == 4 else torch.conv1d
        for pair in ((x, w), (last(x), w), (x, last(w))):
            with torch.backends.cudnn.flags(enabled=library):
                wanted = convolve(*pair, groups=groups)
                with ported(strict=True):
                    got = convolve(*pair, groups=groups)
            assert got.stride() == wanted.stride() and torch.equal(got, wanted)


def test_the_memory_format_is_the_one_that_pytorchs_library_would_give(torch, ported, monkeypatch):
    """MIOpen's answer, for operands that are channels last."""
    monkeypatch.setattr(
        torch._C, "_conv_determine_backend_memory_format", lambda *_: torch.contiguous_format
    )
    x = torch.ones(2, 8, 6, 6).to(memory_format=torch.channels_last)
    forget_calls()  # A known call would keep the answer that it first got.
    with ported():
        result = torch.conv2d(x, torch.ones(8, 8, 3, 3))
    forget_calls()
    assert result.is_contiguous()


# What gfx90a's instruction for f16 does to its operands.
AS_GIVEN = "16x16x16f16(same_bits<Operand>(a), same_bits<Operand>(b)"
FLUSH = """[](const Pack<f16, 4>& given) {
    Pack<f16, 4> kept = {};
    for (int i = 0; i < 4; ++i) if (given.get(i).bits & 0x7c00) kept.put(i, given.get(i));
    return kept; }"""
FLUSHED = AS_GIVEN.replace("(a)", f"({FLUSH}(a))").replace("(b)", f"({FLUSH}(b))")


@pytest.mark.parametrize("way", ["ported", "gemm", "compiled"])
def test_subnormal_gradients_survive_on_gfx90a(torch, ported, way):
    x = torch.ones(16, 16, dtype=torch.float16, requires_grad=True)
    tiny = torch.full((16, 16), 2.0**-20, dtype=torch.float16)
    compiled = torch.compile(lambda a, b: a @ b, backend="portable_gemm")
    multiply = {"ported": torch.mm, "gemm": pg.gemm, "compiled": compiled}[way]
    with planted("gfx90a", AS_GIVEN, FLUSHED), ported():
        assert not pg.gemm(tiny, x.detach()).any()
        (gradient,) = torch.autograd.grad(multiply(x, x.detach()), x, tiny)
    assert gradient.dtype == torch.float16 and (gradient == 2.0**-16).all()


def test_a_scope_that_opens_during_an_operator_leaves_it_alone(
    torch, ported, launches, monkeypatch
):
    """As when another thread opens it. PyTorch's operators call further ones, with products."""
    from portable_gemm.frameworks.torch import overrides, scopes

    x = torch.randn(2, 8, 8, 8)
    wanted, answers = torch.conv2d(x, x), iter([[]])
    with ported(strict=True) as coverage:
        monkeypatch.setattr(overrides, "in_force", lambda: next(answers, scopes.in_force()))
        assert torch.equal(torch.conv2d(x, x), wanted)
    assert coverage.fallbacks == [] and not launches
