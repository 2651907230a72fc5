import pytest
from planting import planted

SMALL = ("--m=40", "--n=24", "--k=72")


def test_the_emulator_verifies_and_shows_no_time(command):
    status, output, _ = command("profile", *SMALL, "--bias", "--activation=gelu")
    assert status == 0 and "EMULATED" in output
    assert output.splitlines()[-1].split()[5:10] == ["yes", "-", "-", "-", "-"]


def test_a_wrong_result_fails(command):
    with planted("gfx928", "multiply_add(alpha,", "multiply_add(alpha * 1.01f,"):
        status, output, _ = command("profile", *SMALL)
    assert status == 1 and "WRONG" in output


@pytest.mark.gpu
def test_a_card_gives_a_ratio(command):
    status, output, _ = command("profile", "--backend=cuda", *SMALL)
    verified, ours, _, baseline, ratio = output.splitlines()[-1].split()[3:8]
    assert (status, verified) == (0, "yes")
    assert float(ratio) == pytest.approx(float(baseline) / float(ours), rel=0.1)


@pytest.mark.gpu
def test_a_wrong_result_on_the_card_fails(command, monkeypatch):
    from portable_gemm.profiler import trial

    def last_element_wrong(*arguments, gemm=trial.gemm, **keywords):
        result = gemm(*arguments, **keywords)
        result[-1, -1] += 0.25
        return result

    monkeypatch.setattr(trial, "gemm", last_element_wrong)
    status, output, _ = command("profile", "--backend=cuda", *SMALL)
    assert status == 1 and "1 of 960 elements are wrong" in output
