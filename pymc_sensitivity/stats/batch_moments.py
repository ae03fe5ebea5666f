"""The moments and extremes of each batch of draws, and where they put normal scores."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.monte_carlo import Batches

#: The prior density underflows beyond this score.
FARTHEST_SCORE = 36.0
# Curves reach this far into the prior where that costs little of their resolution.
PRIOR_BULK = 2.2
_FEW_ELEMENTS = 32


@dataclass(frozen=True)
class BatchMoments:
    """Each field is (batch, element)."""

    mean: Floats
    variance: Floats
    least: Floats
    most: Floats

    @classmethod
    def of(cls, scores: Floats, batches: Batches) -> Self:
        if scores.shape[1] <= _FEW_ELEMENTS:
            return cls._of_few(scores, batches)
        parts = []
        for rows in batches.slices:
            batch = np.ascontiguousarray(scores[rows])
            mean = batch.mean(axis=0)
            centred = batch - mean
            variance = np.einsum("nk,nk->k", centred, centred) / len(batch)
            parts.append((mean, variance, batch.min(axis=0), batch.max(axis=0)))
        return cls(*np.stack(parts, axis=1))

    @classmethod
    def _of_few(cls, scores: Floats, batches: Batches) -> Self:
        """With the draws last, since NumPy is slow over a short last axis."""
        starts, sizes, own = batches.edges[:-1], batches.sizes, np.array(scores.T, float, order="C")
        least, most = (end.reduceat(own, starts, axis=1) for end in (np.minimum, np.maximum))
        mean = np.add.reduceat(own, starts, axis=1) / sizes
        own -= np.repeat(mean, sizes, axis=1)
        variance = np.add.reduceat(own * own, starts, axis=1) / sizes
        return cls(mean.T, variance.T, least.T, most.T)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.hstack([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def take(self, elements: slice | Ints | list[int]) -> Self:
        return type(self)(*(getattr(self, f.name)[:, elements] for f in fields(self)))

    def pooled(self) -> Self:
        """All the elements taken as one."""
        parts = (
            self.mean.mean(axis=1),
            self.variance.mean(axis=1) + self.mean.var(axis=1),
            self.least.min(axis=1),
            self.most.max(axis=1),
        )
        return type(self)(*(part[:, None] for part in parts))

    @property
    def centre(self) -> Floats:
        return np.asarray(self.mean.mean(axis=0))

    @property
    def sd(self) -> Floats:
        return np.asarray(np.sqrt(self.variance.mean(axis=0) + self.mean.var(axis=0)))

    @property
    def fits_cells(self) -> Bools:
        """Which elements vary, within scores at which the prior has any mass."""
        least, most = self.least.min(axis=0), self.most.max(axis=0)
        return np.asarray((least < most) & (np.maximum(-least, most) < FARTHEST_SCORE))

    @property
    def reach(self) -> Floats:
        """(2, element): the extremes of a typical batch, beyond which lie some twenty draws."""
        ordered, n = np.sort([self.least, self.most], axis=1), len(self.least)
        return np.asarray((ordered[:, (n - 1) // 2] + ordered[:, n // 2]) / 2)

    @property
    def curve_range(self) -> Floats:
        """(2, element): the reach, widened where the curve dies away and so is known to be flat."""
        centre, sd, reach = self.centre, self.sd, self.reach
        outwards = np.array([[-1.0], [1.0]])
        falling = ((reach - centre) / sd - reach * sd) * outwards > 1.5
        edges = np.where(falling, reach + outwards * sd, reach)
        to_bulk = PRIOR_BULK - edges * outwards
        affordable = (to_bulk > 0) & (to_bulk < 0.8 * (edges[1] - edges[0]))
        return np.where(affordable, PRIOR_BULK * outwards, edges)
