"""docs/hygon.md's recipe, on the oldest Python and NumPy that Hygon's images ship."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

pytestmark = [pytest.mark.toolchain, pytest.mark.slow]


def test_the_recipe_leaves_numpy_and_pytorch_alone(tmp_path, dtk):
    section = (ROOT / "docs" / "hygon.md").read_text().partition("## Installing with no network")[2]
    record, gather, install = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    image, checkout = tmp_path / "image", tmp_path / "checkout"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "__pycache__"))

    def run(script, python_folder=image / "bin", folder=checkout, **variables):
        path = {"PATH": f"{python_folder}{os.pathsep}{os.environ['PATH']}"}
        environment = os.environ | path | {name: str(value) for name, value in variables.items()}
        return subprocess.check_output(
            ["sh", "-ec", script], cwd=folder, env=environment, text=True
        )

    run(f"python -m venv {image}", ROOT / ".toolchains" / "python3.10" / "bin")
    run("python -m pip install --quiet 'numpy==1.25.*'")
    hygons_torch = image / "lib" / "python3.10" / "site-packages" / "torch-2.4.1+das.dist-info"
    hygons_torch.mkdir()
    (hygons_torch / "METADATA").write_text(
        "Metadata-Version: 2.1\nName: torch\nVersion: 2.4.1+das\n"
    )

    run(record)
    before = (checkout / "keep.txt").read_text()
    run(gather, Path(sys.executable).parent)
    run(install, PIP_CONFIG_FILE=os.devnull, PIP_FIND_LINKS="")
    run(record)
    assert (checkout / "keep.txt").read_text() == before
    assert "numpy==1.25" in before and "torch==2.4.1+das" in before
    output = run("portable-gemm suite '--gtest_filter=*16_odd'", folder=tmp_path, **dtk)
    assert "[  PASSED  ] 2 tests." in output
