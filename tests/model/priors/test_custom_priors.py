"""Priors that users define themselves, by a graph or by a log-density."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.priors.blocks import NotAssessed
from pymc_sensitivity.model.priors.catalogue import prior_blocks
from tests.traces import trace_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
LOG = pm.distributions.transforms.log


def logistic_logp(value, mu, s):
    return pm.logp(pm.Logistic.dist(mu, s), value)


#: How x is declared given a positive `a`, and the same distribution in SciPy.
CASES = {
    "logp": (
        lambda a, n: pm.CustomDist("x", 1.0, a, logp=logistic_logp, shape=n),
        lambda a: stats.logistic(1, a),
    ),
    "logp that differs by element": (
        lambda a, n: pm.CustomDist("x", np.arange(n), a, logp=logistic_logp),
        lambda a: stats.logistic(np.arange(2), a),
    ),
    "unnormalised, on the transform's support": (
        lambda a, n: pm.CustomDist(
            "x", a, logp=lambda v, a: pt.log(v) - a * v, shape=n, default_transform=LOG
        ),
        lambda a: stats.gamma(2, scale=1 / a),
    ),
    "parent in a closure": (
        lambda a, n: pm.CustomDist("x", logp=lambda v: -0.5 * (v - a) ** 2, shape=n),
        lambda a: stats.norm(a),
    ),
    "logp and logcdf": (
        lambda a, n: pm.CustomDist(
            "x",
            np.arange(n),
            a,
            logp=logistic_logp,
            logcdf=lambda v, mu, s: -pt.softplus((mu - v) / s),
        ),
        lambda a: stats.logistic(np.arange(2), a),
    ),
    "discrete logp": (
        lambda a, n: pm.CustomDist(
            "x", a, logp=lambda v, a: pm.logp(pm.Poisson.dist(a), v), shape=n, dtype="int64"
        ),
        stats.poisson,
    ),
    "increasing graph": (
        lambda a, n: pm.CustomDist(
            "x", a, dist=lambda a, size: 2 + a * pt.exp(pm.Normal.dist(size=size)), shape=n
        ),
        lambda a: stats.lognorm(1, 2, a),
    ),
    "decreasing graph": (
        lambda a, n: pm.CustomDist(
            "x", a, dist=lambda a, size: -pm.Exponential.dist(a, size=size), shape=n
        ),
        lambda a: stats.weibull_max(1, scale=1 / a),
    ),
    "folded graph": (
        lambda a, n: pm.CustomDist(
            "x", a, dist=lambda a, size: pt.abs(pm.Normal.dist(a, size=size)), shape=n
        ),
        stats.foldnorm,
    ),
    "graph and logp": (
        lambda a, n: pm.CustomDist(
            "x",
            0.0,
            a,
            dist=lambda mu, s, size: pm.Normal.dist(mu, s, size=size),
            logp=logistic_logp,
            shape=n,
        ),
        lambda a: stats.logistic(0, a),
    ),
}


@pytest.mark.parametrize("random_parent", [False, True], ids=["fixed", "random"])
@pytest.mark.parametrize("case", CASES)
def test_scores_match_the_known_distribution(case, random_parent):
    declare, known = CASES[case]
    rng = np.random.default_rng(0)
    a = rng.uniform(0.5, 2, (40, 1)) if random_parent else np.full((40, 1), 1.5)
    with pm.Model() as model:
        declare(pm.Uniform("a", 0.5, 2) if random_parent else pt.constant(1.5), 2)
    x = known(a).rvs((40, 2), random_state=rng)
    fit = bind(trace_of(model, a=a[:, 0], x=x), model)
    *parent, block = prior_blocks(model)
    if random_parent:
        assert (parent[0].perturbed == "declared density") == case.startswith("unnormalised")
    scores = block.elements.marginal.score(block.elements.draws(fit, slice(None)))
    if x.dtype.kind == "i":
        assert (known(a).cdf(x - 1) < stats.norm.cdf(scores)).all()
        assert (stats.norm.cdf(scores) < known(a).cdf(x)).all()
    else:
        np.testing.assert_allclose(scores, stats.norm.ppf(known(a).cdf(x)), atol=2e-3)


def test_the_edges_of_a_bare_density_are_found():
    with pm.Model() as model:
        pm.CustomDist("x", logp=lambda v: pm.logp(pm.Beta.dist(1, 3), (v - 2) / 3))
        pm.CustomDist("y", logp=lambda v: pm.logp(pm.Gamma.dist(3, 1), v))
        pm.CustomDist("z", logp=lambda v: pt.log(pt.exp(-(v**2))))
    supports = [block.elements.marginal.support for block in prior_blocks(model)]
    np.testing.assert_allclose(supports, [(2, 5), (0, np.inf), (-np.inf, np.inf)], atol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (dict(logp=pt.zeros_like), "does not integrate"),
        (dict(logp=lambda v: -pt.log(v), default_transform=LOG), "does not integrate"),
        (dict(logp=lambda v: -pt.sum(pt.diff(v) ** 2), shape=4), "one term for each element"),
        (dict(logp=lambda v: -((v - v.mean()) ** 2) - v**2, shape=4), "one term for each element"),
        (dict(random=lambda rng, size: rng.normal(size=size)), "no density"),
    ],
)
def test_what_cannot_be_integrated_is_declined(arguments, reason):
    with pm.Model() as model:
        pm.CustomDist("x", **arguments)
    (block,) = prior_blocks(model)
    assert isinstance(block, NotAssessed)
    assert reason in block.reason


def test_a_cdf_that_is_not_that_of_the_density_is_not_used():
    with pm.Model() as model:
        a = pm.HalfNormal("a")
        pm.CustomDist("x", 0.0, a, logp=logistic_logp, logcdf=lambda v, mu, s: -pt.softplus(-3 * v))
    a, x = np.linspace(1, 2, 40), np.linspace(-2, 2, 40)
    scores = prior_blocks(model)[1].elements.draws(bind(trace_of(model, a=a, x=x), model), slice(1))
    np.testing.assert_allclose(scores[:, 0], stats.norm.ppf(stats.logistic.cdf(x / a)), atol=1e-6)


def test_a_graph_of_a_multivariate_is_not_pooled_as_if_independent():
    def log_normals(mean, size):
        return pt.exp(pm.MvNormal.dist(mean, np.array([[4, 1.9], [1.9, 1]])))

    with pm.Model() as model:
        pm.CustomDist("x", np.zeros(2), dist=log_normals)
    (block,) = prior_blocks(model)
    assert block.pool is None
    np.testing.assert_allclose(block.elements.marginal.value(np.ones((1, 2))), np.exp([[2, 1]]))


def test_many_unlike_elements_with_a_parent_need_a_cdf():
    with pm.Model() as model:
        a, means = pm.HalfNormal("a"), np.arange(101.0)
        pm.CustomDist("x", means, a, logp=logistic_logp)
        pm.CustomDist(
            "y", means, a, logp=logistic_logp, logcdf=lambda v, mu, s: -pt.softplus((mu - v) / s)
        )
    _, without, with_cdf = prior_blocks(model)
    assert "give it a logcdf" in without.reason
    assert with_cdf.perturbed == "score"


def test_a_multivariate_density_is_declined():
    with pm.Model() as model:
        pm.CustomDist("x", np.ones(3), logp=lambda v, m: -(v**2).sum(-1), signature="(n)->(n)")
    assert "multivariate" in prior_blocks(model)[0].reason


def test_an_improper_density_with_a_random_parent_is_declined():
    with pm.Model() as model:
        pm.CustomDist("x", pm.HalfNormal("a"), logp=lambda v, a: a * v)
    assert "does not integrate" in prior_blocks(model)[1].reason
