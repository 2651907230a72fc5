"""Each drawn kernel is right against a wider reference, or is refused before compiling."""

import functools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planting import planted
from strategies import SEEDED, Problem, examples, kernel_fields, problems
from support import CUDA_TARGETS, HIP_TARGETS, Place, kernel

import portable_gemm as pg
from portable_gemm.description.kernel import operands
from portable_gemm.suite import calls, check
from portable_gemm.suite.cases import Case

PADDING = 16
PROBLEMS = 20  # For each kernel of the long runs.


def viewed(array, how):
    """The same shape and grain, cut from a larger buffer whose other elements must not matter."""
    turned = array.ndim > 1 and array.strides[-2] < array.strides[-1]
    array = array.swapaxes(-1, -2) if turned else array
    length, start, step = array.shape[-1], int(how == "shifted"), 1 + (how == "stepped")
    around = np.empty((*array.shape[:-1], step * length + PADDING * (how != "dense")), array.dtype)
    around.view(np.uint8)[...] = 0xFF  # NaN, in a float.
    view = around[..., start : start + step * length : step]
    view = view[..., ::-1] if how == "reversed" else view
    view[...] = array
    if how == "broadcast" and len(view):
        view = np.broadcast_to(view[:1], view.shape)
    return view.swapaxes(-1, -2) if turned else view


def assert_right(problem, backend):
    case, views = problem
    if not views:
        assert check.failures(case) == [], problem
        return
    draw = functools.partial(check._draw, np.random.default_rng(0), case.kernel, False)
    inputs = {name: viewed(x, views[name]) for name, x in calls.input_sets(case, draw)[0].items()}
    result = operands(case.kernel)[2]
    shape = case.problem[:2] if result.row_major else case.problem[1::-1]
    out = np.zeros((*inputs["a"].shape[:-2], *shape), result.type.dtype)
    out = viewed(out, views["out"].replace("broadcast", "dense"))
    out = out if result.row_major else out.swapaxes(-1, -2)
    keywords = {"alpha": case.alpha, "beta": case.beta, "split_k": case.split_k}
    Place(backend).gemm(**inputs, out=out, kernel=case.kernel, **keywords)
    assert check._compare(case, inputs, out, whole=False) is None, problem


def accepted(fields, target):
    """The kernel, or None if it is refused. `lower` compiles nothing."""
    try:
        pg.lower(drawn := pg.Kernel(**fields), target)
    except pg.Error as error:
        assert isinstance(error, (ValueError, TypeError))
        return None
    return drawn


def aimed(targets):
    return st.sampled_from(targets).flatmap(lambda x: st.tuples(st.just(x), kernel_fields(x)))


EMULATED = (*CUDA_TARGETS, "sm90", *HIP_TARGETS)


def test_drawn_kernels():
    ran = []

    @settings(SEEDED, max_examples=25)
    @given(aimed(EMULATED), st.data())
    def check_one(drawn, data):
        target, fields = drawn
        ran.append(each := accepted(fields, target))
        if each:
            with pg.use(target=target):
                assert_right(data.draw(problems(each)), "emulator")

    check_one()
    assert sum(map(bool, ran)) >= 0.8 * len(ran)


@functools.cache
def distinct_kernels(targets, count):
    """Hypothesis varies its draws a little at a time, so these are a sample of many more."""
    draws = examples(aimed(targets), 6 * count)
    kernels = [(target, accepted(fields, target)) for target, fields in draws]
    runnable = [each for each in kernels if each[1]]
    assert len(runnable) >= 0.8 * len(draws)
    return random.Random(0).sample(list(dict.fromkeys(runnable)), count)


def run_problems(target, drawn, backend, number):
    with pg.use(backend, target):
        for problem in examples(problems(drawn), 3 * PROBLEMS, number)[-PROBLEMS:]:
            assert_right(problem, backend)


@pytest.mark.slow
@pytest.mark.parametrize("index", range(100))
def test_many_kernels_on_the_emulator(index):
    run_problems(*distinct_kernels(EMULATED, 100)[index], "emulator", index)


@pytest.mark.gpu
@pytest.mark.parametrize("index", range(250))
def test_many_kernels_on_the_card(index):
    run_problems(*distinct_kernels((*CUDA_TARGETS, "sm90", "sm90"), 250)[index], "cuda", index)


def test_a_stride_that_is_ignored_is_seen():
    views = dict.fromkeys(("a", "b", "out"), "stepped")
    problem = Problem(Case("planted", (9, 9, 9), kernel(alignment=1)), views)
    fault = "else return Op::K_MAJOR ? k_stride : mn_stride;", "else return 2;"
    with planted("gfx928", *fault), pytest.raises(AssertionError, match="planted"):
        assert_right(problem, "emulator")
