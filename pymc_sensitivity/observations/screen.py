"""What leaving out each unit does, by plain importance weights, in one pass over the draws.

Every statistic is taken as the mean of one function of the draws, so that only sums are kept.
"""

from dataclasses import dataclass

import numpy as np

from pymc_sensitivity.alternatives.shifts import Shifts
from pymc_sensitivity.observations.units import Reader, Units
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.chunks import CACHE, by_columns, chunks
from pymc_sensitivity.stats.importance import are_even
from pymc_sensitivity.stats.thresholds import PRECISE_SDS, SCREENED_EFFICIENCY

#: Past this many terms times draws, the pass thins the draws, but never to fewer than this.
MOST_TERMS_READ, FEWEST_SCREENED_DRAWS = 10**8, 1000
# A quantile is stood for by the average of those within this probability of it, at the most.
_WIDEST_WINDOW = 0.1


@dataclass(frozen=True)
class Screen:
    """Arrays are (unit, quantity, statistic). The errors allow for the bias."""

    shift: Floats
    mcse: Floats
    #: (unit,) whether its figures can stand as they are.
    stands: Bools
    #: (unit,) whether its likelihood is zero anywhere around the draws.
    bounding: Bools


def screen(units: Units, shifts: Shifts) -> Screen:
    fit, batches = shifts.fit, shifts.batches
    count = max(MOST_TERMS_READ // int(units.sizes.sum()), FEWEST_SCREENED_DRAWS)
    runs = batches.thinned(min(-(-count // len(batches)), int(batches.sizes.max())))
    read, n = units.reader(np.arange(len(units))), sum(map(len, runs))
    with np.errstate(all="ignore"):
        features = _Features(shifts)
        sums = _Sums(len(units), shifts.nominal.size)
        centre = read(fit, np.array([rows[0] for rows in runs[::4]])).mean(axis=0)
        for rows in runs:
            for part in (rows[run] for run in chunks(len(rows), len(units) + shifts.nominal.size)):
                weights = read(fit, part)
                np.exp(np.subtract(centre, weights, out=weights), out=weights)
                sums.add(weights, features.at(part))
            sums.end_batch(len(rows))
        shift, mcse = (own.reshape(len(units), *shifts.nominal.shape) for own in sums.shifts(n))
        efficiency, largest = sums.total**2 / (n * sums.squares), n * sums.largest / sums.total
        for run in chunks(len(units), shifts.nominal.size, CACHE):
            features.correct(shift[run], mcse[run], (largest[run] - 1) / n)
        rough = (mcse > PRECISE_SDS * features.scale[:, None]).any(axis=2) & ~shifts.events
        bounding = _bounding(units, read)
    even = are_even(largest, efficiency, n) & (efficiency >= SCREENED_EFFICIENCY)
    return Screen(shift, mcse, even & ~rough.any(axis=1) & ~bounding, bounding)


def _bounding(units: Units, read: Reader) -> Bools:
    probes, found = units.nominal.probes, np.zeros(len(units), bool)
    rows: Ints = np.arange(probes.n_rows)
    for run in chunks(len(rows), len(units)):
        found |= read(probes, rows[run]).min(axis=0) == -np.inf
    return found


class _Features:
    """For each statistic, the function whose mean moves as it does, to first order."""

    def __init__(self, shifts: Shifts) -> None:
        values, levels = shifts.quantities.values, np.array(shifts.levels)
        self.events, self.exists = shifts.events, ~np.isnan(shifts.nominal)
        self.discrete = np.array(shifts.quantities.kinds) == "discrete"
        self.tails = np.minimum(levels, 1 - levels)
        reach = np.minimum(self.tails / 2, _WIDEST_WINDOW)
        ends = np.append(levels - reach, levels + reach)
        quantiles = by_columns(lambda some: np.quantile(some, ends, axis=0).T, values)
        self.low, self.high = np.split(quantiles, 2, axis=1)
        self.width, self.window = self.high - self.low, 2 * reach
        self.sd = by_columns(lambda some: some.std(axis=0), values)
        self.in_window = self.window * len(values)
        spread = (shifts.nominal[:, -1] - shifts.nominal[:, 2]) / 4
        self.scale = np.where(self.exists[:, 1], self.sd, spread)
        self._values, self._mean = values, values.mean(axis=0)

    def at(self, rows: Ints) -> Floats:
        """(row, quantity × statistic)"""
        values = self._values[rows][..., None]
        centred = values - self._mean[:, None]
        clipped = (np.clip(values, self.low, self.high) - self.low) / self.window
        return np.concatenate([centred, centred**2, clipped], axis=2).reshape(len(rows), -1)

    def correct(self, shift: Floats, mcse: Floats, one_draw: Floats) -> None:
        """Turn the shifts of the features' means into those of the statistics, in place."""
        sd = np.where(self.sd > 0, self.sd, 1)
        shift[..., 1] = np.sqrt(sd**2 + shift[..., 1] - shift[..., 0] ** 2) - sd
        mcse[..., 1] /= 2 * sd
        # An event may hold in one more draw, or in one fewer.
        mcse[..., 0] = np.hypot(mcse[..., 0], np.outer(one_draw, self.events))
        # A quantile's shift is divided by a density, which is estimated, and changes on the way.
        moved, tail_scale = np.abs(shift[..., 2:]), self.tails * self.width / self.window
        bias = moved**2 / np.where(tail_scale > 0, 2 * tail_scale, 1)
        error = np.hypot(mcse[..., 2:], moved / np.sqrt(self.in_window)) + bias
        # That of a count jumps, by a whole step or not at all.
        mcse[..., 2:] = np.maximum(error, self.discrete[:, None] * self.width / 2)
        shift[:, ~self.exists] = mcse[:, ~self.exists] = np.nan


class _Sums:
    """Of each unit's weights times the features, and of the shifts that single batches give."""

    def __init__(self, units: int, features: int) -> None:
        self.total, self.squares, self.largest, self._batch_total = np.zeros((4, units))
        self._products, self._batch, self._shifts, self._shift_squares = (
            np.zeros((units, features)) for _ in range(4)
        )
        self._unweighted, self._batch_unweighted = np.zeros((2, features))
        self._runs, self._batches = chunks(units, features, CACHE), 0

    def add(self, weights: Floats, features: Floats) -> None:
        self._batch_total += weights.sum(axis=0)
        self._batch_unweighted += features.sum(axis=0)
        self.squares += np.einsum("du,du->u", weights, weights)
        np.maximum(self.largest, weights.max(axis=0), out=self.largest)
        for run in self._runs:
            self._batch[run] += weights[:, run].T @ features

    def end_batch(self, n_draws: int) -> None:
        unweighted = self._batch_unweighted / n_draws
        for run in self._runs:
            self._products[run] += self._batch[run]
            shift = self._batch[run] / self._batch_total[run, None] - unweighted
            self._shifts[run] += shift
            self._shift_squares[run] += shift**2
            self._batch[run] = 0
        self.total += self._batch_total
        self._unweighted += self._batch_unweighted
        self._batch_total[:], self._batch_unweighted[:] = 0, 0
        self._batches += 1

    def shifts(self, n_draws: int) -> tuple[Floats, Floats]:
        """The shifts and their errors, which take the place of the sums."""
        shift, error, count = self._products, self._shift_squares, self._batches
        for run in self._runs:
            shift[run] = shift[run] / self.total[run, None] - self._unweighted / n_draws
            spread = np.maximum(error[run] - self._shifts[run] ** 2 / count, 0)
            error[run] = np.sqrt(spread / (count * (count - 1)))
        return shift, error
