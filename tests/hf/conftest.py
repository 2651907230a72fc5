import pytest


@pytest.fixture
def load(torch):
    from portable_gemm import hf

    return hf.load
