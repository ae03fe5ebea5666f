"""Twenty alternatives by reweighting and by refitting: `python -m tests.benchmarks.refits`."""

import time

import numpy as np
import pymc as pm

import pymc_sensitivity as pms


def main():
    model = pms.examples.eight_schools()
    idata = pms.examples.fit(model)
    rivals = [{"tau": pm.HalfNormal.dist(scale)} for scale in np.geomspace(2, 10, 10)]
    rivals += [{"mu": pm.Normal.dist(centre, 4)} for centre in np.linspace(-2, 7, 10)]
    results = []
    for refit in (False, "always"):
        start = time.process_time()
        results.append(
            pms.what_if(
                idata, rivals, model=model, refit=refit, sample_kwargs={"cores": 1, "quiet": True}
            )
        )
        print(f"refit={refit}: {time.process_time() - start:.2f} CPU seconds")
    fast, slow = results
    gap = abs(fast["shift"] - slow["shift"]).where(fast["reliable"]) / fast["posterior_sd"]
    print(f"reliable by reweighting: {fast['reliable'].mean().item():.0%}")
    print(f"RMS gap between the two means: {np.sqrt((gap**2).mean()).item():.3f} posterior sds")


if __name__ == "__main__":
    main()
