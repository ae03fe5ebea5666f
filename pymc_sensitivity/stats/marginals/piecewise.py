"""A density that is linear between given points."""

from dataclasses import dataclass

import numpy as np

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.marginals.tails import FromTails, Tails


@dataclass(frozen=True, eq=False)
class PiecewiseLinear(FromTails):
    """One prior for all elements, with a normalised density at increasing points."""

    #: Columns, so that their length is not taken for a number of elements.
    point_column: Floats
    density_column: Floats

    @property
    def points(self) -> Floats:
        return self.point_column[:, 0]

    @property
    def density(self) -> Floats:
        return self.density_column[:, 0]

    @property
    def support(self) -> tuple[Floats, Floats]:
        positive = np.flatnonzero(self.density > 0)
        first, last = max(positive[0] - 1, 0), min(positive[-1] + 1, len(self.points) - 1)
        return np.array(self.points[first]), np.array(self.points[last])

    def logpdf(self, z: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(np.interp(z, self.points, self.density, left=0, right=0)))

    def log_tails(self, z: Floats) -> Tails:
        below = _log_cdf(z, self.points, self.density)
        return below, _log_cdf(-z, -self.points[::-1], self.density[::-1])


def _log_cdf(z: Floats, points: Floats, density: Floats) -> Floats:
    z = np.clip(z, points[0], points[-1])
    at_points = np.cumsum(np.r_[0, np.diff(points) * (density[1:] + density[:-1]) / 2])
    cell = np.searchsorted(points, z, side="right") - 1
    within = (z - points[cell]) * (density[cell] + np.interp(z, points, density)) / 2
    with np.errstate(divide="ignore"):
        return np.asarray(np.log((at_points[cell] + within) / at_points[-1]))
