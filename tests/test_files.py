import errno
import os

import pytest

import portable_gemm as pg
from portable_gemm.files import require_writable, write_output


def test_a_file_is_written_whole_or_not_at_all(tmp_path, monkeypatch):
    write_output(path := tmp_path / "report", b"old")

    def disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", disk_full)
    with pytest.raises(pg.Error, match="No space left"):
        write_output(path, b"new")
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["report"]


def test_a_hopeless_output_is_refused_before_the_work(tmp_path):
    (tmp_path / "file").touch()
    require_writable(tmp_path / "new" / "folder" / "report")
    for path in (tmp_path, tmp_path / "file" / "report"):
        with pytest.raises(pg.Error, match="cannot write"):
            require_writable(path)
