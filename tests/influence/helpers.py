import numpy as np

import pymc_sensitivity as pms
from tests.traces import trace_of


def group_of(model, draws, budget=0, **options):
    """Norms need no moved draws, so by default none are paid for."""
    idata = trace_of(model, **draws)
    return pms.compute_sensitivity(
        idata, model=model, extend_inferencedata=False, progressbar=False, budget=budget, **options
    )


def assert_within_error(row, exact, errors=3.5, cap=0.1):
    """The error may be at most `cap` of the norm, or of the quantity's sd if that is more."""
    norm, mcse = row.norm.values, row.norm_mcse.values
    np.testing.assert_array_less(np.abs(norm - exact), errors * mcse)
    np.testing.assert_array_less(mcse / np.maximum(exact, row.posterior_sd.values), cap)


def curve_at(row, points, name="influence"):
    """(quantity, point) for one prior's row."""
    return np.array([np.interp(points, row.z, curve) for curve in row[name].values])


def slope_towards(row, density, points):
    """Equation 1 for each quantity, and a bound on its Monte Carlo error."""
    weights = density(points) * np.gradient(points)
    return curve_at(row, points) @ weights, curve_at(row, points, "influence_mcse") @ weights
