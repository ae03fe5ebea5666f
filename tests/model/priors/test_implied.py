"""Implied priors of Deterministics, against those that are known in closed form."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.priors import implied
from pymc_sensitivity.model.priors.implied import implied_block

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def fewer_draws(monkeypatch):
    monkeypatch.setattr(implied, "MOST_DRAWS", 20_000)


def share():
    a, b = pm.Gamma("a", 2, 1), pm.Gamma("b", 3, 1)
    return a / (a + b)


def correlation():
    chol = pm.LKJCholeskyCov("c", n=2, eta=3, sd_dist=pm.Exponential.dist(1), store_in_trace=False)
    return chol[1][0, 1]


KNOWN = {
    "difference": (lambda: pm.Normal("a", 100, 3) - pm.Normal("b", 0, 4), stats.norm(100, 5)),
    "ratio": (lambda: pm.Normal("a") / pm.Normal("b"), stats.cauchy()),
    "hierarchy": (lambda: pm.Normal("x", tau=pm.Gamma("t", 2, 2)), stats.t(4)),
    "odds ratio": (lambda: pt.exp(pm.Normal("a", 0, 0.5)), stats.lognorm(0.5)),
    "sum of squares": (lambda: (pm.Normal("a", shape=8) ** 2).sum(), stats.chi2(8)),
    "share": (share, stats.beta(2, 3)),
    "percentage": (lambda: 100 * share(), stats.beta(2, 3, scale=100)),
    "simplex": (lambda: pm.Dirichlet("w", [1, 2, 2])[:2].sum(), stats.beta(3, 2)),
    "correlation": (correlation, stats.beta(3, 3, -1, 2)),
    "spatial": (
        lambda: pm.CAR("x", np.zeros(2), np.array([[0, 1], [1, 0]]), 0.5, 4).sum(),
        stats.norm(),
    ),
    "simplex with a parent": (
        lambda: pm.Dirichlet("w", pm.Normal("m", 2, 1e-6) * np.ones(2))[0],
        stats.beta(2, 2),
    ),
    "multivariate child": (
        lambda: pm.MvNormal("x", pm.Normal("m") * np.ones(2), np.eye(2)).sum(),
        stats.norm(0, np.sqrt(6)),
    ),
}


@pytest.mark.parametrize("case", KNOWN)
def test_the_marginal_is_right_within_its_jackknife_error(case):
    build, truth = KNOWN[case]
    with pm.Model() as model:
        pm.Deterministic("d", build())
        pm.Flat("unrelated")
    block = implied_block(model, "d")
    np.testing.assert_allclose(block.elements.marginal.support, truth.support(), atol=1e-9)
    z = truth.ppf(np.linspace(0.02, 0.98, 40))[:, None]
    error = block.elements.marginal.logpdf(z) - truth.logpdf(z)
    left_out = np.array([marginal.logpdf(z) for marginal in block.replicates])
    reported = np.sqrt((len(left_out) - 1) * left_out.var(axis=0).mean())
    assert 0.5 < np.sqrt(np.mean(error**2)) / reported < 1.6
    assert reported < 0.1


def test_constant_elements_are_left_out_and_the_seed_decides():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Deterministic("d", pt.stack([1.0, x, pt.sigmoid(100 * x)]))
        pm.Deterministic("event", x > 1)
    first, again, other = (implied_block(model, "d", seed) for seed in (0, 0, 1))
    assert first.positions.tolist() == [1, 2]
    z = np.array([[1.0, 0.9]])
    scores = [block.elements.marginal.score(z) for block in (first, again, other)]
    assert (scores[0] == scores[1]).all() and (scores[0] != scores[2]).all()
    np.testing.assert_allclose(scores[0], [[1, np.log(9) / 100]], atol=0.03)
    mass = np.exp(implied_block(model, "event").elements.marginal.logpdf(np.ones((1, 1))))
    assert mass == pytest.approx(stats.norm.sf(1), abs=0.01)


def constrained():
    x = pm.Normal("x")
    pm.Potential("p", pt.switch(x > 0, 0, -np.inf))
    return x


def ambiguous():
    x = pm.Normal("x", shape=2)
    pm.Potential("p", -((x.sum() - np.array([1.0, 2.0, 3.0])) ** 2))
    pm.Normal("y", x, observed=[0.0, 0.0])
    return x


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pm.Normal("x", pm.Flat("m")), "depends on m, and the prior is improper"),
        (
            lambda: pm.CustomDist("x", pm.Normal("m"), logp=lambda v, m: -((v - m) ** 2)),
            "no generator",
        ),
        (constrained, "the Potential p"),
        (ambiguous, "the Potential p may be a part of the prior"),
        (lambda: pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered), "ordered"),
        (lambda: pt.maximum(pm.Normal("x"), 0), "point mass"),
        (lambda: pm.Bernoulli("g", 0.5) * pm.Normal("x"), "point mass"),
        (lambda: pt.log(pm.Normal("x")), "NaN"),
        (lambda: pt.constant(2.0), "no free variable"),
        (lambda: pm.Normal("x", shape=201), "prior_coords"),
    ],
)
def test_refusals_name_the_cause(build, message):
    with pm.Model() as model:
        pm.Deterministic("d", build() * 1.0)
    with pytest.raises(SensitivityError, match=message):
        implied_block(model, "d")
