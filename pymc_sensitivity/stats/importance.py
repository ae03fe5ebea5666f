"""Importance weights, and whether they can be believed."""

from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats

from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.convergence import mixing_doubt
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.monte_carlo import Batches, batch_means_error
from pymc_sensitivity.stats.thresholds import (
    FEWEST_WEIGHTED_DRAWS,
    HIGHEST_PARETO_K,
)

# Pareto smoothing needs five draws in a tail of one fifth.
_FEWEST_TO_SMOOTH = 25
_MOST_HALVINGS = 12
_NEARLY_EQUAL = 3.0


@dataclass(frozen=True)
class Weights:
    """Sets of weights along the first axis. A set that is undefined is NaN throughout."""

    #: (set, draw), averaging one.
    values: Floats
    batches: Batches
    trusted: Bools
    #: NaN where no tail was fitted: the weights are plainly even, or take few values.
    pareto_k: Floats
    #: The share of the draws' precision that uneven weights leave.
    efficiency: Floats
    #: The share that the chains' autocorrelation leaves: ArviZ's `r_eff`.
    relative_efficiency: Floats

    @property
    def effective_draws(self) -> Floats:
        return np.nan_to_num(self.values.shape[1] * self.efficiency * self.relative_efficiency)

    @property
    def nearly_equal(self) -> Bools:
        return np.asarray(self.values.max(axis=1) <= _NEARLY_EQUAL)

    def doubts(self, n_chains: int) -> tuple[Doubt, ...]:
        """Why each set cannot be used."""
        mixing = mixing_doubt(np.where(self.trusted, self.values.T, 1), n_chains)
        uneven = Doubt.each(Cause.WEIGHTS, map(self._fault, range(len(self.values))))
        return uneven, mixing.worded("the weights have ")

    def _fault(self, at: int) -> str:
        n = self.values.shape[1]
        if self.trusted[at]:
            return ""
        if np.isnan(self.efficiency[at]):
            return "the alternative's density is zero at every draw, or undefined at some"
        if self.pareto_k[at] > pareto_k_limit(n):
            return f"Pareto k is {self.pareto_k[at]:.2f}: the draws do not reach this posterior"
        return f"the weights rest on about {self.effective_draws[at]:.0f} of the {n:,} draws"


def pareto_k_limit(n_draws: int) -> float:
    """The largest Pareto k at which this many draws give a usable estimate."""
    return float(min(HIGHEST_PARETO_K, 1 - 1 / np.log10(max(n_draws, 2))))


def smooth(log_weights: Floats, batches: Batches, *, always_fit: bool = False) -> Weights:
    """Normalise (set, draw) log weights, with Pareto smoothing where they are uneven.

    With `always_fit`, every set gets a Pareto k and only nearly equal weights are excused from
    it: k ignores scale, and can be large for weights that barely differ.
    """
    n = log_weights.shape[1]
    values = _normalised(log_weights)
    even = values.max(axis=1) <= _NEARLY_EQUAL if always_fit else _even(values)
    pareto_k = np.full(len(values), np.nan)
    r_eff = _relative_efficiency(values, batches)
    wanted = (always_fit | ~even) & ~np.isnan(values[:, 0]) & (n >= _FEWEST_TO_SMOOTH)
    for row in np.flatnonzero(wanted):
        smoothed, pareto_k[row] = pareto_smoothed(values[row], r_eff[row])
        if not even[row]:
            values[row] = smoothed
    efficiency = _efficiency(values)
    light = np.where(np.isnan(pareto_k), values.max(axis=1) < n / 50, pareto_k <= pareto_k_limit(n))
    trusted = even | (light & (efficiency * r_eff * n >= FEWEST_WEIGHTED_DRAWS))
    return Weights(values, batches, trusted, pareto_k, efficiency, r_eff)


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


def tempered(log_weights: Floats, effective_draws: int) -> Floats:
    """One set of weights, raised to the highest power of a half that leaves so many effective."""
    allowed = np.isfinite(log_weights)
    values, power = np.ones(len(log_weights)), 1.0
    for _ in range(4 * _MOST_HALVINGS if allowed.any() else 0):
        [values] = _normalised(np.where(allowed, power * log_weights, -np.inf)[None])
        if _efficiency(values[None])[0] * len(values) >= min(effective_draws, 0.9 * allowed.sum()):
            break
        power /= 2
    return values


def _normalised(log_weights: Floats) -> Floats:
    with np.errstate(all="ignore"):
        values = np.exp(log_weights - log_weights.max(axis=1, keepdims=True), dtype=float)
        values /= values.mean(axis=1, keepdims=True)
    return np.asarray(values)


def _efficiency(values: Floats) -> Floats:
    return np.asarray(values.shape[1] / np.einsum("en,en->e", values, values))


def _relative_efficiency(values: Floats, batches: Batches) -> Floats:
    means = np.add.reduceat(values, batches.edges[:-1], axis=1) / batches.sizes
    with np.errstate(all="ignore"):
        ess = (1 / _efficiency(values) - 1) / batch_means_error(means.T) ** 2
    return np.where(ess > 0, np.minimum(ess / values.shape[1], 1), 1)


def _even(values: Floats) -> Bools:
    return are_even(values.max(axis=1), _efficiency(values), values.shape[1])


def are_even(largest: Floats, efficiency: Floats, n_draws: int) -> Bools:
    """Whether no weight stands out, by a limit well inside that of truncated sampling, √n."""
    limit = max(_NEARLY_EQUAL, 0.2 * np.sqrt(n_draws))
    return np.asarray((largest <= limit) & (efficiency >= 0.25))


def pareto_smoothed(values: Floats, r_eff: float) -> tuple[Floats, float]:
    """One set of positive weights, smoothed to average one, and its Pareto k."""
    n = len(values)
    tail = np.sort(values)[-int(min(n / 5, 3 * np.sqrt(n / r_eff))) :]
    # A tail of ties, as from a discrete or a uniform prior, has no shape to fit.
    if np.count_nonzero(np.diff(tail) > 1e-12 * tail[1:]) < max(4, len(tail) // 10):
        return values, np.nan
    with np.errstate(all="ignore"):
        # This takes log-likelihoods, whose negatives are the log weights.
        smoothed, pareto_k = array_stats.psislw(-np.log(np.maximum(values, 1e-300)), r_eff)
    return n * np.exp(smoothed), float(pareto_k)
