"""Cells that cover a prior's whole support, and sums of the posterior over them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri_exp

from pymc_sensitivity.influence.estimators.cells import cell_sums, prior_mass
from pymc_sensitivity.influence.estimators.lattice import Lines, Spreader, Visit
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.batch_moments import FARTHEST_SCORE
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.monte_carlo import Batches
from pymc_sensitivity.stats.thresholds import TRUSTED_CELL_ERROR

#: A discrete value has a cell of its own if it is drawn often enough for that cell to be trusted,
#: and no more than so many values are drawn.
_FREQUENT, _MOST_VALUES = round(TRUSTED_CELL_ERROR**-2), 40


@dataclass(frozen=True)
class Partition:
    """The cells of one prior, in increasing order."""

    #: As normal scores, and in the prior's own units, where a discrete prior's are half-integers.
    edges: Floats
    z_edges: Floats
    marginal: Marginal

    @classmethod
    def around(cls, scores: Floats, marginal: Marginal, fineness: float) -> Self:
        """About `fineness` cells to a posterior sd among the draws, and ever wider ones beyond."""
        centre, unit = scores.mean(), 2 * scores.std()
        ends = np.arcsinh((np.array([-FARTHEST_SCORE, FARTHEST_SCORE]) - centre) / unit)
        levels = np.linspace(0, 1, 257)
        quantiles = np.quantile(scores, levels)
        knots = np.union1d(centre + unit * np.sinh(np.linspace(ends[0], ends[1], 600)), quantiles)
        # A share of the cells goes by posterior probability, so that narrow modes are resolved.
        position = 1.6 * np.arcsinh((knots - centre) / unit) + np.interp(knots, quantiles, levels)
        count = int(np.ptp(position) * fineness)
        return cls.at(
            np.interp(np.linspace(position[0], position[-1], count + 1), position, knots), marginal
        )

    @classmethod
    def at(cls, edges: Floats, marginal: Marginal) -> Self:
        return cls(edges, marginal.value(edges[:, None])[:, 0], marginal)

    @classmethod
    def of_values(cls, z: Floats, marginal: Marginal) -> Self:
        """A cell for each value that is often drawn, and shared ones for the rest."""
        values, counts = np.unique(z, return_counts=True)
        own = values[counts >= _FREQUENT] if len(values) <= _MOST_VALUES else values[:0]
        shared = np.quantile(z, np.r_[0, ndtr(np.linspace(-2.4, 2.4, 21)), 1], method="nearest")
        cuts = np.unique(np.r_[values[0] - 1, own - 1, own, shared])
        below, above = (tail[:, 0] for tail in marginal.log_tails(cuts[:, None]))
        scores = np.where(below < above, ndtri_exp(below), -ndtri_exp(above))
        inside = np.abs(scores) < FARTHEST_SCORE
        low, high = (float(np.ravel(end)[0]) for end in marginal.support)
        ends = max(low, values[0] - 1) - 1, min(high, values[-1] + 1)
        z_edges = np.r_[ends[0], cuts[inside], ends[1]] + 0.5
        return cls(np.r_[-FARTHEST_SCORE, scores[inside], FARTHEST_SCORE], z_edges, marginal)

    def __len__(self) -> int:
        return len(self.edges) - 1

    def refined(self, cells: list[int], parts: int) -> Self:
        """Split these cells and their neighbours."""
        split = np.unique(np.clip(np.add.outer(cells, [-1, 0, 1]), 0, len(self) - 1))
        inner = np.linspace(self.edges[split], self.edges[split + 1], parts + 1)[1:-1]
        return self.at(np.union1d(self.edges, inner), self.marginal)

    @cached_property
    def mass(self) -> Floats:
        return np.maximum(prior_mass(self.edges[:-1], self.edges[1:]), np.finfo(float).tiny)

    @cached_property
    def scores(self) -> Floats:
        """Each cell's prior median, near enough."""
        return self._unstretch(np.arange(len(self)) + 0.5)[0]

    def within(self, parts: Floats) -> Floats:
        """The scores below which lie (..., cell, point) parts of each cell's prior mass."""
        return self._unstretch(np.arange(len(self))[:, None] + parts)[0]

    @cached_property
    def _decay(self) -> Floats:
        """How far the prior's log-density falls across each cell."""
        decay = np.diff(self.edges**2) / 2
        return np.where(np.abs(decay) < 1e-9, 1e-9, decay)

    def _stretch(self, scores: Floats) -> Floats:
        """Positions on a scale with a unit for each cell, in which the prior is nearly flat."""
        cells = np.searchsorted(self.edges[1:-1], scores)
        decay, part = self._decay[cells], (scores - self.edges[cells]) / np.diff(self.edges)[cells]
        return np.asarray(cells + np.expm1(-decay * part) / np.expm1(-decay))

    def _unstretch(self, positions: Floats) -> tuple[Floats, Floats]:
        """The inverse of `_stretch`, and the log of its slope."""
        cells = np.clip(positions.astype(int), 0, len(self) - 1)
        decay, width = self._decay, np.diff(self.edges)
        fall = -np.log1p((positions - cells) * np.expm1(-decay)[cells])
        slope = np.log(-width * np.expm1(-decay) / decay)[cells] + fall
        return self.edges[cells] + fall * (width / decay)[cells], slope

    @cached_property
    def z(self) -> Floats:
        if self.marginal.discrete:
            return np.floor((self.z_edges[1:] + self.z_edges[:-1]) / 2)
        return self.marginal.value(self.scores[:, None])[:, 0]

    @cached_property
    def density(self) -> Floats:
        """The prior's density at `z`."""
        return np.asarray(np.exp(self.marginal.logpdf(self.z[:, None]))[:, 0])

    @cached_property
    def divisible(self) -> Bools:
        """Which cells hold more than one value."""
        return (np.diff(self.z_edges) > 1) | (not self.marginal.discrete)

    def draw_sums(self, z: Floats, scores: Floats, columns: Floats, batches: Batches) -> Floats:
        """(batch, cell, column) means of the columns times each cell's indicator."""
        edges, at = (self.z_edges, z) if self.marginal.discrete else (self.edges, scores)
        located = np.searchsorted(edges[1:-1], at)[:, None]
        return np.asarray(
            cell_sums(located, len(self), columns, batches) / batches.sizes[:, None, None]
        )

    def line_sums(self, lines: Lines, batch_rows: list[Ints], points_a_cell: int) -> Floats:
        """`draw_sums` by the conditional estimator, on a lattice stretched to fit the cells."""
        places = lines.places - (lines.places - lines.scores).mean()
        starts = self._stretch(np.clip(places, self.edges[1], self.edges[-2]))

        # All the batches are spread in one go, each onto its own copy of the cells.
        rows, sizes = np.concatenate(batch_rows), np.array([len(own) for own in batch_rows])
        first_cell = np.zeros((len(starts), 1))
        first_cell[rows, 0] = len(self) * np.repeat(np.arange(len(sizes)), sizes)

        def visit(rows: Ints, distance: Floats) -> Visit:
            to, log_slope = self._unstretch(starts[rows] + distance)
            seen = lines.visit(rows, to - places[rows])
            cells = np.searchsorted(self.edges, seen.scores) - 0.5
            cells = np.where((cells > 0) & (cells < len(self)), cells + first_cell[rows], -1)
            return Visit(seen.log_density + log_slope, cells, seen.columns)

        stretched = replace(lines, scores=starts, places=starts, visit=visit)
        spreader = Spreader(stretched, np.array([[0.0], [len(self)]]), len(self) * points_a_cell)
        count = len(sizes) * len(self)
        [[sums]] = spreader.sums(rows, [(np.array([[0.0], [count]]), count)])
        return np.asarray(sums.reshape(len(sizes), len(self), -1) / sizes[:, None, None])
