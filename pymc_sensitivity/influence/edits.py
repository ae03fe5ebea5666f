"""What ordinary edits of a prior do to each quantity. Verdicts rest on these shifts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_sensitivity.alternatives.edit_weights import EDITS, EditablePrior, Ratios, element_ratios
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.importance import shortened, smooth
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.reweight import Targets, shifts_under
from pymc_sensitivity.stats.thresholds import FINITE_VARIANCE_K

__all__ = ["EDITS", "EditShifts", "element_edits", "pooled_edits"]

NOT_APPLICABLE, REWEIGHTED, FIRST_ORDER, UNTRUSTED = range(4)
# Past these limits the weights understate a change of sd or interval, and add noise to the rest.
_LEAST_EFFICIENCY = 0.15
_CELLS_AT_ONCE = 400_000


@dataclass(frozen=True)
class EditShifts:
    """Shifts in the quantities' units, shaped (prior, quantity, edit, statistic).

    NaN where an edit does not apply, for a constant or non-finite quantity, and for a statistic
    that would mislead: the sd of an indicator, or an interval end that sits on an atom.
    """

    shift: Floats
    mcse: Floats
    #: (prior, edit): not applicable, reweighted, first order or untrusted, from 0 to 3.
    status: Ints

    @classmethod
    def empty(cls, n_priors: int, targets: Targets) -> Self:
        """Rows to which no edit applies."""
        n_quantities, n_statistics = targets.smooth.shape
        shift = np.full((n_priors, n_quantities, len(EDITS), n_statistics), np.nan)
        return cls(shift, shift.copy(), np.full((n_priors, len(EDITS)), NOT_APPLICABLE, np.int8))


def element_edits(z: Floats, marginal: Marginal, targets: Targets) -> EditShifts:
    """Edit the prior of each column of (draw, element) values on its own."""
    result = EditShifts.empty(z.shape[1], targets)
    for elements in _runs(z):
        for chosen, ratios in element_ratios(z[:, elements], marginal.take(elements)):
            _fill(result, elements.start + chosen, ratios, targets)
    return result


def pooled_edits(
    chunks: Callable[[], Iterable[Floats]], prior: EditablePrior, targets: Targets
) -> EditShifts:
    """Edit the prior that all elements share, reading each (draw, element) chunk once."""
    totals = prior.summed_ratios(z[:, elements] for z in chunks() for elements in _runs(z))
    result = EditShifts.empty(1, targets)
    _fill(result, np.arange(1), {edit: total[:, None] for edit, total in totals.items()}, targets)
    if prior.held is not None:
        _ends_from_moments(result, targets)
    return result


def _ends_from_moments(result: EditShifts, targets: Targets) -> None:
    """Let first-order interval ends follow the mean and sd.

    In a large family most of a log weight is noise from unrelated effects, which would swamp a
    quantile.
    """
    edits = result.status[0] == FIRST_ORDER
    with np.errstate(all="ignore"):
        away = (targets.quantiles - targets.mean[:, None]) / targets.sd[:, None]
    away = np.where(targets.smooth[:, 2:], away, np.nan)[:, None]
    shift, mcse = result.shift[0], result.mcse[0]
    shift[:, edits, 2:] = shift[:, edits, :1] + away * shift[:, edits, 1:2]
    mcse[:, edits, 2:] = np.hypot(mcse[:, edits, :1], away * mcse[:, edits, 1:2])


def _runs(z: Floats) -> list[slice]:
    n, size = z.shape
    width = max(16, _CELLS_AT_ONCE // n)
    return [slice(start, min(start + width, size)) for start in range(0, size, width)]


def _fill(result: EditShifts, priors: Ints, ratios: Ratios, targets: Targets) -> None:
    """Reweight under each ratio. Where the draws cannot go all the way, go part and extrapolate."""
    log_weights = np.concatenate([ratio.T for ratio in ratios.values()], dtype=float)
    weights = smooth(log_weights, targets.batches)
    stretch = np.ones(len(log_weights))
    far = ~weights.trusted | (weights.pareto_k > FINITE_VARIANCE_K)
    far |= weights.efficiency < _LEAST_EFFICIENCY
    if far.any():
        weights.values[far], power = shortened(log_weights[far])
        stretch[far] = _stretch(log_weights[far], power)
    shift, mcse = shifts_under(weights.values, targets)
    factor = np.where(targets.smooth, stretch[:, None, None], np.nan)
    shift *= factor
    # Extrapolation must not leave an sd negative.
    shift[..., 1] = np.maximum(shift[..., 1], -targets.sd)

    rows = np.tile(priors, len(ratios))
    edits = np.repeat([EDITS.index(edit) for edit in ratios], len(priors))
    result.shift[rows, :, edits] = shift
    result.mcse[rows, :, edits] = mcse * factor
    result.status[rows, edits] = np.select(
        [np.isnan(stretch), far], [UNTRUSTED, FIRST_ORDER], REWEIGHTED
    )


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
