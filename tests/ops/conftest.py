import pytest
from support import CUDA_TARGETS, HIP_TARGETS

import portable_gemm as pg

PLACES = [
    *(pytest.param("emulator", x, marks=[pytest.mark.slow] * (x != "gfx928")) for x in HIP_TARGETS),
    *(pytest.param("emulator", x, marks=[pytest.mark.slow] * (x != "sm90")) for x in CUDA_TARGETS),
    *(pytest.param("cuda", x, marks=pytest.mark.gpu) for x in ("sm70", "sm75", "sm80", "sm90")),
]


@pytest.fixture(
    params=[pytest.param(x.values, marks=x.marks, id="-".join(x.values)) for x in PLACES]
)
def target(request):
    """Every target on the emulator, and those that an H100 runs."""
    with pg.use(*request.param):
        yield request.param[1]
