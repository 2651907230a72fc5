"""`attention` in PyTorch: its operator, and its gradients against autograd's in f64."""

import math

import numpy as np
import pytest
from attention_problems import MASKS, drawn, long_mask
from seeds import targets

import portable_gemm as pg

pytestmark = pytest.mark.filterwarnings("ignore:.*has no bf16 instruction")


def formula(torch, q, k, v, mask=None, causal=False, scale=None, window=None, **given):
    """Gives the result and the log-sums. Those of a row that sees nothing are 0."""
    q, k, v = (x.double().nan_to_num() for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    if cap := given.get("softcap"):
        scores = cap * (scores / cap).tanh()
    if mask is not None:
        scores = scores + (torch.where(mask, 0, -math.inf) if mask.dtype == torch.bool else mask)
    queries, keys = (torch.arange(x, device=q.device) for x in scores.shape[2:])
    length = given.get("lengths", keys.new_tensor([len(keys)])).view(-1, 1, 1, 1)
    back = length - len(queries) + queries[:, None] - keys
    seen = (back >= 0) & (back < (window or math.inf)) if causal else keys < length
    sinks = given.get("sinks", q.new_full(q.shape[1:2], -math.inf)).double().view(-1, 1, 1)
    scores = torch.cat([scores.where(seen, -math.inf), sinks.expand(*q.shape[:3], 1)], 3)
    is_blind = scores.isneginf().all(3)
    scores = scores.masked_fill(is_blind[..., None], 0)
    weights = scores.softmax(3).masked_fill(is_blind[..., None], 0)
    return weights[..., :-1] @ v, scores.logsumexp(3).masked_fill(is_blind, 0)


def as_tensor(torch, x, device):
    if not isinstance(x, np.ndarray):
        return x
    is_bf16 = x.dtype.name == "bfloat16"
    tensor = torch.from_numpy(x.astype(np.float32) if is_bf16 else x.copy("K")).to(device)
    return tensor.bfloat16() if is_bf16 else tensor


def assert_right_gradients(torch, arrays, keywords, loss_scale=1.0):
    leaves = [x.requires_grad_() for x in (*arrays, keywords.get("sinks")) if x is not None]
    results = pg.attention(*arrays, **keywords, return_lse=True)
    generator = torch.Generator().manual_seed(0)
    given = [(torch.randn(x.shape, generator=generator) * loss_scale).to(x) for x in results]
    got = torch.autograd.grad(results, leaves, given)
    wide = [x.detach().double().requires_grad_() for x in leaves]
    exact = formula(torch, *wide[:3], **keywords | dict(zip(["sinks"], wide[3:], strict=False)))
    wanted = torch.autograd.grad(exact, wide, [x.double() for x in given])
    info = torch.finfo(arrays[0].dtype)
    for name, own, right in zip("qkvs", got, wanted, strict=False):
        size = max(right.abs().max().item(), loss_scale)
        bound = (4 * info.eps + 1e-5) * size + info.tiny * info.eps
        error = (own - right).abs().max().item()
        assert own.shape == right.shape and error <= bound, f"{name}: {error} is over {bound}"
    return got


@targets(gfx928=1, sm75=1, of=4)
def test_drawn_problems(torch, backend, target, seed):
    arrays, keywords = drawn(seed, may_page=False)
    device = "cuda" if backend == "cuda" else "cpu"
    keywords = {name: as_tensor(torch, x, device) for name, x in keywords.items()}
    with pg.use(backend, target):
        assert_right_gradients(torch, [as_tensor(torch, x, device) for x in arrays], keywords)


def tensors(torch, device, queries=20, keys=50):
    return [torch.randn(1, *x, 32).half().to(device) for x in ((4, queries), (2, keys), (2, keys))]


@pytest.mark.parametrize("window", [None, 70])
def test_a_causal_mask_across_many_tiles_gives_the_same_bits_twice(torch, device, window):
    arrays, keywords = tensors(torch, device, 200, 230), {"causal": True, "window": window}
    first, second = (assert_right_gradients(torch, arrays, keywords) for _ in "12")
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize(
    "kind", [pytest.param(x, marks=[pytest.mark.slow] * (x != "band")) for x in MASKS]
)
def test_long_masks(torch, device, kind):
    arrays = [torch.cat([x, -x]) for x in tensors(torch, device, 270, 530)]
    mask = as_tensor(torch, long_mask(kind, 4, 270, 530), device)
    assert_right_gradients(torch, arrays, {"mask": mask})


@pytest.mark.parametrize("seed", [3, *(pytest.param(x, marks=pytest.mark.slow) for x in (8, 13))])
def test_second_derivatives(torch, seed):
    arrays, keywords = drawn(seed, may_page=False)
    keywords = {name: as_tensor(torch, x, "cpu") for name, x in keywords.items()}
    leaves = [as_tensor(torch, x, "cpu").float().nan_to_num().requires_grad_() for x in arrays]

    def second(result):
        slopes = torch.autograd.grad(result.sin().sum(), leaves, create_graph=True)
        return torch.autograd.grad(sum(x.square().sum() for x in slopes), leaves)

    got, wanted = pg.attention(*leaves, **keywords), formula(torch, *leaves, **keywords)[0]
    torch.testing.assert_close(second(got), second(wanted), atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_a_row_masked_by_the_least_number(torch, device):
    mask = torch.zeros(20, 1, device=device)
    mask[:5] = torch.finfo(torch.float32).min
    q, k, v = tensors(torch, device)
    pg.attention(q, k, v.requires_grad_(), mask=mask)[:, :, :5].sum().backward()
    torch.testing.assert_close(v.grad, torch.full_like(v, 2 * 5 / 50), atol=1e-3, rtol=0)


@pytest.mark.slow
def test_subnormal_gradients_are_kept_where_the_card_flushes_them(torch, launches):
    """They are computed in f32, but a mask is not widened, which would expand it."""
    mask = torch.zeros(50).half().expand(1, 4, 20, 50)
    with pg.use(target="gfx90a"):
        assert_right_gradients(torch, tensors(torch, "cpu"), {"mask": mask}, loss_scale=2**-16)
    assert "using Element = f32;" in launches[-1].source and "Mask = f16;" in launches[-1].source


def test_it_agrees_with_pytorchs_and_autocasts_as_that_does(torch, device):
    q, k, v = (x.float()[:, :2] for x in tensors(torch, device, 50))
    with torch.autocast(device, torch.float16):
        wanted = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        torch.testing.assert_close(pg.attention(q, k, v, causal=True), wanted, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_is_compiled_whole(torch, device, dynamic):
    def attend(q, k, v, lengths):
        return pg.attention(q, k, v, causal=True, lengths=lengths, window=30) * 2

    torch.compiler.reset()
    compiled = torch.compile(attend, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for queries in (20, 33):
        arrays = [x.requires_grad_() for x in tensors(torch, device, queries)]
        results = [f(*arrays, torch.tensor([45], device=device)) for f in (attend, compiled)]
        gradients = [torch.autograd.grad(x.sum(), arrays) for x in results]
        assert torch.equal(*results) and all(map(torch.equal, *gradients))


@pytest.mark.slow
def test_settings_that_a_compiler_makes_symbolic_or_an_array(torch):
    def attend(q, k, v, window):
        windowed = pg.attention(q, k, v, causal=q.shape[2] > 1, window=window)
        return windowed + pg.attention(q, k, v, scale=1 / np.sqrt(8))

    torch.compiler.reset()
    compiled = torch.compile(attend, backend="aot_eager")
    with pg.use(target="gfx928"):
        for queries, window in ((5, 3), (4, 9), (7, 20)):
            arrays = tensors(torch, "cpu", queries)
            assert torch.equal(compiled(*arrays, window), attend(*arrays, window))
        by_tensor = pg.attention(*arrays, scale=torch.tensor(0.25), causal=True, window=2**63)
        assert torch.equal(by_tensor, pg.attention(*arrays, scale=0.25, causal=True))


@pytest.mark.slow
def test_opcheck(torch, device):
    from portable_gemm.ops.pytorch.attention import FORWARD

    arrays = [x.transpose(1, 2).contiguous().transpose(1, 2) for x in tensors(torch, device)]
    mask = torch.rand(50, device=device) < 0.8
    given = *(x.requires_grad_() for x in arrays), mask, None, None, None, True, 0.2, 9, None
    assert set(torch.library.opcheck(FORWARD, given).values()) == {"SUCCESS"}


def test_what_has_no_gradient_is_refused(torch):
    q, k, v = tensors(torch, "cpu")
    one = torch.ones(1, dtype=torch.int32)
    with pg.use(target="gfx928"):
        with pytest.raises(pg.Error, match="no gradient for its mask"):
            pg.attention(q, k, v, mask=torch.zeros(50, requires_grad=True))
        with pytest.raises(pg.Error, match="with a block_table"):
            pg.attention(q.requires_grad_(), k, v, block_table=one[None] - 1, lengths=one)
        with pytest.raises(pg.Error, match="must be tensors"):
            pg.attention(q, k, v, lengths=np.int32([1]))
        with pytest.raises(pg.Error, match="with no gradient"):
            pg.attention(q, k, v, scale=torch.tensor(1.0, requires_grad=True))
        with pytest.raises(pg.Error, match=r"not for torch\.func"):
            torch.func.grad(lambda x: pg.attention(x, k, v).sum())(q)


@pytest.mark.gpu
def test_a_captured_graph_serves_a_growing_cache(torch):
    q, k, v = tensors(torch, "cuda", 1, 3000)
    lengths, graph = torch.ones(1, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    with pg.use("cuda"):
        pg.attention(q, k, v, lengths=lengths)
        with torch.cuda.graph(graph):
            result = pg.attention(q, k, v, lengths=lengths)
    for length in (1, 65, 1700, 3000):
        lengths.fill_(length)
        graph.replay()
        wanted = formula(torch, q, k, v, lengths=lengths)[0]
        torch.testing.assert_close(result.double(), wanted, atol=2e-3, rtol=2e-3)


@pytest.mark.gpu
def test_a_length_of_65536_takes_only_its_results(torch):
    q, k, v = (torch.randn(1, 1, 65536, 128, device="cuda").half() for _ in "qkv")
    with pg.use("cuda"):
        pg.attention(q, k, v, causal=True)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        result, log_sums = pg.attention(q, k, v, causal=True, return_lse=True)
    assert torch.cuda.max_memory_allocated() - before == result.nbytes + log_sums.nbytes
    wanted = formula(torch, q[:, :, -64:], k, v, causal=True)[0]
    torch.testing.assert_close(result[:, :, -64:].double(), wanted, atol=1e-4, rtol=2e-3)
