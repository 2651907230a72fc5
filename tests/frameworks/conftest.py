import numpy as np
import pytest

import portable_gemm as pg
from portable_gemm.frameworks.products import Product


@pytest.fixture(params=["inductor", "eager"])
def compile_model(request, torch, monkeypatch):
    import portable_gemm.torch  # noqa: F401
    from portable_gemm.frameworks.torch import compiled, inductor

    monkeypatch.setattr(compiled, "_warned", set() if request.param == "inductor" else {None})
    if request.param == "eager":
        monkeypatch.setattr(inductor, "what_is_missing", lambda *_: "it is not wanted")
    torch.compiler.reset()
    yield lambda model, **how: torch.compile(model, backend="portable_gemm", fullgraph=True, **how)
    torch.set_flush_denormal(False)  # With PyTorch 2.4, loading Inductor's code turns it on.


@pytest.fixture
def on_numpy(monkeypatch):
    """Saves compiling a kernel for each coding. It gives the Quantized operands that were met."""
    met = []

    def run(product, _choice):
        met.extend(x for x in product.arrays if isinstance(x, pg.Quantized))
        a, b, c, bias = (
            pg.dequantize(x) if isinstance(x, pg.Quantized) else x for x in product.arrays
        )
        alpha, beta = (product.settings.get(name, 1) for name in ("alpha", "beta"))
        total = alpha * (a.astype(float) @ b.astype(float)) + (0 if c is None else beta * c)
        total = total + (0 if bias is None else bias)
        return np.asarray(total).astype("i4" if a.itemsize == 1 else "f4")

    monkeypatch.setattr(Product, "run", run)
    return met


@pytest.fixture(params=["numpy", pytest.param("kernels", marks=pytest.mark.slow)])
def either_way(request):
    if request.param == "numpy":
        request.getfixturevalue("on_numpy")


@pytest.fixture
def delegated(monkeypatch):
    """The operators that ONNX Runtime was given to run."""
    from portable_gemm.frameworks.onnx.runtime import Delegate

    seen, run = [], Delegate.run

    def noted(delegate, inputs):
        seen.extend(node.op_type for node in delegate._nodes)
        return run(delegate, inputs)

    monkeypatch.setattr(Delegate, "run", noted)
    return seen
