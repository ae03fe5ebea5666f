"""A model whose data were swapped to predict gives the results of the data that were fitted."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_sensitivity as pms
from pymc_sensitivity.alternatives.alternative import read_alternatives
from pymc_sensitivity.alternatives.refit import refitted
from pymc_sensitivity.errors import ModelMismatchError
from pymc_sensitivity.model.fit import bind
from tests.traces import posterior_of, trace

X, Y, DAYS = np.array([1.0, -1, 2]), np.array([1.5, 0, 1]), ["mon", "tue", "wed"]
PRECISION = 1 / 4 + X @ X


def fitted(swapped, y=Y):
    with pm.Model(coords={"day": DAYS}) as model:
        x, b = pm.Data("x", X, dims="day"), pm.Normal("b", 0, pm.Data("width", 2.0))
        line = pm.Deterministic("line", b * x, dims="day")
        pm.Potential("slant", 0 * line)
        pm.Normal("y", line, observed=pm.Data("seen", Y, dims="day"), dims="day")
    b = np.random.default_rng(0).normal(X @ Y / PRECISION, PRECISION**-0.5, 2000)
    idata = trace(
        posterior=posterior_of(model, {"b": b, "line": b[:, None] * X}),
        constant_data=xr.Dataset({"x": ("day", X), "width": 2.0}, {"day": DAYS}),
        observed_data=xr.Dataset({"y": ("day", y)}, {"day": DAYS}),
    )
    if swapped:
        new = {"x": [7.0, 8], "seen": [0.0, 0], "width": 3.0}
        pm.set_data(new, model, coords={"day": ["sat", "sun"]})
    return idata, model


def what_if(idata, model):
    return pms.what_if(
        idata,
        [
            {"b": pm.Normal.dist(0, model["width"] / 8)},
            {"y": pm.Normal.dist(model["line"], 0.9)},
            {"slant": -((model["line"] ** 2).sum()) / 20},
            {"width": 1.0},
        ],
        model=model,
        quantities={"total": model["line"].sum(), "first": model["b"] * model["x"][0]},
        random_seed=0,
    )


CALLS = {
    "default": lambda idata, model: pms.compute_sensitivity(
        idata, model=model, extend_inferencedata=False
    ),
    "what_if": what_if,
    "hyperparameters": lambda idata, model: pms.hyperparameter_sensitivity(idata, model=model),
    "predictive": lambda idata, model: pms.compute_predictive_sensitivity(
        idata,
        {"b": pm.Normal.dist(0, 1)},
        model=model,
        data={"x": [3.0, 4, 5, 6]},
        random_seed=0,
        extend_inferencedata=False,
    ),
}


@pytest.mark.parametrize("call", CALLS)
def test_results_are_those_from_before_the_swap(call):
    idata, model = fitted(swapped=True)
    xr.testing.assert_allclose(CALLS[call](idata, model), CALLS[call](*fitted(swapped=False)))
    assert model["x"].get_value().tolist() == [7, 8]
    assert model.coords["day"] == ("sat", "sun")


@pytest.mark.slow
def test_a_refit_uses_the_fitted_data():
    idata, model = fitted(swapped=True)
    fit = bind(idata, model)
    [alternative] = read_alternatives(fit, {"b": pm.Normal.dist(0, model["width"] / 8)})
    options = {"cores": 1, "chains": 2, "progressbar": False, "random_seed": 0}
    refit, _ = refitted(fit, alternative, np.zeros(fit.n_rows), options)
    assert refit.values("b").mean() == pytest.approx(X @ Y / (16 + X @ X), abs=0.03)


def test_a_record_that_the_draws_do_not_bear_out_is_refused():
    idata, model = fitted(swapped=True, y=Y + 2)
    with pytest.raises(ModelMismatchError, match="have changed since sampling"):
        bind(idata, model)
