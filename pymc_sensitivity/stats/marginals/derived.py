"""Marginals that are made from other marginals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy.special import expit, log_expit, log_ndtr, logit

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.marginals.tails import (
    HUGE,
    TINY,
    FromTails,
    Parametrised,
    Tails,
    log_between,
    log_complement,
    off_the_edges,
    score_of_tails,
)


@dataclass(frozen=True)
class Link:
    """An increasing function of a value and one parameter."""

    forward: Callable[[Floats, Floats], Floats]
    backward: Callable[[Floats, Floats], Floats]
    #: The log of the derivative of `forward`.
    log_slope: Callable[[Floats, Floats], Floats]


EXP = Link(lambda x, _: np.exp(x), lambda z, _: np.log(z), lambda x, _: x)
EXPIT = Link(lambda x, _: expit(x), lambda z, _: logit(z), lambda x, _: 2 * log_expit(x) - x)
POWER = Link(np.power, lambda z, p: z ** (1 / p), lambda x, p: np.log(p) + (p - 1) * np.log(x))


@dataclass(frozen=True, eq=False)
class Linked(Parametrised):
    """An increasing function of a continuous variable."""

    base: Marginal
    link: Link
    parameter: Floats

    @cached_property
    def support(self) -> tuple[Floats, Floats]:
        lower, upper = (self.link.forward(edge, self.parameter) for edge in self.base.support)
        return np.asarray(lower), np.asarray(upper)

    def score(self, z: Floats) -> Floats:
        return self.base.score(self._backward(off_the_edges(z, *self.support)))

    def value(self, score: Floats) -> Floats:
        with np.errstate(over="ignore"):
            z = self.link.forward(self.base.value(score), self.parameter)
        return np.where(np.isfinite(score), np.clip(z, TINY, HUGE), z)

    def log_tails(self, z: Floats) -> Tails:
        return self.base.log_tails(self._backward(z))

    def logpdf(self, z: Floats) -> Floats:
        x = self._backward(z)
        with np.errstate(all="ignore"):
            density = self.base.logpdf(x) - self.link.log_slope(x, self.parameter)
        return np.where((z <= self.support[0]) | (z >= self.support[1]), -np.inf, density)

    def _backward(self, z: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.link.backward(np.clip(z, *self.support), self.parameter)


@dataclass(frozen=True, eq=False)
class Scaled(Parametrised):
    """location + scale * base, for a continuous base and a positive scale."""

    base: Marginal
    location: Floats
    scale: Floats

    @property
    def support(self) -> tuple[Floats, Floats]:
        lower, upper = (
            self.location + self.scale * edge if np.isfinite(edge).any() else edge
            for edge in self.base.support
        )
        return np.asarray(lower), np.asarray(upper)

    def score(self, z: Floats) -> Floats:
        return self.base.score(self._standard(z))

    def value(self, score: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return self.location + self.scale * self.base.value(score)

    def log_tails(self, z: Floats) -> Tails:
        return self.base.log_tails(self._standard(z))

    def logpdf(self, z: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(self.base.logpdf(self._standard(z)) - np.log(self.scale))

    def _standard(self, z: Floats) -> Floats:
        with np.errstate(all="ignore"):
            standard = z - self.location
            if np.broadcast_shapes(standard.shape, np.shape(self.scale)) != standard.shape:
                return standard / self.scale
            standard /= self.scale  # In place: this is the only cost of a normal score.
            return standard


@dataclass(frozen=True, eq=False)
class Folded(FromTails):
    """The absolute value of a variable that is symmetric about zero, with unit scale."""

    base: Marginal

    @property
    def support(self) -> tuple[Floats, Floats]:
        return np.array(0.0), np.array(np.inf)

    def logpdf(self, z: Floats) -> Floats:
        return np.where(z < 0, -np.inf, self.base.logpdf(z) + np.log(2))

    def log_tails(self, z: Floats) -> Tails:
        z = np.maximum(z, 0.0)
        above = np.minimum(self.base.log_tails(z)[1] + np.log(2), 0.0)
        with np.errstate(divide="ignore"):
            flat = self.logpdf(np.zeros(())) + np.log(z)
        return np.where(z < 1e-5, flat, log_complement(above)), above

    def quantile(self, score: Floats) -> Floats:
        above = log_ndtr(-score) - np.log(2)
        flat = np.exp(log_ndtr(score) - self.logpdf(np.zeros(())))
        return np.where(flat < 1e-5, flat, self.base.value(score_of_tails(0 * above, above)))


@dataclass(frozen=True, eq=False)
class _Bounded(FromTails):
    base: Marginal
    lower: Floats
    upper: Floats

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.base.discrete

    @property
    def support(self) -> tuple[Floats, Floats]:
        lower, upper = self.base.support
        return np.asarray(np.maximum(lower, self.lower)), np.asarray(np.minimum(upper, self.upper))

    @cached_property
    def _ends(self) -> tuple[Tails, Tails]:
        """The base's tails just before the lower bound and at the upper one."""
        start = np.ceil(self.lower) - 1 if self.discrete else self.lower
        return self.base.log_tails(start), self.base.log_tails(self.upper)


class Truncated(_Bounded):
    """The base, given that it lies between the bounds."""

    def logpdf(self, z: Floats) -> Floats:
        outside = (z < self.lower) | (z > self.upper)
        return np.where(outside, -np.inf, self.base.logpdf(z) - log_between(*self._ends))

    def log_tails(self, z: Floats) -> Tails:
        start, end = self._ends
        total, here = log_between(start, end), self.base.log_tails(z)
        below: Floats = log_between(start, here) - total
        above: Floats = log_between(here, end) - total
        if not self.discrete:
            below = self._mend_cancellation(below, np.minimum(*start) - total, z, self.lower)
            above = self._mend_cancellation(above, np.minimum(*end) - total, z, self.upper)
        before, after = z < self.lower, z >= self.upper
        return (
            np.where(before, -np.inf, np.where(after, 0.0, np.minimum(below, 0.0))),
            np.where(before, 0.0, np.where(after, -np.inf, np.minimum(above, 0.0))),
        )

    def _mend_cancellation(self, tail: Floats, cut: Floats, z: Floats, bound: Floats) -> Floats:
        """Beside a bound the tail is a difference of near equals, but the density is flat."""
        if not (lost := tail < cut - 14).any():
            return tail
        with np.errstate(all="ignore"):
            return np.where(lost, self.logpdf((z + bound) / 2) + np.log(np.abs(z - bound)), tail)


class Censored(_Bounded):
    """The base, clipped to the bounds. `logpdf` at a bound is the log of the mass there."""

    @property
    def has_atoms(self) -> bool:
        return True

    def logpdf(self, z: Floats) -> Floats:
        at_lower = self.base.log_tails(self.lower)[0]
        at_upper = self.base.log_tails(self.upper - self.discrete)[1]
        return np.select(
            [(z < self.lower) | (z > self.upper), z == self.lower, z == self.upper],
            [-np.inf, at_lower, at_upper],
            self.base.logpdf(z),
        )

    def log_tails(self, z: Floats) -> Tails:
        return self.base.log_tails(
            np.where(z < self.lower, -np.inf, np.where(z >= self.upper, np.inf, z))
        )


@dataclass(frozen=True, eq=False)
class Mixture(FromTails):
    """A finite mixture."""

    weights: tuple[Floats, ...]
    components: tuple[Marginal, ...]

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return all(component.discrete for component in self.components)

    @property
    def has_atoms(self) -> bool:
        return any(component.has_atoms for component in self.components)

    @property
    def support(self) -> tuple[Floats, Floats]:
        lowers, uppers = zip(*(component.support for component in self.components), strict=True)
        return np.asarray(reduce(np.minimum, lowers)), np.asarray(reduce(np.maximum, uppers))

    def logpdf(self, z: Floats) -> Floats:
        return self._mix(tuple(component.logpdf(z) for component in self.components))

    def log_tails(self, z: Floats) -> Tails:
        below, above = zip(*(component.log_tails(z) for component in self.components), strict=True)
        return self._mix(below), self._mix(above)

    def _mix(self, logs: tuple[Floats, ...]) -> Floats:
        with np.errstate(all="ignore"):
            terms = [np.log(w) + log for w, log in zip(self.weights, logs, strict=True)]
            return np.asarray(reduce(np.logaddexp, terms))
