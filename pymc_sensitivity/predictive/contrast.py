"""Two posteriors as two weightings of the same draws.

Whatever the alternative is, the draws are the nominal posterior's followed by any of its own.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.bridge import log_odds
from pymc_sensitivity.stats.monte_carlo import Estimate, jackknife_error, replicated


class Contrast(NamedTuple):
    """Weights whose weighted sums become replicates of a mean under each posterior."""

    #: (3, draw): the nominal weight, the alternative weight, and the weight that moves from the
    #: first to the second when a replicate revises the ratio of their normalising constants.
    weights: Floats
    #: (replicate,): how far each replicate revises the logarithm of that ratio.
    drift: Floats
    #: (2, replicate): the total nominal and alternative weight.
    totals: Floats

    @classmethod
    def of(cls, nominal: Floats, alternative: Floats, batch: Ints) -> Self:
        """Weights that are known up to a factor each."""
        weights = np.stack([nominal, alternative, np.zeros(len(batch))])
        totals = _totals(weights, batch)
        return cls(weights, np.zeros(totals.shape[1]), totals[:2])

    @classmethod
    def bridged(cls, log_ratio: Floats, n_nominal: int, batch: Ints) -> Self:
        """Pool draws of both posteriors, given log(alternative / nominal) up to a constant.

        This is bridge sampling. Its weights are bounded, and the noise in a difference vanishes as
        the posteriors meet.
        """
        own = np.arange(len(batch)) >= n_nominal
        odds, _ = log_odds(log_ratio, int(own.sum()))
        nominal, alternative = expit(-odds), expit(odds)
        weights = np.stack([nominal, alternative, nominal * alternative])
        totals = _totals(weights, batch)
        [counts] = _totals(own[None].astype(float), batch)
        drift = np.clip((counts - totals[1]) / np.maximum(totals[2], 1e-300), -1, 1)
        return cls(weights, drift, totals[:2] + np.outer([-1, 1], drift * totals[2]))

    def means(self, sums: Floats) -> tuple[Floats, Floats]:
        """From replicated sums (replicate, 3, ...) to replicates of the two means."""
        shape = (-1,) + (1,) * (sums.ndim - 2)
        moved = self.drift.reshape(shape) * sums[:, 2]
        with np.errstate(all="ignore"):
            return (
                (sums[:, 0] - moved) / self.totals[0].reshape(shape),
                (sums[:, 1] + moved) / self.totals[1].reshape(shape),
            )

    def absolute(self) -> Self:
        """The contrast whose difference of means integrates against |ε| of equation 6."""
        sign = np.sign(self.weights[1] / self.totals[1, 0] - self.weights[0] / self.totals[0, 0])
        return self._replace(weights=self.weights * sign)

    def posterior_distance(self, batch: Ints) -> Estimate:
        """The L1 distance between the two joint posteriors."""
        nominal, alternative = self.means(_totals(self.absolute().weights, batch).T)
        distance = alternative - nominal
        return Estimate(distance[0], jackknife_error(distance[1:]))


def _totals(weights: Floats, batch: Ints) -> Floats:
    return replicated(np.stack([np.bincount(batch, row) for row in weights], axis=1)).T
