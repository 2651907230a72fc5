import pytest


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
