"""Twenty alternatives, and a sweep of twenty values, beside refits."""

import time

import numpy as np
import pandas as pd
import pymc as pm

import pymc_sensitivity as pms

SCALES = np.geomspace(0.5, 50, 20)


def timed(call, *args, **kwargs):
    start = time.process_time()
    return call(*args, **kwargs), time.process_time() - start


def run():
    model = pms.examples.eight_schools()
    idata = pms.examples.fit(model)
    rivals = [{"tau": pm.HalfNormal.dist(scale)} for scale in np.geomspace(2, 10, 10)]
    rivals += [{"mu": pm.Normal.dist(centre, 4)} for centre in np.linspace(-2, 7, 10)]
    calls = {
        "`what_if`": (pms.what_if, rivals),
        "`sweep`": (pms.sweep, "tau.beta", SCALES),
    }
    options = {"model": model, "var_names": ["mu", "tau"], "progressbar": False}
    sampling = {"cores": 1, "chains": 4, "target_accept": 0.95, "quiet": True}
    pms.what_if(idata, rivals[0], **options)  # Pays for the imports.
    rows = {}
    for name, (call, *arguments) in calls.items():
        fast, ours = timed(call, idata, *arguments, **options)
        slow, theirs = timed(
            call, idata, *arguments, refit="always", sample_kwargs=sampling, **options
        )
        gap = (fast["shift"] - slow["shift"]) / fast["posterior_sd"]
        rows[name] = {
            "no refit, s": ours,
            "twenty refits, s": theirs,
            "ratio": theirs / ours,
            "reliable": fast["reliable"].mean().item(),
            "RMS gap in the mean, sds": np.sqrt((gap**2).mean()).item(),
        }
    return pd.DataFrame(rows).T
