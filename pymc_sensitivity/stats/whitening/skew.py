"""Even out the two tails of some coordinates.

The logarithm of a scale has a long lower tail and a steep upper one. A step that suits the first
overshoots in the second, where an interval's upper end lies.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.whitening.stage import Mapped

_TAIL = 0.05
# One tail is then stretched nine times as much as the other.
_MOST_SKEW = 0.8


@dataclass(frozen=True)
class Skew:
    """outer = median + width × (inner + skew × (√(1 + inner²) − 1))"""

    axes: Ints
    median: Floats
    width: Floats
    skew: Floats

    @classmethod
    def fit(cls, points: Floats, axes: Ints) -> Self | None:
        """Match three quantiles to a standard normal's."""
        low, median, high = np.quantile(points[:, axes], [_TAIL, 0.5, 1 - _TAIL], axis=0)
        if not len(axes) or not (high > low).all():
            return None
        score = -ndtri(_TAIL)
        width = (high - low) / (2 * score)
        skew = ((high + low) / 2 - median) / width / (np.hypot(1, score) - 1)
        return cls(axes, median, width, np.clip(skew, -_MOST_SKEW, _MOST_SKEW))

    def forward(self, inner: Floats) -> Mapped:
        outer, own = inner.copy(), inner[:, self.axes]
        root = np.sqrt(1 + own * own)
        slope = 1 + self.skew * own / root
        outer[:, self.axes] = self.median + self.width * (own + self.skew * (root - 1))

        def pull_back(gradients: Floats) -> Floats:
            pulled, curvature = gradients.copy(), self.skew / (root * root * root)
            pulled[:, self.axes] = gradients[:, self.axes] * self.width * slope + curvature / slope
            return pulled

        return Mapped(outer, np.log(slope).sum(axis=1), pull_back)

    def inverse(self, outer: Floats) -> Floats:
        inner, shrink = outer.copy(), 1 - self.skew**2
        own = (outer[:, self.axes] - self.median) / self.width + self.skew
        inner[:, self.axes] = (own - self.skew * np.sqrt(own * own + shrink)) / shrink
        return inner
