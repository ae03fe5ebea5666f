"""Bambi's next back end, on a stand-in that is laid out as its development version is."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest

from pymc_sensitivity.model.fit import bind
from tests.traces import posterior_of, trace

bmb = pytest.importorskip("bambi")


def test_a_centred_intercept_that_is_sampled_under_its_own_name_is_not_shifted():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(5, 1, 20), "y": rng.normal(size=20)})
    design = np.column_stack([np.ones(20), data["x"] - data["x"].mean()])
    with pm.Model() as inner:
        centred, slope = pm.Normal("Intercept_centered"), pm.Normal("x")
        pm.Deterministic("Intercept", centred - data["x"].mean() * slope)
        pm.Normal("y", centred + slope * design[:, 1], observed=data["y"])
    model = bmb.Model("y ~ x", data)
    model.backend, model.built = SimpleNamespace(model=inner), True

    covariance = np.linalg.inv(design.T @ design + np.eye(2))
    a, b = rng.multivariate_normal(covariance @ design.T @ data["y"], covariance, 1000).T
    draws = {"Intercept_centered": a, "x": b, "Intercept": a - data["x"].mean() * b}
    posterior = posterior_of(inner, draws).assign_attrs(modeling_interface="bambi")
    fit = bind(trace(posterior=posterior), model)

    for name, values in draws.items():
        np.testing.assert_array_equal(fit.values(name)[:, 0], values)
    assert "mean of the predictors" in fit.notes["Intercept_centered"]
