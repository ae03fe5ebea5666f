"""Ordinary fits, as a user runs them. They are cached outside the repository."""

import os
import tempfile
import time
from pathlib import Path

import pymc as pm

from tests.traces import load_tree

CACHE = Path(os.environ.get("PMS_TRIAL_CACHE", Path(tempfile.gettempdir()) / "pms-trial"))


def sample(study, case=None):
    return pm.sample(
        model=study.build(case),
        draws=1000,
        chains=4,
        cores=1,
        target_accept=0.95,
        random_seed=0,
        progressbar=False,
    )


def nominal_trace(study):
    path = CACHE / f"{study.name}.nc"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        sample(study).to_netcdf(partial, engine="h5netcdf")
        partial.replace(path)
    return load_tree(path)


def refit_seconds(study):
    """The CPU time to build and sample the model with its first prior's scale doubled."""
    path = CACHE / f"{study.name}.seconds"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        case = next(case for case in study.cases() if case.change == "x2")
        # A few draws first, so that the time holds no compiling that a cache would save.
        pm.sample(5, tune=5, chains=1, model=study.build(case), progressbar=False)
        start = time.process_time()
        sample(study, case)
        path.write_text(f"{time.process_time() - start:.2f}\n")
    return float(path.read_text())
