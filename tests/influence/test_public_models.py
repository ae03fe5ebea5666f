"""Well-known models run with default arguments, and every free variable is assessed."""

import json

import numpy as np
import pymc as pm
import pytest

import pymc_sensitivity as pms
from tests.public_models import MODELS

#: The random effects of each model, and what the model learns of their families.
FAMILIES = {
    "radon": {"a": "location and scale"},
    "eight_schools": {"eta": "location and scale"},
    "rat_tumours": {"theta": ""},
    "horseshoe": {"lam": "scale", "z": "scale"},
    "mixture": {},
    "stochastic_volatility": {"volatility": "scale"},
    "hsgp": {"f_hsgp_coeffs": "scale"},
    "correlated_slopes": {"z": "location and scale"},
    "ordinal_regression": {},
    "survival": {},
    "meta_analysis": {"delta_raw": "location and scale"},
    "bambi_glmm": {"1|herd_offset": "location and scale"},
}
#: These would spend the whole default budget, on edits that are not looked at here.
SLOW_TO_MOVE = ("horseshoe", "stochastic_volatility", "mixture", "rat_tumours", "hsgp")


@pytest.mark.parametrize("name", MODELS)
def test_priors_are_found(name):
    table = pms.find_priors(MODELS[name]())
    assert table["assessed"][table["taken_for"] == "prior"].all()
    assert table["learns"][table["random_effect"]].to_dict() == FAMILIES[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_default_arguments(name):
    model = MODELS[name]()
    # NumPyro compiles fastest, and with one chain it does so once.
    settings = dict(draws=1500, tune=500, chains=1, random_seed=1, progressbar=False)
    if isinstance(model, pm.Model):
        idata = pm.sample(model=model, nuts_sampler="numpyro", **settings)
    else:
        idata = model.fit(inference_method="numpyro", **settings)
    options = {"budget": 0.1} if name in SLOW_TO_MOVE else {}
    result = pms.compute_sensitivity(idata, model=model, extend_inferencedata=False, **options)
    priors = pms.find_priors(model)
    assert set(result["prior_variable"].values) == set(priors.index[priors["assessed"]])
    assert set(json.loads(result.attrs["not_assessed"])) == set(priors.index[~priors["assessed"]])
    varies = result["posterior_sd"] > 1e-12
    assert np.isfinite(result["norm"].sel(quantity=varies, prior=result["role"] != "whole")).all()
    assert (result["reliable"] == (result["reason"] == "")).all()
    # So short a run may rightly be doubted, but little else should be.
    doubted = result["draws_reliable"] & ~result["reliable"]
    assert doubted.mean() < 0.25, set(result["reason"].values.ravel())
    assert len(pms.summary(result)) > 0
