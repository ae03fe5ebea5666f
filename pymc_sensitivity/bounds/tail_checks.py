"""Whether an optimum could lie beyond the cells on which a response is known.

A response is trusted from one rim to the other. What happens past a rim is judged from the last
stretch before it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pymc_sensitivity.bounds.response import Response, sampling_error
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.thresholds import LEAST_BAYES_FACTOR, UNTRUSTED_SHARE

#: A change of a bound by less than this share of it, or than this many posterior sds, is no change.
_SHARE, _NEGLIGIBLE = 0.02, 0.01
_LAST_SCORE = 30.0


class _Rim(NamedTuple):
    """The outermost trusted cell on one side, and a cell some way inside it."""

    outer: int
    inner: int
    #: Whether the support ends there, or as good as.
    at_end: bool

    def rise(self, curve: Floats) -> tuple[float, float]:
        """How much (row, cell) values grow outwards, and the error of that."""
        rise = curve[:, self.outer] - curve[:, self.inner]
        return float(rise[0]), sampling_error(rise)

    def rises(self, curve: Floats, tolerance: float) -> bool:
        rise, error = self.rise(curve)
        return rise > tolerance + 3 * error


def _rims(response: Response) -> Iterator[_Rim]:
    """The rims beyond which any prior mass lies."""
    partition, weights = response.partition, response.posterior[0]
    cells, scores, z = np.flatnonzero(response.trusted), partition.scores, partition.z
    centre = weights @ scores
    sd = np.sqrt(weights @ (scores - centre) ** 2)
    quartiles = np.searchsorted(np.cumsum(weights), [0.25, 0.75])
    for side, (outer, bound) in enumerate(
        zip(cells[[0, -1]], partition.marginal.support, strict=True)
    ):
        if outer == (0, len(partition) - 1)[side] and not partition.divisible[outer]:
            continue
        stretch = max(0.5 * sd, 0.15 * abs(scores[outer] - centre))
        others = cells[cells != outer] if len(cells) > 1 else cells
        inner = others[np.abs(np.abs(scores[others] - scores[outer]) - stretch).argmin()]
        left = abs(float(np.ravel(bound)[0]) - partition.z_edges[outer + side])
        at_bound = left < 0.04 * np.ptp(z[quartiles]) and not partition.marginal.discrete
        yield _Rim(int(outer), int(inner), bool(at_bound or abs(scores[outer]) > _LAST_SCORE))


def mixture_is_open(
    response: Response, shifts: Floats, best: int, evidence: Floats, odds: Floats
) -> bool:
    """Whether a contaminant outside the trusted cells may beat the best of (row, cell) shifts.

    `evidence` is each contaminant's Bayes factor, and `odds` its posterior odds against the prior.
    """
    top = max(float(shifts[0, best]), 0)
    tolerance = max(_SHARE * top, _NEGLIGIBLE)
    unknown = shifts[:, ~response.trusted]
    if np.any(unknown[0] - 1.5 * sampling_error(unknown) > top + tolerance):
        return True
    for rim in _rims(response):
        rise, error = rim.rise(shifts)
        fading = rim.rises(-response.ratio, 0)
        # A negative shift that fades with the density ratio only comes back to zero.
        if shifts[0, rim.outer] <= 0 and fading:
            continue
        if rim.rises(shifts, tolerance):
            return True
        short = shifts[:, best] - shifts[:, rim.outer]
        beaten = short[0] > 2 * sampling_error(short)
        settled = rim.at_end and not rim.rises(response.conditional, 0.05)
        # Where the data fast run out, a contaminant further on has no weight or nothing to add.
        outer, inner = response.ratio[0, [rim.outer, rim.inner]]
        spent = outer < inner / 2 and (odds[rim.outer] < 1 or outer < evidence[rim.outer] / 10)
        if not (beaten or settled or spent or rise + 2 * error < tolerance):
            return True
    return False


def unseen_rise(response: Response, shifts: Floats, best: int) -> float:
    """What a bound that sits on a rim may still gain past it: as much as on the last stretch."""
    rims = (rim for rim in _rims(response) if rim.outer == best and not rim.at_end)
    return max((max(rim.rise(shifts)[0], 0) for rim in rims), default=0.0)


def reweighting_is_open(response: Response, ratio: Floats) -> bool:
    """Whether a prior with these density ratios does its work on untrusted cells."""
    mass = response.partition.mass
    # Where the data put nothing, the ratio only makes up the prior's total.
    idle = ratio @ (mass * np.maximum(1 - response.ratio[0], 0) ** 2)
    idle /= mass @ np.maximum(1 - response.ratio[0], 0) ** 2
    effort = ((ratio - np.nan_to_num(idle, nan=1)) * np.sqrt(mass)) ** 2
    shares = (effort, ratio * response.posterior[0])
    return any(rests_on_untrusted(response, part) for part in shares)


def rests_on_untrusted(response: Response, parts: Floats) -> bool:
    """Whether much of a sum over cells comes from the untrusted ones."""
    return not parts[~response.trusted].sum() <= UNTRUSTED_SHARE * parts.sum()


def level_is_out_of_reach(response: Response, means: Floats, level: float) -> tuple[bool, bool]:
    """Whether (row, cell) means that are under a level on the trusted cells stay under it.

    Returns whether they do beyond Monte Carlo error and wherever the data allow, and whether the
    cells reach both ends of the support as well.
    """
    known = means[:, response.trusted]
    if np.any(known[0] + 2 * sampling_error(known) >= level):
        return False, False
    rims = list(_rims(response))
    for rim in rims:
        rise, error = rim.rise(means)
        room = level - means[0, rim.outer]
        ruled_out = (
            response.ratio[0, rim.outer] < LEAST_BAYES_FACTOR and rim.rise(response.ratio)[0] < 0
        )
        if rise > _SHARE * room + 3 * error or not (rim.at_end or ruled_out):
            return False, False
    return True, all(rim.at_end for rim in rims)
