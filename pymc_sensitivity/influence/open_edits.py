"""Each row's edits as changes, and which of them the nominal draws cannot be trusted with."""

from functools import cache

import numpy as np
import xarray as xr

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.edit_weights import EDITS, WIDENING
from pymc_sensitivity.alternatives.ordinary_edits import EditedRow
from pymc_sensitivity.influence.plan import Plan
from pymc_sensitivity.influence.pooled import held_by
from pymc_sensitivity.influence.setting import Setting, finite_scores
from pymc_sensitivity.influence.settle import Cell, Settler
from pymc_sensitivity.influence.whole_rows import WholeRow
from pymc_sensitivity.model.far_peaks import far_peaks, is_followed, may_rise
from pymc_sensitivity.results.schema import EditStatus
from pymc_sensitivity.stats.thresholds import LEAST_PULL

_DRAWS_ALONE = 'method="series" reads the draws alone, and "auto" will move them'


def settle_edits(
    group: xr.Dataset,
    setting: Setting,
    plans: list[Plan],
    whole_rows: list[WholeRow],
    may_move: bool,
    budget: float,
    random_seed: int,
    progressbar: bool,
) -> None:
    """Replace, in place, the figures of edits that reweighting left open."""
    places = [(plan, at) for plan in plans for at in range(len(plan.labels))]

    @cache
    def row(prior: int) -> EditedRow:
        plan, at = places[prior]
        label = str(group["prior"].values[prior])
        if at < plan.first_element:
            return EditedRow(setting.fit, label, plan.block, None, held_by(plan))
        return EditedRow(setting.fit, label, plan.block, plan.elements[at - plan.first_element])

    whole = {own.label: own.changes for own in whole_rows}

    def changes(prior: int) -> dict[str, Change]:
        own = row(prior).changes if prior < len(places) else {}
        return own | whole.get(group["prior"].values[prior], {})

    settler = Settler(group, setting, changes, random_seed, budget)
    peaks = far_peaks(setting.fit)
    for prior in np.flatnonzero(settler.status[: len(places)].any(axis=1)).tolist():
        block = places[prior][0].block
        implied = block.perturbed == "implied marginal"
        if is_followed(block) and (implied or peaks.is_suspect(block.variable)):
            far_peak = (
                may_move and budget > 0 and not implied and peaks.has_far_peak(block.variable)
            )
            _distrust_widening(settler, prior, row(prior), far_peak)
    if may_move:
        settler.settle(progressbar)
    else:
        settler.give_up(_DRAWS_ALONE)


def _distrust_widening(settler: Settler, prior: int, row: EditedRow, far_peak: bool) -> None:
    """What looks like weak data with a slope may be the foot of a peak that a wider prior finds."""
    scores = finite_scores(row.prior.marginal, row.sample)
    mean = scores.mean(axis=0)
    weak = may_rise(mean, scores.var(axis=0))
    sloped = (weak & (np.abs(mean) > LEAST_PULL)).any()
    cells = {edit: Cell(prior, at) for at, edit in enumerate(EDITS) if settler.status[prior, at]}
    widening = [cell for edit, cell in cells.items() if edit in WIDENING]
    for cell in widening:
        if sloped and settler.status[cell] == EditStatus.SCREENED:
            settler.distrust(cell)
    if not far_peak or not (weak.any() or len(row.elements) > 1):
        return
    # Only if a widening edit gets there can a milder one.
    if sum(map(settler.look_for_far_peak, widening)):
        for edit, cell in cells.items():
            if edit.startswith(("moved", "less mass", "more mass")):
                settler.look_for_far_peak(cell)
