"""The shared suite under pytest, and proof that it can fail."""

import functools

import pytest
from planting import planted
from support import ALL_TARGETS, ON_HOPPER, ROOT

import portable_gemm as pg
from portable_gemm.description.fitting import fit
from portable_gemm.description.target import find_target
from portable_gemm.errors import UnsupportedError
from portable_gemm.runtime.selection import current_choice, locate
from portable_gemm.suite import attention, calls, check, grouped
from portable_gemm.suite.cases import CASE_FILES, builtin_cases, read_cases

THE_85 = read_cases(CASE_FILES[0])
SHARES = 48  # Into which a target's cases are dealt.
QUICK_SHARES = {  # How many of them `make test` runs.
    "gfx928": 3,
    **dict.fromkeys(("sm70", "sm75", "sm90", "gfx942", "gfx1100"), 1),
}
FIRST = "*congruous.tensor_op_64x64x32_32x32x32_16x16x16"


def skipped(cases, target):
    names = []
    for case in cases:
        try:
            fit(case.kernel, find_target(target))
        except UnsupportedError:
            names.append(case.name)
    return names


@functools.cache
def runnable(target):
    """It takes a second for each target, so it must not happen while tests are collected."""
    cases = builtin_cases(find_target(target))
    left_out = skipped(cases, target)
    return [case for case in cases if case.name not in left_out]


def every_run():
    for number, target in enumerate(ALL_TARGETS):
        for share in range(SHARES):
            is_quick = (share + 7 * number) % SHARES < QUICK_SHARES.get(target, 0)
            yield pytest.param(target, share, marks=[] if is_quick else pytest.mark.slow)


@pytest.mark.parametrize("target, share", list(every_run()))
def test_cases(target, share):
    with pg.use("emulator", target):
        found = {case.name: check.failures(case) for case in runnable(target)[share::SHARES]}
    assert found and found == {name: [] for name in found}


@pytest.mark.gpu
@pytest.mark.parametrize("target", ON_HOPPER)
def test_every_case_on_the_card(command, target):
    cases = builtin_cases(find_target(target))
    status, output, _ = command("suite", "--backend=cuda", "--target", target, "--gtest_brief")
    assert status == 0, output
    passed = len(cases) - len(skipped(cases, target)) + len(attention.CASES + grouped.CASES)
    assert f"[  PASSED  ] {passed} tests." in output


@pytest.mark.slow
@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize(
    "name, cases", [("attention", attention.CASES), ("grouped", grouped.CASES)]
)
def test_the_other_operations_cases(command, target, name, cases):
    status, output, _ = command("suite", "--target", target, f"--gtest_filter=*{name}.*")
    assert status == 0 and f"[  PASSED  ] {len(cases)} tests." in output, output


@pytest.mark.slow
@pytest.mark.parametrize(
    "case, right, wrong, message",
    [
        ("f16_few_rows", "work.inner_batch = share.group;", "", "In the result"),
        ("f16_gradient", "work.k = share.first;", "", "In the gradient"),
        ("f16_experts", "weights[i / RUN] *", "", "In the result"),
    ],
)
def test_a_grouped_cases_faults(command, case, right, wrong, message):
    with planted("gfx928", right, wrong):
        status, output, _ = command("suite", f"--gtest_filter=*grouped.{case}")
    assert status == 1 and message in output


@pytest.mark.parametrize(
    "right, wrong, message",
    [
        pytest.param("x *= args.scale;", "x *= args.scale;", "[  PASSED  ] 1 test", id="as it is"),
        ("x *= args.scale;", "", "In the gradient of k"),
        ("args.queries - 1 -", "args.queries -", "In the result"),
    ],
)
@pytest.mark.slow
def test_an_attention_case_and_its_faults(command, right, wrong, message):
    with planted("gfx928", right, wrong):
        status, output, _ = command("suite", "--gtest_filter=*attention.f16_gradients")
    assert status == (right != wrong) and message in output


@pytest.mark.parametrize(
    "target",
    [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK_SHARES)) for x in ALL_TARGETS],
)
def test_the_exact_skips(target):
    listed = (ROOT / "tests" / "suite" / "skips.txt").read_text().splitlines()
    wanted = [name for *targets, name in map(str.split, listed) if target in targets]
    assert skipped(builtin_cases(find_target(target)), target) == wanted
    assert len(THE_85) == 85
    assert len(skipped(THE_85, target)) == (12 if target == "sm60" else 0)


@pytest.mark.parametrize("target", ["sm70", "sm75", "sm80", "sm90", "gfx928", "gfx90a", "gfx942"])
def test_matrix_instructions_are_used(target):
    cases = [case for case in THE_85 if target == "gfx928" or case.kernel.a.startswith("f16")]
    instructions = {fit(case.kernel, find_target(target)).instruction for case in cases}
    assert {(each.op_class, each.pipeline) for each in instructions} == {("tensorop", "warp")}


def test_amds_accumulator_layout_fails_on_gfx928(command, tmp_path):
    row = (ROOT / "backends" / "hip" / "gfx928.yaml").read_text()
    wrong = tmp_path / "wrong.yaml"
    wrong.write_text(row.replace("m0 m1 m2 m3 n0 n1 ; n2 n3", "n0 n1 n2 n3 m2 m3 ; m0 m1"))
    status, output, _ = command("suite", "--target", wrong, f"--gtest_filter={FIRST}")
    assert status == 1
    assert "elements are wrong. The first is at row 0, column " in output


@pytest.mark.parametrize(
    "target", ["gfx928", *(pytest.param(x, marks=pytest.mark.slow) for x in ("sm75", "sm80"))]
)
def test_a_lost_barrier_fails(command, target):
    with planted(target, "block_barrier();  // The stage to read", "//"):
        assert command("suite", f"--gtest_filter={FIRST}")[0] == 1


def test_a_rounding_fault_fails_only_on_random_values():
    case = next(case for case in THE_85 if case.kernel.a.startswith("tf32"))
    with planted("gfx928", "bits + LOW / 2 + (bits >> DROPPED & 1)", "bits"):
        assert locate(current_choice()).runtime.is_emulated
        (failure,) = check.failures(case)
    assert failure.startswith("On random values")


def test_a_signed_instruction_fails_the_unsigned_cases():
    case = next(case for case in THE_85 if case.kernel.a.startswith("u8"))
    with planted("gfx928", "16x16x32_u8", "16x16x32_i8"):
        assert len(check.failures(case)) == 2


@pytest.mark.parametrize(
    "right, wrong",
    [(None, None), ("H::BIAS - 1", "H::BIAS - 2"), ("k * IN_STEP / STEP", "0")],
    ids=["as it is", "decoder", "scales"],
)
def test_a_users_quantised_case_and_its_faults(command, tmp_path, right, wrong):
    """The first has fewer codes in a row than its block could hold."""
    tiles = (
        'threadblock: 16x64x128, warp: 16x16x128, b_coding: "mxfp4 scales=e8m0 block=1x32 run=2"'
    )
    fields = f'{{a: "f16:row", b: "f16:column", c: "f32:row", {tiles}}}'
    cases = (f"- {{name: k{k}, problem: [5, 40, {k}], kernel: {fields}}}" for k in (32, 200))
    (path := tmp_path / "cases.yaml").write_text("\n".join(["cases:", *cases]))
    with planted("gfx928", right or "STEP", wrong or "STEP"):
        assert command("suite", "--cases", path)[0] == int(bool(wrong))


def test_a_card_that_flushes_subnormals_passes(monkeypatch):
    def flushing(case, sets):
        flushed = {name: x * (abs(x) >= 2**-14) for name, x in sets[0].items()}
        return calls.call(case, [flushed])

    monkeypatch.setattr(check, "call", flushing)
    case = next(x for x in builtin_cases(find_target("gfx90a")) if x.name.endswith("strided_batch"))
    with pg.use(target="gfx90a"):
        assert check.failures(case) == []
