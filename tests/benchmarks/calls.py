"""Every public call, on a model of the usual size and on one with ten times the groups."""

import io
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm

import pymc_sensitivity as pms
from tests.benchmarks.models import SIZES, logistic_fit
from tests.benchmarks.speed import timed

WIDER = {"tau": pm.HalfNormal.dist(2)}
#: Twenty alternatives, one of them for the whole family of random effects.
RIVALS = [
    *({"tau": pm.HalfNormal.dist(scale)} for scale in np.geomspace(0.5, 5, 10)),
    *({"beta": pm.StudentT.dist(3, sigma=scale)} for scale in np.geomspace(0.5, 5, 9)),
    {"z": pm.StudentT.dist(30)},
]
BOUNDS = {"worst_case": 0.1, "contamination_bounds": 0.1, "tipping_point": {"beta[b]": -0.45}}


def draw(plot, result):
    figure = plot(result).viz["figure"].item()
    figure.savefig(io.BytesIO())
    plt.close(figure)


def every_call(groups, rows, folder):
    model, idata = logistic_fit(groups, rows)
    given, times = {"model": model, "progressbar": False}, {}
    apart = given | {"extend_inferencedata": False}

    def clocked(row, call, *args, **kwargs):
        result, times[row] = timed(call, *args, **kwargs)
        print(f"{row}: {times[row]:.2f} s", file=sys.stderr)
        return result

    def run(name, *args, note="", plots=(), **kwargs):
        result = clocked(f"`{name}`{note}", getattr(pms, name), *args, **kwargs)
        for plot in plots:
            clocked(f"`plot_{plot}`", draw, getattr(pms, f"plot_{plot}"), result)
        return result

    run("find_priors", model)
    group = run("compute_sensitivity", idata, plots=["influence", "norms"], **apart)
    run("compute_sensitivity", idata, note=', `"series"`', method="series", **apart)
    one = {"method": "conditional", "prior_var_names": "tau"}
    run("compute_sensitivity", idata, note=', `"conditional"`, one prior', **one, **apart)
    run("summary", group)
    run("report", group, folder / "report.html")
    idata.to_netcdf(str(path := folder / "trace.nc"), engine="h5netcdf")
    run("attach", path, group)
    run("summary", path, note=" of a file")
    answers = run("what_if", idata, RIVALS, note=", 20 alternatives", plots=["what_if"], **given)
    run("supplement", answers)
    scales = np.geomspace(0.5, 5, 20)
    run("sweep", idata, "tau.sigma", scales, note=", 20 values", plots=["sweep"], **given)
    run("data_influence", idata, note=", each row", plots=["data_influence"], **given)
    run("hyperparameter_sensitivity", idata, plots=["hyperparameters"], model=model)
    two = {"prior_var_names": ["tau", "beta[b]"]}
    for name, question in BOUNDS.items():
        run(name, idata, question, note=", two priors", plots=[name], **two, **given)
    run("compare_levels", idata, WIDER, plots=["levels"], **given)
    run("compute_predictive_sensitivity", idata, WIDER, plots=["predictive"], **apart)
    cluster = pms.examples.gamma_exponential(groups // 20)
    run("asymptotic_influence", *cluster, plots=["asymptotic"], mean=10, variance=5)
    return times


def run():
    """CPU seconds. Each plot is rendered."""
    model, idata = logistic_fit(20, 100, 400)
    # This pays for the imports, which `first-call` measures.
    draw(pms.plot_norms, pms.compute_sensitivity(idata, model=model, progressbar=False))
    columns = {}
    for groups, rows in SIZES.values():
        with TemporaryDirectory() as folder:
            columns[f"{groups:,} groups, {rows:,} rows, s"] = every_call(groups, rows, Path(folder))
    return pd.DataFrame(columns)
