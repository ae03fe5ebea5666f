import numpy as np
import pandas as pd
import pytest

import pymc_sensitivity as pms
from tests.libraries.refits import SAMPLER, assert_matches_refit

cp = pytest.importorskip("causalpy")
Prior = pytest.importorskip("pymc_extras.prior").Prior
pytestmark = pytest.mark.slow

DIMS = ["treated_units", "coeffs"]


def regression(priors):
    return cp.pymc_models.LinearRegression(sample_kwargs=SAMPLER, priors=priors)


def difference_in_differences(priors=None):
    data = pd.DataFrame([(u, u % 2, t) for u in range(20) for t in (0, 1)])
    data.columns = ["unit", "group", "t"]
    data["post_treatment"] = data["t"] == 1
    data["y"] = np.random.default_rng(0).normal(1 + data["group"] * data["t"], 0.5)
    return cp.DifferenceInDifferences(
        data, "y ~ 1 + group*post_treatment", "t", "group", model=regression(priors)
    )


def time_series(priors=None):
    data = pd.DataFrame({"t": np.arange(40)}, pd.date_range("2020-01", periods=40, freq="MS"))
    data["y"] = np.random.default_rng(0).normal(1 + 0.05 * data["t"] + (data["t"] >= 30), 0.4)
    return cp.InterruptedTimeSeries(data, data.index[30], "y ~ 1 + t", model=regression(priors))


def synthetic_control(priors=None):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(40, 3)).cumsum(axis=0), columns=list("abc"))
    data["y"] = rng.normal(data @ [0.5, 0.3, 0.2] + (data.index >= 30), 0.4)
    model = cp.pymc_models.WeightedSumFitter(sample_kwargs=SAMPLER, priors=priors)
    return cp.SyntheticControl(data, 30, list("abc"), ["y"], model=model)


@pytest.mark.parametrize(
    ("run", "prior", "method"),
    [
        (difference_in_differences, Prior("Normal", mu=0, sigma=0.8, dims=DIMS), "reweighted"),
        (time_series, Prior("Normal", mu=0, sigma=0.05, dims=DIMS), "moved"),
        (synthetic_control, Prior("Dirichlet", a=np.full(3, 300), dims=DIMS), "moved"),
    ],
    ids=["difference in differences", "time series", "synthetic control"],
)
def test_an_experiment_under_another_prior(run, prior, method):
    experiment, refitted = run(), run({"beta": prior}).idata.posterior["beta"]
    predicted_at = experiment.model["X"].get_value()
    asked = {"alternatives": {"beta": prior}, "model": experiment, "var_names": "beta"}

    assert_matches_refit(pms.what_if(experiment.idata, **asked, random_seed=1), method, refitted)
    sampled = pms.what_if(experiment.idata, **asked, refit="always", sample_kwargs=SAMPLER)
    assert_matches_refit(sampled, "refit", refitted)
    pms.compute_sensitivity(experiment.idata, model=experiment, var_names="beta")
    assert "beta[" in str(pms.summary(experiment.idata))
    np.testing.assert_array_equal(experiment.model["X"].get_value(), predicted_at)


def test_another_experiment_is_an_alternative():
    nominal, other = time_series(), time_series({"beta": Prior("Normal", sigma=0.3, dims=DIMS)})
    result = pms.what_if(nominal.idata, (other.idata, other), model=nominal, var_names="beta")
    assert_matches_refit(result, "second fit", other.idata.posterior["beta"])


def test_an_experiment_fitted_by_least_squares_is_refused():
    from sklearn.linear_model import LinearRegression

    data = time_series().data
    experiment = cp.InterruptedTimeSeries(data, data.index[30], "y ~ t", model=LinearRegression())
    with pytest.raises(pms.SensitivityError, match="holds no PyMC model"):
        pms.find_priors(experiment)
