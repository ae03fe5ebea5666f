"""Give this package and ArviZ the same exact draws, and score their verdicts."""

import warnings

import arviz_base
import arviz_stats
import numpy as np
import pandas as pd
from scipy import stats

import pymc_sensitivity as pms
from tests.calibration.truth import Grid

CHAINS, DRAWS = 4, 1000
ARVIZ_THRESHOLD = 0.05


def trace(model, draws):
    log_prior = {name: p.prior.logpdf(draws[name]) for name, p in model.parameters.items()}
    if "z" in draws:
        log_prior["z"] = stats.norm.logpdf(draws["z"])
    # ArviZ uses the likelihood only to word its diagnosis, not to decide that a prior matters.
    log_likelihood = {"y": model.likelihood.log(*(draws[name] for name in model.parameters))}
    groups = {"posterior": draws, "log_prior": log_prior, "log_likelihood": log_likelihood}
    return arviz_base.from_dict(
        {
            group: {name: x.reshape(CHAINS, DRAWS, *x.shape[1:]) for name, x in arrays.items()}
            for group, arrays in groups.items()
        }
    )


def power_scaling(idata, prior, quantity):
    """ArviZ's verdict when it scales this prior alone."""
    with warnings.catch_warnings(action="ignore"):
        try:
            table = arviz_stats.psense_summary(idata, var_names=[quantity], prior_var_names=[prior])
        except ValueError:  # A uniform prior gives equal weights, which it refuses to smooth.
            return "no answer"
    return "sensitive" if table["prior"].item() >= ARVIZ_THRESHOLD else "robust"


def run(model, seed=0):
    """One row for each case of a model."""
    grid, names = Grid(model), list(model.parameters)
    idata = trace(model, grid.draws(np.random.default_rng(seed), CHAINS * DRAWS))
    pms.compute_sensitivity(idata, model=model.build(), var_names=names, progressbar=False)
    ours = pms.summary(idata, top=None)
    rows = []
    for (prior, quantity), reach in grid.reaches().items():
        rows.append(
            {
                "model": model.name,
                "prior": prior,
                "quantity": quantity,
                "true reach": reach,
                "truth": "sensitive" if reach >= 1 else "robust",
                "ours": ours.loc[(prior, quantity), "diagnosis"].partition(":")[0],
                "ArviZ": power_scaling(idata, prior, quantity),
            }
        )
    return pd.DataFrame(rows)


def tally(cases):
    sensitive = cases["truth"] == "sensitive"
    return pd.DataFrame(
        {
            tool: {
                "cases": len(cases),
                "truly sensitive": sensitive.sum(),
                "right": (cases[tool] == cases["truth"]).sum(),
                "missed": (sensitive & (cases[tool] == "robust")).sum(),
                "false alarms": (~sensitive & (cases[tool] == "sensitive")).sum(),
                "unreliable or no answer": (~cases[tool].isin(["robust", "sensitive"])).sum(),
            }
            for tool in ("ours", "ArviZ")
        }
    )
