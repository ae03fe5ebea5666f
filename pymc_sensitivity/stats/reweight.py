"""How posterior summaries move when the draws are reweighted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.chunks import WORKSPACE, by_columns, chunks
from pymc_sensitivity.stats.marginals.base import normal_logpdf
from pymc_sensitivity.stats.monte_carlo import Batches
from pymc_sensitivity.stats.probabilities import probability_shifts
from pymc_sensitivity.stats.summaries import has_moments
from pymc_sensitivity.stats.usable import varies

INTERVAL = (0.025, 0.975)
#: Where any quantity is an event, two figures follow the statistics: its new probability, and the
#: shift of that on the probit scale.
PROBABILITY, PROBIT = -2, -1
# The weighted CDF is found at these nominal probabilities, by one matrix product for all weights.
_LOWER_RUNGS = np.array([0.001, 0.004, 0.011, 0.025, 0.055, 0.12, 0.25, 0.5])
_WEIGHTS_AT_ONCE = 256


class _Ranked(NamedTuple):
    """Some quantities' draws, shaped (quantity, draw)."""

    #: In posterior sds from the mean: as drawn, and sorted.
    standard: Floats
    ordered: Floats
    #: The first rung that each draw lies below.
    first_rung: Ints


@dataclass(frozen=True)
class Targets:
    """Draws of the quantities, prepared once for any number of reweightings.

    The statistics are the mean, the sd and then each quantile.
    """

    batches: Batches
    #: (draw, quantity), and which quantities are the indicators of events.
    values: Floats
    events: Ints
    mean: Floats
    sd: Floats
    #: (quantity, level)
    quantiles: Floats
    #: False for a constant or non-finite quantity, whose shifts are NaN.
    usable: Bools
    #: (quantity, statistic). False for the sd of an indicator, which only repeats its mean, and
    #: for a quantile on an atom, which jumps under the smallest change.
    smooth: Bools
    #: How many draws lie below each rung, and which rung each quantile is.
    rungs: Ints
    level_rungs: Ints
    _ranked: dict[tuple[int, int], _Ranked] = field(default_factory=dict, repr=False)

    @classmethod
    def of(
        cls,
        values: Floats,
        batches: Batches,
        levels: Sequence[float] = INTERVAL,
        events: Ints | Sequence[int] = (),
    ) -> Self:
        """Prepare (draw, quantity) values, to track the quantiles at `levels`."""
        n = len(values)
        at = np.asarray(levels)

        def counts(probabilities: Floats) -> Ints:
            return np.clip(np.rint(probabilities * n), 1, n - 1).astype(int)

        def described(some: Floats) -> Floats:
            columns = np.array(some.T, dtype=float, order="C")
            mean, sd, usable = columns.mean(axis=1), columns.std(axis=1), varies(columns.T)
            columns.sort(axis=1)
            reach = 0.5 * np.minimum(at, 1 - at)
            below, middle, above = (columns[:, counts(at + side * reach)] for side in (-1, 0, 1))
            inner = (columns > columns[:, :1]) & (columns < columns[:, -1:])
            smooth = [usable, inner.any(axis=1), (below < middle) & (middle < above)]
            return np.column_stack([mean, sd, np.quantile(columns, levels, axis=1).T, *smooth])

        with np.errstate(all="ignore"):
            figures, smooth = np.hsplit(by_columns(described, values), 2)
        rungs = np.unique(counts(np.concatenate([_LOWER_RUNGS, 1 - _LOWER_RUNGS, at])))
        return cls(
            batches=batches,
            values=values,
            events=np.asarray(events, int),
            mean=figures[:, 0],
            sd=figures[:, 1],
            quantiles=figures[:, 2:],
            usable=smooth[:, 0] > 0,
            smooth=smooth > 0,
            rungs=rungs,
            level_rungs=np.searchsorted(rungs, counts(at)),
        )

    def ranked(self, run: slice) -> _Ranked:
        """Kept for the next reweighting, if the draws are few."""
        if (key := (run.start, run.stop)) in self._ranked:
            return self._ranked[key]
        with np.errstate(all="ignore"):
            standard = ((self.values[:, run] - self.mean[run]) / self.sd[run]).T.copy()
        order = np.argsort(standard, axis=1)
        standard = np.where(self.usable[run, None], standard, 0).astype(np.float32)
        first_rung = np.empty(order.shape, np.uint16)
        passed = np.searchsorted(self.rungs, np.arange(len(self.values)), "right")
        np.put_along_axis(first_rung, order, passed, axis=1)
        ranked = _Ranked(standard, np.take_along_axis(standard, order, axis=1), first_rung)
        if self.values.size <= WORKSPACE:
            self._ranked[key] = ranked
        return ranked

    @cached_property
    def ladder(self) -> "_Ladder":
        """That of all the quantities, which is kept where it fits the workspace."""
        return _Ladder(self, slice(0, len(self.mean)), None)

    @property
    def is_event(self) -> Bools:
        return np.isin(np.arange(len(self.mean)), self.events)

    @cached_property
    def moments(self) -> Bools:
        """(quantity, 2): whether there is a mean, and an sd."""
        return has_moments(self.values) | self.is_event[:, None]

    @cached_property
    def tracked(self) -> Bools:
        """(quantity, figure): which of the figures of `shifts_under` mean something."""
        tracked = self.smooth & self.usable[:, None]
        tracked[:, :2] &= self.moments
        tracked[self.events, 0] = True
        return np.column_stack([tracked, *[self.is_event] * 2]) if self.events.size else tracked

    @property
    def unit(self) -> Floats:
        """The sd; or where there is none, that of a normal posterior with the same interval."""
        width = (self.upper - self.lower) / (2 * ndtri(INTERVAL[1]))
        return np.where(self.moments[:, 1] | ~(width > 0), self.sd, width)

    @property
    def lower(self) -> Floats:
        return self.quantiles[:, 0]

    @property
    def upper(self) -> Floats:
        return self.quantiles[:, -1]


def shifts_under(
    weights: Floats, targets: Targets, base: Floats | None = None
) -> tuple[Floats, Floats]:
    """Shifts and their errors, (set, quantity, figure), under weights that average one.

    They are from the draws as they are, or as the weights `base` make them.
    """
    n, n_quantities = targets.values.shape
    shift = np.empty((len(weights), *targets.smooth.shape))
    mcse = np.empty_like(shift)
    # Only the departure from equal weights is summed, so small shifts survive single precision.
    excess = np.nan_to_num(weights - 1).astype(np.float32)
    height = max(n, len(targets.batches) * min(len(weights), _WEIGHTS_AT_ONCE))
    runs = chunks(n_quantities, height * (len(targets.rungs) + 2))
    for columns in runs:
        ladder = (
            targets.ladder if base is None and len(runs) == 1 else _Ladder(targets, columns, base)
        )
        for start in range(0, len(weights), _WEIGHTS_AT_ONCE):
            rows = slice(start, start + _WEIGHTS_AT_ONCE)
            shift[rows, columns], mcse[rows, columns] = ladder.shifts(excess[rows])
    unit = np.where(targets.usable, targets.sd, np.nan)[:, None]
    unit = np.where(np.isnan(weights[:, :1, None]), np.nan, unit)
    shift, mcse = shift * unit, mcse * unit
    if not (events := targets.events).size:
        return shift, mcse
    base = np.ones(n) if base is None else base
    shift, mcse = (
        np.pad(own, [(0, 0), (0, 0), (0, 2)], constant_values=np.nan) for own in (shift, mcse)
    )
    for some in (events[run] for run in chunks(len(events), height)):
        cells = np.ix_(range(len(weights)), some.tolist(), [0, PROBABILITY, PROBIT])
        indicators = targets.values[:, some]
        shift[cells], mcse[cells] = probability_shifts(weights, base, indicators, targets.batches)
    return shift, mcse


class _Expansion(NamedTuple):
    """(set, quantity) shifts of one statistic, and each batch's term in their linear expansion."""

    shift: Floats
    terms: Floats
    #: How many draws a quantile passes on its way.
    passed: Floats | float = np.inf

    def beside(self, base: "_Expansion") -> "_Expansion":
        passed = self.passed - base.passed if np.ndim(self.passed) else np.inf
        return _Expansion(self.shift - base.shift, self.terms - base.terms, passed)

    @property
    def gap_variance(self) -> Floats:
        """The gaps between the few draws that a quantile passes are random too."""
        return np.asarray(self.shift * self.shift / np.maximum(np.abs(self.passed), 1))


class _Ladder:
    """Shifts of some of the quantities, in posterior sds.

    Each error is the spread over batches of the shift's linear expansion, in which the noise
    that the nominal and the reweighted estimate share cancels.
    """

    def __init__(self, targets: Targets, columns: slice, base: Floats | None) -> None:
        self.batches = targets.batches
        self.level_rungs = targets.level_rungs
        values, ordered, first_rung = targets.ranked(columns)
        (self.width, self.n), self.ordered = values.shape, ordered.T
        # Draws last, since NumPy is slow over a short last axis.
        design = np.empty((len(targets.rungs) + 2, self.width, self.n), np.float32)
        design[0], design[1] = values, values * values
        design[2:] = first_rung <= np.arange(len(targets.rungs), dtype=np.uint16)[:, None, None]
        self.design = design.reshape(-1, self.n).T
        self.nominal = self._sums(np.ones((1, self.n), np.float32))
        self.sizes = self.batches.sizes.astype(np.float32)[:, None, None]
        self.rungs = targets.rungs
        self.scores = ndtri(targets.rungs / self.n)
        self.slopes = np.gradient(self.ordered[targets.rungs], self.scores, axis=0)
        self.base = None if base is None else self._expanded((base[None] - 1).astype(np.float32))

    def _sums(self, weights: Floats) -> Floats:
        sums = self.batches.product_sums(weights, self.design)
        return sums.reshape(*sums.shape[:2], -1, self.width)

    def _error(self, terms: Floats) -> Floats:
        count = len(terms)
        squares = np.einsum("beq,beq->eq", terms, terms)
        return np.asarray(np.sqrt(squares * (count / (count - 1))) / self.n)

    def shifts(self, excess: Floats) -> tuple[Floats, Floats]:
        found = self._expanded(excess)
        if self.base is not None:
            found = [own.beside(base) for own, base in zip(found, self.base, strict=True)]
        errors = [np.sqrt(self._error(own.terms) ** 2 + own.gap_variance) for own in found]
        return np.stack([own.shift for own in found], axis=-1), np.stack(errors, axis=-1)

    def _expanded(self, excess: Floats) -> list[_Expansion]:
        sums = self._sums(excess)
        totals = sums.sum(axis=0) / self.n
        added = np.add.reduceat(excess, self.batches.edges[:-1], axis=1, dtype=float)
        mass = self.sizes + added.T.astype(np.float32)[..., None]
        first, second = self.nominal[:, :, 0], self.nominal[:, :, 1]

        mean = totals[:, 0]
        growth = np.maximum(totals[:, 1] - mean * mean, np.float32(-1 + 1e-6))
        sd = np.sqrt(1 + growth)
        squares = second + sums[:, :, 1] - 2 * mean * (first + sums[:, :, 0])
        squares += (mean * mean - sd * sd) * mass
        found = [
            _Expansion(mean, sums[:, :, 0] - mean * mass),
            _Expansion(growth / (1 + sd), (squares / sd - (second - self.sizes)) / 2),
        ]
        cdf = totals[:, 2:] + (self.rungs / self.n)[:, None]
        return found + [self._quantile(rung, cdf, sums, mass) for rung in self.level_rungs]

    def _quantile(self, rung: int, cdf: Floats, sums: Floats, mass: Floats) -> _Expansion:
        """Find the nominal rank at which the weighted CDF reaches the level, and read it off."""
        level, goal = float(self.rungs[rung] / self.n), self.scores[rung]
        sets, columns = np.ogrid[: len(cdf), : self.width]
        low = np.clip((cdf <= level).sum(axis=1) - 1, 0, len(self.rungs) - 2)
        cdf_low, cdf_high = (np.clip(cdf[sets, low + i, columns], 1e-7, 1 - 1e-7) for i in (0, 1))
        # Between rungs one normal score is close to linear in the other.
        start = ndtri(cdf_low)
        rise = np.maximum(ndtri(cdf_high) - start, 1e-3)
        run = self.scores[low + 1] - self.scores[low]
        part = (goal - start) / rise
        rank = np.clip(ndtr(self.scores[low] + part * run) * self.n, 0.5, self.n - 0.5)
        shift = self._value_at(rank) - self._value_at(np.full((1, 1), level * self.n))

        part = np.clip(part, 0, 1).astype(np.float32)
        slope = (1 - part) * self.slopes[low, columns] + part * self.slopes[low + 1, columns]
        flat, nominal = sums.reshape(len(sums), -1), self.nominal.reshape(len(sums), -1)
        terms = np.zeros((len(sums), *low.shape), np.float32)
        for step, share, reached in ((2, 1 - part, cdf_low), (3, part, cdf_high)):
            cell = (low + step) * self.width + columns
            below = flat.take(cell + sets * nominal.shape[1], axis=1) + nominal.take(cell, axis=1)
            gain = share * slope * run / rise / np.exp(normal_logpdf(ndtri(reached)))
            terms += gain.astype(np.float32) * (below - reached.astype(np.float32) * mass)
        gain = (self.slopes[rung] / np.exp(normal_logpdf(goal))).astype(np.float32)
        terms -= gain * (self.nominal[:, :, rung + 2] - level * self.sizes)
        return _Expansion(shift, terms, rank - level * self.n)

    def _value_at(self, rank: Floats) -> Floats:
        below = np.minimum((rank - 0.5).astype(int), self.n - 2)
        low, high = (self.ordered[below + i, np.arange(self.width)] for i in (0, 1))
        return np.asarray(low + (rank - 0.5 - below) * (high - low))
