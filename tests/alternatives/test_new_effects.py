"""A new effect keeps the family that it was written with."""

import numpy as np
import pymc as pm
import pytest

import pymc_sensitivity as pms
from tests.traces import trace_of


@pytest.mark.parametrize("centred", [True, False])
def test_it_is_withheld_when_the_fitted_effects_get_another_family(centred):
    rng = np.random.default_rng(0)
    taus, noise = rng.lognormal(0, 0.2, 2000), rng.normal(size=(2000, 3))
    with pm.Model() as model:
        tau = pm.LogNormal("tau", 0, 0.2)
        pm.Normal("u", 0, tau if centred else 1, shape=3)
        pm.Deterministic("effect", model["u"] * (1 if centred else tau))
    idata = trace_of(model, tau=taus, u=noise * taus[:, None] if centred else noise)
    quantities = {"old": pm.Normal.dist(0, tau), "own": pm.StudentT.dist(9, sigma=tau)}
    rivals = {"family": {"u": pm.StudentT.dist(9)}, "scale": {"tau.sigma": 0.21}}
    result = pms.what_if(idata, rivals, quantities=quantities, model=model)
    assert result["reliable"].values.tolist() == [[False, True], [True, True]]
    assert "name it in the alternative too" in result["reason"].values[0, 0]
