"""Forecasts, new effects and bare draws, against the closed forms of a normal mean."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.quantities import select_quantities
from tests.traces import posterior_of, trace

N = 4000
NEW_X = np.array([3.0, -2.0, 0.5])
#: The posterior of b is N(1, 0.5²), and under this prior N(-2.25, 0.5²): out of the weights' reach.
FAR = {"b": pm.Normal.dist(-13, 1)}
MOVED = -2.25


@pytest.fixture
def fitted():
    with pm.Model() as model:
        x, noise = pm.Data("x", np.ones(3)), pm.Data("noise", 1.0)
        line = pm.Deterministic("line", pm.Normal("b") * x)
        pm.Normal("y", line, noise, observed=[1.0, 1.0, 2.0])
    rng = np.random.default_rng(0)
    b = rng.normal(1, 0.5, N)
    draws = {"line": b[:, None] * NEW_X, "y": rng.normal(b[:, None] * NEW_X)}
    groups = {
        "posterior": posterior_of(model, {"b": b, "line": np.tile(b[:, None], 3)}),
        "predictions": posterior_of(model, draws),
        "predictions_constant_data": xr.Dataset({"x": ("row", NEW_X), "noise": 1.0}),
        "posterior_predictive": posterior_of(model, {"y": rng.normal(b[:, None], 1, (N, 3))}),
    }
    return model, groups


def assert_normal(result, mean, sd):
    """The mean and the upper end of the interval under the alternative."""
    result = result.isel(alternative=0)
    assert (result["method"] == "moved").all() and result["reliable"].all(), result["reason"].values
    upper = stats.norm.ppf(0.975, mean, sd)
    assert (abs(result["mean"] - mean) < 4 * result["shift_mcse"]).all()
    assert (abs(result["upper"] - upper) < 4 * result["upper_shift_mcse"]).all()
    assert (result["shift_mcse"] < 0.05 * sd).all()


def test_forecasts_and_their_intervals_follow_moved_draws(fitted):
    model, groups = fitted
    names = ["y", "predictions.line", "posterior_predictive.y"]
    result = pms.what_if(trace(**groups), FAR, var_names=names, model=model)
    x, noise = np.r_[NEW_X, NEW_X, 1, 1, 1], np.repeat([1, 0, 1], 3)
    assert_normal(result, MOVED * x, np.hypot(0.5 * x, noise))
    np.testing.assert_allclose(
        result["posterior_mean"][:3], groups["predictions"]["y"].mean(("chain", "draw"))
    )


def test_what_pymc_predicts_at_another_length_can_be_simulated_again():
    with pm.Model(coords={"day": [0, 1]}) as model:
        x = pm.Data("x", [0.0, 1.0], dims="day")
        rate = pm.math.exp(pm.Normal("b") * x)
        pm.Poisson("y", rate, observed=pm.Data("seen", [1, 2], dims="day"), dims="day")
        idata = trace(
            posterior=posterior_of(model, {"b": np.random.default_rng(0).normal(size=400)})
        )
        pm.set_data({"x": [0.5, 1.0, 1.5], "seen": [0, 0, 0]}, coords={"day": [2, 3, 4]})
        options = {"predictions": True, "extend_inferencedata": True, "progressbar": False}
        fast = {"mode": "FAST_COMPILE"}
        pm.sample_posterior_predictive(idata, random_seed=0, compile_kwargs=fast, **options)
        pm.set_data({"x": [0.0, 1.0], "seen": [1, 2]}, coords={"day": [0, 1]})
    fit = bind(idata, model)
    chosen = select_quantities(fit, var_names="y", coords={"day": [3, 4]})
    drawn = chosen.redrawn(fit.with_values({"b": np.full(400, 2.0)}, slice(None)))
    assert chosen.kinds == ["discrete"] * 2
    np.testing.assert_allclose(drawn.mean(axis=0), np.exp([2, 3]), rtol=0.06)


def test_predictions_that_the_model_did_not_make_are_not_simulated_again(fitted):
    model, groups = fitted
    del groups["predictions_constant_data"]
    result = pms.what_if(trace(**groups), FAR, var_names=["y", "predictions.line"], model=model)
    assert all("cannot follow moved draws" in reason for reason in result["reason"].values[0, :3])
    groups["predictions"] = groups["predictions"].isel(draw=slice(10))
    with pytest.raises(pms.SensitivityError, match="Predict again"):
        pms.what_if(trace(**groups), FAR, var_names="y", model=model)


def test_a_series_is_continued_from_a_known_start(fitted):
    model, groups = fitted
    start = pm.DiracDelta.dist(2 * model["b"])
    series = {"next": pm.AR.dist([0.5], 1, init_dist=start, steps=1)[-1]}
    result = pms.what_if(trace(**groups), FAR, quantities=series, model=model)
    assert_normal(result, MOVED, np.hypot(0.5, 1))


def test_a_new_effect_is_simulated_whether_it_is_named_or_not(fitted):
    model, groups = fitted
    with model:
        new = pm.Normal("new", model["b"], 2)
    extra = {"unnamed": pm.Normal.dist(model["b"], 2), "both": new + pm.Normal.dist(0, 1)}
    first, again = (
        pms.what_if(trace(**groups), FAR, var_names="new", quantities=extra, model=model)
        for _ in range(2)
    )
    assert_normal(first, MOVED, np.sqrt([4.25, 4.25, 5.25]))
    xr.testing.assert_equal(first, again)


@pytest.mark.parametrize("method", ["auto", "conditional"])
def test_noise_adds_to_the_error_of_a_norm_and_not_to_the_norm(fitted, method):
    model, groups = fitted
    noisy = {"noisy": pm.Normal.dist(model["b"], 1)}
    options = {"model": model, "method": method, "extend_inferencedata": False}
    group = pms.compute_sensitivity(trace(**groups), var_names="b", quantities=noisy, **options)
    norm, error = (group[name].sel(prior="b").values for name in ("norm", "norm_mcse"))
    z = np.linspace(-6, 8, 2001)
    exact = np.trapezoid(((z - 1) * stats.norm.pdf(z, 1, 0.5)) ** 2 / stats.norm.pdf(z), z) ** 0.5
    assert abs(norm[1] - exact) < 3 * error[1] < 0.3 * exact
    assert error[1] > 2 * error[0]


def test_a_forecast_has_a_derivative_in_the_size_of_its_noise(fitted):
    model, groups = fitted
    square = {"square": pm.Normal.dist(0, model["noise"]) ** 2}
    result = pms.hyperparameter_sensitivity(
        trace(**groups), quantities=square, prior_var_names="noise", model=model
    )
    assert abs(result["derivative"].item() - 2) < 3 * result["derivative_mcse"].item() < 0.5


def test_functions_and_exactly_related_arrays_follow_moved_draws(fitted):
    model, groups = fitted
    b = groups["posterior"]["b"]
    extra = {"function": lambda posterior: posterior["line"].sum("line_dim_0"), "bare": 1 - 2 * b}
    result = pms.what_if(trace(**groups), FAR, quantities=extra, model=model)
    assert_normal(result, np.array([3 * MOVED, 1 - 2 * MOVED]), np.array([1.5, 1]))

    fit = bind(trace(**groups), model)
    arrays = {"rate": np.exp(2 * b), "risk": 1 / (1 + np.exp(b)), "bent": b + 1e-4 * b**2}
    [far] = select_quantities(fit, quantities=arrays).at(fit.with_values({"b": [-3.0]}, slice(1)))
    np.testing.assert_allclose(far, [np.exp(-6), 1 / (1 + np.exp(-3)), np.nan])


def test_a_forecast_follows_a_new_value_of_its_noise_but_not_another_likelihood(fitted):
    model, groups = fitted
    others = [{"noise": 0.9}, {"y": lambda mu: pm.StudentT.dist(100, mu=mu, sigma=1)}]
    result = pms.what_if(trace(**groups), others, var_names="y[2]", model=model).squeeze()
    variance = 1 / (1 + 3 / 0.81)
    assert abs(result["sd"][0] - np.sqrt(0.81 + 0.25 * variance)) < 0.03
    assert result["reliable"][0] and "alternative replaces" in result["reason"].values[1]
