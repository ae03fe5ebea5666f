"""Twenty alternatives, and a sweep of twenty values, beside refits."""

import numpy as np
import pandas as pd
import pymc as pm

import pymc_sensitivity as pms
from tests.benchmarks.speed import timed

SCALES = np.geomspace(0.5, 50, 20)
#: These four are refitted, and their time is scaled up to twenty.
REFITTED = slice(None, None, 6)


def run():
    model = pms.examples.eight_schools()
    idata = pms.examples.fit(model)
    rivals = [{"tau": pm.HalfNormal.dist(scale)} for scale in np.geomspace(2, 10, 10)]
    rivals += [{"mu": pm.Normal.dist(centre, 4)} for centre in np.linspace(-2, 7, 10)]
    calls = {
        "`what_if`": (pms.what_if, [], rivals, "alternative"),
        "`sweep`": (pms.sweep, ["tau.beta"], SCALES, "value"),
    }
    options = {"model": model, "var_names": ["mu", "tau"], "progressbar": False}
    sampling = {"cores": 1, "chains": 4, "target_accept": 0.95, "quiet": True}
    pms.what_if(idata, rivals[0], **options)  # Pays for the imports.
    rows = {}
    for name, (call, along, twenty, dim) in calls.items():
        fast, ours = timed(call, idata, *along, twenty, **options)
        refitting = {"refit": "always", "sample_kwargs": sampling}
        slow, theirs = timed(call, idata, *along, twenty[REFITTED], **refitting, **options)
        theirs *= len(twenty) / slow.sizes[dim]
        gap = (fast["shift"].isel({dim: REFITTED}) - slow["shift"].values) / fast["posterior_sd"]
        rows[name] = {
            "no refit, s": ours,
            "twenty refits, s": theirs,
            "ratio": theirs / ours,
            "reliable": fast["reliable"].mean().item(),
            "RMS gap in the mean, sds": np.sqrt((gap**2).mean()).item(),
        }
    return pd.DataFrame(rows).T
