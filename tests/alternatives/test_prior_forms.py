"""Transformed distributions, other libraries' priors, noise, and models with named axes."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.alternatives.alternative import read_alternatives
from pymc_sensitivity.alternatives.other_libraries import _LOCATED, _SCALED, as_pymc
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit import bind
from tests.alternatives.changes import (
    LIKELIHOOD,
    N,
    X,
    Y,
    check,
    check_on_grid,
    draws_from,
    located,
)
from tests.traces import trace_of

OLD = stats.norm.pdf(X, 0, 2) * LIKELIHOOD
SHAPES = {
    "truncnorm": (-1, 2),
    "randint": (1, 6),
    "betabinom": (8, 2, 3),
    "binom": (8, 0.4),
    "nbinom": (3, 0.4),
}


def plain():
    return located(lambda: pm.Normal("x", 0, 2), OLD)


@pytest.mark.parametrize(
    ("given", "prior", "name"),
    [
        (lambda: pm.math.exp(pm.Normal.dist(0, 0.7)), stats.lognorm(0.7), "exp(Normal(0, 0.7))"),
        (lambda: stats.beta(2, 3, -1, 4), stats.beta(2, 3, -1, 4), "(Beta(2, 3) * 4) + -1"),
        (
            lambda: pm.Truncated.dist(pm.Laplace.dist(0, 1), lower=0),
            stats.expon(),
            "Truncated(Laplace(0, 1), 0, inf)",
        ),
    ],
)
def test_transformed_distributions(given, prior, name):
    answer = check_on_grid(plain(), {"x": given()}, prior.pdf(X) * LIKELIHOOD, OLD)
    assert answer.alternative.name == f"x ~ {name}"


@pytest.mark.parametrize("name", _SCALED | _LOCATED)
def test_scipy_and_pymc_give_one_density(name):
    family = getattr(stats, name)
    shapes = SHAPES.get(name, (0.4, 2.5)[: family.numargs])
    discrete = isinstance(family, stats.rv_discrete)
    frozen = family(*shapes) if discrete else family(*shapes, 0.5, scale=1.7)
    z = frozen.ppf([0.2, 0.7])
    found = constant_value(pm.logp(as_pymc(frozen, plain().model, "x"), z))
    np.testing.assert_allclose(found, frozen.logpmf(z) if discrete else frozen.logpdf(z), 1e-5)


@pytest.mark.parametrize(
    ("module", "build"),
    [
        ("bambi", lambda m: m.Prior("LogNormal", mu=0, sigma=0.7)),
        ("preliz", lambda m: m.LogNormal(0, 0.7)),
        ("pymc_extras.prior", lambda m: m.Prior("LogNormal", mu=0, sigma=0.7)),
        ("pymc_extras.prior", lambda m: m.Prior("Normal", mu=0, sigma=0.7, transform="exp")),
    ],
)
def test_other_libraries(module, build):
    fit, given = plain(), build(pytest.importorskip(module))
    with fit.model:
        check_on_grid(
            fit, {"x": given}, stats.lognorm.pdf(X, 0.7) * LIKELIHOOD, OLD, ways=["reweighted"]
        )
    assert list(fit.model.named_vars) == ["x", "y"]


@pytest.mark.parametrize("module", ["bambi", "pymc_extras.prior"])
def test_a_prior_that_holds_others_is_refused(module):
    prior = pytest.importorskip(module).Prior
    with pytest.raises(pms.SensitivityError, match="its own name"):
        read_alternatives(plain(), {"x": prior("Normal", mu=0, sigma=prior("HalfNormal"))})


def test_the_innovations_of_a_random_walk():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        walk = pm.GaussianRandomWalk(
            "walk", pm.Normal("drift"), init_dist=pm.Normal.dist(), steps=2
        )
        pm.Deterministic("x", walk[-1])
    drift = rng.normal(size=N)
    walk = (rng.normal(size=(N, 3)) + np.outer(drift, [0, 1, 1])).cumsum(axis=1)
    check(
        bind(trace_of(model, drift=drift, walk=walk), model),
        {"walk": pm.Normal.dist(0.3, 0.8)},
        0.6,
        0,
    )


def test_the_normal_score_of_a_skewed_variable():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Weibull("x", pm.Uniform("shape", 2, 3), 1)
    shape = rng.uniform(2, 3, N)
    fit = bind(trace_of(model, shape=shape, x=rng.weibull(shape)), model)
    levels = (np.arange(1000) + 0.5) / 1000
    values = stats.weibull_min.ppf(
        stats.norm.cdf(stats.norm.ppf(levels, 0.4, 0.8))[:, None], 2 + levels
    )
    check(fit, {"x": pm.Normal.dist(0.4, 0.8)}, values.mean(), 0)


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("way", ["moved", pytest.param("refit", marks=pytest.mark.slow)])
def test_named_axes_and_a_variable_added_after_sampling(way):
    import pymc.dims as pmd

    old = stats.halfnorm.pdf(X, 0, 2) * LIKELIHOOD
    with pm.Model(coords={"channel": ["tv", "radio"], "week": range(5)}) as model:
        x = pmd.HalfNormal("x", pmd.Data("scale", 2.0, dims=()), dims="channel")
        seen = pmd.Data("seen", np.tile(Y, (2, 1)), dims=("channel", "week"))
        pmd.Normal("y", x, 1.5, observed=seen, dims=("channel", "week"))
        pm.Poisson("later", x.values[0])
    first = draws_from(old)
    fit = bind(trace_of(model, x=np.column_stack([first, np.roll(first, 1)])), model)
    new = stats.norm.pdf(X, 0, 1) * LIKELIHOOD
    check_on_grid(fit, {"x[tv]": pm.Normal.dist(0, 1)}, new, old, ways=[way])
    new = stats.halfnorm.pdf(X, 0, 0.5) * LIKELIHOOD / stats.norm.pdf(Y[3], X, 1.5)
    check_on_grid(fit, {"scale": 0.5, "y[tv, 3]": None}, new, ways=[way])
