"""Ordinary fits, as a user runs them. Their traces are cached outside the repository."""

import gc
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pymc as pm

from tests.traces import load_tree

CACHE = Path(os.environ.get("PMS_TRIAL_CACHE", Path(tempfile.gettempdir()) / "pms-trial"))


class Refit(NamedTuple):
    first: float
    compiled: float


_timed = {}


def start_clock():
    """A full collection of what earlier jobs left takes longer than most of the calls timed."""
    gc.collect()
    return time.process_time()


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
    """The CPU time to build and sample the model under a new prior, and then to do so again.

    The first is a user's refit: the nominal model has been compiled, and the changed one has not.
    Each run times it afresh, so that it is side by side with the package.
    """
    if study.name not in _timed:
        case = next(case for case in study.cases() if case.change == "x2")
        # A scale that no compile cache has seen.
        case = case._replace(prior=case.prior.scaled(1 + np.random.default_rng().random() / 1000))
        pm.sample(5, tune=5, chains=1, model=study.build(), progressbar=False)
        seconds = []
        for _ in range(2):
            start = start_clock()
            sample(study, case)
            seconds.append(time.process_time() - start)
        _timed[study.name] = Refit(*seconds)
    return _timed[study.name]
