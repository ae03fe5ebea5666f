"""A fine partition of the normal score, and sums over the draws in each of its cells."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.batch_moments import BatchMoments
from pymc_sensitivity.stats.marginals.base import normal_logpdf
from pymc_sensitivity.stats.monte_carlo import Batches, batch_numbers

#: Cells across the draws, and on each side of them.
INNER_CELLS = 576
OUTER_CELLS = 48
# Past this many draws of all elements together, equal cells spare a search for each.
MOST_SEARCHED = 200_000
_TAIL_CELLS = 12


@dataclass(frozen=True)
class Cells:
    """Intervals of the score, which hold all but a negligible part of the prior."""

    edges: Floats
    #: Whether the inner cells have one width.
    even: bool

    @classmethod
    def covering(cls, spread: BatchMoments, sample: Floats | None = None) -> Self:
        """Cells for a row's draws: narrower where a sample of its scores is dense, if given."""
        least, most = float(spread.least.min()), float(spread.most.max())
        margin = (most - least) * 1e-4
        low, high = least - margin, most + margin
        if sample is None:
            return cls.between(low, high)
        levels = np.linspace(0, 1, 97)
        ordered = np.sort(sample, axis=None)  # Far quicker than np.quantile's many partitions.
        quantiles = np.interp(levels[1:-1] * (sample.size - 1), np.arange(sample.size), ordered)
        knots = np.sort(np.append(spread.reach, quantiles))
        # Half by width and half by probability, so that neither gaps nor peaks are starved. The
        # last few draws get few cells, where two that happened to meet would look like a peak.
        share = ((knots - knots[0]) / max(knots[-1] - knots[0], margin) + levels) / 2
        position = np.r_[0, _TAIL_CELLS + share * (INNER_CELLS - 2 * _TAIL_CELLS), INNER_CELLS]
        inner = np.interp(np.arange(INNER_CELLS + 1), position, np.r_[low, knots, high])
        return cls._around(inner, even=False)

    @classmethod
    def between(cls, low: float, high: float, count: int = INNER_CELLS) -> Self:
        """Equal cells."""
        return cls._around(np.linspace(low, high, count + 1), even=True)

    @classmethod
    def _around(cls, inner: Floats, even: bool) -> Self:
        low, high = inner[[0, -1]]
        below = np.linspace(min(-7.5, low - 1), low, OUTER_CELLS, endpoint=False)
        above = np.linspace(max(7.5, high + 1), high, OUTER_CELLS, endpoint=False)[::-1]
        return cls(np.r_[below, inner, above], even)

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def inner_edges(self) -> Floats:
        return self.edges[OUTER_CELLS:-OUTER_CELLS]

    @cached_property
    def middles(self) -> Floats:
        return np.asarray((self.edges[1:] + self.edges[:-1]) / 2)

    @cached_property
    def mass(self) -> Floats:
        """The prior probability of each cell."""
        return np.maximum(prior_mass(self.edges[:-1], self.edges[1:]), np.finfo(float).tiny)

    def locate(self, scores: Floats) -> Ints:
        """The cell of each score, which must lie within the inner cells."""
        if not self.even:
            # Sorting is several times quicker than a search for each score.
            order, located = np.argsort(scores, axis=None), np.empty(scores.size, np.intp)
            ends = np.searchsorted(scores.ravel()[order], self.edges[1:-1])
            counts = np.diff(ends, prepend=0, append=scores.size)
            located[order] = np.repeat(np.arange(len(self)), counts)
            return located.reshape(scores.shape)
        low, high = self.inner_edges[[0, -1]]
        per_unit = (len(self.inner_edges) - 1) / (high - low)
        position = scores * per_unit
        position += OUTER_CELLS - low * per_unit
        return position.astype(np.intp)

    def contrasts(self, coefficients: Floats) -> Floats:
        """From (batch, cell, column) coefficients, those of the step within each pair of cells."""
        share = (self.mass[::2] / (self.mass[::2] + self.mass[1::2]))[:, None]
        left, right = coefficients[:, ::2], coefficients[:, 1::2]
        return np.asarray(left * np.sqrt(1 - share) - right * np.sqrt(share))

    def points(self, low: float, high: float, count: int) -> Floats:
        """Scores from `low` to `high`, closer together where the cells are."""
        inner = self.inner_edges
        knots = np.r_[low, inner[(inner > low) & (inner < high)], high]
        position = np.linspace(0, 2, len(knots)) + (knots - low) / (high - low)
        return np.asarray(np.interp(np.linspace(0, 3, count), position, knots))


def prior_mass(low: Floats, high: Floats | float) -> Floats:
    """Φ(high) − Φ(low), from whichever tail keeps its digits."""
    wide = np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low))
    narrow = (high - low) * np.exp(normal_logpdf((high + low) / 2))
    return np.where(np.abs(high - low) < 1e-5, narrow, wide)


def cell_sums(
    values: Any,
    n_cells: int,
    columns: Floats,
    batches: Batches,
    locate: Callable[[Any], Ints] = np.asarray,
) -> Floats:
    """Sum (draw, column) over the (draw, element) values in each cell: (batch, cell, column).

    The values are the cells' numbers, or what `locate` turns into them.
    """
    if values.shape[1] == 1:
        flat, size = locate(values)[:, 0] + batch_numbers(batches) * n_cells, len(batches) * n_cells
        each = [np.bincount(flat, column, size).reshape(-1, n_cells) for column in columns.T]
        return np.stack(each, axis=1).mT
    if values.shape[1] * 8 < n_cells:
        return weighted_cell_sums(locate(values), np.ones(values.shape), n_cells, columns, batches)
    sums = np.empty((len(batches), columns.shape[1], n_cells))
    ones = np.ones(batches.sizes.max() * values.shape[1])  # As weights, to count in doubles.
    for batch, rows in enumerate(batches.slices):
        n = rows.stop - rows.start
        flat = (locate(values[rows]) + np.arange(n)[:, None] * n_cells).ravel()
        counts = np.bincount(flat, ones[: len(flat)], n * n_cells).reshape(n, n_cells)
        np.matmul(columns[rows].T, counts, out=sums[batch])
    return sums.mT


def weighted_cell_sums(
    located: Ints, weights: Floats, n_cells: int, columns: Floats, batches: Batches
) -> Floats:
    """`cell_sums` with a weight on each score."""
    n, k = located.shape
    flat = located + np.repeat(np.arange(len(batches)) * n_cells, batches.sizes)[:, None]
    layout = (weights.ravel(), flat.ravel(), np.arange(n + 1) * k)
    membership = sparse.csc_array(layout, shape=(len(batches) * n_cells, n))
    return np.asarray(membership @ columns).reshape(len(batches), n_cells, -1)
