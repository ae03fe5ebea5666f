"""The priors in a class that raise a posterior mean most, or first carry it to a level.

Every solver works on all the rows of a `Response` at once, and says whether its answer rests on a
part of the prior where the response is not known.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_sensitivity.bounds.response import Estimate, Partition, Response, estimate
from pymc_sensitivity.bounds.tail_checks import (
    mixture_is_open,
    rests_on_untrusted,
    reweighting_is_open,
    unseen_rise,
)
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.thresholds import LEAST_BAYES_FACTOR

_SHIFT_RANGE = np.log([1e-9, 1e6])
_BISECTIONS = 21


@dataclass(frozen=True)
class Extreme:
    """A changed prior. The first four fields have a value for each row of the response."""

    #: The shift that was sought, or the size of the change that was.
    figure: Floats
    nominal: Floats
    log_bayes_factor: Floats
    #: The cell that the figure is most sensitive to: where the contaminant lies, or ends.
    cell: Ints
    #: On each cell, the changed prior's probability.
    mass: Floats
    #: Whether a more extreme prior may lie where the response is not known.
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


def nearest_ratio(response: Response, level: Floats) -> Floats:
    """(row, cell) density ratios of the nearest priors whose mean reaches each row's level.

    The mean reaches it when Σ w · mass · gain ≥ 0, which is linear in w. So the nearest w in
    chi-square is proportional to (gain − k)₊, and k follows from sorting. NaN if there is none.
    """
    mass = response.partition.mass
    gain = (response.moment - level[:, None] * response.posterior) / mass
    order = np.argsort(-gain, axis=1)
    ordered = np.take_along_axis(gain, order, axis=1)
    weighted = ordered * mass[order]
    first, second = np.cumsum(weighted, axis=1), np.cumsum(weighted * ordered, axis=1)
    kept = (ordered[:, 1:] * first[:, :-1] <= second[:, :-1]) | (ordered[:, 1:] >= 0)
    last = np.logical_and.accumulate(kept, axis=1).sum(axis=1)[:, None]
    slope = -np.take_along_axis(first, last, axis=1) / np.take_along_axis(second, last, axis=1)
    ratio = np.maximum(1 + np.maximum(slope, 0) * gain, 0)
    return np.where(ordered[:, :1] > 0, ratio / (ratio @ mass)[:, None], np.nan)


def _distance(response: Response, ratio: Floats) -> Floats:
    distance = np.linalg.norm((ratio - 1) * np.sqrt(response.partition.mass), axis=1)
    return np.where(np.isnan(distance), np.inf, distance)


def _reweighted(response: Response, figure: Floats, ratio: Floats, cut: bool = False) -> Extreme:
    steepest = np.abs(np.diff(ratio, axis=1)) * (response.trusted[1:] & response.trusted[:-1])
    return Extreme(
        figure,
        response.nominal,
        np.log((ratio * response.posterior).sum(axis=1)),
        np.nan_to_num(steepest * np.sqrt(response.partition.mass[1:])).argmax(axis=1),
        ratio[0] * response.partition.mass,
        reweighting_is_open(response, ratio[0]),
        cut,
    )


def largest_within(response: Response, distance: float) -> Extreme:
    """The largest shift within a root chi-square distance."""
    low, high = (np.full(len(response.moment), end) for end in _SHIFT_RANGE)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        ratio = nearest_ratio(response, response.nominal + np.exp(middle))
        allowed = _distance(response, ratio) <= distance
        allowed &= (ratio * response.posterior).sum(axis=1) >= LEAST_BAYES_FACTOR
        low, high = np.where(allowed, middle, low), np.where(allowed, high, middle)
    ratio = np.nan_to_num(nearest_ratio(response, response.nominal + np.exp(low)), nan=1)
    ratio[low == _SHIFT_RANGE[0]] = 1
    cut = bool(ratio[0] @ response.posterior[0] < 1.05 * LEAST_BAYES_FACTOR)
    return _reweighted(response, np.exp(low), ratio, cut)


def nearest_reaching(response: Response, level: float) -> Extreme:
    """The nearest prior whose mean reaches a level. Its figure is the equivalent shift."""
    ratio = nearest_ratio(response, np.full(len(response.moment), level))
    # A stray draw in an untrusted cell is no evidence that the level can be reached.
    ratio[~(response.conditional[:, response.trusted] > level).any(axis=1)] = np.nan
    return _reweighted(response, equivalent_shift(_distance(response, ratio)), ratio)


def derivative_norm(response: Response) -> Estimate:
    """The first-order worst shift at distance 1. NaN if it rests on untrusted cells."""
    covariance = response.moment - response.nominal[:, None] * response.posterior
    squares = (covariance / np.sqrt(response.partition.mass)) ** 2
    square, error = estimate(squares.sum(axis=1))
    square = max(square, 0)
    if square > 2 * error and rests_on_untrusted(response, squares[0]):
        return Estimate(np.nan, np.nan)
    # The root's slope is unbounded at zero, so the error is read from an interval.
    low, high = np.sqrt([max(square - error, 0), square + error])
    return Estimate(np.sqrt(square), (high - low) / 2)


@dataclass(frozen=True)
class Contaminants:
    """The extreme points of a class of contaminants, one for each cell."""

    response: Response
    #: (contaminant, cell) probabilities.
    masses: Floats
    #: Where each lies, or ends.
    z: Floats
    #: NaN for point masses.
    mode: float
    #: (row, contaminant): its Bayes factor, and that times the posterior mean under it.
    evidence: Floats
    moment: Floats

    @classmethod
    def of(cls, response: Response, unimodal: bool) -> Self:
        """Point masses, or uniforms from the mode, whose mixtures are the unimodal priors."""
        partition = response.partition
        mode = prior_mode(partition.marginal) if unimodal else np.nan
        masses, z = (
            _uniforms(partition, mode) if unimodal else (np.eye(len(partition)), partition.z)
        )
        moment = response.moment / partition.mass
        return cls(response, masses, z, mode, response.ratio @ masses.T, moment @ masses.T)

    @property
    def means(self) -> Floats:
        """(row, contaminant): the posterior mean if each were the whole prior."""
        return np.asarray(self.moment / np.maximum(self.evidence, np.finfo(float).tiny))

    def shifts(self, epsilon: float) -> Floats:
        """(row, contaminant): the exact effect of giving each this share of the prior."""
        influence = self.moment - self.response.nominal[:, None] * self.evidence
        return epsilon * influence / (1 - epsilon + epsilon * self.evidence)

    def largest(self, epsilon: float) -> Extreme:
        """The largest shift under ε-contamination."""
        shifts = self.shifts(epsilon)
        cell = np.where(self.response.trusted, shifts, -np.inf).argmax(axis=1)
        # The prior itself is in the class, and moves nothing.
        best = np.maximum(shifts[np.arange(len(cell)), cell], 0)
        found = self._mixed(best, np.full(len(cell), epsilon), cell)
        unseen = 0.0 if found.is_open else unseen_rise(self.response, shifts, int(cell[0]))
        return replace(found, unseen=unseen)

    def least_reaching(self, level: float) -> Extreme:
        """The least ε at which the mean reaches a level; infinite if there is none."""
        gain = self.moment - level * self.evidence
        cell = np.where(self.response.trusted, gain, -np.inf).argmax(axis=1)
        best = gain[np.arange(len(cell)), cell]
        gap = np.maximum(level - self.response.nominal, 0)
        epsilon = np.where(best > 0, gap / (gap + best), np.inf)
        return self._mixed(epsilon, np.minimum(epsilon, 1 - 1e-12), cell)

    def _mixed(self, figure: Floats, epsilon: Floats, cell: Ints) -> Extreme:
        evidence = self.evidence[np.arange(len(cell)), cell]
        share, response = float(epsilon[0]), self.response
        shifts, odds = self.shifts(share), share * self.evidence[0] / (1 - share)
        return Extreme(
            figure,
            response.nominal,
            np.log(1 - epsilon + epsilon * evidence),
            cell,
            (1 - share) * response.partition.mass + share * self.masses[cell[0]],
            np.isinf(figure[0])
            or mixture_is_open(response, shifts, int(cell[0]), self.evidence[0], odds),
        )


def _uniforms(partition: Partition, mode: float) -> tuple[Floats, Floats]:
    low, high = partition.z_edges[:-1], partition.z_edges[1:]
    half = 0.5 * partition.marginal.discrete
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
