"""Rows by the series estimator."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from pymc_sensitivity.analyses.rows.plan import Plan
from pymc_sensitivity.analyses.rows.setting import (
    Rows,
    Setting,
    as_selection,
    constraint_error,
    correction_for,
    finite_scores,
)
from pymc_sensitivity.analyses.rows.work import Runner
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.graph.blocks import Noise, PriorBlock
from pymc_sensitivity.graph.hard_bounds import binding_bounds
from pymc_sensitivity.numerics.arrays import Floats, Ints
from pymc_sensitivity.numerics.batches import jackknife_error
from pymc_sensitivity.numerics.cells import MOST_SEARCHED, Cells, cell_sums
from pymc_sensitivity.numerics.constraints import Constraint, Correction
from pymc_sensitivity.numerics.discrete import discrete_estimates
from pymc_sensitivity.numerics.edits import EditShifts, element_edits, pooled_edits
from pymc_sensitivity.numerics.expansion import Estimates, centred_means
from pymc_sensitivity.numerics.hermite import HermiteBasis, hermite_estimates
from pymc_sensitivity.numerics.ladder import (
    WORTHWHILE,
    cell_coefficients,
    ladder_estimates,
    needs_ladder,
)
from pymc_sensitivity.numerics.marginal import Marginal
from pymc_sensitivity.numerics.mixing import mixing_doubts
from pymc_sensitivity.numerics.spread import Spread

#: Past this many elements, a variable is done in single precision, and an element gets a finer
#: basis only when Hermite functions plainly fall short.
LARGE_VARIABLE = 64
_LARGE_TOLERANCE = 0.02
# A pooled row's draws are in doubt when more than this share of its elements' are.
_POORLY_MIXED_SHARE = 0.05
_UNSIMULATED_SHARE = 0.05
UNSIMULATED = "the posterior lies in a tail of the implied prior that its simulation does not reach"


def series_rows(setting: Setting, plan: Plan, run: Runner) -> Rows:
    """The pooled row and the chosen elements of one block."""
    block, parts = plan.block, []
    held = {
        int(element): (labelled.label, constraint)
        for element, labelled in zip(plan.elements, plan.labelled, strict=True)
        if (constraint := plan.constraints.get(labelled.label))
    }
    if len(plan.elements):
        work = partial(_element_rows, setting, block, held, not plan.single_random_effects)
        parts.append(Rows.join(list(run(work, setting.chunks(plan.elements), counted=True))))
    if plan.pooled_label is not None:
        parts.insert(0, _pooled_row(setting, plan, parts[0] if parts else None, run))
    return Rows.join(parts)


def _element_rows(
    setting: Setting,
    block: PriorBlock,
    held: dict[int, tuple[str, Constraint]],
    with_edits: bool,
    elements: Ints,
) -> Rows:
    fit, k = setting.fit, len(elements)
    marginal = block.elements.marginal.take(as_selection(elements))
    z = block.elements.draws(fit, as_selection(elements))
    scores = finite_scores(marginal, z)
    spread = Spread.of(scores, setting.batches)
    slot = (setting.scored or {}).get(block.variable) if block.affine else None
    axes = None if slot is None else slot.start + elements
    names = ["none"] * k
    if marginal.discrete:
        found = [
            _discrete_row(
                setting, z[:, [at]], marginal.take(np.array([at])), *held.get(e, ("", None))
            )
            for at, e in enumerate(elements)
        ]
        estimates, names = Estimates.join([f[0] for f in found]), [f[1] for f in found]
    else:
        estimates = _continuous_rows(setting, scores, spread, axes, block.elements.size)
        for at in np.flatnonzero(np.isin(elements, list(held)) & spread.fits_cells).tolist():
            row = _CellRow(setting, spread.take([at]), scores[:, [at]], _take(axes, at))
            one = marginal.take(np.array([at]))
            correction = correction_for(*held[elements[at]], one, row.cells, asked=True)
            estimates.put([at], row.estimates(row.means(), correction))
            names[at] = correction.name if correction else "none"
        if block.replicates:
            _add_simulation_error(setting, block, elements, z, estimates)

    doubts = mixing_doubts(scores, spread, fit.n_chains)
    if not marginal.has_atoms:
        stuck = spread.least.min(axis=0) == spread.most.max(axis=0)
        doubts = ["draws that never move" if s else d for s, d in zip(stuck, doubts, strict=True)]
    cautions = binding_bounds(fit, block, elements, z) if with_edits else [""] * k
    if block.replicates:
        beyond = (np.abs(scores) > block.simulated_reach).mean(axis=0) > _UNSIMULATED_SHARE
        cautions = [UNSIMULATED if far else "" for far in beyond]
    return Rows(
        estimates=estimates,
        edits=element_edits(z, marginal, setting.targets)
        if with_edits
        else EditShifts.empty(k, setting.targets),
        spread=spread,
        estimator=[_estimator(setting, marginal)] * k,
        constraint=names,
        draws_doubt=[doubt and f"{doubt} for the prior's variable" for doubt in doubts],
        doubt=cautions,
    )


def _estimator(setting: Setting, marginal: Marginal) -> str:
    return "series" if setting.controls is None or marginal.discrete else "series, control variates"


def _take(axes: Ints | None, at: int) -> Ints | None:
    return None if axes is None else axes[[at]]


def _continuous_rows(
    setting: Setting, scores: Floats, spread: Spread, axes: Ints | None, size: int
) -> Estimates:
    large, controls = size > LARGE_VARIABLE, setting.controls
    basis = HermiteBasis.matching(spread)
    if controls is None:
        columns = setting.columns.astype(np.float32) if large else setting.columns
        coefficients = basis.coefficients(scores, columns, setting.batches)
    else:
        values = basis(scores)
        slopes = basis.slopes(scores, values)
        each = (
            controls.coefficients(
                values[..., at], {} if axes is None else {axes[at]: slopes[..., at]}
            )
            for at in range(scores.shape[1])
        )
        coefficients = np.stack(list(each), axis=-1)
    estimates = hermite_estimates(
        basis, coefficients, spread, _LARGE_TOLERANCE if large else WORTHWHILE
    )

    suspect = estimates.unresolved.any(axis=1)
    for at in np.flatnonzero((suspect | (not large)) & spread.fits_cells).tolist():
        row = _CellRow(setting, spread.take([at]), scores[:, [at]], _take(axes, at))
        means = row.means()
        if suspect[at] or needs_ladder(
            cell_coefficients(means, row.cells, None), row.cells, row.spread
        ):
            estimates.put([at], row.estimates(means, None))
    return estimates


class _CellRow:
    """One row on cells: an element, or all the elements of a pool."""

    def __init__(
        self, setting: Setting, spread: Spread, scores: Floats | None, axes: Ints | None
    ) -> None:
        self.setting, self.spread, self.scores, self.axes = setting, spread, scores, axes
        self.cells = Cells.covering(spread, scores)

    def means(self, scores: Floats | None = None) -> Floats:
        """(batch, cell, column) covariances, for the row's scores or for some of a large pool's."""
        setting = self.setting
        located = self.cells.locate(self.scores if scores is None else scores)  # type: ignore[arg-type]
        sums = cell_sums(located, len(self.cells), setting.columns, setting.batches)
        return centred_means(sums[..., None], setting.columns, setting.batches)[..., 0]

    def estimates(self, means: Floats, correction: Correction | None) -> Estimates:
        fine = cell_coefficients(means, self.cells, correction)
        controlled = self.setting.controls is not None and self.scores is not None
        sharpen = self._sharpen if controlled else None
        return ladder_estimates(fine, self.cells, self.spread, correction, sharpen)

    def _sharpen(self, functions: Floats) -> Floats:
        assert self.scores is not None and self.setting.controls is not None
        located = self.cells.locate(self.scores).T
        features = sum(functions.T[:, cells] for cells in located)
        gradient = np.gradient(functions, self.cells.middles, axis=0).T
        along = () if self.axes is None else zip(self.axes, located, strict=True)
        slopes = {axis: gradient[:, cells] for axis, cells in along}
        return self.setting.controls.coefficients(np.asarray(features), slopes)


def _discrete_row(
    setting: Setting, z: Floats, marginal: Marginal, label: str, constraint: Constraint | None
) -> tuple[Estimates, str]:
    try:
        return discrete_estimates(z, marginal, setting.columns, setting.batches, constraint)
    except SensitivityError as error:
        raise constraint_error(label, error) from None


def _add_simulation_error(
    setting: Setting, block: PriorBlock, elements: Ints, z: Floats, estimates: Estimates
) -> None:
    """Jackknife over the prior draws from which an implied marginal was estimated."""
    plain = replace(setting, controls=None)
    points = block.elements.marginal.take(elements).value(estimates.score.T)
    norms, curves = [], []
    for replicate in block.replicates:
        marginal = replicate.take(elements)
        scores = finite_scores(marginal, z)
        again = _continuous_rows(
            plain, scores, Spread.of(scores, setting.batches), None, len(elements)
        )
        norms.append(again.norm)
        # The curve is a posterior quantity over the prior density, and only the latter changes.
        curves.append(marginal.logpdf(points).T)
    estimates.norm_mcse = np.hypot(estimates.norm_mcse, jackknife_error(np.array(norms)))
    relative = jackknife_error(np.array(curves))[:, None]
    estimates.curve_mcse = np.hypot(estimates.curve_mcse, estimates.curve * relative)


def _pooled_row(setting: Setting, plan: Plan, elements: Rows | None, run: Runner) -> Rows:
    fit, block, label = setting.fit, plan.block, str(plan.pooled_label)
    assert block.pool is not None
    noise, constraint = block.pool.noise, plan.pooled_constraint()
    chunks = setting.chunks(np.arange(noise.size))
    if elements and block.pool.shares_scores and len(plan.elements) == noise.size:
        spread, doubts = elements.spread, elements.draws_doubt
    else:
        surveyed = list(run(partial(_survey, setting, noise), chunks))
        spread = Spread.join([spread for spread, _ in surveyed])
        doubts = [doubt for _, some in surveyed for doubt in some]
    spread, name = spread.pooled(), "none"

    if noise.marginal.discrete:
        z = noise.draws(fit, slice(None))
        estimates, name = _discrete_row(setting, z, noise.marginal, label, constraint)
    elif not spread.fits_cells.all():
        estimates = Estimates.missing(setting.columns.shape[1])
    else:
        small = fit.n_rows * noise.size <= MOST_SEARCHED or setting.controls is not None
        scores = finite_scores(noise.marginal, noise.draws(fit, slice(None))) if small else None
        slot = (setting.scored or {}).get(block.variable) if block.pool.shares_scores else None
        axes = None if slot is None else np.arange(slot.start, slot.stop)
        row = _CellRow(setting, spread, scores, axes)
        asked = label in plan.constraints
        correction = correction_for(label, constraint, noise.marginal, row.cells, asked)
        means = row.means() if small else sum(run(partial(_chunk_means, row, noise), chunks))
        estimates = row.estimates(np.asarray(means), correction)
        name = correction.name if correction else name
    estimates.curve[:, 0] /= noise.size

    def read() -> Iterator[Floats]:
        return (noise.draws(fit, as_selection(chunk)) for chunk in chunks)

    edits = pooled_edits(
        read,
        noise.marginal,
        setting.targets,
        random_effect=block.random_effect,
        hold_mean=constraint is not None and 1 in constraint.moments,
        hold_variance=constraint is not None and 2 in constraint.moments,
        hold_quartiles=constraint is not None and bool(constraint.quantiles),
    )
    poor = sum(map(bool, doubts))
    mixed = poor <= _POORLY_MIXED_SHARE * noise.size
    doubt = "" if mixed else f"poor mixing in {poor:,} of the prior's {noise.size:,} elements"
    piled = next(filter(None, elements.doubt), "") if elements else ""
    return Rows(
        estimates, edits, spread, [_estimator(setting, noise.marginal)], [name], [doubt], [piled]
    )


def _survey(setting: Setting, noise: Noise, elements: Ints) -> tuple[Spread, list[str]]:
    scores = finite_scores(noise.marginal, noise.draws(setting.fit, as_selection(elements)))
    spread = Spread.of(scores, setting.batches)
    return spread, mixing_doubts(scores, spread, setting.fit.n_chains)


def _chunk_means(row: _CellRow, noise: Noise, elements: Ints) -> Floats:
    z = noise.draws(row.setting.fit, as_selection(elements))
    return row.means(finite_scores(noise.marginal, z))
