"""Importance weights, and whether they can be believed."""

from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats

from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.thresholds import FEWEST_WEIGHTED_DRAWS, HIGHEST_PARETO_K

# Pareto smoothing needs five draws in a tail of one fifth.
_FEWEST_TO_SMOOTH = 25
_MOST_HALVINGS = 12
_NEARLY_EQUAL = 3.0


class Weights(NamedTuple):
    """Sets of weights along the first axis. A set that is undefined is NaN throughout."""

    #: (set, draw), averaging one.
    values: Floats
    trusted: Bools
    #: NaN where no tail was fitted: the weights are plainly even, or take few values.
    pareto_k: Floats
    #: The effective sample size, as a share of the draws.
    efficiency: Floats


def pareto_k_limit(n_draws: int) -> float:
    """The largest Pareto k at which this many draws give a usable estimate."""
    return float(min(HIGHEST_PARETO_K, 1 - 1 / np.log10(max(n_draws, 2))))


def smooth(log_weights: Floats, *, always_fit: bool = False) -> Weights:
    """Normalise (set, draw) log weights, with Pareto smoothing where they are uneven.

    With `always_fit`, every set gets a Pareto k and only nearly equal weights are excused from
    it: k ignores scale, and can be large for weights that barely differ.
    """
    n = log_weights.shape[1]
    values = _normalised(log_weights)
    even = values.max(axis=1) <= _NEARLY_EQUAL if always_fit else _even(values)
    pareto_k = np.full(len(values), np.nan)
    wanted = (always_fit | ~even) & ~np.isnan(values[:, 0]) & (n >= _FEWEST_TO_SMOOTH)
    for row in np.flatnonzero(wanted):
        smoothed, pareto_k[row] = pareto_smoothed(values[row])
        if not even[row]:
            values[row] = smoothed
    efficiency = _efficiency(values)
    light = np.where(np.isnan(pareto_k), values.max(axis=1) < n / 50, pareto_k <= pareto_k_limit(n))
    trusted = even | (light & (efficiency * n >= FEWEST_WEIGHTED_DRAWS))
    return Weights(values, trusted, pareto_k, efficiency)


def shortened(log_weights: Floats) -> tuple[Floats, Floats]:
    """Go part of the way: raise each set of weights to a power that leaves it even.

    Returns the weights and the powers, both NaN where no power serves.
    """
    values = np.full(log_weights.shape, np.nan)
    with np.errstate(all="ignore"):
        power = np.minimum(0.5, 0.7 / log_weights.std(axis=1))
    left = np.flatnonzero(power > 0)
    for _ in range(_MOST_HALVINGS):
        tried = _normalised(power[left, None] * log_weights[left])
        even = _even(tried)
        values[left[even]] = tried[even]
        left = left[~even]
        if not left.size:
            break
        power[left] /= 2
    return values, np.where(np.isnan(values[:, 0]), np.nan, power)


def _normalised(log_weights: Floats) -> Floats:
    with np.errstate(all="ignore"):
        values = np.exp(log_weights - log_weights.max(axis=1, keepdims=True), dtype=float)
        values /= values.mean(axis=1, keepdims=True)
    return np.asarray(values)


def _efficiency(values: Floats) -> Floats:
    return np.asarray(values.shape[1] / np.einsum("en,en->e", values, values))


def _even(values: Floats) -> Bools:
    """Whether no weight stands out, by a limit well inside that of truncated sampling, √n."""
    limit = max(_NEARLY_EQUAL, 0.2 * np.sqrt(values.shape[1]))
    return np.asarray((values.max(axis=1) <= limit) & (_efficiency(values) >= 0.25))


def pareto_smoothed(values: Floats) -> tuple[Floats, float]:
    """One set of positive weights, smoothed to average one, and its Pareto k."""
    n = len(values)
    tail = np.sort(values)[-int(min(n / 5, 3 * np.sqrt(n))) :]
    # A tail of ties, as from a discrete or a uniform prior, has no shape to fit.
    if np.count_nonzero(np.diff(tail) > 1e-12 * tail[1:]) < max(4, len(tail) // 10):
        return values, np.nan
    with np.errstate(all="ignore"):
        # This takes log-likelihoods, whose negatives are the log weights.
        smoothed, pareto_k = array_stats.psislw(-np.log(np.maximum(values, 1e-300)))
    return n * np.exp(smoothed), float(pareto_k)
