"""Whether the draws of a quantity can be used, and for what."""

import numpy as np

from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.chunks import chunks
from pymc_sensitivity.stats.convergence import mixing_doubt
from pymc_sensitivity.stats.doubts import Cause, Doubt, end_to_end
from pymc_sensitivity.stats.thresholds import FEWEST_EVENTS, LARGEST_DRAW_SHARE


def varies(values: Floats) -> Bools:
    """Which columns of (draw, column) are finite, and differ by more than rounding error."""
    with np.errstate(all="ignore"):
        sd = values.std(axis=0)
        return np.asarray(np.isfinite(sd) & (sd > 1e-14 * np.abs(values.mean(axis=0))))


def quantity_doubts(values: Floats, n_chains: int) -> tuple[Doubt, ...]:
    """Everything that is wrong with each column of (draw, quantity)."""
    if len(runs := chunks(values.shape[1], len(values))) > 1:
        return end_to_end([quantity_doubts(values[:, run], n_chains) for run in runs], runs)
    finite, usable = np.isfinite(values).all(axis=0), varies(values)
    values = values if usable.all() else np.where(usable, values, 0)
    return (
        Doubt.where(~finite, Cause.NOT_FINITE, "the quantity is not finite"),
        Doubt.where(finite & ~usable, Cause.CONSTANT, "the quantity is constant over the draws"),
        mixing_doubt(values, n_chains).worded(after=" for the quantity"),
        *moment_doubts(values),
    )


def moment_doubts(values: Floats) -> tuple[Doubt, Doubt]:
    """Which columns of finite (draw, column) values have a mean that rests on a few draws."""
    n, mean, low, high = len(values), values.mean(axis=0), values.min(axis=0), values.max(axis=0)
    at_low, at_high = (values == low).sum(axis=0), (values == high).sum(axis=0)
    rarer = np.minimum(at_low, at_high)
    rare = (at_low + at_high == n) & (rarer < FEWEST_EVENTS)
    largest = np.maximum(high - mean, mean - low) ** 2
    dominated = ~rare & (low < high) & (largest > LARGEST_DRAW_SHARE * n * values.var(axis=0))
    counted = (f"it rests on only {k} of the draws" if k else "" for k in rarer * rare)
    return Doubt.each(Cause.RARE_EVENT, counted), Doubt.where(
        dominated,
        Cause.HEAVY_TAIL,
        "one draw dominates the quantity's variance, which may be infinite",
    )
