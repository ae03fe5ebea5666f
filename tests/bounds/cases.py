"""Models with exact draws and exact bounds, and a study of the bounds' Monte Carlo errors.

Run this module to print the study.
"""

import sys
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
from scipy import signal, stats

import pymc_sensitivity as pms
from pymc_sensitivity.examples.meta_analysis import ESTIMATES, STANDARD_ERRORS
from tests.oracles import bounds
from tests.traces import trace_of


def noise(seed, shape, correlation=0.0):
    """Standard normal draws that are autocorrelated along the first axis."""
    fresh = np.random.default_rng(seed).standard_normal((shape[0] + 200, *shape[1:]))
    return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], fresh, axis=0)[200:]


def located(y, prior_sd=1.0, seed=0, n=4000, correlation=0.0):
    """A normal prior and one normal observation, beside an unrelated variable."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, prior_sd), 1, observed=y)
        pm.Normal("other")
    variance = 1 / (1 + prior_sd**-2)
    first, second = noise(seed, (n, 2), correlation).T
    return trace_of(model, x=variance * y + np.sqrt(variance) * first, other=second), model


@cache
def _along_tau():
    return bounds.three_studies(ESTIMATES, STANDARD_ERRORS)


def studies(seed=0, n=4000, correlation=0.0):
    tau, prior, likelihood, mean, sd = _along_tau()
    first, second = noise(seed, (n, 2), correlation).T
    cdf = np.cumsum(prior * likelihood)
    drawn = np.interp(stats.norm.cdf(first), np.r_[0, cdf / cdf[-1]], np.r_[0, tau + tau[0]])
    effect = np.interp(drawn, tau, mean) + np.interp(drawn, tau, sd) * second
    model = pms.examples.three_studies()
    return trace_of(model, effect=effect, tau=drawn), model


def exact_studies(of):
    """The response to tau's prior of "tau", of "effect", or of whether the effect is positive."""
    tau, prior, likelihood, mean, sd = _along_tau()
    given = {"tau": tau, "effect": mean, "positive": stats.norm.cdf(mean / sd)}[of]
    return bounds.Exact(tau, prior, likelihood, given)


def _questions():
    """Name, the fit, the call, the figure that it gives, and the truth."""
    on_x, on_tau = {"prior_var_names": "x"}, {"prior_var_names": "tau"}

    def mild(**kwargs):
        return located(1, **kwargs)

    for name, fit, exact, reach, chosen in (
        ("mean", mild, bounds.normal(1), 1, {"var_names": "x", **on_x}),
        ("tau", studies, exact_studies("tau"), 0.15, {"var_names": "tau", **on_tau}),
        ("effect", studies, exact_studies("effect"), 0.006, {"var_names": "effect", **on_tau}),
        ("unrelated", mild, None, 0, {"var_names": "other", **on_x}),
    ):
        for call, truth in (
            (pms.worst_case, exact and exact.worst(0.25, reach) - exact.nominal),
            (pms.contamination_bounds, exact and exact.bounds(0.1) - exact.nominal),
        ):
            yield name, fit, call, chosen, "shift", np.zeros(2) if truth is None else truth
    lower = {"threshold": 0.0, "statistic": "lower", "var_names": "effect", **on_tau}
    exact = exact_studies("positive")
    yield "interval", studies, pms.tipping_point, lower, "distance", exact.least_distance(0.975)
    lower = lower | {"threshold": 0.0, "statistic": 0.05, "change": "contamination"}
    yield "interval", studies, pms.tipping_point, lower, "epsilon", exact.least_epsilon(0.95)


def study(repeats, method="auto", correlation=0.5):
    """For each question: how often the answer is called reliable, and how its errors hold then."""
    rows = {}
    for name, fit, call, arguments, figure, truth in _questions():
        errors = []
        for seed in range(repeats):
            idata, model = fit(seed=seed, correlation=correlation)
            result = call(idata, model=model, method=method, progressbar=False, **arguments)
            scaled = (result[figure] - truth) / result[f"{figure}_mcse"]
            errors.append(scaled.where(result["reliable"]).values.ravel())
        errors = np.array(errors)
        kept = ~np.isnan(errors)
        rows[call.__name__, name, figure] = {
            "reliable": kept.mean(),
            "within 2 MCSE": (np.abs(errors) < 2).sum() / max(kept.sum(), 1),
            "bias in MCSE": np.abs(np.nansum(errors, 0) / np.maximum(kept.sum(0), 1)).max(),
        }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    for method in ("auto", "series"):
        print(method, study(int(sys.argv[1]), method).round(2), sep="\n")
