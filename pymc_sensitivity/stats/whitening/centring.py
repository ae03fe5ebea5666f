"""Multiply each non-centred effect by as much of its scale as the data call for.

That unbends the funnel of well-measured groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from pymc_sensitivity.stats.arrays import Bools, Floats, Ints, softplus
from pymc_sensitivity.stats.whitening.stage import Mapped

# With fewer draws than this for each effect, all the effects of a scale are centred alike.
_DRAWS_PER_EFFECT = 8
# Centring is used where it at least halves the variance of the scale's gradient.
_LEAST_GAIN = 0.5


class ScaledNoise(NamedTuple):
    """The coordinate of a scale, and those of the noise that it multiplies."""

    scale: int
    noise: Ints
    #: Whether that coordinate is the scale's logit within an upper bound, and not its logarithm.
    bounded: bool = False


@dataclass(frozen=True)
class Ramps:
    """Functions of some log scales that are flat on one side of a knee.

    On that side the data cannot see the effects, and the non-centred form is the better one.
    """

    bounded: Bools
    knees: Floats
    #: 1 where the ramp rises to the right of its knee, and -1 for a precision.
    sides: Floats

    def at(self, scales: Floats) -> tuple[Floats, Floats]:
        """(point, ramp) heights and slopes."""
        logs, slopes = _log_scales(scales, self.bounded)
        past = 2 * self.sides * (logs - self.knees)
        return self.sides * softplus(past) / 2, slopes * expit(past)


@dataclass(frozen=True)
class Centring:
    """noise = effect × exp(powers × ramps)"""

    scales: Ints
    ramps: Ramps
    #: (scale, coordinate)
    powers: Floats
    #: Taken off each ramp, so that the factors stay near one.
    offsets: Floats

    @classmethod
    def fit(cls, points: Floats, gradients: Floats, pairs: Sequence[ScaledNoise]) -> Self | None:
        """Choose the powers that leave each scale's gradient the least to say."""
        kept = [(pair, own) for pair in pairs if (own := _best_ramp(points, gradients, pair))]
        if not kept:
            return None
        powers = np.zeros((len(kept), points.shape[1]))
        for row, (pair, own) in zip(powers, kept, strict=True):
            row[pair.noise] = own.powers
        scales = np.array([pair.scale for pair, _ in kept])
        knees, sides = np.array([(own.knee, own.side) for _, own in kept]).T
        ramps = Ramps(np.array([pair.bounded for pair, _ in kept]), knees, sides)
        return cls(scales, ramps, powers, ramps.at(points[:, scales])[0].mean(axis=0))

    def forward(self, inner: Floats) -> Mapped:
        heights, slopes = self.ramps.at(inner[:, self.scales])
        heights = heights - self.offsets
        factors = np.exp(heights @ self.powers)
        outer = inner * factors

        def pull_back(gradients: Floats) -> Floats:
            pulled = gradients * factors
            pulled[:, self.scales] += (outer * gradients + 1) @ self.powers.T * slopes
            return pulled

        return Mapped(outer, heights @ self.powers.sum(axis=1), pull_back)

    def inverse(self, outer: Floats) -> Floats:
        heights = self.ramps.at(outer[:, self.scales])[0] - self.offsets
        return np.asarray(outer * np.exp(-heights @ self.powers))


class _Choice(NamedTuple):
    knee: float
    side: float
    powers: Floats


def _log_scales(scales: Floats, bounded: Bools) -> tuple[Floats, Floats | float]:
    """Up to a constant, with their slopes in the coordinates."""
    if not bounded.any():
        return scales, 1.0
    return np.where(bounded, -softplus(-scales), scales), np.where(bounded, expit(-scales), 1)


def _best_ramp(points: Floats, gradients: Floats, pair: ScaledNoise) -> _Choice | None:
    scale, target = points[:, [pair.scale]], -gradients[:, pair.scale]
    stretches = points[:, pair.noise] * gradients[:, pair.noise] + 1
    if len(pair.noise) * _DRAWS_PER_EFFECT > len(points):
        stretches = stretches.sum(axis=1, keepdims=True)
    bounded = np.array([pair.bounded])
    low, middle, high = np.quantile(_log_scales(scale, bounded)[0], [0.05, 0.5, 0.95])
    knees, sides = np.array([low - 3, low - 1, low, middle, high, high]), np.r_[np.ones(5), -1]
    best, least = None, float(_LEAST_GAIN * (target @ target))
    for knee, side, slope in zip(
        knees, sides, Ramps(bounded, knees, sides).at(scale)[1].T, strict=True
    ):
        features = stretches * slope[:, None]
        gram = features.T @ features
        powers = np.linalg.solve(gram + 1e-6 * np.diag(gram.diagonal() + 1), features.T @ target)
        # A scale's power is -1 when its effects are pinned, and 0 when they are free.
        powers = np.clip(powers, -1.25, 1.25)
        if (residual := float(((target - features @ powers) ** 2).sum())) < least:
            best, least = _Choice(knee, side, powers), residual
    return best
