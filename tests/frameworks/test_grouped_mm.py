"""`_grouped_mm` is ours in `ported()` and in the compile backend."""

import pytest

import portable_gemm as pg

# The shapes of a and b, by what the groups share out.
FORMS = {
    "rows": ((48, 16), (3, 16, 24)),
    "k": ((16, 48), (48, 24)),
    "columns": ((3, 24, 16), (16, 48)),
    "nothing": ((3, 8, 16), (3, 16, 24)),
}


@pytest.fixture
def ported(torch):
    from portable_gemm.torch import ported

    if not hasattr(torch, "_grouped_mm"):
        pytest.skip("this PyTorch has no _grouped_mm")
    return ported


def arguments(torch, device, form):
    """Small whole numbers, so that every result is exact in bf16. One group is empty."""
    operands = [
        torch.randint(-1, 2, x, device=device).bfloat16().requires_grad_() for x in FORMS[form]
    ]
    return operands, None if form == "nothing" else torch.tensor([16, 16, 48], device=device).int()


def looped(torch, a, b, form):
    groups = slice(0, 16), slice(16, 16), slice(16, 48)
    if form == "rows":
        return torch.cat([a[x] @ y for x, y in zip(groups, b, strict=True)])
    if form == "k":
        return torch.stack([a[:, x] @ b[x] for x in groups])
    if form == "columns":
        return torch.cat([y @ b[:, x] for x, y in zip(groups, a, strict=True)], 1)
    return a @ b


def with_gradients(torch, result, operands):
    """PyTorch's own refuses the strides that the gradient of a sum has."""
    return result, *torch.autograd.grad(result.sum(), operands)


@pytest.mark.parametrize("way", ["ported", pytest.param("compiled", marks=pytest.mark.slow)])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_and_its_gradients(torch, device, ported, launches, form, way):
    operands, ends = arguments(torch, device, form)
    wanted = with_gradients(torch, looped(torch, *operands, form), operands)
    multiply = torch._grouped_mm
    if way == "compiled":
        torch.compiler.reset()
        multiply = torch.compile(
            lambda *x: torch._grouped_mm(*x), backend="portable_gemm", fullgraph=True
        )
        result = multiply(*operands, ends)
        got = result, *torch.autograd.grad(result, operands, torch.ones_like(result))
        assert all(map(torch.equal, got, wanted)) and (launches or device == "cuda")
    with ported(strict=True) as coverage:
        result = multiply(*operands, ends)
        got = with_gradients(torch, result, operands)
    assert all(map(torch.equal, got, wanted)) and result.is_contiguous()
    a, b = operands
    one = (b.numel() * a.shape[-2]) if form == "columns" else a.numel() * b.shape[-1]
    assert (coverage.multiply_adds, coverage.fallbacks) == (3 * one, [])


def test_its_rows_are_padded_as_pytorchs_are(torch, ported):
    a, b = torch.ones(8, 16).bfloat16(), torch.ones(2, 5, 16).bfloat16().mT
    ends = torch.tensor([3, 8]).int()
    promised = torch._grouped_mm(*(x.to("meta") for x in (a, b, ends)))
    with ported():
        assert torch._grouped_mm(a, b, ends).stride() == promised.stride()


def test_wrong_arguments_get_pytorchs_errors(torch, ported):
    (a, b), ends = arguments(torch, "cpu", "rows")
    for given in ((a, b, ends[:2]), (a, b, None), (a, b, ends.long()), (a[:, :8], b, ends)):
        with pytest.raises(RuntimeError) as refusal, ported():
            torch._grouped_mm(*given)
        assert not isinstance(refusal.value, pg.Error)


def test_what_transformers_calls_on_older_cards(torch, ported):
    pytest.importorskip("transformers.integrations.moe")
    (a, b), ends = arguments(torch, "cpu", "rows")
    with ported(strict=True) as coverage:
        got = torch.ops.transformers.grouped_mm_fallback(a, b, ends)
    assert torch.equal(got, looped(torch, a, b, "rows")) and coverage.fraction == 1
