"""Times and memory. Each job that needs a fresh process runs as `python -m` of this module."""

import json
import logging
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import pandas as pd

import pymc_sensitivity as pms

TOP_LEVEL = ["intercept", "beta", "tau"]


def timed(call, *args, **kwargs):
    """What a call returns, and its CPU time."""
    start = time.process_time()
    return call(*args, **kwargs), time.process_time() - start


def seconds(call, repeats=1):
    """The least CPU time of some calls."""
    return min(timed(call)[1] for _ in range(repeats))


def peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def in_new_process(job, *arguments):
    """Run a function of this module."""
    command = [sys.executable, "-m", __spec__.name, job.__name__, *arguments]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def ours(model, idata, **options):
    quiet = {"extend_inferencedata": False, "progressbar": False}
    return lambda: pms.summary(pms.compute_sensitivity(idata, model=model, **quiet, **options))


def power_scaling(model, idata):
    import arviz_base
    import arviz_stats
    import pymc as pm

    def call():
        copy = idata.copy()
        pm.stats.compute_log_prior(copy, model=model, progressbar=False)
        pm.compute_log_likelihood(copy, model=model, progressbar=False)
        return arviz_stats.psense_summary(arviz_base.convert_to_datatree(copy), var_names=TOP_LEVEL)

    return call


def peer():
    """The default call and its summary, against ArviZ's power-scaling.

    Each time is the median of five calls, each on a new model and trace, so that only imports and
    ArviZ's compile cache are warm. The draws are NUTS's, since those of an approximation may get no
    control variates.
    """
    import pymc as pm

    from tests.benchmarks.models import SIZES, logistic_model

    rows = {}
    for groups, observations in sorted((*SIZES.values(), (333, 5_000))):
        model = logistic_model(groups, observations)[0]
        options = {"chains": 4, "cores": 1, "random_seed": 0, "progressbar": False}
        recorded, sampling = timed(pm.sample, model=model, **options)
        fit = model, recorded

        def first_calls(call, idata, size=(groups, observations)):
            fits = ((logistic_model(*size)[0], idata.copy()) for _ in range(5))
            return statistics.median(seconds(call(*new)) for new in fits)

        own, other = first_calls(ours, recorded), first_calls(power_scaling, recorded)
        rows[f"{groups:,} groups, {observations:,} rows"] = {
            "ours, s": own,
            "ArviZ, s": other,
            "ratio": other / own,
            "pm.sample, s": sampling,
            "ours, MB": peak_megabytes(ours(*fit)),
            "ArviZ, MB": peak_megabytes(power_scaling(*fit)),
        }
    return pd.DataFrame(rows).T


def growth():
    """Time and extra memory as draws, priors and quantities grow tenfold, and on a lazy trace."""
    import xarray as xr

    from tests.benchmarks.models import logistic_fit
    from tests.traces import trace

    rows = {}

    def measure(name, model, idata, **options):
        megabytes, taken = timed(peak_megabytes, ours(model, idata.copy(), **options))
        if taken < 10:  # Tracing slows a short call, and a long one is not worth repeating.
            taken = seconds(ours(model, idata.copy(), **options))
        posterior = idata["posterior"].nbytes / 1e6
        rows[name] = {"s": taken, "posterior, MB": posterior, "extra, MB": megabytes}

    ours(*logistic_fit(20, 100, 400))()  # Pays for the imports.
    base = logistic_fit(1_000, 10_000)
    measure("1,000 groups, 4,000 draws, 7 quantities", *base)
    measure("70 quantities", *base, var_names=[*TOP_LEVEL, "z"], coords={"group": range(63)})
    measure("40,000 draws", *logistic_fit.__wrapped__(1_000, 10_000, 40_000))
    model, idata = logistic_fit.__wrapped__(10_000, 100_000)
    measure("10,000 groups", model, idata)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "posterior.nc")
        xr.Dataset(dict(idata["posterior"].data_vars)).to_netcdf(path, engine="h5netcdf")
        with xr.open_dataset(path, chunks={"group": 250}) as lazy:
            measure("10,000 groups, on Dask", model, trace(posterior=lazy))
    return pd.DataFrame(rows).T


def attaching():
    """Wall seconds for `attach`, beside a copy of the file that is also flushed to disk."""
    from tests.benchmarks.models import logistic_fit

    def copy(path):
        with shutil.copyfile(path, path.with_suffix(".copy")).open("rb") as file:
            os.fsync(file.fileno())

    rows = {}
    for draws in (4_000, 80_000):
        model, idata = logistic_fit.__wrapped__(1_000, 10_000, draws)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace.nc")
            idata.to_netcdf(str(path), engine="h5netcdf")
            pms.compute_sensitivity(idata, model=model, method="series", progressbar=False)
            jobs = {"attach, s": partial(pms.attach, path, idata), "copy, s": partial(copy, path)}
            times = {
                name: min(timeit.repeat(job, number=1, repeat=3)) for name, job in jobs.items()
            }
            rows[f"{path.stat().st_size / 1e6:,.0f} MB"] = times
    return pd.DataFrame(rows).T


EXAMPLES = ("topical_cream", "eight_schools", "three_studies")


def fill_the_compile_cache():
    import pymc as pm

    for name in EXAMPLES:
        model = getattr(pms.examples, name)()
        pm.sample(10, tune=10, model=model, chains=1, quiet=True, compute_convergence_checks=False)


def sample_then_compute(name):
    import pymc as pm

    model, traces = getattr(pms.examples, name)(), []
    sampling = seconds(lambda: traces.append(pm.sample(model=model, chains=4, cores=1, quiet=True)))
    first = seconds(ours(model, traces[0]))
    return {
        "pm.sample, s": sampling,
        "first call, s": first,
        "share": first / sampling,
        "again, s": seconds(ours(model, traces[0])),
        '"series", s': seconds(ours(model, traces[0], method="series")),
    }


def first_call():
    """The first call in a new process, imports included, beside `pm.sample`."""
    in_new_process(fill_the_compile_cache)
    return pd.DataFrame({name: in_new_process(sample_then_compute, name) for name in EXAMPLES}).T


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
