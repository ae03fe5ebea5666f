"""Whether an optimum could lie beyond the trusted cells.

What happens past the last trusted cell on each side is judged from the stretch before it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pymc_sensitivity.bounds.binned_posterior import BinnedPosterior
from pymc_sensitivity.bounds.half_samples import sampling_error
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.thresholds import (
    LEAST_BAYES_FACTOR,
    NEGLIGIBLE_SDS,
    NEGLIGIBLE_SHARE,
    SETTLED_RISE,
    SIGNIFICANT_ERRORS,
    TREND_ERRORS,
    UNTRUSTED_ERRORS,
    UNTRUSTED_SHARE,
)

# All of these are conventions, held to exact bounds by the study in tests/bounds/cases.py.

#: The last stretch is this many posterior sds long, or this share of the way from the centre.
_STRETCH_SDS, _STRETCH_SHARE = 0.5, 0.15
#: The support as good as ends within this share of the posterior's interquartile range of a bound,
#: and past this normal score.
NEAR_BOUND, _LAST_SCORE = 0.04, 30.0
#: The data run out where the density ratio falls to this share over the last stretch.
_FADED = 0.5


class _TrustedEdge(NamedTuple):
    """The outermost trusted cell on one side, and a cell some way inside it."""

    outer: int
    inner: int
    #: Whether the support ends there, or as good as.
    at_end: bool

    def rise(self, curve: Floats) -> tuple[float, float]:
        """How much (variant, cell) values grow outwards, and the error of that."""
        rise = curve[:, self.outer] - curve[:, self.inner]
        return float(rise[0]), sampling_error(rise)

    def rises(self, curve: Floats, tolerance: float) -> bool:
        rise, error = self.rise(curve)
        return rise > tolerance + TREND_ERRORS * error


def _trusted_edges(binned: BinnedPosterior) -> Iterator[_TrustedEdge]:
    """The edges beyond which any prior mass lies."""
    partition, weights = binned.partition, binned.posterior[0]
    cells, scores, z = np.flatnonzero(binned.trusted), partition.scores, partition.z
    centre = weights @ scores
    sd = np.sqrt(weights @ (scores - centre) ** 2)
    quartiles = np.searchsorted(np.cumsum(weights), [0.25, 0.75])
    for side, (outer, bound) in enumerate(
        zip(cells[[0, -1]], partition.marginal.support, strict=True)
    ):
        if outer == (0, len(partition) - 1)[side] and not partition.divisible[outer]:
            continue
        stretch = max(_STRETCH_SDS * sd, _STRETCH_SHARE * abs(scores[outer] - centre))
        others = cells[cells != outer] if len(cells) > 1 else cells
        inner = others[np.abs(np.abs(scores[others] - scores[outer]) - stretch).argmin()]
        left = abs(float(np.ravel(bound)[0]) - partition.z_edges[outer + side])
        at_bound = left < NEAR_BOUND * np.ptp(z[quartiles]) and not partition.marginal.discrete
        yield _TrustedEdge(
            int(outer), int(inner), bool(at_bound or abs(scores[outer]) > _LAST_SCORE)
        )


def mixture_is_open(binned: BinnedPosterior, shifts: Floats, best: int, odds: Floats) -> bool:
    """Whether a contaminant outside the trusted cells may beat the best of (variant, cell) shifts.

    `odds` are each contaminant's posterior odds against the prior.
    """
    top = max(float(shifts[0, best]), 0)
    tolerance = max(NEGLIGIBLE_SHARE * top, NEGLIGIBLE_SDS)
    unknown = shifts[:, ~binned.trusted]
    if np.any(unknown[0] - UNTRUSTED_ERRORS * sampling_error(unknown) > top + tolerance):
        return True
    for edge in _trusted_edges(binned):
        rise, error = edge.rise(shifts)
        fading = edge.rises(-binned.ratio, 0)
        # A negative shift that fades with the density ratio only comes back to zero.
        if shifts[0, edge.outer] <= 0 and fading:
            continue
        if edge.rises(shifts, tolerance):
            return True
        short = shifts[:, best] - shifts[:, edge.outer]
        beaten = short[0] > SIGNIFICANT_ERRORS * sampling_error(short)
        settled = edge.at_end and not edge.rises(binned.conditional, SETTLED_RISE)
        # Where the data fast run out, a contaminant further on has no weight.
        outer, inner = binned.ratio[0, [edge.outer, edge.inner]]
        spent = outer < _FADED * inner and odds[edge.outer] < 1
        if not (beaten or settled or spent or rise + SIGNIFICANT_ERRORS * error < tolerance):
            return True
    return False


def unseen_rise(binned: BinnedPosterior, shifts: Floats, best: int) -> float:
    """What a bound that sits on an edge may still gain past it: as much as on the last stretch."""
    edges = (edge for edge in _trusted_edges(binned) if edge.outer == best and not edge.at_end)
    return max((max(edge.rise(shifts)[0], 0) for edge in edges), default=0.0)


def reweighting_is_open(binned: BinnedPosterior, ratio: Floats) -> bool:
    """Whether a prior with these density ratios does its work on untrusted cells."""
    mass = binned.partition.mass
    # Where the data put nothing, the ratio only makes up the prior's total.
    idle = ratio @ (mass * np.maximum(1 - binned.ratio[0], 0) ** 2)
    idle /= mass @ np.maximum(1 - binned.ratio[0], 0) ** 2
    effort = ((ratio - np.nan_to_num(idle, nan=1)) * np.sqrt(mass)) ** 2
    shares = (effort, ratio * binned.posterior[0])
    return any(rests_on_untrusted(binned, part) for part in shares)


def rests_on_untrusted(binned: BinnedPosterior, parts: Floats) -> bool:
    """Whether much of a sum over cells comes from the untrusted ones."""
    return not parts[~binned.trusted].sum() <= UNTRUSTED_SHARE * parts.sum()


def level_is_out_of_reach(
    binned: BinnedPosterior, means: Floats, level: float
) -> tuple[bool, bool]:
    """Whether (variant, cell) means that are under a level on the trusted cells stay under it.

    Returns whether they do beyond Monte Carlo error and wherever the data allow, and whether the
    cells reach both ends of the support as well.
    """
    known = means[:, binned.trusted]
    if np.any(known[0] + SIGNIFICANT_ERRORS * sampling_error(known) >= level):
        return False, False
    edges = list(_trusted_edges(binned))
    for edge in edges:
        rise, error = edge.rise(means)
        room = level - means[0, edge.outer]
        ruled_out = (
            binned.ratio[0, edge.outer] < LEAST_BAYES_FACTOR and edge.rise(binned.ratio)[0] < 0
        )
        if rise > NEGLIGIBLE_SHARE * room + TREND_ERRORS * error or not (edge.at_end or ruled_out):
            return False, False
    return True, all(edge.at_end for edge in edges)
