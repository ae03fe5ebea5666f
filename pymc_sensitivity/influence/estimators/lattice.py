"""The conditional estimator: each draw is spread along a line, in proportion to the density.

The points on the line form a lattice through the draw. Where the lattice resolves the conditional
density, the weights are that density and this is Gustafson's equation 6. Where it does not, they
are Chen's identity with f = p / (step × the sum of p over the lattice), which integrates to one
however narrow the conditional is. So no case needs a separate rule.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.ndimage import convolve1d
from scipy.special import softmax

from pymc_sensitivity.influence.estimators.cells import INNER_CELLS, OUTER_CELLS, Cells
from pymc_sensitivity.influence.estimators.constraints import Correction
from pymc_sensitivity.influence.estimators.expansion import (
    CURVE_POINTS,
    InfluenceEstimates,
    SumOfSquares,
    rests_on_tail,
    too_coarse,
)
from pymc_sensitivity.influence.estimators.splines import cell_coefficients
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.batch_moments import FARTHEST_SCORE, BatchMoments
from pymc_sensitivity.stats.chunks import WORKSPACE, chunks
from pymc_sensitivity.stats.monte_carlo import batch_means_error
from pymc_sensitivity.stats.thresholds import FAR_NORM_ERROR

LATTICE_POINTS = 32
#: What `Lines.owners` holds for a column that no moved element changes, and for one that cannot be
#: followed along the lines, which keeps its plain histogram.
UNMOVED, UNFOLLOWED = -1, -2
_PILOT_DRAWS = 48


class Visit(NamedTuple):
    """The posterior at moved draws."""

    #: (point, element): the log-density of each element's own move, up to a constant for each draw.
    log_density: Floats
    scores: Floats
    columns: Floats


@dataclass(frozen=True)
class Lines:
    """Ways to move the draws: one for each of some elements that can move at the same time."""

    #: (draw, element): the scores, and each draw's place on its line, which moves about as they do.
    scores: Floats
    places: Floats
    columns: Floats
    #: For each column, the one element that changes it.
    owners: Ints
    #: From draws' rows and (point, element) distances along the lines.
    visit: Callable[[Ints, Floats], Visit]


def find_window(lines: Lines, spread: BatchMoments) -> Floats:
    """(2, element): scores between which nearly all of each norm lies."""
    sd = spread.sd
    window = np.stack([spread.least.min(axis=0) - sd, spread.most.max(axis=0) + sd])
    pilot = np.linspace(0, len(lines.scores) - 1, _PILOT_DRAWS).astype(int)
    for _ in range(6):
        sums = Spreader(lines, window).sums(pilot, [(window, CURVE_POINTS // 2)])[0]
        middles = np.linspace(window[0], window[1], CURVE_POINTS + 1)[1::2].T
        log_energy = 2 * np.log(np.abs(sums)) + middles[..., None] ** 2 / 2
        ends = np.nan_to_num(softmax(log_energy, axis=1))[:, [0, -1]].max(axis=2).T
        wider = window + (ends > 2e-4) * np.array([[-0.4], [0.4]]) * (window[1] - window[0])
        wider = np.clip(wider, -FARTHEST_SCORE, FARTHEST_SCORE)
        if np.array_equal(wider, window):
            break
        window = wider
    return np.asarray(window)


def lattice_means(
    lines: Lines, window: Floats, batch_rows: list[Ints], pooled: bool = False
) -> tuple[Floats, Floats | None]:
    """Covariances with equal cells of each window, (batch, element, cell, column).

    If `pooled`, also their sum over elements on one window around all, (batch, cell, column).
    """
    k = lines.scores.shape[1]
    count = INNER_CELLS if k <= 32 else INNER_CELLS // 3 if k <= 256 else CURVE_POINTS
    grids = [(window, count)]
    if pooled:
        grids.append((overall(window), INNER_CELLS))
    spreader = Spreader(lines, window)
    own = np.empty((len(batch_rows), k, count, lines.columns.shape[1]))
    together, densities = [], np.zeros((k, INNER_CELLS))
    for batch, rows in enumerate(batch_rows):
        own[batch], *shared = (sums / len(rows) for sums in spreader.sums(rows, grids))
        for sums in shared:
            together.append(sums.sum(axis=0))
            densities += sums[..., 0] / len(batch_rows)
    # Each element's lattice gives its own, better, estimate of each posterior mean.
    means = own.sum(axis=2)
    means[..., 0] = 0
    own -= own[..., :1].mean(axis=0) * means[:, :, None]
    return own, np.stack(together) - densities.T @ means if pooled else None


def overall(window: Floats) -> Floats:
    """The (2, 1) window around all of them."""
    return np.array([[window[0].min()], [window[1].max()]])


def lattice_estimates(
    means: Floats, cells: Cells, spread: BatchMoments, correction: Correction | None = None
) -> InfluenceEstimates:
    """One row, from (batch, inner cell, column) covariances."""
    padded = np.pad(means, [(0, 0), (OUTER_CELLS, OUTER_CELLS), (0, 0)])
    fine = cell_coefficients(padded, cells, correction)
    energy, steps = SumOfSquares.of(fine), SumOfSquares.of(cells.contrasts(fine))
    inner = slice(OUTER_CELLS, -OUTER_CELLS)
    # Cells of half the width would add a quarter of what the last halving did, or half at a jump.
    missed = np.maximum(steps.value, 0)
    energy = replace(energy, value=energy.value + missed / 3)
    # A norm that is lost in noise has less of it on fewer cells.
    end, per_box = len(cells) - OUTER_CELLS, means.shape[1] // CURVE_POINTS
    starts = np.r_[:OUTER_CELLS, OUTER_CELLS:end:per_box, end : len(cells)]
    merged = np.add.reduceat(fine * np.sqrt(cells.mass)[:, None], starts, axis=1)
    coarse = SumOfSquares.of(merged / np.sqrt(np.add.reduceat(cells.mass, starts))[:, None])
    clear = energy.exceeds(0, errors=4)
    energy = energy.where(clear) + coarse.where(~clear)
    norm, norm_mcse = energy.root(missed * clear)

    influence = (fine / np.sqrt(cells.mass)[:, None])[:, inner]
    boxes = _without_sawtooth(
        influence.reshape(len(fine), CURVE_POINTS, -1, fine.shape[2]).mean(axis=2)
    )
    points = cells.middles[inner].reshape(CURVE_POINTS, -1).mean(axis=1)
    curve, curve_mcse = boxes.mean(axis=0).T, batch_means_error(boxes).T
    # Each point is an average over its box, which is off by a 24th of the second difference.
    curve_mcse = np.hypot(curve_mcse, np.pad(np.diff(curve, 2), [(0, 0), (1, 1)], "edge") / 24)

    squares = fine.mean(axis=0) ** 2
    whole = squares.sum(axis=0)
    beyond = (cells.middles < spread.reach[0]) | (cells.middles > spread.reach[1])
    shaky = ~(norm_mcse < FAR_NORM_ERROR * norm)
    in_tail = rests_on_tail(squares[beyond].sum(axis=0) * shaky, whole, energy)
    rim = means.shape[1] // 32
    at_rim = squares[inner][np.r_[:rim, -rim:0]].sum(axis=0)
    in_tail |= rests_on_tail(10 * at_rim, whole, energy)
    flags = (in_tail, too_coarse(steps, energy), np.zeros_like(in_tail))
    return InfluenceEstimates.one_row(norm, norm_mcse, *flags, points, curve, curve_mcse)


def _without_sawtooth(boxes: Floats) -> Floats:
    """Filter (batch, point, column) curves, except where that moves them by more than noise.

    A lattice step spans two points, so alternate points are fed by different draws.
    """
    tooth = convolve1d(boxes, np.array([1, -4, 6, -4, 1]) / 16, axis=1, mode="mirror")
    is_noise = np.abs(tooth.mean(axis=0)) < 4 * batch_means_error(tooth)
    return np.asarray(boxes - tooth * is_noise)


class Spreader:
    """Spreads draws over their lattices, which cover the windows wherever the draws start."""

    def __init__(self, lines: Lines, window: Floats, points: int = LATTICE_POINTS) -> None:
        self.points = points
        lead = lines.places - lines.scores
        self.lines, self.start = lines, window[0] + lead.min(axis=0)
        self.step = (window[1] + lead.max(axis=0) - self.start) / self.points

    def sums(self, rows: Ints, grids: list[tuple[Floats, int]]) -> list[Floats]:
        """For each (window, number of cells), the (element, cell, column) sums over these draws."""
        width = self.points * (self.lines.scores.shape[1] + self.lines.columns.shape[1])
        totals: list[Floats] = [np.zeros(())] * len(grids)
        for run in chunks(len(rows), width, WORKSPACE // 2):
            weights, visit = self._weights(rows[run])
            binned = (self._bin(rows[run], weights, visit, *grid) for grid in grids)
            totals = [total + sums for total, sums in zip(totals, binned, strict=True)]
        return totals

    def _weights(self, rows: Ints) -> tuple[Floats, Visit]:
        """(draw, lattice point, element) weights, and the visit shaped likewise."""
        own_point = np.floor((self.lines.places[rows] - self.start) / self.step)
        distance = (np.arange(self.points)[:, None] - own_point[:, None]) * self.step
        flat = self.lines.visit(
            np.repeat(rows, self.points), distance.reshape(-1, distance.shape[2])
        )
        visit = Visit(*(field.reshape(len(rows), self.points, -1) for field in flat))
        log_density = np.where(np.isfinite(visit.log_density), visit.log_density, -np.inf)
        return np.nan_to_num(softmax(log_density, axis=1)), visit

    def _bin(self, rows: Ints, weights: Floats, visit: Visit, window: Floats, count: int) -> Floats:
        lines, k = self.lines, weights.shape[2]

        def locate(scores: Floats) -> Ints:
            # One extra cell takes what falls outside the window.
            position = (scores - window[0]) * (count / (window[1] - window[0]))
            return np.where((position >= 0) & (position < count), position, count).astype(int)

        def summed(located: Ints, weights: Floats, columns: Floats) -> Floats:
            flat = (located + np.arange(k) * (count + 1)).ravel()
            layout = (weights.ravel(), flat, np.arange(len(rows) + 1) * weights[0].size)
            membership = sparse.csc_array(layout, shape=(k * (count + 1), len(rows)))
            return np.asarray(membership @ columns).reshape(k, count + 1, -1)

        located = locate(visit.scores)
        sums = summed(located, weights, lines.columns[rows])
        if (unfollowed := lines.owners == UNFOLLOWED).any():
            at_draws = locate(lines.scores[rows])
            columns = lines.columns[rows][:, unfollowed]
            sums[..., unfollowed] = summed(at_draws, np.ones(at_draws.shape), columns)
        for column in np.flatnonzero(lines.owners >= 0):
            owner = lines.owners[column]
            moved = np.nan_to_num(
                weights[..., owner] * visit.columns[..., column], posinf=0, neginf=0
            )
            sums[owner, :, column] = np.bincount(
                located[..., owner].ravel(), moved.ravel(), count + 1
            )
        return sums[:, :count]
