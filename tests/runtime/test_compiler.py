"""A library that does not load is reported with its own cause."""

import os

import pytest

from portable_gemm.errors import BackendError
from portable_gemm.runtime.compiler import load_library

NOT_A_LIBRARY = bytes(4096)


def test_a_bad_library_is_not_blamed_on_the_temporary_folder():
    with pytest.raises(BackendError, match=r"does not load: .*kernel\.so") as raised:
        load_library(NOT_A_LIBRARY)
    assert "TMPDIR" not in str(raised.value)


def test_a_temporary_folder_where_no_code_may_run(monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.X_OK)  # As under noexec.
    with pytest.raises(BackendError, match="Set TMPDIR"):
        load_library(NOT_A_LIBRARY)
