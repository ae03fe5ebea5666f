"""Levels of a hierarchy, large-sample influence and predictive sensitivity."""

from functools import cache, partial

import matplotlib.pyplot as plt
import pymc as pm

import pymc_sensitivity as pms
from tests.benchmarks.models import SIZES, logistic_fit

WIDER = {"tau": pm.HalfNormal.dist(2)}
FIGURE_2 = {"small": [(5, 5)], "large": [(v, m) for v in (5, 10, 20) for m in (5, 25, 125)]}


def levels(size):
    model, idata = logistic_fit(*SIZES[size])
    return partial(pms.compare_levels, idata, WIDER, model=model)


def asymptotic(size):
    return lambda: {
        (f"variance {variance}", f"m = {m}"): pms.asymptotic_influence(
            *pms.examples.gamma_exponential(m), mean=10, variance=variance
        )
        for variance, m in FIGURE_2[size]
    }


def predictive(size):
    model, idata = logistic_fit(*SIZES[size])
    options = {"model": model, "extend_inferencedata": False, "progressbar": False}
    return partial(pms.compute_predictive_sensitivity, idata, WIDER, **options)


def drawn(plot, set_up):
    def draw(result):
        figure = plot(result).viz["figure"].item()
        figure.canvas.draw()
        plt.close(figure)

    return cache(lambda size: partial(draw, set_up(size)()))


CASES = {
    "compare_levels": levels,
    "asymptotic_influence": asymptotic,
    "compute_predictive_sensitivity": predictive,
    "plot_levels": drawn(pms.plot_levels, levels),
    "plot_asymptotic": drawn(pms.plot_asymptotic, asymptotic),
    "plot_predictive": drawn(pms.plot_predictive, predictive),
}
