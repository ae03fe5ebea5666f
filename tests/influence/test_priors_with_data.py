"""Each kind of rule, with data, against quadrature.

A case writes its prior as a map from three independent uniforms, with the perturbed element a
monotone function of the first. The influence function is then a sum over a grid, and rejection
sampling gives exact posterior draws. None of this uses the rules.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_sensitivity as pms
from tests.traces import trace_of

DATA, NOISE = 1.0, 0.8
normal = special.ndtri


class Case(NamedTuple):
    #: Declares the priors, and returns the mean of the one observation.
    declare: Callable
    #: From the uniforms to that mean, and the free variables.
    values: Callable
    row: str
    #: How many of the uniforms the row perturbs together.
    pooled: int = 1


def last(*arrays):
    return np.stack(np.broadcast_arrays(*arrays), axis=-1)


def half_normal(u):
    return normal((1 + u) / 2)


def added(x, v):
    return x + normal(v), {"x": x, "b": normal(v)}


def centred(u, v, _):
    x = 0.3 + half_normal(v) * stats.laplace.ppf(u)
    return x, {"s": half_normal(v), "x": x}


def learned_shape(u, v, _):
    x = special.betaincinv(1 + 4 * v, 2, u)
    return 4 * x, {"a": 1 + 4 * v, "x": x}


def indicator(u, v, w):
    x = (u > 1 - v).astype(int)
    return 2 * x + normal(w), {"p": v, "x": x, "b": normal(w)}


def bivariate(u, v, _):
    first, second = normal(u), 2 * (0.6 * normal(u) + 0.8 * normal(v))
    return second - 0.3 * first, {"x": last(first, second)}


def zero_sum(u, v, w):
    first, rest = normal(u) * np.sqrt(2 / 3), normal(v) / np.sqrt(2)
    x = half_normal(w)[..., None] * last(first, rest - first / 2, -rest - first / 2)
    return 2 * x[..., 0] + x[..., 1], {"s": half_normal(w), "x": x}


def simplex(u, v, _):
    first, share = special.betaincinv(2, 4, u), special.betaincinv(1, 3, v)
    x = last(first, (1 - first) * share, (1 - first) * (1 - share))
    return 5 * x[..., 0] - 2 * x[..., 1], {"x": x}


def factor(u_corr, u_first, u_second):
    r, first, second = (
        2 * special.betaincinv(2, 2, u_corr) - 1,
        *map(half_normal, (u_first, u_second)),
    )
    packed = last(first, r * second, np.sqrt(1 - r**2) * second)
    return packed[..., 0] + 2 * packed[..., 1], {"x": packed}


def declare_factor():
    packed = pm.LKJCholeskyCov("x", n=2, eta=2, sd_dist=pm.HalfNormal.dist(), compute_corr=False)
    return packed[0] + 2 * packed[1]


def series(u, v, w, rho=1.0):
    second = rho * normal(w) + 0.7 * normal(u)
    x = last(normal(w), second, rho * second + 0.7 * normal(v))
    return x[..., 2], {"x": x}


def declare_walk():
    return pm.GaussianRandomWalk("x", sigma=0.7, init_dist=pm.Normal.dist(), shape=3)[2]


def derived(u, v, _):
    total, gap = np.sqrt(2) * normal(u), np.sqrt(2) * normal(v)
    return (total + gap) / 2, {"a": (total + gap) / 2, "b": (total - gap) / 2}


def declare_derived():
    a = pm.Normal("a")
    pm.Deterministic("d", pt.exp(a + pm.Normal("b")))
    return a


def declare_bivariate():
    return pm.MvNormal("x", np.zeros(2), np.array([[1, 1.2], [1.2, 4]])) @ np.array([-0.3, 1])


CASES = {
    "fixed": Case(
        lambda: pm.Gamma("x", 2, 1) + pm.Normal("b"),
        lambda u, v, _: added(stats.gamma.ppf(u, 2), v),
        "x",
    ),
    "log-density only": Case(
        lambda: pm.CustomDist("x", logp=lambda v: -v - 2 * pt.softplus(-v)) + pm.Normal("b"),
        lambda u, v, _: added(special.logit(u), v),
        "x",
    ),
    "discrete": Case(
        lambda: pm.Poisson("x", 2) + pm.Normal("b"),
        lambda u, v, _: added(stats.poisson.ppf(u, 2).astype(int), v),
        "x",
    ),
    "point mass": Case(
        lambda: pm.Censored("x", pm.Normal.dist(1, 2), lower=0) + pm.Normal("b"),
        lambda u, v, _: added(np.maximum(1 + 2 * normal(u), 0), v),
        "x",
    ),
    "noise": Case(lambda: pm.Laplace("x", 0.3, pm.HalfNormal("s")), centred, "x"),
    "score": Case(lambda: 4 * pm.Beta("x", pm.Uniform("a", 1, 5), 2), learned_shape, "x"),
    "discrete with a parent": Case(
        lambda: 2 * pm.Bernoulli("x", pm.Uniform("p")) + pm.Normal("b"), indicator, "x"
    ),
    "multivariate element": Case(declare_bivariate, bivariate, "x[0]"),
    "multivariate pool": Case(declare_bivariate, bivariate, "x", pooled=2),
    "zero sum": Case(
        lambda: pm.ZeroSumNormal("x", pm.HalfNormal("s"), shape=3) @ np.array([2.0, 1, 0]),
        zero_sum,
        "x[0]",
    ),
    "simplex": Case(lambda: pm.Dirichlet("x", [2, 1, 3]) @ np.array([5.0, -2, 0]), simplex, "x[0]"),
    "correlation": Case(declare_factor, factor, "x_corr[0, 1]"),
    "standard deviation": Case(declare_factor, lambda u, v, w: factor(v, u, w), "x_stds[0]"),
    "start of a walk": Case(declare_walk, lambda u, v, w: series(v, w, u), "x[0]"),
    "innovations": Case(declare_walk, series, "x", pooled=2),
    "autoregression": Case(
        lambda: pm.AR("x", [0.8], sigma=0.7, init_dist=pm.Normal.dist(), shape=3)[2],
        lambda u, v, w: series(u, v, w, rho=0.8),
        "x[1]",
    ),
    "implied": Case(declare_derived, derived, "d"),
}


def likelihood(mean):
    return np.exp(-0.5 * ((DATA - mean) / NOISE) ** 2)


def exact_norm(case):
    """The norm for the posterior mean of the observation's mean."""
    edges = [np.linspace(-5, 5, n + 1) for n in (400, 60, 60)]
    nodes = [special.ndtr((edge[1:] + edge[:-1]) / 2) for edge in edges]
    masses = [np.diff(special.ndtr(edge)) for edge in edges]
    prior = np.einsum("i,j,k", *masses)
    mean = np.broadcast_to(case.values(*np.ix_(*nodes))[0], prior.shape)
    posterior = prior * likelihood(mean) / (prior * likelihood(mean)).sum()
    moved = posterior * (mean - (posterior * mean).sum())
    curves = [moved.sum((1, 2)) / masses[0], moved.sum((0, 2)) / masses[1]]
    if case.pooled == 1:
        return np.sqrt(masses[0] @ curves[0] ** 2)
    total = curves[0] + np.interp(normal(nodes[0]), normal(nodes[1]), curves[1])
    return np.sqrt(masses[0] @ total**2)


@pytest.mark.parametrize("name", CASES)
def test_norm_matches_quadrature(name):
    case, rng, n = CASES[name], np.random.default_rng(0), 12_000
    with pm.Model() as model:
        mean = case.declare()
        pm.Normal("y", mean, NOISE, observed=DATA)
    proposed, values = case.values(*rng.random((3, 6 * n)))
    kept = np.flatnonzero(rng.random(6 * n) < likelihood(proposed))[:n]
    result = pms.compute_sensitivity(
        trace_of(model, **{variable: draws[kept] for variable, draws in values.items()}),
        model=model,
        prior_var_names=["d"] if case.row == "d" else None,
        quantities={"mean": mean},
        budget=0,
        extend_inferencedata=False,
    ).sel(prior=case.row, quantity="mean")
    truth = exact_norm(case)
    assert result["norm_mcse"] < 0.05 * truth
    assert abs(result["norm"] - truth) < max(3.5 * result["norm_mcse"], 0.02 * truth)
    assert result["reliable"], result["reason"].item()
