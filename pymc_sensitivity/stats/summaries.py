"""The mean, the sd and some quantiles of draws, each with its error, where they exist."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.chunks import WORKSPACE, by_columns, chunks
from pymc_sensitivity.stats.importance import pareto_smoothed
from pymc_sensitivity.stats.monte_carlo import Batches, Estimate, batch_means_error
from pymc_sensitivity.stats.thresholds import FINITE_VARIANCE_K, HIGHEST_PARETO_K
from pymc_sensitivity.stats.usable import varies

# A tail is fitted only where one draw holds this share of the sum of squares.
_SUSPECT_SHARE = 0.04
# Hill's fit overstates a log-normal's tail, and its mean is infinite at one.
_HEAVIEST_TAIL = 0.8


@dataclass(frozen=True)
class Summary:
    """The mean, the sd and then each quantile, as (quantity, statistic)."""

    value: Floats
    #: (batch, quantity, statistic): to first order, how far each batch alone would be from that.
    deviations: Floats
    #: What a tail beyond the last draw may add, which no batch shows.
    unseen: Floats

    @property
    def mcse(self) -> Floats:
        return np.hypot(batch_means_error(self.deviations), self.unseen)

    def take(self, kept: Bools | Ints | slice) -> "Summary":
        return Summary(self.value[kept], self.deviations[:, kept], self.unseen[kept])

    def shift_from(self, other: "Summary") -> Estimate:
        """For two weightings of the same draws, whose shared noise cancels."""
        error = batch_means_error(self.deviations - other.deviations)
        return Estimate(self.value - other.value, np.hypot(error, self.unseen - other.unseen))


class SortedDraws:
    """(draw, quantity) values, for any number of weightings. Their order is kept if it is small."""

    def __init__(self, values: Floats, batches: Batches) -> None:
        self.values, self.batches = values, batches
        self._orders: dict[int, Ints] = {}

    def summary(self, levels: Sequence[float], weights: Floats | None = None) -> Summary:
        """Under weights that average one."""
        n, count = self.values.shape
        weights = np.ones(n) if weights is None else weights
        with np.errstate(all="ignore"):
            parts = [self._summary(run, levels, weights) for run in chunks(count, 4 * n)]
        values, deviations, unseen = zip(*parts, strict=True)
        return Summary(np.vstack(values), np.concatenate(deviations, axis=1), np.vstack(unseen))

    def _order(self, run: slice) -> Ints:
        order = self._orders.get(run.start)
        if order is None:
            order = np.argsort(np.ascontiguousarray(self.values[:, run].T), axis=1)
            if run.stop * len(self.values) <= 2 * WORKSPACE:
                self._orders[run.start] = order
        return order

    def _summary(
        self, run: slice, levels: Sequence[float], weights: Floats
    ) -> tuple[Floats, Floats, Floats]:
        values, order, n = self.values[:, run], self._order(run), len(weights)
        if not (kept := weights > 0).all():  # Draws without weight are passed over.
            order = order[kept[order]].reshape(len(order), -1)
        ordered, sorted_weights = np.take_along_axis(values.T, order, axis=1), weights[order]
        below = (sorted_weights.cumsum(axis=1) - sorted_weights / 2) / n

        def by_batch(terms: Floats) -> Floats:
            sums = self.batches.product_sums(weights[None], terms)[:, 0]
            return np.asarray(sums / self.batches.sizes[:, None])

        def quantiles(probabilities: Floats) -> Floats:
            """From (quantity, k) to the same."""
            return np.array(list(map(np.interp, probabilities, below, ordered)))

        mean = weights @ values / n
        squares = (values - mean) ** 2
        sd = np.sqrt(weights @ squares / n)
        found = quantiles(np.tile(levels, (len(mean), 1)))
        deviations = [
            by_batch(values - mean),
            by_batch(squares - sd**2) / np.where(sd > 0, 2 * sd, 1),
        ]
        for level, quantile in zip(levels, found.T, strict=True):
            # The error of the probability below it, read off the draws' own quantile function.
            shortfall = by_batch(level - (values <= quantile))
            reach = 2 * np.maximum(batch_means_error(shortfall), np.sqrt(level * (1 - level) / n))
            low, high = quantiles(level + np.outer(reach, [-1, 1])).T
            deviations.append(shortfall * (high - low) / (2 * reach))
        unseen = np.zeros((len(mean), len(deviations)))
        unseen[:, 1] = _unseen_mean(squares.T * weights) / np.where(sd > 0, 2 * sd, 1)
        return np.column_stack([mean, sd, found]), np.stack(deviations, axis=-1), unseen


def _unseen_mean(terms: Floats) -> Floats:
    """For (quantity, draw) positive terms: the part of their mean beyond the usual largest.

    It is by Hill's fit to their tail, and counts as far as that leaves them without a variance.
    Most samples of such terms fall short of the mean, with a spread that is too small to say so.
    """
    n = terms.shape[1]
    count = min(int(np.sqrt(n)), n - 1)
    top = np.partition(terms, -count - 1, axis=1)[:, -count - 1 :]
    k = np.minimum(np.log(top[:, 1:] / top[:, :1]).mean(axis=1), _HEAVIEST_TAIL)
    beyond = top[:, 0] * count**k / (n * (1 - k))
    return np.nan_to_num(beyond * np.maximum(k / FINITE_VARIANCE_K - 1, 0))


def has_moments(values: Floats, weights: Floats | float = 1.0) -> Bools:
    """(quantity, 2): whether the tails of (draw, quantity) allow a mean, and an sd."""
    return by_columns(partial(_has_moments, weights=weights), values)


def _has_moments(values: Floats, weights: Floats | float) -> Bools:
    pareto_k = np.zeros(values.shape[1])
    with np.errstate(all="ignore"):
        sizes = np.abs(values - values.mean(axis=0)).T * weights
        suspect = sizes.max(axis=1) ** 2 > _SUSPECT_SHARE * (sizes**2).sum(axis=1)
    for at in np.flatnonzero(suspect & varies(values)):
        _, pareto_k[at] = pareto_smoothed(
            np.abs(values[:, at] - np.median(values[:, at])) * weights, 1
        )
    # A fitted k has this standard error, with the 3 √n draws of a tail.
    error = (1 + FINITE_VARIANCE_K) / np.sqrt(3 * np.sqrt(len(values)))
    limits = [HIGHEST_PARETO_K, min(FINITE_VARIANCE_K + error, HIGHEST_PARETO_K)]
    return np.asarray(~(pareto_k[:, None] > limits))
