"""Leaving out data, against sampling without them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_stats.base import array_stats

import pymc_sensitivity as pms

pytestmark = pytest.mark.slow
OPTIONS = {"chains": 4, "cores": 1, "random_seed": 1, "progressbar": False, "target_accept": 0.9}


def check(result, refit):
    assert result["reliable"].all()
    for name in result["quantity"].values:
        draws, one = refit["posterior"][name].values, result.sel(quantity=name)
        error = np.hypot(one["mean_mcse"], draws.std() / np.sqrt(array_stats.ess(draws)))
        assert abs(one["mean"] - draws.mean()) < max(2 * error, 0.1 * draws.std())
        assert error < 0.08 * draws.std()


def test_the_point_of_most_leverage_in_a_student_t_regression():
    rng = np.random.default_rng(0)
    x = np.r_[7, rng.normal(size=19)]
    y = np.r_[0, rng.normal(x[1:])]

    def build(kept):
        with pm.Model() as model:
            line = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * x[kept]
            pm.StudentT("y", nu=4, mu=line, sigma=pm.HalfNormal("s", 2), observed=y[kept])
        return model

    model = build(slice(None))
    result = pms.data_influence(pm.sample(model=model, **OPTIONS), model=model)
    assert abs(result["shift"].sel(quantity="b")).argmax("unit") == 0
    check(result.isel(unit=0), pm.sample(model=build(slice(1, None)), **OPTIONS))


def test_the_most_unusual_group_of_a_bambi_glmm():
    bambi = pytest.importorskip("bambi")
    rng, herd = np.random.default_rng(0), np.repeat(np.arange(10), 8)
    x, effects = rng.normal(size=80), np.r_[1.5, rng.normal(0, 0.4, 9)]
    data = pd.DataFrame({"y": rng.poisson(np.exp(0.3 * x + effects[herd])), "x": x, "herd": herd})
    priors = {
        "Intercept": bambi.Prior("Normal", mu=0, sigma=3),
        "x": bambi.Prior("Normal", mu=0, sigma=3),
        "1|herd": bambi.Prior("Normal", mu=0, sigma=bambi.Prior("HalfNormal", sigma=1)),
    }
    model, without = (
        bambi.Model("y ~ x + (1 | herd)", rows, family="poisson", priors=priors)
        for rows in (data, data[herd > 0])
    )
    names = ["Intercept", "x", "1|herd_sigma"]
    result = pms.data_influence(model.fit(**OPTIONS), model=model, by="herd", var_names=names)
    assert list(result["unit_size"]) == [8] * 10
    check(result.sel(unit="0"), without.fit(**OPTIONS))
