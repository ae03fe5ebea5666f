"""The pooled row of a vector, by the series estimator."""

from functools import partial

import numpy as np

from pymc_sensitivity.alternatives.edit_weights import EditablePrior, Held
from pymc_sensitivity.alternatives.ordinary_edits import family_holding
from pymc_sensitivity.influence.cell_row import CellRow, correction_for, discrete_row
from pymc_sensitivity.influence.edits import pooled_edits
from pymc_sensitivity.influence.estimators.cells import MOST_SEARCHED
from pymc_sensitivity.influence.plan import Plan
from pymc_sensitivity.influence.rows import PriorRows
from pymc_sensitivity.influence.runner import Runner
from pymc_sensitivity.influence.setting import Setting, as_selection, finite_scores
from pymc_sensitivity.model.priors.blocks import Noise
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.batch_moments import BatchMoments
from pymc_sensitivity.stats.chunks import chunks
from pymc_sensitivity.stats.convergence import mixing_doubt
from pymc_sensitivity.stats.thresholds import MOST_POORLY_MIXED


def pooled_row(setting: Setting, plan: Plan, elements: PriorRows, run: Runner) -> PriorRows:
    """Reuses what the rows of the chosen `elements` found, where those are the whole pool."""
    fit, block, label = setting.fit, plan.block, str(plan.pooled_label)
    assert block.pool is not None
    noise, constraint = block.pool.noise, plan.pooled_constraint()
    parts = setting.chunks(np.arange(noise.size))
    if plan.elements_are_pool:
        spread, poor = elements.spread, np.count_nonzero(elements.mixing != "")
    else:
        surveyed = list(run(partial(_survey, setting, noise), parts))
        spread = BatchMoments.join([spread for spread, _ in surveyed])
        poor = np.sum([count for _, count in surveyed])

    row = PriorRows.blank(setting, 1)
    row.spread, row.estimator[0] = spread.pooled(), setting.series_name(noise.marginal)
    if noise.marginal.discrete:
        z = noise.draws(fit, slice(None))
        row.estimates, row.constraint[0] = discrete_row(
            setting, z, noise.marginal, label, constraint
        )
    elif row.spread.fits_cells.all():
        small = fit.n_rows * noise.size <= MOST_SEARCHED or setting.controls is not None
        scores = _scores(setting, noise, np.arange(noise.size)) if small else None
        axes = setting.axes(block, np.arange(noise.size)) if block.pool.shares_scores else None
        on_cells = CellRow(setting, row.spread, scores, axes)
        asked = label in plan.constraints
        correction = correction_for(label, constraint, noise.marginal, on_cells.cells, asked)
        if scores is None:
            # Each chunk costs a pass over all the cells, so they are as wide as can be.
            wide = [
                np.arange(own.start, own.stop) for own in chunks(noise.size, fit.n_rows, at_least=4)
            ]
            means = np.asarray(sum(run(partial(_chunk_means, on_cells, noise), wide)))
        else:
            means = on_cells.means(scores)
        row.estimates = on_cells.estimates(means, correction)
        row.constraint[0] = correction.name if correction else "none"
    row.estimates.curve[:, 0] /= noise.size

    ends = spread.least.min(axis=0).argmin(), spread.most.max(axis=0).argmax()
    row.edits = pooled_edits(
        (noise.draws(fit, as_selection(part)) for part in parts),
        np.hstack([noise.draws(fit, slice(end, end + 1)) for end in ends]),
        EditablePrior(noise.marginal, held_by(plan), noise.size),
        setting.targets,
    )
    if poor > MOST_POORLY_MIXED * noise.size:
        row.mixing[0] = f"poor mixing in {poor:,} of the prior's {noise.size:,} elements"
    row.support[0] = next(filter(None, elements.support), "")
    row.unreached[0] = next(filter(None, elements.unreached), "")
    return row


def held_by(plan: Plan) -> Held | None:
    """What the edits of a pooled row hold, if they are those of a family."""
    held, constraint = Held(), plan.pooled_constraint()
    if constraint is not None:
        held = Held(1 in constraint.moments, 2 in constraint.moments, bool(constraint.quantiles))
    return family_holding(plan.block, held)


def _scores(setting: Setting, noise: Noise, elements: Ints) -> Floats:
    return finite_scores(noise.marginal, noise.draws(setting.fit, as_selection(elements)))


def _survey(setting: Setting, noise: Noise, elements: Ints) -> tuple[BatchMoments, int]:
    """The moments of some elements' scores, and how many of them mix poorly."""
    scores = _scores(setting, noise, elements)
    spread = BatchMoments.of(scores, setting.batches)
    return spread, int(mixing_doubt(scores, setting.fit.n_chains, spread).holds.sum())


def _chunk_means(row: CellRow, noise: Noise, elements: Ints) -> Floats:
    return row.means(_scores(row.setting, noise, elements))
