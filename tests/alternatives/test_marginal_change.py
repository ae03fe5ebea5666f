"""A prior on a Deterministic, or on one element of a multivariate prior."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.alternatives.alternative import read_alternatives
from pymc_sensitivity.alternatives.answer import Answer
from pymc_sensitivity.model.fit import bind
from tests.alternatives.changes import LIKELIHOOD, N, X, check, check_on_grid, located
from tests.traces import trace_of

SEEN = np.array([1.0, -0.5])


def test_a_prior_on_a_square_is_exact():
    def prior():
        pm.Deterministic("square", (x := pm.HalfNormal("x", 2)) ** 2)
        return x

    old = stats.halfnorm.pdf(X, 0, 2) * LIKELIHOOD
    fit, slope = located(prior, old), 2 * X * (X > 0)
    new = stats.gamma.pdf(X**2, 1.2) * slope * LIKELIHOOD
    answer = check_on_grid(fit, {"square": pm.Gamma.dist(1.2, 1)}, new, old)
    assert not answer.simulated
    new = stats.norm.pdf(X**2, 1, 1) / stats.norm.cdf(1) * slope * LIKELIHOOD
    answer = check_on_grid(fit, {"square": pm.Normal.dist(1, 1)}, new, old, ways=["reweighted"])
    assert answer.alternative.name == "square ~ Normal(1, 1) within (0, inf)"


def pair(covariance, seen=SEEN):
    """Two normal variables, each observed once with unit error."""
    with pm.Model() as model:
        independent = not covariance[0, 1]
        x = pm.Normal("x", shape=2) if independent else pm.MvNormal("x", np.zeros(2), covariance)
        pm.Deterministic("gap", x[0] - x[1])
        pm.Deterministic("twice", 2 * x)
        pm.Deterministic("square", x[0] ** 2)
        pm.Normal("y", x, 1, observed=seen)
    spread = np.linalg.inv(np.linalg.inv(covariance) + np.eye(2))
    draws = np.random.default_rng(0).multivariate_normal(spread @ seen, spread, N)
    return bind(trace_of(model, x=draws), model)


def with_marginal(covariance, contrast, mean, sd):
    """The posterior mean of x[0] and the log Bayes factor, once a contrast has a normal prior."""
    variance = contrast @ covariance @ contrast
    along = covariance @ contrast / variance
    centre, spread = along * mean, covariance + np.outer(along, along) * (sd**2 - variance)
    after = centre + spread @ np.linalg.solve(spread + np.eye(2), SEEN - centre)
    evidence = stats.multivariate_normal.logpdf
    return after[0], evidence(SEEN, centre, spread + np.eye(2)) - evidence(
        SEEN, cov=covariance + np.eye(2)
    )


def test_a_prior_on_a_difference_is_simulated():
    fit, truth = pair(np.eye(2)), with_marginal(np.eye(2), np.array([1, -1]), 0.3, 0.9)
    answer = check(fit, {"gap": pm.Normal.dist(0.3, 0.9)}, *truth)
    [weights] = answer.replicated_weights()
    assert 0 < weights.mean(axis=1).std() < 0.01


def test_a_function_that_turns_is_not_taken_for_monotone():
    [alternative] = read_alternatives(pair(np.eye(2)), {"square": pm.Exponential.dist(1)})
    assert alternative.changes[0].exact is None


def test_a_posterior_beyond_the_simulated_draws_is_doubted():
    fit = pair(np.eye(2), np.array([6.0, -6.0]))
    idata = trace_of(fit.model, x=fit.values("x"))
    result = pms.what_if(idata, {"gap": pm.Normal.dist(0, 2)}, model=fit.model, var_names="gap")
    assert "too far out in its implied prior" in result["reason"].item()


def test_independent_elements_each_take_a_prior():
    fit, each = pair(np.eye(2)), pm.Normal.dist(0, 1.6)
    factor = sum(with_marginal(np.eye(2), contrast, 0, 0.8)[1] for contrast in np.eye(2))
    for given in ({"twice": each}, {("twice[0]", "twice[1]"): each}):
        check(fit, given, 0.64 / 1.64, factor, ways=["reweighted"])


def test_one_element_of_a_multivariate_prior():
    covariance = np.array([[1, 0.7], [0.7, 1.5]])
    truth = with_marginal(covariance, np.array([0, 1]), 0.5, 0.7)
    check(pair(covariance), {"x[1]": pm.Normal.dist(0.5, 0.7)}, *truth)


def test_one_share_of_a_simplex():
    with pm.Model() as model:
        pm.Dirichlet("x", [2.0, 2, 4])
    fit = bind(trace_of(model, x=np.random.default_rng(0).dirichlet([2, 2, 4], N)), model)
    check(fit, {"x[2]": pm.Beta.dist(6, 4)}, 0.2, 0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"gap": pm.Normal.dist(), "x": pm.Normal.dist()}, "two alternatives"),
        ({"gap": pm.Normal.dist(), "twice[0]": pm.Normal.dist()}, "two alternatives"),
        ({"twice": pm.Normal.dist(), "x.sigma": 2}, "cannot change both"),
        ({"gap": pm.Poisson.dist(1)}, "continuous"),
        ({"gap": 2.0}, "unnamed distribution"),
        ({"square": pm.Normal.dist(-3, 1)}, "lies outside"),
    ],
)
def test_contradictions(given, message):
    with pytest.raises(pms.SensitivityError, match=message):
        read_alternatives(pair(np.eye(2)), given)


def test_distances_carry_the_error_of_the_simulation(monkeypatch):
    fit, gap = pair(np.eye(2)), {"gap": pm.Normal.dist(0.3, 0.9)}
    idata = trace_of(fit.model, x=fit.values("x"))

    def errors():
        levels = pms.compare_levels(idata, gap, model=fit.model, var_names="gap")
        predictive = pms.compute_predictive_sensitivity(
            idata, gap, model=fit.model, prior_var_names=[], extend_inferencedata=False
        )
        return np.r_[levels["total_variation_mcse"], predictive["l1_mcse"].values.ravel()]

    whole = errors()
    monkeypatch.setattr(Answer, "simulation_distance", lambda _: 0.0)
    assert (whole > errors()).all()
    assert (whole < 0.05).all()
