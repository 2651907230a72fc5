"""PyTorch's products with `out_dtype`."""

import pytest

from portable_gemm import porting
from portable_gemm.porting import replay
from portable_gemm.runtime.selection import current_choice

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

    if "dtype" not in torch.ops.aten.mm.overloads():
        pytest.skip("this PyTorch has no out_dtype")
    return ported


@pytest.mark.parametrize("form", SHAPES)
@pytest.mark.parametrize(
    "operands, addend, result",
    [("float16", "float32", "float32"), ("bfloat16", "bfloat16", "float32"), ("float32",) * 3],
)
def test_results(torch, device, ported, form, operands, addend, result):
    """The sums are whole numbers, most of which 16 bits could not hold."""
    name, *shapes = SHAPES[form]
    multiply, dtype = getattr(torch, name), getattr(torch, result)
    types = [addend] * (len(shapes) - 2) + [operands] * 2
    exact = [torch.randint(100, shape, device=device).double() for shape in shapes]
    given = [x.to(getattr(torch, own)) for x, own in zip(exact, types, strict=True)]
    scalars = {"alpha": 3, "beta": 1 if form == "bias" else 2} if "add" in name else {}
    wanted = multiply(*exact, **scalars).to(dtype)
    out = torch.empty_like(wanted)
    with ported(strict=True) as coverage:
        got = multiply(*given, out_dtype=dtype, **scalars)
        assert multiply(*given, out_dtype=dtype, **scalars, out=out) is out
    torch.testing.assert_close((got, out), (wanted, wanted), atol=0, rtol=0)
    assert coverage.multiply_adds == 2 * 8 * wanted.numel() and not coverage.fallbacks


def test_what_pytorch_refuses_is_refused(torch, device, ported):
    x = torch.ones(8, 8, device=device, dtype=torch.float16)
    for call in (
        lambda: torch.mm(x, x, torch.bfloat16),
        lambda: torch.mm(x.float(), x.float(), torch.float16),
        lambda: torch.mm(x.float(), x.float(), torch.float64),
        lambda: torch.mm(x.int(), x.int(), torch.int32),
        lambda: torch.mm(x, x.bfloat16(), torch.float32),
        lambda: torch.mm(x, x[:4], torch.float32),
        lambda: torch.mm(x, x, torch.float32, out=x.clone()),
        lambda: torch.mm(x, x, torch.float32, out=x[:4].float()),
        lambda: torch.addmm(x.bfloat16(), x, x, torch.float32),
        lambda: torch.addmm(x.float(), x, x, torch.float16),
    ):
        with pytest.raises(RuntimeError) as wanted:
            call()
        with pytest.raises(RuntimeError) as got, ported(strict=True):
            call()
        assert str(got.value) == str(wanted.value)


def test_a_record_is_saved_replayed_and_warmed(torch, ported, command, tmp_path):
    class Scores(torch.nn.Module):
        def forward(self, x):
            return torch.mm(x.half(), x.half().T, torch.float32)

    porting.port(Scores(), (torch.randn(8, 8),)).save(tmp_path / "record")
    (recorded,) = porting.Record.load(tmp_path / "record").products
    product = replay.views_of(recorded).mapped(replay.host_array)
    assert product.run(current_choice()).dtype == "float32" and not replay.failure_of(product)
    assert command("warm", tmp_path / "record")[0] == 0
