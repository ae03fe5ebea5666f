"""Conflict between a prior and the data, from the marginal likelihood of the prior's variable.

Everything is in the prior's normal scores. The signed root of the deviance gives the chance of data
more extreme than those seen at each value, and its mean under the prior is the prior predictive
tail. That is exact for a normal likelihood, and needs no scale on which to normalise a flat one.
A *surprise* is that tail as a positive z-score.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri, ndtri_exp

from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.marginals.tails import log_between
from pymc_sensitivity.stats.monte_carlo import Estimate
from pymc_sensitivity.stats.thresholds import CONFLICT_LEVEL

#: The surprise whose two-sided p-value is the level.
CONFLICT_SURPRISE = float(-ndtri(CONFLICT_LEVEL / 2))
#: The scores of the median and of the ends of the central 95% interval.
LANDMARKS = ndtri(np.array([0.5, 0.025, 0.975]))
#: The sd of the surprise of data that the prior expects, which is the error of knowing nothing.
UNKNOWN_SURPRISE = float(np.sqrt(1 - 2 / np.pi))


@dataclass(frozen=True)
class Likelihoods:
    """Log-likelihoods, each up to a constant, at (row, node) scores. Each is level beyond them."""

    scores: Floats
    logs: Floats

    @cached_property
    def _peak(self) -> Ints:
        return np.asarray(self.logs.argmax(axis=1)[:, None])

    @cached_property
    def _roots(self) -> Floats:
        """The signed root of the deviance, which is positive above the peak."""
        side = np.sign(np.arange(self.logs.shape[1]) - self._peak)
        return np.asarray(side * np.sqrt(2 * (self.logs.max(axis=1, keepdims=True) - self.logs)))

    @property
    def end_heights(self) -> Floats:
        """(2, row) the likelihood at the first node and at the last, as shares of its peak."""
        return np.exp(-(self._roots[:, [0, -1]].T ** 2) / 2)

    def refined(self, parts: int) -> Self:
        """With each step split, along straight lines in the root, as a normal likelihood has."""
        scores, roots = (
            np.column_stack(
                [
                    np.linspace(x[:, :-1], x[:, 1:], parts, False, axis=2).reshape(len(x), -1),
                    x[:, -1],
                ]
            )
            for x in (self.scores, self._roots)
        )
        return type(self)(scores, -(roots**2) / 2)

    def surprise(self, plateaus: ArrayLike | None = None) -> Floats:
        """For each row. `plateaus` are the heights that it keeps for ever, by default its ends'.

        A likelihood that never falls on one side, as under separation, is that of the most extreme
        data there are. The tail is then the likelihood itself, which the root would understate.
        """
        edges = (self.scores[:, 1:] + self.scores[:, :-1]) / 2
        edges = np.pad(edges, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        below, above = log_ndtr(edges), log_ndtr(-edges)
        log_mass = log_between((below[:, :-1], above[:, :-1]), (below[:, 1:], above[:, 1:]))
        heights = self.end_heights if plateaus is None else np.asarray(plateaus, float)
        tails = []
        for side, height in zip((-1, 1), heights, strict=True):
            roots = side * self._roots
            peaked = logsumexp(log_mass + log_ndtr(roots), axis=1)
            level = logsumexp(log_mass - np.minimum(roots, 0) ** 2 / 2, axis=1)
            with np.errstate(divide="ignore"):
                tails.append(np.logaddexp(np.log1p(-height) + peaked, np.log(height) + level))
        return np.asarray(-ndtri_exp(np.minimum(np.minimum(*tails), np.log(0.5))))

    def landmarks(self) -> Floats:
        """(3, row) scores of the peak and of the 95% likelihood interval, infinite where open."""
        peak = self.scores[np.arange(len(self.logs)), self._peak[:, 0]]
        return np.array([peak, *self._crossings(LANDMARKS[2])])

    def root_error(self, in_units: Callable[[Floats], Floats], at: Floats | None = None) -> Floats:
        """For each row, the size of what the next order would add to the root.

        That is log(q / r) / r, as in Barndorff-Nielsen's r*. Its exact q needs the distribution of
        the data, so two stand-ins are taken in the variable's own units: Wald's statistic about the
        peak, which shows skew, and the score at the nodes `at`, which shows a heavy tail.
        """
        crossings = np.vstack([self._crossings(1), self._crossings(2)])
        closed = np.isfinite(crossings)
        low, high, lower, upper = np.where(closed, in_units(np.where(closed, crossings, 0)), np.nan)
        sd = (high - low) / 2
        with np.errstate(all="ignore"):
            error = np.abs(lower + upper - low - high) / (6 * sd)
            if at is not None:
                nearest = np.abs(self.scores - at[:, None]).argmin(axis=1)
                nodes = np.clip(nearest + np.array([[-1], [1]]), 0, self.scores.shape[1] - 1)
                pair = np.arange(len(at)), nodes
                roots, values = self._roots[pair], in_units(self.scores[pair])
                slope, size = (
                    (roots[1] - roots[0]) / (values[1] - values[0]),
                    abs(roots.mean(axis=0)),
                )
                # Skew alone shows twice over in the score.
                far = np.abs(np.log(sd * slope)) / size - np.nan_to_num(error)
                error = np.fmax(error, np.where((size > 1) & (slope > 0), far, 0))
        # A likelihood that stays high at an end says little of how extreme the data are.
        level = UNKNOWN_SURPRISE * np.sqrt(self.end_heights.max(axis=0))
        return np.fmax(error, np.where(closed.all(axis=0), 0, level))

    def _crossings(self, root: float) -> Floats:
        """(2, row) the scores at which the root has this size, infinite where it never does."""
        rows, last = np.arange(len(self.logs)), self.logs.shape[1] - 1
        inside, found = np.abs(self._roots) < root, []
        for side, node in ((-1, inside.argmax(axis=1)), (1, last - inside[:, ::-1].argmax(axis=1))):
            pair = rows, np.stack([node, np.clip(node + side, 0, last)])
            (near, far), (start, end) = np.abs(self._roots[pair]), self.scores[pair]
            with np.errstate(all="ignore"):
                crossing = start + (end - start) * (root - near) / (far - near)
            found.append(np.where(far > near, crossing, side * np.inf))
        return np.array(found)


def normal_surprise(mean: Floats, share: Floats) -> Floats:
    """Exact if the posterior of the scores is normal, with a variance of one less the share."""
    return np.asarray(np.abs(mean) / np.sqrt(share))


def pvalue(surprise: Floats, error: Floats) -> Estimate:
    """The two-sided p-value. Its error is half the range that two errors of the surprise allow."""
    value = 2 * ndtr(-surprise)
    most, least = (2 * ndtr(-np.maximum(surprise + side * 2 * error, 0)) for side in (-1, 1))
    return Estimate(value, np.maximum(most - value, value - least) / 2)
