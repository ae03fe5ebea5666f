"""Timed calls that read a model's priors."""

import pymc_sensitivity as pms
from tests.benchmarks.models import SIZES, logistic_fit


def find_priors(size):
    model, _ = logistic_fit(*SIZES[size])
    return lambda: pms.find_priors(model)


CASES = {"find_priors": find_priors}
