import pytest
import standins


@pytest.fixture(scope="session")
def rocm(tmp_path_factory):
    return standins.rocm(tmp_path_factory.mktemp("rocm"))


@pytest.fixture(scope="session")
def dtk(tmp_path_factory):
    return standins.dtk(tmp_path_factory.mktemp("dtk"))
