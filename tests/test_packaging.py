"""Installs the package into clean environments, and uses it there, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.toolchain
SLOW = pytest.mark.slow
DECLARED = re.search(r"dependencies = \[(.*)\]", (ROOT / "pyproject.toml").read_text())[1]
PYTHONS = {
    "oldest": ("python3.10", [f"{x}=={y}" for x, y in re.findall(r"(\w+)>=([\d.]+)", DECLARED)]),
    "newest": ("python3.13", []),
}


def run(*command, folder, status=0, **variables):
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout + done.stderr


def distribution(form, folder):
    """What to give pip."""
    source = folder / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    if form == "git":
        author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for step in (["init"], ["add", "."], [*author, "commit", "--no-verify", "-m", "Test"]):
            run("git", *step, folder=source)
        return f"git+{source.as_uri()}"
    run(sys.executable, "-m", "build", f"--{form}", "--outdir", folder / "built", folder=source)
    shutil.rmtree(source)
    return next((folder / "built").iterdir())


@pytest.mark.parametrize("age", ["oldest", pytest.param("newest", marks=SLOW)])
@pytest.mark.parametrize(
    "form", ["wheel", pytest.param("sdist", marks=SLOW), pytest.param("git", marks=SLOW)]
)
def test_a_clean_installation(tmp_path, form, age):
    (name, pins), tools = PYTHONS[age], tmp_path / "environment" / "bin"
    run(ROOT / ".toolchains" / name / "bin" / "python", "-m", "venv", tools.parent, folder=tmp_path)
    run(
        tools / "pip",
        "install",
        "--no-compile",
        distribution(form, tmp_path),
        *pins,
        folder=tmp_path,
    )
    assert list(tools.parent.glob("lib/*/site-packages/portable_gemm/py.typed"))

    def command(*arguments, **settings):
        return run(tools / "portable-gemm", *arguments, folder=tmp_path, **settings)

    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    run(tools / "python", "-c", example, folder=tmp_path)
    some = ["--gtest_filter=*gemm_ragged.f16*"] if form == "wheel" else []
    for target in ("gfx928", "sm90") if some else ("gfx928",):
        assert "[  PASSED  ]" in command("suite", "--target", target, *some)
    assert "Usage" in command("port", "--help") and " yes " in command("profile", "--m=9", "--k=9")
    assert "1 kernel for sm75" in command(
        "export", "*F16_F16_Relu_AlignTensor_Sm75", "--target=sm75", "-o", "kernels"
    )

    bare = {"PATH": str(tools), "PORTABLE_GEMM_CACHE_DIR": str(tmp_path / "empty"), "CXX": ""}
    assert "apt install g++" in command("suite", status=2, **bare)
    (tmp_path / "kernel.yaml").write_text((ROOT / "examples" / "kernel.yaml").read_text())
    for arguments, extra in (
        (["port", "a:b"], "torch"),
        (["port", "owner/model"], "hf"),
        (["port", "model.onnx"], "onnx"),
        (["build", "kernel.yaml", "--target", "sm80"], "cuda12"),
    ):
        assert f"portable_gemm[{extra}]" in command(*arguments, "-o", "out", status=2)
