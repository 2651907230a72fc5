"""A product that `ported()` has seen before goes straight to its launch, and is still right."""

import pytest

import portable_gemm as pg
from portable_gemm.ops.calls import forget_calls

SHAPES = {
    "mm": ("mm", (5, 8), (8, 6)),
    "bmm": ("bmm", (2, 5, 8), (2, 8, 6)),
    "bias": ("addmm", (6,), (5, 8), (8, 6)),
    "addend": ("addmm", (5, 6), (5, 8), (8, 6)),
    "baddbmm": ("baddbmm", (2, 1, 6), (2, 5, 8), (2, 8, 6)),
}


@pytest.fixture
def ported(torch):
    from portable_gemm.torch import ported

    return ported


@pytest.fixture
def long_ways(torch, monkeypatch):
    """The products that took no shortcut."""
    from portable_gemm.frameworks.products import Product

    forget_calls()
    ran, run = [], Product.run
    monkeypatch.setattr(Product, "run", lambda *given: ran.append(given[0]) or run(*given))
    return ran


@pytest.mark.parametrize("form", SHAPES)
def test_new_addresses(torch, device, ported, long_ways, form):
    name, *shapes = SHAPES[form]
    multiply = getattr(torch, name)
    sets = [[torch.randn(x, device=device, requires_grad=True) for x in shapes] for _ in range(3)]
    with ported() as outer, ported() as inner:
        got = [multiply(*each) for each in sets]
        assert len(long_ways) == 1
        forget_calls()
        multiply(*sets[0])
        assert len(long_ways) == 2
    wanted = [multiply(*each) for each in sets]
    torch.testing.assert_close(got, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(x[2].sum(), sets[2]) for x in (got, wanted)))
    assert outer.multiply_adds == inner.multiply_adds == 4 * 8 * wanted[0].numel()


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_convolutions_at_new_addresses(torch, device, ported, long_ways, name):
    def step(tensors, padding):
        y = getattr(torch.nn.functional, name)(*tensors, stride=2, padding=padding)
        return y, torch.autograd.grad(y.sin().sum(), tensors)

    shapes, paddings = ((2, 8, 6, 5), (8, 8, 3, 3), (8,)), (0, 0, 1, 1)
    sets = [[torch.randn(x, device=device, requires_grad=True) for x in shapes] for _ in paddings]
    with ported() as coverage:
        got = list(map(step, sets, paddings))
    torch.testing.assert_close(got, list(map(step, sets, paddings)), atol=1e-3, rtol=1e-3)
    outputs = [y if name == "conv2d" else x for (y, _), (x, *_) in zip(got, sets, strict=True)]
    assert len(long_ways) == 6 and coverage.multiply_adds == 3 * 72 * sum(map(torch.numel, outputs))


def test_what_needs_more_than_a_launch(torch, ported):
    a, z = torch.randn(4, 4), torch.randn(4, 4, dtype=torch.complex64)
    small, out = torch.randint(-128, 128, (4, 4), dtype=torch.int8), torch.empty(4, 4)

    def products():
        scaled = torch.addmm(a, a, a), torch.addmm(a, a, a, beta=2, alpha=3)
        stored = a @ a, torch.mm(a, a, out=out.zero_()).clone()
        negated = a @ a, torch._neg_view(a) @ a, torch.addmm(torch._neg_view(a), a, a)
        return *scaled, *stored, *negated, z @ z, z @ z.conj(), small @ small, a[:, :0] @ a[:0]

    wanted = products()
    with ported(strict=True):
        torch.testing.assert_close([products(), products()], [wanted, wanted])


def test_each_scope_has_its_own_way(torch, ported, launches):
    a, b = torch.eye(8), torch.full((8, 8), 2049.0)
    cases = ("gfx928", "ieee", 2049), ("gfx928", "tf32", 2048), ("sm75", "ieee", 2049)
    for target, precision, wanted in 2 * cases:
        with pg.use(target=target), ported(precision=precision):
            assert (a @ b)[0, 0] == wanted and launches[-1].target.name == target


def test_an_observer_hears_of_a_known_product(torch, ported):
    from portable_gemm.frameworks.scope import Scope
    from portable_gemm.frameworks.torch.registration import within

    a, heard = torch.ones(4, 4), []
    with ported():
        a @ a
    with within(Scope(None, observer=lambda _, result: heard.append(result))), ported():
        a @ a, a @ a
    assert [each.sum() for each in heard] == [64, 64]


def test_a_guarded_backward_pass_takes_none(torch, ported, long_ways):
    """Its operands have the forms of the forward pass's, but must be converted each time."""
    a = torch.ones(16, 16, dtype=torch.float16)
    x = torch.ones(1, requires_grad=True)
    x.register_hook(lambda gradient: gradient * (a @ (a * (1 + 2.0**-10)))[0, 0].float())
    with pg.use(target="gfx90a"), ported():
        assert (a @ (a * (1 + 2.0**-10)))[0, 0] > 16
        assert [torch.autograd.grad(x.sum(), x)[0] for _ in range(2)] == [16, 16]
    assert [each.arrays[0].dtype for each in long_ways[1:]] == [torch.bfloat16] * 2


def test_dynamo_traces_no_handler(torch, ported, monkeypatch):
    """A function that it skips runs as it is, and Dynamo is offered each one that that calls."""
    from torch._dynamo.convert_frame import CatchErrorsWrapper

    offered, offer = set(), CatchErrorsWrapper.__call__

    def noted(wrapper, frame, *given, **named):
        offered.add(frame.f_globals.get("__name__", "").partition(".")[0])
        return offer(wrapper, frame, *given, **named)

    def skipped(x):
        return (lambda y: 2 * y)(torch.mm(torch.mm(x, x), x))

    monkeypatch.setattr(CatchErrorsWrapper, "__call__", noted)
    torch._dynamo.eval_frame.skip_code(skipped.__code__)
    with ported() as coverage:
        assert torch.compile(skipped, backend="eager")(torch.ones(4, 4))[0, 0] == 32
    assert skipped.__module__.partition(".")[0] in offered and "portable_gemm" not in offered
    assert coverage.multiply_adds == 128
