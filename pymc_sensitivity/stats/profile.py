"""The marginal likelihood of one coordinate, followed outwards with all the others adapting."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.ridge import Landscape

# In posterior sds. A side goes on to the next stage unless the likelihood has died away on it.
_STAGES = (np.array([0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6.5, 8, 10]), np.geomspace(13, 3e4, 24))
#: In logs, how far below its peak a likelihood has died away.
DIED_AWAY = 25.0
# The steps beside the peak are split into so many, until they change the logarithm by this little.
_PARTS, _FINE, _MOST_SPLITS = 6, 0.1, 8
# So is any step that changes it by more than the first, within the second of the peak.
_STEEP, _FLANK = 1.5, 12.0
# Past this, subtracting the log prior leaves no digits.
_LEAST_LOG_PRIOR = -1e8
# The degrees of freedom of the proposal around the ridge.
_PROPOSAL_DF = 6


@dataclass(frozen=True)
class Profile:
    """The summit on each of some planes, in increasing order of the coordinate that is held."""

    #: (node, coordinate)
    points: Floats
    #: (node,) by Laplace's method, up to a constant.
    log_likelihood: Floats

    def joined(self, other: Self, axis: int) -> Self:
        both = [np.concatenate([getattr(p, f.name) for p in (self, other)]) for f in fields(self)]
        order = np.unique(both[0][:, axis], return_index=True)[1]
        return type(self)(*(array[order] for array in both))


@dataclass(frozen=True)
class Ridge:
    """A posterior on the planes that hold one coordinate."""

    planes: Landscape
    axis: int
    #: The log prior density of that coordinate; not finite where it is not to go.
    log_prior: Callable[[Floats], Floats]

    @classmethod
    def of(cls, whole: Landscape, axis: int, log_prior: Callable[[Floats], Floats]) -> Self:
        across = (np.arange(len(whole.scale)) == axis).astype(float)
        return cls(replace(whole, across=across), axis, log_prior)

    def follow(self, centre: Floats) -> Profile:
        """Out to each side for as long as the likelihood lasts, and closely around its peak."""
        axis, sd = self.axis, self.planes.scale[self.axis]
        near = np.r_[-_STAGES[0][::-1], 0, _STAGES[0]]
        profile = self._summits(np.tile(centre, (len(near), 1)), centre[axis] + sd * near)
        if len(profile.points) < len(_STAGES[0]):
            return profile
        logs = profile.log_likelihood
        # Both sides climb together, since a step costs about the same for few points as for many.
        goes_on = logs[[0, -1]] > logs.max() - DIED_AWAY
        starts = np.repeat(profile.points[[0, -1]][goes_on], len(_STAGES[1]), axis=0)
        further = centre[axis] + sd * np.outer([-1, 1], _STAGES[1])[goes_on].ravel()
        profile = profile.joined(self._summits(starts, further), axis)
        for _ in range(_MOST_SPLITS):
            logs = profile.log_likelihood
            top = int(logs.argmax())
            if top in (0, len(logs) - 1) or np.ptp(logs[top - 1 : top + 2]) < _FINE:
                break
            profile = self._split(profile, np.array([top - 1, top]))
        logs = profile.log_likelihood
        steep = (np.abs(np.diff(logs)) > _STEEP) & (
            np.fmax(logs[1:], logs[:-1]) > logs.max() - _FLANK
        )
        return self._split(profile, np.flatnonzero(steep))

    def _split(self, profile: Profile, steps: Ints) -> Profile:
        points = profile.points
        starts = np.linspace(points[steps], points[steps + 1], _PARTS + 1)[1:-1]
        starts = starts.reshape(-1, points.shape[1])
        return profile.joined(self._summits(starts, starts[:, self.axis].copy()), self.axis)

    def _summits(self, starts: Floats, places: Floats) -> Profile:
        """Those that can be reached, from starts that are first put on their planes."""
        starts[:, self.axis], prior = places, self.log_prior(places)
        allowed = prior > _LEAST_LOG_PRIOR
        if not allowed.any():
            return Profile(starts[:0], places[:0])
        points, heights, reached = self.planes.climb(starts[allowed])
        logs = heights + self.planes.log_volume(points) - prior[allowed]
        kept = reached & np.isfinite(logs)
        return Profile(points[kept], logs[kept])

    def sample(
        self, profile: Profile, places: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """A point near the ridge at each place, and the log of its importance weight.

        The weights' mean is the likelihood there, up to a constant, free of Laplace's error.
        """
        nodes, (n, d) = profile.points[:, self.axis], (len(places), profile.points.shape[1])
        others, scale = np.flatnonzero(np.arange(d) != self.axis), self.planes.scale
        points = np.column_stack([np.interp(places, nodes, own) for own in profile.points.T])
        nearest = np.rint(np.interp(places, nodes, np.arange(len(nodes))))
        white = rng.standard_normal((n, d - 1))
        white /= np.sqrt(rng.chisquare(_PROPOSAL_DF, (n, 1)) / _PROPOSAL_DF)
        power = (_PROPOSAL_DF + d - 1) / 2
        logs = power * np.log1p((white**2).sum(axis=1) / _PROPOSAL_DF)
        curvatures = self.planes.curvature(profile.points)[:, others[:, None], others]
        precisions, axes = np.linalg.eigh(curvatures)
        widths, offsets = np.maximum(precisions, 1e-4) ** -0.5, np.zeros_like(white)
        for node, (own_widths, own_axes) in enumerate(zip(widths, axes, strict=True)):
            own = np.flatnonzero(nearest == node)
            offsets[own] = white[own] * own_widths @ own_axes.T
            logs[own] += np.log(own_widths).sum()
        points[:, others] += offsets * scale[others]
        logs += self.planes.heights(points) - self.log_prior(places)
        return points, np.where((nodes[0] <= places) & (places <= nodes[-1]), logs, -np.inf)
