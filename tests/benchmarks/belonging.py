"""How often the check of draws against their model raises a false alarm, and what it catches."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.ops import wrap_py
from scipy import signal, special, stats

from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.results.trace import get_group
from pymc_sensitivity.stats.doubts import Cause, caused_by
from tests.traces import trace, trace_of


def is_doubted(idata, model):
    return bool(caused_by(bind(idata, model).doubts, Cause.MISMATCH))


def scores(rng, n, k, correlation=0.0):
    """(draw, k) standard normal draws, from a Markov chain with this correlation at lag one."""
    noise = rng.normal(size=(n + 500, k)) * np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=0)[500:]


# Each posterior builds its model, and returns what turns normal scores into exact draws of it.
def normal():
    pm.Normal("a", shape=3)
    return lambda z: {"a": z[:, :3]}


def ridge():
    covariance = np.array([[1, 0.95], [0.95, 1]])
    pm.MvNormal("a", np.zeros(2), covariance)
    return lambda z: {"a": z[:, :2] @ np.linalg.cholesky(covariance).T}


def heavy_tails():
    pm.Cauchy("a", 0, 1)
    pm.HalfCauchy("b", 1)
    return lambda z: {
        "a": stats.cauchy.ppf(special.ndtr(z[:, 0])),
        "b": stats.halfcauchy.ppf(special.ndtr(z[:, 1])),
    }


def wall():
    pm.Potential("wall", pt.switch(pm.Normal("a") > 0, 0, -np.inf))
    return lambda z: {"a": stats.halfnorm.ppf(special.ndtr(z[:, 0]))}


def funnel():
    pm.Normal("a", 0, pt.exp(pm.Normal("v", 0, 1.5)), shape=20)
    return lambda z: {"v": 1.5 * z[:, 0], "a": np.exp(1.5 * z[:, :1]) * z[:, 1:21]}


def ordered():
    pm.Normal("a", shape=3, transform=pm.distributions.transforms.ordered)
    return lambda z: {"a": np.sort(z[:, :3], axis=1)}


def skewed():
    pm.Gamma("a", 1.5, 1)
    return lambda z: {"a": stats.gamma.ppf(special.ndtr(z[:, 0]), 1.5)}


def discrete():
    pm.Poisson("a", 4)
    pm.Bernoulli("b", 0.3, shape=20)
    return lambda z: {
        "a": stats.poisson.ppf(special.ndtr(z[:, 0]), 4).astype(int),
        "b": (special.ndtr(z[:, 1:21]) < 0.3).astype(int),
    }


def no_gradient():
    black_box = wrap_py([pt.dscalar], [pt.dscalar])(lambda a: np.asarray(-(a**2) / 2))
    pm.Potential("y", black_box(pm.Normal("a")))
    return lambda z: {"a": z[:, 0] / np.sqrt(2)}


POSTERIORS = (normal, ridge, heavy_tails, wall, funnel, ordered, skewed, discrete, no_gradient)
#: The number of draws, and their correlation.
RUNS = {"4,000 draws": (4000, 0), "200 draws": (200, 0), "4,000 slow draws": (4000, 0.9)}
#: Changes to the scores, in posterior sds.
FAULTS = {
    "off by 0.15 sd": lambda z: z + 0.15,
    "off by 0.3 sd": lambda z: z + 0.3,
    "20% too narrow": lambda z: 0.8 * z,
}


def doubted_share(posterior, repeats, n=4000, correlation=0.0, fault=lambda z: z):
    with pm.Model() as model:
        draws = posterior()
    rng = np.random.default_rng(0)
    traces = (
        trace_of(model, **draws(fault(scores(rng, n, 21, correlation)))) for _ in range(repeats)
    )
    return float(np.mean([is_doubted(idata, model) for idata in traces]))


def run(repeats=100):
    """The share of fits that are doubted: exact draws first, and then 4,000 faulty ones."""
    rows = {}
    for posterior in POSTERIORS:
        row = {name: doubted_share(posterior, repeats, *sizes) for name, sizes in RUNS.items()}
        for name, fault in FAULTS.items():
            row[name] = doubted_share(posterior, repeats // 5, fault=fault)
        rows[posterior.__name__.replace("_", " ")] = row
    return pd.DataFrame(rows).T


def regression(scale=1.0):
    rng = np.random.default_rng(0)
    x = rng.normal(2, 1, 8)
    with pm.Model() as model:
        mean = pm.Normal("a", 0, scale) + pm.Normal("b") * x
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=1 + 0.5 * x + rng.normal(size=8))
    return model


def samplers(repeats=2):
    """The share of real fits that are doubted, with nothing kept of a trace but its draws."""
    model, rows = regression(), {}
    quiet = {"model": model, "progressbar": False}
    chains = {"chains": 4, "cores": 1, "compute_convergence_checks": False, **quiet}

    def variational(method, seed):
        optimiser = pm.adam(learning_rate=0.003)
        fitted = pm.fit(10_000, method, obj_optimizer=optimiser, random_seed=seed, **quiet)
        return fitted.sample(4000, random_seed=seed)

    fits = {
        "NUTS": lambda seed: pm.sample(random_seed=seed, **chains),
        "Metropolis": lambda seed: pm.sample(
            2500, step=pm.Metropolis(model=model), random_seed=seed, **chains
        ),
        "SMC": lambda seed: pm.sample_smc(1000, random_seed=seed, **chains),
        "mean-field ADVI": lambda seed: variational("advi", seed),
        "full-rank ADVI": lambda seed: variational("fullrank_advi", seed),
    }
    models = {"same model": model, "scale halved": regression(0.5), "doubled": regression(2)}
    for name, fit in fits.items():
        traces = [trace(posterior=get_group(fit(seed), "posterior")) for seed in range(repeats)]
        rows[name] = {
            label: float(np.mean([is_doubted(idata, other) for idata in traces]))
            for label, other in models.items()
        }
    return pd.DataFrame(rows).T
