"""The priors in a class that raise a posterior mean most, or first carry it to a level.

Every solver works on all the variants of a `BinnedPosterior` at once, and says whether its answer
rests on cells that are not trusted.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_sensitivity.bounds.binned_posterior import BinnedPosterior
from pymc_sensitivity.bounds.half_samples import estimate
from pymc_sensitivity.bounds.partition import Partition
from pymc_sensitivity.bounds.tail_checks import (
    SIGNIFICANT_ERRORS,
    mixture_is_open,
    rests_on_untrusted,
    reweighting_is_open,
    unseen_rise,
)
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.monte_carlo import Estimate
from pymc_sensitivity.stats.thresholds import LEAST_BAYES_FACTOR

_SHIFT_RANGE = np.log([1e-9, 1e6])
_BISECTIONS = 21
#: Bisection ends just short of the least Bayes factor; within this multiple, it stopped there.
_AT_LEAST_FACTOR = 1.05


@dataclass(frozen=True)
class Extreme:
    """A changed prior. The first four fields have a value for each variant."""

    #: The shift that was sought, or the size of the change that was.
    figure: Floats
    nominal: Floats
    log_bayes_factor: Floats
    #: The cell that the figure is most sensitive to: where the contaminant lies, or ends.
    cell: Ints
    #: On each cell, the changed prior's probability.
    mass: Floats
    #: Whether a more extreme prior may lie beyond the trusted cells.
    is_open: bool
    #: Whether the search stopped at `LEAST_BAYES_FACTOR`.
    is_cut_short: bool = False
    #: A further error of a shift, from a tail that is too slight to count as open.
    unseen: float = 0.0


def equivalent_shift(distance: Floats | float) -> Floats:
    """How many of its sds a normal prior moves to go this root chi-square distance."""
    return np.asarray(np.sqrt(np.log1p(np.square(distance))))


def distance_of_shift(shift: Floats | float) -> Floats:
    return np.asarray(np.sqrt(np.expm1(np.square(shift))))


def nearest_ratio(binned: BinnedPosterior, level: Floats) -> Floats:
    """(variant, cell) density ratios of the nearest priors whose mean reaches each variant's level.

    The mean reaches it when Σ w · mass · gain ≥ 0, which is linear in w. So the nearest w in
    chi-square is proportional to (gain − k)₊, and k follows from sorting. NaN if there is none.
    """
    mass = binned.partition.mass
    gain = (binned.moment - level[:, None] * binned.posterior) / mass
    order = np.argsort(-gain, axis=1)
    ordered = np.take_along_axis(gain, order, axis=1)
    weighted = ordered * mass[order]
    first, second = np.cumsum(weighted, axis=1), np.cumsum(weighted * ordered, axis=1)
    kept = (ordered[:, 1:] * first[:, :-1] <= second[:, :-1]) | (ordered[:, 1:] >= 0)
    last = np.logical_and.accumulate(kept, axis=1).sum(axis=1)[:, None]
    slope = -np.take_along_axis(first, last, axis=1) / np.take_along_axis(second, last, axis=1)
    ratio = np.maximum(1 + np.maximum(slope, 0) * gain, 0)
    return np.where(ordered[:, :1] > 0, ratio / (ratio @ mass)[:, None], np.nan)


def _distance(binned: BinnedPosterior, ratio: Floats) -> Floats:
    distance = np.linalg.norm((ratio - 1) * np.sqrt(binned.partition.mass), axis=1)
    return np.where(np.isnan(distance), np.inf, distance)


def _reweighted(
    binned: BinnedPosterior, figure: Floats, ratio: Floats, cut: bool = False
) -> Extreme:
    steepest = np.abs(np.diff(ratio, axis=1)) * (binned.trusted[1:] & binned.trusted[:-1])
    return Extreme(
        figure,
        binned.nominal,
        np.log((ratio * binned.posterior).sum(axis=1)),
        np.nan_to_num(steepest * np.sqrt(binned.partition.mass[1:])).argmax(axis=1),
        ratio[0] * binned.partition.mass,
        reweighting_is_open(binned, ratio[0]),
        cut,
    )


def largest_within(binned: BinnedPosterior, distance: float) -> Extreme:
    """The largest shift within a root chi-square distance."""
    low, high = (np.full(len(binned.moment), end) for end in _SHIFT_RANGE)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        ratio = nearest_ratio(binned, binned.nominal + np.exp(middle))
        allowed = _distance(binned, ratio) <= distance
        allowed &= (ratio * binned.posterior).sum(axis=1) >= LEAST_BAYES_FACTOR
        low, high = np.where(allowed, middle, low), np.where(allowed, high, middle)
    ratio = np.nan_to_num(nearest_ratio(binned, binned.nominal + np.exp(low)), nan=1)
    ratio[low == _SHIFT_RANGE[0]] = 1
    cut = bool(ratio[0] @ binned.posterior[0] < _AT_LEAST_FACTOR * LEAST_BAYES_FACTOR)
    return _reweighted(binned, np.exp(low), ratio, cut)


def nearest_reaching(binned: BinnedPosterior, level: float) -> Extreme:
    """The nearest prior whose mean reaches a level. Its figure is the equivalent shift."""
    ratio = nearest_ratio(binned, np.full(len(binned.moment), level))
    # A stray draw in an untrusted cell is no evidence that the level can be reached.
    ratio[~(binned.conditional[:, binned.trusted] > level).any(axis=1)] = np.nan
    return _reweighted(binned, equivalent_shift(_distance(binned, ratio)), ratio)


def derivative_norm(binned: BinnedPosterior) -> Estimate:
    """The first-order worst shift at distance 1. NaN if it rests on untrusted cells."""
    covariance = binned.moment - binned.nominal[:, None] * binned.posterior
    squares = (covariance / np.sqrt(binned.partition.mass)) ** 2
    total = estimate(squares.sum(axis=1))
    square, error = max(total.value, 0), total.mcse
    if square > SIGNIFICANT_ERRORS * error and rests_on_untrusted(binned, squares[0]):
        return Estimate(np.nan, np.nan)
    # The root's slope is unbounded at zero, so the error is read from an interval.
    low, high = np.sqrt([max(square - error, 0), square + error])
    return Estimate(np.sqrt(square), (high - low) / 2)


@dataclass(frozen=True)
class Contaminants:
    """The extreme points of a class of contaminants, one for each cell."""

    binned: BinnedPosterior
    #: (contaminant, cell) probabilities; None for point masses.
    masses: Floats | None
    #: Where each lies, or ends.
    z: Floats
    #: NaN for point masses.
    mode: float
    #: (variant, contaminant): its Bayes factor, and that times the posterior mean under it.
    evidence: Floats
    moment: Floats

    @classmethod
    def of(cls, binned: BinnedPosterior, unimodal: bool) -> Self:
        """Point masses, or uniforms from the mode, whose mixtures are the unimodal priors."""
        partition = binned.partition
        moment = binned.moment / partition.mass
        if not unimodal:
            return cls(binned, None, partition.z, np.nan, binned.ratio, moment)
        mode = prior_mode(partition.marginal)
        masses, z = _uniforms(partition, mode)
        return cls(binned, masses, z, mode, binned.ratio @ masses.T, moment @ masses.T)

    @property
    def means(self) -> Floats:
        """(variant, contaminant): the posterior mean if each were the whole prior."""
        return np.asarray(self.moment / np.maximum(self.evidence, np.finfo(float).tiny))

    def shifts(self, epsilon: float) -> Floats:
        """(variant, contaminant): the exact effect of giving each this share of the prior."""
        influence = self.moment - self.binned.nominal[:, None] * self.evidence
        return epsilon * influence / (1 - epsilon + epsilon * self.evidence)

    def largest(self, epsilon: float) -> Extreme:
        """The largest shift under ε-contamination."""
        shifts = self.shifts(epsilon)
        cell = np.where(self.binned.trusted, shifts, -np.inf).argmax(axis=1)
        # The prior itself is in the class, and moves nothing.
        best = np.maximum(shifts[np.arange(len(cell)), cell], 0)
        found = self._mixed(best, np.full(len(cell), epsilon), cell)
        unseen = 0.0 if found.is_open else unseen_rise(self.binned, shifts, int(cell[0]))
        return replace(found, unseen=unseen)

    def least_reaching(self, level: float) -> Extreme:
        """The least ε at which the mean reaches a level; infinite if there is none."""
        gain = self.moment - level * self.evidence
        cell = np.where(self.binned.trusted, gain, -np.inf).argmax(axis=1)
        best = gain[np.arange(len(cell)), cell]
        gap = np.maximum(level - self.binned.nominal, 0)
        epsilon = np.where(best > 0, gap / (gap + best), np.inf)
        return self._mixed(epsilon, np.minimum(epsilon, 1 - 1e-12), cell)

    def place(self, extreme: Extreme) -> Estimate:
        """Where an extreme's contaminant lies, or ends."""
        cell, partition = int(extreme.cell[0]), self.binned.partition
        spacing = np.diff(partition.z_edges)[cell] / 2 if partition.divisible[cell] else 0.0
        error = estimate(self.z[extreme.cell], optimised=False).mcse
        return Estimate(self.z[cell], np.hypot(error, spacing))

    def _mixed(self, figure: Floats, epsilon: Floats, cell: Ints) -> Extreme:
        evidence = self.evidence[np.arange(len(cell)), cell]
        share, binned = float(epsilon[0]), self.binned
        shifts, odds = self.shifts(share), share * self.evidence[0] / (1 - share)
        point = np.arange(len(self.z)) == cell[0]
        mass = point if self.masses is None else self.masses[cell[0]]
        return Extreme(
            figure,
            binned.nominal,
            np.log(1 - epsilon + epsilon * evidence),
            cell,
            (1 - share) * binned.partition.mass + share * mass,
            np.isinf(figure[0]) or mixture_is_open(binned, shifts, int(cell[0]), odds),
        )


def _uniforms(partition: Partition, mode: float) -> tuple[Floats, Floats]:
    low, high = partition.z_edges[:-1], partition.z_edges[1:]
    half = 0.5 if partition.marginal.discrete else 0.0
    start, stop = np.minimum(low, mode - half), np.maximum(high, mode + half)
    lengths = np.maximum(np.minimum(high, stop[:, None]) - np.maximum(low, start[:, None]), 0)
    lengths *= np.diff(partition.edges) > 0  # Gaps in a discrete support.
    # Cells next to a bound can round to no width at all.
    lengths += np.diag(lengths.sum(axis=1) == 0)
    ends = np.where(mode - start > stop - mode, start + half, stop - half)
    return lengths / lengths.sum(axis=1, keepdims=True), ends


def prior_mode(marginal: Marginal) -> float:
    """The highest point of a prior, and of several the one nearest its median."""
    scores = np.linspace(-8, 8, 1601)
    for _ in range(2):
        z = marginal.value(scores[:, None])
        height = np.nan_to_num(marginal.logpdf(z)[:, 0], nan=-np.inf)
        highest = np.flatnonzero(height >= height.max() - 1e-12)
        best = highest[np.abs(scores[highest]).argmin()]
        scores = scores[best] + np.linspace(-0.01, 0.01, 201)
    mode = float(z[best, 0])
    # The grid comes only near a mode that is on the edge of the support.
    step = abs(mode - float(marginal.value(np.zeros((1, 1)))[0, 0]))
    bounds = (float(np.ravel(end)[0]) for end in marginal.support)
    on_edge = abs(scores[100]) > 4.5
    return next((end for end in bounds if on_edge and abs(end - mode) < 1e-4 * step), mode)
