"""The posterior on the cells of one prior, which gives a mean under any finite change of it.

If a new prior is the old one times w on each cell, the posterior mean becomes
Σ w · moment / Σ w · posterior, and Σ w · posterior is the Bayes factor. That is exact for changes
of any size.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_sensitivity.bounds.half_samples import sampling_error, variants_of_cells, variants_of_mean
from pymc_sensitivity.bounds.partition import Partition
from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.monte_carlo import Batches
from pymc_sensitivity.stats.thresholds import FEWEST_EVENTS, TRUSTED_CELL_ERROR

#: A quantity this many posterior sds away has overflowed, or is undefined there.
ABSURD = 1e12
#: Each half sample needs enough events of its own.
_FEWEST_TO_ANCHOR = 2 * FEWEST_EVENTS
_TINY = 1e-290


@dataclass(frozen=True)
class BinnedPosterior:
    """One prior and one quantity, which is in posterior sds from its mean.

    Arrays are (variant, cell). Whatever is computed from all the variants alike gets its error from
    `half_samples.estimate`.
    """

    partition: Partition
    #: Each cell's posterior probability, and that times the quantity's mean on the cell.
    posterior: Floats
    moment: Floats
    #: The cells whose posterior probability is known well enough.
    trusted: Bools
    estimator: str

    @classmethod
    def of(cls, partition: Partition, posterior: Floats, moment: Floats, estimator: str) -> Self:
        """From (batch, cell) sums."""
        mean = posterior.mean(axis=0)
        error = (posterior / mean).std(axis=0, ddof=1) / np.sqrt(len(posterior))
        trusted = (mean > _TINY) & (error < TRUSTED_CELL_ERROR)
        absurd = np.abs(moment.mean(axis=0)) > ABSURD * mean
        stretch = np.cumsum(absurd)
        trusted &= ~absurd & (stretch == stretch[np.argmax(mean * ~absurd)])
        if not partition.marginal.discrete:
            trusted[[0, -1]] = False
        moment = variants_of_cells(np.where(absurd, 0, moment), partition)
        return cls(partition, variants_of_cells(posterior, partition), moment, trusted, estimator)

    def anchored(self, column: Floats, batches: Batches, binary: bool, always: bool) -> Self:
        """Make the unchanged mean that of the draws: always, or if that is the more precise."""
        wanted = variants_of_mean(column, batches)[:, None]
        found = self.moment.sum(axis=1, keepdims=True) / self.posterior.sum(axis=1, keepdims=True)
        if not always and sampling_error(found) < sampling_error(wanted):
            return self
        if not binary:
            return replace(self, moment=self.moment + self.posterior * (wanted - found))
        # An event's two outcomes are rescaled, so that no probability leaves [0, 1].
        if min(column.sum(), len(column) - column.sum()) < _FEWEST_TO_ANCHOR:
            return self
        happens = self.moment * (wanted / np.maximum(found, _TINY))
        fails = np.maximum(self.posterior - self.moment, 0)
        fails *= (1 - wanted) / np.maximum(1 - found, _TINY)
        return replace(self, posterior=happens + fails, moment=happens)

    def in_sds(self, mean: float, sd: float) -> Self:
        return replace(self, moment=(self.moment - mean * self.posterior) / sd)

    def mirrored(self, sign: int) -> Self:
        """That of the quantity's negative if `sign` is negative, so that solvers only maximise."""
        return replace(self, moment=sign * self.moment)

    @property
    def nominal(self) -> Floats:
        return np.asarray(self.moment.sum(axis=1))

    @property
    def trusted_share(self) -> float:
        """How much of the posterior lies on trusted cells."""
        return float(self.posterior[0] @ self.trusted)

    @property
    def ratio(self) -> Floats:
        """Posterior over prior density: the Bayes factor of a prior that lies in one cell."""
        return self.posterior / self.partition.mass

    @property
    def conditional(self) -> Floats:
        """The quantity's posterior mean given each cell."""
        return np.asarray(self.moment / np.maximum(self.posterior, _TINY))
