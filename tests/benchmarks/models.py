"""Models with ready draws, for timing. Nothing here runs a sampler."""

from functools import cache

import numpy as np
import pymc as pm
from scipy.special import expit

from tests.traces import trace_of

#: Groups and rows of the hierarchical logistic regression.
SIZES = {"small": (100, 2_000), "large": (1_000, 10_000)}


def logistic_model(groups, rows, seed=0):
    """A varying-intercept logistic regression with five coefficients, and its data."""
    rng = np.random.default_rng(seed)
    x, group = rng.normal(size=(rows, 5)), rng.permutation(np.arange(rows) % groups)
    truth = -0.3 + x @ [0.8, -0.5, 0.3, 0.0, 0.2] + 0.8 * rng.normal(size=groups)[group]
    y = rng.random(rows) < expit(truth)
    with pm.Model(coords={"group": range(groups), "term": list("abcde")}) as model:
        intercept = pm.Normal("intercept", 0, 2.5)
        beta = pm.Normal("beta", 0, 2.5, dims="term")
        tau = pm.HalfNormal("tau", 1)
        z = pm.Normal("z", dims="group")
        pm.Bernoulli("y", logit_p=intercept + x @ beta + tau * z[group], observed=y)
    return model, x, group, y


@cache
def logistic_fit(groups, rows, draws=4_000, seed=0):
    """The model and a trace from a normal approximation, which costs the same to analyse."""
    model, x, group, y = logistic_model(groups, rows, seed)
    rng = np.random.default_rng(seed + 1)
    design = np.column_stack([np.ones(rows), x])
    fixed, effects, tau = np.zeros(6), np.zeros(groups), 0.8
    for _ in range(25):
        p = expit(design @ fixed + effects[group])
        weight = p * (1 - p)
        precision = np.bincount(group, weight) + tau**-2
        cross = np.column_stack([np.bincount(group, weight * column) for column in design.T])
        follow = cross / precision[:, None]
        covariance = np.linalg.inv(design.T * weight @ design - cross.T @ follow)
        pull = (np.bincount(group, y - p) - effects / tau**2) / precision
        step = covariance @ (design.T @ (y - p) - cross.T @ pull)
        fixed, effects = fixed + step, effects + pull - follow @ step
    offset = rng.multivariate_normal(np.zeros(6), covariance, draws)
    z = rng.standard_normal((draws, groups))
    z /= np.sqrt(precision)
    z += effects
    z -= offset @ follow.T
    taus = np.sqrt(np.einsum("ng,ng->n", z, z) / rng.chisquare(groups, draws))
    z /= taus[:, None]
    values = {"intercept": fixed[0] + offset[:, 0], "beta": fixed[1:] + offset[:, 1:], "tau": taus}
    return model, trace_of(model, **values, z=z)
