"""`data_influence` against refits, and against PyMC's pointwise log-likelihood."""

import numpy as np
import pandas as pd
import pymc as pm

import pymc_sensitivity as pms
from tests.benchmarks.models import logistic_fit, logistic_model
from tests.benchmarks.speed import TOP_LEVEL, peak_megabytes, seconds

GROUPS = 30


def refit(x, group, y, kept):
    with pm.Model():
        intercept, beta = pm.Normal("intercept", 0, 2.5), pm.Normal("beta", 0, 2.5, shape=5)
        effects = pm.HalfNormal("tau", 1) * pm.Normal("z", shape=GROUPS)
        pm.Bernoulli(
            "y", logit_p=intercept + x[kept] @ beta + effects[group[kept]], observed=y[kept]
        )
        return pm.sample(chains=4, cores=1, quiet=True, random_seed=1)


def top_level(idata):
    posterior = idata["posterior"]
    draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    return np.hstack([posterior[name].values.reshape(draws, -1) for name in TOP_LEVEL])


def groups(refits=GROUPS):
    """Each group of a logistic GLMM. With fewer `refits`, their time is scaled up."""
    model, x, group, y = logistic_model(GROUPS, 600)
    idata = pm.sample(model=model, chains=4, cores=1, quiet=True, random_seed=0)
    results, traces = [], []
    options = {"model": model, "by": group, "var_names": TOP_LEVEL, "progressbar": False}
    own = seconds(lambda: results.append(pms.data_influence(idata, **options)))
    other = seconds(lambda: traces.extend(refit(x, group, y, group != g) for g in range(refits)))
    [result], other = results, other * GROUPS / refits
    gap = result["mean"][:refits] - np.array([top_level(one).mean(axis=0) for one in traces])
    figures = {
        "ours, s": own,
        "refits, s": other,
        "ratio": other / own,
        "moved": (result["method"] == "moved").mean().item(),
        "reliable": result["reliable"].mean().item(),
        "RMS gap in the mean, sds": np.sqrt(((gap / result["posterior_sd"]) ** 2).mean()).item(),
    }
    return pd.DataFrame({f"{GROUPS} groups, 600 rows": figures}).T


def observations():
    """Each of 100,000 observations, with 4,000 draws. PyMC's array alone takes 3.2 GB."""
    model, idata = logistic_fit(100, 100_000)
    quiet = {"model": model, "progressbar": False}

    def ours():
        return pms.data_influence(idata, var_names=TOP_LEVEL, **quiet)

    def theirs():
        return pm.compute_log_likelihood(idata, extend_inferencedata=False, **quiet)

    pm.compute_log_likelihood(idata.isel(draw=slice(8)), **quiet)  # Fills the compile cache.
    figures = {
        "ours, s": seconds(ours),
        "compute_log_likelihood, s": seconds(theirs),
        "ours, MB": peak_megabytes(ours),
        "compute_log_likelihood, MB": peak_megabytes(theirs),
    }
    return pd.DataFrame({"100,000 rows": figures}).T
