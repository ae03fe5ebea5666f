"""Small PyMC models, each beside its exact posterior. Quantities are their variables."""

from functools import cache

import numpy as np
import pymc as pm
from scipy import stats

from pymc_sensitivity import examples
from pymc_sensitivity.examples.meta_analysis import ESTIMATES, STANDARD_ERRORS
from tests.oracles.grid import GridPosterior
from tests.traces import trace_of


def traced(model, exact, draws):
    return trace_of(model, **(draws | exact.quantities(**draws)))


@cache
def skewed():
    """Six gamma lifetimes, whose shape and rate are skewed and strongly correlated."""
    y = np.array([0.4, 1.9, 0.9, 3.8, 1.3, 0.6])
    with pm.Model() as model:
        shape, rate = pm.HalfNormal("shape", 5), pm.Exponential("rate", 0.5)
        pm.Deterministic("cv", shape**-0.5)
        pm.Gamma("y", shape, rate, observed=y)
    return model, GridPosterior(
        {"shape": stats.halfnorm(scale=5), "rate": stats.expon(scale=2)},
        {"shape": (0, 16), "rate": (0, 12)},
        lambda shape, rate: sum(stats.gamma.logpdf(v, shape, scale=1 / rate) for v in y),
        lambda shape, rate: {"shape": shape, "rate": rate, "cv": shape**-0.5},
        cells=800,
    )


@cache
def multimodal(noise=0.8):
    """A square is observed, so its root has two modes."""
    with pm.Model() as model:
        root, offset = pm.Normal("root", 0.2, 1), pm.Normal("offset", 0, 0.5)
        pm.Deterministic("square", root**2)
        pm.Normal("y", root**2 + noise * offset, noise, observed=1.8)
    return model, GridPosterior(
        {"root": stats.norm(0.2, 1), "offset": stats.norm(0, 0.5)},
        {"root": (-3, 3), "offset": (-3, 3)},
        lambda root, offset: stats.norm.logpdf(1.8, root**2 + noise * offset, noise),
        lambda root, offset: {"root": root, "offset": offset, "square": root**2},
        cells=800,
    )


@cache
def regression():
    """A logistic regression with vague priors, beside a rate that has no bearing on it."""
    dose, dead = np.array([-0.86, -0.3, -0.05, 0.73]), np.array([0, 1, 3, 4])
    with pm.Model() as model:
        level, slope = pm.Normal("level", 0, 5), pm.StudentT("slope", 4, mu=0, sigma=2.5)
        pm.Binomial("dead", 5, logit_p=level + slope * dose, observed=dead)
        pm.Poisson("count", pm.Gamma("rate", 2, 1), observed=4)

    def log_likelihood(level, slope, rate):
        logits = [(level + slope * x, y) for x, y in zip(dose, dead, strict=True)]
        return sum(y * t - 5 * np.logaddexp(0, t) for t, y in logits) + 4 * np.log(rate) - rate

    return model, GridPosterior(
        {"level": stats.norm(0, 5), "slope": stats.t(4, 0, 2.5), "rate": stats.gamma(2)},
        {"level": (-4, 4.5), "slope": (-2, 16), "rate": (0, 13)},
        log_likelihood,
        lambda **parameters: parameters,
        cells=120,
    )


@cache
def three_studies():
    """A meta-analysis whose pooled effect has heavy tails, from a funnel in the heterogeneity."""
    studies = list(zip(ESTIMATES, STANDARD_ERRORS, strict=True))
    return examples.three_studies(), GridPosterior(
        {"effect": stats.norm(0, 2), "tau": stats.halfnorm(scale=0.5)},
        {"effect": (-5, 5), "tau": (0, 3)},
        lambda effect, tau: sum(stats.norm.logpdf(y, effect, np.hypot(tau, s)) for y, s in studies),
        lambda **parameters: parameters,
        cells=1200,
    )


def conflict(y):
    """N(0, 1) and one N(x, 1) observation: the model, and the exact norm of x's prior on x."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 1), 1, observed=y)
    # The squared posterior density over the prior's is a normal density about 2y/3.
    return model, np.sqrt(2 / np.sqrt(3) * np.exp(y**2 / 6) * (1 / 3 + (y / 6) ** 2))
