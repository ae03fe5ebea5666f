"""The edits of whole priors, by name."""

import numpy as np
import pymc as pm
import pytest

import pymc_sensitivity as pms
from tests.traces import trace_of


def test_named_edits_in_what_if():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        b = pm.Flat("b")
        pm.Potential("ridge", -0.5 * b**2)
        pm.Normal("y", b, 0.5, observed=1.0)
        w = pm.Dirichlet("w", pm.Data("weight", np.full(3, 2.0)))
        pm.Multinomial("counts", 12, w, observed=[8, 3, 1])
    idata = trace_of(model, b=rng.normal(0.8, 5**-0.5, 4000), w=rng.dirichlet([10, 5, 3], 4000))
    edits = {"ridge": "strength quadrupled", "w": "concentration doubled"}
    got = pms.what_if(idata, edits, model=model).isel(alternative=0).sel(quantity=["b", "w[0]"])
    np.testing.assert_allclose(got["mean"], [4 / 8, 12 / 24], atol=0.025)
    for wrong in ({"ridge": "scale halved"}, {"w": "scale halved"}):
        with pytest.raises(pms.SensitivityError, match=r"strength|concentration"):
            pms.what_if(idata, wrong, model=model)
