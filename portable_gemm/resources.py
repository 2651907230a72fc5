"""Finds the data folders, which lie inside an installed package and beside it in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent


def data_folder(name: str) -> Path:
    """The path of `backends`, `kernels_cuda` or `kernels_hip`."""
    installed = PACKAGE / name
    return installed if installed.is_dir() else PACKAGE.parent / name
