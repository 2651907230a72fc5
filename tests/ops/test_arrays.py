"""Each library's arrays, with their own conventions."""

import numpy as np
import pytest
from support import BF16, assert_same, product, python, whole

import portable_gemm as pg
from portable_gemm.arrays import dlpack

A, B = whole(8, 16), whole(16, 24)


class Foreign:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_big_endian_and_unaligned_numpy():
    unaligned = np.ndarray(B.shape, np.float16, bytearray(B.nbytes + 1), offset=1)
    unaligned[...] = B
    out = np.zeros((8, 24), ">f2")
    assert pg.gemm(A.astype(">f2"), unaligned, out=out) is out
    assert_same(out, product(A, B))


def test_bf16_numpy():
    result = pg.gemm(A.astype(BF16), B.astype(BF16))
    assert result.dtype == BF16
    assert_same(result, product(A, B))


def test_dlpack():
    out = Foreign(np.zeros((8, 24), np.float16))
    assert_same(pg.gemm(Foreign(A), Foreign(B)), product(A, B))
    assert pg.gemm(A, B, out=out) is out
    assert_same(out.array, product(A, B))


def test_an_unaligned_or_read_only_out_through_dlpack():
    unaligned = np.ndarray((8, 24), np.float16, bytearray(8 * 24 * 2 + 1), offset=1)
    pg.gemm(A, B, out=Foreign(unaligned))
    assert_same(unaligned, product(A, B))
    assert not dlpack.is_read_only(Foreign(unaligned))
    unaligned.flags.writeable = False
    assert dlpack.is_read_only(Foreign(unaligned))


@pytest.mark.parametrize("activation", [None, "silu"])
def test_second_derivatives(torch, activation):
    a, b = (torch.randn(*x, dtype=torch.double, requires_grad=True) for x in ((2, 3), (3, 2)))
    assert torch.autograd.gradgradcheck(lambda *x: pg.gemm(*x, activation=activation), (a, b))
    hessian = torch.autograd.functional.hessian(lambda w: pg.gemm(w, w), a[0])
    assert torch.equal(hessian, 2 * torch.eye(3).double())


def test_bf16_through_dlpack(torch):
    a, b = (Foreign(torch.from_numpy(x).bfloat16()) for x in (A, B))
    assert_same(pg.gemm(a, b), product(A, B))
    out = torch.zeros(8, 24).bfloat16()
    if np.lib.NumpyVersion(np.__version__) < "2.2.5":
        with pytest.raises(ValueError, match="out is read-only"):
            pg.gemm(a, b, out=Foreign(out))
    else:
        pg.gemm(A.astype(BF16), B.astype(BF16), out=Foreign(out))
        assert_same(out.float().numpy(), product(A, B))


def test_the_result_is_of_the_first_operands_kind(torch):
    assert isinstance(pg.gemm(torch.from_numpy(A), B), torch.Tensor)
    assert isinstance(pg.gemm(A, torch.from_numpy(B)), np.ndarray)


def test_lazy_negation_is_honoured(torch):
    a, b = torch.from_numpy(A).float(), torch.from_numpy(B).float()
    negated = torch.complex(a, a).conj().imag
    assert negated.is_neg()
    pg.gemm(torch.complex(a, a).imag, b)  # The same strides, without the flag.
    assert torch.equal(pg.gemm(negated, b), -a @ b)
    out = torch.zeros(8, 24, dtype=torch.cfloat).conj().imag
    pg.gemm(a, b, out=out)
    assert torch.equal(out, a @ b)


def test_a_bf16_parameter(torch):
    a, weight = torch.from_numpy(A).bfloat16(), torch.nn.Parameter(torch.from_numpy(B).bfloat16())
    with torch.no_grad():
        assert torch.equal(pg.gemm(a, weight), a @ weight)
    assert pg.gemm(a, weight).requires_grad
    assert pg.plan(a, weight)(a, weight).requires_grad


@pytest.mark.parametrize(
    "shapes", [((2, 8, 16), (16, 24), (8, 1)), ((16,), (16, 24), (24,)), ((8, 16), (16,), ())]
)
def test_gradients_match_pytorchs(torch, shapes):
    torch.manual_seed(0)
    columns = shapes[1][1:] or (1,)
    inputs = a, b, c, bias = [torch.randn(s, requires_grad=True) for s in (*shapes, columns)]
    ours = pg.gemm(a, b, c, alpha=0.5, beta=2, bias=bias, activation="gelu")
    theirs = torch.nn.functional.gelu(0.5 * (a @ b) + 2 * c + bias)
    weights = torch.randn_like(theirs)
    gradients = [torch.autograd.grad(result, inputs, weights) for result in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_gradients_that_cannot_be_recorded_raise(torch):
    a, b = torch.ones(8, 8), torch.ones(8, 8, requires_grad=True)
    with pytest.raises(pg.Error, match="cannot record gradients"):
        pg.gemm(a, b, out=torch.empty(8, 8))
    with pytest.raises(pg.Error, match="alpha needs a gradient"):
        pg.gemm(a, a, alpha=b[0, 0])
    with pytest.raises(pg.Error, match="every array"):
        pg.gemm(a.numpy(), b)


def test_autograd_notices_that_out_was_written(torch):
    x, saved = torch.ones(8, 8, requires_grad=True), torch.ones(8, 8)
    loss = (x * saved).sum()
    pg.gemm(torch.ones(8, 8), torch.ones(8, 8), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_tensors_without_plain_memory_are_refused(torch):
    dense = torch.ones(8, 8)
    for odd in (dense.to_sparse(), dense.to("meta"), dense.to(torch.float8_e5m2fnuz)):
        with pytest.raises(pg.Error, match="accepted"):
            pg.gemm(odd, odd)


FIRST_CALL = """
import threading
import torch
from torch._subclasses import FakeTensorMode
import portable_gemm as pg

a = torch.ones(4, 8)
b = a.T

def multiply():
    print(pg.gemm(a, b).sum().item())

"""


@pytest.mark.toolchain
@pytest.mark.parametrize(
    "script",
    [
        "with FakeTensorMode(allow_non_fake_inputs=True): pg.plan(a, b)\nmultiply()",
        "torch.func.functionalize(lambda x: pg.plan(a, b) and x)(a)\nmultiply()",
        "threading.Thread(target=lambda: threading.main_thread().join() or multiply()).start()",
    ],
    ids=["under a mode", "under a transform", "after the main thread"],
)
def test_the_setting_of_the_first_call_does_not_matter(script):
    assert python("-c", FIRST_CALL + script, PORTABLE_GEMM_BACKEND="emulator").stdout == "128.0\n"
