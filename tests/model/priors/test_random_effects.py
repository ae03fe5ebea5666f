"""Which variables are random effects, and which others are their scales."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_sensitivity import find_priors
from pymc_sensitivity.model.priors.random_effects import noise_scales, random_effect_names


def centred():
    return pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=4)


def non_centred():
    return pm.Normal("mu") + pm.HalfNormal("tau") * pm.Normal("z", shape=4)


def log_scale():
    return pt.exp(pm.Normal("log_tau")) * pm.StudentT("z", nu=4, shape=4)


def horseshoe():
    return pm.HalfCauchy("tau", 1) * pm.HalfCauchy("local", 1, shape=4) * pm.Normal("z", shape=4)


def correlated():
    factor, _, _ = pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    return (factor @ pm.Normal("z", shape=(2, 2))).ravel()


def regression():
    return pm.Normal("intercept") + np.ones((4, 3)) @ pm.Normal("slopes", shape=3)


@pytest.mark.parametrize(
    ("predictor", "effects", "scales"),
    [
        (centred, {"u"}, {}),
        (non_centred, {"z"}, {"z": ["tau"]}),
        (log_scale, {"z"}, {"z": ["log_tau"]}),
        (horseshoe, {"local", "z"}, {"local": ["tau"], "z": ["tau", "local"]}),
        (correlated, {"z"}, {"z": ["factor"]}),
        (regression, set(), {}),
    ],
)
def test_effects_and_their_scales(predictor, effects, scales):
    with pm.Model() as model:
        pm.Normal("y", predictor(), pm.HalfNormal("sigma"), observed=np.zeros(4))
    assert random_effect_names(model) == effects
    assert noise_scales(model) == scales
    assert set(find_priors(model).query("random_effect").index) == effects
