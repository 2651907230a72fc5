"""Finds somewhere to run a CUDA target and a HIP target: the GPU for its own, else the emulator."""

import os

import numpy as np

import portable_gemm as pg

EMULATED_TARGETS = {"cuda": "sm90", "hip": "gfx928"}


def one_place_per_vendor() -> list[tuple[str, dict[str, str]]]:
    """Each is a description, and the arguments for `pg.use`."""
    places = []
    for backend, target in EMULATED_TARGETS.items():
        if _works(backend):
            places.append((f"{backend} on this machine's GPU", {"backend": backend}))
        else:
            places.append((f"{target}, EMULATED", {"backend": "emulator", "target": target}))
    return places


def _works(backend: str) -> bool:
    if os.environ.get("PORTABLE_GEMM_BACKEND", "").lower() == "emulator":
        return False
    try:
        with pg.use(backend=backend):
            pg.plan(np.ones(1, np.float16), np.ones(1, np.float16))
    except pg.Error as error:
        print(f"Using the emulator for {backend}: {str(error).split('. ')[0]}.")
        return False
    return True
