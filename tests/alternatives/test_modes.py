"""Changed priors under which a far peak of the likelihood gets weight."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_sensitivity as pms
from pymc_sensitivity.model.far_peaks import far_peaks
from pymc_sensitivity.model.fit import bind
from tests.oracles.unscaled import Unscaled
from tests.traces import trace_of

SHARP = Unscaled(18, spread=0.2, n=8, rate=0.05)


def what_if(idata, model, change, var_names="sigma"):
    return pms.what_if(idata, change, model=model, var_names=var_names, progressbar=False).squeeze()


@pytest.mark.parametrize(
    ("prior", "exact", "far_weight"),
    [
        (pm.Normal.dist(0, 1.3), stats.norm(0, 1.3), (0, 1e-6)),
        (pm.Normal.dist(0, 2.05), stats.norm(0, 2.05), (0.1, 0.9)),
        (pm.Normal.dist(0, 4), stats.norm(0, 4), (0.999, 1.001)),
        (pm.Cauchy.dist(0, 0.2), stats.cauchy(0, 0.2), (0.999, 1.001)),
        (pm.HalfNormal.dist(2.05), stats.halfnorm(0, 2.05), (0.1, 0.9)),
    ],
)
def test_modes_are_weighed_as_quadrature_weighs_them(prior, exact, far_weight):
    weights = SHARP.posterior(exact)
    assert far_weight[0] <= weights[SHARP.mu > 15].sum() <= far_weight[1]
    got = what_if(SHARP.trace(), SHARP.model, {"mu": prior})
    assert got["reliable"]
    assert abs(got["mean"] - weights @ SHARP.sigma) < 4 * got["mean_mcse"] < 0.5
    factor = SHARP.log_evidence(exact) - SHARP.log_evidence()
    assert abs(got["log_bayes_factor"] - factor) < 4 * got["log_bayes_factor_mcse"] < 0.2


@pytest.mark.parametrize(("centre", "scale"), [(9, 0.7), (9, 1.05), (9, 3), (7.5, 1.05)])
@pytest.mark.parametrize("missed", [False, True])
def test_no_shift_is_reliable_from_chains_that_missed_a_mode(centre, scale, missed):
    data = Unscaled(centre, 0.1, 8, 0.01)
    if missed:
        near = np.where(data.mu < 5, data.posterior(stats.norm), 0)
        data.posterior = lambda: near / near.sum()
    got = what_if(data.trace(), data.model, {"mu": pm.Normal.dist(0, scale)})
    assert ("second mode" in got["reason"].item()) == missed
    assert got["reliable"] != missed


def test_a_prior_on_the_noise_can_send_the_mean_to_its_far_peak():
    data = Unscaled(16, spread=0.5)
    got = what_if(data.trace(), data.model, {"variance": pm.Exponential.dist(20)}, "mu")
    variance = np.geomspace(0.01, 400, 4000)
    spread = np.sqrt(1 + variance / data.n)
    weights = special.softmax(
        (1 - (data.n - 1) / 2) * np.log(variance)
        - data.n * data.spread**2 / (2 * variance)
        - 20 * variance
        + stats.norm.logpdf(data.centre, 0, spread)
    )
    assert got["reliable"]
    assert abs(got["mean"] - weights @ (data.centre / spread**2)) < 4 * got["mean_mcse"] < 0.2


def regression(scale, x, y):
    """Given each variance on a grid: its weight, and the coefficients' mean and covariance."""
    variance = np.geomspace(1e-3, 1e4, 3000)
    covariance = np.linalg.inv(x.T @ x / variance[:, None, None] + np.eye(x.shape[1]) / scale**2)
    mean = covariance @ (x.T @ y) / variance[:, None]
    misfit = (y @ y - mean @ (x.T @ y)) / variance + len(y) * np.log(variance)
    log_weights = (np.linalg.slogdet(covariance)[1] - misfit) / 2 - np.log(variance) - 1 / variance
    return variance, special.softmax(log_weights), mean, covariance


def test_a_vector_of_coefficients_on_unscaled_data():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(14), rng.normal(size=(14, 2))])
    y = x @ [16, -12, 9] + rng.normal(0, 0.5, 14)
    with pm.Model() as model:
        beta, noise = pm.Normal("beta", 0, 1, shape=3), pm.InverseGamma("variance", 1, 1)
        pm.Normal("y", x @ beta, noise**0.5, observed=y)
    variance, weights, mean, covariance = regression(1, x, y)
    at = rng.choice(len(variance), 4000, p=weights)
    beta = mean[at] + (np.linalg.cholesky(covariance[at]) @ rng.normal(size=(4000, 3, 1)))[..., 0]
    idata = trace_of(model, beta=beta, variance=variance[at] * rng.uniform(0.999, 1.001, 4000))
    _, weights, mean, _ = regression(2.2, x, y)
    assert 0.1 < weights[variance < 10].sum() < 0.9
    got = what_if(idata, model, {"beta": pm.Normal.dist(0, 2.2)}, "beta")
    assert got["reliable"].all() and (got["mean_mcse"] < 0.15).all()
    assert (abs(got["mean"] - weights @ mean) < 4 * got["mean_mcse"]).all()


def test_a_peak_that_cannot_be_followed_is_a_doubt():
    posterior = SHARP.trace()["posterior"]
    with pm.Model() as model:
        mu, variance = pm.Normal("mu", 0, 1), pm.InverseGamma("variance", 1, SHARP.rate)
        pm.Normal("y", mu, variance**0.5, observed=SHARP.y)
        pm.Bernoulli("coin", 0.5)
    draws = {name: posterior[name].values.ravel() for name in ("mu", "variance")}
    idata = trace_of(model, coin=np.random.default_rng(0).integers(2, size=4000), **draws)
    got = what_if(idata, model, {"mu": pm.StudentT.dist(30, mu=0, sigma=0.8)}, "variance")
    assert not got["reliable"] and "coin is discrete" in got["reason"].item()
    assert what_if(idata, model, {"mu": pm.Normal.dist(0, 0.8)}, "variance")["reliable"]


@pytest.mark.parametrize(("centre", "has_one"), [(20, True), (1000, True), (0.5, False)])
def test_which_priors_have_a_far_peak(centre, has_one):
    data = Unscaled(centre)
    peaks = far_peaks(bind(data.trace(), data.model))
    assert peaks.has_far_peak("mu") == has_one
    assert has_one or "geometry" not in vars(peaks), "the draws alone should have settled it"
