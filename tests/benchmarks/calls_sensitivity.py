"""Timings of the main call."""

from functools import partial

import pymc_sensitivity as pms
from tests.benchmarks.models import SIZES, logistic_fit


def compute(size, **options):
    model, idata = logistic_fit(*SIZES[size])
    quiet = {"extend_inferencedata": False, "progressbar": False}
    return lambda: pms.compute_sensitivity(idata, model=model, **quiet, **options)


CASES = {
    "compute_sensitivity": compute,
    'compute_sensitivity, "series"': partial(compute, method="series"),
    'compute_sensitivity, "conditional", one prior': partial(
        compute, method="conditional", prior_var_names="tau"
    ),
}
