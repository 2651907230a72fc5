"""One plan serves many numbers of rows. Each call must still keep to its own."""

import random
from unittest import mock

import numpy as np
import pytest
from support import assert_same, kernel, product, whole

import portable_gemm as pg
from portable_gemm.ops import calls
from portable_gemm.ops import product as operation
from portable_gemm.ops.place import Place, ThroughCopies


@pytest.mark.parametrize("k, split_k", [(64, None), pytest.param(999, 3, marks=pytest.mark.slow)])
def test_drawn_rows_touch_nothing_beyond_them(target, k, split_k):
    """What follows the rows in memory is NaN in the inputs, and must stay as it is in `out`."""
    b, draw = whole(136, k).T, random.Random(target)
    for rows in [*draw.sample(range(2, 17), 3), *draw.sample(range(513, 577), 2)]:
        a, scale = np.full((600, k), np.nan, np.float16), np.full((600, 1), np.nan, np.float32)
        a[:rows], scale[:rows], out = whole(rows, k), whole(rows, 1), np.full((600, 136), 7.0, "f4")
        settings = {"inputs": [scale[:rows]], "out": out[:rows], "split_k": split_k}
        pg.gemm(a[:rows], b, epilogue=lambda total, x: total * x, **settings)
        assert_same(out[:rows], product(a[:rows], b) * scale[:rows])
        assert (out[rows:] == 7).all()


def test_a_batch_whose_stride_is_the_rounded_rows_stays_a_batch():
    a, b, out = whole(3, 16, 8), whole(8, 8), np.full((3, 16, 8), 7, np.float16)
    pg.gemm(a[:, :13], b, out=out[:, :13])
    assert_same(out[:, :13], product(a[:, :13], b))
    assert (out[:, 13:] == 7).all()


@pytest.mark.parametrize("leading", [(), (1,)])
def test_neighbouring_rows_are_planned_once(leading):
    b = whole(24, 40).T
    with mock.patch.object(operation, "plan_product", wraps=operation.plan_product) as planning:
        for rows in range(33, 49):
            a, c = whole(*leading, rows, 40), whole(*leading, rows, 24)
            assert_same(pg.gemm(a, b, c, alpha=2), 2 * product(a, b) + c)
    assert planning.call_count == 1


def test_plans_and_dlpack_arrays_share_them_too():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    b = whole(24, 56).T
    with mock.patch.object(operation, "plan_product", wraps=operation.plan_product) as planning:
        pg.plan(whole(11, 56), b), pg.plan(whole(12, 56), b)
        assert_same(pg.gemm(Foreign(a := whole(13, 56)), b), product(a, b))
    assert planning.call_count == 1
    slots = calls._calls.slots
    pg.gemm(Foreign(a), b)
    assert calls._calls.slots == slots


def test_host_arrays_that_are_copied_to_the_device(monkeypatch):
    """A copy is dense, so if it is column-major its strides follow the number of rows."""
    monkeypatch.setattr(Place, "route", lambda _, views, outputs: ThroughCopies(views, outputs))
    b, tall = whole(16, 48).T, whole(32, 48)
    for c in (whole(32, 16), whole(16, 32).T, whole(32, 1), whole(64, 16)[::-2]):
        for rows in (10, 12):
            got = pg.gemm(tall[:rows], b, c[:rows])
            assert_same(got, product(tall[:rows], b) + c[:rows])
    calls.forget_calls()


def test_a_column_major_result_of_single_rows():
    b, chosen = whole(8, 8).T, kernel(c="f16:column")
    for a in (whole(16, 1, 8), whole(3, 5, 8)):
        assert_same(pg.gemm(a, b, kernel=chosen), product(a, b))


def test_a_plan_for_tensors_that_need_gradients_does_not_stop_their_recording(torch):
    b = torch.ones(8, 8, requires_grad=True)
    pg.plan(torch.ones(5, 8), b)
    assert pg.gemm(torch.ones(6, 8), b).requires_grad


def test_a_neighbour_is_checked_like_any_call():
    b, a = whole(8, 8), whole(1, 14, 8)
    for c in (whole(1, 13, 8), whole(13, 8)):
        pg.gemm(a[:, :13], b, c)
        with pytest.raises(pg.Error, match="does not broadcast"):
            pg.gemm(a, b, c)
    pg.gemm(a[0, :6], b, out=a[0, 7:13])
    with pytest.raises(pg.Error, match="shares memory"):
        pg.gemm(a[0, :7], b, out=a[0, 6:13])
    pg.gemm(whole(2, 6, 8), b)
    for other in (whole(3, 5, 8), whole(2, 9, 8)[:, :7], whole(7, 1, 8)):
        assert_same(pg.gemm(other, b), product(other, b))
