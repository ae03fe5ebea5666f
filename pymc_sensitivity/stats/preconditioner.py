"""Coordinates, learned from draws and their gradients, in which a density is nearly N(0, I).

Both of its steps minimise the Fisher divergence from that normal. The first multiplies each
non-centred effect by as much of its scale as the data call for, which unbends the funnel of
well-measured groups. The second is linear.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from pymc_sensitivity.stats.arrays import Floats, Ints

#: Up to this dimension the linear step is a full matrix. Past it, it mixes this many directions.
DENSE_DIMENSION, LOW_RANK = 150, 48
# With fewer draws than this for each effect, all the effects of a scale are centred alike.
_DRAWS_PER_EFFECT = 8
# Centring is used where it at least halves the variance of the scale's gradient.
_LEAST_GAIN = 0.5


class ScaledNoise(NamedTuple):
    """The coordinate of a log scale, and those of the noise that it multiplies."""

    scale: int
    noise: Ints


@dataclass(frozen=True)
class Centring:
    """noise = effect × exp(powers × ramp(log scale)), where a ramp is flat on one side of a knee.

    On that side the data cannot see the effects, and the non-centred form is the better one.
    """

    scales: Ints
    noise: Ints
    #: (scale, noise)
    powers: Floats
    knees: Floats
    #: 1 where the ramp rises to the right of its knee, and -1 for a precision.
    sides: Floats
    #: Taken off each ramp, so that the factors stay near one.
    offsets: Floats

    @classmethod
    def fit(cls, points: Floats, gradients: Floats, pairs: Sequence[ScaledNoise]) -> Self | None:
        """Choose the powers that leave each scale's gradient the least to say."""
        found = {pair.scale: _best_ramp(points, gradients, pair) for pair in pairs}
        kept = [(pair, ramp) for pair in pairs if (ramp := found[pair.scale]) is not None]
        if not kept:
            return None
        noise = np.unique(np.concatenate([pair.noise for pair, _ in kept]))
        powers = np.zeros((len(kept), len(noise)))
        for row, (pair, ramp) in zip(powers, kept, strict=True):
            row[np.searchsorted(noise, pair.noise)] = ramp.powers
        scales = np.array([pair.scale for pair, _ in kept])
        knees, sides = np.array([(ramp.knee, ramp.side) for _, ramp in kept]).T
        offsets = _ramp(points[:, scales], knees, sides).mean(axis=0)
        return cls(scales, noise, powers, knees, sides, offsets)

    def log_factors(self, points: Floats) -> Floats:
        return (_ramp(points[:, self.scales], self.knees, self.sides) - self.offsets) @ self.powers

    def apply(self, points: Floats, direction: int) -> Floats:
        """From effects to noise if `direction` is 1, and back if it is -1."""
        moved = points.copy()
        moved[:, self.noise] *= np.exp(direction * self.log_factors(points))
        return moved

    def pull_back(self, points: Floats, gradients: Floats) -> tuple[Floats, Floats]:
        """The log Jacobian, and the gradients with respect to the effects and scales."""
        log_factors, pulled = self.log_factors(points), gradients.copy()
        stretch = (points[:, self.noise] * gradients[:, self.noise] + 1) @ self.powers.T
        pulled[:, self.noise] *= np.exp(log_factors)
        pulled[:, self.scales] += stretch * _slope(points[:, self.scales], self.knees, self.sides)
        return log_factors.sum(axis=1), pulled


class _Ramp(NamedTuple):
    knee: float
    side: float
    powers: Floats


def _ramp(log_scale: Floats, knee: Floats, side: Floats) -> Floats:
    return np.asarray(side * np.logaddexp(0, 2 * side * (log_scale - knee)) / 2)


def _slope(log_scale: Floats, knee: Floats | float, side: Floats | float) -> Floats:
    return np.asarray(expit(2 * side * (log_scale - knee)))


def _best_ramp(points: Floats, gradients: Floats, pair: ScaledNoise) -> _Ramp | None:
    log_scale, target = points[:, pair.scale], -gradients[:, pair.scale]
    stretches = points[:, pair.noise] * gradients[:, pair.noise] + 1
    if len(pair.noise) * _DRAWS_PER_EFFECT > len(points):
        stretches = stretches.sum(axis=1, keepdims=True)
    low, middle, high = np.quantile(log_scale, [0.05, 0.5, 0.95])
    best, least = None, float(_LEAST_GAIN * (target @ target))
    for knee, side in ((low - 3, 1), (low - 1, 1), (low, 1), (middle, 1), (high, 1), (high, -1)):
        features = stretches * _slope(log_scale, knee, side)[:, None]
        gram = features.T @ features
        powers = np.linalg.solve(gram + 1e-6 * np.diag(gram.diagonal() + 1), features.T @ target)
        # A scale's power is -1 when its effects are pinned, and 0 when they are free.
        powers = np.clip(powers, -1.25, 1.25)
        if (residual := float(((target - features @ powers) ** 2).sum())) < least:
            best, least = _Ramp(knee, side, powers), residual
    return best


@dataclass(frozen=True)
class Preconditioner:
    """Maps whitened points to the density's own coordinates."""

    centring: Centring | None
    mean: Floats
    sd: Floats
    #: Orthonormal (coordinate, direction) columns, and the factor along each.
    directions: Floats
    factors: Floats

    @classmethod
    def fit(cls, points: Floats, gradients: Floats, pairs: Sequence[ScaledNoise] = ()) -> Self:
        centring = Centring.fit(points, gradients, pairs)
        if centring is not None:
            points, gradients = centring.apply(points, -1), centring.pull_back(points, gradients)[1]
        mean = points.mean(axis=0)
        points, gradients = points - mean, gradients - gradients.mean(axis=0)
        # Where the density is flat, or all points coincide, one of the two says nothing.
        spread, steepness = points.std(axis=0), gradients.std(axis=0)
        spread = np.where(spread > 0, spread, 1)
        sd = np.sqrt(spread / np.maximum(steepness, 0.1 / spread))
        return cls(centring, mean, sd, *_principal_axes(points / sd, gradients * sd))

    def _mixed(self, values: Floats, power: int) -> Floats:
        return values + (values @ self.directions * (self.factors**power - 1)) @ self.directions.T

    def whiten(self, points: Floats) -> Floats:
        effects = points if self.centring is None else self.centring.apply(points, -1)
        return self._mixed((effects - self.mean) / self.sd, -1)

    def colour(self, white: Floats) -> Floats:
        effects = self.mean + self.sd * self._mixed(white, 1)
        return effects if self.centring is None else self.centring.apply(effects, 1)

    def pull_back(self, points: Floats, gradients: Floats) -> tuple[Floats | float, Floats]:
        """The log Jacobian, up to a constant, and the gradients in whitened coordinates."""
        log_jacobian: Floats | float = 0.0
        if self.centring is not None:
            log_jacobian, gradients = self.centring.pull_back(points, gradients)
        return log_jacobian, self._mixed(gradients * self.sd, 1)


def _principal_axes(points: Floats, gradients: Floats) -> tuple[Floats, Floats]:
    """Those of the geometric mean of the points' covariance and the inverse of the gradients'."""
    basis: Floats
    if points.shape[1] <= DENSE_DIMENSION:
        basis = np.eye(points.shape[1])
    else:
        leading = [_leading_directions(values) for values in (points, gradients)]
        basis = np.linalg.qr(np.hstack(leading))[0]
    # The ridge leaves a direction alone where there are too few distinct points to judge it.
    ridge = 1e-3 * np.eye(basis.shape[1])
    spread, steepness = (p.T @ p / len(p) + ridge for p in (points @ basis, gradients @ basis))
    root, inverse_root = _power(steepness, 0.5), _power(steepness, -0.5)
    variances, axes = np.linalg.eigh(
        inverse_root @ _power(root @ spread @ root, 0.5) @ inverse_root
    )
    return basis @ axes, np.sqrt(np.maximum(variances, 1e-12))


def _leading_directions(values: Floats) -> Floats:
    some = values[:: max(len(values) // (8 * LOW_RANK), 1)]
    return np.asarray(some.T @ np.linalg.eigh(some @ some.T)[1][:, -LOW_RANK // 2 :])


def _power(matrix: Floats, power: float) -> Floats:
    values, axes = np.linalg.eigh(matrix)
    return np.asarray(axes * np.maximum(values, 1e-12) ** power @ axes.T)
