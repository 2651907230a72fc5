"""The public functions as PyTorch's operators, each against the same work in PyTorch's own."""

import numpy as np
import pytest

import portable_gemm as pg

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.toolchain
functional = torch.nn.functional


@pg.epilogue
def swiglu(gate, up):
    return pg.activate(gate, "silu") * up


@pg.epilogue
def two_results(total, scale, shift):
    y = total * scale + shift
    return y, np.where(y > 0, np.log(y), np.tanh(y))


def two_results_in_pytorch(total, scale, shift):
    y = total * scale + shift
    return y, torch.where(y > 0, y.clamp_min(1e-30).log(), y.tanh())


def planar_in_pytorch(ar, ai, br, bi, cr, ci):
    a, b, c = torch.complex(ar, -ai), torch.complex(br, bi), torch.complex(cr, ci)
    result = (2 - 1j) * (a @ b) + 0.5j * c + c[0]
    return result.real, result.imag


def planar(ar, ai, br, bi, cr, ci):
    scalars = {"alpha": 2 - 1j, "beta": 0.5j}
    return pg.gemm_planar(
        (ar, ai), (br, bi), (cr, ci), bias=(cr[0], ci[0]), conjugate="a", **scalars
    )


# The arguments' shapes, our call, and PyTorch's.
CALLS = {
    "fused": (
        [(2, 5, 8), (8, 4), (5, 1), (4,)],
        lambda a, b, c, bias: pg.gemm(a, b, c, alpha=0.5, beta=2, bias=bias, activation="gelu"),
        lambda a, b, c, bias: functional.gelu(0.5 * (a @ b) + 2 * c + bias),
    ),
    "vectors": (
        [(8,), (4, 8), (4,)],
        lambda x, w, c: (pg.gemm(x, w.T, c), pg.gemm(w, x, c), pg.gemm(x, x)),
        lambda x, w, c: (w @ x + c, w @ x + c, x @ x),
    ),
    "pair": (
        [(5, 8), (4, 8), (4, 8), (4,)],
        lambda x, gate, up, bias: pg.gemm(x, (gate.T, up.T), bias=(None, bias), epilogue=swiglu),
        lambda x, gate, up, bias: functional.silu(x @ gate.T) * (x @ up.T + bias),
    ),
    "epilogue": (
        [(5, 8), (8, 4), (5, 1)],
        lambda a, b, scale: pg.gemm(a, b, epilogue=two_results, inputs=(scale, 0.25)),
        lambda a, b, scale: two_results_in_pytorch(a @ b, scale, 0.25),
    ),
    "array": (
        [(5, 8), (8, 4), (3, 8), (4,)],
        lambda a, b, x, bias: tuple(
            pg.gemm_array([a, x], [b, b], bias=[None, bias], activation="relu")
        ),
        lambda a, b, x, bias: ((a @ b).relu(), (x @ b + bias).relu()),
    ),
    "planar": ([(5, 8), (5, 8), (8, 4), (8, 4), (5, 4), (5, 4)], planar, planar_in_pytorch),
    "convolution": (
        [(2, 4, 6, 5), (6, 2, 3, 2), (6,), (6, 3, 4)],
        lambda x, w, bias, residual: pg.conv2d(
            x,
            w,
            bias,
            stride=(2, 1),
            padding=((0, 1), (0, 0)),
            groups=2,
            residual=residual,
            activation="silu",
        ),
        lambda x, w, bias, residual: functional.silu(
            functional.conv2d(functional.pad(x, (0, 0, 0, 1)), w, bias, (2, 1), groups=2) + residual
        ),
    ),
    "transposed": (
        [(2, 4, 3, 5), (4, 2, 3, 2), (4,)],
        lambda *x: pg.conv_transpose2d(*x, stride=2, output_padding=1, groups=2, activation="gelu"),
        lambda *x: functional.gelu(functional.conv_transpose2d(*x, 2, 0, 1, 2)),
    ),
    "3-D": (
        [(2, 3, 4, 3, 5), (4, 3, 2, 2, 3), (4,)],
        lambda *x: pg.conv3d(*x, stride=(1, 1, 2), padding=1),
        lambda *x: functional.conv3d(*x, (1, 1, 2), 1),
    ),
}


@pytest.fixture(params=CALLS)
def case(request, device):
    shapes, ours, theirs = CALLS[request.param]
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes], ours, theirs


def assert_close(got, wanted):
    torch.testing.assert_close(got, wanted, atol=2e-4, rtol=2e-4)


def loss_of(function):
    def loss(*tensors):
        results = function(*tensors)
        return sum(x.sin().sum() for x in (results if isinstance(results, tuple) else [results]))

    return loss


def test_gradients_and_second_derivatives(case):
    tensors, ours, theirs = case

    def derivatives(function):
        first = torch.autograd.grad(loss_of(function)(*tensors), tensors, create_graph=True)
        return first, torch.autograd.grad(sum(x.mean() for x in first), tensors)

    torch.testing.assert_close(derivatives(ours), derivatives(theirs), atol=2e-3, rtol=2e-3)


def test_the_transforms(case):
    tensors, ours, theirs = case
    tensors, every = tuple(x.detach() for x in tensors), tuple(range(len(tensors)))
    tangents, func = tuple(map(torch.randn_like, tensors)), torch.func
    stacked = [torch.stack([x, y], -1) for x, y in zip(tensors, tangents, strict=True)]
    only_first = (-1, *[None] * len(tensors[1:]))
    for transformed in (
        lambda f: func.grad(loss_of(f), every)(*tensors),
        lambda f: func.jvp(f, tensors, tangents),
        lambda f: func.jvp(lambda *x: func.jvp(f, x, tangents)[1], tensors, tangents),
        lambda f: func.vmap(f, -1)(*stacked),
        lambda f: func.vmap(func.grad(loss_of(f), every), only_first)(stacked[0], *tensors[1:]),
        lambda f: func.functionalize(f)(*tensors),
    ):
        assert_close(transformed(ours), transformed(theirs))


def test_a_mapped_product_is_one_launch(launches):
    x, w = torch.randn(6, 8), torch.randn(8, 4)
    assert_close(torch.func.vmap(pg.gemm, (0, None))(x, w), x @ w)
    assert len(launches) == 1


def test_an_empty_batch_may_be_mapped():
    x, w = torch.randn(6, 8), torch.randn(8, 4)
    assert torch.vmap(lambda bias: pg.gemm(x, w, bias=bias))(torch.randn(0, 4)).shape == (0, 6, 4)


def test_forward_mode_and_a_hessian():
    a, forward = torch.randn(4, 4), torch.autograd.forward_ad
    with forward.dual_level():
        assert_close(forward.unpack_dual(pg.gemm(forward.make_dual(a, a.T), a)).tangent, a.T @ a)
    hessians = (
        torch.func.hessian(lambda x, f=f: f(x, a).tanh().sum()) for f in (pg.gemm, torch.matmul)
    )
    assert_close(*(each(a[0] / 4) for each in hessians))


@pytest.mark.parametrize("backend, dynamic", [("aot_eager", True), ("eager", False)])
def test_it_is_compiled_whole(case, backend, dynamic):
    tensors, ours, theirs = case
    torch.compiler.reset()
    fast = torch.compile(ours, backend=backend, fullgraph=True, dynamic=dynamic)
    assert_close(fast(*tensors), theirs(*tensors))
    assert_close(*(torch.autograd.grad(loss_of(f)(*tensors), tensors) for f in (fast, theirs)))


@pytest.mark.parametrize("backend", ["inductor", "portable_gemm"])
def test_it_runs_among_inductors_kernels(device, backend):
    import portable_gemm.torch  # noqa: F401

    def layer(call, x, gate, up, bias):
        return call(x.cos(), gate, up, bias).softmax(-1)

    _, ours, theirs = CALLS["pair"]
    weights = [torch.randn(x, device=device, requires_grad=True) for x in ((4, 8), (4, 8), (4,))]
    torch.compiler.reset()
    fast = torch.compile(lambda *x: layer(ours, *x), backend=backend, fullgraph=True, dynamic=True)
    for rows in (5, 9):
        x = torch.randn(rows, 8, device=device)
        both = fast(x, *weights), layer(theirs, x, *weights)
        assert_close(*both)
        assert_close(*(torch.autograd.grad(y[:, 0].sum(), weights) for y in both))


def test_opcheck(case):
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = []

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, given=(), named=None):
            seen.extend([(operator, given)] * (operator.namespace == "portable_gemm"))
            return operator(*given, **named or {})

    with Watcher():
        case[1](*case[0])
    operator, (tensors, *rest) = seen[0]
    torch.library.opcheck(operator, ([x.detach().requires_grad_() for x in tensors], *rest))


def test_a_compiled_call_follows_its_epilogue_kernel_and_out():
    def call(a, out, **settings):
        return pg.gemm(a, a, out=out, **settings)

    torch.compiler.reset()
    fast, a = torch.compile(call, backend="aot_eager", fullgraph=True), torch.randn(8, 8)
    rows = {"a": "f32:row", "b": "f32:row", "c": "f32:row"}
    kernel = pg.Kernel(**rows, threadblock=(32, 32, 8), warp=(32, 32, 8), epilogue=lambda x: -x)
    times = [pg.epilogue(lambda x, n=n: x * n) for n in (2, 3)]
    for settings, factor in (
        ({"epilogue": times[0]}, 2),
        ({"epilogue": times[1]}, 3),
        ({"kernel": kernel}, -1),
    ):
        out = torch.empty(8, 8)
        assert fast(a, out, **settings) is out
        assert_close(out, factor * a @ a)


def test_what_a_graph_cannot_hold_runs_between_graphs():
    a, factor = torch.randn(8, 8), [2]
    planned = pg.plan(a, a)

    def plain(total):
        return total * factor[0]

    torch.compiler.reset()
    fast = torch.compile(
        lambda x: planned(pg.gemm(x + 1, x, epilogue=plain), x), backend="aot_eager"
    )
    for factor[0] in (2, 3):
        assert_close(fast(a), factor[0] * (a + 1) @ a @ a)
    torch.compiler.reset()
    with pytest.raises(Exception, match="an_epilogue_needs_its_decorator"):
        torch.compile(lambda x: pg.gemm(x, x, epilogue=plain), backend="eager", fullgraph=True)(a)


def test_an_exported_program_keeps_its_gradients(tmp_path):
    class Layer(torch.nn.Linear):
        def forward(self, x):
            return pg.gemm(x, self.weight.T, bias=self.bias, activation="silu")

    layer, x = Layer(8, 4), torch.randn(5, 8, requires_grad=True)
    torch.export.save(torch.export.export(layer, (x,)), tmp_path / "layer.pt2")
    loaded = torch.export.load(tmp_path / "layer.pt2").module()
    both = loaded(x), functional.silu(functional.linear(x, layer.weight, layer.bias))
    assert_close(*([y, *torch.autograd.grad(y.sum(), x)] for y in both))


@pytest.mark.parametrize("compiled", [False, True])
def test_autocast(case, device, compiled):
    tensors, ours, theirs = case
    torch.compiler.reset()
    ours = torch.compile(ours, backend="aot_eager", fullgraph=True) if compiled else ours
    rounded = [x.detach().bfloat16().float().requires_grad_() for x in tensors]
    first = rounded[0].bfloat16()
    with torch.autocast(device, torch.bfloat16):
        got = ours(first, *rounded[1:])
    got, wanted = (x[0] if isinstance(x, tuple) else x for x in (got, theirs(*rounded)))
    assert got.dtype == torch.bfloat16
    torch.testing.assert_close(got.float(), wanted, atol=1e-2, rtol=1e-2)
    gradients = (torch.autograd.grad(x.sum(), rounded[1]) for x in (got, wanted))
    torch.testing.assert_close(*gradients, atol=0.2, rtol=0.05)


def test_gradients_need_tensors_throughout():
    a, weight = torch.ones(4, 4), torch.ones(4, 4, requires_grad=True)
    with pytest.raises(pg.Error, match="every array must be a tensor"):
        pg.gemm(a.numpy(), (a, weight))
    with pytest.raises(pg.Error, match="every array must be a tensor"):
        pg.gemm(a, a, epilogue=two_results, inputs=(a.numpy(), weight))


def test_what_autocast_leaves_alone():
    a = torch.randn(8, 8)
    planned = pg.plan(a, a)
    with torch.autocast("cpu", torch.bfloat16):
        kept = (
            pg.gemm(a, a, out=a.clone()),
            planned(a.clone(), a),
            pg.gemm(a, a, precision="tf32x3"),
        )
        assert pg.gemm(a.double(), a.double()).dtype == torch.float64
        assert pg.gemm(a.numpy(), a.numpy()).dtype == np.float32
    assert_close(kept, (a @ a,) * 3)


def test_a_backward_pass_keeps_its_forward_passes_target(launches):
    a = torch.randn(8, 8, requires_grad=True)
    torch.compiler.reset()
    for call in (pg.gemm, torch.compile(pg.gemm, backend="aot_eager", fullgraph=True)):
        with pg.use(target="sm75"):
            result = call(a, a)
        result.sum().backward()
    assert {each.target.name for each in launches} == {"sm75"}


def test_every_step_of_an_epilogue_has_its_slope():
    from portable_gemm.description.expression import OPERATIONS, Expression
    from portable_gemm.ops.pytorch.slopes import Slopes

    points, step = np.random.default_rng(0).uniform(-7, 7, (3, 64)), 1e-6
    for name, primitive in OPERATIONS.items():
        arguments = tuple("xyz"[: primitive.operands])
        expression = Expression(arguments, (("r", name, *arguments),), ("r",))
        given = np.abs(points) if name in ("log", "sqrt") else points
        given, direction = given[: len(arguments)], points[::-1][: len(arguments)]
        ahead, behind = (expression(*(given + x * direction)) for x in (step, -step))
        (found,) = Slopes(expression, torch.tensor(given)).tangents(torch.tensor(direction.copy()))
        wanted = (ahead - behind) / (2 * step)
        np.testing.assert_allclose(
            0 * wanted if found is None else found, wanted, 1e-5, 1e-6, err_msg=name
        )
