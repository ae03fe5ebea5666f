"""Timings of the hyperparameter analysis and its plot."""

import io

from matplotlib import pyplot

import pymc_sensitivity as pms
from tests.benchmarks.models import SIZES, logistic_fit


def analysis(size):
    model, idata = logistic_fit(*SIZES[size])
    return lambda: pms.hyperparameter_sensitivity(idata, model=model)


def plot(size):
    result = analysis(size)()

    def draw():
        figure = pms.plot_hyperparameters(result, backend="matplotlib").viz["figure"].item()
        figure.savefig(io.BytesIO())
        pyplot.close(figure)

    return draw


CASES = {"hyperparameter_sensitivity": analysis, "plot_hyperparameters": plot}
