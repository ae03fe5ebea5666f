"""What ordinary edits of a prior do to each quantity, as far as the nominal draws can tell.

An edit is reweighted where that is safe. Otherwise a rough figure, whose error allows for its
bias, may show that it is far from mattering. `settle.py` moves the draws for the rest.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.edit_names import descriptions
from pymc_sensitivity.alternatives.edit_weights import (
    EDITS,
    LARGE_FAMILY,
    EditablePrior,
    Ratios,
    element_ratios,
)
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.results.schema import EditStatus
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.chunks import WORKSPACE, chunks
from pymc_sensitivity.stats.doubts import Texts, is_doubted
from pymc_sensitivity.stats.importance import shortened, smooth
from pymc_sensitivity.stats.line import Line
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.marginals.tails import is_shared
from pymc_sensitivity.stats.probabilities import after_probit_shift
from pymc_sensitivity.stats.reweight import PROBABILITY, PROBIT, Targets, shifts_under
from pymc_sensitivity.stats.thresholds import (
    FARTHEST_SCREENED,
    FEWEST_EVENTS,
    FINITE_VARIANCE_K,
    MOST_UNSEEN,
    WHOLLY_ROUGH,
)

__all__ = ["EDITS", "EditShifts", "change_edits", "element_edits", "pooled_edits"]

#: From an edit and a column of its ratios, to the share of its posterior beyond the last draw.
Unseen = Callable[[str, int], float]

# Past this limit the weights understate a change of sd or interval, and add noise to the rest.
_LEAST_EFFICIENCY = 0.15
# Half the largest second-order shift of a normal family's scale that quadrature found, in its sds
# and for each root of the number of effects.
_RENAMING = 0.011
# Tails are followed only where the weight, this many sds past the last draw, is this high.
_LOOKED_PAST, _SUSPECT_WEIGHT = 5.0, 5.0


@dataclass(frozen=True)
class EditShifts:
    """Shifts in the quantities' units, shaped (prior, quantity, edit, figure).

    The figures are those of `shifts_under`. They are NaN where an edit does not apply or is
    untrusted, and where a figure would mislead.
    """

    shift: Floats
    mcse: Floats
    #: (prior, edit): an `EditStatus`, and the edited prior's name if it has one.
    status: Ints
    description: Texts

    @classmethod
    def empty(cls, n_priors: int, targets: Targets, n_edits: int = len(EDITS)) -> Self:
        """Rows to which no edit applies."""
        n_quantities, n_figures = targets.tracked.shape
        shift = np.full((n_priors, n_quantities, n_edits, n_figures), np.nan)
        status = np.full((n_priors, n_edits), EditStatus.NOT_APPLICABLE, np.int8)
        return cls(shift, shift.copy(), status, np.full(status.shape, "", object))

    def describe(self, rows: slice | int, texts: Mapping[str, str]) -> None:
        for edit, text in texts.items():
            self.description[rows, EDITS.index(edit)] = text


def element_edits(z: Floats, marginal: Marginal, targets: Targets) -> EditShifts:
    """Edit the prior of each column of (draw, element) values on its own."""
    result = EditShifts.empty(z.shape[1], targets)

    def one(element: int) -> EditablePrior:
        return EditablePrior(marginal.take(np.array([element])))

    @lru_cache(maxsize=1)
    def shares(element: int) -> Callable[[str], float]:
        return one(element).unseen_shares(z[:, [element]])

    for run in _runs(z):
        own = marginal.take(run)
        for chosen, ratios in element_ratios(np.vstack([z[:, run], _past(z[:, run], own)]), own):
            rows = run.start + chosen

            def unseen(edit: str, at: int, rows: Ints = rows, ratios: Ratios = ratios) -> float:
                drawn, past = ratios[edit][:-2, at], ratios[edit][-2:, at]
                if past.max() < drawn.mean() + np.log(_SUSPECT_WEIGHT) and not marginal.has_atoms:
                    return 0.0
                return shares(rows[at])(edit)

            _fill(result, rows, {edit: r[:-2] for edit, r in ratios.items()}, targets, unseen)
    for row in [slice(None)] if is_shared(marginal) else range(z.shape[1]):
        result.describe(row, descriptions(one(0 if isinstance(row, slice) else row)))
    return result


def pooled_edits(
    chunks: Iterable[Floats], outermost: Floats, prior: EditablePrior, targets: Targets
) -> EditShifts:
    """Edit the prior that all elements share, reading each (draw, element) chunk once.

    The tails are judged from the draws of the `outermost` elements.
    """
    pieces = (z[:, run] for z in chunks for run in _runs(z))
    ratios = {edit: total[:, None] for edit, total in prior.summed_ratios(pieces).items()}
    result = EditShifts.empty(1, targets)

    shares = lru_cache(lambda: prior.unseen_shares(outermost))

    def unseen(edit: str, _: int) -> float:
        return shares()(edit)

    _fill(result, np.arange(1), ratios, targets, unseen, prior.size, prior.held is not None)
    result.describe(0, descriptions(prior))
    return result


def change_edits(changes: Mapping[str, Change], fit: Fit, targets: Targets) -> EditShifts:
    """The row of any changes, with their edits in the order given."""
    ratios = {edit: change.weigh(fit).log_weights[:, None] for edit, change in changes.items()}
    result = EditShifts.empty(1, targets, len(changes))

    def unseen(edit: str, _: int) -> float:
        return np.inf if is_doubted(changes[edit].doubts()) else changes[edit].unseen_share(fit)

    _fill(result, np.arange(1), ratios, targets, unseen, names=list(changes))
    result.description[0] = [str(change) for change in changes.values()]
    return result


def _runs(z: Floats) -> list[slice]:
    return chunks(z.shape[1], len(z), WORKSPACE // 4, at_least=16)


def _past(z: Floats, marginal: Marginal) -> Floats:
    """(2, element): values well beyond the draws on either side."""
    columns = z.T.copy()  # NumPy is slow over a short last axis.
    ends = np.array([columns.min(axis=1), columns.max(axis=1)])
    if marginal.has_atoms:
        return ends
    line = Line(*marginal.support, asinh=False)
    low, high = line.forward(np.quantile(z[:: max(len(z) // 250, 1)], [0.16, 0.84], axis=0))
    with np.errstate(invalid="ignore"):
        return line.backward(line.forward(ends) + np.outer([-0.5, 0.5], high - low) * _LOOKED_PAST)


def _fill(
    result: EditShifts,
    priors: Ints,
    ratios: Ratios,
    targets: Targets,
    unseen: Unseen,
    size: int = 1,
    family: bool = False,
    names: Sequence[str] = EDITS,
) -> None:
    """Reweight under each ratio, of `size` elements. Where the draws fall short, extrapolate."""
    log_weights = np.concatenate([ratio.T for ratio in ratios.values()], dtype=float)
    cells = [(edit, at) for edit in ratios for at in range(len(priors))]
    weights = smooth(log_weights, targets.batches)
    stretch = np.ones(len(log_weights))
    far = ~weights.trusted | (weights.pareto_k > FINITE_VARIANCE_K)
    far |= weights.efficiency < _LEAST_EFFICIENCY
    if far.any():
        weights.values[far], power = shortened(log_weights[far])
        with np.errstate(invalid="ignore"):
            near = log_weights[far].std(axis=1) < FARTHEST_SCREENED * np.sqrt(size)
        stretch[far] = np.where(near, _stretch(log_weights[far], power), np.nan)
    shares = np.full(len(cells), np.inf)
    # Prior by prior, since the edits of one share most of the work.
    for at in sorted(np.flatnonzero(~far), key=lambda at: cells[at][1]):
        shares[at] = unseen(*cells[at])
    # Where the tails cannot be followed, only plainly tame weights are taken on trust.
    shares = np.where(np.isnan(shares), np.where(weights.nearly_equal, 0, np.inf), shares)
    rough = shares > MOST_UNSEEN

    shift, mcse = shifts_under(weights.values, targets)
    shift[far], mcse[far] = (part[far] * stretch[far, None, None] for part in (shift, mcse))
    if family:
        _ends_from_moments(shift, mcse, rough, targets)
        shares[rough] = np.inf
        _allow_for_renaming(mcse, rough, size, targets)
    _allow_for_bias(shift, mcse, rough, np.minimum(shares[rough] / WHOLLY_ROUGH, 1), targets)

    rows = np.tile(priors, len(ratios))
    edits = [names.index(edit) for edit, _ in cells]
    result.shift[rows, :, edits] = np.where(targets.tracked, shift, np.nan)
    result.mcse[rows, :, edits] = np.where(targets.tracked, mcse, np.nan)
    result.status[rows, edits] = np.select(
        [np.isnan(stretch), rough],
        [EditStatus.UNTRUSTED, EditStatus.SCREENED],
        EditStatus.REWEIGHTED,
    )


def _ends_from_moments(shift: Floats, mcse: Floats, rough: Bools, targets: Targets) -> None:
    """Let rough interval ends follow the mean and sd.

    In a large family most of a log weight is noise from unrelated effects, which would swamp a
    quantile.
    """
    with np.errstate(all="ignore"):
        away = (targets.quantiles - targets.mean[:, None]) / targets.sd[:, None]
    shift[rough, :, 2:4] = shift[rough, :, :1] + away * shift[rough, :, 1:2]
    mcse[rough, :, 2:4] = np.hypot(mcse[rough, :, :1], away * mcse[rough, :, 1:2])


def _allow_for_renaming(mcse: Floats, rough: Bools, size: int, targets: Targets) -> None:
    """A slope cannot see what a family's edit does at second order."""
    units = np.zeros(targets.tracked.shape)
    units[:, [0, 2, 3]] = targets.unit[:, None]
    units[targets.events, PROBIT] = 1
    mcse[rough] = np.hypot(mcse[rough], _RENAMING * np.sqrt(min(size, LARGE_FAMILY)) * units)


def _allow_for_bias(
    shift: Floats, mcse: Floats, rough: Bools, bias: Floats, targets: Targets
) -> None:
    """Each rough figure can be wrong by the share `bias` of the part of it that is not noise.

    Extrapolation finds half the true change of sd when a normal prior with no data is doubled.
    """
    signal = np.maximum(np.abs(shift[rough]) - mcse[rough], 0)
    mcse[rough] = np.hypot(mcse[rough], bias[:, None, None] * signal)
    if not targets.events.size:
        return
    own = np.flatnonzero(rough)[:, None], targets.events
    figures, errors, before = shift[own], mcse[own], targets.mean[targets.events]
    after = figures[..., PROBABILITY] = after_probit_shift(before, figures[..., PROBIT])
    low, high = (after_probit_shift(after, side * errors[..., PROBIT]) for side in (-2, 2))
    errors[..., PROBABILITY] = np.hypot(errors[..., 0], np.maximum(after - low, high - after) / 2)
    # The draws give no slope for an event that they hardly ever, or nearly always, show.
    errors[:, np.minimum(before, 1 - before) * len(targets.values) < FEWEST_EVENTS] = np.inf
    shift[own], mcse[own] = figures, errors


def _stretch(log_weights: Floats, power: Floats) -> Floats:
    """What to multiply a shift by, to go from weights raised to `power` to the whole edit.

    An edit that adds b times the posterior's precision moves a mean in proportion to
    power / (1 + b power), and shows b in the left skew of its log weights.
    """
    with np.errstate(all="ignore"):
        centred = log_weights - log_weights.mean(axis=1, keepdims=True)
        squares = centred * centred
        added = np.fmax(-(squares * centred).sum(axis=1) / (3 * squares.sum(axis=1)), 0)
        return np.asarray((1 / power + added) / (1 + added))
