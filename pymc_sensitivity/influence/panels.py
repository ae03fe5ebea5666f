"""Estimating the rows for a few quantities at a time, which bounds the memory."""

from collections.abc import Callable
from dataclasses import fields

import numpy as np

from pymc_sensitivity.influence.estimators.cells import INNER_CELLS, OUTER_CELLS
from pymc_sensitivity.influence.estimators.expansion import CURVE_POINTS, InfluenceEstimates
from pymc_sensitivity.influence.rows import PriorRows
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.chunks import chunks
from pymc_sensitivity.stats.monte_carlo import MOST_BATCHES


def panels(setting: Setting) -> list[slice]:
    """Runs of quantities whose draws, and whose sums in every batch and cell, fit the workspace."""
    each = max(setting.fit.n_rows, MOST_BATCHES * (INNER_CELLS + 2 * OUTER_CELLS))
    each *= len(setting.functionals.statistics)
    return chunks(len(setting.quantities.elements), each, at_least=8)


def rows_by_panel(
    setting: Setting, count: int, rows_of: Callable[[Setting], PriorRows]
) -> PriorRows:
    """The `count` rows for all the quantities, from those of each panel."""
    runs = panels(setting)
    if len(runs) == 1:
        return rows_of(setting)
    whole, placed = PriorRows.blank(setting, count), []
    places = 1 + np.arange(setting.n_columns - 1).reshape(-1, len(setting.quantities.elements))
    for run in runs:
        # Every panel has the density ratio in column 0, and the first one's is kept.
        part, first = rows_of(setting.of_some(run)), run.start == 0
        columns = np.append(np.zeros(int(first), int), places[:, run])
        _put_estimates(whole.estimates, part.estimates, columns, skipped=int(not first))
        _put_rest(whole, part, run)
        placed.append((columns, part.estimates.score))
    _on_shared_points(whole.estimates, placed)
    return whole


def _put_estimates(
    whole: InfluenceEstimates, part: InfluenceEstimates, columns: Ints, skipped: int
) -> None:
    for name in (field.name for field in fields(whole) if field.name != "score"):
        getattr(whole, name)[:, columns] = getattr(part, name)[:, skipped:]


def _put_rest(whole: PriorRows, part: PriorRows, run: slice) -> None:
    # A panel without an event lacks the last figures.
    figures = slice(part.edits.shift.shape[-1])
    whole.edits.shift[:, run, :, figures] = part.edits.shift
    whole.edits.mcse[:, run, :, figures] = part.edits.mcse
    if run.start == 0:  # These depend on the priors alone.
        whole.edits.status[:], whole.edits.description[:] = (
            part.edits.status,
            part.edits.description,
        )
        whole.spread, whole.estimator, whole.constraint = (
            part.spread,
            part.estimator,
            part.constraint,
        )
        whole.mixing, whole.support = part.mixing, part.support
    whole.estimator[part.estimator == "conditional"] = "conditional"
    whole.unreached = np.where(whole.unreached == "", part.unreached, whole.unreached)


def _on_shared_points(estimates: InfluenceEstimates, placed: list[tuple[Ints, Floats]]) -> None:
    """Where panels took different estimators for a row, redraw its curves where all have them."""
    scores = np.array([own for _, own in placed])
    estimates.score[:] = scores[0]
    differs = (np.abs(scores - scores[0]) > 0).any(axis=(0, 2))
    for row in np.flatnonzero(differs):
        own = scores[:, row]
        points = np.linspace(own[:, 0].max(), own[:, -1].min(), CURVE_POINTS)
        estimates.score[row] = points
        for (columns, _), old in zip(placed, own, strict=True):
            curve, mcse = estimates.curve[row, columns], estimates.curve_mcse[row, columns]
            position = np.interp(points, old, np.arange(CURVE_POINTS))
            below = np.minimum(position.astype(int), CURVE_POINTS - 2)
            share = position - below
            bend = np.abs(np.pad(np.diff(curve, 2), [(0, 0), (1, 1)], "edge"))
            curve, mcse, bend = (
                (1 - share) * values[:, below] + share * values[:, below + 1]
                for values in (curve, mcse, bend)
            )
            estimates.curve[row, columns] = curve
            # A chord misses a curve by this part of its second difference.
            estimates.curve_mcse[row, columns] = np.hypot(mcse, share * (1 - share) / 2 * bend)
