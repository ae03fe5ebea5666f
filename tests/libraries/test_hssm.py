import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from tests.libraries.refits import SAMPLER

hssm = pytest.importorskip("hssm")
pytestmark = pytest.mark.slow


def test_an_intercepts_prior_is_on_the_centred_intercept():
    x = np.random.default_rng(0).normal(2, 1, 100)
    truth = {"v": 0.4 * x - 0.3, "a": 1.2, "z": 0.5, "t": 0.3}
    data = hssm.simulate_data("ddm", truth, size=1, random_state=1).assign(x=x)
    prior = {"Intercept": {"name": "Normal", "mu": 0, "sigma": 2}}
    model = hssm.HSSM(data, include=[{"name": "v", "formula": "v ~ 1 + x", "prior": prior}])
    idata = model.sample(draws=500, idata_kwargs={"log_likelihood": False}, **SAMPLER)

    narrower = {"v_Intercept": pm.Normal.dist(0, 0.5)}
    result = pms.what_if(idata, narrower, model=model, var_names="v_Intercept")
    stored = idata["posterior"]["v_Intercept"].values
    centred = stored + x.mean() * idata["posterior"]["v_x"].values
    weights = stats.norm.pdf(centred, 0, 0.5) / stats.norm.pdf(centred, 0, 2)
    assert result["reliable"].item()
    shift = np.average(stored, weights=weights) - stored.mean()
    assert result["shift"].item() == pytest.approx(shift, rel=0.05)
    pms.compute_sensitivity(idata, model=model)
    assert np.isfinite(idata["sensitivity"]["norm"]).all()
