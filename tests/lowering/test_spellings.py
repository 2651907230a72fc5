import pytest
from support import python

EACH_INSTRUCTION = "--gtest_filter=*ragged.*16_odd:*ragged.*32_odd:*s8_odd:*u8_words"


@pytest.mark.parametrize("spelling", [2, 3])
@pytest.mark.slow
def test_hygons_older_spellings_give_right_results(spelling):
    compiler = f"c++ -DPG_MMAC_SPELLING={spelling}"
    done = python("-m", "portable_gemm", "suite", EACH_INSTRUCTION, CXX=compiler)
    assert done.returncode == 0, done.stdout
    assert (
        len({line for line in done.stdout.splitlines() if line.startswith("instruction: mmac")})
        == 6
    )
