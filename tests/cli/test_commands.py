import pytest
from support import ROOT, python

import portable_gemm as pg
from portable_gemm.description.kernel import read_kernel_file

KERNEL_FILE = ROOT / "examples" / "kernel.yaml"


@pytest.mark.parametrize("target, word", [("sm75", "mma.sync"), ("gfx928", "__builtin_hcu_mmac")])
def test_emit_prints_what_lower_gives(command, target, word):
    status, output, _ = command("emit", KERNEL_FILE, "--target", target)
    assert (status, output) == (0, pg.lower(read_kernel_file(KERNEL_FILE), target))
    assert word in output and "#include" not in output


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["emit", "absent.yaml"], "cannot read absent.yaml"),
        (["emit", KERNEL_FILE, "--target", "sm76"], "unknown target"),
        (["suite", "--backend", "metal"], "unknown backend"),
        (["profile", "--A=f16:diagonal"], "unknown layout"),
        (["profile", "--workloads"], "needs a GPU"),
    ],
)
def test_mistakes_exit_with_2_and_no_traceback(arguments, message):
    done = python("-m", "portable_gemm", *arguments)
    assert done.returncode == 2
    assert message in done.stderr and "Traceback" not in done.stderr
