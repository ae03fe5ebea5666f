"""Potentials, weights on the observations, and other likelihoods."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.alternatives.alternative import read_alternatives
from pymc_sensitivity.alternatives.engine import Engine
from pymc_sensitivity.model.fit import bind
from tests.alternatives.changes import LIKELIHOOD, TERMS, X, Y, check_on_grid, draws_from, located
from tests.traces import trace_of

PRIOR = stats.norm.pdf(X, 0, 2)
OLD = PRIOR * LIKELIHOOD


def plain():
    return located(lambda: pm.Normal("x", 0, 2), OLD)


def with_potential(term, density):
    def prior():
        pm.Potential("extra", term(x := pm.Normal("x", 0, 2)))
        return x

    return located(prior, OLD * density)


@pytest.mark.parametrize(
    ("given", "weights", "name"),
    [
        ({"y[1]": None}, [1, 0, 1, 1, 1], "without y[1]"),
        (
            {"y": 1.5, ("y[0]", "y[4]"): None},
            [0, 1.5, 1.5, 1.5, 0],
            "likelihood of y to the power 1.5, without y[0], y[4]",
        ),
        ({"y": [1, 2, 1, 0.5, 1]}, [1, 2, 1, 0.5, 1], "weights y[1] 2, y[3] 0.5"),
    ],
)
def test_weights_on_observations(given, weights, name):
    answer = check_on_grid(plain(), given, PRIOR * (TERMS**weights).prod(axis=1))
    assert answer.alternative.name == name


def test_the_outlier_among_five_observations_is_left_out_by_moving():
    without = PRIOR * np.delete(TERMS, 3, 1).prod(axis=1)
    assert not check_on_grid(plain(), {"y[3]": None}, without, ways=["moved"]).weights_hold


def test_an_effect_that_loses_its_only_observation_returns_to_its_prior():
    """The weights have no variance, which Pareto k misses in some of these sets of draws."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("effect", shape=40), 1, observed=np.zeros(40))
    idata = trace_of(model, effect=np.random.default_rng(0).normal(0, 0.5**0.5, (4000, 40)))
    fit = bind(idata, model)
    each = read_alternatives(fit, [{f"y[{at}]": None} for at in range(40)])
    answers = list(map(Engine(fit).reweighted, each))
    assert not any(answer.weights_hold for answer in answers)
    at = np.argmin([answer.pareto_k for answer in answers])
    assert answers[at].pareto_k < 0.35
    chosen = {"model": model, "var_names": f"effect[{at}]"}
    asked = pms.what_if(idata, {f"y[{at}]": None}, **chosen)
    listed = pms.data_influence(idata, by=np.arange(40) != at, **chosen).isel(unit=0)
    for result in (asked, listed):
        assert result["reliable"]
        assert abs(result["upper"] - 1.96) < 3 * result["upper_shift_mcse"] < 0.45


def test_without_any_data_the_prior_is_left():
    assert not check_on_grid(plain(), {"y": None}, PRIOR, ways=["moved"]).weights_hold


def test_a_potential_is_scaled_removed_and_replaced():
    fit = with_potential(lambda x: -0.2 * x**2, np.exp(-0.2 * X**2))
    check_on_grid(fit, {"extra": 3}, OLD * np.exp(-0.6 * X**2))
    check_on_grid(fit, {"extra": None}, OLD, ways=["reweighted"])
    check_on_grid(fit, {"extra": lambda x: -abs(x - 1)}, OLD * np.exp(-abs(X - 1)))


def test_a_bound_that_is_taken_away_cannot_be_reweighted():
    fit = with_potential(lambda x: pt.switch(x < 1, 0, -np.inf), X < 1)
    assert not check_on_grid(fit, {"extra": None}, OLD, ways=["moved"]).weights_hold


def test_a_bound_on_whole_numbers_is_seen_too():
    with pm.Model() as model:
        pm.Potential("few", pt.log(pm.Poisson("k", 2) < 3))
    idata = trace_of(model, k=np.random.default_rng(0).choice(3, 4000, p=[0.2, 0.4, 0.4]))
    assert "rules out" in pms.what_if(idata, {"few": None}, model=model)["reason"].item()


def test_a_multivariate_likelihood_is_weighted_only_as_a_whole():
    with pm.Model() as model:
        pm.MvNormal("y", pm.Normal("x", 0, 2) * np.ones(5), 2.25 * np.eye(5), observed=Y)
    fit = bind(trace_of(model, x=draws_from(OLD)), model)
    check_on_grid(fit, {"y": 2}, OLD * LIKELIHOOD, ways=["reweighted"])
    with pytest.raises(pms.SensitivityError, match="no separate term"):
        read_alternatives(fit, {"y[1]": None})


def student(nu):
    return stats.t.pdf(Y, nu, X[:, None], 1.5)


def test_another_likelihood_alone_and_with_an_observation_left_out():
    fit, given = plain(), {"y": lambda x, sigma: pm.StudentT.dist(3, mu=x, sigma=sigma)}
    answer = check_on_grid(fit, given, PRIOR * student(3).prod(axis=1), OLD)
    assert answer.alternative.name == "y ~ StudentT(3, x, 1.5)"
    check_on_grid(fit, {"y[2]": None} | given, PRIOR * np.delete(student(3), 2, 1).prod(axis=1))


@pytest.mark.parametrize(
    ("nu", "ways"),
    [
        (lambda: pm.Gamma.dist(4, 1), ["reweighted", "moved"]),
        (lambda: pm.Gamma("nu", 4, 1), ["moved"]),
        pytest.param(lambda: pm.Gamma("nu", 4, 1), ["refit"], marks=pytest.mark.slow),
    ],
)
def test_a_likelihood_with_a_new_parameter(nu, ways):
    nodes = stats.gamma.ppf((np.arange(100) + 0.5) / 100, 4)
    new = PRIOR * np.mean([student(node).prod(axis=1) for node in nodes], axis=0)
    fit = plain()
    check_on_grid(
        fit, {"y": lambda x: pm.StudentT.dist(nu(), mu=x, sigma=1.5)}, new, OLD, ways=ways
    )
    assert list(fit.model.named_vars) == ["x", "y"]


def test_overdispersed_counts_that_the_draws_cannot_reach():
    counts, prior = np.array([0, 1, 0, 14, 2, 30]), stats.norm.pdf(X)
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Normal("x")), observed=counts)
    mean = np.exp(X)[:, None]
    old = prior * stats.poisson.pmf(counts, mean).prod(axis=1)
    nodes = stats.gamma.ppf((np.arange(100) + 0.5) / 100, 3, scale=1 / 3)
    each = [stats.nbinom.pmf(counts, a, a / (a + mean)).prod(axis=1) for a in nodes]
    given = {"y": lambda mu: pm.NegativeBinomial.dist(mu=mu, alpha=pm.Gamma.dist(3, 3))}
    fit = bind(trace_of(model, x=draws_from(old)), model)
    assert not check_on_grid(fit, given, prior * np.mean(each, 0), old, ways=["moved"]).weights_hold


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y[5]": None}, "not among"),
        ({"y": -1}, "zero or more"),
        ({"y": [0, 3]}, "name them"),
        ({"y": lambda z: pm.Normal.dist(z)}, "Name the arguments"),
        ({"y": lambda x: 2 * x}, "unnamed distribution"),
        ({"y": lambda x: pm.Normal("y", x, observed=Y)}, "unnamed distribution"),
        ({"y": pm.StudentT.dist(4)}, "none of this model's variables"),
        ({"y": lambda x: pm.Poisson.dist(x**2)}, "fractions"),
        ({"y": lambda x: pm.Normal.dist(x, pm.HalfFlat.dist())}, "proper prior"),
        ({"y": lambda x: pm.Normal.dist(x, np.ones(2))}, "shape"),
    ],
)
def test_bad_changes(given, message):
    with pytest.raises(pms.SensitivityError, match=message):
        read_alternatives(plain(), given)
