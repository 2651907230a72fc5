"""NumPy's own tests of matmul, from the installed package. docs/api.md lists the differences."""

import numpy as np
import pytest
from numpy._core.tests.test_multiarray import MatmulCommon

import portable_gemm as pg

NARROW = "bhBH"


def matmul(a, b):
    """`gemm`, but for the differences that these tests would stop at."""
    if np.asarray(a).dtype == bool:  # Some tests end with this type, whatever `types` says.
        with pytest.raises(pg.Error, match="accepted"):
            pg.gemm(a, b)
        return np.matmul(a, b)
    result = pg.gemm(np.asarray(a), np.asarray(b))
    given = np.asarray(a).dtype
    assert result.dtype == (np.int32 if given.char in NARROW else given)
    return result.astype(given)[()]


class Quick(MatmulCommon):
    matmul = staticmethod(matmul)
    types = "?bef"  # The tests leave the first out where it makes no sense.

    @pytest.fixture(autouse=True, params=["gfx928", pytest.param("sm75", marks=pytest.mark.slow)])
    def target(self, request):
        with pg.use(target=request.param):
            yield

    def test_exceptions(self):
        self.types, self.matmul = self.types[1:], pg.gemm
        super().test_exceptions()


class TestSomeTypes(Quick):
    pass


@pytest.mark.slow
class TestEveryType(Quick):
    types = "".join(code for code in MatmulCommon.types if code not in "gGO")


@pytest.mark.parametrize(
    "a, b",
    [
        *((np.ones(2, code), np.ones(2, code)) for code in "?gGO"),
        (np.ones(2, "f"), np.ones(2, "d")),
        ([1.0], [1.0]),
        (np.ma.ones(2), np.ones(2)),
    ],
)
def test_what_numpy_takes_and_we_refuse(a, b):
    np.matmul(a, b)
    with pytest.raises(pg.Error):
        pg.gemm(a, b)
