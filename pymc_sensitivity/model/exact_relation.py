"""Recognising bare draws as a linear function of the model's variables, under a usual link."""

from math import prod

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.fit.draws import ALL, ChosenDraws, Draws
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.thresholds import MOST_UNSEEN
from pymc_sensitivity.stats.usable import varies

#: A relation is exact when it misses no draw by this many sds. That is far below any real
#: curvature or noise, and above the rounding of double precision.
EXACT = 1e-8
_LINKS = ((np.positive, np.positive), (np.log, np.exp), (logit, expit), (ndtri, ndtr))
# With many more draws than terms, no relation is exact by chance.
_DRAWS_PER_TERM, _MOST_TERMS = 4, 500


class ExactRelation:
    """Follows draws that came with no formula to moved ones, where they show the formula."""

    def __init__(self, fit: Fit, draws: Draws):
        self.fit, self.draws = fit, draws
        self._found: dict[bytes, list[tuple[Ints, Floats]]] = {}
        self._variables, room = [], min(_MOST_TERMS, fit.n_rows // _DRAWS_PER_TERM)
        held = [v for v in (*fit.model.free_RVs, *fit.model.deterministics) if v in fit.stored]
        for variable in sorted(held, key=lambda v: prod(fit.stored[v].shape)):
            room -= prod(fit.stored[variable].shape)
            if room >= 0 and fit.can_evaluate(variable):
                self._variables.append(variable)

    def at(self, moved: Fit, flat: Ints) -> Floats:
        """Some flat elements at moved draws; NaN for those that follow no such relation."""
        values = np.full((moved.n_rows, len(flat)), np.nan)
        # The draws do not show which of their coefficients were a pm.Data.
        changed = (moved.stored.get(data) for data in moved.model.data_vars)
        if not all(draws is None or isinstance(draws, ChosenDraws) for draws in changed):
            return values
        if (key := flat.tobytes()) not in self._found:
            self._found[key] = self._identify(np.asarray(self.draws.read(ALL, flat), float))
        for (_, inverse), (columns, slopes) in zip(_LINKS, self._found[key], strict=True):
            if len(columns):
                values[:, columns] = inverse(_carried(slopes, *map(self._terms, (self.fit, moved))))
        return values

    def _terms(self, fit: Fit) -> Floats:
        terms = np.hstack([np.ones((fit.n_rows, 1)), *map(fit.columns, self._variables)])
        return np.nan_to_num(terms, posinf=0, neginf=0)

    def _identify(self, values: Floats) -> list[tuple[Ints, Floats]]:
        """For each link, the columns that it fits exactly, and their coefficients."""
        terms, unexplained, found = self._terms(self.fit), varies(values), []
        scale = np.maximum(np.abs(terms).max(axis=0), np.finfo(float).tiny)
        solve = np.linalg.pinv(terms / scale, rcond=1e-12) / scale[:, None]
        for link, _ in _LINKS:
            with np.errstate(all="ignore"):
                linked = link(values)
            columns = np.flatnonzero(unexplained & varies(linked))
            linked = linked[:, columns]
            slopes = solve @ linked
            exact = np.abs(terms @ slopes - linked).max(axis=0) <= EXACT * linked.std(axis=0)
            unexplained[columns[exact]] = False
            found.append((columns[exact], slopes[:, exact]))
        return found


def _carried(slopes: Floats, before: Floats, after: Floats) -> Floats:
    """The relations at new (draw, term) values; NaN for one that may have met a kink.

    An absolute value or a floor at zero looks linear for as long as no draw changes sign.
    """
    drawn, values = before @ slopes, after @ slopes
    used = np.abs(slopes) * before.std(axis=0)[:, None] > EXACT**0.5 * drawn.std(axis=0)
    kinked = _changes_sign(drawn, values) | (_changes_sign(before, after) @ used)
    return np.where(kinked, np.nan, values)


def _changes_sign(before: Floats, after: Floats) -> Bools:
    """For each column, whether a share that counts is on a side of zero that had no draw."""
    unseen = [
        np.mean(side * after > 0, axis=0) * (side * before <= 0).all(axis=0) for side in (-1, 1)
    ]
    return np.asarray(np.max(unseen, axis=0) > MOST_UNSEEN)
