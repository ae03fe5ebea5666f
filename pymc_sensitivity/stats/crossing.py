"""Where a curve that is known with error crosses zero."""

import numpy as np

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.monte_carlo import Estimate
from pymc_sensitivity.stats.thresholds import SIGNIFICANT_ERRORS


def crossings(x: Floats, y: Floats) -> Floats:
    """All the zeros of the line through some points, in increasing order."""
    at = np.flatnonzero((y[:-1] >= 0) != (y[1:] >= 0))
    return np.asarray(x[at] + (x[at + 1] - x[at]) * y[at] / (y[at] - y[at + 1]))


def nearest_crossing(x: Floats, y: Estimate, origin: float) -> Estimate:
    """The zero nearest `origin`, or NaN.

    Two of its errors reach the farther end of the stretch in which the curve is within two errors
    of zero. Unlike the error over the slope, that holds for a curve that flattens.
    """
    found = crossings(x, y.value)
    if not len(found):
        return Estimate(np.nan, np.nan)
    place = found[np.abs(found - origin).argmin()]
    reach = SIGNIFICANT_ERRORS * y.mcse
    ends = np.r_[x[0], crossings(x, y.value - reach), crossings(x, y.value + reach), x[-1]]
    low, high = ends[ends <= place].max(), ends[ends >= place].min()
    return Estimate(place, max(place - low, high - place) / SIGNIFICANT_ERRORS)
