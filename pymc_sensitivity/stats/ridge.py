"""Climbing a log-density from many starts at once, and Laplace's allowance for its width."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.chunks import chunks
from pymc_sensitivity.stats.trajectories import Target

#: Past this dimension the curvature costs more than the rest of an analysis.
MOST_CURVED = 600
_MEMORY, _MOST_STEPS = 12, 200
# A climb ends when a step promises less than this, in log-density.
_LEAST_GAIN = 1e-7
# In units of the scale: small enough for a peak that is a thousand times narrower.
_NUDGE = 1e-6


@dataclass(frozen=True)
class Landscape:
    """A log-density, whole or on each plane at right angles to `across`."""

    target: Target
    #: (coordinate,) about how far each must move to matter.
    scale: Floats
    #: A unit vector, in units of the scale, along which no point moves.
    across: Floats | None = None

    def _at(self, points: Floats) -> tuple[Floats, Floats]:
        """The log-density, and its slopes in units of the scale."""
        with np.errstate(all="ignore"):
            height, gradient = self.target(points)
            slopes = self._within(gradient * self.scale)
            usable = np.isfinite(height + np.vecdot(slopes, slopes))
        return np.where(usable, height, -np.inf), np.where(usable[:, None], slopes, 0)

    def heights(self, points: Floats) -> Floats:
        return np.concatenate([self._at(points[run])[0] for run in chunks(*points.shape)])

    def _within(self, vectors: Floats) -> Floats:
        if self.across is None:
            return vectors
        return np.asarray(vectors - (vectors @ self.across)[..., None] * self.across)

    def climb(self, start: Floats) -> tuple[Floats, Floats, Bools]:
        """By L-BFGS: the points reached, their log-densities, and whether each is a summit."""
        points, (height, slopes) = start.copy(), self._at(start)
        history = deque[tuple[Floats, Floats, Floats]](maxlen=_MEMORY)
        width, length = 1 / np.maximum(np.linalg.norm(slopes, axis=1), 1), np.ones(len(start))
        active = np.isfinite(height)
        for _ in range(_MOST_STEPS):
            step = length[:, None] * _ascent(slopes, history, width)
            promised = np.vecdot(step, slopes)
            active &= promised > _LEAST_GAIN
            if not active.any():
                break
            trial, new_height, new_slopes = points + step * self.scale, height.copy(), slopes.copy()
            new_height[active], new_slopes[active] = self._at(trial[active])
            better = active & (new_height > height + 1e-4 * promised)
            change = slopes - new_slopes
            bend = np.vecdot(step, change)
            concave = better & (bend > 1e-3 * promised)
            if concave.any():
                history.append((step, change, concave / np.where(concave, bend, 1)))
                width[concave] = bend[concave] / np.vecdot(change, change)[concave]
            # Where the density is convex, nothing but a longer step finds its summit.
            length = np.where(concave, 1, np.where(better, 3 * length, length / 4))
            points[better], height[better] = trial[better], new_height[better]
            slopes[better] = new_slopes[better]
        return points, height, ~active & np.isfinite(height)

    def curvature(self, points: Floats) -> Floats:
        """(point, coordinate, coordinate) minus the Hessian, in units of the scale."""
        d = points.shape[1]
        nudges = np.vstack([np.zeros(d), self._within(np.eye(d))]) * _NUDGE * self.scale
        slopes = self._at((points[:, None] + nudges).reshape(-1, d))[1].reshape(-1, d + 1, d)
        hessian = (slopes[:, :1] - slopes[:, 1:]) / _NUDGE
        held = 0 if self.across is None else np.outer(self.across, self.across)
        return np.asarray((hessian + hessian.swapaxes(1, 2)) / 2 + held)

    def log_volume(self, points: Floats) -> Floats:
        """What turns the log-density at summits into their log mass, up to a shared constant.

        It is zero past `MOST_CURVED` coordinates.
        """
        n, d = points.shape
        if d > MOST_CURVED:
            return np.zeros(n)
        logs = [np.linalg.slogdet(self.curvature(points[run]))[1] for run in chunks(n, d * d)]
        return np.asarray(-np.concatenate(logs) / 2)

    def around(self, summit: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Draws from the normal approximation at a summit, no wider than the scale."""
        precisions, axes = np.linalg.eigh(self.curvature(summit[None])[0])
        white = rng.standard_normal((count, len(summit))) / np.sqrt(np.maximum(precisions, 1))
        return np.asarray(summit + white @ axes.T * self.scale)


def _ascent(slopes: Floats, history: deque[tuple[Floats, Floats, Floats]], width: Floats) -> Floats:
    """The two-loop recursion. A step that taught a point nothing has no weight for it."""
    direction, shares = slopes.copy(), []
    for step, change, weight in reversed(history):
        shares.append(weight * np.vecdot(step, direction))
        direction -= shares[-1][:, None] * change
    direction *= width[:, None]
    for (step, change, weight), share in zip(history, reversed(shares), strict=True):
        direction += (share - weight * np.vecdot(change, direction))[:, None] * step
    return direction
