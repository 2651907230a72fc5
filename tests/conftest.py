import os
import shutil
import tempfile

import pytest
from support import Place

import portable_gemm as pg
from portable_gemm.cli.main import main
from portable_gemm.runtime.emulator import EmulatorRuntime

GPU = pytest.mark.gpu
PLACES = [
    pytest.param(("emulator", "gfx928"), id="gfx928"),
    pytest.param(("emulator", "sm90"), id="sm90"),
    pytest.param(("emulator", "sm75"), id="sm75", marks=pytest.mark.slow),
    pytest.param(("cuda", None), id="card", marks=GPU),
    pytest.param(("cuda", "sm75"), id="sm75-on-card", marks=GPU),
]


def pytest_addoption(parser):
    parser.addoption("--kernel-cache", help="Keep compiled kernels here, for quicker reruns.")


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # Workers inherit the environment that is set here.
        return
    for name in list(os.environ):
        if name.startswith(("PORTABLE_GEMM_", "GTEST_")):
            del os.environ[name]
    # Many tests start Python anew, and would each spend a second on compiling the package.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    cache = config.getoption("--kernel-cache")
    if not cache:
        cache = tempfile.mkdtemp(prefix="portable_gemm_tests_")
        config.add_cleanup(lambda: shutil.rmtree(cache))
    os.environ.update(PORTABLE_GEMM_CACHE_DIR=cache, PORTABLE_GEMM_BACKEND="emulator")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "torch" in item.fixturenames:
            item.add_marker(pytest.mark.toolchain)


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture(
    params=[
        pytest.param(("emulator", "gfx928"), id="gfx928"),
        pytest.param(("cuda", None), id="card", marks=GPU),
    ]
)
def device(request, torch):
    """Runs the test on the emulator and on the card, and gives the device for its tensors."""
    name = "cuda" if request.param[0] == "cuda" else "cpu"
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with pg.use(*request.param):
        yield name


@pytest.fixture
def launches(monkeypatch):
    """The list of kernels that the emulator has started."""
    started, launch = [], EmulatorRuntime._launch

    def counted(runtime, function, *others):
        started.append(function.program)
        launch(runtime, function, *others)

    monkeypatch.setattr(EmulatorRuntime, "_launch", counted)
    return started


@pytest.fixture(params=PLACES)
def place(request):
    """Runs the test for a HIP and a CUDA target on the emulator, and on the card."""
    with pg.use(*request.param):
        yield Place(request.param[0])


@pytest.fixture
def command(capsys):
    """Runs `portable-gemm`, and gives its exit status, output and error output."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, *capsys.readouterr()

    return run
