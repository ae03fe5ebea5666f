"""Timing cases for worst cases, contamination bounds and tipping points."""

from functools import partial

import matplotlib.pyplot as plt

import pymc_sensitivity as pms
from tests.benchmarks.models import SIZES, logistic_fit

QUESTIONS = {"worst_case": 0.1, "contamination_bounds": 0.1, "tipping_point": {"beta[b]": -0.45}}


def call(name, size):
    """The priors of the scale and of one coefficient."""
    model, idata = logistic_fit(*SIZES[size])
    chosen = {"prior_var_names": ["tau", "beta[b]"], "progressbar": False}
    return partial(getattr(pms, name), idata, QUESTIONS[name], model=model, **chosen)


def plot(name, size):
    result = call(name, size)()
    return lambda: plt.close(getattr(pms, f"plot_{name}")(result).viz["figure"].item())


CASES = {name: partial(call, name) for name in QUESTIONS}
CASES |= {f"plot_{name}": partial(plot, name) for name in QUESTIONS}
