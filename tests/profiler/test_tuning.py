import json
from pathlib import Path

import pytest
from support import assert_same, kernel, product, start_python, whole

import portable_gemm as pg
from portable_gemm.description.target import find_target
from portable_gemm.ops.calls import forget_calls
from portable_gemm.planning.cost import Size
from portable_gemm.planning.tuning import problem_key, save_tuning, tuning_file
from portable_gemm.runtime.emulator import EmulatorRuntime

DEVICE = EmulatorRuntime.device
A, B = whole(40, 64), whole(24, 64).T
KEY = problem_key(kernel(), Size(40, 24, 64, 1), find_target("gfx928"))
ODD = kernel(threadblock=(32, 32, 16), warp=(16, 16, 16), stages=3)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PORTABLE_GEMM_CACHE_DIR", str(tmp_path / "cache"))
    forget_calls()
    yield
    forget_calls()


def test_later_calls_use_a_result():
    assert json.loads(save_tuning(DEVICE, KEY, ODD).read_text())["format"] == 1
    assert pg.plan(A, B).kernel == ODD != pg.plan(A[:32], B).kernel
    assert_same(pg.gemm(A, B), product(A, B))


def test_a_result_that_reorders_sums_is_not_for_calls_that_forbid_that():
    sharing = kernel(threadblock=(32, 32, 64), warp=(32, 32, 16))
    save_tuning(DEVICE, KEY, sharing)
    unsplit = pg.plan(A, B, split_k=1).kernel
    assert pg.plan(A, B).kernel == sharing and unsplit.warp[2] == unsplit.threadblock[2]


def test_a_file_of_format_1_is_read():
    save_tuning(DEVICE, "", ODD).write_text("""
{"format": 1, "device": "EMULATED on the CPU", "kernels": {
 "gfx928 40x24x64x1 f16:row f16:column f16:row": {
  "threadblock": [32, 32, 16], "warp": [16, 16, 16], "stages": 3, "pipeline": "warp",
  "cluster": [1, 1], "ping_pong": false, "swap_operands": false, "split_k_mode": null}}}
""")
    assert pg.plan(A, B).kernel == ODD


@pytest.mark.parametrize("target, is_used", [("sm89", True), ("sm87", True), ("sm90", False)])
def test_results_from_when_a_card_had_no_target_of_its_own(target, is_used):
    save_tuning(DEVICE, KEY.replace("gfx928", "sm80"), ODD)
    with pg.use(target=target):
        assert (pg.plan(A, B).kernel == ODD) == is_used


def test_tuners_at_once_lose_nothing():
    script = """
import sys
from support import kernel
from portable_gemm.planning.tuning import save_tuning
from portable_gemm.runtime.emulator import EmulatorRuntime
for i in range(60):
    save_tuning(EmulatorRuntime.device, f"{sys.argv[1]} {i}", kernel())
"""
    assert [process.wait() for process in [start_python("-c", script, x) for x in "abc"]] == [0] * 3
    assert len(json.loads(tuning_file(DEVICE).read_text())["kernels"]) == 180


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda text: text[:50], "is damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "upgrade portable_gemm"),
        (lambda text: text.replace('"stages": 3', '"stages": 300'), "ignores the tuning result"),
    ],
)
def test_a_bad_file_costs_a_warning_and_not_the_call(damage, message):
    path = save_tuning(DEVICE, KEY, ODD)
    path.write_text(damage(path.read_text()))
    with pytest.warns(RuntimeWarning, match=message):
        assert_same(pg.gemm(A, B), product(A, B))


def test_saving_destroys_no_file_that_it_cannot_read():
    path = save_tuning(DEVICE, KEY, ODD)
    path.write_text('{"format": 2}')
    with pytest.raises(pg.Error, match="upgrade"):
        save_tuning(DEVICE, KEY, ODD)
    path.write_text('{"form')
    with pytest.warns(RuntimeWarning, match="is kept as"):
        save_tuning(DEVICE, KEY, ODD)
    assert [x.read_text() for x in path.parent.glob("*.damaged-*")] == ['{"form']


def test_the_emulator_refuses_to_tune(command):
    status, _, errors = command("tune")
    assert status == 2 and "needs a GPU" in errors


def test_a_call_never_tunes(launches, monkeypatch, tmp_path):
    """So the user's arrays meet one launch. `tune` takes sizes, and makes data of its own."""
    monkeypatch.setenv("PORTABLE_GEMM_CACHE_DIR", str(tmp_path))
    for target in ("sm75", "gfx928"):
        a, c = whole(24, 40), whole(24, 24)
        wanted = a @ a.T + c
        with pg.use(target=target):
            assert (pg.gemm(a, a.T, c, out=c) == wanted).all()
    assert len(launches) == 2 and not list(tmp_path.glob("tuning*"))


@pytest.mark.gpu
def test_tuning_on_the_card(command):
    status, output, errors = command("tune", "--backend=cuda", "--m=200", "--n=264", "--k=2056")
    assert status == 0, errors
    ((key, best),) = json.loads(Path(output.split("kept in ")[1].strip()).read_text())[
        "kernels"
    ].items()
    assert key == "sm90 200x264x2056x1 f16:row f16:column f16:row"
    with pg.use(backend="cuda"):
        assert pg.plan(whole(200, 2056), whole(264, 2056).T).kernel == kernel(**best)
