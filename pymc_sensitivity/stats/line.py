"""A smooth increasing map from any interval onto the real line."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from pymc_sensitivity.stats.arrays import Floats


@dataclass(frozen=True, eq=False)
class Line:
    """asinh on the whole line, log on a half-line and logit on an interval.

    Every float lies within about ±710, and a power-law tail becomes an exponential one.
    """

    lower: Floats
    upper: Floats
    #: False leaves the whole line as it is.
    asinh: bool = True

    def forward(self, z: Floats) -> Floats:
        with np.errstate(all="ignore"):
            above, below = z - self.lower, self.upper - z
            return self._by_kind(
                lambda: np.arcsinh(z) if self.asinh else z,
                lambda: np.log(above),
                lambda: -np.log(below),
                lambda: np.log(above) - np.log(below),
            )

    def backward(self, t: Floats) -> Floats:
        lower, upper = self.lower, self.upper
        with np.errstate(all="ignore"):
            return self._by_kind(
                lambda: np.sinh(t) if self.asinh else t,
                lambda: lower + np.exp(t),
                lambda: upper - np.exp(-t),
                lambda: (
                    np.where(t < 0, lower, upper)
                    + np.where(t < 0, 1, -1) * (upper - lower) * expit(-np.abs(t))
                ),
            )

    def log_slope(self, t: Floats) -> Floats:
        """The log of the derivative of `backward`."""
        with np.errstate(all="ignore"):
            return self._by_kind(
                lambda: np.logaddexp(t, -t) - np.log(2) if self.asinh else np.zeros_like(t),
                lambda: t,
                lambda: -t,
                lambda: np.log(self.upper - self.lower) + 2 * log_expit(t) - t,
            )

    def _by_kind(self, *formulas: Callable[[], Floats]) -> Floats:
        kind = np.asarray(np.isfinite(self.lower) + 2 * np.isfinite(self.upper))
        first, *others = np.unique(kind)
        result = formulas[first]()
        for other in others:
            result = np.where(kind == other, formulas[other](), result)
        return result
