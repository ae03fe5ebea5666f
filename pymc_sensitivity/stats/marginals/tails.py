"""Marginals that are defined by the logs of their two tails."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Self, cast

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.line import Line
from pymc_sensitivity.stats.marginals.base import Marginal, normal_logpdf
from pymc_sensitivity.stats.marginals.lookup import WORTH_A_TABLE, through_table

Tails = tuple[Floats, Floats]

#: Quantiles of very vague priors lie beyond any float, and are reported at these magnitudes.
TINY, HUGE = 1e-300, 1e300
_LINE_END, _PAST_HUGE = 700.0, 692.0


@dataclass(frozen=True, eq=False)
class Parametrised(Marginal):
    """A marginal whose fields are parameters, other marginals, or tuples of either."""

    def take(self, elements: slice | Ints) -> Self:
        def columns(field: Any) -> Any:
            varies = isinstance(field, np.ndarray) and field.ndim and field.shape[-1] > 1
            return field[..., elements] if varies else field

        return cast(Self, map_parameters(self, columns))


def map_parameters(tree: Any, function: Callable[[Any], Any]) -> Any:
    """Apply a function to every field of nested marginals. What it leaves alone is not copied."""
    if isinstance(tree, Parametrised):
        old = tuple(getattr(tree, field.name) for field in fields(tree))
        new = map_parameters(old, function)
        return tree if new is old else type(tree)(*new)
    if isinstance(tree, tuple):
        new = tuple(map_parameters(item, function) for item in tree)
        return tree if all(a is b for a, b in zip(new, tree, strict=True)) else new
    return function(tree)


def is_shared(marginal: Marginal) -> bool:
    """Whether all elements have one and the same prior."""
    return marginal.take(slice(1)) is marginal


class FromTails(Parametrised):
    """Derives scores and quantiles from `log_tails`."""

    @abstractmethod
    def log_tails(self, z: Floats) -> Tails:
        """log P(Z ≤ z) and log P(Z > z), each accurate where it is the smaller."""

    def score(self, z: Floats) -> Floats:
        if self.has_atoms:
            return score_within_step(self, z, np.array(0.5))
        z = off_the_edges(z, *self.support)
        if not self._wants_table(z):
            return score_of_tails(*self.log_tails(z))
        line = Line(*self.support)
        t = line.forward(np.clip(z, *self.support))
        return through_table(lambda t: score_of_tails(*self.log_tails(line.backward(t))), t)

    def value(self, score: Floats) -> Floats:
        if self.discrete:
            return _integer_quantile(self, score)
        if not self._wants_table(score):
            return self.quantile(score)
        line = Line(*self.support)
        return line.backward(through_table(lambda s: line.forward(self.quantile(s)), score))

    def quantile(self, score: Floats) -> Floats:
        """`value` of a continuous marginal, with no table. Override this with a closed form."""
        return _quantile(self, score)

    def _wants_table(self, points: Floats) -> bool:
        def collapsed(field: Any) -> Any:
            return None if isinstance(field, np.ndarray) and field.size > 1 else field

        # One table serves only if no parameter varies, by element or by draw.
        return np.size(points) >= WORTH_A_TABLE and map_parameters(self, collapsed) is self


def off_the_edges(z: Floats, lower: Floats, upper: Floats) -> Floats:
    """Move draws that were rounded onto an edge to the nearest value inside."""
    for edge, inward in ((lower, 1), (upper, -1)):
        if np.isfinite(edge).any() and (on_edge := z == edge).any():
            inside = np.nextafter(edge, inward * np.inf) + inward * TINY
            z = np.where(on_edge, inside, z)
    return z


def score_of_tails(log_below: Floats, log_above: Floats) -> Floats:
    """The normal score, from whichever tail is the smaller."""
    return np.copysign(ndtri_exp(np.minimum(log_below, log_above)), log_below - log_above)


def score_within_step(marginal: Marginal, z: Floats, fraction: Floats) -> Floats:
    """The score a `fraction` of the way up the CDF's step at z.

    With a uniform fraction this is the randomised probability transform, which is exactly
    N(0, 1) even where there are atoms.
    """
    before = z - 1 if marginal.discrete else np.nextafter(z, -np.inf)
    early, late = np.log1p(-fraction), np.log(fraction)
    with np.errstate(invalid="ignore"):
        below, above = (
            np.logaddexp(early + start, late + end)
            for start, end in zip(marginal.log_tails(before), marginal.log_tails(z), strict=True)
        )
    return score_of_tails(below, above)


def log_complement(log_p: Floats) -> Floats:
    """log(1 - p)."""
    log_p = np.minimum(log_p, 0.0)
    with np.errstate(divide="ignore"):
        return np.where(log_p > -np.log(2), np.log(-np.expm1(log_p)), np.log1p(-np.exp(log_p)))


def log_between(start: Tails, end: Tails) -> Floats:
    """The log of the mass between two points, from their tails."""
    in_upper_half = start[1] < start[0]
    larger = np.where(in_upper_half, start[1], end[0])
    smaller = np.where(in_upper_half, end[1], start[0])
    with np.errstate(invalid="ignore"):
        return np.where(larger == -np.inf, -np.inf, larger + log_complement(smaller - larger))


def _quantile(marginal: Marginal, score: Floats) -> Floats:
    """Newton's method on the score, falling back on bisection wherever it stalls."""
    line = Line(*marginal.support)
    score = score + np.zeros_like(marginal.score(line.backward(np.zeros(np.shape(score)[-1:]))))
    low, high = np.full(score.shape, -_LINE_END), np.full(score.shape, _LINE_END)
    t, last_step = np.zeros(score.shape), high - low
    settled = ~np.isfinite(score)
    for _ in range(100):
        z = line.backward(t)
        here = marginal.score(z)
        with np.errstate(all="ignore"):
            miss = score - here
            step = miss * np.exp(normal_logpdf(here) - marginal.logpdf(z) - line.log_slope(t))
            rounded = np.abs(line.backward(t + step) - z) <= np.spacing(np.abs(z))
        low, high = np.where(miss > 0, t, low), np.where(miss > 0, high, t)
        settled |= (np.abs(miss) < 1e-10) | (high - low <= 1e-14 * np.abs(t))
        # A score that no float attains would otherwise keep every point iterating.
        settled |= rounded & (step != 0) & (np.abs(miss) < 1)
        settled |= (miss > 0) & ((z >= line.upper) | (t > _PAST_HUGE))
        settled |= (miss < 0) & ((z <= line.lower) | (t < -_PAST_HUGE))
        if settled.all():
            break
        newton = (t + step > low) & (t + step < high) & (np.abs(step) < 0.7 * last_step)
        # Halving in asinh(t) reaches ordinary magnitudes first.
        middle = np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2)
        last_step = np.where(newton, np.abs(step), high - low)
        t = np.where(settled, t, np.where(newton, t + step, middle))
    edge = np.where(score < 0, line.lower, np.where(score > 0, line.upper, np.nan))
    return np.where(np.isfinite(score), z, edge)


def _integer_quantile(marginal: Marginal, score: Floats) -> Floats:
    """The smallest integer whose CDF reaches that of the score."""
    lower, upper = (np.clip(edge, -(2.0**50), 2.0**50) for edge in marginal.support)
    low, high = lower - 1 + np.zeros_like(score), upper + np.zeros_like(score)
    tail = log_ndtr(-np.abs(score))
    while (is_open := high - low > 1).any():
        middle = np.floor(np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2))
        middle = np.where(is_open, np.clip(middle, low + 1, high - 1), high)
        below, above = marginal.log_tails(middle)
        reached = np.where(score < 0, below >= tail, above <= tail) | ~is_open
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high
