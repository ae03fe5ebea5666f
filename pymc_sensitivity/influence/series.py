"""Rows by the series estimator."""

from dataclasses import replace
from functools import partial

import numpy as np

from pymc_sensitivity.influence.cell_row import CellRow, correction_for, discrete_row
from pymc_sensitivity.influence.edits import element_edits
from pymc_sensitivity.influence.estimators.constraints import Constraint
from pymc_sensitivity.influence.estimators.expansion import Coefficients, InfluenceEstimates
from pymc_sensitivity.influence.estimators.hermite import HermiteBasis, hermite_estimates
from pymc_sensitivity.influence.estimators.splines import (
    WORTHWHILE,
    cell_coefficients,
    needs_splines,
)
from pymc_sensitivity.influence.plan import Plan
from pymc_sensitivity.influence.pooled import pooled_row
from pymc_sensitivity.influence.rows import PriorRows
from pymc_sensitivity.influence.runner import Runner
from pymc_sensitivity.influence.setting import Setting, as_selection, finite_scores
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.hard_bounds import binding_bounds
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.batch_moments import BatchMoments
from pymc_sensitivity.stats.convergence import mixing_doubt
from pymc_sensitivity.stats.monte_carlo import jackknife_error
from pymc_sensitivity.stats.thresholds import UNSIMULATED_SHARE

#: Past this many elements, a variable is done in single precision, and an element gets a finer
#: basis only when Hermite functions plainly fall short.
LARGE_VARIABLE = 64
_LARGE_TOLERANCE = 0.02
UNSIMULATED = "the posterior lies in a tail of the implied prior that its simulation does not reach"


def fill_series_rows(setting: Setting, plan: Plan, rows: PriorRows, run: Runner) -> None:
    """Estimate the pooled row and the chosen elements of one block."""
    setting = setting.for_block(plan.block)
    held = {
        int(element): (labelled.label, constraint)
        for element, labelled in zip(plan.elements, plan.labelled, strict=True)
        if (constraint := plan.constraints.get(labelled.label))
    }
    work = partial(_element_rows, setting, plan.block, held, not plan.single_random_effects)
    elements, done = rows.view(plan.first_element, len(plan.elements)), 0
    for chunk in run(work, setting.chunks(plan.elements), counted=True):
        elements.view(done, len(chunk)).fill(chunk)
        done += len(chunk)
    if plan.pooled_label is not None:
        rows.view(0, 1).fill(pooled_row(setting, plan, elements, run))


def _element_rows(
    setting: Setting,
    block: PriorBlock,
    held: dict[int, tuple[str, Constraint]],
    with_edits: bool,
    elements: Ints,
) -> PriorRows:
    fit, k = setting.fit, len(elements)
    marginal = block.elements.marginal.take(as_selection(elements))
    z = block.elements.draws(fit, as_selection(elements))
    scores = finite_scores(marginal, z)
    spread = BatchMoments.of(scores, setting.batches)
    axes, rows = setting.axes(block, elements), PriorRows.blank(setting, k)
    rows.spread, rows.estimator[:] = spread, setting.series_name(marginal)
    if marginal.discrete:
        for at, element in enumerate(elements):
            one = marginal.take(np.array([at]))
            label, constraint = held.get(element, ("", None))
            estimates, rows.constraint[at] = discrete_row(
                setting, z[:, [at]], one, label, constraint
            )
            rows.estimates.put([at], estimates)
    else:
        rows.estimates = _continuous_rows(setting, scores, spread, axes, block)
        for at in np.flatnonzero(np.isin(elements, list(held)) & spread.fits_cells).tolist():
            row = CellRow(setting, spread.take([at]), scores[:, [at]], _take(axes, at))
            one = marginal.take(np.array([at]))
            correction = correction_for(*held[elements[at]], one, row.cells, asked=True)
            rows.estimates.put([at], row.estimates(row.means(scores[:, [at]]), correction))
            rows.constraint[at] = correction.name if correction else "none"

    mixing = mixing_doubt(scores, fit.n_chains, spread)
    rows.mixing[:] = mixing.worded(after=" for the prior's variable").text
    if not marginal.has_atoms:
        stuck = spread.least.min(axis=0) == spread.most.max(axis=0)
        rows.mixing[stuck] = "the draws of the prior's variable never move"
    if with_edits:
        rows.edits = element_edits(z, marginal, setting.targets)
        rows.support[:] = binding_bounds(fit, block, elements, z)
    if block.replicates and block.simulated_reach is not None:
        _add_simulation_error(setting, block, elements, z, rows.estimates)
        beyond = (np.abs(scores) > block.simulated_reach).mean(axis=0)
        rows.unreached[beyond > UNSIMULATED_SHARE] = UNSIMULATED
    return rows


def _take(axes: Ints | None, at: int) -> Ints | None:
    return None if axes is None else axes[[at]]


def _continuous_rows(
    setting: Setting, scores: Floats, spread: BatchMoments, axes: Ints | None, block: PriorBlock
) -> InfluenceEstimates:
    large, controls = block.elements.size > LARGE_VARIABLE, setting.controls
    basis = HermiteBasis.matching(spread)
    if controls is None:
        columns = setting.columns.astype(np.float32) if large else setting.columns
        coefficients = Coefficients(basis.coefficients(scores, columns, setting.batches))
    else:
        values = basis(scores)
        slopes = basis.slopes(scores, values)
        each = (
            controls.coefficients(
                values[..., at], {} if axes is None else {axes[at]: slopes[..., at]}
            )
            for at in range(scores.shape[1])
        )
        coefficients = Coefficients.stacked(list(each))
    estimates = hermite_estimates(
        basis, coefficients, spread, _LARGE_TOLERANCE if large else WORTHWHILE
    )

    suspect = estimates.unresolved.any(axis=1)
    # A histogram finds structure too fine to show in the last terms. Single random effects, which
    # are many and carry no verdict, go without.
    screened = not (large or block.random_effect)
    for at in np.flatnonzero((suspect | screened) & spread.fits_cells).tolist():
        row = CellRow(setting, spread.take([at]), scores[:, [at]], _take(axes, at))
        means = row.means(scores[:, [at]])
        if suspect[at] or needs_splines(
            cell_coefficients(means, row.cells, None), row.cells, row.spread
        ):
            estimates.put([at], row.estimates(means, None))
    return estimates


def _add_simulation_error(
    setting: Setting, block: PriorBlock, elements: Ints, z: Floats, estimates: InfluenceEstimates
) -> None:
    """Jackknife over the prior draws from which an implied marginal was estimated."""
    plain = replace(setting, controls=None)
    points = block.elements.marginal.take(elements).value(estimates.score.T)
    norms, curves = [], []
    for replicate in block.replicates:
        marginal = replicate.take(elements)
        scores = finite_scores(marginal, z)
        again = _continuous_rows(
            plain, scores, BatchMoments.of(scores, setting.batches), None, block
        )
        norms.append(again.norm)
        # The curve is a posterior quantity over the prior density, and only the latter changes.
        curves.append(marginal.logpdf(points).T)
    estimates.norm_mcse = np.hypot(estimates.norm_mcse, jackknife_error(np.array(norms)))
    relative = jackknife_error(np.array(curves))[:, None]
    estimates.curve_mcse = np.hypot(estimates.curve_mcse, estimates.curve * relative)
