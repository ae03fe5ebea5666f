"""Marginals from SciPy's named distributions."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import ndtr

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.line import Line
from pymc_sensitivity.stats.marginals.tails import HUGE, TINY, FromTails, Tails

_UNDERFLOW = -660.0
#: SciPy solves for these one point at a time.
_SLOW_QUANTILES = ("exponnorm", "invgauss")
#: SciPy is slow with these, or takes their log after they have underflowed.
_LOG_DENSITIES = {
    "cauchy": lambda z: -2 * np.log(np.hypot(1, z)) - np.log(np.pi),
    "laplace": lambda z: -np.abs(z) - np.log(2),
    "moyal": lambda z: -0.5 * (z + np.exp(-z) + np.log(2 * np.pi)),
}


@dataclass(frozen=True, eq=False)
class Named(FromTails):
    """The distribution `scipy.stats.<name>` with these shape parameters."""

    name: str
    shapes: tuple[Floats, ...] = ()

    @property
    def _scipy(self) -> Any:
        return getattr(stats, self.name)

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return isinstance(self._scipy, stats.rv_discrete)

    @cached_property
    def support(self) -> tuple[Floats, Floats]:
        lower, upper = self._scipy.support(*self.shapes)
        return shared_if_equal(lower), shared_if_equal(upper)

    def logpdf(self, z: Floats) -> Floats:
        with _quietly():
            density = self._scipy.logpmf if self.discrete else self._scipy.logpdf
            return np.asarray(_LOG_DENSITIES.get(self.name, density)(z, *self.shapes))

    def log_tails(self, z: Floats) -> Tails:
        z = np.floor(z) if self.discrete else z
        with _quietly():
            below = np.asarray(np.maximum(self._scipy.cdf(z, *self.shapes), 0))
            above = np.asarray(1 - below)
            if (high := above < 1e-3).any():
                point, part = self._at(high, z)
                above[high] = self._scipy.sf(point, *part.shapes)
            tails = np.asarray(np.log(below)), np.asarray(np.log(above))
            for tail, outward in zip(tails, (-1, 1), strict=True):
                if (far := tail < _UNDERFLOW).any():
                    point, part = self._at(far, z)
                    tail[far] = part._far_tail(point, outward)
        return tails

    def quantile(self, score: Floats) -> Floats:
        if self.name in _SLOW_QUANTILES:
            return super().quantile(score)
        score = score + np.zeros(np.broadcast_shapes(*map(np.shape, self.shapes)))
        result = np.full(score.shape, np.nan)
        with _quietly():
            for side, quantile in ((score <= 0, self._scipy.ppf), (score > 0, self._scipy.isf)):
                point, part = self._at(side, score)
                result[side] = quantile(ndtr(-np.abs(point)), *part.shapes)
        # Beyond this, several of SciPy's quantile functions lose their accuracy.
        if (far := (np.abs(score) > 6) & np.isfinite(score)).any():
            point, part = self._at(far, score)
            result[far] = FromTails.quantile(part, point)
        lowest = np.where(self.support[0] == 0, TINY, -HUGE)
        return np.where(np.isfinite(score), np.clip(result, lowest, HUGE), result)

    def _at(self, mask: Any, z: Floats) -> tuple[Floats, "Named"]:
        shapes = (np.broadcast_to(s, mask.shape)[mask] if np.ndim(s) else s for s in self.shapes)
        return np.broadcast_to(z, mask.shape)[mask], Named(self.name, tuple(shapes))

    def _far_tail(self, z: Floats, outward: int) -> Floats:
        """A tail that underflows, in which the log-density is all but straight."""
        if self.discrete:
            return np.where(np.isfinite(z), self.logpdf(z + (outward > 0)), -np.inf)
        line = Line(*self.support)
        t, step = line.forward(z), 1e-6
        here, inner = (
            self.logpdf(line.backward(point)) + line.log_slope(point)
            for point in (t, t - outward * step)
        )
        tail = here - np.log(np.maximum((inner - here) / step, 1e-3))
        return np.where(np.isnan(tail), -np.inf, tail)


def shared_if_equal(values: Any) -> Floats:
    """A 0-d array if all values are equal, so that the elements share one prior."""
    values = np.asarray(values, dtype=float)
    shared = values.size > 0 and (values == values.flat[0]).all()
    return np.array(values.flat[0]) if shared else values


@contextmanager
def _quietly() -> Iterator[None]:
    # SciPy reports the overflows that are expected, and dealt with, far out in a tail.
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield
