"""The committed constants, judged on measured problems that they were not fitted to."""

import numpy as np
import pytest
from support import ROOT

from portable_gemm.planning.cost import fitted_constants

FILE = ROOT / "ci" / "measurements.csv.gz"


@pytest.fixture
def fitting(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "ci")
    import fit_model

    return fit_model


@pytest.mark.parametrize("loop", ["through_registers", "asynchronous", "specialised"])
def test_the_favourite_is_nearly_the_fastest(fitting, loop):
    _, unseen = fitting.samples(fitting.read(FILE), loop)
    constants = fitted_constants()[loop]
    losses = unseen.losses(constants)
    assert len(losses) >= 16 and losses.mean() < 1.04
    # The check can fail: a model that takes loads for free picks worse.
    blind = constants._replace(shared=0, loaded_row=0, cache_row=0, latency=0, energy=0)
    assert unseen.losses(blind).mean() > 1.04


@pytest.mark.slow
@pytest.mark.parametrize("loop", [x for x in fitted_constants() if x.startswith(("dec", "scal"))])
def test_likewise_for_quantised_operands(fitting, loop):
    _, unseen = fitting.samples(fitting.read(FILE.with_name(f"quantised_{FILE.name}")), loop)
    constants = fitted_constants()[loop]
    losses = unseen.losses(constants)
    assert len(losses) >= 15 and losses.mean() < 1.07
    assert np.exp(unseen.loss).mean() > 1.15  # What picking blindly among them would lose.
