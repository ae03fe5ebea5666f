"""Models with ready draws, for timing. Nothing here runs a sampler."""

from functools import cache, partial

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


def normal_given_scale(design, group, y, log_tau):
    """The nearest normal posterior of the coefficients and effects, and the slope in log tau."""
    nodes, mass = np.polynomial.hermite_e.hermegauss(7)
    mass, groups, tau = mass / mass.sum(), group.max() + 1, np.exp(log_tau)
    fixed, effects, precision = np.zeros(6), np.zeros(groups), np.full(groups, 4.0)
    for _ in range(10):
        ps = expit(design @ fixed + (effects + nodes[:, None] / np.sqrt(precision))[:, group])
        p, weight = mass @ ps, mass @ (ps * (1 - ps))
        precision = np.bincount(group, weight) + tau**-2
        cross = np.column_stack([np.bincount(group, weight * column) for column in design.T])
        follow = cross / precision[:, None]
        covariance = np.linalg.inv(design.T * weight @ design - cross.T @ follow)
        pull = (np.bincount(group, y - p) - effects / tau**2) / precision
        step = covariance @ (design.T @ (y - p) - cross.T @ pull)
        fixed, effects = fixed + step, effects + pull - follow @ step
    squares = effects**2 + 1 / precision + (follow @ covariance * follow).sum(axis=1)
    slope = squares.sum() / tau**2 - groups + 1 - tau**2
    return slope, np.concatenate([fixed, effects, precision**-0.5]), covariance, follow


@cache
def logistic_fit(groups, rows, draws=4_000, seed=0):
    """The model and a trace from a close approximation, which spares the sampling."""
    model, x, group, y = logistic_model(groups, rows, seed)
    rng = np.random.default_rng(seed + 1)
    given = partial(normal_given_scale, np.column_stack([np.ones(rows), x]), group, y)
    centre, sd = np.log(0.8), 0.1
    for _ in range(2):
        (rise, low, *_), (fall, high, covariance, follow) = given(centre - sd), given(centre + sd)
        middle, half_width = centre, sd
        centre, sd = centre + sd * (rise + fall) / (rise - fall), np.sqrt(2 * sd / (rise - fall))
    log_taus = rng.normal(centre, sd, draws)
    along = (log_taus[:, None] - middle + half_width) / (2 * half_width)
    fixed, effects, sds = zip(
        *(np.split(v, [6, 6 + groups]) for v in (low, high - low)), strict=True
    )
    offset = rng.multivariate_normal(np.zeros(6), covariance, draws)
    z = rng.standard_normal((draws, groups))
    z *= sds[0] + along * sds[1]
    z += effects[0] + along * effects[1]
    z -= offset @ follow.T
    z /= np.exp(log_taus)[:, None]
    offset += fixed[0] + along * fixed[1]
    values = {"intercept": offset[:, 0], "beta": offset[:, 1:], "tau": np.exp(log_taus)}
    return model, trace_of(model, **values, z=z)
