"""Quadrature rules for densities that are known only by their values and a few draws.

Every array ends in an axis of independent problems, such as one for each observation.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.line import Line

#: From values (point, problem) to log-densities (component, point, problem) of an even mixture.
LogDensity = Callable[[Floats], Floats]

# Reaches some 10^7 scales from the centre, which is where a Cauchy tail ends.
TAIL_GRID = np.linspace(-16, 16, 129)[:, None]
# Nodes are evenly spaced within this many scales of the centre, and geometrically beyond.
EVEN_SCALES = 1.5
LARGEST_INTEGER = 2.0**53


class QuadratureRule(NamedTuple):
    """Increasing nodes and their weights. Unused places repeat a node with weight zero."""

    z: Floats
    weight: Floats


@dataclass(frozen=True)
class Axis:
    """A map from an interval of `t` onto the part of the line that holds a density's mass.

    The trapezoid rule in `t` converges geometrically for a smooth density, because the edges of
    the support are sent to infinity and heavy tails are drawn in.
    """

    discrete: bool
    lower: Floats
    upper: Floats
    #: Whether a continuous density has a point mass on that edge, as censored data do.
    lower_atom: Bools
    upper_atom: Bools
    centre: Floats
    scale: Floats
    start: Floats
    stop: Floats

    @classmethod
    def locate(cls, log_density: LogDensity, draws: Floats, *, discrete: bool, tail: float) -> Self:
        """Cover `draws` (draw, problem) and all but `tail` of the mass on each side."""
        draws = np.sort(draws, axis=0)
        lower, upper = (_edge(log_density, draws, side, discrete) for side in (-1, 1))
        atoms = [_has_atom(log_density, draws, edge) & (not discrete) for edge in (lower, upper)]
        blank = np.zeros(draws.shape[1])
        axis = cls(discrete, lower, upper, atoms[0], atoms[1], blank, blank, blank, blank)

        inside = (draws > lower) & (discrete | (draws < upper))
        linked = np.sort(np.where(inside, axis._line.forward(draws), np.nan), axis=0)
        last = np.maximum(inside.sum(axis=0) - 1, 0)
        shares = np.array([0, 0.25, 0.5, 0.75, 1])[:, None]
        least, low, centre, high, most = np.nan_to_num(
            np.take_along_axis(linked, np.rint(shares * last).astype(int), axis=0)
        )
        scale = EVEN_SCALES * np.where(high > low, (high - low) / 1.35, 1.0)
        axis = replace(axis, centre=centre, scale=scale)

        start, stop = axis._tails(log_density, tail)
        # A few narrow components miss the tails of their mixture, which its draws reveal.
        reach = np.arcsinh(1.5 * (np.stack([least, most]) - centre) / scale)
        start, stop = axis._representable(
            np.stack([np.minimum(start, reach[0]), np.maximum(stop, reach[1])])
        )
        return replace(axis, start=start, stop=stop)

    def take(self, problems: Ints) -> Self:
        """The axes of some of the problems."""
        names = [field.name for field in fields(self) if field.name != "discrete"]
        return replace(self, **{name: getattr(self, name)[problems] for name in names})

    def rule(self, count: int) -> QuadratureRule:
        """A rule of `count` nodes."""
        t = np.linspace(self.start, self.stop, count)
        z = self.at(t)
        if self.discrete:
            return _integer_rule(np.rint(z))
        weight = self._slope(t) * (t[1] - t[0])
        weight[[0, -1]] /= 2
        for end, atom, edge in (
            (0, self.lower_atom, self.lower),
            (-1, self.upper_atom, self.upper),
        ):
            z[end], weight[end] = np.where(atom, edge, z[end]), np.where(atom, 1.0, weight[end])
        return QuadratureRule(z, weight)

    def at(self, t: Floats) -> Floats:
        """The values at `t`."""
        z = self._line.backward(self.centre + self.scale * np.sinh(t))
        return np.asarray(np.clip(z, self.lower, self.upper))

    @property
    def _line(self) -> Line:
        if self.discrete:
            return Line(self.lower - 1, np.full_like(self.upper, np.inf), asinh=False)
        return Line(self.lower, self.upper, asinh=False)

    def _slope(self, t: Floats) -> Floats:
        log_slope = self._line.log_slope(self.centre + self.scale * np.sinh(t))
        return np.asarray(np.exp(log_slope) * self.scale * np.cosh(t))

    def _representable(self, t: Floats) -> Floats:
        """Keep `t` where its values neither overflow nor round onto an edge."""
        far = LARGEST_INTEGER if self.discrete else 1e100
        limits = []
        for side, edge in ((-1, self.lower), (1, self.upper)):
            gap = 0.0 if self.discrete else 1e-12 * np.abs(np.nan_to_num(edge)) + 1 / far
            nearest = np.where(np.isfinite(edge), edge - side * gap, side * far)
            limits.append(
                np.arcsinh((self._line.forward(nearest[None])[0] - self.centre) / self.scale)
            )
        return np.asarray(np.clip(t, *limits))

    def _tails(self, log_density: LogDensity, tail: float) -> tuple[Floats, Floats]:
        t = self._representable(TAIL_GRID + np.zeros_like(self.centre))
        z = self.at(t)
        with np.errstate(all="ignore"):
            density = np.exp(log_density(np.rint(z) if self.discrete else z))
            density = np.where(np.isfinite(density), density, 0.0).mean(axis=0)
        mass = density * self._slope(t) * (TAIL_GRID[1] - TAIL_GRID[0])
        first = (mass.cumsum(axis=0) > tail).argmax(axis=0) - 1
        last = len(t) - (mass[::-1].cumsum(axis=0) > tail).argmax(axis=0)
        start, stop = np.take_along_axis(t, np.clip([first, last], 0, len(t) - 1), axis=0)
        return start, stop


def _integer_rule(wanted: Floats) -> QuadratureRule:
    """Every integer where they fit; otherwise a trapezoid rule on some of them."""
    first, last = wanted[0], wanted[-1]
    step = np.arange(len(wanted))[:, None]
    # Inflated counts have a spike on the first value, which must stand for itself alone.
    wanted = np.where((step <= 1) | (last - first < len(wanted)), first, wanted)
    z = np.minimum(np.maximum.accumulate(wanted - step, axis=0) + step, last)
    gaps = np.diff(z, axis=0, prepend=first[None] - 1)
    following = np.append(gaps[1:], np.zeros_like(gaps[:1]), axis=0)
    return QuadratureRule(z, np.where(gaps > 0, (gaps + np.maximum(following, 1)) / 2, 0.0))


def _edge(log_density: LogDensity, draws: Floats, side: int, discrete: bool) -> Floats:
    """The exact end of the support that most components share; infinite where there is none."""

    def possible(z: Floats) -> Bools:
        with np.errstate(all="ignore"):
            return np.asarray(log_density((np.rint(z) if discrete else z)[None])[:, 0] > -np.inf)

    extreme = draws[0 if side < 0 else -1]
    spread = np.maximum(draws[-1] - draws[0], 1.0 if discrete else 1e-6 * np.abs(extreme))
    far = extreme + side * 1e4 * spread
    bounded = ~possible(far).any(axis=0)
    if not bounded.any():
        return np.full(len(extreme), side * np.inf)

    # Halving the floats' ranks, not their values, ends on neighbouring floats within 64 steps.
    inner, outer = _rank(draws[len(draws) // 2]), _rank(far)
    for _ in range(64):
        middle = (inner >> 1) + (outer >> 1) + (inner & outer & 1)
        inside = possible(_unrank(middle)).any(axis=0)
        inner, outer = np.where(inside, middle, inner), np.where(inside, outer, middle)
    edge = _unrank(inner)
    edge = np.rint(edge) if discrete else np.where(np.abs(edge) < 1e-100, 0.0, edge)
    shared = possible(edge + 1e-6 * (extreme - edge)).mean(axis=0) > 0.5
    return np.where(bounded & (shared | (extreme == edge)), edge + 0.0, side * np.inf)


def _rank(values: Floats) -> Ints:
    magnitude = np.abs(values).astype(np.float64).view(np.int64)
    return np.where(values < 0, -magnitude, magnitude)


def _unrank(ranks: Ints) -> Floats:
    return np.asarray(np.sign(ranks) * np.abs(ranks).view(np.float64))


def _has_atom(log_density: LogDensity, draws: Floats, edge: Floats) -> Bools:
    """A draw exactly on one problem's edge shows that the family has a point mass there."""
    if not (draws == edge).any():
        return np.zeros(len(edge), bool)
    with np.errstate(all="ignore"):
        log_mass = log_density(np.where(np.isfinite(edge), edge, draws[0])[None])[:, 0]
    # Draws also round onto an edge at which the density is infinite.
    return np.asarray(np.isfinite(edge) & (log_mass <= 0).all(axis=0) & (log_mass > -np.inf).any(0))
