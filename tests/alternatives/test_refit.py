"""Each kind of change, sampled again through `what_if`, against quadrature or a closed form."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from tests.alternatives.changes import LIKELIHOOD, QUICK, X, Y, located
from tests.alternatives.test_marginal_change import pair, with_marginal
from tests.alternatives.test_term_changes import OLD, PRIOR, plain, with_potential
from tests.traces import trace_of

pytestmark = pytest.mark.slow


def check_refit(fit, given, mean, name="x"):
    idata, before = trace_of(fit.model, x=fit.values("x").squeeze()), list(fit.model.named_vars)
    row = pms.what_if(
        idata, given, model=fit.model, var_names=name, refit="always", sample_kwargs=QUICK
    ).squeeze()
    assert (row["method"], row["reason"]) == ("refit", "")
    assert abs(row["mean"] - mean) < 4 * row["mean_mcse"] < abs(row["posterior_mean"] - mean) / 2
    assert list(fit.model.named_vars) == before


def test_a_prior_on_a_square():
    def prior():
        pm.Deterministic("square", (x := pm.HalfNormal("x", 2)) ** 2)
        return x

    fit = located(prior, stats.halfnorm.pdf(X, 0, 2) * LIKELIHOOD)
    new = stats.gamma.pdf(X**2, 3) * X * (X > 0) * LIKELIHOOD
    check_refit(fit, {"square": pm.Gamma.dist(3, 1)}, np.average(X, weights=new))


def test_a_prior_on_a_difference():
    mean, _ = with_marginal(np.eye(2), np.array([1, -1]), -1, 0.5)
    check_refit(pair(np.eye(2)), {"gap": pm.Normal.dist(-1, 0.5)}, mean, "x[0]")


def test_a_replaced_potential():
    fit = with_potential(lambda x: -0.2 * x**2, np.exp(-0.2 * X**2))
    mean = np.average(X, weights=OLD * np.exp(-2 * abs(X - 2)))
    check_refit(fit, {"extra": lambda x: -2 * abs(x - 2)}, mean)


def test_a_transformed_distribution():
    mean = np.average(X, weights=stats.lognorm.pdf(X, 0.4, scale=np.e) * LIKELIHOOD)
    check_refit(plain(), {"x": pm.math.exp(pm.Normal.dist(1, 0.4))}, mean)


def test_a_likelihood_with_an_unnamed_new_parameter():
    nodes = stats.gamma.ppf((np.arange(100) + 0.5) / 100, 4)
    new = PRIOR * np.mean([stats.t.pdf(Y, nu, X[:, None] - 2, 1.5).prod(1) for nu in nodes], 0)
    given = {"y": lambda x: pm.StudentT.dist(pm.Gamma.dist(4, 1), mu=x - 2, sigma=1.5)}
    check_refit(plain(), given, np.average(X, weights=new))
