"""Every example in the README and the manual runs."""

import re
import shlex
import subprocess
import sys

import pytest
import standins
from support import ROOT, python

PAGES = {x.name: x.read_text() for x in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
TOOLCHAIN, SLOW, GPU = pytest.mark.toolchain, pytest.mark.slow, pytest.mark.gpu
# The shell commands that are not `portable-gemm`, and what runs them.
RUN_ELSEWHERE = {
    "make test": ".ci/run",
    "make demo": "test_the_readmes_demo",
    "pip install": "test_the_install_commands",
    "python -m pip": "hip/test_offline_install.py",
    "cmake": "test_the_c",
    "source /opt/dtk/env.sh": "the stand-in for DTK, which sets the same variables",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(x, comments=True)[1:] for x in lines if not x.startswith((*RUN_ELSEWHERE,))]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[TOOLCHAIN] * bool(re.search("import (torch|onnx)", text)))
        for page, text in PAGES.items()
        if blocks(page, "python")
    ],
)
def test_the_python(page):
    done = python("-c", "\n".join(blocks(page, "python")))
    assert done.returncode == 0, done.stderr


SHELL_MARKS = {
    **dict.fromkeys(("README.md", "porting.md", "hygon.md", "amd.md"), (TOOLCHAIN, SLOW)),
    **dict.fromkeys(("migrating.md", "suite.md"), (SLOW,)),
    "profiling.md": (GPU,),
}


@pytest.mark.parametrize(
    "page", [pytest.param(x, marks=SHELL_MARKS.get(x, ())) for x in PAGES if commands(x)]
)
@pytest.mark.toolchain
def test_the_commands(page, tmp_path):
    variables = {"PORTABLE_GEMM_BACKEND": "cuda" if page == "profiling.md" else "emulator"}
    if stand_in := {"hygon.md": standins.dtk, "amd.md": standins.rocm}.get(page):
        variables = stand_in(tmp_path / "toolkit") | {"GTEST_FILTER": "*ragged*"}
    if page == "profiling.md":  # Its tuning results must not reach other tests.
        variables["PORTABLE_GEMM_CACHE_DIR"] = tmp_path / "cache"
    for arguments in commands(page):
        done = python("-m", "portable_gemm", *arguments, **variables)
        if arguments[0] == "tune" and page != "profiling.md":  # test_records.py runs it on a card.
            assert "needs a GPU" in done.stderr
        else:
            assert done.returncode == 0, (arguments, done.stdout[-500:], done.stderr[-1500:])


@TOOLCHAIN
@SLOW
def test_the_c(tmp_path):
    (tmp_path / "layer.c").write_text(*blocks("export.md", "c"))
    script = "".join(blocks("export.md", "sh")).replace(
        "portable-gemm", f"{sys.executable} -m portable_gemm"
    )
    script += "cc -Wall -Werror -fPIC -c -I kernels layer.c\n"
    script += "cc -shared -o layer.so layer.o kernels/build/libpg_kernels.a"
    subprocess.run(["sh", "-ec", script], check=True)
    assert b" T pg_GemmTensor" in subprocess.check_output(["nm", "layer.so"])


def test_the_files(command, tmp_path):
    assert [page for page in PAGES if blocks(page, "yaml")] == ["suite.md", "targets.md"]
    for page in ("suite.md", "targets.md"):
        (tmp_path / page).write_text(*blocks(page, "yaml"))
    status, output, _ = command("suite", "--cases", "suite.md", "--target", "./targets.md")
    assert status == 0 and "gfx939" in output and "PASSED  ] 2 tests" in output


@pytest.fixture
def checkout(tmp_path):
    subprocess.run(["cp", "-r", *ROOT.glob("[!.]*"), tmp_path], check=True)


@TOOLCHAIN
@SLOW
@pytest.mark.parametrize(
    "line",
    sorted(
        {
            x
            for page in PAGES
            for x in re.findall(r"(?m)^pip install .*", "".join(blocks(page, "sh")))
        }
    ),
    ids=lambda line: line.split()[2],
)
def test_the_install_commands(checkout, line):
    subprocess.run([sys.executable, "-m", "venv", "clean"], check=True)
    done = subprocess.run(f"clean/bin/{line}", shell=True, capture_output=True, text=True)
    # An unknown extra is only a warning to pip.
    assert done.returncode == 0 and "does not provide" not in done.stderr, done.stderr
    assert subprocess.check_output(["clean/bin/portable-gemm", "--version"]).startswith(b"portable")


@TOOLCHAIN
@SLOW
def test_the_readmes_demo(checkout):
    assert subprocess.check_output(["make", "demo"], text=True).count("[  PASSED  ]") == 2


@pytest.mark.parametrize("page", PAGES)
def test_the_links(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = folder / (file or page)
        assert path.exists(), file
        titles = re.findall(r"(?m)^#+ (.*)", path.read_text()) if heading else [""]
        assert heading in (re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles)


def test_the_table_of_instructions_is_current():
    table = python(ROOT / "docs" / "instruction_table.py").stdout
    assert "mmac" in table and table in PAGES["targets.md"]
