"""A smooth marginal estimated from prior draws."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.line import Line
from pymc_sensitivity.stats.marginals.base import normal_logpdf
from pymc_sensitivity.stats.marginals.named import shared_if_equal
from pymc_sensitivity.stats.marginals.tails import FromTails, Tails, off_the_edges

#: The share of the draws that lies beyond each of the outermost knots.
TAIL = 5e-4
_N_KNOTS = 49
#: Beyond this, on the line, a value has all but rounded onto a non-zero edge.
_SATURATED = 30.0


class PointMassError(ValueError):
    """The draws repeat a value, so they have no density."""


@dataclass(frozen=True, eq=False)
class Simulated(FromTails):
    """The normal score is a monotone cubic spline of the value mapped onto the line.

    It is straight beyond its knots, which gives the tails of a Johnson distribution.
    """

    #: Each (knot, element).
    points: Floats
    scores: Floats
    slopes: Floats
    #: The value is standardised by these before it is mapped.
    centre: Floats
    width: Floats
    lower: Floats
    upper: Floats

    @property
    def support(self) -> tuple[Floats, Floats]:
        return self.lower, self.upper

    def score(self, z: Floats) -> Floats:
        return self._spline(self._on_line(off_the_edges(z, *self.support)))[0]

    def log_tails(self, z: Floats) -> Tails:
        score = self._spline(self._on_line(np.clip(z, *self.support)))[0]
        return log_ndtr(score), log_ndtr(-score)

    def logpdf(self, z: Floats) -> Floats:
        t = self._on_line(z)
        score, slope = self._spline(t)
        with np.errstate(invalid="ignore"):
            stretch = Line(*self.support).log_slope(t) + np.log(self.width)
            density = normal_logpdf(score) + np.log(slope) - stretch
        return np.where((z <= self.lower) | (z >= self.upper), -np.inf, density)

    def _on_line(self, z: Floats) -> Floats:
        return Line(*self.support).forward((z - self.centre) / self.width)

    def _spline(self, t: Floats) -> tuple[Floats, Floats]:
        """The score and its slope."""
        inside = np.clip(t, self.points[0], self.points[-1])
        cell = sum((inside >= knot for knot in self.points[1:-1]), np.zeros(inside.shape, int))
        column = np.arange(self.points.shape[1])
        (t0, t1), (s0, s1), (d0, d1) = (
            (table[cell, column], table[cell + 1, column])
            for table in (self.points, self.scores, self.slopes)
        )
        secant, u = (s1 - s0) / (t1 - t0), (inside - t0) / (t1 - t0)
        square, cube = 3 * secant - 2 * d0 - d1, d0 + d1 - 2 * secant
        slope = d0 + u * (2 * square + 3 * u * cube)
        return s0 + (inside - t0) * (d0 + u * (square + u * cube)) + slope * (t - inside), slope


class _Fitted(NamedTuple):
    points: Floats
    scores: Floats
    slopes: Floats
    centre: float
    width: float


def smooth_marginal(draws: Floats, lower: Floats, upper: Floats) -> Simulated:
    """The marginal of each column of independent draws, which lie between these edges."""
    columns = np.sort(draws.T, axis=1)
    fits = [_fit(*arguments) for arguments in zip(columns, lower, upper, strict=True)]
    points, scores, slopes, centre, width = (np.stack(part, -1) for part in zip(*fits, strict=True))
    return Simulated(points, scores, slopes, centre, width, *map(shared_if_equal, (lower, upper)))


def _fit(ordered: Floats, lower: float, upper: float) -> _Fitted:
    n, line = len(ordered), Line(np.array(lower), np.array(upper))
    t = line.forward(ordered)
    reach = [_SATURATED if np.isfinite(edge) and edge else 690.0 for edge in (lower, upper)]
    first, last = np.searchsorted(t, [-reach[0], reach[1]])
    # Rounding piles draws onto an edge only if others come close to it.
    gap_below = first > 0 and first < n and t[first] > -15
    gap_above = last < n and last > 0 and t[last - 1] < 15
    if last - first < 0.02 * n or (gap_below and first > 3) or (gap_above and last < n - 3):
        raise PointMassError
    low, high = ndtri([max(TAIL, (first + 1) / n), min(1 - TAIL, (last - 1) / n)])
    # Knots are closer where there are more draws to place them.
    scores = 1.5 * np.sinh(np.linspace(np.arcsinh(low / 1.5), np.arcsinh(high / 1.5), _N_KNOTS))
    values = np.interp(ndtr(scores) * n - 0.5, np.arange(n), ordered)
    centre, width = (0.0, 1.0) if np.isfinite([lower, upper]).any() else _straighten(values, scores)
    points = line.forward((values - centre) / width)
    repeats = ordered[first : last - n // 500] == ordered[first + n // 500 : last]
    if not (np.diff(points) > 0).all() or repeats.any():
        raise PointMassError
    secants = np.diff(scores) / np.diff(points)
    inner = 2 / (1 / secants[1:] + 1 / secants[:-1])  # The harmonic mean keeps the spline monotone.
    outer = [
        min((scores[a] - scores[b]) / (points[a] - points[b]), 2 * secants[a])
        for a, b in ((0, 3), (-1, -4))
    ]
    return _Fitted(points, scores, np.r_[outer[0], inner, outer[1]], centre, width)


def _straighten(values: Floats, scores: Floats) -> tuple[float, float]:
    """The centre and width at which asinh of the quantiles is most nearly linear in the score."""
    low, centre, high = np.interp([-0.67, 0.0, 0.67], scores, values)
    if high <= low:
        raise PointMassError
    widths = (high - low) * np.geomspace(0.01, 100, 41)
    mapped = np.arcsinh((values - centre) / widths[:, None])
    return centre, widths[np.argmax(np.corrcoef(scores, mapped)[0, 1:])]
