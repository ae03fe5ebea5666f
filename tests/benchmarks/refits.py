"""Twenty alternatives by reweighting and by refitting."""

import time

import numpy as np
import pandas as pd
import pymc as pm

import pymc_sensitivity as pms


def run():
    model = pms.examples.eight_schools()
    idata = pms.examples.fit(model)
    rivals = [{"tau": pm.HalfNormal.dist(scale)} for scale in np.geomspace(2, 10, 10)]
    rivals += [{"mu": pm.Normal.dist(centre, 4)} for centre in np.linspace(-2, 7, 10)]
    results, figures = [], {}
    for refit in (False, "always"):
        start = time.process_time()
        results.append(
            pms.what_if(
                idata, rivals, model=model, refit=refit, sample_kwargs={"cores": 1, "quiet": True}
            )
        )
        figures["refits, s" if refit else "reweighting, s"] = time.process_time() - start
    fast, slow = results
    gap = abs(fast["shift"] - slow["shift"]).where(fast["reliable"]) / fast["posterior_sd"]
    figures["reliable by reweighting"] = fast["reliable"].mean().item()
    figures["RMS gap in the mean, sds"] = np.sqrt((gap**2).mean()).item()
    return pd.DataFrame({"eight schools": figures}).T
