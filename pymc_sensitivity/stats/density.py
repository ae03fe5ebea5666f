"""A small smooth curve of one quantity's posterior density, for drawing."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtri

from pymc_sensitivity.stats.arrays import Floats

_BINS = 96
# The curve ends this many sds from the median, each side's sd being read off the interval.
_REACH = 3.6


def density_curve(
    draws: Floats, weights: Floats | None, quantiles: Floats, prob: float
) -> tuple[float, float, Floats] | None:
    """The first and last of evenly spaced points, and the density at each; None without spread.

    `quantiles` are the lower end, the median and the upper end of the central `prob` interval.
    """
    lower, median, upper = quantiles
    stretch = max(_REACH / ndtri((1 + prob) / 2), 1)
    low = max(median - stretch * (median - lower), draws.min())
    high = min(median + stretch * (upper - median), draws.max())
    width = (high - low) / _BINS
    if not (np.isfinite(quantiles).all() and np.isfinite(draws).all() and width > 0):
        return None
    # The first and last bins take what lies outside.
    bins = np.clip((draws - low) / width + 1, 0, _BINS + 1).astype(int)
    mass = np.bincount(bins, weights, _BINS + 2) / len(draws)
    effective = len(draws) if weights is None else len(draws) ** 2 / (weights @ weights)
    first, third = np.interp([0.25, 0.75], mass.cumsum(), np.arange(_BINS + 2))
    # Silverman's rule, in bins. Reflection keeps the height at a bound, such as a scale's zero.
    bandwidth = max(0.9 * (third - first) / 1.34 * effective**-0.2, 0.5)
    density = gaussian_filter1d(mass[1:-1] / width, bandwidth, mode="reflect")
    return float(low + width / 2), float(high - width / 2), density
