"""Timing cases for the table of verdicts and for named alternatives."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_sensitivity as pms
from tests.benchmarks.models import SIZES, logistic_fit


def summary(size):
    model, idata = logistic_fit(*SIZES[size])
    group = pms.compute_sensitivity(
        idata, model=model, extend_inferencedata=False, progressbar=False
    )
    return lambda: pms.summary(group)


def what_if(size):
    """Twenty alternatives, one of them for the whole random-effect family."""
    model, idata = logistic_fit(*SIZES[size])
    rivals = [{"tau": pm.HalfNormal.dist(scale)} for scale in np.geomspace(0.5, 5, 10)]
    rivals += [{"beta": pm.StudentT.dist(3, sigma=scale)} for scale in np.geomspace(0.5, 5, 9)]
    rivals += [{"z": pm.StudentT.dist(30)}]
    return lambda: pms.what_if(idata, rivals, model=model)


def plot_what_if(size):
    result = what_if(size)()
    return lambda: plt.close(pms.plot_what_if(result).viz["figure"].item())


def supplement(size):
    result = what_if(size)()
    return lambda: pms.supplement(result).table.to_latex()


def sweep(size):
    model, idata = logistic_fit(*SIZES[size])
    return lambda: pms.sweep(idata, "tau.sigma", np.geomspace(0.5, 5, 20), model=model)


def plot_sweep(size):
    result = sweep(size)()
    return lambda: plt.close(pms.plot_sweep(result).viz["figure"].item())


CASES = {
    case.__name__: case for case in (summary, what_if, plot_what_if, supplement, sweep, plot_sweep)
}
