"""Bad input is refused with its cause, and plans hold to what they were made for."""

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, kernel, product, whole

import portable_gemm as pg

A, B = whole(8, 16), whole(24, 16).T
INTEGERS = {"a": A.astype("i1"), "b": B.astype("i1")}


@pytest.mark.parametrize(
    "changes, error, message",
    [
        ({"b": whole(15, 24)}, ValueError, r"\(8, 16\).*\(15, 24\)"),
        ({"a": whole(2, 8, 16), "b": whole(3, 16, 24)}, ValueError, "batch sizes"),
        ({"a": np.array(1, "f2")}, ValueError, "a has no axes"),
        ({"a": [[1.0]]}, TypeError, "a is of type list; accepted"),
        ({"b": None}, TypeError, "b is of type NoneType"),
        ({"c": 2}, TypeError, "c is of type int"),
        ({"a": np.ma.masked_array(A)}, TypeError, "mask"),
        ({"b": B.astype("f4")}, TypeError, "a is f16 and b is f32"),
        ({"a": A.astype(object)}, TypeError, "object; accepted: float16"),
        ({"a": A.astype(ml_dtypes.float8_e3m4)}, TypeError, "float8_e3m4; accepted"),
        ({"c": whole(8, 23)}, ValueError, "does not broadcast"),
        ({"c": whole(2, 8, 24)}, ValueError, "does not broadcast"),
        ({"c": whole(8, 24, dtype="i1")}, TypeError, "c is s8"),
        ({"bias": whole(8)}, ValueError, r"one value per column: \(24,\)"),
        ({"bias": whole(24, 1)}, ValueError, "one value per column"),
        ({"a": whole(9, 16)}, ValueError, r"out has shape \(8, 24\)"),
        ({"activation": "gleu"}, ValueError, "Did you mean 'gelu'"),
        ({"activation": ["relu"]}, TypeError, "activation must be one of"),
        ({"out_dtype": "f32"}, TypeError, "out is f16, but out_dtype is f32"),
        ({"precision": "tf32"}, ValueError, "for f32 operands"),
        ({"split_k": 0}, ValueError, "at least 1"),
        ({"split_k": 1.5}, TypeError, "whole number"),
        ({"alpha": "2"}, TypeError, "alpha must be a number"),
        ({"alpha": None}, TypeError, "alpha must be a"),
        ({"alpha": 1j}, TypeError, "real number"),
        ({"alpha": 1e300}, ValueError, "too large for f32"),
        ({"alpha": np.ones(2)}, ValueError, "one number"),
        ({"kernel": "fast"}, TypeError, "must be a portable_gemm.Kernel"),
        ({"kernel": kernel(), "activation": "relu"}, ValueError, "contradicts the kernel"),
        ({"kernel": kernel(b="f16:row")}, ValueError, "b is f16:column, but the kernel is for"),
        ({"kernel": kernel(a="bf16:row", b="bf16:column")}, TypeError, "a is f16, but the kernel"),
        (
            {"kernel": kernel(threadblock=(128, 256, 64), warp=(64, 64, 64), stages=3)},
            ValueError,
            "needs 147,456 bytes of shared memory; gfx928 has 65,536",
        ),
    ],
)
def test_refusals_name_the_cause_and_leave_out_alone(changes, error, message):
    out = np.full((8, 24), 5, np.float16)
    pg.gemm(A, B, out=out.copy())  # A call like it that succeeded must not let this one through.
    with pytest.raises(error, match=message) as caught:
        pg.gemm(**{"a": A, "b": B, "out": out} | changes)
    assert isinstance(caught.value, pg.Error)
    assert (out == 5).all()


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"alpha": 0.5}, "whole alpha"),
        ({"alpha": 2**31}, "whole alpha"),
        ({"activation": "gelu"}, "relu6"),
    ],
)
def test_limits_of_an_integer_result(changes, message):
    with pytest.raises(ValueError, match=message):
        pg.gemm(**INTEGERS, **changes)


@pytest.mark.parametrize(
    "alpha", [2, 2.0, np.float16(2), np.int64(2), np.array(2.0), np.array([2])]
)
def test_kinds_of_scalar(alpha):
    assert_same(pg.gemm(A, B, alpha=alpha), 2 * product(A, B))


def test_out_of_memory_is_clear_and_passes():
    huge = np.broadcast_to(A[:1], (2**40, 16))
    with pytest.raises(MemoryError, match="cannot allocate") as caught:
        pg.gemm(huge, B)
    assert isinstance(caught.value, pg.Error)
    assert_same(pg.gemm(A, B), product(A, B))


def test_a_plan_runs_nothing_until_it_is_called():
    out = np.zeros((8, 24), np.float16)
    run = pg.plan(A, B, alpha=2, activation="relu", out=out)
    assert not out.any()
    assert_same(run(A, B), (2 * product(A, B)).clip(0))
    assert_same(run(-A, B, alpha=3, activation="relu", out=out), (-3 * product(A, B)).clip(0))


def test_a_plan_keeps_its_target_and_result_type():
    with pg.use(target="sm90"):
        run = pg.plan(A, B, out=np.empty((8, 24), np.float32))
    with pg.use(backend="cuda", target="gfx928"):
        assert run(A, B).dtype == np.float32
    assert run.kernel.pipeline == "specialised"


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"a": whole(9, 16)}, r"a is f16 of shape \(9, 16\), but in the plan it is f16 of shape"),
        ({"bias": None}, "bias is absent"),
        ({"c": whole(8, 24)}, "in the plan it is absent"),
        ({"activation": "relu"}, "differs from the plan's"),
        ({"gamma": 1}, "takes no argument 'gamma'"),
    ],
)
def test_a_plan_refuses_other_calls(changes, message):
    arguments = {"a": A, "b": B, "bias": whole(24)}
    run = pg.plan(**arguments)
    run(**arguments)
    with pytest.raises(pg.Error, match=message):
        run(**arguments | changes)
